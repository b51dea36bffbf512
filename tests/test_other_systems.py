"""What can be told from here about systems that no test machine has."""

import os
import re
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest
from macholib.MachO import MachO
from macholib.SymbolTable import SymbolTable

from liteprobe.bindings import system
from liteprobe.bindings.files import cached_file
from liteprobe.bindings.litert import ABIS, LiteRt
from liteprobe.bindings.platforms import Platform
from liteprobe.bindings.runtime import released
from liteprobe.bindings.tflite import TfLite
from liteprobe.bindings.wheels import fetched_wheel
from liteprobe.bindings.xnnpack import Xnnpack
from liteprobe.lowlevel import UnavailableError, open_runner
from tests import models

ROOT = Path(__file__).parent.parent
FOR_A_DEVICE = {"ziglang", "unearth", "psutil", "pyelftools"}
MAC_WHEEL = (
    "litert-lm-api==0.18.1",
    "macosx_12_0_arm64",
    "e599ccc4943b1b1c8a49b1de9e524fa2dac4ae23ddf166f42d79a48b3a4b55cb",
)


def googles_packages_for(platform, python):
    """Resolves the dependencies there, with wheels alone."""
    (settings := ConfigParser()).read(ROOT / "setup.cfg")
    target = "--python-platform", platform, "--python-version", python
    done = subprocess.run(
        [sys.executable, "-m", "uv", "pip", "compile", "-", "--only-binary=:all:", *target],
        input=settings["options"]["install_requires"],
        env={**os.environ, "MACOSX_DEPLOYMENT_TARGET": "13.0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    names = set(re.findall(r"^([\w-]+)==", done.stdout, re.MULTILINE))
    assert names > FOR_A_DEVICE
    return names & {"litert-lm-api", "ai-edge-litert", "mediapipe"}


def test_the_dependencies_resolve_for_apple_silicon():
    assert googles_packages_for("aarch64-apple-darwin", "3.14") == {"litert-lm-api", "ai-edge-litert"}


def exports_of(path):
    return {name.decode()[1:] for _, name in SymbolTable(MachO(str(path))).extdefsyms}


def test_the_macs_library_exports_every_bound_symbol(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "darwin")
    member = f"litert_lm/{system.library_name('litert-lm')}"
    monkeypatch.undo()

    def read():
        with fetched_wheel(*MAC_WHEEL) as wheel:
            return "\n".join(exports_of(wheel.extract(member, tmp_path))).encode()

    exported = set(cached_file(Path("tests", MAC_WHEEL[2][:16], "exports"), read).read_text().split())
    bound = {function.symbol for api in (TfLite, Xnnpack, LiteRt) for function in api._declared().values()}
    assert len(bound) > 50
    assert bound - exported == {"LiteRtGetRuntimeAbiVersion"}  # which is asked only of those that have it
    assert [abi.is_first for abi in ABIS if exported >= {*abi.has} and not exported & {*abi.lacks}] == [False]


def test_the_macs_stock_litert_has_them_too_and_the_metal_accelerator():
    runtime = released("2.4.1", Platform("aarch64", False, "macos"))
    exported = exports_of(runtime.library)
    bound = {function.symbol for function in LiteRt._declared().values()}
    assert bound - exported == {"wgpuDeviceGetAdapterInfo", "wgpuAdapterInfoFreeMembers"}  # only webgpu's
    assert [abi.is_first for abi in ABIS if exported >= {*abi.has} and not exported & {*abi.lacks}] == [False]
    assert "libLiteRtMetalAccelerator.dylib" in [Path(file).name for file in runtime.files]
    with pytest.raises(UnavailableError, match="only macOS"):
        open_runner(models.add(), "metal")


@pytest.mark.parametrize(
    "words", [["C:\\my tools\\plink.exe", "-b", "gl:io=ssbo,precision=fp16", "a$b", "D:\\out\\"], ["a&b", ""]]
)
def test_a_command_for_windows_is_read_back_as_it_was(monkeypatch, words):
    monkeypatch.setattr(system, "WINDOWS", True)
    assert system.split_command(system.join_command(words)) == words


def test_a_phones_signals_are_linuxs_on_any_host():
    assert [system.cause_of_death(-number, on_linux=True) for number in (7, 11, 31)] == [
        "SIGBUS",
        "SIGSEGV",
        "SIGSYS",
    ]
