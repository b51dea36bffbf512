"""Runs pieces on a backend: single ops with the reference's own inputs, many side by side in one build."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Model, ops
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ..device.agent import Agent, Run, Stopped
from ..oracle.oracle import Oracle
from ..progress import Stage
from ..status import FAILURES, Status
from ..verdict.judge import Verdict
from ..verdict.rounding import DeviceJudge
from . import borders
from .float_kernels import keeps_floats
from .packing import packs, side_by_side

# One build's limits. The weights, and every input and output, have memory that a phone must have room for.
_MOST_PIECES, _MOST_BYTES = 256, 96 << 20
_COPIES_OF_A_PORT = 4  # the backend's own, one for each of two samples, and one on the link
# For finding the pieces that a backend refuses or falls over on: in all, and for each further pack.
_SPARE_BUILDS, _SPARE_FOR_A_PACK = 24, 8
_ON_CPU = "alone, they are left on the CPU"


@dataclass
class PieceRuns:
    """By op. `results` has the outputs for each sample, and is kept only where some came out wrong."""

    verdicts: dict[int, Verdict] = field(default_factory=dict)
    results: dict[int, list[list[Array]]] = field(default_factory=dict)
    left: dict[int, str] = field(default_factory=dict)  # why there is no verdict
    broken: set[int] = field(default_factory=set)  # those of `left` on which the backend fell over
    earlier_crash: Stopped | None = None  # in an agent that had run other models, and not in a fresh one


def run_pieces(
    agent: Agent, spec: str, whole: Model, pieces: Mapping[int, Oracle], float_borders: bool = False
) -> PieceRuns:
    found, waiting = PieceRuns(), list(_packs(pieces))
    spare = _SPARE_BUILDS + _SPARE_FOR_A_PACK * (len(waiting) - 1)
    stage = Stage(f"{os.path.basename(whole.name)} on {spec}", "pieces", len(pieces))
    while waiting:
        pack = waiting.pop(0)
        for index in pack:  # an earlier build may have passed it over
            found.left.pop(index, None)
        run = partial(
            _run_pack, agent, spec, whole, {i: pieces[i] for i in pack}, float_borders, found, stage
        )
        try:
            crash = _in_fresh_agent_if_it_crashes(agent, run)
            found.earlier_crash = found.earlier_crash or crash
        except Stopped as stop:
            if len(pack) > 1 and spare > 0 and stop.status != Status.TIMEOUT:
                parts = _divided(pack, pieces)
                waiting, spare = waiting + parts, spare - len(parts)
            else:
                what = "was refused" if stop.status == Status.UNSUPPORTED else f"ended in {stop.status}"
                found.left.update(dict.fromkeys(pack, f"their build {what}"))
                found.broken.update(pack if stop.status in FAILURES else ())
            continue
        # A delegate may take only its largest partition, so the others get a build of their own.
        passed_over = [index for index in pack if found.left.get(index) == _ON_CPU]
        if 0 < len(passed_over) < len(pack) and spare > 0:
            waiting, spare = [*waiting, passed_over], spare - 1
    return found


def _in_fresh_agent_if_it_crashes(agent: Agent, run: Callable[[], None]) -> Stopped | None:
    """Returns a crash that needed an earlier model."""
    reused = agent.models_opened > 0
    try:
        run()
    except Stopped as stop:
        if not reused or stop.status != Status.CRASH:
            raise
        run()
        return stop
    return None


def is_delegated(info: RunnerInfo, model: Model, position: int) -> bool:
    """Whether the backend is known to have run an op of the main graph, or something that the op calls."""
    if info.delegated_ops == info.total_ops:
        return True
    if info.cpu_ops is None:
        return False
    in_callees = info.delegated_ops > len(model.graph.ops) - len(info.cpu_ops)
    return position not in info.cpu_ops or (in_callees and bool(ops.callees(model.graph.ops[position])))


def _packs(pieces: Mapping[int, Oracle]) -> Iterator[list[int]]:
    def size(model: Model) -> int | None:
        if len(model.graphs) > 1:  # its callees are numbered for it alone
            return None
        weights = sum(value.nbytes for value in model.graph.values if value.data is not None)
        return weights + _COPIES_OF_A_PORT * sum(value.nbytes for value in (*model.inputs, *model.outputs))

    return packs(((index, size(piece.model)) for index, piece in pieces.items()), _MOST_PIECES, _MOST_BYTES)


def _divided(pack: list[int], pieces: Mapping[int, Oracle]) -> list[list[int]]:
    """In two, with pieces of one kind together: a backend that refuses one usually refuses all of them."""
    kinds: dict[object, list[int]] = {}
    for index in pack:
        model = pieces[index].model
        form = [(value.dtype, len(value.shape)) for value in (*model.inputs, *model.outputs)]
        kinds.setdefault((model.graph.ops[-1].name, *form), []).append(index)
    groups = list(kinds.values()) if len(kinds) > 1 else [[index] for index in pack]
    middle = len(groups) // 2
    return [[index for group in half for index in group] for half in (groups[:middle], groups[middle:])]


def _run_pack(
    agent: Agent,
    spec: str,
    whole: Model,
    pieces: Mapping[int, Oracle],
    float_borders: bool,
    found: PieceRuns,
    stage: Stage,
) -> None:
    oracles = list(pieces.values())
    model = oracles[0].model
    if len(oracles) > 1:
        model = whole.excerpt(side_by_side([piece.model.graph for piece in oracles]))
    samples = range(min(map(len, oracles)))
    inputs = [[array for piece in oracles for array in piece.inputs(sample)] for sample in samples]
    position = first_output = 0
    if float_borders:
        bordered = model.part(borders.with_float_borders(model.graph))
        info, runs = _run(agent, spec, bordered, [borders.as_floats(model.inputs, given) for given in inputs])
        if not all(np.isfinite(array).all() for run in runs for array in run):
            return  # no grid can hold that
        runs = [borders.as_stored(model.outputs, run) for run in runs]
        position = len(set(bordered.graph.inputs) - set(model.graph.inputs))
        model = bordered
    else:
        info, runs = _run(agent, spec, model, inputs)
    for index, piece in stage.through(pieces.items()):
        position += len(piece.model.graph.ops)  # its own op is its last
        outputs = slice(first_output, first_output + len(piece.model.outputs))
        first_output = outputs.stop
        if not is_delegated(info, model, position - 1):
            found.left[index] = _ON_CPU
            continue
        judge = DeviceJudge(piece, info, is_piece=True, in_floats=keeps_floats(agent, spec, piece.model))
        try:
            for sample in samples:
                judge.add(sample, runs[sample][outputs])
        except UnsupportedError:
            found.left[index] = "the reference can't run them alone"
            continue
        found.verdicts[index] = judge.verdict()
        if found.verdicts[index].status != Status.PASS or found.verdicts[index].ruins:
            found.results[index] = [[array.copy() for array in run[outputs]] for run in runs]


def _run(
    agent: Agent, spec: str, model: Model, inputs: Sequence[Sequence[Array]]
) -> tuple[RunnerInfo, list[list[Array]]]:
    info = agent.open(model, spec)
    runs = agent.run_batch([Run(given) for given in inputs])
    agent.release()
    return info, runs
