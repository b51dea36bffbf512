"""`npu`: LiteRT with a vendor's compiler plugin and dispatch library."""

from __future__ import annotations

import re
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

from ...bindings.platforms import Platform
from ...bindings.runtime import Runtime, own, released
from ...bindings.vendors import DISPATCH, VENDORS, vendor_named
from ..errors import UnavailableError, UnsupportedError, UsageError
from ..fork import NPU
from ..model import Model
from ..tflite import litert, npu
from ..tflite.compiled_model import CompiledModel
from .base import RunnerInfo
from .compiled import CompiledRunner
from .machine import HERE, Machine
from .precision import Probe, verified
from .spec import LIB, RELEASE, Key, Spec, choice

# The latest whose dispatch library runs without Intel's NPU. The extra `npu` has its OpenVINO.
DEFAULT_RELEASE = "2.3.0"
COMPUTES_IN_FP16 = "the plugin computes in less than fp32 without saying so, and is judged at fp16"
_NOT_PROBED = "the precision couldn't be tried out, so it is taken from the key precision"


def _word(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text):
        raise ValueError("a name")
    return text


class NpuRunner(CompiledRunner):
    keys = {
        "vendor": Key(_word, required=True),
        "device": choice("npu", "cpu", "gpu"),
        "soc": Key(_word),
        "precision": choice("fp32", "fp16"),
        "release": RELEASE,
        "lib": LIB,
    }

    @classmethod
    def target(cls, spec: Spec) -> npu.Npu:
        vendor = vendor_named(spec["vendor"])
        if spec["device"] != "npu" and vendor != VENDORS["intel"]:
            raise UsageError("backend npu: only vendor=intel has a choice of device")
        if spec["lib"] and spec["release"] and not spec["soc"]:
            raise UsageError("backend npu takes release or lib, and both only with soc")
        return npu.Npu(
            vendor, spec["device"], spec["precision"], spec["soc"], spec["release"] or DEFAULT_RELEASE
        )

    @classmethod
    def runtime(cls, spec: Spec, platform: Platform) -> Runtime:
        target, lib = cls.target(spec), spec["lib"]
        vendor = target.vendor
        found = own(lib, (platform,), vendor) if lib else released(target.release, platform, vendor)
        if found.dispatch is None:
            known = "" if vendor in VENDORS.values() else f"; the known vendors are {', '.join(VENDORS)}"
            raise UnavailableError(
                f"{lib or found.name} has no {DISPATCH}{vendor.dispatch}: lib= must name a folder or an app "
                f"with LiteRT and the vendor's libraries{known}"
            )
        return replace(found, compiler=None) if target.soc else found

    @classmethod
    def options(cls, spec: Spec, of_device: str) -> str:
        return of_device

    @classmethod
    def describe(cls, spec: Spec, machine: Machine = HERE) -> str:
        return _working(cls._environment(spec)).device

    @classmethod
    def precision(cls, spec: Spec, model: Model, is_fp32: Probe) -> tuple[str, tuple[str, ...]]:
        try:
            if not npu.is_precompiled(model):
                if spec["precision"] == "fp32" and not is_fp32(None):
                    return "fp16", (COMPUTES_IN_FP16,)
                return verified(spec["precision"], is_fp32)
        except UnsupportedError:
            pass
        return spec["precision"], (_NOT_PROBED,)

    @classmethod
    def _environment(cls, spec: Spec) -> npu.NpuEnvironment:
        with litert.turn(NPU):
            return npu.environment(cls.runtime(spec, Platform.here()), cls.target(spec), HERE.processor)

    def _build(self, stack: ExitStack) -> RunnerInfo:
        if not npu.is_precompiled(self.model):
            _working(self._environment(self.spec))
        return super()._build(stack)


@cache
def _working(environment: npu.NpuEnvironment) -> npu.NpuEnvironment:
    if environment.npu.can_compile(environment.runtime):
        environment.npu.require_working(
            environment.runtime, lambda model: CompiledModel(model, environment, environment.options).close()
        )
    return environment
