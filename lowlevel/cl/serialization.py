"""A built model as bytes, which run without the .tflite file and without compiling."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

import msgspec

from ..errors import ModelError
from .cache import CacheEntry
from .compiler.plan import Plan
from .container import ContainerError, Format

# Format 2 adds `initial` to each scratch buffer, in hexadecimal.
FORMAT = Format("serialized liteprobe OpenCL model", b"LPCLMODL", 2)


@dataclass(frozen=True)
class Built:
    """A plan, and how it came about."""

    plan: Plan
    device: str
    precision: str
    storage: str
    usage: str
    notes: tuple[str, ...]


def encode(built: Built, entry: CacheEntry) -> bytes:
    launches = built.plan.launches
    light = replace(built, plan=replace(built.plan, launches=()))
    header = {**asdict(light), "key": entry.key, "tuning": entry.tuning}
    header["plan"]["launches"] = [{**vars(launch), "constants": None} for launch in launches]
    for scratch in header["plan"]["scratch"]:
        scratch["initial"] = scratch["initial"] and scratch["initial"].hex()
    return FORMAT.pack(header, [entry.binary, *(launch.constants for launch in launches)])


def decode(data: bytes, name: str) -> tuple[Built, CacheEntry]:
    try:
        header, (binary, *constants) = FORMAT.unpack(data)
        for launch, blob in zip(header["plan"]["launches"], constants, strict=True):
            launch["constants"] = blob
        for scratch in header["plan"]["scratch"]:
            scratch["initial"] = scratch.get("initial") and bytes.fromhex(scratch["initial"])
        return msgspec.convert(header, Built), CacheEntry(header["key"], binary, header["tuning"])
    except ContainerError as error:
        raise ModelError(f"{name} {error}: serialize it again from the .tflite file") from None
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{name} is damaged ({error!r}): serialize it again from the .tflite file") from None
