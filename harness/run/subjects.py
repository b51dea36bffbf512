"""Turns what the user named into what is run: one static model per signature, with its inputs."""

from __future__ import annotations

import math
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array, Shape
from ...lowlevel.model.model import check_shape
from ...lowlevel.model.reader import check_size
from ..oracle import files
from ..oracle.computed import Sampling
from ..oracle.generate import Range
from .options import require_type

ModelSource: TypeAlias = "Model | bytes | str | os.PathLike[str]"
# An input's name or position. None stands for all inputs in ranges, and for the next free one elsewhere.
InputKey: TypeAlias = "str | int | None"


@dataclass(frozen=True)
class InputOptions:
    """How the inputs are made."""

    inputs: Sequence[tuple[InputKey, Any]] = ()  # arrays or paths
    ranges: Sequence[tuple[InputKey, Range]] = ()
    shapes: Sequence[tuple[InputKey, Shape]] = ()
    signature: str | None = None
    samples: int = 3
    seed: int = 0
    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        self._check_types()
        if self.samples < 1:
            raise UsageError(f"samples must be at least 1, not {self.samples}")
        for name, tolerance in (("rtol", self.rtol), ("atol", self.atol)):
            if tolerance is not None and not 0 <= tolerance < math.inf:
                raise UsageError(f"{name} must be a finite number, 0 or more, not {tolerance}")
        for _, (low, high) in self.ranges:
            if not (math.isfinite(high - low) and low < high):
                raise UsageError(f"a range must be finite, with the lower end first, not {low:g},{high:g}")

    def _check_types(self) -> None:
        require_type("samples", self.samples, Integral, "a whole number")
        require_type("seed", self.seed, Integral, "a whole number")
        require_type("signature", self.signature, str | None, "a signature's key")
        require_type("rtol", self.rtol, Real | None, "a number")
        require_type("atol", self.atol, Real | None, "a number")
        for key, _ in (*self.inputs, *self.ranges, *self.shapes):
            require_type("an input's key", key, str | Integral | None, "a name or a position")
        for _, span in self.ranges:
            if not _is_list_of(span, Real) or len(span) != 2:
                raise UsageError(f"a range must be (low, high), not {span!r:.40}")
        for _, shape in self.shapes:
            if not _is_list_of(shape, Integral):
                raise UsageError(f"a shape must be a list of whole numbers, not {shape!r:.40}")


def _is_list_of(items: object, kind: type) -> bool:
    listed = items.tolist() if isinstance(items, np.ndarray) else items
    return isinstance(listed, list | tuple) and all(isinstance(item, kind) for item in listed)


@dataclass
class Subject:
    """A model to check. `given` and `ranges` are by input position.

    `signature` is set only where the file has several.
    """

    model: Model
    signature: str | None = None
    given: dict[int, Array] = field(default_factory=dict)
    ranges: dict[int, Range] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def sampling(self, options: InputOptions) -> Sampling:
        return Sampling(
            options.samples, int(options.seed), self.given, self.ranges, options.rtol, options.atol
        )


def find_models(sources: ModelSource | Sequence[ModelSource]) -> list[ModelSource]:
    """A folder stands for the .tflite files in it and below it."""
    found: list[ModelSource] = []
    listed: Sequence[Any] = sources if isinstance(sources, list | tuple) else [sources]
    for source in listed:
        if isinstance(source, str | os.PathLike) and os.path.isdir(source):
            inside = sorted(_models_below(Path(source), set()))
            if not inside:
                raise UsageError(f"{Path(source)} holds no .tflite file")
            found += inside
        else:
            found.append(source)
    if not found:
        raise UsageError("no model is given")
    return list(dict.fromkeys(found)) if all(isinstance(source, str) for source in found) else found


def _models_below(folder: Path, seen: set[str]) -> Iterator[str]:
    """Follows links, and reads each real folder once. A folder that can't be read is an error."""
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    try:
        # Hidden files include the "._" companions that macOS leaves beside each file.
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        paths.sort(key=Path.is_symlink)  # a folder that has two names keeps its own
        folders = {path for path in paths if _is_folder(path)}
    except OSError as error:
        raise UsageError(f"can't read {error.filename or folder}: {error.strerror}") from None
    for path in paths:
        if path in folders:
            yield from _models_below(path, seen)
        elif path.suffix.lower() == ".tflite":
            yield str(path)


def _is_folder(path: Path) -> bool:
    """Unlike `Path.is_dir`, it raises where the answer can't be known."""
    try:
        return stat.S_ISDIR(path.stat().st_mode)
    except FileNotFoundError:  # a link to nothing
        return False


def load_subjects(sources: ModelSource | Sequence[ModelSource], options: InputOptions) -> list[Subject]:
    """Reads and checks every file, so that a bad one is reported before any work starts."""
    subjects = []
    for source in find_models(sources):
        model = Model.load(source)
        several = len(model.signatures) > 1
        names = list(model.signatures) if several and options.signature is None else [options.signature]
        subjects += [Subject(model.select(name), name if several else None) for name in names]
    # With several models or signatures, a name applies to those that have it.
    for key, _ in (*options.inputs, *options.ranges, *options.shapes):
        if key is not None and all(_position(subject.model, key) is None for subject in subjects):
            subjects[0].model.input_index(key)
    for subject in subjects:
        _apply(subject, options)
    return subjects


def load_subject(source: ModelSource, options: InputOptions) -> Subject:
    """For the commands that work on one graph."""
    subjects = load_subjects(source, options)
    if len(subjects) > 1:
        if names := [subject.signature for subject in subjects if subject.signature]:
            raise UsageError(f"{subjects[0].model.name} needs --signature, one of: {', '.join(names)}")
        raise UsageError(f"name one model, not a folder of {len(subjects)}")
    return subjects[0]


def _position(model: Model, key: str | int) -> int | None:
    for candidate in (key, int(key)) if isinstance(key, str) and key.isdecimal() else (key,):
        try:
            return model.input_index(candidate)
        except UsageError:
            continue
    return None


def _place(
    model: Model, pairs: Sequence[tuple[InputKey, Any]], free: Sequence[int], what: str
) -> dict[int, Any]:
    """Named items go to their inputs, and the others to the inputs of `free` that are left."""
    placed: dict[int, Any] = {}
    for key, item in pairs:
        if key is not None and (position := _position(model, key)) is not None:
            if position in placed:
                raise UsageError(f"input {model.inputs[position].name!r} is given two {what}s")
            placed[position] = item
    unnamed, left = [item for key, item in pairs if key is None], [i for i in free if i not in placed]
    if len(unnamed) > len(left):
        names = ", ".join(value.name for value in model.inputs) or "none"
        raise UsageError(f"more {what}s are given than {model.name} has inputs: {names}")
    return {**placed, **dict(zip(left, unnamed, strict=False))}


def _unpack_archives(model: Model, pairs: Sequence[tuple[InputKey, Any]]) -> list[tuple[InputKey, Any]]:
    """An unnamed .npz feeds several inputs: by its keys, or in order if np.savez numbered them."""
    unpacked: list[tuple[InputKey, Any]] = []
    for key, item in pairs:
        if key is not None or not isinstance(item, str | os.PathLike) or files.kind_of(str(item)) != "npz":
            unpacked.append((key, item))
            continue
        arrays = files.read_archive(os.fspath(item))
        for name, array in arrays.items():
            if _position(model, name) is not None:
                unpacked.append((name, array))
            elif name.startswith("arr_") or len(arrays) == len(model.inputs) == 1:
                unpacked.append((None, array))
            else:
                known = ", ".join(value.name for value in model.inputs)
                raise UsageError(f"{item} holds {name!r}, which is no input of {model.name}; it has: {known}")
    return unpacked


def _apply(subject: Subject, options: InputOptions) -> None:
    model = subject.model
    everyone = range(len(model.inputs))
    dynamic = [i for i in everyone if model.inputs[i].dynamic_axes]
    for key, span in options.ranges:
        if key is None:  # an index or a flag has no use for the range of an image
            real = [i for i, v in enumerate(model.inputs) if v.quantization or v.dtype.startswith("float")]
            subject.ranges = {**dict.fromkeys(real or everyone, span), **subject.ranges}
    subject.ranges.update(
        _place(model, [pair for pair in options.ranges if pair[0] is not None], (), "range")
    )
    values = list(model.inputs)
    for position, shape in _place(model, options.shapes, dynamic or everyone, "shape").items():
        check_shape(values[position], shape)
        values[position] = replace(values[position], shape=tuple(map(int, shape)), dynamic_axes=())
        check_size(values[position])
    for position, item in _place(model, _unpack_archives(model, options.inputs), everyone, "input").items():
        value = values[position]
        if isinstance(item, str | os.PathLike):
            array = files.read_input(os.fspath(item), value, subject.ranges.get(position), subject.notes)
        else:
            array = files.fit(_as_array(item, value.name), value, subject.notes)
        subject.given[position] = array
        values[position] = replace(value, shape=array.shape, dynamic_axes=())
    if dynamic:
        subject.notes += [
            f"{value.name}: dynamic axes left as {list(value.shape)}; --shape sets them"
            for value in values
            if value.dynamic_axes
        ]
        subject.model = model.with_input_shapes([value.shape for value in values])


def _as_array(item: object, name: str) -> Array:
    try:
        return np.asarray(item)
    except (ValueError, TypeError) as error:
        raise UsageError(f"input {name!r} must be an array or a file: {error}") from None


def as_pairs(items: Any, is_single: bool) -> list[tuple[InputKey, Any]]:
    """A Python caller's mapping, list or single item as `InputOptions` holds it."""
    if items is None:
        return []
    if isinstance(items, Mapping):
        return list(items.items())
    return [(None, item) for item in ([items] if is_single else items)]
