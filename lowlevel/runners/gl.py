"""`gl`: Google's OpenGL delegate, on host tensors or on bound SSBOs."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from itertools import repeat
from typing import Any, TypeVar

import numpy as np

from ...bindings.gl_delegate import GlDelegateLibrary
from ..errors import ClosedError, LiteprobeError, UsageError, WrongContextError
from ..gl import Buffer, GlContext, SharedBuffer
from ..gl.block import Block
from ..gl.buffer import check_shared
from ..gl.context import checked_context
from ..gl.devices import choose_device
from ..gl.sync import GlSync
from ..model.graph import Array
from ..poison import poison_for
from ..tensor import SsboView, Tensor
from ..tensor.gl_storage import ResultStorage, SharedStorage, SsboStorage
from .base import Operand, Operands, Runner, RunnerInfo
from .gl_delegated import KEYS, DelegatedModel, check_bindable
from .machine import HERE, Machine
from .spec import Spec

_T = TypeVar("_T")
_FLOAT32 = np.dtype(np.float32)


class GlRunner(Runner):
    """With `io=ssbo`, a run copies on the GPU into and out of the bound buffers, so its results are new.

    Without `gl` it makes a `context` that serves only the thread that opens it. Results that are still
    alive when that closes move to the host.
    """

    keys = KEYS
    on_device = True
    context: GlContext
    _results: list[weakref.ref[Tensor]] | None = None  # kept only for a context of its own
    _prune_at = 0

    @classmethod
    def describe(cls, spec: Spec, machine: Machine = HERE) -> str:
        device = choose_device(spec["device"])
        GlDelegateLibrary.get().TfLiteGpuDelegateOptionsDefault()
        return device.renderer

    def run(self, inputs: Operands) -> list[Tensor]:
        return self._on_gl(super().run, inputs)

    def infer(self, inputs: Operands) -> list[Array]:
        return self._on_gl(super().infer, inputs)

    def poison(self) -> None:
        self._on_gl(super().poison)

    def reset(self) -> None:
        self._on_gl(super().reset)

    def close(self) -> None:
        context = getattr(self, "context", None)
        if context is not None and context.native.reachable:
            with contextlib.suppress(ClosedError):
                context.native.call(super().close)
        super().close()
        if context is not None and self._results is not None:
            del self.context
            with contextlib.suppress(LiteprobeError):  # then the context lasts as long as its results do
                for result in (reference() for reference in self._results):
                    if result is not None and not result.closed:
                        result.detach()
                context.close()

    def _on_gl(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Hops before taking the runner's lock, or a job in `gl.run` could wait for one behind it."""
        self.check_open()
        return self.context.native.call(function, *arguments)

    def _build(self, stack: ExitStack) -> RunnerInfo:
        self._bound = self.spec["io"] == "ssbo"
        if self._bound:
            check_bindable(self.model)
        if not hasattr(self, "context"):
            self.context = self._choose_context()
        return self.context.native.call(self._build_on_gl, stack)

    def _choose_context(self) -> GlContext:
        device = self.spec["device"]
        if self.gl is None:
            self._results = []
            try:
                # While an EGL context is current, a GLX window can't be, and Xlib ends the process.
                return GlContext(device, threaded=False, linger=not os.environ.get("DISPLAY"))
            except WrongContextError:  # a thread with a GLX context can't take an EGL one
                return GlContext(device)
        checked_context(self.gl)
        if device is not None and choose_device(device).renderer != self.gl.device.renderer:
            raise UsageError(
                f"device={device} is not the given context's {self.gl.device.renderer}: leave it out"
            )
        return self.gl

    def _build_on_gl(self, stack: ExitStack) -> RunnerInfo:
        graph, buffers = self.model.graph, {}
        if self._bound:
            for index in {*graph.inputs, *graph.outputs}:
                buffers[index] = stack.enter_context(Buffer(self.context, graph.values[index].nbytes))
            self._inputs = [buffers[index].block for index in graph.inputs]
            self._outputs = [
                (buffers[index].block, graph.values[index].shape, (self.model.sha256, index))
                for index in graph.outputs
            ]
        names = {index: buffer.name for index, buffer in buffers.items()}
        delegated = stack.enter_context(DelegatedModel(self.context, self.model, self.spec, names))
        self._interpreter = delegated.interpreter
        return delegated.info

    def _infer(self, arrays: list[Array]) -> list[Array]:
        native = self.context.native
        if not self._bound:
            results, counts = self._interpreter.infer(arrays), native.group.transfers
            counts.uploads += len(arrays)
            counts.downloads += len(results)
            counts.uploaded_bytes += sum(array.nbytes for array in arrays)
            counts.downloaded_bytes += sum(array.nbytes for array in results)
            return results
        self._invoke(arrays)
        results = [np.empty(shape, _FLOAT32) for _, shape, _ in self._outputs]
        for (block, _, _), result in zip(self._outputs, results, strict=True):
            block.download(native, result)
        return results

    def _run(self, operands: list[Operand]) -> list[Tensor]:
        if not self._bound:
            results = super()._run(operands)
            for result in results:
                result.gl = self.gl
            return results
        if any(map(isinstance, operands, repeat(Tensor))):
            with ExitStack() as stack:
                views = {id(each): each for each in operands}  # one tensor may feed several inputs
                views = {key: self._open(each, stack) for key, each in views.items()}
                self._invoke([views[id(each)] for each in operands])
        else:
            self._invoke(operands)
        return self._collect()

    def _open(self, operand: Any, stack: ExitStack) -> Any:
        """An array or an `SsboView` of an operand, whichever takes fewer copies."""
        if not isinstance(operand, Tensor):
            return operand
        home = operand.gl
        on_gpu = operand.ready_as_ssbo or (operand.ready_on_gpu and not operand.ready_on_cpu)
        # Nothing can share with a context of the runner's own, so from elsewhere the host is the only way.
        if home is None or not on_gpu or (self.gl is None and not home.shares_with(self.context)):
            return stack.enter_context(operand.cpu_read())
        check_shared(self.context, home, "an input tensor")
        return stack.enter_context(operand.ssbo_read(self.context))

    def _invoke(self, sources: list[Any]) -> None:
        native = self.context.native
        for block, source in zip(self._inputs, sources, strict=True):
            if type(source) is SsboView:
                block.copy_from(native, source.name, block.nbytes)
            else:
                block.upload(native, np.asarray(source, order="C"))
        native.check("copying the inputs to their SSBOs")
        self._interpreter.invoke()

    def _collect(self) -> list[Tensor]:
        gl, results, unfenced = self.context, [], []
        native, pool = gl.native, gl.pool
        for bound, shape, site in self._outputs:
            storage: SsboStorage
            if pool.wants_shared(site):
                storage = SharedStorage(SharedBuffer(gl, bound.nbytes), _FLOAT32, shape)
                storage.buffer.begin_access(native, True)
                storage.buffer.block.copy_from(native, bound.name, bound.nbytes)
                storage.buffer.end_access(native, True)
            else:
                block = pool.take(bound.nbytes) or Block.allocate(native, bound.nbytes)
                # In a context that outlives ours, only a handle gets the buffer deleted on closing.
                lasting = native.group.adopted
                storage = (
                    SsboStorage(Buffer.leased(gl, block), block.nbytes)
                    if lasting
                    else ResultStorage(gl, block)
                )
                block.order.before(native, True)
                block.copy_from(native, bound.name, bound.nbytes)
                unfenced.append(block.order)
            results.append(Tensor.from_storage(_FLOAT32, shape, storage, gl=gl, site=site))
        written = GlSync(native)
        for order in unfenced:
            order.after(native, True, written)
        if (given := self._results) is not None:
            given += map(weakref.ref, results)
            if len(given) > self._prune_at:
                given[:] = [result for result in given if result() is not None]
                self._prune_at = 2 * len(given) + 64
        return results

    def _poison(self) -> None:
        if not self._bound:
            self._interpreter.poison()
            return
        for block, shape, _ in self._outputs:
            block.upload(self.context.native, np.full(shape, poison_for(_FLOAT32)))
