"""A built model as bytes, which run without the .tflite file and without compiling."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

from ..errors import ModelError
from ..model.graph import Quantization
from .cache import Entry
from .compiler.plan import Launch, Plan, Port, Scratch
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


def encode(built: Built, entry: Entry) -> bytes:
    launches = built.plan.launches
    light = replace(built, plan=replace(built.plan, launches=()))
    header = {**asdict(light), "key": entry.key, "tuning": entry.tuning}
    header["plan"]["launches"] = [{**vars(launch), "constants": None} for launch in launches]
    for scratch in header["plan"]["scratch"]:
        scratch["initial"] = scratch["initial"] and scratch["initial"].hex()
    return FORMAT.pack(header, [entry.binary, *(launch.constants for launch in launches)])


def decode(data: bytes, name: str) -> tuple[Built, Entry]:
    try:
        header, (binary, *constants) = FORMAT.unpack(data)
        stored, entry = header.pop("plan"), Entry(header.pop("key"), binary, header.pop("tuning"))
        launches = zip(stored["launches"], constants, strict=True)
        plan = Plan(
            stored["source"],
            tuple(map(_port, stored["inputs"])),
            tuple(map(_port, stored["outputs"])),
            tuple(map(_scratch, stored["scratch"])),
            tuple(Launch(**{**_tuples(fields), "constants": blob}) for fields, blob in launches),
        )
        return Built(plan, **_tuples(header)), entry
    except ContainerError as error:
        raise ModelError(f"{name} {error}: serialize it again from the .tflite file") from None
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{name} is damaged ({error!r}): serialize it again from the .tflite file") from None


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _scratch(fields: dict[str, Any]) -> Scratch:
    initial = fields.get("initial")
    return Scratch(**{**_tuples(fields), "initial": initial and bytes.fromhex(initial)})


def _port(fields: dict[str, Any]) -> Port:
    grid = fields["quantization"]
    return Port(**{**_tuples(fields), "quantization": grid and Quantization(**_tuples(grid))})
