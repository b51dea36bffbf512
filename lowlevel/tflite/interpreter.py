"""The TFLite interpreter."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import partial

import numpy as np

from ...bindings import tflite as c
from ..errors import DriverError, MisuseError, UnsupportedError, UsageError
from ..handle import Handle
from ..model import Model
from ..model.graph import Array
from ..poison import poison_for
from . import custom_ops
from .delegates import Delegate
from .log import Log
from .plan import Delegation, PlanWatcher, delegation_of
from .tensor_views import Placement, view_of


class Interpreter(Handle):
    """Runs a model's main graph: apply a delegate if any, allocate, then set, invoke and get.

    It is not thread-safe, and knows nothing of GL contexts.
    """

    def __init__(self, model: Model, threads: int = 1) -> None:
        api = self._api = c.TfLite.get()
        self.model, self._log = model, Log()
        self._inputs: list[Array] | None = None  # views of TFLite's memory, which never leave this class
        self._outputs: list[Array] = []
        self._placement: Placement  # of those views
        self._watcher: PlanWatcher  # made by apply(), or else by allocate()
        self._who = ""  # the delegate's title, once one is applied
        self.delegation: Delegation | None = None  # what the delegate runs, as of the last allocate()
        registrations, self._unresolved = custom_ops.resolve(model)

        if api.exported("TfLiteModelCreateWithErrorReporter"):
            flatbuffer = api.TfLiteModelCreateWithErrorReporter(
                model.address, len(model.data), self._log.reporter, None
            )
        else:  # TFLite 2.9
            flatbuffer = api.TfLiteModelCreate(model.address, len(model.data))
        if not flatbuffer:
            raise self._refusal("read")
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
            raise self._refusal("build")
        super().__init__(raw, api.TfLiteInterpreterDelete)
        self.defer(self._kept.clear)
        if threads > 1:
            self.stay_with_process()
        # Converted once: ctypes would spend a tenth of a one-op run on doing it for each call.
        self._invoke = partial(api.unchecked("TfLiteInterpreterInvoke"), ctypes.c_void_p.from_param(raw))

    def apply(self, delegate: Delegate) -> Delegation:
        """Hands the graph to `delegate`. Raises `UnsupportedError` if it fails or takes no op."""
        if hasattr(self, "_watcher"):
            raise MisuseError("apply one delegate, before allocate()")
        self.add_parent(delegate)
        self._watch(delegate.raw, "apply", delegate.title)
        self.delegation = delegation_of(
            self._watcher.plans, self.model, delegate.title, self._log.take_whole()
        )
        self._who = delegate.title
        return self.delegation

    def has_delegated_kernels(self) -> bool:
        """After `allocate`. Some builds of TFLite apply a delegate by themselves."""
        return any(subgraph.plan().partitions for subgraph in self._watcher.subgraphs)

    def allow_buffer_handle_output(self) -> None:
        """Leaves results in the delegate's buffers after `invoke`, without a copy to the host."""
        self._api.TfLiteSetAllowBufferHandleOutput(self.raw, True)

    def resize(self, index: int, shape: Sequence[int]) -> None:
        """Changes an input's shape. `allocate` must follow."""
        self._inputs = None
        dimensions = (ctypes.c_int * len(shape))(*shape)
        if (
            self._api.TfLiteInterpreterResizeInputTensor(self.raw, index, dimensions, len(shape))
            != c.kTfLiteOk
        ):
            raise UsageError(f"input {index} can't take the shape {list(shape)}: {self._log.take()}")

    def allocate(self) -> None:
        """Prepares the model for its present shapes, and confirms the delegate's part in it."""
        self._inputs = None
        if not hasattr(self, "_watcher") or not self._watcher.subgraphs:
            self._watch(None, "prepare")
        status = self._api.TfLiteInterpreterAllocateTensors(self.raw)
        self._watcher.take_news()
        if status != c.kTfLiteOk:
            raise self._refusal("prepare")
        if self._who:
            self.delegation = self._present_delegation()
        self._placement = Placement(self._watcher.subgraphs[0].address, self._take_views())

    def set_input(self, index: int, array: Array) -> None:
        views = self._inputs
        view = (self._ready() if views is None or self._life.ended else views)[index]
        if view.shape != array.shape or view.dtype != array.dtype:
            raise UsageError(
                f"input {index} is {view.dtype}{list(view.shape)}, not {array.dtype}{list(array.shape)}"
            )
        view[...] = array

    def invoke(self) -> None:
        if self._inputs is None or self._life.ended:
            self._ready()
        try:
            status = self._invoke()
        except BaseException:  # a Ctrl-C is raised as the run returns
            self._follow_move()
            raise
        place = self._placement
        if (
            status
            or self._watcher.news
            or place.table.value != place.table_then
            or place.records_then != place.records
        ):
            self._after_unusual_run(status)

    def get_output(self, index: int) -> Array:
        """A copy of an output."""
        if self._inputs is None or self._life.ended:
            self._ready()
        return self._outputs[index].copy()

    def infer(self, arrays: Sequence[Array]) -> list[Array]:
        """Sets all inputs, invokes and copies all outputs."""
        results = self.try_infer([np.asarray(array) for array in arrays])
        if results is None:
            wanted = ", ".join(f"{view.dtype}{list(view.shape)}" for view in self._ready())
            raise UsageError(f"the model takes exactly these arrays: {wanted}")
        return results

    def try_infer(self, arrays: Sequence[object]) -> list[Array] | None:
        """`infer` with the fewest calls. Gives None, and doesn't run, unless the arrays fit exactly."""
        views = self._inputs
        if views is None or self._life.ended or len(arrays) != len(views):
            return None
        for position, view in enumerate(views):
            array = arrays[position]
            if type(array) is not np.ndarray or array.shape != view.shape or array.dtype != view.dtype:
                return None
            view[...] = array
        self.invoke()
        return list(map(np.ndarray.copy, self._outputs))

    def poison(self) -> None:
        """Poisons the outputs. They may share memory with inputs, so set those afterwards."""
        self._ready()
        graph = self.model.graph
        for index, view in zip(graph.outputs, self._outputs, strict=True):
            # A constant is the model's own memory, and what is computed from constants is computed once.
            if index in graph.varying:
                view[...] = poison_for(view.dtype)

    def _ready(self) -> list[Array]:
        if self._inputs is None or self._life.ended:
            self.check_open()
            raise MisuseError("the interpreter has no tensors yet: call allocate() first")
        return self._inputs

    def _watch(self, delegate: int | None, step: str, who: str = "") -> None:
        self._watcher = PlanWatcher(delegate)
        self._kept.append(self._watcher)
        status = self._api.TfLiteInterpreterModifyGraphWithDelegate(self.raw, self._watcher.address)
        self._watcher.take_news()
        if status != c.kTfLiteOk:
            raise self._refusal(step, who)

    def _present_delegation(self) -> Delegation:
        if not self._watcher.still_applied():
            raise self._refusal("keep", self._who)
        earlier = self.delegation.log if self.delegation else ""
        return delegation_of(self._watcher.plans, self.model, self._who, self._log.take_whole() or earlier)

    def _take_views(self) -> list[int]:
        """Points the views at where the inputs and outputs are now. Returns their TfLiteTensors."""
        api, raw, model = self._api, self.raw, self.model
        inputs = [api.TfLiteInterpreterGetInputTensor(raw, i) for i in range(len(model.inputs))]
        outputs = [api.TfLiteInterpreterGetOutputTensor(raw, i) for i in range(len(model.outputs))]
        self._inputs, self._outputs = list(map(view_of, inputs)), list(map(view_of, outputs))
        return inputs + outputs

    def _follow_move(self) -> None:
        if self._placement.moved():
            self._inputs = None
            self._take_views()

    def _after_unusual_run(self, status: int) -> None:
        """The run failed, moved tensors, or made TFLite apply the delegate anew, as a loop's body can."""
        self._follow_move()
        applied_anew = bool(self._watcher.news)
        self._watcher.take_news()
        if status:
            failure = DriverError(
                f"TfLiteInterpreterInvoke failed: {self._log.take() or 'it gave no reason'}"
            )
            if not self._watcher.still_applied():
                self._inputs = None  # the next run would succeed, on the CPU; allocate() now refuses
            raise failure
        if applied_anew and self.delegation is not None:
            views, self._inputs = self._inputs, None  # no further run unless the plan is confirmed
            before, now = self.delegation.delegated_ops, self._present_delegation().delegated_ops
            if now < before:
                raise UnsupportedError(
                    f"{self._who} gave ops back to the CPU while the model ran: it kept {now} of its {before}"
                )
            self._inputs = views

    def _refusal(self, step: str, who: str = "") -> UnsupportedError:
        return refusal(step, who, self._log.take(), self._unresolved)


def refusal(step: str, who: str, log: str, unresolved: Sequence[str]) -> UnsupportedError:
    """For the step at which building failed, here or in the native agent. `who` is the delegate's title."""
    if unresolved and "custom op" in log.lower():
        return UnsupportedError(f"unresolved custom op: {', '.join(unresolved)}")
    what = {"apply": f"{who} refused the model", "keep": f"TFLite dropped {who} and went back to the CPU"}
    otherwise = f"TFLite can't {step} the model"  # read, build or prepare
    return UnsupportedError(f"{what.get(step, otherwise)}: {log or 'it gave no reason'}")
