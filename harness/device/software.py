"""A stamp of the libraries and drivers on a machine, which changes when one of them is replaced.

A shell takes it, so it is the same for every agent, and no driver is loaded for it. A plugin's dependencies
count too: the libraries beside it and on the search path, and the dates of the system's folders.
"""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence

from ...bindings import system
from ..agent.machine import DRIVER_VARIABLES
from ..cache import fingerprint

_FOLDERS = (
    *("/usr/lib", "/usr/lib64", "/usr/lib/*-linux-*", "/usr/local/lib", "/lib", "/lib64", "/lib/*-linux-*"),
    *("/system/lib", "/system/lib64", "/vendor/lib", "/vendor/lib64", "/odm/lib", "/odm/lib64"),
    "$(cat /etc/ld.so.conf.d/*.conf | grep ^/)",
)
_SEARCH_PATH = '$(echo "$LD_LIBRARY_PATH:$LIBGL_DRIVERS_PATH" | tr : " ")'
_DRIVERS = ("lib*[GC]L*", "lib*vulkan*", "lib[mM]ali*", "dri/*", "egl/*", "hw/*")
# They name the drivers of OpenCL, Vulkan and EGL, which may lie anywhere.
_MANIFESTS = (
    "/etc/OpenCL/vendors/* /etc/vulkan/icd.d/* /usr/share/vulkan/icd.d/* /usr/share/glvnd/egl_vendor.d/*",
    '$OCL_ICD_VENDORS ${OCL_ICD_VENDORS:+"$OCL_ICD_VENDORS"/*}',
    '$(echo "$VK_ICD_FILENAMES:$VK_DRIVER_FILES:$__EGL_VENDOR_LIBRARY_FILENAMES" | tr : " ")',
)
_NAMED_BY_VARIABLES = (
    '"$LITEPROBE_TFLITE_LIB" "$LITEPROBE_GL_DELEGATE_LIB" "$LITEPROBE_OPENCL_LIB" '
    '$(echo "$LD_PRELOAD:$OCL_ICD_FILENAMES" | tr : " ")'
)
_WHEELS = ("ai_edge_litert", "litert_lm", "tflite_runtime", "mediapipe/tasks/c")
_VERSIONS = (
    "uname -rv; getprop ro.build.fingerprint; getprop ro.vendor.build.fingerprint; "
    "cat /proc/driver/nvidia/version /sys/module/*mali*/version"
)


def local_stamp(libraries: Sequence[str]) -> str:
    """On macOS and Windows it covers only the named files. A driver's own version tells of the rest."""
    if not system.LINUX:
        return fingerprint(libraries, [os.environ[name] for name in os.environ if name.endswith("_LIB")])
    script = stamp_script(libraries, shlex.join(path for path in sys.path if path.endswith("-packages")))
    return subprocess.run(["/bin/sh", "-c", script], capture_output=True, text=True, check=False).stdout


def sites_of(python: str) -> str:
    """Shell words for the folders of an interpreter's packages."""
    code = "import site; print(*site.getsitepackages(), site.getusersitepackages())"
    return f"$({shlex.quote(python)} -c {shlex.quote(code)})" if python else ""


def stamp_script(libraries: Sequence[str], sites: str) -> str:
    """Prints one line. `libraries` are the user's, by path or bare name, and `sites` hold Google's wheels."""
    drivers = " ".join(f"$d/{pattern}" for pattern in _DRIVERS)
    wheels = " ".join(f'"$d"/{wheel}/*.so*' for wheel in _WHEELS)
    manifests = " ".join(_MANIFESTS)
    steps = (
        _VERSIONS,
        f"env | grep -E '^({'|'.join(DRIVER_VARIABLES)}|LD_)' | sort",
        f'system=; for d in {" ".join(_FOLDERS)}; do [ -d $d ] && system="$system $d"; done',
        f"searched={_SEARCH_PATH}",
        f"set -- {manifests}",
        f'for f in {shlex.join(libraries)} {_NAMED_BY_VARIABLES} $(grep -shoE \'/[^" ]+[.]so[^" ]*\' "$@")',
        'do case $f in */*) set -- "$@" "$f" "${f%/*}"/*.so*;; '
        '?*) set -- "$@" "$f"; for d in $searched $system; do set -- "$@" "$d/$f"; done;; esac; done',
        f'for d in $system; do set -- "$@" $d {drivers}; done',
        'for d in $searched; do set -- "$@" $d/*.so*; done',
        f'for d in {sites}; do set -- "$@" {wheels}; done',
        'stat -L -c "%n %s %y %z" "$@"',
    )
    return f"{{ {'; '.join(steps)}; }} </dev/null 2>/dev/null | cksum"
