"""Where Oclgrind is, how it is set up, and what its log says."""

from __future__ import annotations

import re
import shutil
from collections import Counter
from pathlib import Path

from ...lowlevel.errors import UnavailableError
from ..hazards import Hazard, SanitizerFinding

_REPAIRS = Path(__file__).with_suffix(".cl")
VARIABLES = {
    "OCLGRIND_DATA_RACES": "1",
    # It can't run what clang makes of `restrict`, and gets 255 for true from optimized comparisons.
    "OCLGRIND_BUILD_OPTIONS": f'-Drestrict= -cl-opt-disable -include "{_REPAIRS}"',
    "OCLGRIND_NUM_THREADS": "1",  # so that the first finding is always the same one
    "OCLGRIND_CONSTANT_MEM_SIZE": str(1 << 26),  # Adreno's convolutions take all their weights as constants
    # The user's own values of these would hide findings, or crash it.
    "OCLGRIND_MAX_ERRORS": "1000",
    "OCLGRIND_LOG": "",
    "OCLGRIND_QUICK": "0",
    "OCLGRIND_UNINITIALIZED": "0",
    "OCLGRIND_INTERACTIVE": "0",
}
# For kernels that were made for another driver's limits.
AS_LARGE_AS_ANY = {"OCLGRIND_MAX_WGSIZE": "4096", "OCLGRIND_LOCAL_MEM_SIZE": str(1 << 22)}
FAILED, TOO_LARGE = "Oclgrind failed, which says nothing of the backend", "too large for the sanitizer"
_RUNTIMES = ("lib/oclgrind/liboclgrind-rt.so", "lib/liboclgrind-rt.so", "lib64/liboclgrind-rt.so")
_FATAL = re.compile(r"^OCLGRIND FATAL ERROR.*\n(.*)", re.MULTILINE)
_REPORT = re.compile(r"^(\S.*)\n\tKernel: .*\n((?:\t.*\n)*)", re.MULTILINE)
_PLACE = re.compile(r"At line (\d+).*\n\s*(.*)")
_HAZARDS = {
    "data race": Hazard.RACE,
    "divergence": Hazard.DIVERGENCE,
    "wait": Hazard.MISSING_WAIT,
}


def runtime() -> str:
    """The OpenCL library that belongs to the `oclgrind` on PATH."""
    if not (program := shutil.which("oclgrind")):
        raise UnavailableError("the sanitizer needs oclgrind on PATH: apt install oclgrind")
    prefix = Path(program).resolve().parents[1]
    if not (found := [prefix / name for name in _RUNTIMES if (prefix / name).is_file()]):
        raise UnavailableError(f"{program} has no liboclgrind-rt.so in {prefix / 'lib'}")
    return str(found[0])


def own_failure(log: str) -> str | None:
    """What it couldn't simulate. It then leaves the kernel's outputs unwritten, and reports success."""
    found = _FATAL.search(log)
    return found[1].strip() if found else None


def findings_in(log: str) -> list[SanitizerFinding]:
    """One for each message, with the place where it came first."""
    counts, places = Counter[str](), dict[str, tuple[int | None, str | None]]()
    for message, details in _REPORT.findall(log + "\n"):
        place = _PLACE.search(details)
        general = re.sub(r" address 0x\w+|(?<=^Index) \(-?\d+\)", "", message)
        counts[general] += 1
        places.setdefault(general, (int(place[1]), place[2][:200]) if place else (None, None))
    return [SanitizerFinding(_hazard(text), text, *places[text], count) for text, count in counts.items()]


def _hazard(message: str) -> Hazard:
    return next((hazard for word, hazard in _HAZARDS.items() if word in message), Hazard.INVALID_ACCESS)


def in_words(findings: list[SanitizerFinding]) -> str:
    def one(finding: SanitizerFinding) -> str:
        is_telling = finding.source and finding.kind != Hazard.MISSING_WAIT  # which shows at the kernel's end
        return f"“{finding.message}”" + (f" in `{finding.source}`" if is_telling else "")

    return f"the sanitizer found {' and '.join(map(one, findings))}"
