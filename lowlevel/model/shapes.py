"""Works out a graph's shapes from its inputs', and holds the declared ones against them."""

from __future__ import annotations

from dataclasses import replace

from ..errors import ModelError, UnsupportedError
from . import ops
from .format.reader import check_size
from .graph import Graph, Op, Value


def with_inferred_shapes(graph: Graph) -> Graph:
    """The graph with every op's output shapes recomputed. Raises `UnsupportedError` where it can't."""
    values = list(graph.values)
    for index, op in enumerate(graph.ops):
        try:
            _infer(values, op)
        except ops.OperandError as error:
            raise UnsupportedError(f"op {index} ({op.name}) has inconsistent operands: {error}") from None
    return replace(graph, values=tuple(values))


def with_known_shapes(graph: Graph) -> tuple[Graph, dict[int, ops.OperandError]]:
    """Recomputes the shapes that can be known before a run. Also returns what doesn't fit, by op."""
    values, unknown, misfits = list(graph.values), set[int](), {}
    for index, op in enumerate(graph.ops):
        if unknown.isdisjoint(op.inputs):
            try:
                _infer(values, op)
                continue
            except ops.OperandError as error:
                misfits[index] = error
            except ops.UnknownShapeError:
                pass
        unknown.update(op.outputs)
    return replace(graph, values=tuple(values)), misfits


def check_declared_shapes(graph: Graph) -> None:
    """Raises `ModelError` where a shape operand disagrees with the shape that its result is declared with.

    TFLite would follow the operand and a GPU delegate the declaration, and no limit on the declared sizes
    would hold. Other declarations may be out of date, as TFLite allows, but not beyond the limit.
    """
    values = with_known_shapes(graph)[0].values
    for index, op in enumerate(graph.ops):
        changed = [(graph.values[i], values[i]) for i in op.outputs if values[i] is not graph.values[i]]
        if not changed:
            continue
        operands = [(i, role) for i, role in ops.definition(op).operands(op) if i >= 0]
        stated = any(role.shapes_result for _, role in operands)
        current = all(values[i] is graph.values[i] for i, _ in operands)
        for declared, inferred in changed:
            if stated and current and _contradicts(declared, inferred):
                raise ModelError(
                    f"the model is damaged: the operands of op {index} ({op.name}) give the shape "
                    f"{list(inferred.shape)}, and its result is declared as {list(declared.shape)}"
                )
            try:
                check_size(inferred)
            except ModelError as error:
                raise ModelError(f"op {index} ({op.name}): {error}") from None


def _contradicts(declared: Value, inferred: Value) -> bool:
    # Converters declare a single element where they don't know the shape.
    return declared.size > 1 and not declared.dynamic_axes and declared.size != inferred.size


def _infer(values: list[Value], op: Op) -> None:
    for output, shape in zip(op.outputs, ops.site(values, op).result_shapes(), strict=False):
        if values[output].shape != shape:
            values[output] = replace(values[output], shape=shape)
