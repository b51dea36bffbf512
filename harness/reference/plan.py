"""Which values of a trace need bounds, and which need noisy runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from .formats import FloatFormat
from .numbers import is_exact, step_of
from .ops.products import is_dynamic_range
from .rounding import exact, rounded
from .rule import Traced
from .trace import Trace

# Bounds widen with every op that they pass, so a longer tail is simulated instead.
_LONGEST_TAIL = 8
# Adding one constant again and again rounds the same way each time, so the error grows with the number of
# ops and not with its root. The margin on the spread covers that for this many in a row.
_LONGEST_RANDOM_CHAIN = 32


def plan_for(trace: Trace, wanted: Sequence[int], form: FloatFormat) -> Needs:
    """Every sample has the same."""
    if (key := (tuple(wanted), form)) not in trace.plans:
        trace.plans[key] = Needs(trace.needed(wanted), wanted, form)
    plan: Needs = trace.plans[key]
    return plan


class Needs:
    """Plain integers and booleans have no noisy runs: where they are in doubt, their bounds say so."""

    def __init__(self, nodes: Sequence[Traced], wanted: Sequence[int], form: FloatFormat) -> None:
        self.nodes, self.wanted = nodes, wanted
        self.readers = Counter(index for node in nodes for index in node.operands)
        self.size = sum(node.output.size for node in nodes)  # the elements that one run computes
        self.quantized = any(step_of(node.output) for node in nodes)
        # The ops that round their first operand to 8 bits.
        self.narrowing = {node for node in nodes if not form.in_floats and node.fact(is_dynamic_range)}
        self.bounded = dict.fromkeys(wanted, 0)  # the values that need bounds, and the tail behind each
        self.sampled: set[int] = set()  # the values whose noisy runs a later op reads
        self.sources: set[Traced] = set()  # the ops whose bounds come from the spread
        self.carriers: set[Traced] = set()  # the ops whose bounds come from their operands'
        self.noisy: set[Traced] = set()  # the ops that run with noise
        for node in reversed(nodes):
            self._add(node)
        self.drifting = _in_long_chains(nodes)  # the ops whose roundings may all go one way
        # The ops whose own error is lost in that rounding, and whose noisy runs can be made in float32.
        is_plain = not (form.is_half or form.toward_zero)
        self.drowned = self._between(nodes, self.narrowing) if self.narrowing and is_plain else set()

    def _between(self, nodes: Sequence[Traced], narrowing: Collection[Traced]) -> set[Traced]:
        """Whatever would magnify their error, it does the same to that of the narrowing op before them."""
        behind: set[int] = set()
        for node in nodes:
            if node in narrowing or not behind.isdisjoint(node.operands):
                behind.update(node.op.outputs)
        found, exposed = set(), set[int]()  # the values whose noise reaches some bounds without narrowing
        for node in filter(self.noisy.__contains__, reversed(nodes)):
            if node in narrowing:
                exposed.update(node.operands[1:])
            elif node in self.sources or not exposed.isdisjoint(node.op.outputs):
                exposed.update(node.operands)
            elif behind.issuperset(node.op.outputs) and _errs_by_ulps(node):
                found.add(node)
        return found

    def _add(self, node: Traced) -> None:
        rule, outputs = node.rule, node.op.outputs
        tails = [self.bounded[index] for index in outputs if index in self.bounded]
        tail = max(tails, default=0) + (rule.error is not exact)
        is_read = not self.sampled.isdisjoint(outputs)
        if rule.jumps or any(is_exact(node.values[index]) for index in outputs):
            # Which way it goes is settled by its operands' bounds, whatever comes after it.
            self.carriers.add(node)
            self._bound(node.operands, 0)
        elif tails and (rule.sums or rule.opaque or tail > _LONGEST_TAIL):
            self.sources.add(node)
        elif tails:
            self.carriers.add(node)
            self._bound(node.operands, tail)
        if is_read or node in self.sources:
            self.noisy.add(node)
            self._bound([index for index in node.operands if is_exact(node.values[index])], 0)
            self.sampled.update(index for index in node.operands if not is_exact(node.values[index]))

    def _bound(self, indices: Sequence[int], tail: int) -> None:
        for index in indices:
            self.bounded[index] = max(self.bounded.get(index, 0), tail)


def _errs_by_ulps(node: Traced) -> bool:
    """Not so SIN or LOG, whose errors are absolute, nor an op that jumps or writes anything but floats."""
    rule, floats = node.rule, all(node.values[index].dtype == "float32" for index in node.op.outputs)
    if not floats or rule.jumps or rule.opaque or any(step_of(node.values[i]) for i in node.operands):
        return False
    return rule.error in (exact, rounded) or rule.sums is not None or node.op.name in ("SOFTMAX", "LOGISTIC")


def _in_long_chains(nodes: Sequence[Traced]) -> set[Traced]:
    """The ops on a long path of roundings that no sum of many terms interrupts."""
    links = [node for node in nodes if node.rule.sums is None]
    before: dict[int, int] = {}  # by value, the most roundings that lead to it
    for node in links:
        count = max((before.get(index, 0) for index in node.operands), default=0)
        before.update(dict.fromkeys(node.op.outputs, count + (node.rule.error is not exact)))
    after: dict[int, int] = {}
    found = set()
    for node in reversed(links):
        count = max((after.get(index, 0) for index in node.op.outputs), default=0)
        if any(before[index] + count > _LONGEST_RANDOM_CHAIN for index in node.op.outputs):
            found.add(node)
        for index in node.operands:
            after[index] = max(after.get(index, 0), count + (node.rule.error is not exact))
    return found
