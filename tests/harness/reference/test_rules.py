"""What every rule must state, and what becomes of a bug in one."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.harness.cases import GENERATORS
from liteprobe.harness.cases.generated import drawn_cases
from liteprobe.harness.cases.number_types import BOOL, FLOAT, INT32
from liteprobe.harness.inputs.generate import Recipe, generate
from liteprobe.harness.reference.complexes import COMPLEX_OPS
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.harness.reference.intervals import rising
from liteprobe.harness.reference.numbers import to_numbers
from liteprobe.harness.reference.ops import RULES
from liteprobe.harness.reference.rounding import exact
from liteprobe.harness.reference.rule import Rule
from liteprobe.harness.reference.tracer import CONTROL_OPS, Tracer
from liteprobe.lowlevel import UnsupportedError, open_runner
from liteprobe.lowlevel.model import GraphBuilder, Value
from liteprobe.lowlevel.model.decompositions import DECOMPOSITIONS
from liteprobe.lowlevel.model.ops import DEFINITIONS, Effect, Role
from liteprobe.lowlevel.model.schema import enum_values
from tests.harness.helpers import make_oracle
from tests.harness.verdict.helpers import verdict_of


def one_op(name, *constants):
    b = GraphBuilder()
    return b.model(b.op(name, b.input((1, 64)), *constants))


@pytest.mark.parametrize("name", RULES)
def test_a_rule_states_its_result_its_error_and_its_bounds(name):
    rule = RULES[name]
    assert [part for part in ("result", "error", "bounds") if not callable(getattr(rule, part))] == []


@pytest.mark.parametrize("stated", [{"error": exact}, {"bounds": rising}])
def test_neither_error_nor_bounds_has_a_default(stated):
    with pytest.raises(TypeError, match="missing 1 required"):
        Rule(lambda node, x: x, **stated)


def test_a_rule_that_claims_no_error_fails_tflites_own_kernel(monkeypatch):
    assert verdict_of(one_op("EXP")).status == "pass"
    monkeypatch.setitem(RULES, "EXP", replace(RULES["EXP"], error=exact))
    assert verdict_of(one_op("EXP")).status == "fail"


@pytest.mark.parametrize("part", ["result", "error", "bounds"])
@pytest.mark.parametrize("kind", [TypeError, IndexError, ValueError, KeyError])
def test_a_bug_in_a_rule_is_no_refusal(monkeypatch, part, kind):
    def broken(*arguments):
        raise kind("a bug")

    monkeypatch.setitem(RULES, "EXP", replace(RULES["EXP"], **{part: broken}))
    with pytest.raises(kind, match="a bug"):
        make_oracle(one_op("EXP")).bands(0, "fp32")


@pytest.mark.parametrize(
    ("operand", "factor", "op", "close"), [(2, 6e4, 0, False), (1.0917, 6e4, 0, True), (0, 1e9, None, False)]
)
def test_an_overflow_says_where_it_is_and_how_large(operand, factor, op, close):
    [bounds] = Evaluator(one_op("MUL", [factor])).bounds([np.full((1, 64), operand, "f4")], "fp16")
    found = bounds.overflow
    assert (found.op, found.close, found.format) == (op, close, "fp16")
    assert found.peak == pytest.approx(factor * (operand or 1))
    assert str(found).startswith("the constant 'constant1'" if op is None else "op 0 (MUL)")


def points_within(rng, interval):
    low, high = interval
    if low.dtype.kind == "f":
        return np.clip(low + (high - low) * rng.choice([0, 1, rng.random(), 0.5], low.shape), low, high)
    return np.asarray(rng.integers(low.astype(int), high.astype(int) + 1)).astype(low.dtype)


def around(rng, x, reach):
    """Bounds on about half of the elements."""
    below, above = (rng.random(x.shape) * (rng.random(x.shape) < 0.5) for _ in range(2))
    if x.dtype.kind == "f":
        return np.asarray(x - reach * below), np.asarray(x + reach * above)
    if x.dtype == bool:
        return np.asarray(x & (below < 0.5)), np.asarray(x | (above > 0.5))
    return x, np.asarray(x + (above > 0.5) * (1 if reach < 0.1 else 20), x.dtype)


@pytest.mark.parametrize("name", GENERATORS)
def test_bounds_hold_the_result_of_any_operands_within_theirs(name):
    rng, generator = np.random.default_rng(0), GENERATORS[name]
    cases = [
        case
        for kind in generator.types
        if kind in (FLOAT, INT32, BOOL)
        for case in drawn_cases(generator, kind, 2)
    ]
    for case, reach in itertools.product(cases, (1e-3, 0.2)):
        model, ranges = case.make()
        inputs, tracer = generate(model, Recipe(0, 0), ranges), Tracer(model.graphs, {}, None)
        tracer.step(inputs, model.graph.outputs)
        trace = tracer.trace
        held = dict(zip(trace.inputs, map(to_numbers, model.inputs, inputs), strict=True))
        # A decomposition repeats its ops, and those have their own cases.
        for node in {node.op.name: node for node in trace.nodes if not node.having(Role.CONTENT)}.values():
            truths = trace.run(dict(held), node.operands)
            intervals = [
                (x, x) if i in trace.constants and x.dtype.kind == "i" else around(rng, x, reach)
                for i, x in zip(node.operands, truths, strict=True)
            ]
            with np.errstate(all="ignore"):
                bounds = node.rule.bounds(node, intervals)
                for _ in range(4):
                    results = node.compute([points_within(rng, interval) for interval in intervals])
                    for result, (low, high) in zip(results, bounds, strict=True):
                        if not wraps(node, result):
                            slack = 1e-9 * (1 + np.abs(result)) if result.dtype.kind == "f" else 0
                            assert not np.any((result + slack < low) | (result - slack > high)), (
                                case.id,
                                node.op.name,
                            )


def wraps(node, result):
    """Integers that overflow are the simulation's concern."""
    return result.dtype.kind == "i" and node.op.name.endswith("PROD")


# Why the reference has nothing for these. `cpu` supplies any that TFLite runs on numbers.
WITHOUT_A_RULE = {
    "they work on strings": "SKIP_GRAM HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE",
    "their results are bits of one hash or generator, which only TFLite's own code defines": (
        "LSH_PROJECTION STABLEHLO_RNG_BIT_GENERATOR"
    ),
    "they are markers in the schema": "CUSTOM DELEGATE PLACEHOLDER_FOR_GREATER_OP_CODES",
    "TFLite has no kernel": (
        "CALL CONCAT_EMBEDDINGS STABLEHLO_ABS STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CBRT STABLEHLO_CLAMP "
        "STABLEHLO_COMPARE STABLEHLO_CONCATENATE STABLEHLO_CONVERT STABLEHLO_CONVOLUTION STABLEHLO_COSINE "
        "STABLEHLO_CUSTOM_CALL STABLEHLO_DIVIDE STABLEHLO_DOT_GENERAL STABLEHLO_DYNAMIC_SLICE "
        "STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_IOTA STABLEHLO_LOG "
        "STABLEHLO_LOGISTIC STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REDUCE "
        "STABLEHLO_RESHAPE STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SLICE STABLEHLO_SORT "
        "STABLEHLO_REMAINDER STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_TRANSPOSE STABLEHLO_WHILE"
    ),
}
KNOWN = {*RULES, *DECOMPOSITIONS, *CONTROL_OPS, *COMPLEX_OPS}


def test_each_builtin_has_a_rule_or_a_reason():
    excused = {name for names in WITHOUT_A_RULE.values() for name in names.split()}
    assert set(enum_values("BuiltinOperator")) - KNOWN == excused


@pytest.mark.parametrize("name", WITHOUT_A_RULE["TFLite has no kernel"].split())
def test_tflite_indeed_has_no_kernel(name):
    b = GraphBuilder()
    with pytest.raises(
        UnsupportedError, match=r"(?i)didn't find op|unsupported builtin|unresolved|can't (load|read)"
    ):
        open_runner(b.model(b.op(name, b.input((1,)), outputs=[Value("y", (1,))])), "cpu")


def test_each_rule_has_a_definition_and_cases():
    random = {name for name, definition in DEFINITIONS.items() if definition.effect is Effect.RANDOM}
    assert KNOWN - random == set(GENERATORS) <= set(DEFINITIONS)


@pytest.mark.parametrize("mask", [-3e4, -1e38, -np.inf])
@pytest.mark.parametrize("reach", [1, 900])  # so that the other scores' bounds are narrow, or wide
def test_masked_scores_leave_a_softmax_the_bounds_that_it_has_without_them(mask, reach):
    scores = reach + np.random.default_rng(0).uniform(0, 1, (3, 5)).astype(np.float32)

    def bounds(x):
        b = GraphBuilder()
        [found] = Evaluator(b.graph(b.op("SOFTMAX", b.input(x.shape)))).bounds([x], "fp16")
        return np.array([found.low, found.truth, found.high])

    masked = bounds(np.pad(scores, [(0, 0), (0, 1)], constant_values=mask))
    np.testing.assert_allclose(masked[..., :5], bounds(scores), rtol=2e-3)
    assert not masked[..., 5].any()
