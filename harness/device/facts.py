"""What a shell on the device can tell before any agent runs there."""

from __future__ import annotations

import shlex
import sys
from dataclasses import dataclass

from ...bindings.platforms import Platform
from ..agent import protocol
from .device import DeviceError
from .link import Link

PYTHON_VARIABLE = "LITEPROBE_DEVICE_PYTHON"

_MARK = "liteprobe-fact:"
# A 64-bit kernel can carry a 32-bit system, so the loader that is present decides. The best comes first.
_LOADERS = {
    Platform("aarch64", True): "/system/bin/linker64",
    Platform("x86_64", True): "/system/bin/linker64",
    Platform("armv7", True): "/system/bin/linker",
    Platform("aarch64", False): "/lib/ld-linux-aarch64.so.1",
    Platform("x86_64", False): "/lib64/ld-linux-x86-64.so.2",
    Platform("armv7", False): "/lib/ld-linux-armhf.so.3",
}
# The code that each of `uname -m`'s answers can run.
_PROCESSORS = {"x86_64": ["x86_64"], "aarch64": ["aarch64", "armv7"], "armv8l": ["aarch64", "armv7"]}
_PROCESSORS["armv7l"] = ["armv7"]
_QUESTIONS = {
    "machine": "uname -m",
    "kernel": "uname -sr",
    "android": "getprop ro.build.version.release",
    "model": "getprop ro.product.model",
    "cpu": "grep -E '^(model name|Hardware)' /proc/cpuinfo | head -n 1",
    "opencl": 'printf %s "$LITEPROBE_OPENCL_LIB"',
    "cores": "grep -c ^processor /proc/cpuinfo",
    "loaders": f"for f in {shlex.join(_LOADERS.values())}; do [ -e $f ] && printf '%s ' $f; done",
}


@dataclass(frozen=True)
class Facts:
    """`platform` is None where the native agent can't run, and `python` empty where the Python one can't."""

    machine: str
    system: str
    cpu: str
    cores: int
    platform: Platform | None
    python: str
    opencl: str  # the library that the device's environment names, if any


def find_facts(link: Link, pythons: list[str], seconds: float) -> Facts:
    """`pythons` are shell words for the interpreters that may have liteprobe."""
    questions = dict(_QUESTIONS)
    if pythons:
        test = f"from liteprobe.harness.agent.protocol import VERSION; assert VERSION == {protocol.VERSION}"
        found = f'"$p" -c {shlex.quote(test)} </dev/null >&2 && printf %s "$p" && break'
        questions["python"] = f"for p in {' '.join(pythons)}; do {found}; done"
    script = "; ".join(
        f'printf "\\n%s%s\\n" {_MARK}{name}= "$({{ {command}; }} 2>/dev/null)"'
        for name, command in questions.items()
    )
    lines = link.run(script, "connecting", quiet_seconds=seconds).output.splitlines()
    said = dict(line.removeprefix(_MARK).partition("=")[::2] for line in lines if line.startswith(_MARK))
    if said.keys() != questions.keys():
        raise DeviceError(f"{link.target} gave a garbled answer while connecting")
    machine, loaders = said["machine"], said["loaders"].split()
    runnable = _PROCESSORS.get(machine, [])
    platform = next(
        (p for p, loader in _LOADERS.items() if p.processor in runnable and loader in loaders), None
    )
    android = f"Android {said['android']} on {said['model']}, " if said["android"] else ""
    return Facts(
        machine,
        f"{android}{said['kernel']} {machine}",
        said["cpu"].partition(":")[2].strip() or f"{said['model'] or machine} CPU",
        int(said["cores"]) if said["cores"].isdecimal() else 1,
        platform,
        said.get("python", ""),
        said["opencl"],
    )


def usual_pythons() -> list[str]:
    """The one on PATH, the one behind the `liteprobe` command, and the host's own, which a rack may share."""
    behind_command = '"$(dirname "$(readlink -f "$(command -v liteprobe)")")/python"'
    return ["python3", behind_command, shlex.quote(sys.executable)]
