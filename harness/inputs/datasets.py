"""The user's own data: which array or file feeds which input, in each sample."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ...bindings.system import portable_path
from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model, Value
from ...lowlevel.model.graph import Array
from . import files
from .files import DataKind
from .media import Scaling
from .pairing import in_natural_order, paired

# A tensor's name or position. None stands for all inputs in ranges, and for the next free one elsewhere.
InputKey: TypeAlias = "str | int | None"
Pairs: TypeAlias = Sequence[tuple[InputKey, Any]]


@dataclass(frozen=True)
class Ports:
    """A model's inputs, or its outputs."""

    model: Model
    side: str = "input"

    @property
    def values(self) -> Sequence[Value]:
        return self.model.inputs if self.side == "input" else self.model.outputs

    def index(self, key: str | int) -> int:
        return self.model.input_index(key) if self.side == "input" else self.model.output_index(key)

    def position(self, key: str | int) -> int | None:
        for candidate in (key, int(key)) if isinstance(key, str) and key.isdecimal() else (key,):
            try:
                return self.index(candidate)
            except UsageError:
                continue
        return None

    def place(self, pairs: Pairs, free: Sequence[int], what: str) -> dict[int, Any]:
        """Named items go to their tensors, and the others to those of `free` that are left."""
        placed: dict[int, Any] = {}
        for key, item in pairs:
            if key is not None and (position := self.position(key)) is not None:
                if position in placed:
                    raise UsageError(f"{self.side} {self.values[position].name!r} is given two {what}s")
                placed[position] = item
        unnamed, left = [item for key, item in pairs if key is None], [i for i in free if i not in placed]
        if len(unnamed) > len(left):
            raise UsageError(f"more {what}s are given than {self.model.name} has {self.side}s: {self._names}")
        return {**placed, **dict(zip(left, unnamed, strict=False))}

    def unpacked(self, pairs: Pairs) -> list[tuple[InputKey, Any]]:
        """An unnamed .npz feeds several tensors: by its keys, or in order if np.savez numbered them."""
        unpacked: list[tuple[InputKey, Any]] = []
        for key, item in pairs:
            if (
                key is not None
                or not _is_path(item)
                or files.kind_of(os.fspath(item)) is not DataKind.ARCHIVE
            ):
                unpacked.append((key, item))
                continue
            arrays = files.read_archive(os.fspath(item))
            for name, array in arrays.items():
                if self.position(name) is not None:
                    unpacked.append((name, _Member(item, array)))
                elif name.startswith("arr_") or len(arrays) == len(self.values) == 1:
                    unpacked.append((None, _Member(item, array)))
                else:
                    problem = f"{item} holds {name!r}, which is no {self.side} of {self.model.name}"
                    raise UsageError(f"{problem}; it has: {self._names}")
        return unpacked

    @property
    def _names(self) -> str:
        return ", ".join(value.name for value in self.values) or "none"


@dataclass(frozen=True)
class _Member:
    archive: str
    array: Array


@dataclass(frozen=True)
class Dataset:
    """Samples that are read when they are needed, so that memory doesn't grow with their number."""

    ports: Ports
    values: Sequence[Value]  # what each port's data must fit
    rows: Sequence[Pairs]
    names: Sequence[str]  # of each sample's first file
    scalings: Mapping[int, Scaling]

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, sample: int, notes: list[str] | None = None) -> dict[int, Array]:
        """By position. Each conversion is told in `notes`."""
        arrays, notes = {}, [] if notes is None else notes
        pairs = self.ports.unpacked(self.rows[sample])
        for position, item in self.ports.place(pairs, range(len(self.values)), self.ports.side).items():
            value, scaling = self.values[position], self.scalings.get(position, Scaling())
            if _is_path(item):
                arrays[position] = files.read_input(os.fspath(item), value, scaling, notes)
            elif isinstance(item, _Member):
                with files.reading(item.archive):
                    arrays[position] = files.fit_given(item.array, value, scaling, notes)
            else:
                arrays[position] = files.fit_given(_as_array(item, value.name), value, scaling, notes)
        return arrays

    def pictured(self) -> set[int]:
        """The positions that an image file feeds, in any sample."""
        found = set()
        for row in self.rows:
            placed = self.ports.place(self.ports.unpacked(row), range(len(self.values)), self.ports.side)
            paths = {position: os.fspath(item) for position, item in placed.items() if _is_path(item)}
            found |= {position for position, path in paths.items() if files.kind_of(path) is DataKind.IMAGE}
        return found

    def verify(self, notes: list[str]) -> None:
        """Reads every file, so that a bad one is named before the work starts."""
        told, fed = dict[str, None](), None
        for sample in range(len(self)):
            news: list[str] = []
            positions = set(self.read(sample, news))
            if fed not in (None, positions):
                raise UsageError(f"{self.names[sample]} feeds other {self.ports.side}s than {self.names[0]}")
            told, fed = told | dict.fromkeys(news), positions
        notes += [note for note in told if note not in notes]


def rows_of(pairs: Pairs, notes: list[str], names: Sequence[str] = ()) -> tuple[list[Pairs], list[str]]:
    """Each sample's items, and its name. A folder or a pattern has a file for each; the rest is shared.

    The files go with `names`, if the samples have been named already.
    """
    columns = [files_in(item, notes) if _is_path(item) else [item] for _, item in pairs]
    longest = max(columns, key=len, default=[""])
    for position, (_, item) in enumerate(pairs):
        if _is_path(item) and columns[position] != [os.fspath(item)]:
            columns[position] = paired(names or longest, columns[position])
    rows: list[Pairs] = [
        [(key, column[sample % len(column)]) for (key, _), column in zip(pairs, columns, strict=True)]
        for sample in range(len(longest))
    ]
    return rows, [portable_path(item) if _is_path(item) else "the given array" for item in longest]


def files_in(source: str | os.PathLike[str], notes: list[str]) -> list[str]:
    """A file itself, those that match a pattern, or the samples in and below a folder."""
    path = os.fspath(source)
    if os.path.isdir(path):
        inside = list(files.files_below(path))
        kinds = {name: files.kind_by_name(name) for name in inside}
        if any(name.lower().endswith((".csv", ".tsv")) for name in inside):  # then it is a read-me
            kinds |= {name: None for name in inside if name.lower().endswith(".txt")}
        # Beside pictures or arrays, a table holds their labels.
        wanted = set(kinds.values()) - {None, DataKind.TABLE} or {DataKind.TABLE}
        found = [name for name in inside if kinds[name] in wanted]
        if not found:
            raise UsageError(f"{path} holds no image, .npy, .npz, WAV, CSV or .bin file")
        if left := [name for name in inside if kinds[name] not in wanted]:
            notes.append(f"{len(left):,} file(s) of another kind are left out, such as {left[0]}")
    elif os.path.lexists(path) or glob.escape(path) == path:
        return [path]
    elif not (found := [name for name in glob.glob(path, recursive=True) if not os.path.isdir(name)]):
        raise UsageError(f"no file matches {path}")
    return in_natural_order(found)


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _as_array(item: object, name: str) -> Array:
    try:
        return np.asarray(item)
    except (ValueError, TypeError) as error:
        raise UsageError(f"the data for {name!r} must be an array or a file: {error}") from None
