"""`external`: any plugin with `tflite_plugin_create_delegate`."""

from __future__ import annotations

import os

from ...bindings.external import ExternalDelegateLibrary
from ..cl.options import PRECISIONS
from ..errors import UnavailableError
from ..tflite.delegates import ExternalDelegate
from .interpreted import InterpretedRunner
from .spec import Key, Spec, choice


class ExternalRunner(InterpretedRunner):
    keys = {"lib": Key(required=True), "assume_precision": Key(choice(*PRECISIONS).parse)}
    open_ended = True

    @classmethod
    def describe(cls, spec: Spec) -> str:
        plugin = ExternalDelegateLibrary.get(spec["lib"])
        if not plugin.has("tflite_plugin_create_delegate"):
            raise UnavailableError(f"{plugin.path} has no tflite_plugin_create_delegate: {plugin.cure}")
        return os.path.basename(plugin.path)

    def _delegate(self) -> ExternalDelegate:
        return ExternalDelegate(self.spec["lib"], plugin_options(self.spec))

    def _precision(self) -> tuple[str, tuple[str, ...]]:
        return stated_precision(self.spec), ()


def plugin_options(spec: Spec) -> dict[str, str]:
    return {key: value for key, value in spec.options.items() if key not in ExternalRunner.keys}


def stated_precision(spec: Spec) -> str:
    """The ABI has no way to ask, so the plugin is held to what the user told us, or else told it."""
    told = spec["assume_precision"] or str(spec.options.get("precision", "")).lower()
    return told if told in PRECISIONS else "fp32"
