"""What all runners share: input checks, I/O maps, resizing and the life cycle."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ..errors import UnsupportedError, UsageError
from ..fork import after_fork
from ..gl import GlContext
from ..handle import Handle
from ..model import Model, Value
from ..model.graph import NUMERIC_TYPES, Array, Shape
from ..model.model import check_shape
from ..tensor import Tensor
from ..tflite.plan import Delegation
from .machine import HERE, Machine
from .precision import Probe
from .spec import Key, Spec

Operand: TypeAlias = "Tensor | Array"
Operands: TypeAlias = "Sequence[Operand] | Mapping[str, Operand]"


@dataclass(frozen=True)
class RunnerInfo:
    """What really runs the model.

    `cpu_ops` has the indices of the main graph's ops that the backend left to TFLite's own kernels, or is
    None if it can't tell. A backend that is no delegate, `cpu` included, leaves none.
    `partitions` counts the delegate's separate parts of the model, and `log` is what it said of the rest.
    """

    device: str
    precision: str  # fp32, mixed or fp16, after any fall-back
    delegated_ops: int
    total_ops: int
    notes: tuple[str, ...] = ()
    cpu_ops: tuple[int, ...] | None = None
    partitions: int = 0
    log: str = ""
    software: bool = False  # whether a GPU's API is served by a driver that runs on the CPU
    toward_zero: tuple[str, ...] = ()  # the precisions at which the device rounds that way

    @classmethod
    def delegated(
        cls, device: str, precision: str, part: Delegation, notes: Sequence[str] = (), software: bool = False
    ) -> RunnerInfo:
        counts = part.delegated_ops, part.total_ops
        return cls(device, precision, *counts, (*notes,), part.cpu_ops, part.partitions, part.log, software)

    @classmethod
    def whole(
        cls, device: str, precision: str, model: Model, notes: Sequence[str] = (), software: bool = False
    ) -> RunnerInfo:
        """Of a backend that is no delegate."""
        return cls(device, precision, model.total_ops, model.total_ops, (*notes,), (), software=software)


class Runner(Handle):
    """A model built on one backend. Calls from several threads take turns.

    A backend implements `describe`, `_build`, `_infer` and `_poison`, and `_run` if results can stay
    on its device. These see operands in the model's order, already checked. Its class methods
    hold for any `Machine`, and the host of a native agent uses them too.
    """

    keys: ClassVar[Mapping[str, Key]] = {}
    open_ended: ClassVar[bool] = False  # whether keys beyond `keys` are passed on
    on_device: ClassVar[bool] = False  # whether it holds a driver's objects, which don't survive a fork

    def __init__(
        self,
        model: Model,
        spec: Spec,
        *,
        gl: GlContext | None = None,
        cl: Any = None,
        input_map: Sequence[int | str] | None = None,
        output_map: Sequence[int | str] | None = None,
    ) -> None:
        for value in (*model.inputs, *model.outputs):
            if value.dtype not in NUMERIC_TYPES:
                raise UnsupportedError(
                    f"{value.name!r} is a {value.dtype} tensor; only numeric I/O is handled"
                )
        self.spec, self.gl, self.cl, self._declared = spec, gl, cl, model
        self._input_map = _permutation(input_map, model.input_index, len(model.inputs), "input")
        self._output_map = _permutation(output_map, model.output_index, len(model.outputs), "output")
        self._built = ExitStack()
        parents = [parent for parent in (gl, cl) if isinstance(parent, Handle)]
        for parent in parents:
            parent.check_open()
        super().__init__(self._built, ExitStack.close, parents)
        if self.on_device:
            self.stay_with_process()
        self._turn = threading.RLock()
        _runners.add(self)
        dynamic = any(value.dynamic_axes for value in model.inputs)
        try:
            self._start(model.with_input_shapes([v.shape for v in model.inputs]) if dynamic else model)
        except BaseException:
            self.close()
            raise

    @classmethod
    def describe(cls, spec: Spec, machine: Machine = HERE) -> str:
        """The device that `spec` would run on. Raises `UnavailableError` with the cure if there is none."""
        raise NotImplementedError

    @classmethod
    def precision(cls, spec: Spec, model: Model, is_fp32: Probe) -> tuple[str, tuple[str, ...]]:
        """The precision that `model` really gets, and notes on it."""
        return spec.options.get("precision", "fp32"), ()

    def _build(self, stack: ExitStack) -> RunnerInfo:
        """Builds `self.model`, whose shapes are static. `stack` unwinds on close and before a rebuild.

        Nothing on `stack` may refer to the runner, or an unreferenced runner would never close.
        """
        raise NotImplementedError

    def _infer(self, arrays: list[Array]) -> list[Array]:
        """Host arrays, which may be strided, to new host arrays."""
        raise NotImplementedError

    def _run(self, operands: list[Operand]) -> list[Tensor]:
        results = zip(self._infer(_on_host(operands)), self.model.outputs, strict=True)
        return [Tensor.wrap(array, quantization=value.quantization) for array, value in results]

    def _poison(self) -> None:
        raise NotImplementedError

    def _reset(self) -> None:
        self._built.close()
        self._start(self.model)

    @property
    def inputs(self) -> list[Value]:
        """Names, types and present shapes, in the order that `run` takes."""
        return [self.model.inputs[i] for i in self._input_map or range(len(self.model.inputs))]

    @property
    def outputs(self) -> list[Value]:
        return self._gather(list(self.model.outputs))

    def run(self, inputs: Operands) -> list[Tensor]:
        """Runs on Tensors or arrays, in a list or by name. Results stay valid after later runs."""
        with self._turn:
            return self._gather(self._run(self._scatter(inputs)))

    def infer(self, inputs: Operands) -> list[Array]:
        """Like `run`, but waits and returns NumPy arrays."""
        with self._turn:
            return self._gather(self._infer(_on_host(self._scatter(inputs))))

    def poison(self) -> None:
        """Fills the memory that the next run should write with `poison_for` its type."""
        with self._turn:
            self.check_open()
            self._poison()

    def reset(self) -> None:
        """Forgets the state of a recurrent model. Every backend but `cl` builds the model anew for that."""
        with self._turn:
            self.check_open()
            self._reset()

    def close(self) -> None:
        with self._turn:
            super().close()

    def _start(self, model: Model) -> None:
        self.model = model
        self._accepted: list[tuple[Shape, np.dtype[Any]]] | None = None  # stays so if the build fails
        self.info = self._build(self._built)
        self._accept()

    def _accept(self) -> None:
        self._accepted = [(value.shape, np.dtype(value.dtype)) for value in self.model.inputs]

    def _resize(self, shapes: list[Shape]) -> None:
        resized = self._declared.with_input_shapes(shapes)
        self._built.close()
        self._start(resized)

    def _gather(self, results: list[Any]) -> list[Any]:
        return results if self._output_map is None else [results[i] for i in self._output_map]

    def _scatter(self, inputs: Operands) -> list[Operand]:
        self.check_open()
        operands = inputs if type(inputs) is list and self._input_map is None else self._ordered(inputs)
        try:
            if [(operand.shape, operand.dtype) for operand in operands] == self._accepted:
                return operands
        except AttributeError:
            pass
        self._check(operands)
        self._resize([tuple(operand.shape) for operand in operands])
        return operands

    def _ordered(self, inputs: Operands) -> list[Operand]:
        wanted = self._declared.inputs
        if isinstance(inputs, Mapping):
            placed = {self._declared.input_index(name): operand for name, operand in inputs.items()}
            if missing := [value.name for i, value in enumerate(wanted) if i not in placed]:
                raise UsageError(f"no value is given for input {missing[0]!r}")
            return [placed[i] for i in range(len(wanted))]
        if not isinstance(inputs, Sequence):
            raise UsageError("pass the inputs in a list or by name, such as run([array])")
        if self._input_map is None or len(inputs) != len(wanted):
            return list(inputs)
        return [inputs[self._input_map.index(i)] for i in range(len(wanted))]

    def _check(self, operands: list[Operand]) -> None:
        wanted = self._declared.inputs
        if len(operands) != len(wanted):
            names = ", ".join(value.name for value in wanted)
            raise UsageError(f"the model takes {len(wanted)} input(s) ({names}), not {len(operands)}")
        for value, operand in zip(wanted, operands, strict=True):
            if not isinstance(operand, Tensor | np.ndarray | np.generic):
                raise UsageError(
                    f"input {value.name!r} must be a Tensor or an array, not {type(operand).__name__}"
                )
            if operand.dtype != np.dtype(value.dtype):
                raise UsageError(
                    f"input {value.name!r} must be {value.dtype}, not {operand.dtype}: convert it"
                )
            check_shape(value, operand.shape)


_runners: weakref.WeakSet[Runner] = weakref.WeakSet()


@after_fork
def _free_turns() -> None:
    """The thread whose turn it was doesn't exist in the child."""
    for runner in _runners:
        runner._turn = threading.RLock()


def _on_host(operands: list[Operand]) -> list[Array]:
    return [operand.numpy() if isinstance(operand, Tensor) else operand for operand in operands]


def _permutation(
    keys: Sequence[int | str] | None, position: Callable[[int | str], int], length: int, kind: str
) -> list[int] | None:
    if keys is None:
        return None
    order = [position(key) for key in keys]
    if sorted(order) != list(range(length)):
        raise UsageError(f"{kind}_map must name each of the model's {length} {kind}s once, not {list(keys)}")
    return order
