"""Goldens: an oracle in a .npz file, so that another machine needn't compute the reference.

The member `header` is JSON, as bytes. For each sample S there are `S/input/N`, `S/N.expected`, and
`S/PRECISION/N.FIELD` for the other fields of band N. Format 2 adds `steps`, `extras`, `influence` and
`pieces` to the header, and for each piece a folder `piece/OP/` with its `model` and the same members.
`piece_extras`, and a band's `overflow_limit` and `overflow_is_certain`, may be absent.
Format 3 names the model by its `identity`, in place of the `sha256` of the bytes that were run.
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
from ...lowlevel.errors import ModelError, UsageError, writing
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ..reference.evaluator import Evaluator
from ..reference.formats import to_nearest
from ..status import PRECISIONS, Method, Source
from .activations import numeric_ops
from .band import Band, fixed_band, pack, unpack
from .computed import comparable
from .cpu import RunOnCpu, values_on_cpu
from .oracle import Interior, Oracle, judged_values

GOLDEN_FORMAT = 3
_KIND = "liteprobe golden"
_UNIX = 3  # in a zip file's headers
_ONLY_TO_NEAREST = "a golden doesn't allow for rounding toward zero: check such a device without one"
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
    everyone = numeric_ops(oracle.model.graph)
    influences = {precision: interior.settled_influence(everyone, precision) for precision in PRECISIONS}
    header = {
        "kind": _KIND,
        "format": GOLDEN_FORMAT,
        "model": os.path.basename(model.name),
        "identity": model.identity,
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
    with writing(path):
        write_atomically(path, buffer.getvalue())


def _extras(oracle: Oracle) -> list[int]:
    return [sample for sample in range(len(oracle)) if oracle.is_extra(sample)]


def _put(archive: zipfile.ZipFile, name: str, array: Array) -> None:
    member = io.BytesIO()
    np.save(member, array, allow_pickle=False)
    # With a fixed date and system, so that the same golden is the same bytes.
    entry = zipfile.ZipInfo(f"{name}.npy")
    entry.create_system = _UNIX
    archive.writestr(entry, member.getvalue(), zipfile.ZIP_DEFLATED, compresslevel=1)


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


def load_golden(path: str | os.PathLike[str], model: Model, cpu: RunOnCpu | None = None) -> Oracle:
    """Checks the whole file first. Another model's golden, or a damaged one, is a `UsageError`."""
    name = os.fspath(path)
    if not os.path.isfile(name):
        raise UsageError(f"{name}: {'not a regular file' if os.path.exists(name) else 'no such file'}")
    archive = None
    try:
        archive = zipfile.ZipFile(name)
        header = _header(archive, name)
        recorded_for = header.get("identity") or header["sha256"]
        if recorded_for == model.identity:
            golden: Oracle | None = _open(_Folders(archive), header, model, cpu)
        else:
            golden = _migrated(_Folders(archive), header, model, cpu)
        if golden is None:
            raise UsageError(
                f"{name} was recorded for another model, or with another --shape or --signature: "
                f"for {header['model']} ({_brief(recorded_for)}), "
                f"and not {model.name} ({_brief(model.identity)})"
            )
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


def _header(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    header = (
        json.loads(_read(archive, "header.npy").tobytes()) if "header.npy" in archive.namelist() else None
    )
    if not isinstance(header, dict) or header.get("kind") != _KIND:
        raise UsageError(f"{name} is not a golden: `liteprobe record` writes one")
    if header["format"] not in range(1, GOLDEN_FORMAT + 1):
        raise UsageError(
            f"{name} has golden format {header['format']}; this liteprobe reads up to {GOLDEN_FORMAT}"
        )
    return header


def _brief(identity: str) -> str:
    digest, comma, changes = identity.partition(",")
    return f"SHA-256 {digest:.12}…{comma}{changes}"


def _migrated(folders: _Folders, header: dict[str, Any], model: Model, cpu: RunOnCpu | None) -> Oracle | None:
    """Before format 3, a resized model or one signature was named by bytes that only that writer gave.

    Such a golden belongs to the model if the reference gives what it holds, on every sample.
    """
    if "identity" in header or model.identity == model.sha256:
        return None
    try:
        golden = _open(folders, header, model, cpu)
    except (KeyError, ValueError):
        return None
    for sample in range(len(golden)):
        results = _reference_outputs(golden, sample, cpu)
        if not all(map(Band.accepts, golden.bands(sample, "fp32"), results)):
            return None
    return golden


def _reference_outputs(golden: Oracle, sample: int, cpu: RunOnCpu | None) -> list[Array]:
    model = golden.model
    if golden.reference == Source.CPU and cpu is not None:
        return values_on_cpu(cpu, model, golden.inputs(sample), model.graph.outputs)
    return list(map(comparable, model.outputs, Evaluator(model, cpu).run_steps(golden.steps_to(sample))[-1]))


def _open(folders: _Folders, header: dict[str, Any], model: Model, cpu: RunOnCpu | None) -> Oracle:
    golden = _Golden(folders, "", model, header, int(header["samples"]))
    golden.notes = list(map(str, header["notes"]))
    golden.files = {int(sample): str(name) for sample, name in header.get("files", ())}
    golden.steps, golden.extras = int(header.get("steps", 1)), set(header.get("extras", ()))
    if golden.steps < 1:
        raise ValueError("its sequences have no length")
    golden.verify()
    if header["format"] == 1 and golden.reference == Source.CPU and cpu is not None:
        golden.redo_repeats(cpu)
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
        return self._influences.get(to_nearest(precision))


class _Golden(Oracle):
    """The whole model's samples, or those of one piece."""

    def __init__(
        self, folders: _Folders, folder: str, model: Model, header: dict[str, Any], count: int
    ) -> None:
        super().__init__(model, Method(header["method"]), Source(header["reference"]))
        self._folders, self._folder, self._count = folders, folder, count
        self.extras: set[int] = set()
        self._redone: dict[int, list[Array]] = {}

    def __len__(self) -> int:
        return self._count

    def inputs(self, sample: int) -> list[Array]:
        found = self._folders.read(f"{self._folder}{sample}/input/")
        return [found[str(position)] for position in range(len(self.model.inputs))]

    def bands(self, sample: int, precision: str) -> list[Band]:
        if precision != to_nearest(precision) and _ONLY_TO_NEAREST not in self.notes:
            self.notes.append(_ONLY_TO_NEAREST)
        if sample in self._redone:
            values = [self.model.graph.values[index] for index in judged_values(self.model.graph)]
            return [fixed_band(*pair, precision) for pair in zip(values, self._redone[sample], strict=True)]
        folder = f"{self._folder}{sample}/"
        return unpack(self._folders.read(folder) | self._folders.read(f"{folder}{to_nearest(precision)}/"))

    def is_extra(self, sample: int) -> bool:
        return sample in self.extras

    def close(self) -> None:
        self._folders.archive.close()

    def redo_repeats(self, cpu: RunOnCpu) -> None:
        """Where shapes are worked out at run time, format 1 holds the first sample's results for them all."""
        first, *others = ([band.expected for band in self.bands(n, "fp32")] for n in range(self._count))
        for sample, expected in enumerate(others, 1):
            if all(map(np.array_equal, expected, first)):
                wanted = judged_values(self.model.graph)
                self._redone[sample] = values_on_cpu(cpu, self.model, self.inputs(sample), wanted)
        if self._redone:
            self.notes.append(
                "the golden repeats its first results, so cpu supplied those of the later samples"
            )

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
