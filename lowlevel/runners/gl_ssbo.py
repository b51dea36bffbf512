"""The GL delegate on the application's own SSBOs, with no copy of liteprobe's."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import SupportsIndex

from ...bindings.gles import GL_ALL_BARRIER_BITS
from ..errors import MisuseError, UnsupportedError, UsageError
from ..gl import Buffer, GlContext
from ..gl.block import Block
from ..gl.context import checked_context
from ..handle import Handle
from ..model import Model, Value
from .base import RunnerInfo
from .gl_delegated import KEYS, DelegatedModel, check_bindable, is_batched
from .spec import resolve

_KEYS = {key: declared for key, declared in KEYS.items() if key not in ("io", "device")}


class SsboRunner(Handle):
    """Create it with a model, ask for the sizes, bind a buffer to each input and output, build, invoke.

    Buffers hold dense float32 and stay the caller's. `options` are the `gl` backend's keys.
    """

    def __init__(
        self,
        model: Model | bytes | str | os.PathLike[str],
        *,
        gl: GlContext,
        signature: str | None = None,
        options: Mapping[str, object] | None = None,
    ) -> None:
        self.spec = resolve(
            "gl", "gl", {key: str(value) for key, value in (options or {}).items()}, _KEYS, False
        )
        self.model, self.gl = Model.load(model).select(signature), checked_context(gl)
        if any(value.dynamic_axes for value in self.model.inputs):
            self.model = self.model.with_input_shapes([value.shape for value in self.model.inputs])
        check_bindable(self.model)
        self.inputs, self.outputs = self.model.inputs, self.model.outputs
        self._buffers: dict[int, Buffer] = {}  # by tensor index
        self._built: DelegatedModel | None = None
        super().__init__(None, None, (gl,))
        self.defer(self._buffers.clear)

    def input_elements(self, key: int | str) -> int:
        """How many floats an input has. `key` is its position or name."""
        return self.inputs[self.model.input_index(key)].size

    def output_elements(self, key: int | str) -> int:
        return self.outputs[self.model.output_index(key)].size

    def bind_input(self, key: int | str, ssbo: SupportsIndex, *, nbytes: int | None = None) -> None:
        """`ssbo` is a GL name, or a `Buffer`, whose own reads and writes are then fenced against `invoke`.

        One that is larger than the input needs `nbytes`, the size of the dense floats at its start.
        """
        position = self.model.input_index(key)
        self._bind(self.model.graph.inputs[position], self.inputs[position], ssbo, nbytes)

    def bind_output(self, key: int | str, ssbo: SupportsIndex, *, nbytes: int | None = None) -> None:
        position = self.model.output_index(key)
        self._bind(self.model.graph.outputs[position], self.outputs[position], ssbo, nbytes)

    def build(self) -> RunnerInfo:
        """Compiles the model. Raises `UnsupportedError` if a bound tensor is outside the delegated part."""
        self._check_unbuilt()
        graph = self.model.graph
        for side, indices, values in (
            ("input", graph.inputs, self.inputs),
            ("output", graph.outputs, self.outputs),
        ):
            if len(set(indices)) < len(indices):
                raise UnsupportedError(
                    f"the model lists an {side} twice, which takes a copy: use open_runner"
                )
            for index, value in zip(indices, values, strict=True):
                if index not in self._buffers:
                    raise MisuseError(
                        f"the {side} {value.name!r} has no SSBO: call bind_{side}() before build()"
                    )
        self.gl.native.call(self._check_buffers)
        names = {index: buffer.name for index, buffer in self._buffers.items()}
        self._built = self.own(self.gl.native.call(DelegatedModel, self.gl, self.model, self.spec, names))
        return self._built.info

    def invoke(self) -> None:
        """Queues one inference behind all that the context has been asked to do, and doesn't wait for it."""
        self.check_open()
        if self._built is None:
            raise MisuseError("the model is not built yet: call build() before invoke()")
        self.gl.native.call(self._invoke, self._built)

    def close(self) -> None:
        if not self.closed and self.gl.native.threaded and self.gl.native.reachable:
            self.gl.native.call(super().close)  # after an invoke that is under way
        super().close()

    def _check_unbuilt(self) -> None:
        self.check_open()
        if self._built is not None:
            raise MisuseError(
                "the model is built, which fixes its buffers: make another SsboRunner for others"
            )

    def _bind(self, index: int, value: Value, ssbo: SupportsIndex, stated: int | None) -> None:
        self._check_unbuilt()
        buffer = Buffer.borrowed(self.gl, ssbo, value.nbytes, repr(value.name), stated)
        if is_batched(value) and buffer.nbytes != value.nbytes:
            raise UsageError(
                f"the delegate takes the batch from the buffer's size: give {value.name!r} "
                f"exactly {value.nbytes:,} bytes, not {buffer.nbytes:,}"
            )
        outputs = self.model.graph.outputs
        for other, bound in self._buffers.items():
            if other != index and bound.name == buffer.name and (index in outputs or other in outputs):
                raise UsageError(f"SSBO {buffer.name} is already bound: give each output a buffer of its own")
        self._buffers[index] = buffer

    def _check_buffers(self) -> None:
        """The delegate would read and write through a name that is gone, or past a buffer that has shrunk."""
        native = self.gl.native
        for buffer in self._buffers.values():
            name = buffer.name
            if not native.api.glIsBuffer(name) or Block.borrow(native, name).nbytes < buffer.nbytes:
                raise MisuseError(
                    f"SSBO {name} was deleted or made smaller after it was bound: keep it as it is"
                )

    def _invoke(self, built: DelegatedModel) -> None:
        native, outputs = self.gl.native, self.model.graph.outputs
        self._check_buffers()
        for index, buffer in self._buffers.items():
            buffer.begin_access(native, index in outputs)
        native.api.glMemoryBarrier(GL_ALL_BARRIER_BITS)  # the caller's shader may just have written an input
        built.interpreter.invoke()
        for index, buffer in self._buffers.items():
            buffer.end_access(native, index in outputs)
