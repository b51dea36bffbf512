"""`external`: any plugin with `tflite_plugin_create_delegate`."""

from __future__ import annotations

import os

from ...bindings.external import ExternalDelegateLibrary
from ..errors import UnavailableError
from ..tflite.delegates import ExternalDelegate
from .interpreted import InterpretedRunner
from .spec import Key, Spec


class ExternalRunner(InterpretedRunner):
    keys = {"lib": Key(required=True)}
    open_ended = True

    @classmethod
    def describe(cls, spec: Spec) -> str:
        plugin = ExternalDelegateLibrary.get(spec["lib"])
        if not plugin.has("tflite_plugin_create_delegate"):
            raise UnavailableError(f"{plugin.path} has no tflite_plugin_create_delegate: {plugin.cure}")
        return os.path.basename(plugin.path)

    def _delegate(self) -> ExternalDelegate:
        options = {key: value for key, value in self.spec.options.items() if key != "lib"}
        return ExternalDelegate(self.spec["lib"], options)

    def _precision(self) -> tuple[str, tuple[str, ...]]:
        # The ABI has no way to ask, so the plugin is held to what the user told it.
        asked = str(self.spec.options.get("precision", "")).lower()
        return (asked if asked in ("fp16", "mixed") else "fp32"), ()
