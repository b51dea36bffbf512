"""`xnnpack`, `nnapi` and `external`: delegates that need nothing but their options."""

from __future__ import annotations

import os

from ...bindings import xnnpack
from ...bindings.external import ExternalDelegateLibrary
from ...bindings.nnapi import Nnapi
from ..model import Model
from ..model.model import PRECISION_HINT
from ..tflite.delegates import PLUGIN, DelegateRecipe
from .interpreted import InterpretedRunner
from .machine import HERE, Machine
from .precision import SWITCHED_TO_FP16, Probe
from .spec import THREADS, Key, Spec, choice

_XNNPACK = "TfLiteXNNPackDelegateOptionsDefault", "TfLiteXNNPackDelegateCreate", "TfLiteXNNPackDelegateDelete"
_NNAPI = "TfLiteNnapiDelegateOptionsDefault", "TfLiteNnapiDelegateCreate", "TfLiteNnapiDelegateDelete"
_PRECISIONS = ("fp32", "mixed", "fp16")


class XnnpackRunner(InterpretedRunner):
    keys = {"threads": THREADS}

    @classmethod
    def describe(cls, spec: Spec, machine: Machine = HERE) -> str:
        machine.library(xnnpack.Xnnpack, _XNNPACK[1])
        return machine.processor

    @classmethod
    def recipe(cls, spec: Spec, model: Model, machine: Machine) -> DelegateRecipe:
        options, (defaults, *functions) = {"num_threads": spec["threads"]}, _XNNPACK
        if xnnpack.has_old_options(machine.tflite_version()):
            defaults, options["runtime_flags"] = "", xnnpack.OLD_DEFAULT_FLAGS
        library = machine.library(xnnpack.Xnnpack, functions[0])
        forks = spec["threads"] == 1
        return DelegateRecipe("XNNPACK", xnnpack.Xnnpack, library, (defaults, *functions), options, forks)

    @classmethod
    def precision(cls, spec: Spec, model: Model, is_fp32: Probe) -> tuple[str, tuple[str, ...]]:
        hint = model.metadata.get(PRECISION_HINT)
        return ("fp32", ()) if hint is None or is_fp32(hint) else ("fp16", (SWITCHED_TO_FP16,))


class NnapiRunner(InterpretedRunner):
    keys = {
        "accelerator": Key(),
        "cache_dir": Key(),
        "model_token": Key(),
        "precision": choice("fp32", "fp16"),
    }

    @classmethod
    def describe(cls, spec: Spec, machine: Machine = HERE) -> str:
        machine.library(Nnapi, _NNAPI[1])
        return f"NNAPI ({spec['accelerator'] or 'accelerators of its own choice'})"

    @classmethod
    def recipe(cls, spec: Spec, model: Model, machine: Machine) -> DelegateRecipe:
        cache_dir = machine.cache_folder(spec["cache_dir"])
        options = {
            "accelerator_name": spec["accelerator"] or None,
            "cache_dir": cache_dir,
            "model_token": spec["model_token"] or (model.sha256 if cache_dir else None),
            # NNAPI's own implementation, on the CPU, would pass for the accelerator.
            "disallow_nnapi_cpu": int(spec["accelerator"] != "nnapi-reference"),
            "allow_fp16": int(spec["precision"] == "fp16"),
        }
        return DelegateRecipe("the NNAPI delegate", Nnapi, machine.library(Nnapi, _NNAPI[1]), _NNAPI, options)


class ExternalRunner(InterpretedRunner):
    """Any plugin with `tflite_plugin_create_delegate`."""

    keys = {"lib": Key(required=True), "assume_precision": Key(choice(*_PRECISIONS).parse)}
    open_ended = True

    @classmethod
    def describe(cls, spec: Spec, machine: Machine = HERE) -> str:
        return os.path.basename(machine.library(ExternalDelegateLibrary, PLUGIN[1], spec["lib"]))

    @classmethod
    def recipe(cls, spec: Spec, model: Model, machine: Machine) -> DelegateRecipe:
        options = {key: value for key, value in spec.options.items() if key not in cls.keys}
        return DelegateRecipe(
            "the plugin's delegate", ExternalDelegateLibrary, spec["lib"], PLUGIN, options, True
        )

    @classmethod
    def precision(cls, spec: Spec, model: Model, is_fp32: Probe) -> tuple[str, tuple[str, ...]]:
        """The ABI has no way to ask, so the plugin is held to what the user told us, or else told it."""
        told = spec["assume_precision"] or str(spec.options.get("precision", "")).lower()
        return told if told in _PRECISIONS else "fp32", ()
