"""Saves a GPU the launches of RESHAPEs, by having the ops before them work in the shape that is wanted."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from ...lowlevel.model import Value, ops
from ...lowlevel.model.edit import Node
from ...lowlevel.model.graph import Shape
from ...lowlevel.model.ops.reductions import reduced_axes
from .patch import GPU_RANK, Patch, at_rank
from .rule import Types, rewrites
from .search import Search
from .shapes import is_resizable
from .troubles import Trouble


class _Form(NamedTuple):
    """How an op gives its result in `shape`: from operands of these shapes, and with these options."""

    shape: Shape
    operands: Mapping[Value, Shape]
    options: Mapping[str, bool] = {}


def fewer_launches(search: Search, trouble: Trouble) -> bool:
    """Returns whether the graph has fewer ops now."""
    forms, count = _plan(search), len(search.edit.nodes)

    @rewrites(types=Types.ANY)
    def fewer_reshapes(edit: Patch, *operands: Value | None) -> Value:
        """An op works in the shape in which its result is read, so that the RESHAPEs around it go."""
        form = forms[edit.node]
        shaped = {x: edit.reshape(x, shape) for x, shape in form.operands.items()}
        return edit.again(*(x and shaped.get(x, x) for x in operands), **form.options)

    search.apply(fewer_reshapes, [node for node in forms if node.name != "RESHAPE"], trouble)
    return len(search.edit.nodes) < count


def _plan(search: Search) -> dict[Node, _Form]:
    """An op changes only if each of its operands can be had in the new shape without another RESHAPE."""
    scope = search.scope
    free = [node for node in search.working_nodes() if _may_change(search, node)]

    def can_be_had(x: Value, shape: Shape, forms: Mapping[Node, _Form]) -> bool:
        form = forms.get(scope.producers[x]) if x in scope.producers else None
        return scope.is_constant(x) or shape == (form.shape if form else x.shape)

    while True:
        forms: dict[Node, _Form] = {}
        for node in reversed(free):
            y = node.outputs[0]
            wanted = {
                forms[reader].operands.get(y, y.shape) if reader in forms else y.shape
                for reader in scope.readers.get(y, ())
            }
            is_agreed = len(wanted) == 1 and y not in scope.returned
            if form := _form(node, wanted.pop() if is_agreed else y.shape):
                forms[node] = form
        stuck = {
            node
            for node, form in forms.items()
            if node.name != "RESHAPE" and not all(can_be_had(*pair, forms) for pair in form.operands.items())
        }
        if not stuck:
            return forms
        free = [node for node in free if node not in stuck]


def _may_change(search: Search, node: Node) -> bool:
    is_known = search.shapes.allow(node) and not is_resizable(node)
    return len(node.outputs) == 1 and bool(node.operands) and is_known and node.op not in search.scope.on_cpu


def _form(node: Node, shape: Shape) -> _Form | None:
    """None if the op can't give that shape, or does as it is."""
    x, y = node.operands[0], node.outputs[0]
    if node.name == "RESHAPE":
        return _Form(shape, {x: shape})
    if len(shape) > GPU_RANK:
        return None
    if ops.has(node.op, ops.Trait.ELEMENTWISE):
        return _elementwise(node, shape)
    if shape == y.shape:
        return None
    if node.name == "SOFTMAX" and shape[-1:] == y.shape[-1:]:
        return _Form(shape, {x: shape})
    if node.name == "FULLY_CONNECTED" and shape[-1:] == y.shape[-1:]:
        return _Form(shape, {x: (*shape[:-1], node.operands[1].shape[-1])}, {"keep_num_dims": True})
    if node.name == "BATCH_MATMUL" and shape[-2:] == y.shape[-2:]:
        is_broadcast = any(math.prod(each.shape[:-2]) != math.prod(shape[:-2]) for each in node.operands)
        shapes = {each: (*shape[:-2], *each.shape[-2:]) for each in node.operands}
        return None if is_broadcast else _Form(shape, shapes)
    if node.site.definition.table == "ReducerOptions":
        axes = reduced_axes(node.site)
        if shape == tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)):
            return _Form(shape, {}, {"keep_dims": True})
    return None


def _elementwise(node: Node, shape: Shape) -> _Form | None:
    """An operand that is broadcast stays as it is, which holds while only leading axes of 1 come or go."""
    y = node.outputs[0]
    whole = [x for x in node.operands if x.size == y.size]
    lines_up = at_rank(shape, y.rank) == at_rank(y.shape, len(shape))
    others_fit = all(
        x.rank <= len(shape) and (lines_up or x.size == 1) for x in node.operands if x not in whole
    )
    is_new = shape != y.shape or any(x.shape != shape and x.data is None for x in whole)
    return _Form(shape, dict.fromkeys(whole, shape)) if whole and others_fit and is_new else None
