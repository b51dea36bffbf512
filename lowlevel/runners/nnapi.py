"""`nnapi`: the NNAPI delegate, on Android."""

from __future__ import annotations

from ...bindings.nnapi import Nnapi
from ..tflite.delegates import NnapiDelegate
from .interpreted import InterpretedRunner
from .spec import Key, Spec, choice, make_folder


class NnapiRunner(InterpretedRunner):
    keys = {
        "accelerator": Key(),
        "cache_dir": Key(),
        "model_token": Key(),
        "precision": choice("fp32", "fp16"),
    }

    @classmethod
    def describe(cls, spec: Spec) -> str:
        Nnapi.get().TfLiteNnapiDelegateOptionsDefault()
        return device_name(spec)

    def _delegate(self) -> NnapiDelegate:
        cache_dir = make_folder(self.spec["cache_dir"])
        token = self.spec["model_token"] or (self.model.sha256 if cache_dir else None)
        return NnapiDelegate(self.spec["accelerator"], cache_dir, token, self.spec["precision"] == "fp16")

    def _precision(self) -> tuple[str, tuple[str, ...]]:
        return self.spec["precision"], ()


def device_name(spec: Spec) -> str:
    return f"NNAPI ({spec['accelerator'] or 'accelerators of its own choice'})"
