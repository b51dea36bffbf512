"""Grows one graph from what a backend takes, and steers round the faults that were found."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...lowlevel.model import Model
from ...lowlevel.model.constants import unpacks_constant
from ..cases import GENERATORS, Draft, Wire, finished
from ..cases.networks import grow
from ..cases.number_types import FLOAT, NUMBER_TYPES, NumberType
from ..cases.quantize import finished_graphs
from ..catalogue.matching import FAULTS, QUANTIZED_BORDER
from ..delegation.offers import Offers
from ..device.agent import Agent
from ..inputs.generate import Range
from ..status import Status
from .experience import Experience, Fate, Observation
from .features import OpUse, use_of

_FLOAT_WEIGHT = 12  # against 1 for each other type
# Rounding noise grows through a quantized graph until it hides a fault, so those are shorter.
_MOST_OPS, _MOST_QUANTIZED_OPS = 20, 5
_CAUTION = 8  # with an op that can't be offered alone, since its refusal costs the whole graph
_DRAFTS = 8  # before giving up on a graph


@dataclass(frozen=True)
class Grown:
    model: Model
    ranges: dict[int, Range]
    uses: dict[int, OpUse]  # by the first result of each op


class Grower:
    """`experience` is its own, and `observations` lists what it adds to it."""

    def __init__(self, agent: Agent, spec: str, experience: Experience) -> None:
        self._agent, self._spec, self._experience = agent, spec, experience
        found = (fault for fault in FAULTS if f"fuzz/{fault.id}" in experience.faults)
        self._avoided = [fault for fault in found if fault is not QUANTIZED_BORDER]  # floats get round it
        self.observations: list[Observation] = []
        self._stopped = False

    def grow(self, seed: Sequence[int], name: str) -> Grown | None:
        rng = np.random.default_rng(seed)
        for attempt in range(_DRAFTS):
            draft = Draft([*seed, attempt], self._number_type(rng))
            self._stopped = False
            names = [op for op in sorted(GENERATORS) if draft.number_type in GENERATORS[op].types]
            if draft.number_type.weights and not draft.number_type.activations:
                names += [op for op in sorted(GENERATORS) if FLOAT in GENERATORS[op].types][::10]
            chances = [self._experience.chance_of_op(draft.number_type.name, op) for op in names]
            most = _MOST_QUANTIZED_OPS if draft.number_type.weights else _MOST_OPS
            length = min(draft.between(2, most), draft.between(2, 2 * most))
            if outputs := grow(draft, names, length, chances, partial(self._admits, draft)):
                return self._finish(draft, outputs, name)
        return None

    def learn_refusals(self, grown: Grown, on_cpu: Collection[int] | None) -> None:
        """After the graph was refused, or ran with the ops `on_cpu`."""
        offers = Offers(self._agent, grown.model, self._spec)
        uses = {offers.graph.producers[index]: use for index, use in grown.uses.items()}
        left = [position for position in uses if on_cpu is None or position in on_cpu]
        alone = [position for position in left if offers.can_stand_alone(position)]
        taken = [self._ask(offers, position, uses[position]) for position in alone]
        if not all(taken):
            return
        # No op is refused alone. That leaves those that ran on the CPU, or those that can't be asked about.
        blamed = left if on_cpu is not None and left else [p for p in uses if not offers.can_stand_alone(p)]
        for position in blamed:
            self._observe(Fate.REFUSED, uses[position])

    def _number_type(self, rng: np.random.Generator) -> NumberType:
        weights = np.array(
            [
                self._experience.chance_of_type(number_type.name)
                * (_FLOAT_WEIGHT if number_type == FLOAT else 1)
                for number_type in NUMBER_TYPES
            ]
        )
        return NUMBER_TYPES[rng.choice(len(weights), p=weights / weights.sum())]

    def _admits(self, draft: Draft, first: int, results: list[Wire]) -> bool:
        """Whether to keep the draft's ops from `first` on."""
        uses = _uses(draft, first)
        if self._stopped or not all(
            draft.chance(self._experience.chance_of_use(use)) for use in uses.values()
        ):
            return False
        unsure = {index: use for index, use in uses.items() if not self._experience.is_sure_of(use)}
        graphs = finished_graphs(draft, *results) if unsure or self._avoided else [draft.graph()]
        leaves = tuple(index for index in graphs[0].producers if index not in graphs[0].consumers)
        if any(fault.fitting_ops(replace(graphs[0], outputs=leaves)) for fault in self._avoided):
            return False
        if not unsure:
            return True
        offers = Offers(self._agent, graphs, self._spec)
        for index, use in unsure.items():
            if not offers.can_stand_alone(position := offers.graph.producers[index]):
                if not draft.chance(self._experience.chance_of_op(use.number_type, use.op) ** _CAUTION):
                    return False
            elif not self._ask(offers, position, use):
                return False
        return True

    def _ask(self, offers: Offers, position: int, use: OpUse) -> bool:
        answer = offers.alone(position)
        if answer.stop is not None and answer.stop.status != Status.UNSUPPORTED:
            self._stopped = True  # a crash is a finding, so the graph ends with this op
            return True
        taken = answer.stop is None and not answer.left
        self._observe(Fate.ACCEPTED if taken else Fate.REFUSED, use)
        return taken

    def _observe(self, outcome: Fate, use: OpUse) -> None:
        self.observations.append((outcome, use))
        self._experience.add(outcome, use)

    def _finish(self, draft: Draft, outputs: list[Wire], name: str) -> Grown:
        graph = draft.graph(*outputs)
        if any(fault.fitting_ops(graph) for fault in self._avoided):
            outputs = [x for x in outputs if x.index not in graph.consumers]
        return Grown(finished(draft, *outputs, name=name), draft.ranges, _uses(draft, 0))


def _uses(draft: Draft, first: int) -> dict[int, OpUse]:
    graph = draft.graph()
    ops = [op for op in graph.ops[first:] if op.outputs and not unpacks_constant(graph, op)]
    return {op.outputs[0]: use_of(graph, op, draft.number_type.name) for op in ops}
