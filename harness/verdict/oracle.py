"""The inputs to try on a model, and what each must give."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ..inputs.generate import Range, Recipe, generate_one, vary
from .band import Band, fixed_band, to_real, user_band
from .store import Store

Run: TypeAlias = Callable[[list[Array]], list[Array]]


class Oracle:
    def __init__(
        self,
        model: Model,
        count: int,
        make: Callable[[int], list[Array]],
        run_cpu: Run,
        rtol: float | None,
        atol: float | None,
    ) -> None:
        self.model, self._count, self.inputs, self._run_cpu = model, count, make, run_cpu
        self._rtol, self._atol, self._store = rtol, atol, Store()
        self.method = "fixed" if rtol is None and atol is None else "user"
        self.reference = "cpu"
        self.notes: list[str] = []

    def __len__(self) -> int:
        return self._count

    def bands(self, sample: int, precision: str) -> list[Band]:
        values = self.model.outputs
        found = self._store.get(
            sample, lambda: {str(i): a for i, a in enumerate(self._run_cpu(self.inputs(sample)))}
        )
        real = [to_real(value, array) for value, array in zip(values, found.values(), strict=True)]
        if self.method == "user":
            return [user_band(v, a, self._rtol, self._atol) for v, a in zip(values, real, strict=True)]
        return [fixed_band(v, a, precision) for v, a in zip(values, real, strict=True)]

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Oracle:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def make_oracle(
    model: Model,
    *,
    samples: int = 3,
    seed: int = 0,
    given: Mapping[int, Array] | None = None,
    ranges: Mapping[int, Range] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    run_cpu: Run,
) -> Oracle:
    def make(i: int) -> list[Array]:
        recipe = Recipe(seed, i)
        return [
            (vary(model, p, given[p], recipe) if i else given[p])
            if given and p in given
            else generate_one(model, p, recipe, (ranges or {}).get(p))
            for p in range(len(model.inputs))
        ]

    return Oracle(model, max(samples, 2), make, run_cpu, rtol, atol)
