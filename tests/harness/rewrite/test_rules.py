"""Each rule, on a seeded choice of the sweep's cases, against TFLite's own kernels and in float64."""

import random
from functools import cache

import numpy as np
import pytest

from liteprobe.harness.cases.selection import all_cases
from liteprobe.harness.inputs.generate import Recipe, generate
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.harness.reference.fixed import usual_size
from liteprobe.harness.reference.numbers import is_exact, step_of, to_real
from liteprobe.harness.reference.ops.products import is_dynamic_range
from liteprobe.harness.rewrite.rules import RULES, TO_THE_CPU
from liteprobe.harness.rewrite.search import Search
from liteprobe.harness.rewrite.troubles import Harm, Knowledge, Trouble
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.errors import UnsupportedError
from liteprobe.lowlevel.model import GraphBuilder, Quantization, ops

ALL = {rule.write.__name__.replace("_", "-"): rule for rule in (*RULES, *TO_THE_CPU)}
MODELS_A_RULE, TRIES = 8, 150
RNG = np.random.default_rng(0)
INT16 = Quantization((2e-5,), (0,))


def built(shapes, make, dtype="float32", **fields):
    b = GraphBuilder()
    results = make(b, *(b.input(shape, dtype, **fields) for shape in shapes))
    return b.model(*(results if isinstance(results, tuple) else (results,)))


def one_scale(b, shape, dtype="int8"):
    return b.constant(RNG.integers(-127, 128, shape), dtype, Quantization((0.01,), (0,)))


def in_int16(b, x):
    return b.op("QUANTIZE", x, dtype="int16", quantization=INT16)


# What the sweep has no case for.
EXAMPLES = {
    "fold-constants": [built([(2, 3)], lambda b, x: b.op("ADD", x, b.op("EXP", RNG.normal(size=3))))],
    "fold-large-constants": [
        built([(99, 99)], lambda b, x: b.op("ADD", x, b.op("TILE", [[1.0, 2, 3]], [99, 33])))
    ],
    "densify-weights": [case.make()[0] for case in all_cases() if case.op == "DENSIFY"],
    "copy-output": [built([(2, 3)], lambda b, x: (y := b.op("ABS", x), b.op("EXP", y)))],
    "distinct-operands": [built([(2, 3)], lambda b, x: b.op("PACK", x, x, values_count=2))],
    "lowest-op-version": [built([(2, 3)], lambda b, x: b.op("ADD", x, x, version=4))],
    "product-as-square": [built([(2, 3)], lambda b, x: b.op("MUL", x, x))],
    "stay-in-floats": [built([(2, 3)], lambda b, x: b.op("DEQUANTIZE", in_int16(b, x)))],
    "scale-for-each-channel": [
        built([(1, 4, 4, 3)], lambda b, x: b.op("CONV_2D", x, one_scale(b, (4, 3, 3, 3)), np.ones(4)))
    ],
    "unpack-operands": [
        built([(2, 3)], lambda b, x: b.op("MUL", x, b.op("DEQUANTIZE", np.float16([1, 2, 3]))))
    ],
    "mask-by-dividing": [
        built([(2, 3)], lambda b, x: b.op("TANH", b.op("SELECT_V2", b.op("LESS", x, [0.0]), x, [-np.inf]))),
        built([(2, 3)], lambda b, x: b.op("TANH", b.op("SELECT_V2", b.op("LESS", x, [0.0]), [np.inf], x))),
    ],
    "concatenate-in-stages": [
        built([(2, n) for n in range(1, 10)], lambda b, *xs: b.op("CONCATENATION", *xs, axis=1))
    ],
    "gather-as-slice": [built([(2, 9, 3)], lambda b, x: b.op("GATHER", x, [[1, 3], [5, 0]], axis=1))],
    "gather-by-slices": [built([(2, 9, 3)], lambda b, x: b.op("GATHER", x, RNG.integers(0, 9, 20), axis=1))],
    "gather-by-lookup": [
        built([(2, 3)], lambda b, x: b.op("GATHER", RNG.normal(size=(7, 2, 2)), x), "int32")
    ],
    "update-by-concatenation": [
        built([(4, 5, 3), (2, 2, 3)], lambda b, x, y: b.op("DYNAMIC_UPDATE_SLICE", x, y, [1, 9, 0]))
    ],
    "swap-by-slices": [
        built([shape], lambda b, x: b.op("TRANSPOSE", x, [0, 2, 1, 3]))
        for shape in ((2, 24, 17, 3), (1, 17, 32, 1), (3, 2, 5, 2))
    ],
    "transpose-by-swaps": [
        built([(2, 3, 4, 5, 2, 3)], lambda b, x: b.op("TRANSPOSE", x, [4, 1, 5, 0, 3, 2]))
    ],
    "constant-on-the-right": [
        built([(2, 4, 5)], lambda b, x: b.op("BATCH_MATMUL", RNG.normal(size=(3, 4)), x))
    ],
    "bias-by-adding": [
        built([(2, 4), (3,)], lambda b, x, y: b.op("FULLY_CONNECTED", x, RNG.normal(size=(3, 4)), y))
    ],
    "stride-by-slicing": [
        built(
            [(1, 5, 6, 3)],
            lambda b, x: b.op(
                "CONV_2D", x, RNG.normal(size=(4, 1, 1, 3)), np.ones(4), stride_h=2, stride_w=3
            ),
        )
    ],
    "int64-bias": [
        built(
            [(2, 4)],
            lambda b, x: b.op(
                "FULLY_CONNECTED",
                x,
                one_scale(b, (3, 4)),
                b.constant([5, 6, 7], "int32", Quantization((2e-7,), (0,))),
                quantized_bias_type=2,
                quantization=Quantization((2e-4,), (0,)),
            ),
            "int16",
            quantization=INT16,
        )
    ],
}


@cache
def made(case):
    return case.make()


def candidates(rule):
    yield from ((model, {}) for model in EXAMPLES.get(rule.rewrite.name, ()))
    cases = [case for case in all_cases() if case.op in rule.ops or not rule.ops]
    random.Random(rule.rewrite.name).shuffle(cases)
    yield from map(made, cases[:TRIES])


def rewritten(model, rule):
    graphs = list(model.graphs)
    search = Search(model.graph, graphs, Knowledge(()))
    if not search.apply(rule, search.working_nodes(), Trouble("any", Harm.WRONG)):
        return None
    return model.with_graphs([search.edit.graph(), *graphs[1:]])


def samples(model, ranges, with_infinities):
    """Usual inputs, and then ties, a large mean and infinities in those that are floats."""
    usual = generate(model, Recipe(0, 0), ranges)
    yield "usual", usual
    changes = {"ties": lambda x: np.round(x * 2) / 2, "large mean": lambda x: x + 500}
    if with_infinities:
        changes["infinities"] = lambda x: np.where(abs(x) > 0.9, x * np.float32(np.inf), x)
    for kind, change in changes.items():
        if not ranges and any(x.dtype == np.float32 for x in usual):
            with np.errstate(invalid="ignore"):
                yield kind, [np.asarray(change(x), x.dtype) if x.dtype == np.float32 else x for x in usual]


def on_tflite(model, steps):
    with open_runner(model, "cpu") as runner:
        return [runner.infer(inputs) for inputs in steps][-1]


def assert_close(value, wanted, found, share, steps, what):
    """Where the source has a number."""
    assert wanted.shape == found.shape, what
    if is_exact(value):
        np.testing.assert_array_equal(found, wanted, what)
        return
    with np.errstate(invalid="ignore"):
        close = (wanted == found) | (abs(wanted - found) <= share * usual_size(wanted) + steps + 1e-7)
    assert (close | np.isnan(wanted)).all(), f"{what}: {found[~close][:4]} for {wanted[~close][:4]}"


def assert_equal(source, result, ranges, rule):
    coarse = any(is_dynamic_range(ops.site(source.graph.values, op)) for op in source.graph.ops)
    step = max(step_of(source.graph.values[index]) for index in source.graph.producers)
    for kind, inputs in samples(source, ranges, rule.rewrite.condition is None):
        steps, what = [inputs] * (1 + source.carries_state), f"{source.name}, {kind}"
        truths = Evaluator(source).run_steps(steps)[-1]
        results = zip(
            source.outputs,
            truths,
            Evaluator(result).run_steps(steps)[-1],
            on_tflite(source, steps),
            on_tflite(result, steps),
            strict=True,
        )
        for value, truth, again, before, after in results:
            assert_close(value, truth, again, 2e-6, 1.01 * step, f"{what}, in float64")
            before, after = to_real(value, before), to_real(value, after)
            if kind == "usual" or (np.isclose(before, truth, 1e-5, 1e-6) | np.isnan(truth)).all():
                before = (
                    np.where(np.isnan(truth), np.nan, before)
                    if before.dtype.kind == "f" and not is_exact(value)
                    else before
                )
                assert_close(value, before, after, 0.1 if coarse else 1e-4, 3.01 * step, f"{what}, on TFLite")


@pytest.mark.parametrize("name", ALL)
def test_a_rule_keeps_the_results(name):
    rule, count = ALL[name], 0
    for source, ranges in candidates(rule):
        if (result := rewritten(source, rule)) is None:
            continue
        try:
            on_tflite(result, [generate(source, Recipe(0, 0), ranges)])
        except (
            UnsupportedError
        ):  # TFLite has no kernel for a new op in this type, which `fix` finds out by asking
            continue
        assert_equal(source, result, ranges, rule)
        if (count := count + 1) == MODELS_A_RULE:
            break
    assert count, "it applies to no model"
