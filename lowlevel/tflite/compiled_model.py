"""A model compiled by LiteRT for one of its accelerators."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from ...bindings import litert as c
from ...bindings.libc import LibC
from ...bindings.tflite import TYPE_CODES
from ..errors import DriverError, UnsupportedError
from ..handle import Handle
from ..model import Model
from ..model.graph import Array, Shape
from ..poison import poison_for
from .litert import Environment, check, create
from .log import summarize
from .plan import COMPOSITE


class CompiledModel(Handle):
    """Runs the main graph of a model that has at most one signature."""

    def __init__(self, model: Model, environment: Environment, options: str) -> None:
        self._environment, self._api, self.model = environment, environment.api, model
        stack = environment.call(self._build, options)
        super().__init__(stack, partial(environment.call, ExitStack.close))
        self.stay_with_process()

    def infer(self, arrays: Sequence[Array]) -> list[Array]:
        return self._environment.call(self._infer, arrays)

    def poison(self) -> None:
        self._environment.call(self._poison)

    def _build(self, options: str) -> ExitStack:
        environment = self._environment
        with ExitStack() as stack:
            self._compiled = self._compile(options, stack)
            if any(op.name == COMPOSITE for op in self.model.graph.ops):
                # Otherwise TFLite inlines them, and the accelerator chooses anew, only in the first run.
                layouts = (c.LiteRtLayout * len(self.model.outputs))()
                self._api.LiteRtGetCompiledModelOutputTensorLayouts(
                    self._compiled, 0, len(layouts), layouts, True
                )
            self.delegation = environment.delegation(self.model, self._log())
            self._make_buffers(stack)
            return stack.pop_all()

    def _infer(self, arrays: Sequence[Array]) -> list[Array]:
        self.check_open()
        for buffer, array in zip(self._inputs, arrays, strict=True):
            buffer.write(array)
        try:
            check(self._api.LiteRtRunCompiledModel, self._compiled, 0, *self._arguments)
        except DriverError as error:
            raise DriverError(f"{error}: {summarize([self._log()]) or 'it gave no reason'}") from None
        return [buffer.read() for buffer in self._outputs]

    def _poison(self) -> None:
        self.check_open()
        for buffer in self._outputs:
            buffer.write(poison_for(buffer.dtype))

    def _compile(self, options: str, stack: ExitStack) -> int:
        environment = self._environment
        given = environment.prepared(self.model)
        try:
            return environment.compile(given, options, stack)
        except DriverError as error:
            # The buffered log went down with the compiled model, so let a second try write to stderr.
            with contextlib.suppress(DriverError), ExitStack() as again:
                environment.compile(given, options, again, buffered_log=False)
            raise UnsupportedError(f"{environment.title} refused the model: {error}") from None

    def _log(self) -> str:
        text = ctypes.c_void_p()
        if self._api.LiteRtCompiledModelGetErrorMessages(self._compiled, text) or not text.value:
            return ""
        message = ctypes.string_at(text.value).decode(errors="replace")
        LibC.get().free(text)
        return message

    def _make_buffers(self, stack: ExitStack) -> None:
        """LiteRT's slots follow the subgraph's order, with or without a signature."""
        api, graph = self._api, self.model.graph
        layouts = (c.LiteRtLayout * len(graph.outputs))()
        check(api.LiteRtGetCompiledModelOutputTensorLayouts, self._compiled, 0, len(layouts), layouts, False)

        # LiteRT keeps one buffer a tensor, so an output that is an input, or is listed twice, shares one.
        made: dict[int, _Buffer] = {}

        def make(requirements_of: Callable[..., Any], slot: int, tensor: int, shape: Shape) -> _Buffer:
            value = graph.values[tensor]
            if 0 in shape:
                raise UnsupportedError(
                    f"LiteRT makes no buffer for an empty tensor, and {value.name!r} is one"
                )
            if tensor not in made:
                requirements = create(requirements_of, self._compiled, 0, slot)
                made[tensor] = _Buffer(self._environment, requirements, value.dtype, shape, stack)
            return made[tensor]

        self._inputs = [
            make(api.LiteRtGetCompiledModelInputBufferRequirements, slot, tensor, graph.values[tensor].shape)
            for slot, tensor in enumerate(graph.inputs)
        ]
        shapes = [tuple(layout.dimensions[: layout.rank]) for layout in layouts]
        self._outputs = [
            make(api.LiteRtGetCompiledModelOutputBufferRequirements, slot, tensor, shapes[slot])
            for slot, tensor in enumerate(graph.outputs)
        ]
        self._arguments = [
            argument
            for buffers in (self._inputs, self._outputs)
            for argument in (len(buffers), (ctypes.c_void_p * len(buffers))(*(each.raw for each in buffers)))
        ]


class _Buffer:
    def __init__(
        self, environment: Environment, requirements: int, dtype: str, shape: Shape, stack: ExitStack
    ) -> None:
        api = self._api = environment.api
        self.dtype, self._shape = dtype, shape
        kind = c.LiteRtRankedTensorType(TYPE_CODES[dtype], c.LiteRtLayout(len(shape), 0, shape))
        self.raw = create(
            api.LiteRtCreateManagedTensorBufferFromRequirements, environment.raw, kind, requirements
        )
        stack.callback(api.LiteRtDestroyTensorBuffer, self.raw)
        size = ctypes.c_size_t()
        check(api.LiteRtGetTensorBufferPackedSize, self.raw, size)
        self._memory = ctypes.c_byte * size.value

    def write(self, array: Array) -> None:
        with self._locked(c.kLiteRtTensorBufferLockModeWrite) as view:
            view[...] = array

    def read(self) -> Array:
        with self._locked(c.kLiteRtTensorBufferLockModeRead) as view:
            return view.copy()

    @contextlib.contextmanager
    def _locked(self, mode: int) -> Iterator[Array]:
        address = ctypes.c_void_p()
        check(self._api.LiteRtLockTensorBuffer, self.raw, address, mode)
        try:
            yield np.ndarray(
                self._shape, self.dtype, memoryview(self._memory.from_address(address.value or 0))
            )
        finally:
            check(self._api.LiteRtUnlockTensorBuffer, self.raw)
