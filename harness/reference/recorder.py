"""Writes a trace, one value and one node at a time."""

from __future__ import annotations

from collections.abc import Iterable, MutableMapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...lowlevel.errors import ModelError, UnsupportedError
from ...lowlevel.model import Op, Value, ops
from ...lowlevel.model.constants import as_read, real_numbers
from ...lowlevel.model.format.reader import check_size
from ...lowlevel.model.graph import NUMERIC_TYPES, Array
from .numbers import is_exact, step_of, to_numbers, to_stored
from .ops import RULES
from .ops.movement import REREAD
from .rule import Rule, Traced
from .storing import ACTIVATIONS
from .trace import Caveat, Trace

MOST_NODES = 200_000
_MOST_KEPT_UNPACKED = 1 << 16  # weights of one tensor


class Lacking(UnsupportedError):
    """The reference has no rule for one use of an op, which `cpu` may still run."""


class Recorder:
    """`origin` is the position, in the main graph, of the op that is being recorded."""

    def __init__(self, unpacked: MutableMapping[Value, Array]) -> None:
        self.trace, self.origin = Trace(), 0
        self.values = self.trace.values
        self._unpacked = unpacked  # real numbers by stored constant, shared among traces
        self._places: dict[Value, int] = {}
        self._unread: dict[int, tuple[Value, Array]] = {}  # the inputs as stored: most traces need no numbers
        self._held: dict[int, Array] = {}  # whatever `known` has had to read or compute
        self.varying: set[int] = set()  # the values that depend on the inputs

    def add(self, value: Value) -> int:
        self.values.append(replace(value, variable=False) if value.variable else value)
        return len(self.values) - 1

    def result(self, value: Value) -> int:
        return self.add(value if value.data is None else replace(value, data=None))

    def input(self, value: Value, stored: Array) -> int:
        if value.dtype not in NUMERIC_TYPES:
            raise UnsupportedError(f"{value.dtype} tensors")
        shape = (*stored.shape, 2) if stored.dtype.kind == "c" else stored.shape
        index = self.add(replace(value, shape=shape, dtype=real_type(value.dtype), data=None))
        self._unread[index] = value, stored
        self.trace.inputs.append(index)
        self.varying.add(index)
        return index

    def constant(self, value: Value) -> int:
        if value not in self._places and _grows_when_unpacked(value) and value.size > _MOST_KEPT_UNPACKED:
            self._places[value] = self.add(value)
            self.trace.constants[self._places[value]] = value
        if value not in self._places:
            if not value.size and value.dtype in NUMERIC_TYPES:  # an empty buffer reads as none
                value = replace(value, data=np.zeros(value.shape, value.dtype))
            if (numbers := self._unpacked.get(value)) is None:
                if (numbers := real_numbers(value)) is None:
                    stored = value.data is not None
                    raise UnsupportedError(
                        f"{value.dtype} tensors" if stored else f"a source for the tensor {value.name!r}"
                    )
                self._unpacked[value] = numbers
            self._places[value] = self.numbers(value, numbers)
        return self._places[value]

    def numbers(self, value: Value, numbers: Array) -> int:
        """A constant that holds these real numbers."""
        index = self.add(value)
        self.trace.constants[index] = numbers.reshape(value.shape)
        return index

    def known(self, index: int) -> Array:
        """The value's numbers on these inputs. A trace that asks about them holds for no others."""
        self.trace.general &= index not in self.varying
        while self._unread and index in self.varying:
            place, given = self._unread.popitem()
            self._held[place] = to_numbers(*given)
        return self.trace.run(self._held, [index], keep_all=True)[0]

    def caveats(self, indices: Iterable[int]) -> frozenset[Caveat]:
        return frozenset().union(*(self.trace.caveats.get(index, ()) for index in indices))

    def guard(self, index: int, name: str) -> frozenset[Caveat]:
        """What rests on taking the value as known."""
        own = {Caveat(self.origin, name, index)} if index in self.varying else set()
        return self.caveats([index]) | own

    def qualify(self, indices: Iterable[int], caveats: frozenset[Caveat]) -> None:
        for index in indices if caveats else ():
            self.trace.caveats[index] = self.caveats([index]) | caveats

    def settled(self, op: Op) -> Op:
        """The op with constants for the operands that shape its results, and each as TFLite reads it."""
        site, inputs = ops.site(self.values, op), list(op.inputs)
        for position, (index, role) in enumerate(site.definition.operands(op)):
            if index < 0:
                continue
            value = self.values[index]
            if role.shapes_result and (value.data is None or value.sparsity is not None):
                numbers = self.known(index)
                inputs[position] = self.numbers(
                    replace(value, data=to_stored(value, numbers), sparsity=None), numbers
                )
                self.qualify([inputs[position]], self.guard(index, op.name))
            elif value.data is not None and (read := as_read(site, position)) is not value:
                inputs[position] = self.constant(read)
        return op if tuple(inputs) == op.inputs else replace(op, inputs=tuple(inputs))

    def shape_results(self, op: Op) -> None:
        """Declared shapes are out of date once an input is resized."""
        for index, shape in zip(op.outputs, ops.site(self.values, op).result_shapes(), strict=True):
            if shape != self.values[index].shape:
                self.values[index] = replace(self.values[index], shape=shape)
                try:
                    check_size(self.values[index])
                except ModelError as error:
                    raise ModelError(f"op {self.origin} ({op.name}): {error}") from None

    def apply(self, op: Op) -> None:
        """Records an op of the trace's values, whose shapes are settled. Raises `Lacking`."""
        definition = ops.definition(op)
        if definition.name not in RULES:
            raise Lacking(op.name)
        if definition.traits & ops.Trait.UNPACKS and op.inputs[0] in self.trace.constants:
            self.trace.constants[op.outputs[0]] = self.trace.constants[op.inputs[0]]
            self.trace.packed[op.outputs[0]] = self.trace.packed.get(op.inputs[0], op.inputs[0])
            return
        node = Traced(definition, op, self.values, RULES[op.name], self.origin)
        if lacking := self._lacking(node):
            raise Lacking(lacking)
        if (copies := _copies_bytes(node)) and _is_ambiguous(node):
            node = self._reread(node)
        elif copies and is_exact(node.data) != is_exact(node.output):  # which is what CAST does with bytes
            source = node.having(ops.Role.DATA)[0]
            node = _reading(node, source, self.op("CAST", source, like=node.output))
        self.append(node)
        if definition.effect is ops.Effect.RANDOM:
            self.qualify(op.outputs, frozenset({Caveat(self.origin, op.name)}))

    def op(self, name: str, *operands: int, like: Value, **options: Any) -> int:
        """An op of one result, which has the type of `like`."""
        op = Op(name, operands, (self.add(replace(like, data=None)),), options)
        self.shape_results(op)
        self.apply(op)
        return op.outputs[0]

    def node(self, definition: ops.Definition, op: Op, rule: Rule) -> None:
        self.append(Traced(definition, op, self.values, rule, self.origin))

    def append(self, node: Traced) -> None:
        if len(self.trace.nodes) >= MOST_NODES:
            raise UnsupportedError(f"room for a run of more than {MOST_NODES:,} ops")
        self.trace.producers.update(dict.fromkeys(node.op.outputs, len(self.trace.nodes)))
        self.trace.nodes.append(node)
        if not self.varying.isdisjoint(node.operands):
            self.varying.update(node.op.outputs)
        if self.trace.caveats:
            self.qualify(node.op.outputs, self.caveats(node.op.inputs))

    def _lacking(self, node: Traced) -> str:
        computed = (
            self.values[i] for i in (*node.operands, *node.op.outputs) if i not in self.trace.constants
        )
        if odd := [
            value.dtype
            for value in computed
            if real_type(value.dtype) != value.dtype or value.dtype not in NUMERIC_TYPES
        ]:
            return f"{node.op.name} on {odd[0]} tensors"
        if node.op.activation not in ACTIVATIONS:
            return f"the fused activation {node.op.activation}"
        if not node.rule.on_integers and any(is_exact(self.values[i]) for i in node.having(ops.Role.DATA)):
            return f"{node.op.name} on integers"
        return node.rule.lacks(node) if node.rule.lacks else ""

    def _reread(self, node: Traced) -> Traced:
        """TFLite copies the bytes into a tensor of another scale, and GPU delegates keep the real numbers."""
        self.trace.notes[
            f"the model is ambiguous: op {self.origin} ({node.op.name}) only moves numbers, but its "
            "result has another scale than its operand, so a backend may copy the bytes or rescale them"
        ] = None
        source = node.having(ops.Role.DATA)[0]
        target = replace(node.data, quantization=node.output.quantization)
        reread = self.add(replace(target, data=None))
        self.node(ops.DEFINITIONS["CAST"], Op(node.op.name, (source,), (reread,)), REREAD)
        return _reading(node, source, reread)


def _grows_when_unpacked(value: Value) -> bool:
    is_quantized = "int" in value.dtype and (value.quantization or value.blocks) is not None
    return value.data is not None and (is_quantized or value.dtype in ("float16", "bfloat16"))


def _reading(node: Traced, old: int, new: int) -> Traced:
    return replace(node, op=replace(node.op, inputs=tuple(new if i == old else i for i in node.op.inputs)))


def real_type(dtype: str) -> str:
    """That of a complex number's parts."""
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


def _copies_bytes(node: Traced) -> bool:
    """Whether the op moves or picks from one operand, into a tensor of the same type."""
    moves = node.definition.traits & (ops.Trait.MOVES | ops.Trait.PICKS)
    return bool(moves) and len(node.having(ops.Role.DATA)) == 1 and node.data.dtype == node.output.dtype


def _is_ambiguous(node: Traced) -> bool:
    """Whether the operand's bytes mean other numbers in the result."""
    source, target = node.data.quantization, node.output.quantization
    if is_exact(node.data) and step_of(node.output):  # plain integers, which a GPU takes for real numbers
        return True
    if source is None or target is None or source == target:
        return False
    if not step_of(node.output) or len(source.scale) > 1 or len(target.scale) > 1:
        return False
    ends = np.array([np.iinfo(node.data.dtype).min, np.iinfo(node.data.dtype).max])
    return bool(np.abs(source.dequantize(ends) - target.dequantize(ends)).max() > target.scale[0] / 2)
