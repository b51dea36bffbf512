"""The makers of NPUs, by what LiteRT calls their libraries (litert/vendors/)."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

COMPILER, DISPATCH = "libLiteRtCompilerPlugin_", "libLiteRtDispatch_"


@dataclass(frozen=True)
class Vendor:
    maker: str  # as its compiler plugin gives it
    compiler: str
    dispatch: str
    sdk: tuple[str, ...]  # patterns for the libraries that those two open by name


# Of OpenVINO's own plugins, LiteRT's models need only these.
_OPENVINO = ("libopenvino_intel_*", "libopenvino_ir_frontend*", "libtbbbind*", "libtbbmalloc.*")
VENDORS = {
    "intel": Vendor("IntelOpenVINO", "IntelOpenvino", "IntelOpenvino", _OPENVINO),
    "qualcomm": Vendor("Qualcomm", "Qualcomm", "Qualcomm", ("libQnn*",)),
    "mediatek": Vendor("MediaTek", "MediaTek", "MediaTek", ("libneuron*",)),
    "google": Vendor("Google", "google_tensor", "GoogleTensor", ("libedgetpu*",)),
    "samsung": Vendor("Samsung", "Samsung", "Samsung", ("libenn*", "libgraph*")),
}


def vendor_named(name: str) -> Vendor:
    """One that isn't listed is called as in the names of its libraries, as a port's is."""
    return VENDORS.get(name.lower()) or Vendor(name, name, name, ())


def openvino_libraries() -> list[Path]:
    """Those of the installed package, which isn't imported."""
    found = importlib.util.find_spec("openvino")
    folders = (found and found.submodule_search_locations) or ()
    return sorted(path for folder in folders for path in Path(folder, "libs").glob("*"))


def openvino_cure(missing: Iterable[str]) -> str:
    """Its soname holds its release, and a plugin runs with no other: libopenvino.so.2631 is 2026.3.1."""
    for name in missing:
        if found := re.fullmatch(r"libopenvino\.so\.(\d\d)(\d)(\d)", name):
            wanted = "20{}.{}.{}".format(*found.groups())
            from importlib import metadata  # slow to import

            installed = next((each.version for each in metadata.distributions(name="openvino")), "none")
            return f"it needs OpenVINO {wanted}, and {installed} is installed: pip install openvino=={wanted}"
    return ""
