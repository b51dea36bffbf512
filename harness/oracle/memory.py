"""How much memory a model's expectations take, and so whether and on how many threads they can be had."""

from __future__ import annotations

import os

from ...bindings.system import usable_memory
from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model, Value, ops
from ..reference.matrix import is_read_in_strips

_BYTES_PER_ELEMENT = 200  # of the largest tensor; measured, with its neighbours and their noisy copies
_BYTES_PER_WEIGHT = 16  # of the op that has most: in float32, in float64, and squared
_BYTES_PER_PORT = 32  # for each element of all inputs and outputs, such as a decoder's cache; measured
_COPIES_OF_WEIGHTS = 2  # in the agent, as stored and as the backend lays them out. The file itself is mapped
_MEMORY_PER_SPARE = 32  # working ahead only saves waiting, so it gets this small a part of the memory
_ELEMENTS_WORTH_A_THREAD = 20_000  # in the mean tensor; below it, threads mostly wait for Python's lock


def check_memory(model: Model) -> None:
    """Refuses at once a model whose expectations would get the process killed for want of memory."""
    (for_one_op, largest), for_weights, memory = _for_one_op(model), _for_weights(model), usable_memory()
    if (needed := for_one_op + for_weights) <= memory:
        return
    what, cure = "its weights", ""
    if largest is not None and for_one_op > for_weights:
        what = f"tensor {largest.name!r} {list(largest.shape)}"
        cure = "use smaller shapes, or " if largest.data is None else ""
    raise UsageError(
        f"{model.name}: the reference needs about {needed / 2**30:.1f} GiB for {what}, and this machine, "
        f"container or ulimit has {memory / 2**30:.1f}: {cure}run `liteprobe record` on a larger machine"
    )


def spare_threads(model: Model, most: int) -> int:
    """How many sequences to work on, beside the one that is waited for."""
    sizes, cores = [value.size for value in _computed(model)], os.cpu_count() or 1
    if cores == 1 or sum(sizes) <= _ELEMENTS_WORTH_A_THREAD * len(sizes):
        return 0
    room = max(usable_memory() - _for_weights(model), 0) // _MEMORY_PER_SPARE
    return min(most, room // _for_one_op(model)[0])


def _computed(model: Model) -> list[Value]:
    return [model.graph.values[index] for index in model.graph.varying]


def _for_one_op(model: Model) -> tuple[int, Value | None]:
    """The bytes that the most demanding tensor takes while it is worked on, and that tensor.

    The inputs and outputs count as one, since a run holds them all.
    """
    needs = [(value.size * _BYTES_PER_ELEMENT, value) for value in _computed(model)]
    for op in model.graph.ops:
        site = ops.site(model.graph.values, op)
        weights = [site.values[index] for index in site.having(ops.Role.WEIGHTS)]
        if op.name != "FULLY_CONNECTED" or not all(map(is_read_in_strips, weights)):
            needs += [(value.size * _BYTES_PER_WEIGHT, value) for value in weights]
    if ports := [*model.inputs, *model.outputs]:
        largest = max(ports, key=lambda value: value.size)
        needs.append((sum(value.size for value in ports) * _BYTES_PER_PORT, largest))
    return max(needs, key=lambda need: need[0], default=(0, None))


def _for_weights(model: Model) -> int:
    stored = (value.data for graph in model.graphs for value in graph.values if value.data is not None)
    return _COPIES_OF_WEIGHTS * sum({data.ctypes.data: data.nbytes for data in stored}.values())  # tied once
