"""A model compiled by LiteRT for its WebGPU accelerator."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ...bindings import litert as c
from ...bindings.libc import LibC
from ...bindings.tflite import TYPE_NAMES
from ..errors import DriverError, UnsupportedError
from ..handle import Handle
from ..model import Model, Value
from ..model.graph import Array, Shape
from ..poison import poison_for
from . import webgpu
from .log import summarize
from .plan import delegation_of
from .webgpu import check, create

_TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}
_WHO = "the WebGPU accelerator"


class CompiledModel(Handle):
    """Runs the main graph of a model that has at most one signature."""

    def __init__(self, model: Model, fp16: bool = False) -> None:
        with webgpu.turn(), ExitStack() as stack:
            self._environment = webgpu.environment()
            self._api, self.model, self.device = self._environment.api, model, self._environment.device
            loaded, self._compiled = self._compile(fp16, stack)
            self.delegation = delegation_of(self._environment.reader.plans, model, _WHO, self._log())
            self._make_buffers(loaded, stack)
            super().__init__(stack.pop_all(), _destroy)
            self.stay_with_process()

    def infer(self, arrays: Sequence[Array]) -> list[Array]:
        with webgpu.turn():
            self.check_open()
            for buffer, array in zip(self._inputs, arrays, strict=True):
                with buffer.locked(c.kLiteRtTensorBufferLockModeWrite) as view:
                    view[...] = array
            try:
                check(self._api.LiteRtRunCompiledModel, self._compiled, 0, *self._arguments)
            except DriverError as error:
                raise DriverError(f"{error}: {summarize([self._log()]) or 'it gave no reason'}") from None
            results = []
            for buffer in self._outputs:
                with buffer.locked(c.kLiteRtTensorBufferLockModeRead) as view:
                    results.append(view.copy())
            return results

    def poison(self) -> None:
        with webgpu.turn():
            self.check_open()
            for buffer in self._outputs:
                with buffer.locked(c.kLiteRtTensorBufferLockModeWrite) as view:
                    view[...] = poison_for(view.dtype)

    def _compile(self, fp16: bool, stack: ExitStack) -> tuple[int, int]:
        try:
            return self._environment.compile(self.model.data, fp16, stack)
        except DriverError as error:
            # The buffered log went down with the compiled model, so let a second try write to stderr.
            with contextlib.suppress(DriverError), ExitStack() as again:
                self._environment.compile(self.model.data, fp16, again, buffered_log=False)
            raise UnsupportedError(f"{_WHO} refused the model: {error}") from None

    def _log(self) -> str:
        text = ctypes.c_void_p()
        if self._api.LiteRtCompiledModelGetErrorMessages(self._compiled, text) or not text.value:
            return ""
        message = ctypes.string_at(text.value).decode(errors="replace")
        LibC.get().free(text)
        return message

    def _make_buffers(self, loaded: int, stack: ExitStack) -> None:
        api, model = self._api, self.model
        signature = create(api.LiteRtGetModelSignature, loaded, 0)
        inputs = self._order(signature, api.LiteRtGetSignatureInputName, model.inputs, model.input_index)
        outputs = self._order(signature, api.LiteRtGetSignatureOutputName, model.outputs, model.output_index)
        layouts = (c.LiteRtLayout * len(outputs))()
        check(api.LiteRtGetCompiledModelOutputTensorLayouts, self._compiled, 0, len(outputs), layouts, False)

        # LiteRT keeps one buffer a tensor, so an output that is an input, or is listed twice, shares one.
        made: dict[int, _Buffer] = {}

        def make(requirements_of: Callable[..., Any], slot: int, tensor: int, shape: Shape) -> _Buffer:
            if tensor not in made:
                requirements = create(requirements_of, self._compiled, 0, slot)
                dtype = model.graph.values[tensor].dtype
                made[tensor] = _Buffer(self._environment, requirements, dtype, shape, stack)
            return made[tensor]

        for_input = api.LiteRtGetCompiledModelInputBufferRequirements
        for_output = api.LiteRtGetCompiledModelOutputBufferRequirements
        shapes = [tuple(layout.dimensions[: layout.rank]) for layout in layouts]
        sources = [
            make(for_input, slot, model.graph.inputs[i], model.inputs[i].shape)
            for slot, i in enumerate(inputs)
        ]
        results = [
            make(for_output, slot, model.graph.outputs[i], shapes[slot]) for slot, i in enumerate(outputs)
        ]
        self._inputs = [sources[inputs.index(i)] for i in range(len(inputs))]
        self._outputs = [results[outputs.index(i)] for i in range(len(outputs))]
        self._arguments = [
            argument
            for buffers in (sources, results)
            for argument in (len(buffers), (ctypes.c_void_p * len(buffers))(*(each.raw for each in buffers)))
        ]

    def _order(
        self,
        signature: int,
        name_of: Callable[..., Any],
        values: Sequence[Value],
        position: Callable[[str], int],
    ) -> list[int]:
        """The graph's position for each of LiteRT's slots, which follow the signature if there is one."""
        if not self.model.signatures:
            return list(range(len(values)))
        order, name = [], ctypes.c_char_p()
        for slot in range(len(values)):
            check(name_of, signature, slot, name)
            order.append(position((name.value or b"").decode(errors="replace")))
        if len(set(order)) < len(order):
            raise UnsupportedError("the model's signature names one tensor twice")
        return order


class _Buffer:
    def __init__(
        self, environment: webgpu.Environment, requirements: int, dtype: str, shape: Shape, stack: ExitStack
    ) -> None:
        api = self._api = environment.api
        self._dtype, self._shape = dtype, shape
        kind = c.LiteRtRankedTensorType(_TYPE_CODES[dtype], c.LiteRtLayout(len(shape), 0, shape))
        self.raw = create(
            api.LiteRtCreateManagedTensorBufferFromRequirements, environment.raw, kind, requirements
        )
        stack.callback(api.LiteRtDestroyTensorBuffer, self.raw)
        size = ctypes.c_size_t()
        check(api.LiteRtGetTensorBufferPackedSize, self.raw, size)
        self._memory = ctypes.c_byte * size.value

    @contextlib.contextmanager
    def locked(self, mode: int) -> Iterator[Array]:
        address = ctypes.c_void_p()
        check(self._api.LiteRtLockTensorBuffer, self.raw, address, mode)
        try:
            yield np.ndarray(
                self._shape, self._dtype, memoryview(self._memory.from_address(address.value or 0))
            )
        finally:
            check(self._api.LiteRtUnlockTensorBuffer, self.raw)


def _destroy(stack: ExitStack) -> None:
    with webgpu.turn():
        stack.close()
