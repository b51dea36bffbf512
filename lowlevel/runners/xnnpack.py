"""`xnnpack`: the XNNPACK delegate."""

from __future__ import annotations

from ..model import Model
from ..model.graph import Array
from ..tflite.delegates import XnnpackDelegate
from .interpreted import InterpretedRunner, infer_once, processor_name
from .precision import SWITCHED_TO_FP16, computes_in_fp32, reduced_precision_hint
from .spec import THREADS, Spec


class XnnpackRunner(InterpretedRunner):
    keys = {"threads": THREADS}

    @classmethod
    def describe(cls, spec: Spec) -> str:
        XnnpackDelegate().close()
        return processor_name()

    def _threads(self) -> int:
        return int(self.spec["threads"])

    def _delegate(self) -> XnnpackDelegate:
        return XnnpackDelegate(self._threads())

    def _precision(self) -> tuple[str, tuple[str, ...]]:
        hint = reduced_precision_hint(self.model)
        return (
            ("fp32", ()) if hint is None or computes_in_fp32(_infer, hint) else ("fp16", (SWITCHED_TO_FP16,))
        )


def _infer(model: Model, arrays: list[Array]) -> list[Array]:
    with XnnpackDelegate() as delegate:
        return infer_once(delegate, model, arrays)
