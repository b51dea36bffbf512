"""The TFLite interpreter."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

from ...bindings import tflite as c
from ...bindings.libc import LibC
from ..errors import DriverError, MisuseError, UnsupportedError, UsageError
from ..handle import Handle
from ..model import Model
from ..model.graph import Array
from ..model.ops import OP_SET
from ..poison import poison_for
from . import custom_ops
from .delegates import Delegate
from .plan import Delegation, PlanReader

# TFLite follows each cause with these, which add nothing.
_ECHOES = ("Restored original execution plan", "failed to prepare.", "failed to invoke.", "See instructions")


def summarize(messages: Iterable[str]) -> str:
    """TFLite's error messages as one line, without repeats."""
    lines = list(dict.fromkeys(" ".join(line.split()) for text in messages for line in text.splitlines()))
    causes = [line for line in lines if not any(echo in line for echo in _ECHOES)]
    return " ".join(filter(None, causes or lines))


class _Log:
    """Collects what TFLite sends to its error reporter."""

    def __init__(self) -> None:
        messages: deque[str] = deque(maxlen=50)
        vsnprintf = LibC.get().vsnprintf

        def report(user_data: int, template: bytes, arguments: int) -> None:
            text = ctypes.create_string_buffer(4096)
            vsnprintf(text, len(text), template, arguments)
            messages.append(text.value.decode(errors="replace"))

        self._messages, self.reporter = messages, c.ErrorReporter(report)

    def take(self) -> str:
        messages = list(self._messages)
        self._messages.clear()
        return summarize(messages)


class Interpreter(Handle):
    """Runs a model's main graph: apply a delegate if any, allocate, then set, invoke and get.

    It is not thread-safe, and knows nothing of GL contexts.
    """

    def __init__(self, model: Model, threads: int = 1) -> None:
        api = self._api = c.TfLite.get()
        self.model, self._log = model, _Log()
        self._inputs: list[Array] | None = None  # views of TFLite's memory, which never leave this class
        self._outputs: list[Array] | None = None
        self._delegated = False
        self._invoke = api.TfLiteInterpreterInvoke
        registrations, self._unresolved = custom_ops.resolve(model)
        # Other ops may size their outputs while they run, which moves them in memory.
        self._static = all(_has_static_outputs(model, index) for index in range(len(model.graph.ops)))

        flatbuffer = api.TfLiteModelCreateWithErrorReporter(
            model.data, len(model.data), self._log.reporter, None
        )
        if not flatbuffer:
            raise UnsupportedError(f"TFLite can't read the model: {self._log.take()}")
        options = api.TfLiteInterpreterOptionsCreate()
        api.TfLiteInterpreterOptionsSetNumThreads(options, threads)
        api.TfLiteInterpreterOptionsSetErrorReporter(options, self._log.reporter, None)
        # What TFLite points to without copying; it must outlive the interpreter.
        self._kept: list[object] = [model.data, self._log]
        for (name, version), registration in registrations.items():
            self._kept.append(name.encode())
            api.TfLiteInterpreterOptionsAddCustomOp(options, self._kept[-1], registration, version, version)
        raw = api.TfLiteInterpreterCreate(flatbuffer, options)
        api.TfLiteInterpreterOptionsDelete(options)
        api.TfLiteModelDelete(flatbuffer)  # the interpreter shares ownership of it
        if not raw:
            raise self._refusal("TFLite can't build the model")
        super().__init__(raw, api.TfLiteInterpreterDelete)
        self.defer(self._kept.clear)

    def apply(self, delegate: Delegate) -> Delegation:
        """Hands the graph to `delegate`. Raises `UnsupportedError` if it fails or takes no op."""
        if self._delegated or self._inputs is not None:
            raise MisuseError("apply one delegate, before allocate()")
        self._delegated = True
        self.add_parent(delegate)
        if self._api.TfLiteInterpreterModifyGraphWithDelegate(self.raw, delegate.raw) != c.kTfLiteOk:
            raise self._refusal(f"{delegate.title} refused the model")
        log = self._log.take()
        return self.read_plan().delegation(self.model, delegate.title, log)

    def read_plan(self) -> PlanReader:
        reader = PlanReader()
        self._kept.append(reader)
        self._api.TfLiteInterpreterModifyGraphWithDelegate(self.raw, reader.address)
        if self._inputs is not None:
            self.allocate()
        return reader

    def allow_buffer_handle_output(self) -> None:
        """Leaves results in the delegate's buffers after `invoke`, without a copy to the host."""
        self._api.TfLiteSetAllowBufferHandleOutput(self.raw, True)

    def resize(self, index: int, shape: Sequence[int]) -> None:
        """Changes an input's shape. `allocate` must follow."""
        self._inputs = self._outputs = None
        dimensions = (ctypes.c_int * len(shape))(*shape)
        if (
            self._api.TfLiteInterpreterResizeInputTensor(self.raw, index, dimensions, len(shape))
            != c.kTfLiteOk
        ):
            raise UsageError(f"input {index} can't take the shape {list(shape)}: {self._log.take()}")

    def allocate(self) -> None:
        api, self._inputs, self._outputs = self._api, None, None
        if api.TfLiteInterpreterAllocateTensors(self.raw) != c.kTfLiteOk:
            raise self._refusal("TFLite can't prepare the model")
        count = len(self.model.inputs)
        self._inputs = [self._view(api.TfLiteInterpreterGetInputTensor(self.raw, i)) for i in range(count)]
        self._outputs = self._output_views() if self._static else None

    def set_input(self, index: int, array: Array) -> None:
        view = self._ready()[index]
        if view.shape != array.shape or view.dtype != array.dtype:
            raise UsageError(
                f"input {index} is {view.dtype}{list(view.shape)}, not {array.dtype}{list(array.shape)}"
            )
        view[...] = array

    def invoke(self) -> None:
        self._ready()
        if self._invoke(self._life.raw):
            raise self._failure()

    def get_output(self, index: int) -> Array:
        """A copy of an output."""
        self._ready()
        return (self._outputs or self._output_views())[index].copy()

    def infer(self, arrays: Sequence[Array]) -> list[Array]:
        """Sets all inputs, invokes and copies all outputs."""
        results = self.try_infer([np.asarray(array) for array in arrays])
        if results is None:
            wanted = ", ".join(f"{view.dtype}{list(view.shape)}" for view in self._ready())
            raise UsageError(f"the model takes exactly these arrays: {wanted}")
        return results

    def try_infer(self, arrays: Sequence[object]) -> list[Array] | None:
        """`infer` in one frame, for speed. Gives None, and doesn't run, unless the arrays fit exactly."""
        views, life = self._inputs, self._life
        if views is None or life.ended or len(arrays) != len(views):
            return None
        for position, view in enumerate(views):
            array = arrays[position]
            if type(array) is not np.ndarray or array.shape != view.shape or array.dtype != view.dtype:
                return None
            view[...] = array
        if self._invoke(life.raw):
            raise self._failure()
        return list(map(np.ndarray.copy, self._outputs or self._output_views()))

    def poison(self) -> None:
        """Poisons the outputs. They may share memory with inputs, so set those afterwards."""
        self._ready()
        graph = self.model.graph
        for index, view in zip(graph.outputs, self._outputs or self._output_views(), strict=True):
            # A constant is the model's own memory, and what is computed from constants is computed once.
            if index in graph.varying:
                view[...] = poison_for(view.dtype)

    def _ready(self) -> list[Array]:
        if self._inputs is None or self._life.ended:
            self.check_open()
            raise MisuseError("the interpreter has no tensors yet: call allocate() first")
        return self._inputs

    def _output_views(self) -> list[Array]:
        get = self._api.TfLiteInterpreterGetOutputTensor
        return [self._view(get(self.raw, index)) for index in range(len(self.model.outputs))]

    def _view(self, tensor: int) -> Array:
        api = self._api
        dtype = c.TYPE_NAMES.get(api.TfLiteTensorType(tensor))
        if dtype is None:
            raise UnsupportedError(f"{api.TfLiteTensorName(tensor)!r} is not a numeric tensor")
        shape = [api.TfLiteTensorDim(tensor, axis) for axis in range(api.TfLiteTensorNumDims(tensor))]
        address = api.TfLiteTensorData(tensor)
        if not address:  # empty, unused, or not sized before the first run
            return np.full(shape, poison_for(dtype), dtype)
        memory = (ctypes.c_byte * api.TfLiteTensorByteSize(tensor)).from_address(address)
        return np.ndarray(shape, dtype, memoryview(memory))

    def _refusal(self, what: str) -> UnsupportedError:
        log = self._log.take()
        if self._unresolved and "custom op" in log.lower():
            return UnsupportedError(f"unresolved custom op: {', '.join(self._unresolved)}")
        return UnsupportedError(f"{what}: {log or 'it gave no reason'}")

    def _failure(self) -> DriverError:
        return DriverError(f"TfLiteInterpreterInvoke failed: {self._log.take() or 'it gave no reason'}")


def _has_static_outputs(model: Model, index: int) -> bool:
    """Within the op set, only integer operands can steer a shape, so those must be constant."""
    op, values = model.graph.ops[index], model.graph.values
    operands = (values[i] for i in op.inputs if i >= 0)
    return op.name in OP_SET and all(
        v.data is not None or v.dtype not in ("int32", "int64") for v in operands
    )
