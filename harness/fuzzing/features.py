"""Describes one use of an op by what a backend's support, or a fault, might depend on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...lowlevel.model import Graph, Op, ops
from ...lowlevel.model.constants import is_constant
from ...lowlevel.model.graph import Shape
from ...lowlevel.model.ops import Role, Trait


@dataclass(frozen=True)
class OpUse:
    op: str
    number_type: str
    features: tuple[str, ...]


def use_of(graph: Graph, op: Op, number_type: str) -> OpUse:
    return OpUse(op.name, number_type, tuple(sorted(set(_features(graph, op)))))


def _features(graph: Graph, op: Op) -> Iterator[str]:
    result = graph.values[op.outputs[0]].shape if op.outputs else ()
    yield f"a result of rank {len(result)}"
    yield from (f"a result of type {graph.values[index].dtype}" for index in op.outputs)
    yield f"version {op.version}"
    if len(set(op.inputs)) < len(op.inputs):
        yield "one operand twice"
    for key, option in op.options.items():
        yield f"{key} {_bucket(option)}"
    for position, (index, role) in enumerate(ops.definition(op).operands(op)):
        if index < 0:
            yield f"no operand {position}"
            continue
        value, constant = graph.values[index], is_constant(graph, index)
        operand = f"a {'constant' if constant else 'run-time'} operand {min(position, 2)}"
        yield operand
        if role.shapes_result:
            if value.data is not None and (value.data < 0).any():
                yield f"negative numbers in operand {position}"
            continue
        yield f"{operand} of rank {len(value.shape)}"
        if not constant:
            yield from _of_tensor(value.shape, value.dtype, result)
        if ops.has(op, Trait.ELEMENTWISE) and value.shape != result:
            yield f"{operand} broadcast along {_changed_axes(value.shape, result)}"
            yield f"{operand} broadcast from rank {len(value.shape)} to {len(result)}"
        elif role is Role.DATA and position < 2:
            ranks = f"from rank {len(value.shape)} to {len(result)}"
            yield f"changing {_changed_axes(value.shape, result)} {ranks}"
            if len(value.shape) == len(result) and any(
                b < a for a, b in zip(value.shape, result, strict=True)
            ):
                yield "shrinking"


def _of_tensor(shape: Shape, dtype: str, result: Shape) -> Iterator[str]:
    yield dtype
    yield f"rank {len(shape)}"
    if shape and shape[0] > 1:
        yield "batch > 1"
        yield f"batch > 1 at rank {len(shape)}"
    if shape[:1] != result[:1]:
        yield "another first axis than its result"
    if shape and shape[-1] % 4:
        yield "channels not a multiple of 4"


def _changed_axes(before: Shape, after: Shape) -> str:
    """Counted from the end, as broadcasting does."""
    padded = (1,) * (len(after) - len(before)) + before
    pairs = zip(reversed(padded), reversed(after), strict=False)
    return "axes " + (",".join(str(-place) for place, (a, b) in enumerate(pairs, 1) if a != b) or "none")


def _bucket(option: object) -> str:
    if isinstance(option, bool | str):
        return f"= {option}"
    if not isinstance(option, int | float):
        return "given"
    if option in (0, 1):
        return f"= {option:g}"
    if option < 0:
        return "< 0"
    return "< 1" if option < 1 else "> 1"
