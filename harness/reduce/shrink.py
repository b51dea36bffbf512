"""Makes a failing part's tensors smaller, for as long as it still fails."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph, Quantization, Value, ops
from ...lowlevel.model.constants import constant, unpacks_constant
from ...lowlevel.model.edit import extract
from ...lowlevel.model.graph import Array
from ...lowlevel.model.shapes import with_inferred_shapes
from ..oracle.oracle import NoReference
from ..result import Result
from ..status import Status
from .parts import Part, Trials

_MOST_BUILDS = 30


def smallest(found: Part, result: Result, trials: Trials) -> tuple[Part, Result]:
    """The failing part with its tensors shrunk, and its result then."""
    trials.stage = "shrink"

    def still_fails(part: Part) -> bool:
        try:
            return trials.fault_in(part) is not None and trials.is_sound(part)
        except NoReference:  # shrinking has made it invalid
            return False

    # Each hang costs the whole time limit.
    part = found if trials.whole.status == Status.TIMEOUT else shrunk(found, still_fails)
    confirmed = None if part is found else trials.confirmed(part)
    return (found, result) if confirmed is None else (part, confirmed)


def shrunk(part: Part, fails: Callable[[Part], bool]) -> Part:
    """Tries each length that occurs in the part at once where it is least, then at half."""
    builds, tried = 0, set[tuple[bool, int, int]]()
    while builds < _MOST_BUILDS:
        if (step := next((step for step in _steps(part.model.graph) if step not in tried), None)) is None:
            break
        tried.add(step)
        if (smaller := _resized(part, *step)) is not None:
            builds += 1
            part = smaller if fails(smaller) else part
    return part


def _steps(graph: Graph) -> list[tuple[bool, int, int]]:
    """(whether it is a number of channels, a length, a shorter one)"""
    extents = {n for index in graph.inputs for n in graph.values[index].shape[:-1]}
    channels = {n for index in (*graph.inputs, *graph.producers) for n in graph.values[index].shape[-1:]}
    steps = [(False, n, m) for n in sorted(extents, reverse=True) for m in (2, 4, (n + 1) // 2, 1) if m < n]
    # How full the last slice of four is decides many faults, so that stays.
    for n in sorted(channels, reverse=True):
        least = (n - 1) % 4 + 1
        steps += [(True, n, m) for m in (least, least + (n - least) // 8 * 4) if m < n]
    return steps


def _resized(part: Part, channels: bool, old: int, new: int) -> Part | None:
    """The part with every such length changed, or None if its ops don't fit together then."""
    graph = part.model.graph

    def crop(array: Array, axes: range | tuple[int, ...]) -> Array:
        index = [slice(new if axis in axes and n == old else n) for axis, n in enumerate(array.shape)]
        return np.array(array[tuple(index)], order="C")

    def activation(array: Array) -> Array:
        return crop(array, (array.ndim - 1,) if channels else range(array.ndim - 1))

    inputs, values = [activation(array) for array in part.inputs], list(graph.values)
    for index, array in zip(graph.inputs, inputs, strict=True):
        values[index] = replace(values[index], shape=array.shape)
    work = [index for index, op in enumerate(graph.ops) if not unpacks_constant(graph, op)]
    for op in (graph.ops[index] for index in work):
        site = ops.site(graph.values, op)
        for index, role in site.definition.operands(op):
            value = graph.values[index]
            if (data := value.data if value.sparsity is None else None) is None:
                data = constant(graph, index)
            if index < 0 or data is None:
                continue
            if role is ops.Role.SIZE and ops.has(op, ops.Trait.SPATIAL):
                smaller = _scaled_size(data, site.data.shape, channels, old, new)
            elif site.having(ops.Role.WEIGHTS):
                smaller = crop(data, (0, data.ndim - 1)) if channels else data
            else:
                smaller = activation(data) if role is ops.Role.DATA else data
            if not np.array_equal(smaller, data):
                values[index] = _holding(value, smaller)
    # A weight that was changed is now stored unpacked, and the ops that unpacked it go.
    kept = [op for op in graph.ops if not op.outputs or values[op.outputs[0]].data is None]
    try:
        graph = with_inferred_shapes(Graph(tuple(values), tuple(kept), graph.inputs, graph.outputs))
        work = [index for index, op in enumerate(graph.ops) if not unpacks_constant(graph, op)]
        graph = extract(graph, work, graph.inputs, graph.outputs)
        if any(0 in graph.values[index].shape for index in graph.producers):
            return None
    except UnsupportedError:
        return None
    earlier = [[activation(array) for array in step] for step in part.earlier]
    return Part(part.model.part(graph), inputs, part.ops, earlier)


def _scaled_size(size: Array, source: tuple[int, ...], channels: bool, old: int, new: int) -> Array:
    """A stated output size, (height, width) or a whole shape, in proportion to the cropped input."""
    is_whole = size.size == len(source)
    if channels:
        is_channels = is_whole & (np.arange(size.size) == size.size - 1)
        return np.where(is_channels & (size == old), new, size).astype(size.dtype)
    extents = np.array((*source[:-1], 0) if is_whole else source[1:-1])
    return np.where(extents == old, np.maximum(size * new // old, 1), size).astype(size.dtype)


def _holding(value: Value, data: Array) -> Value:
    quantization = value.quantization if data.dtype.kind in "iu" else None
    if quantization is not None and len(quantization.scale) > 1:
        count = data.shape[min(quantization.axis, data.ndim - 1)]
        quantization = Quantization(
            quantization.scale[:count], quantization.zero_point[:count], quantization.axis
        )
    return Value(value.name, data.shape, data.dtype.name, data, quantization)
