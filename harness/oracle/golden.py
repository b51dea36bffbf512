"""Goldens: an oracle in a .npz file, so that another machine needn't compute the reference.

The member `header` is JSON, as bytes. For each sample S there are `S/input/N`, `S/N.expected`, and
`S/PRECISION/N.FIELD` for the other fields of band N.
"""

from __future__ import annotations

import io
import json
import os
import threading
import zipfile
import zlib
from typing import Any

import numpy as np

from ...bindings.files import write_atomically
from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ..verdict.band import PRECISIONS, Band, pack, unpack
from ..verdict.status import Method, Source
from .oracle import Oracle, judged_values

GOLDEN_FORMAT = 1
_KIND = "liteprobe golden"
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError),
    *(KeyError, ValueError, TypeError, SyntaxError),
)


def save_golden(oracle: Oracle, model: Model, path: str | os.PathLike[str]) -> None:
    """Holds the tolerances for every precision."""
    header = {
        "kind": _KIND,
        "format": GOLDEN_FORMAT,
        "model": os.path.basename(model.name),
        "sha256": model.sha256,
        "samples": len(oracle),
        "method": oracle.method,
        "reference": oracle.reference,
        "notes": oracle.notes,
        "files": list(oracle.files.items()),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def put(name: str, array: Array) -> None:
            member = io.BytesIO()
            np.save(member, array, allow_pickle=False)
            # A bare ZipInfo has a fixed date, so that the same golden is the same bytes.
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), member.getvalue(), zipfile.ZIP_DEFLATED)

        put("header", np.frombuffer(json.dumps(header).encode(), np.uint8))
        for sample in range(len(oracle)):
            for position, array in enumerate(oracle.inputs(sample)):
                put(f"{sample}/input/{position}", array)
            for precision in PRECISIONS:
                for key, array in pack(oracle.bands(sample, precision)).items():
                    if not key.endswith(".expected"):
                        put(f"{sample}/{precision}/{key}", array)
                    elif precision == PRECISIONS[0]:
                        put(f"{sample}/{key}", array)
    try:
        write_atomically(path, buffer.getvalue())
    except OSError as error:
        raise UsageError(f"can't write {os.fspath(path)}: {error.strerror or error}") from None


def load_golden(path: str | os.PathLike[str], model: Model) -> Oracle:
    """Checks the whole file first. Another model's golden, or a damaged one, is a `UsageError`."""
    name = os.fspath(path)
    if not os.path.isfile(name):
        raise UsageError(f"{name}: {'not a regular file' if os.path.exists(name) else 'no such file'}")
    archive = None
    try:
        archive = zipfile.ZipFile(name)
        golden = _Golden(archive, _header(archive, name, model), model)
        golden.verify()
    except _DAMAGE as error:
        if archive is not None:
            archive.close()
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"{name} is damaged or not a golden ({error}); record it again") from None
    return golden


def _read(archive: zipfile.ZipFile, member: str) -> Array:
    # Reading the whole member is what makes zipfile check its CRC.
    array: Array = np.load(io.BytesIO(archive.read(member)), allow_pickle=False)
    return array


def _header(archive: zipfile.ZipFile, name: str, model: Model) -> dict[str, Any]:
    header = (
        json.loads(_read(archive, "header.npy").tobytes()) if "header.npy" in archive.namelist() else None
    )
    if not isinstance(header, dict) or header.get("kind") != _KIND:
        raise UsageError(f"{name} is not a golden: `liteprobe record` writes one")
    if header["format"] != GOLDEN_FORMAT:
        raise UsageError(f"{name} has golden format {header['format']}; this liteprobe reads {GOLDEN_FORMAT}")
    if header["sha256"] != model.sha256:
        raise UsageError(
            f"{name} was recorded for another model ({header['model']}, SHA-256 {header['sha256']:.12}…), "
            f"or with another --shape or --signature; {model.name} has {model.sha256:.12}…"
        )
    return header


class _Golden(Oracle):
    def __init__(self, archive: zipfile.ZipFile, header: dict[str, Any], model: Model) -> None:
        super().__init__(
            model, Method(header["method"]), Source(header["reference"]), list(map(str, header["notes"]))
        )
        self._archive, self._count, self._turn = archive, int(header["samples"]), threading.Lock()
        self.files = {int(sample): str(name) for sample, name in header.get("files", ())}

    def __len__(self) -> int:
        return self._count

    def inputs(self, sample: int) -> list[Array]:
        found = self._folder(f"{sample}/input/")
        return [found[str(position)] for position in range(len(self.model.inputs))]

    def bands(self, sample: int, precision: str) -> list[Band]:
        return unpack(self._folder(f"{sample}/") | self._folder(f"{sample}/{precision}/"))

    def close(self) -> None:
        self._archive.close()

    def verify(self) -> None:
        if self._count < 1:
            raise ValueError("it has no sample")
        judged = len(judged_values(self.model.graph))
        for sample in range(self._count):
            for value, array in zip(self.model.inputs, self.inputs(sample), strict=True):
                if (array.shape, array.dtype.name) != (value.shape, value.dtype):
                    raise ValueError(f"its input {value.name!r} doesn't fit the model")
            for precision in PRECISIONS:
                bands = self.bands(sample, precision)
                if len(bands) != judged or not all(map(_is_sound, bands)):
                    raise ValueError("its tolerances don't fit the model")

    def _folder(self, prefix: str) -> dict[str, Array]:
        names = (name[len(prefix) : -4] for name in self._archive.namelist() if name.startswith(prefix))
        with self._turn:
            return {name: _read(self._archive, f"{prefix}{name}.npy") for name in names if "/" not in name}


def _is_sound(band: Band) -> bool:
    sides, mask = (band.below, band.above), band.overflowed
    return (
        all(part.dtype.kind == "f" and part.shape == band.expected.shape for part in (band.expected, *sides))
        and all(np.all(side >= 0) for side in sides)
        and (mask is None or (mask.dtype == bool and mask.shape == band.expected.shape))
        and band.norm_limit > 0
    )
