"""The inputs to try on a model, and what each must give."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph, Model
from ...lowlevel.model.graph import Array
from ..verdict.band import Band
from ..verdict.choices import find_choices
from ..verdict.status import Method, Source


class NoReference(UnsupportedError):
    """Nothing can say what the model should give."""


class Oracle:
    """Samples for one model, and their expected outputs. Any number of threads may share one."""

    # For a model with state, the samples come in sequences of this length. Each sequence starts from the
    # model's first state, and each further sample in it is a step from the state that the last one left.
    steps = 1

    def __init__(self, model: Model, method: Method, reference: Source, notes: Sequence[str] = ()) -> None:
        self.model, self.method, self.reference, self.notes = model, method, reference, list(notes)
        self.files: dict[int, str] = {}  # of a dataset, by sample
        self.tell: Callable[[str], object] = lambda news: None  # how far a backend has come through them

    def __len__(self) -> int:
        raise NotImplementedError

    def inputs(self, sample: int) -> list[Array]:
        raise NotImplementedError

    def bands(self, sample: int, precision: str) -> list[Band]:
        """One for each of `judged_values`."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Oracle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def judged_values(graph: Graph) -> list[int]:
    """The outputs, then the scores behind those that hold a choice."""
    return [*graph.outputs, *(value for choice in find_choices(graph) for value in choice.evidence)]
