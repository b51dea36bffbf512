"""The inputs to try on a model, and what each must give."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph, Model
from ...lowlevel.model.graph import Array
from ..status import Method, Source
from .band import Band
from .choices import find_choices

# Rounding moves a healthy output by up to one allowance, so only more than two rule a thing out.
SURELY = 2.0


class NoReference(UnsupportedError):
    """Nothing can say what the model should give."""


class Interior:
    """What an oracle knows of the ops inside its model, by their position. This one knows nothing."""

    why_no_pieces = "the model can't be cut"

    def piece(self, index: int) -> Oracle | None:
        """The op as a model of its own, with the inputs that the reference has for it."""
        return None

    def influence(self, precision: str) -> Mapping[int, float] | None:
        """By how many allowances the outputs would be wrong, had each op written zeros.

        A figure may be far too low, so it only says which ops need no piece.
        """
        return None

    def settled_influence(self, indices: Collection[int], precision: str) -> Mapping[int, float] | None:
        """The same for these ops at least. A figure of 1 or less means that the op is not exercised."""
        return self.influence(precision)

    def zeros_would_show(self, indices: Collection[int], precision: str) -> bool | None:
        """Whether the outputs would be wrong, had all of these ops written zeros. None if it can't say."""
        return None

    def effect(self, results: Mapping[int, Sequence[Array]], sample: int, precision: str) -> float | None:
        """By how many allowances the outputs would move, had these ops given these for their pieces' sample.

        It needn't count beyond `SURELY`. None if it can't say.
        """
        return None


class Oracle:
    """Samples for one model, and their expected outputs. Any number of threads may share one."""

    # For a model with state, the samples come in sequences of this length. Each sequence starts from the
    # model's first state, and each further sample in it is a step from the state that the last one left.
    steps = 1
    interior = Interior()
    knows_floats = False  # whether it has tolerances for dynamic-range kernels that don't round

    def __init__(self, model: Model, method: Method, reference: Source, notes: Sequence[str] = ()) -> None:
        self.model, self.method, self.reference, self.notes = model, method, reference, list(notes)
        self.borrowed_ops: set[int] = set()  # those whose expected results `cpu` supplied
        self.files: dict[int, str] = {}  # of a dataset, by sample

    def __len__(self) -> int:
        raise NotImplementedError

    def inputs(self, sample: int) -> list[Array]:
        raise NotImplementedError

    def steps_to(self, sample: int) -> list[list[Array]]:
        """The inputs of the steps that build up the state that the sample meets, and then its own."""
        first = sample - sample % self.steps if self.model.carries_state else sample
        return [self.inputs(number) for number in range(first, sample + 1)]

    def bands(self, sample: int, precision: str) -> list[Band]:
        """One for each of `judged_values`."""
        raise NotImplementedError

    def is_extra(self, sample: int) -> bool:
        """Whether the sample was added only to wake an output, and may be far from any real input."""
        return False

    def close(self) -> None:
        """Frees what it owns."""

    def __enter__(self) -> Oracle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Excerpt(Oracle):
    """Some samples of another oracle, to which all that it holds belongs."""

    def __init__(self, whole: Oracle, samples: Sequence[int]) -> None:
        super().__init__(whole.model, whole.method, whole.reference, whole.notes)
        self._whole, self._samples, self.steps = whole, samples, whole.steps
        self.knows_floats = whole.knows_floats

    def __len__(self) -> int:
        return len(self._samples)

    def inputs(self, sample: int) -> list[Array]:
        return self._whole.inputs(self._samples[sample])

    def bands(self, sample: int, precision: str) -> list[Band]:
        return self._whole.bands(self._samples[sample], precision)

    def is_extra(self, sample: int) -> bool:
        return self._whole.is_extra(self._samples[sample])


def judged_values(graph: Graph) -> list[int]:
    """The outputs, then the scores behind those that hold a choice."""
    return [*graph.outputs, *(value for choice in find_choices(graph) for value in choice.evidence)]
