"""Keeps a graph's numbers within fp16's range, given how large the reference has seen each tensor get."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.edit import Node
from ...lowlevel.model.ops.reductions import reduced_axes
from .patch import Declined, Patch
from .rescale import FP16_END, Peaks, rescale
from .rule import RewriteRule, rewrites
from .rules.control import keep_on_the_cpu
from .rules.general import unchanged
from .search import Search
from .troubles import Trouble

_MASK, _FLOOR = 3e4, -2e4  # a masked logit falls below the floor, whatever it was
_ABSORBING = 1e8  # a float32 mask of this size leaves nothing of the logit
_NORM_PEAK = 8.0  # what a row is scaled down to
_LOGITS = "the other numbers there stay within ±10,000"
Cure: TypeAlias = Callable[[Search, Peaks, Trouble], None]


def _source(edit: Patch, x: Value, *names: str) -> Node:
    """The op that computes a tensor, seen through reshapes."""
    node = edit.scope.producers.get(x)
    if node is not None and node.name == "RESHAPE" and "RESHAPE" not in names:
        return _source(edit, node.operands[0], *names)
    if node is None or node.name not in names or node.op.activation != "NONE":
        raise Declined(f"an operand doesn't come from {' or '.join(names)}")
    return node


def _beside_a_number(edit: Patch, node: Node) -> tuple[Value, float]:
    for x, other in (node.operands, node.operands[::-1]):
        if edit.scope.is_constant(other) and len(numbers := np.unique(edit.numbers(other))) == 1:
            return x, float(numbers[0])
    raise Declined("neither operand is one number")


@rewrites(condition=_LOGITS)
def finite_mask(edit: Patch, *operands: Value | None) -> list[Value]:
    """A constant that stands for infinity becomes ±30,000, which fp16 holds."""
    huge = [x for x in edit.node.operands if _is_mask(edit, x)]
    edit.require(huge, "it has no such constant")
    cut = {
        x: edit.constant(np.where(abs(n := edit.numbers(x)) > FP16_END, np.sign(n) * _MASK, n)) for x in huge
    }
    return unchanged(edit, *(x and cut.get(x, x) for x in operands))


def _is_mask(edit: Patch, x: Value) -> bool:
    if x.dtype != "float32" or not edit.scope.is_constant(x) or x in edit.scope.producers:
        return False
    largest, name = np.abs(edit.numbers(x)).max(initial=0), edit.node.name
    masks = largest > FP16_END and name in ("ADD", "SELECT", "SELECT_V2")
    return bool(masks or (largest >= _ABSORBING and name != "PADV2"))  # a pool drops what it is padded with


@rewrites("SOFTMAX", condition=_LOGITS)
def floor_under_logits(edit: Patch, x: Value) -> Value:
    """Masked logits are all made equal, as a huge mask makes them in fp32."""
    return edit.again(edit.op("MAXIMUM", x, _FLOOR))


@rewrites("RSQRT", "SQRT")
def scaled_norm(edit: Patch, x: Value) -> Value:
    """A row is divided by S = max(1, max abs / 8) before it is squared, and epsilon by S²."""
    epsilon, factor, node = 0.0, 1.0, _source(edit, x, "ADD", "MUL", "MEAN", "SUM")
    if node.name == "ADD":
        inner, epsilon = _beside_a_number(edit, node)
        node = _source(edit, inner, "MUL", "MEAN", "SUM")
    if node.name == "MUL":
        inner, factor = _beside_a_number(edit, node)
        node = _source(edit, inner, "MEAN", "SUM")
    square = _source(edit, node.operands[0], "SQUARE", "MUL", "SQUARED_DIFFERENCE", "POW")
    first, *others = square.operands
    edit.require(square.name != "MUL" or others == [first], "the product is no square")
    edit.require(
        square.name != "POW" or _beside_a_number(edit, square) == (first, 2), "the power is no square"
    )
    rows = edit.op("SUB", first, *others) if square.name == "SQUARED_DIFFERENCE" else first
    rows, axes = edit.reshape(rows, node.operands[0].shape), list(reduced_axes(node.site))
    edit.require(node.outputs[0].size == x.size, "epsilon is broadcast")
    peak = edit.op("REDUCE_MAX", edit.op("ABS", rows), axes, keep_dims=True)
    scale = edit.op("MAXIMUM", edit.op("MUL", peak, 1 / _NORM_PEAK), 1)
    count = rows.size / peak.size
    mean = edit.op("MEAN", edit.op("SQUARE", edit.op("DIV", rows, scale)), axes, keep_dims=True)
    factor *= count if node.name == "SUM" else 1  # it comes last, where it has been through the root
    total = (
        edit.op("ADD", mean, edit.op("DIV", edit.op("DIV", epsilon / factor, scale), scale))
        if epsilon
        else mean
    )
    root = edit.op("DIV" if edit.node.name == "RSQRT" else "MUL", edit.again(total), scale)
    return (
        root if factor == 1 else edit.op("MUL", root, factor ** (-0.5 if edit.node.name == "RSQRT" else 0.5))
    )


@rewrites("LOG")
def stable_softplus(edit: Patch, x: Value) -> Value:
    """log(1 + exp(x)) is relu(x) + log(1 + exp(−abs x))."""
    power, one = _beside_a_number(edit, _source(edit, x, "ADD"))
    edit.require(one == 1 and power.size == x.size, "it is another sum")
    (logits,) = _source(edit, power, "EXP").operands
    small = edit.op("LOG", edit.op("ADD", edit.op("EXP", edit.op("NEG", edit.op("ABS", logits))), 1))
    return edit.op("ADD", edit.op("MAXIMUM", logits, 0), small)


def _after_an_overflow(search: Search, peaks: Peaks, node: Node, reach: int) -> bool:
    """Whether a number outgrows fp16 within this many ops before the node."""
    sources = filter(None, map(search.scope.producers.get, node.operands))
    return reach > 0 and any(
        peaks.outgrows(source)
        or _after_an_overflow(search, peaks, source, reach - (source.name != "RESHAPE"))
        for source in sources
    )


def _cure_masks(search: Search, peaks: Peaks, trouble: Trouble) -> None:
    masked = [
        node
        for node in search.edit.nodes
        if node.name == "SOFTMAX" and peaks.of(node.operands[0]) >= _ABSORBING
    ]
    if search.apply(finite_mask, search.edit.nodes, trouble):
        masked_ops = {node.op for node in masked}
        search.apply(
            floor_under_logits, [node for node in search.edit.nodes if node.op in masked_ops], trouble
        )


def _cure_with(rule: RewriteRule, reach: int) -> Cure:
    def cure(search: Search, peaks: Peaks, trouble: Trouble) -> None:
        named = (node for node in search.edit.nodes if node.name in rule.ops)
        search.apply(
            rule, [node for node in named if _after_an_overflow(search, peaks, node, reach)], trouble
        )

    return cure


def _leave_to_the_cpu(search: Search, peaks: Peaks, trouble: Trouble) -> None:
    def is_touched(node: Node) -> bool:
        return peaks.outgrows(node) or any(peaks.of(x) > FP16_END for x in node.operands)

    nodes = [
        node for node in search.working_nodes() if node.op not in search.scope.on_cpu and is_touched(node)
    ]
    search.apply(keep_on_the_cpu, nodes, trouble)


# In the order in which they are tried. Each needs the peaks of the graph as the one before has left it.
CURES: tuple[Cure, ...] = (
    _cure_masks,
    _cure_with(scaled_norm, 4),
    _cure_with(stable_softplus, 2),
    rescale,
    _leave_to_the_cpu,
)
