"""What every rule must state, and what becomes of a bug in one."""

from dataclasses import replace

import numpy as np
import pytest

from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.harness.reference.intervals import rising
from liteprobe.harness.reference.ops import RULES
from liteprobe.harness.reference.rounding import exact
from liteprobe.harness.reference.rule import Rule
from liteprobe.harness.verdict import make_oracle
from liteprobe.lowlevel.model import GraphBuilder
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
