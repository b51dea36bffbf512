"""Goldens: an oracle in a .npz file, so that another machine needn't compute the reference.

The member `header` is JSON, as bytes. For each sample S there are `S/input/N`, `S/N.expected`, and
`S/PRECISION/N.FIELD` for the other fields of band N. Format 2 adds `steps`, `extras`, `influence` and
`pieces` to the header, and for each piece a folder `piece/OP/` with its `model` and the same members.
`piece_extras`, and a band's `overflow_limit` and `overflow_is_certain`, may be absent.
"""

from __future__ import annotations

import io
import json
import os
import threading
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...bindings.files import write_atomically
from ...lowlevel.errors import ModelError, UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ..verdict.band import PRECISIONS, Band, pack, unpack
from ..verdict.status import Method, Source
from .activations import numeric_ops
from .oracle import Interior, Oracle, judged_values

GOLDEN_FORMAT = 2
_KIND = "liteprobe golden"
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError),
    *(KeyError, ValueError, TypeError, SyntaxError),
)


def save_golden(
    oracle: Oracle, model: Model, path: str | os.PathLike[str], pieces: Iterable[int] = ()
) -> None:
    """Holds the tolerances for every precision, and a piece for each of the ops in `pieces` that has one."""
    interior = oracle.interior
    cut = {index: piece for index in pieces if (piece := interior.piece(index)) is not None}
    influences = {precision: interior.influence(precision) for precision in PRECISIONS}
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
        "steps": oracle.steps,
        "extras": _extras(oracle),
        "influence": {name: list(found.items()) for name, found in influences.items() if found is not None},
        "pieces": [(index, len(piece)) for index, piece in cut.items()],
        "piece_extras": sorted({sample for piece in cut.values() for sample in _extras(piece)}),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        _put(archive, "header", np.frombuffer(json.dumps(header).encode(), np.uint8))
        _put_samples(archive, "", oracle)
        for index, piece in cut.items():
            _put(archive, f"piece/{index}/model", np.frombuffer(piece.model.data, np.uint8))
            _put_samples(archive, f"piece/{index}/", piece)
    try:
        write_atomically(path, buffer.getvalue())
    except OSError as error:
        raise UsageError(f"can't write {os.fspath(path)}: {error.strerror or error}") from None


def _extras(oracle: Oracle) -> list[int]:
    return [sample for sample in range(len(oracle)) if oracle.is_extra(sample)]


def _put(archive: zipfile.ZipFile, name: str, array: Array) -> None:
    member = io.BytesIO()
    np.save(member, array, allow_pickle=False)
    # A bare ZipInfo has a fixed date, so that the same golden is the same bytes.
    archive.writestr(zipfile.ZipInfo(f"{name}.npy"), member.getvalue(), zipfile.ZIP_DEFLATED, compresslevel=1)


def _put_samples(archive: zipfile.ZipFile, folder: str, oracle: Oracle) -> None:
    for sample in range(len(oracle)):
        for position, array in enumerate(oracle.inputs(sample)):
            _put(archive, f"{folder}{sample}/input/{position}", array)
        for precision in PRECISIONS:
            for key, array in pack(oracle.bands(sample, precision)).items():
                if not key.endswith(".expected"):
                    _put(archive, f"{folder}{sample}/{precision}/{key}", array)
                elif precision == PRECISIONS[0]:
                    _put(archive, f"{folder}{sample}/{key}", array)


def load_golden(path: str | os.PathLike[str], model: Model) -> Oracle:
    """Checks the whole file first. Another model's golden, or a damaged one, is a `UsageError`."""
    name = os.fspath(path)
    if not os.path.isfile(name):
        raise UsageError(f"{name}: {'not a regular file' if os.path.exists(name) else 'no such file'}")
    archive = None
    try:
        archive = zipfile.ZipFile(name)
        golden = _open(_Folders(archive), _header(archive, name, model), model)
    except _DAMAGE as error:
        if archive is not None:
            archive.close()
        if isinstance(error, UsageError) and not isinstance(error, ModelError):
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
    if header["format"] not in range(1, GOLDEN_FORMAT + 1):
        raise UsageError(
            f"{name} has golden format {header['format']}; this liteprobe reads up to {GOLDEN_FORMAT}"
        )
    if header["sha256"] != model.sha256:
        raise UsageError(
            f"{name} was recorded for another model ({header['model']}, SHA-256 {header['sha256']:.12}…), "
            f"or with another --shape or --signature; {model.name} has {model.sha256:.12}…"
        )
    return header


def _open(folders: _Folders, header: dict[str, Any], model: Model) -> Oracle:
    golden = _Golden(folders, "", model, header, int(header["samples"]))
    golden.notes = list(map(str, header["notes"]))
    golden.files = {int(sample): str(name) for sample, name in header.get("files", ())}
    golden.steps, golden.extras = int(header.get("steps", 1)), set(header.get("extras", ()))
    if golden.steps < 1:
        raise ValueError("its sequences have no length")
    golden.verify()
    pieces: dict[int, Oracle] = {}
    for index, count in header.get("pieces", ()):
        folder = f"piece/{index}/"
        piece = _Golden(
            folders, folder, Model(folders.read(folder)["model"].tobytes(), model.name), header, count
        )
        piece.extras = set(header.get("piece_extras", ()))
        piece.verify()
        pieces[index] = piece
    influences = {
        precision: {int(index): float(figure) for index, figure in pairs}
        for precision, pairs in dict(header.get("influence", {})).items()
    }
    if any(found.keys() != set(numeric_ops(model.graph)) for found in influences.values()):
        raise ValueError("its ops don't fit the model")
    golden.interior = _StoredInterior(pieces, influences)
    return golden


class _Folders:
    """An archive's arrays, a folder at a time. Any number of threads may read."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive, self._turn = archive, threading.Lock()
        self._names: dict[str, list[str]] = {}
        for member in archive.namelist():
            folder, _, name = member.rpartition("/")
            self._names.setdefault(f"{folder}/", []).append(name.removesuffix(".npy"))

    def read(self, folder: str) -> dict[str, Array]:
        with self._turn:
            return {name: _read(self.archive, f"{folder}{name}.npy") for name in self._names.get(folder, ())}


class _StoredInterior(Interior):
    why_no_pieces = "the golden holds no pieces; record it with --pieces always"

    def __init__(self, pieces: Mapping[int, Oracle], influences: Mapping[str, Mapping[int, float]]) -> None:
        self._pieces, self._influences = pieces, influences

    def piece(self, index: int) -> Oracle | None:
        return self._pieces.get(index)

    def influence(self, precision: str) -> Mapping[int, float] | None:
        return self._influences.get(precision)


class _Golden(Oracle):
    """The whole model's samples, or those of one piece."""

    def __init__(
        self, folders: _Folders, folder: str, model: Model, header: dict[str, Any], count: int
    ) -> None:
        super().__init__(model, Method(header["method"]), Source(header["reference"]))
        self._folders, self._folder, self._count = folders, folder, count
        self.extras: set[int] = set()

    def __len__(self) -> int:
        return self._count

    def inputs(self, sample: int) -> list[Array]:
        found = self._folders.read(f"{self._folder}{sample}/input/")
        return [found[str(position)] for position in range(len(self.model.inputs))]

    def bands(self, sample: int, precision: str) -> list[Band]:
        folder = f"{self._folder}{sample}/"
        return unpack(self._folders.read(folder) | self._folders.read(f"{folder}{precision}/"))

    def is_extra(self, sample: int) -> bool:
        return sample in self.extras

    def close(self) -> None:
        self._folders.archive.close()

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


def _is_sound(band: Band) -> bool:
    sides, mask = (band.below, band.above), band.overflowed
    return (
        band.expected.dtype.kind in "fiu"
        and all(side.dtype.kind == "f" and side.shape == band.expected.shape for side in sides)
        and all(np.all(side >= 0) for side in sides)
        and (mask is None or (mask.dtype == bool and mask.shape == band.expected.shape))
        and band.norm_limit > 0
    )
