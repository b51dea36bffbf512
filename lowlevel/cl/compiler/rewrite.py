"""Rewrites a graph of nodes so that more of it can be chained on a GPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from . import nodes
from .nodes import AXES, Expr, NodeKind, in_order

# Of 4×4 blocks in one matrix product. With fewer, a work group for each matrix would stand mostly idle.
_FEWEST_BLOCK_PRODUCTS = 64


def rewritten(outputs: Sequence[Expr], change: Callable[[Expr, Counter[Expr]], Expr | None]) -> list[Expr]:
    """`change` may replace each node. It gets it with its new inputs, and how often those are read."""
    ordered, new, readers = in_order(outputs), dict[Expr, Expr](), Counter[Expr]()
    reads = Counter([*outputs, *(source for node in ordered for source in dict.fromkeys(node.inputs))])
    for old in ordered:
        node = replace(old, inputs=tuple(new[source] for source in old.inputs)) if old.inputs else old
        new[old] = change(node, readers) or node
        readers[new[old]] = reads[old]
    return [new[output] for output in outputs]


def for_chains(outputs: Sequence[Expr]) -> list[Expr]:
    """The same outputs. Inputs remain the nodes that they were."""
    sums: set[Expr] = set()  # products and reductions, and the elementwise ops after them

    def change(node: Expr, _: Counter[Expr]) -> Expr:
        if node.section == "RESHAPE":
            origin, node = node.origin, _reshaped(node.inputs[0], node)
            node.origin = node.origin or origin
        elif node.section == "BATCH_MATMUL":
            node = _by_work_groups(node)
        elif node.kind is NodeKind.ELEMENTWISE and (early := _before_reshape(node, sums)):
            sums.add(early)
            node = _reshaped(early, node)
        follows = node.kind is NodeKind.ELEMENTWISE and any(
            s in sums and s.shape == node.shape for s in node.inputs
        )
        if follows or node.kind is NodeKind.ANCHOR or node.section in ("REDUCE", "BATCH_MATMUL"):
            sums.add(node)
        return node

    results: list[Expr] = []
    for node in rewritten(outputs, change):
        # Each output has memory of its own, which some launch must write.
        results.append(nodes.copy(node) if node in results or not node.inputs else node)
    return results


def _reshaped(source: Expr, like: Expr) -> Expr:
    """Two reshapes in a row become one, or none."""
    node = nodes.reshape(source, like.shape)
    node.precise, node.raw = node.precise or like.precise, node.raw or like.raw
    return node


def _before_reshape(node: Expr, sums: set[Expr]) -> Expr | None:
    """The op ahead of the reshapes of its operands, where it fuses into the sum that they come from.

    Converters reshape a norm's statistics before adding epsilon, and a convolution's patches before adding
    their positions.
    """
    computed = [source for source in node.inputs if source.kind is not NodeKind.CONSTANT]
    if not all(s.section == "RESHAPE" and s.shape == node.shape and s.inputs[0] in sums for s in computed):
        return None
    shapes = {source.inputs[0].shape for source in computed}
    if len(shapes) != 1 or any(source.size not in (1, node.size) for source in node.inputs):
        return None
    shape = shapes.pop()
    operands = [source if source.size == 1 else nodes.reshape(source, shape) for source in node.inputs]
    return replace(node, shape=shape, inputs=tuple(operands))


def _by_work_groups(node: Expr) -> Expr:
    """A product of two tensors as an anchor, which stages its left operand as a convolution does."""
    left, right = node.inputs
    if node.shape[2] * left.slices * node.slices < _FEWEST_BLOCK_PRODUCTS:
        return node
    # The kernel transposes blocks of 4×4 itself, which takes a quarter of the loads that a view would.
    transposed = right.section == "TRANSPOSE" and right.params["order"].endswith("x")
    if transposed:
        coordinates = right.params["order"].split(", ")
        right = nodes.transpose(right.inputs[0], [coordinates.index(AXES[axis]) for axis in (0, 1, 3, 2)])
    reuse = node.pixels / left.pixels, node.reads(1)
    params = {**node.params, "transposed": transposed}
    return replace(node, kind=NodeKind.ANCHOR, inputs=(left, right), params=params, reuse=reuse)
