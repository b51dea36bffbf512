import math

from hypothesis import given
from hypothesis import strategies as st

from liteprobe.harness.reduce.search import failing_window, pruned


def counting(rule):
    def fails(ops):
        fails.builds += 1
        return rule(ops)

    fails.builds = 0
    return fails


@given(st.integers(1, 2000), st.data())
def test_one_faulty_op_takes_about_log2_builds(count, data):
    culprit = data.draw(st.integers(0, count - 1))
    fails = counting(lambda ops: culprit in ops)
    assert failing_window(range(count), fails) == [culprit]
    assert fails.builds <= math.ceil(math.log2(count)) + 1


@given(st.integers(0, 100), st.integers(1, 12))
def test_a_fault_across_two_ops_keeps_only_those(first, gap):
    def fails(ops):
        return first in ops and first + gap in ops

    assert pruned(failing_window(range(120), fails), fails) == [first, first + gap]


@given(st.integers(0, 90))
def test_a_fault_that_fades_and_returns_is_traced_to_its_source(culprit):
    def fails(ops):
        return culprit in ops and (ops[-1] - culprit < 3 or ops[-1] > 95)

    assert failing_window(range(100), fails)[0] == culprit
