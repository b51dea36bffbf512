"""The phone GPUs that a delegate can be told it has, so that it makes their kernels on any driver.

A profile has the keys of a device in `clinfo --json`. Only those that choose kernels are read.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from .errors import UsageError

PROVES = "this tests the delegate's kernels for that GPU, not its vendor's driver"
_LARGEST_FILE = 4 << 20
_FAMILIES = {"adreno": "adreno-750", "mali": "mali-g610", "powervr": "powervr-bxe-4-32"}
_KEYS = {
    "name": "CL_DEVICE_NAME",
    "vendor": "CL_DEVICE_VENDOR",
    "version": "CL_DEVICE_VERSION",
    "driver_version": "CL_DRIVER_VERSION",
    "language_version": "CL_DEVICE_OPENCL_C_VERSION",
    "compute_units": "CL_DEVICE_MAX_COMPUTE_UNITS",
    "max_work_group": "CL_DEVICE_MAX_WORK_GROUP_SIZE",
    "max_work_items": "CL_DEVICE_MAX_WORK_ITEM_SIZES",
    "local_memory_type": "CL_DEVICE_LOCAL_MEM_TYPE",
    "renderer": "GL_RENDERER",
}


class Identity(msgspec.Struct, frozen=True, rename=_KEYS):
    """The fields are named as `ClDevice`'s are."""

    name: str
    vendor: str
    version: str
    driver_version: str
    language_version: str
    compute_units: int
    max_work_group: int
    max_work_items: tuple[int, int, int]
    local_memory_type: Literal["CL_LOCAL", "CL_GLOBAL", "CL_NONE"]
    renderer: str = ""

    def __post_init__(self) -> None:
        if not all(0 < n < 2**31 for n in (self.compute_units, self.max_work_group, *self.max_work_items)):
            raise ValueError("its compute units and work-group sizes must be positive")
        if not re.search(r"\d\.\d", self.language_version):
            raise ValueError(f"{_KEYS['language_version']} holds no version")

    def __str__(self) -> str:
        """Older Adreno drivers have the chip's number only in the version."""
        numbered = re.search(r"Adreno\(TM\) \w+", f"{self.name}|{self.version}")
        return numbered[0] if numbered else self.name

    @property
    def note(self) -> str:
        return f"presented as {self}: {PROVES}"

    def profile(self) -> str:
        return msgspec.json.encode(self).decode()


def _chip(name: str, vendor: str, version: str, driver: str, language: str, *limits: Any) -> Identity:
    units, group, items, memory = limits
    versions = f"OpenCL {version}", driver, f"OpenCL C {language}"
    return Identity(name, vendor, *versions, units, group, (items,) * 3, memory)


_A750, _A650 = "3.0 Adreno(TM) 750", "2.0 Adreno(TM) 650"
_A750_DRIVER = "OpenCL 3.0 QUALCOMM build: commit unknown Compiler E031.45.02.06"
_A650_DRIVER = "OpenCL 2.0 QUALCOMM build: commit #191610ae03 Compiler E031.37.12.01"
_G610, _G71, _G52 = "3.0 v1.g13p0-01eac0", "2.0 v1.r9p0-01rel0", "2.0 git.c8adbf9"
_IMG = "Imagination Technologies"
# docs/backends.md says whose clinfo each comes from, and which values are assumed.
CHIPS = {
    "adreno-750": _chip(
        "QUALCOMM Adreno(TM) 750", "QUALCOMM", _A750, _A750_DRIVER, _A750, 6, 1024, 1024, "CL_LOCAL"
    ),
    "adreno-650": _chip(
        "QUALCOMM Adreno(TM)", "QUALCOMM", _A650, _A650_DRIVER, _A650, 3, 1024, 1024, "CL_LOCAL"
    ),
    "mali-g610": _chip("Mali-G610 r0p0", "ARM", _G610, "3.0", _G610, 4, 1024, 1024, "CL_GLOBAL"),
    "mali-g71": _chip("Mali-G71", "ARM", _G71, "2.0", _G71, 8, 384, 256, "CL_GLOBAL"),
    "mali-g52": _chip("Mali-G52", "ARM", _G52, "2.0", _G52, 2, 384, 384, "CL_GLOBAL"),
    "powervr-bxe-4-32": _chip(
        "PowerVR B-Series BXE-4-32", _IMG, "3.0", "1.19@6345021", "1.2", 1, 512, 512, "CL_LOCAL"
    ),
    "powervr-g6230": _chip("PowerVR Rogue G6230", _IMG, "1.2", "1.5@3830101", "1.2", 2, 512, 512, "CL_LOCAL"),
}


def family_of(name: str) -> str | None:
    """By a GPU's name in OpenCL or GL, as the delegates tell it."""
    return next((family for family in _FAMILIES if family in name.lower()), None)


def checked_name(text: str) -> str:
    """For the key `as`. It reads no file, since a baseline may name one that only another machine has."""
    if text.lower() in {**_FAMILIES, **CHIPS}:
        return text.lower()
    if not (re.search(r"[{./\\]", text) or os.path.exists(text)):
        raise ValueError(f"a file of clinfo --json, or one of {', '.join([*_FAMILIES, *CHIPS])}")
    return text


def described(device: Mapping[str, Any], renderer: str) -> Identity:
    """From the fields of a `ClDevice`, and the name that GL gives the same GPU."""
    fields = {key: device.get(name) for name, key in _KEYS.items()}
    return identity_of(json.dumps({**fields, _KEYS["renderer"]: renderer}))


def identity_of(text: str) -> Identity:
    """Of a family, a chip, a file, or what `Identity.profile` gave."""
    if chip := CHIPS.get(_FAMILIES.get(text.lower(), text.lower())):
        return chip
    source, path = ("the profile", None) if text.startswith("{") else (text, Path(text).expanduser())
    try:
        if path and not (path.is_file() and path.stat().st_size <= _LARGEST_FILE):
            raise ValueError("there is no such file of at most 4 MiB")
        document = json.loads(path.read_bytes() if path else text)
        return msgspec.convert(_the_gpu(document) if "devices" in document else document, Identity)
    except (OSError, ValueError, TypeError, KeyError, RecursionError, msgspec.ValidationError) as error:
        cure = "give the output of clinfo --json, or of liteprobe devices --save-profile"
        raise UsageError(f"{source} describes no GPU ({error}): {cure}") from None


def _the_gpu(clinfo: Any) -> Any:
    """A phone's own, where it also lists drivers that run on the CPU."""
    devices = [
        device for platform in clinfo["devices"] if "online" in platform for device in platform["online"]
    ]
    gpus = [device for device in devices if "GPU" in str(device["CL_DEVICE_TYPE"])]
    if not gpus:
        raise ValueError("it lists none")
    return max(gpus, key=lambda gpu: bool(family_of(str(gpu[_KEYS["name"]]))))
