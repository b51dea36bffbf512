"""Finds how finely a computation can be cut into runs of pixels that don't need each other."""

from __future__ import annotations

import math

from .fuse import Group
from .nodes import AXES, Expr, NodeKind


def independent_rows(group: Group, operand: Expr) -> int:
    """Into how many equal runs the root and `operand` can be cut, so that a run reads only its counterpart.

    The runs are whole pixels of every node on the way, since a node is computed four channels at a time.
    """
    rows = {operand: operand.pixels}
    for node in group.nodes:
        ways = [math.gcd(rows[s], _rows(node, i)) for i, s in enumerate(node.inputs) if s in rows]
        if ways:
            rows[node] = math.gcd(node.pixels, *ways)
    return rows[group.root]


def _rows(node: Expr, position: int) -> int:
    """The same for one node and one of its inputs."""
    if node.section == "RESHAPE":
        return node.pixels
    rows, source = 1, node.inputs[position]
    for axis in range(3):
        if node.shape[axis] != source.shape[axis] or (
            node.shape[axis] > 1 and not _stays(node, position, axis)
        ):
            break
        rows *= node.shape[axis]
    return rows


def _stays(node: Expr, position: int, axis: int) -> bool:
    """Whether the input is read only at the node's own coordinate on an axis where both are equally long.

    For a section that isn't named here, the safe answer is no.
    """
    params = node.params
    if node.kind is NodeKind.ELEMENTWISE or node.section in ("REDUCE", "REDUCE_TOGETHER", "SOFTMAX"):
        return True
    if node.section in ("PAD", "CONCATENATION"):  # they lengthen the axes that they move along
        return True
    if node.section == "STRIDED_SLICE":
        return bool(params[f"step{axis}"] == 1)
    if node.section == "TRANSPOSE":
        return bool(params["order"].split(", ")[axis] == AXES[axis])
    if node.section == "BATCH_MATMUL":
        return position == 0 or axis < 2
    if node.section in ("CONV_2D", "DEPTHWISE_CONV_2D") and position == 0:
        name = AXES[axis]
        return axis == 0 or (params[f"size_{name}"], params[f"stride_{name}"], params[f"pad_{name}"]) == (
            1,
            1,
            0,
        )
    return False
