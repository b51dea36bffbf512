"""The one way into the reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...lowlevel.model import Graph, Model
from ...lowlevel.model.graph import Array
from .simulation import Bounds, simulate
from .tracer import Tracer


class Evaluator:
    """Runs a model in float64. Inputs are as stored, and results are real numbers.

    `wanted` names values of the main graph, by default its outputs; one run gives any number of them.
    `UnsupportedError` says what the reference lacks for the model. Any other error is a bug in it.
    """

    def __init__(self, source: Model | Graph) -> None:
        self.graph = source.graph if isinstance(source, Model) else source
        self._tracer = Tracer(self.graph)

    def run(self, inputs: Sequence[Array], wanted: Sequence[int] | None = None) -> list[Array]:
        return self._tracer.trace.run(inputs, self._places(wanted))

    def bounds(
        self, inputs: Sequence[Array], precision: str, wanted: Sequence[int] | None = None
    ) -> list[Bounds]:
        """How far honest rounding at this precision can move each result."""
        return simulate(self._tracer.trace, inputs, precision, self._places(wanted))

    def shaped(self, inputs: Sequence[Array]) -> Graph:
        """The main graph, with the shapes that its values have on these inputs."""
        values, tracer = list(self.graph.values), self._tracer
        for index, place in tracer.places.items():
            values[index] = replace(values[index], shape=tracer.trace.values[place].shape)
        return replace(self.graph, values=tuple(values))

    def _places(self, wanted: Sequence[int] | None) -> list[int]:
        return [self._tracer.place(index) for index in (self.graph.outputs if wanted is None else wanted)]
