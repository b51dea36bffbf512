"""Complex numbers. A trace holds each such tensor as two real ones, so that no rule need know of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...lowlevel.model import Op, Value, ops
from .ops.spectra import SPECTRUM
from .recorder import Lacking, Recorder, real_type

Parts = tuple[int, int]


def is_complex(value: Value) -> bool:
    return real_type(value.dtype) != value.dtype


class Complexes:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._values = recorder, recorder.values
        self._parts: dict[int, Parts] = {}

    def split(self, pairs: int, value: Value) -> int:
        """The complex value whose parts lie along the last axis of `pairs`."""
        index = self._recorder.add(replace(value, shape=self._values[pairs].shape[:-1], data=None))
        self._parts[index] = self._blank(index), self._blank(index)
        self._recorder.apply(Op("UNPACK", (pairs,), self._parts[index], {"axis": -1}))
        return index

    def joined(self, index: int) -> int:
        """A value as results are given: a complex one with its parts along a last axis."""
        if not is_complex(self._values[index]):
            return index
        parts = self.parts(index)
        return self._recorder.op("PACK", *parts, like=self._values[parts[0]], axis=-1)

    def parts(self, index: int) -> Parts:
        value, recorder = self._values[index], self._recorder
        if not is_complex(value):
            return index, recorder.numbers(replace(value, data=None), np.zeros(value.shape, value.dtype))
        if index not in self._parts:
            numbers = recorder.trace.compact(index)
            like = replace(value, dtype=real_type(value.dtype), data=None)
            self._parts[index] = recorder.numbers(like, numbers.real), recorder.numbers(like, numbers.imag)
        return self._parts[index]

    def apply(self, op: Op) -> list[int]:
        """Records an op that reads or gives complex numbers, and returns its results."""
        if ops.has(op, ops.Trait.MOVES):
            return self._each_part(op)
        if op.name not in _HANDLERS:
            raise Lacking(f"{op.name} on complex numbers")
        return _HANDLERS[op.name](self, op)

    def _blank(self, like: int) -> int:
        return self._recorder.add(replace(self._values[like], dtype=real_type(self._values[like].dtype)))

    def _each_part(self, op: Op) -> list[int]:
        results = [(self._blank(index), self._blank(index)) for index in op.outputs]
        for side in (0, 1):
            inputs = [self.parts(i)[side] if i >= 0 and is_complex(self._values[i]) else i for i in op.inputs]
            self._recorder.apply(
                replace(op, inputs=tuple(inputs), outputs=tuple(pair[side] for pair in results))
            )
        self._parts.update(zip(op.outputs, results, strict=True))
        return list(op.outputs)

    def _real(self, name: str, *operands: int) -> int:
        return self._recorder.op(name, *operands, like=self._values[operands[0]])

    def _product(self, op: Op) -> list[int]:
        (a, b), (c, d), real = self.parts(op.inputs[0]), self.parts(op.inputs[1]), self._real
        self._parts[op.outputs[0]] = (
            real("SUB", real("MUL", a, c), real("MUL", b, d)),
            real("ADD", real("MUL", a, d), real("MUL", b, c)),
        )
        return list(op.outputs)

    def _magnitude(self, op: Op) -> list[int]:
        squares = (self._real("SQUARE", part) for part in self.parts(op.inputs[0]))
        return [self._real("SQRT", self._real("ADD", *squares))]

    def _cast(self, op: Op) -> list[int]:
        target = self._values[op.outputs[0]]
        like = replace(target, dtype=real_type(target.dtype))
        real, imaginary = (self._recorder.op("CAST", part, like=like) for part in self.parts(op.inputs[0]))
        if not is_complex(target):
            return [real]
        self._parts[op.outputs[0]] = real, imaginary
        return list(op.outputs)

    def _spectrum(self, op: Op) -> list[int]:
        parts = self._parts[op.outputs[0]] = self._blank(op.outputs[0]), self._blank(op.outputs[0])
        self._recorder.node(ops.definition(op), replace(op, outputs=parts), SPECTRUM)
        return list(op.outputs)


_HANDLERS: dict[str, Callable[[Complexes, Op], list[int]]] = {
    "REAL": lambda self, op: [self.parts(op.inputs[0])[0]],
    "IMAG": lambda self, op: [self.parts(op.inputs[0])[1]],
    "COMPLEX_ABS": Complexes._magnitude,
    "MUL": Complexes._product,
    "CAST": Complexes._cast,
    "RFFT2D": Complexes._spectrum,
}
COMPLEX_OPS = frozenset(_HANDLERS)
