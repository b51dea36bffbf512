"""Turns what the user named into what is run: one static model per signature, with its inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.format.reader import check_size
from ...lowlevel.model.graph import Array, Shape
from ...lowlevel.model.model import check_shape
from .datasets import Dataset, InputKey, Ports, rows_of
from .decoders import DECODE, PREFILL, Decoder, find_decoders
from .generate import Range
from .media import Scaling
from .metadata import stated
from .models import ModelSource, find_models, load_models
from .state import fed_back

MOST_STEPS = 1000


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
    mean: Sequence[float] = ()  # of an image, by channel
    std: Sequence[float] = ()
    steps: int | None = None  # of each sequence, for a model with state

    def __post_init__(self) -> None:
        self._check_types()
        if self.samples < 1:
            raise UsageError(f"samples must be at least 1, not {self.samples}")
        if self.steps is not None and not 1 <= self.steps <= MOST_STEPS:
            raise UsageError(f"steps must be from 1 to {MOST_STEPS:,}, not {self.steps}")
        for name, tolerance in (("rtol", self.rtol), ("atol", self.atol)):
            if tolerance is not None and not 0 <= tolerance < math.inf:
                raise UsageError(f"{name} must be a finite number, 0 or more, not {tolerance}")
        for _, (low, high) in self.ranges:
            if not (math.isfinite(high - low) and low < high):
                raise UsageError(f"a range must be finite, with the lower end first, not {low:g},{high:g}")

        if not all(map(math.isfinite, (*self.mean, *self.std))) or min(self.std, default=1) <= 0:
            raise UsageError("mean and std must be finite, and std above 0")

    def _check_types(self) -> None:
        for name, numbers in (("mean", self.mean), ("std", self.std)):
            if not _is_list_of(numbers, Real):
                raise UsageError(f"{name} must be a number or a list of them, not {numbers!r:.40}")
        require_type("samples", self.samples, Integral, "a whole number")
        require_type("steps", self.steps, Integral | None, "a whole number")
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


def require_type(name: str, value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise UsageError(f"{name} must be {wanted}, not {type(value).__name__} {value!r:.40}")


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
    dataset: Dataset | None = None  # where there are several files; `given` is then its first sample
    precompiled: Model | None = None  # what the backends get in place of `model`
    decoder: Decoder | None = None  # of which this is the decode signature
    is_decoded: bool = False  # whether decoding a prompt feeds its cache back, so that its samples needn't


def load_subjects(sources: ModelSource | Sequence[ModelSource], options: InputOptions) -> list[Subject]:
    """Reads and checks every file, so that a bad one is reported before any work starts."""
    subjects, files = [], []
    for model in (model for source in find_models(sources) for model in load_models(source)):
        several = len(model.signatures) > 1
        names = list(model.signatures) if several and options.signature is None else [options.signature]
        files.append((model, [Subject(model.select(name), name if several else None) for name in names]))
        subjects += files[-1][1]
    # With several models or signatures, a name applies to those that have it.
    for key, _ in (*options.inputs, *options.ranges, *options.shapes):
        if key is not None and all(Ports(subject.model).position(key) is None for subject in subjects):
            subjects[0].model.input_index(key)
    pictured = [_apply(subject, options) for subject in subjects]
    _refuse_unused(options, subjects, pictured)
    for model, signatures in files:
        _join_decoders(model, {s.signature: s for s in signatures if s.signature})
    return subjects


def _join_decoders(source: Model, subjects: Mapping[str, Subject]) -> None:
    for decoder in find_decoders(source, {key: subject.model for key, subject in subjects.items()}):
        prefill, decode, tokens = (
            subjects[decoder.prefill.key],
            subjects[decoder.decode.key],
            decoder.prefill.tokens,
        )
        decode.decoder = replace(decoder, given=None if tokens is None else prefill.given.get(tokens))
        for subject in (prefill, decode):
            subject.is_decoded = subject.dataset is None
    if any(key.startswith(PREFILL) for key in subjects):
        for key, subject in subjects.items():
            if key.startswith(DECODE) and subject.decoder is None:
                subject.notes.append(
                    "no prompt was decoded: that needs positions, logits, and a cache that this signature "
                    "and a prefill one both take and return"
                )


def _refuse_unused(options: InputOptions, subjects: Sequence[Subject], pictured: Sequence[set[int]]) -> None:
    """A user who gives a flag believes that it shaped the data."""
    if (options.mean or options.std) and not any(pictured):
        raise UsageError("--mean and --std apply to image files, and no --input is one")
    for key, _ in options.ranges:
        used = False
        for subject, images in zip(subjects, pictured, strict=True):
            positions = set(subject.ranges) if key is None else {Ports(subject.model).position(key)} - {None}
            used |= any(position in images or position not in subject.given for position in positions)
        if not used:
            which = "no input that it fits is either" if key is None else f"{key!r} is neither"
            raise UsageError(f"--range applies to generated inputs and image files, and {which}")
    if options.steps not in (None, 1) and not any(
        s.model.carries_state or fed_back(s.model) for s in subjects
    ):
        raise UsageError("--steps applies to a model with state, and there is none")
    if options.samples != InputOptions.samples and all(subject.dataset for subject in subjects):
        raise UsageError("--samples doesn't apply to a folder or a pattern, in which each file is a sample")


def load_subject(source: ModelSource, options: InputOptions) -> Subject:
    """For the commands that work on one graph."""
    subjects = load_subjects(source, options)
    if len(subjects) > 1:
        models = list(dict.fromkeys(subject.model.name for subject in subjects))
        if len(models) == 1:
            names = ", ".join(str(subject.signature) for subject in subjects)
            raise UsageError(f"{models[0]} needs --signature, one of: {names}")
        raise UsageError(f"name one model, not a folder or bundle of {len(models)}, such as {models[0]}")
    return subjects[0]


def _apply(subject: Subject, options: InputOptions) -> set[int]:
    """Returns the positions of the inputs whose image files the flags scale."""
    model, ports = subject.model, Ports(subject.model)
    everyone = range(len(model.inputs))
    dynamic = [i for i in everyone if model.inputs[i].dynamic_axes]
    for key, span in options.ranges:
        if key is None:  # an index or a flag has no use for the range of an image
            real = [i for i, v in enumerate(model.inputs) if v.quantization or v.dtype.startswith("float")]
            subject.ranges = {**dict.fromkeys(real or everyone, span), **subject.ranges}
    subject.ranges.update(ports.place([pair for pair in options.ranges if pair[0] is not None], (), "range"))
    values = list(model.inputs)
    for position, shape in ports.place(options.shapes, dynamic or everyone, "shape").items():
        check_shape(values[position], shape)
        values[position] = replace(values[position], shape=tuple(map(int, shape)), dynamic_axes=())
        check_size(values[position])
    ours = [(key, item) for key, item in options.inputs if key is None or ports.position(key) is not None]
    scalings = {
        i: Scaling(subject.ranges.get(i), options.mean, options.std, stated(model, i)) for i in everyone
    }
    dataset = Dataset(ports, tuple(values), *rows_of(ours, subject.notes), scalings)
    subject.given = dataset.read(0, subject.notes)
    for position, array in subject.given.items():
        values[position] = replace(values[position], shape=array.shape, dynamic_axes=())
    if len(dataset) > 1:
        subject.dataset = replace(dataset, values=tuple(values))
        subject.dataset.verify(subject.notes)
    if dynamic:
        subject.notes += [
            f"{value.name}: dynamic axes left as {list(value.shape)}; --shape sets them"
            for value in values
            if value.dynamic_axes
        ]
        subject.model = model.with_input_shapes([value.shape for value in values])
    return dataset.pictured() if options.ranges or options.mean or options.std else set()
