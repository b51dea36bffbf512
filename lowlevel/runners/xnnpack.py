"""`xnnpack`: the XNNPACK delegate."""

from __future__ import annotations

from ...bindings.xnnpack import Xnnpack
from ..tflite.delegates import XnnpackDelegate
from .interpreted import InterpretedRunner, processor_name
from .spec import THREADS, Spec


class XnnpackRunner(InterpretedRunner):
    keys = {"threads": THREADS}

    @classmethod
    def describe(cls, spec: Spec) -> str:
        Xnnpack.get().TfLiteXNNPackDelegateOptionsDefault()
        return processor_name()

    def _threads(self) -> int:
        return int(self.spec["threads"])

    def _delegate(self) -> XnnpackDelegate:
        return XnnpackDelegate(self._threads())
