"""The backends that the native agent runs on TFLite's interpreter."""

from __future__ import annotations

import hashlib
import posixpath
import shlex
from collections.abc import Sequence

from ....bindings import gpu_delegate as v2
from ....bindings import xnnpack
from ....bindings.mediapipe_ops import VERSIONS
from ....bindings.wheels import litert_library
from ....lowlevel.errors import LiteprobeError, UnavailableError, UnsupportedError
from ....lowlevel.model import Model
from ....lowlevel.model.graph import Array
from ....lowlevel.runners import RunnerInfo, external, gpu, nnapi
from ....lowlevel.runners.cpu import OWN_DELEGATE
from ....lowlevel.runners.precision import (
    FELL_BACK,
    SWITCHED_TO_FP16,
    computes_in_fp32,
    reduced_precision_hint,
)
from ....lowlevel.tflite import delegates
from ....lowlevel.tflite.log import summarize
from ....lowlevel.tflite.plan import delegation_of
from ...agent.protocol import Message, field
from ..remote import Remote
from .backend import NativeBackend, Peer, read_plans
from .opencl import list_devices
from .ports import model_fields

_REFUSALS = {
    "read": "TFLite can't read the model",
    "build": "TFLite can't build the model",
    "apply": "{} refused the model",
    "prepare": "TFLite can't prepare the model",
    "keep": "TFLite dropped {} and went back to the CPU",
}


def tflite_library(remote: Remote) -> str:
    """The path on the device of the user's own TFLite, or else of Google's."""
    if own := remote.placed_libraries().get("tflite"):
        return own
    return remote.push_made("litert", lambda: litert_library(remote.platform))


def find(agent: Peer, library: str, symbol: str) -> str:
    """Raises unless the library loads and has the function. Gives the version of the TFLite in it, if any."""
    reply = agent.request("find", "looking for the backend", library=library, symbol=symbol)
    return str(field(reply, "version", str))


class NativeCpu(NativeBackend):
    title = "TFLite"

    def describe(self) -> str:
        find(self.agent, tflite_library(self.remote), "TfLiteInterpreterCreate")
        return self.remote.facts.cpu

    def open(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        reply, total = self._build(model, time_on, None), model.total_ops
        notes = (OWN_DELEGATE,) if field(reply, "any_delegated", bool) else ()
        return RunnerInfo(self.remote.facts.cpu, "", total, total, notes, ())

    def _build(self, model: Model, time_on: Sequence[Array] | None, delegate: Message | None) -> Message:
        reply = self.agent.request(
            "open",
            "building the model",
            engine="tflite",
            library=tflite_library(self.remote),
            threads=self._threads(),
            delegate=delegate,
            time_on=time_on,
            **model_fields(model, model.graph.varying),
        )
        if step := field(reply, "failed_to", str | None):
            raise self._refusal(model, step, summarize([field(reply, "log", str)]))
        return reply

    def _threads(self) -> int:
        return int(self.spec["threads"])

    def _refusal(self, model: Model, step: str, log: str) -> LiteprobeError:
        custom = dict.fromkeys(op.name for graph in model.graphs for op in graph.ops if op.custom is not None)
        if "custom op" not in log.lower() or not custom:
            what = _REFUSALS.get(step, _REFUSALS["build"]).format(self.title)
            return UnsupportedError(f"{what}: {log or 'it gave no reason'}")
        if lacking := [name for name in custom if name in VERSIONS]:
            return UnavailableError(f"only the Python agent has MediaPipe's custom ops, such as {lacking[0]}")
        return UnsupportedError(f"unresolved custom op: {', '.join(custom)}")


class _Delegated(NativeCpu):
    def open(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        device = self.device_name()
        reply = self._build(
            model, time_on, {"kind": self.spec.name, "title": self.title, **self._recipe(model)}
        )
        delegation = delegation_of(read_plans(reply, model), model, self.title, field(reply, "log", str))
        return RunnerInfo.delegated(device, "", delegation)

    def _recipe(self, model: Model) -> Message:
        """The library and options for delegates.c."""
        raise NotImplementedError

    def _threads(self) -> int:
        return 1

    def _cache_dir(self) -> str | None:
        folder: str | None = self.agent.cache_folder or self.spec["cache_dir"]
        if folder:
            make = f"mkdir -p -- {shlex.quote(folder)}"
            self.remote.remembered(
                make, lambda: self.remote.store.shell(make, f"making the cache_dir {folder}")
            )
        return folder or None


class NativeXnnpack(_Delegated):
    title = delegates.XnnpackDelegate.title

    def describe(self) -> str:
        self._version()
        return self.remote.facts.cpu

    def precision(self, model: Model) -> tuple[str, tuple[str, ...]]:
        hint = reduced_precision_hint(model)
        if hint is None or self.remote.remembered(
            ("xnnpack", hint), lambda: computes_in_fp32(self.infer, hint)
        ):
            return "fp32", ()
        return "fp16", (SWITCHED_TO_FP16,)

    def _recipe(self, model: Model) -> Message:
        old_flags = xnnpack.OLD_DEFAULT_FLAGS if xnnpack.has_old_options(self._version()) else None
        return {
            "library": tflite_library(self.remote),
            "threads": self.spec["threads"],
            "old_flags": old_flags,
        }

    def _threads(self) -> int:
        return int(self.spec["threads"])

    def _version(self) -> str:
        library = tflite_library(self.remote)
        return self.remote.remembered(
            "version", lambda: find(self.agent, library, "TfLiteXNNPackDelegateCreate")
        )


class NativeExternal(_Delegated):
    title = delegates.ExternalDelegate.title

    def describe(self) -> str:
        find(self.agent, self.spec["lib"], "tflite_plugin_create_delegate")
        return str(posixpath.basename(self.spec["lib"]))

    def precision(self, model: Model) -> tuple[str, tuple[str, ...]]:
        return external.stated_precision(self.spec), ()

    def _recipe(self, model: Model) -> Message:
        options = [{"key": key, "value": value} for key, value in external.plugin_options(self.spec).items()]
        return {"library": self.spec["lib"], "options": options}


class NativeNnapi(_Delegated):
    title = delegates.NnapiDelegate.title

    def describe(self) -> str:
        if "tflite" not in self.remote.libraries:
            raise UnavailableError(
                "Google's library has no NNAPI: name an Android build of TFLite with --tflite-lib"
            )
        find(self.agent, tflite_library(self.remote), "TfLiteNnapiDelegateCreate")
        return nnapi.device_name(self.spec)

    def precision(self, model: Model) -> tuple[str, tuple[str, ...]]:
        return self.spec["precision"], ()

    def _recipe(self, model: Model) -> Message:
        spec, cache_dir = self.spec, self._cache_dir()
        return {
            "library": tflite_library(self.remote),
            "accelerator": spec["accelerator"] or None,
            "cache_dir": cache_dir,
            "model_token": spec["model_token"] or (model.sha256 if cache_dir else None),
            "disallow_cpu": spec["accelerator"] != delegates.NNAPI_REFERENCE,
            "fp16": spec["precision"] == "fp16",
        }


class NativeGpu(_Delegated):
    title = delegates.GpuDelegate.title

    def describe(self) -> str:
        if not self.spec["lib"]:
            raise UnavailableError(f"name {self.title} with gpu:lib=PATH; Google's .aar will do")
        find(self.agent, self.spec["lib"], "TfLiteGpuDelegateV2Create")
        where = "the default EGL display"
        if self.spec["api"] == "cl":
            where = gpu.its_opencl_device([each.device for each in list_devices(self.agent, or_none=True)])
        return f"{posixpath.basename(self.spec['lib'])} on {where}"

    def precision(self, model: Model) -> tuple[str, tuple[str, ...]]:
        asked = self.spec["precision"]
        if asked == "fp16" and self.remote.remembered(
            ("fp32", self.spec.text), lambda: computes_in_fp32(self.infer)
        ):
            return "fp32", (FELL_BACK,)
        return asked, (gpu.NO_GL_CACHE,) if self.spec["api"] == "gl" and self.spec["cache_dir"] else ()

    def _recipe(self, model: Model) -> Message:
        settings, library = gpu.settings_of(self.spec), self.spec["lib"]
        recipe = {
            "library": library,
            "usage": settings.usage,
            "priorities": settings.priorities,
            "flags": settings.flags,
        }
        if cache_dir := self._cache_dir():
            # The delegate's own key holds nothing of its build, so a rebuilt one would run the old kernels.
            ask = f"md5sum <{shlex.quote(library)}"
            said = self.remote.remembered(
                ask, lambda: self.remote.store.shell(ask, f"reading {library}").output
            )
            build = hashlib.sha256(said.encode()).hexdigest()[:16]
            recipe["flags"] = settings.flags | v2.TFLITE_GPU_EXPERIMENTAL_FLAGS_ENABLE_SERIALIZATION
            recipe |= {"cache_dir": cache_dir, "model_token": f"{model.sha256}-{build}"}
        return recipe

    def _refusal(self, model: Model, step: str, log: str) -> LiteprobeError:
        return gpu.cannot_start(log) or super()._refusal(model, step, log)
