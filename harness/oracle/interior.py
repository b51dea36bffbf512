"""An interior that is worked out from the reference: each op as a piece, and each op's influence."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ..cache import Arrays, Store
from ..reference.numbers import step_of
from .activations import Activations, Cut
from .band import Band, unpack
from .influence import MOST_SAMPLES, Influence
from .oracle import SURELY, Excerpt, Interior, Oracle

# Takes a model without state, its inputs, a precision and what gives its quantized output, where that is
# known. Gives its `judged_values`' bands, packed.
BandsOf = Callable[[Model, Sequence[Array], str, Callable[[], Array | None]], Arrays]
# Takes a key, the samples that a result depends on, and how to make it. May find it in the cache.
Kept = Callable[[object, Sequence[int], Callable[[], Arrays]], Arrays]

_IN_MEMORY = 256 << 20  # bytes of the pieces' allowances; the rest go to a temporary file
_SMALL_TENSOR, _MOST_PIECE_SAMPLES = 1000, 12  # elements in the mean tensor; samples for such a model
_FEW_OPS = 8  # following so many to the outputs costs no more than estimating them all


def needs_influence(model: Model) -> bool:
    """Whether every op's influence is likely to be asked for. A quantized model's ops all get pieces."""
    return not any(map(step_of, model.graph.values))


def has_small_tensors(model: Model) -> bool:
    """Whether its pieces get more samples than two."""
    sizes = [model.graph.values[index].size for index in model.graph.producers]
    return sum(sizes) < _SMALL_TENSOR * len(sizes)


class ComputedInterior(Interior):
    def __init__(
        self, whole: Oracle, activations: Activations, bands_of: BandsOf, kept: Kept, is_shared: bool
    ) -> None:
        self._whole, self._bands_of, self._kept = whole, bands_of, kept
        self._activations, self._store = activations, Store(_IN_MEMORY)
        # One backend judges each piece once, so writing its allowances to a file would be in vain.
        self._of_pieces = Store(_IN_MEMORY) if is_shared else Store(_IN_MEMORY // 16, spills=False)
        self._pieces: dict[int, Oracle | None] = {}
        self._cutting = threading.Lock()

    def piece(self, index: int) -> Oracle | None:
        with self._cutting:
            if index not in self._pieces:
                try:
                    cut = self._activations.cut(index, self._samples)
                    self._pieces[index] = None if cut is None else _Piece(self, cut)
                except UnsupportedError:
                    self._pieces[index] = None
            return self._pieces[index]

    def influence(self, precision: str) -> Mapping[int, float]:
        return self._of_each_op(precision)[0]

    def settled_influence(self, indices: Collection[int], precision: str) -> Mapping[int, float]:
        figures: Mapping[int, float] = {}
        given_up = set(indices)
        if len(given_up) > _FEW_OPS or needs_influence(self._whole.model):
            figures, given_up = self._of_each_op(precision)
        unsettled = sorted(index for index in given_up.intersection(indices) if figures.get(index, 0) <= 1)

        def follow() -> Arrays:
            others = {index: figure for index, figure in figures.items() if index not in given_up}
            found = self._influence(precision).of_these_ops(unsettled, others)
            return {"figures": np.array([found[index] for index in unsettled])}

        if not unsettled:
            return figures
        key = "settled", tuple(unsettled), bool(figures), precision
        kept = self._store.get(key, lambda: self._kept(key, self._order, follow))
        return {**figures, **dict(zip(unsettled, kept["figures"].tolist(), strict=True))}

    def _of_each_op(self, precision: str) -> tuple[dict[int, float], set[int]]:
        def follow() -> Arrays:
            found, given_up = self._influence(precision).of_each_op()
            return {
                "ops": np.array(list(found), int),
                "figures": np.array(list(found.values())),
                "given_up": np.array(sorted(given_up), int),
            }

        key = "influence", precision
        kept = self._store.get(key, lambda: self._kept(key, self._order, follow))
        figures = dict(zip(kept["ops"].tolist(), kept["figures"].tolist(), strict=True))
        return figures, set(kept["given_up"].tolist())

    def zeros_would_show(self, indices: Collection[int], precision: str) -> bool:
        def follow() -> Arrays:
            return {"figure": np.array(self._influence(precision).of_zeros_from(indices, SURELY))}

        return bool(self._kept(("zeros", sorted(indices), precision), self._order, follow)["figure"] > 1)

    def effect(self, results: Mapping[int, Sequence[Array]], sample: int, precision: str) -> float:
        stored: dict[int, Array] = {}
        for index in self._activations.live.intersection(results):
            stored.update(zip(self._whole.model.graph.ops[index].outputs, results[index], strict=True))
        return self._influence(precision).of(stored, self._samples[sample], SURELY)

    def close(self) -> None:
        self._store.close()
        self._of_pieces.close()

    @property
    def _ends(self) -> list[int]:
        """The last step of each sequence, where a model's state has had time to fill."""
        count, steps = len(self._whole), self._whole.steps
        return [min(start + steps, count) - 1 for start in range(0, count, steps)]

    @cached_property
    def _samples(self) -> Sequence[int]:
        """Two are enough to tell a stale result, and the first and the last differ most in kind.

        Small tensors have so few numbers in a channel that a ReLU can shut it in both, so they get more.
        """
        if (count := len(self._whole)) > 2 and has_small_tensors(self._whole.model):
            return [round(place) for place in np.linspace(0, count - 1, min(count, _MOST_PIECE_SAMPLES))]
        return self._ends[0] if len(self._ends) > 1 else 0, self._ends[-1]

    @property
    def _order(self) -> list[int]:
        """The added inputs come last, and are the ones that wake what the first leaves idle."""
        return [self._ends[0], *self._ends[:0:-1]][:MOST_SAMPLES]

    def _influence(self, precision: str) -> Influence:
        return Influence(self._activations, lambda sample: self._whole.bands(sample, precision), self._order)


class _Piece(Excerpt):
    """One op, fed with the reference's own tensors."""

    def __init__(self, interior: ComputedInterior, cut: Cut) -> None:
        super().__init__(interior._whole, interior._samples)
        self.model, self.steps, self.notes = self._whole.model.excerpt(cut.graph, cut.name), 1, []
        self._cut, self._inner = cut, interior._activations
        self._bands_of, self._store = interior._bands_of, interior._of_pieces

    def inputs(self, sample: int) -> list[Array]:
        return [self._inner.get(self._samples[sample], value) for value in self._cut.sources]

    def bands(self, sample: int, precision: str) -> list[Band]:
        def derive() -> Arrays:
            result = partial(self._inner.known_result, self._samples[sample], self._cut)
            return self._bands_of(self.model, self.inputs(sample), precision, result)

        return unpack(self._store.get((self, sample, precision), derive))
