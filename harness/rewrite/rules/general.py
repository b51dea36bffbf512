"""Rules for any op: constants, versions, activations and operands."""

from __future__ import annotations

from dataclasses import replace

from ....lowlevel.model import Value, ops
from ....lowlevel.model.ops import Role
from ....lowlevel.model.versions import lowest_version
from ..patch import Patch, is_quantized
from ..rule import Types, rewrites
from ..scope import evaluated, holding

_SMALL, _LARGE = 16 << 10, 256 << 20  # bytes that a folded result may add to the file


def _folded(edit: Patch, most: int) -> list[Value]:
    node, definition = edit.node, edit.site.definition
    edit.require(definition.name and definition.effect is ops.Effect.NONE, "its result may change")
    edit.require(node.outputs and not definition.callees, "it does more than compute")
    edit.require(edit.scope.reads_only_constants(node), "it depends on the inputs")
    freed = sum(edit.scope.stored(x).nbytes for x in node.operands if edit.scope.is_constant(x))
    edit.require(sum(value.nbytes for value in node.outputs) <= freed + most, "it would swell the file")
    return holding(node.outputs, evaluated(edit.scope.alone(node).graph()))


@rewrites(types=Types.ANY)
def fold_constants(edit: Patch, *operands: Value | None) -> list[Value]:
    """What follows from constants alone is computed once, and stored."""
    return _folded(edit, _SMALL)


@rewrites(types=Types.ANY)
def fold_large_constants(edit: Patch, *operands: Value | None) -> list[Value]:
    """What follows from constants alone is stored, though that takes more room."""
    return _folded(edit, _LARGE)


def unchanged(edit: Patch, *operands: Value | None, version: int | None = None) -> list[Value]:
    """The very same op, on operands of the same shapes."""
    op = replace(edit.node.op, version=version or edit.node.op.version)
    outputs = tuple(map(replace, edit.node.outputs))
    edit.nodes.append(replace(edit.node, op=op, inputs=operands, outputs=outputs))
    return list(outputs)


@rewrites(types=Types.ANY)
def lowest_op_version(edit: Patch, *operands: Value | None) -> list[Value]:
    """The op gets the lowest version that covers its types and options."""
    edit.require(edit.site.definition.name and edit.node.op.custom is None, "its versions aren't known")
    version = lowest_version(edit.site)
    edit.require(version < edit.node.op.version, "it has that version")
    return unchanged(edit, *operands, version=version)


@rewrites(types=Types.ALIKE)
def unfuse_activation(edit: Patch, *operands: Value | None) -> Value:
    """The activation becomes an op of its own."""
    activation = edit.node.op.activation
    edit.require(activation != "NONE" and not edit.site.having(Role.STATE), "it has no such activation")
    edit.require(not is_quantized(edit.result), "the result before it would need a scale")
    y = edit.again(*operands, fused_activation_function="NONE")
    if y.dtype == "float32":
        return edit.activated(y)
    limits = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
    return edit.clamp(y, *limits[activation]) if activation in limits else edit.op("MAXIMUM", y, 0)


@rewrites(types=Types.ANY)
def distinct_operands(edit: Patch, *operands: Value | None) -> list[Value]:
    """A tensor that is given twice is copied."""
    again = [x is not None and x in operands[:at] for at, x in enumerate(operands)]
    edit.require(any(again), "its operands differ")
    return unchanged(
        edit, *(edit.copy(x) if x and twice else x for x, twice in zip(operands, again, strict=True))
    )


@rewrites(types=Types.ANY)
def copy_output(edit: Patch, *operands: Value | None) -> list[Value]:
    """An output that other ops read too gets a tensor of its own."""
    shared = list(map(edit.scope.is_read_and_returned, edit.node.outputs))
    edit.require(any(shared), "no op reads an output of it")
    results = unchanged(edit, *operands)
    for at, y in enumerate(results):
        if shared[at]:
            results[at] = edit.copy(y)
            edit.scope.copies[edit.node.outputs[at]] = y
    return results


@rewrites(types=Types.ANY)
def densify_weights(edit: Patch, *operands: Value | None) -> list[Value]:
    """Sparse fp16 weights are stored with their zeros, still as fp16."""
    stored = {x: edit.scope.stored(x) for x in edit.node.operands if x.dtype == "float32"}
    sparse = [x for x, source in stored.items() if source.sparsity and source.dtype == "float16"]
    edit.require(sparse, "it has none")
    dense = {x: edit.op("DEQUANTIZE", edit.constant(edit.numbers(x), "float16")) for x in sparse}
    return unchanged(edit, *(x and dense.get(x, x) for x in operands))


@rewrites(types=Types.ANY)
def unpack_operands(edit: Patch, *operands: Value | None) -> list[Value]:
    """Constants that other ops unpack are stored as floats."""
    packed = [x is not None and bool(edit.scope.unpackers(x)) for x in operands]
    edit.require(any(packed), "it has no such constant")
    return unchanged(
        edit,
        *(
            edit.filled(x.shape, edit.numbers(x), x) if x and is_packed else x
            for x, is_packed in zip(operands, packed, strict=True)
        ),
    )
