"""Owned TFLite delegates."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...bindings.external import ReportError
from ...bindings.gl_delegate import OBJECT_TYPES, GlDelegateLibrary
from ...bindings.loader import Library
from ...bindings.tflite import kTfLiteOk
from ..errors import DriverError, UnavailableError
from ..handle import Handle

PLUGIN = "", "tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate"


@dataclass(frozen=True)
class DelegateRecipe:
    """How to make a delegate, for `Delegate` and for the native agent."""

    title: str
    api: type[Library]
    library: str | None
    functions: tuple[str, ...]  # for the default options (or "" to start from zeros), to create and to delete
    options: Mapping[str, Any]  # fields of the options' struct, or a plugin's texts
    survives_fork: bool = False


class Delegate(Handle):
    """Closing it first closes the interpreters that it was applied to."""

    def __init__(self, recipe: DelegateRecipe) -> None:
        self.title, api, said = recipe.title, recipe.api.get(recipe.library), list[str]()
        self._api: Any = api
        create, delete = (getattr(api, name) for name in recipe.functions[1:])
        if recipe.functions == PLUGIN:
            texts = ctypes.c_char_p * len(recipe.options)
            keys, values = (texts(*map(os.fsencode, x)) for x in (recipe.options, recipe.options.values()))
            report = ReportError(lambda message: said.append((message or b"").decode(errors="replace")))
            arguments = [keys, values, len(keys), report]
        else:
            arguments = [
                getattr(api, recipe.functions[0])() if recipe.functions[0] else create.argtypes[0]._type_()
            ]
            for name, value in recipe.options.items():
                setattr(arguments[0], name, os.fsencode(value) if isinstance(value, str) else value)
        if not (raw := create(*arguments)):
            raise UnavailableError(f"{self.title} could not be created{': ' * bool(said)}{'; '.join(said)}")
        super().__init__(raw, delete)
        self.defer(arguments.clear)  # the delegate may point to them
        if not recipe.survives_fork:
            self.stay_with_process()


class GlDelegate(Delegate):
    """Apply, invoke and close it with one GL context current."""

    def __init__(self, fp16: bool, objects: str, dynamic_batch: bool, inline_parameters: bool) -> None:
        functions = "TfLiteGpuDelegateOptionsDefault", "TfLiteGpuDelegateCreate", "TfLiteGpuDelegateDelete"
        options = {"compile_options": (fp16, OBJECT_TYPES[objects], dynamic_batch, inline_parameters)}
        super().__init__(DelegateRecipe("the GL delegate", GlDelegateLibrary, None, functions, options))

    def bind(self, buffer_name: int, tensor_index: int) -> None:
        """Makes the delegate read or write an SSBO in place of a tensor. Its size goes unchecked."""
        if self._api.TfLiteGpuDelegateBindBufferToTensor(self.raw, buffer_name, tensor_index) != kTfLiteOk:
            raise DriverError(f"the GL delegate can't bind buffer {buffer_name} to tensor {tensor_index}")
