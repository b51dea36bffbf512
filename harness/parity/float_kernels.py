"""Finds out whether a backend rounds the activations of dynamic-range ops, or multiplies them as floats.

An op runs alone on a few large numbers among zeros, and again with tiny numbers in place of the zeros. A
kernel that quantizes loses those. Only the difference between the runs counts, so that a small fault isn't
taken for rounding. fp16 loses them too, and its own rounding is about as coarse as that to 8 bits.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Model, Value, ops
from ...lowlevel.model.edit import extract
from ...lowlevel.model.graph import Array, Graph
from ...lowlevel.runners import RunnerInfo
from ..device.agent import Agent, Run, Stopped
from ..reference.evaluator import Evaluator
from ..reference.ops import RULES
from ..reference.ops.products import is_dynamic_range
from .packing import side_by_side

_BLOCK = 32  # the fewest activations that share a scale
_TINY = 2.0**-17  # of the largest number: under half a step, even of 16 bits
_MOST_MISSED = 0.25  # of the tiny numbers' effect


def probe_kernels(agent: Agent, spec: str, model: Model) -> None:
    """Tries one op of each kind that the agent hasn't met. If the first one is quantized, that settles it."""
    graph, known = model.graph, agent.float_kernels
    sites = {i: site for i, site in _dynamic_range_ops(graph).items() if _can_be_probed(site)}
    kinds = {(spec, _kind(site)): index for index, site in sites.items()}
    order = sorted(kinds, key=lambda kind: sites[kinds[kind]].operand(1).size)
    for group in (order[:1], order[1:]):
        if new := [kind for kind in group if kind not in known]:
            known |= zip(new, _probe(agent, spec, model, [kinds[kind] for kind in new]), strict=True)
        if not all(known[kind] for kind in group):
            return


def keeps_floats(agent: Agent, spec: str, model: Model, info: RunnerInfo | None = None) -> bool:
    """Whether the model has dynamic-range ops, and probes have shown that the backend rounds in none of them.

    `info` is that of the model's build. A piece needs none, since it is judged only if it was delegated.
    """
    if not agent.float_kernels or any(map(_dynamic_range_ops, model.graphs[1:])):
        return False
    sites = _dynamic_range_ops(model.graph)
    return bool(sites) and all(
        agent.float_kernels.get((spec, _kind(site))) and (info is None or _took(info, index))
        for index, site in sites.items()
    )


def _took(info: RunnerInfo, index: int) -> bool:
    return info.delegated_ops == info.total_ops or (info.cpu_ops is not None and index not in info.cpu_ops)


def _dynamic_range_ops(graph: Graph) -> dict[int, ops.Site]:
    sites = (ops.site(graph.values, op) for op in graph.ops)
    return {index: site for index, site in enumerate(sites) if is_dynamic_range(site)}


def _can_be_probed(site: ops.Site) -> bool:
    rule, data = RULES.get(site.op.name), site.having(ops.Role.DATA)
    if rule is None or rule.sums is None or site.data.dtype != "float32" or not site.data.shape:
        return False
    return [index for index in site.op.inputs if index >= 0 and site.values[index].data is None] == data[:1]


def _kind(site: ops.Site) -> Hashable:
    """All that a backend may choose its kernel by."""

    def form(value: Value) -> Hashable:
        grid, blocks = value.quantization, value.blocks
        scales = grid and (len(grid.scale), any(grid.zero_point)), blocks and (blocks.size, blocks.shape)
        return value.shape, value.dtype, value.data is None, value.sparsity is None, scales

    tensors = [form(site.values[i]) if i >= 0 else None for i in (*site.op.inputs, *site.op.outputs)]
    return site.op.name, repr(sorted(site.op.options.items())), *tensors


def _probe(agent: Agent, spec: str, whole: Model, indices: Sequence[int]) -> Iterable[bool]:
    """A backend that stops is left to the trial of the model itself."""
    sites = {index: ops.site(whole.graph.values, whole.graph.ops[index]) for index in indices}
    alone = [extract(whole.graph, [i], s.having(ops.Role.DATA)[:1], s.op.outputs) for i, s in sites.items()]
    model = whole.excerpt(side_by_side(alone))
    try:
        info = agent.open(model, spec)
        runs = [[_spiky(value, size) for value in model.inputs] for size in (0, _TINY)]
        plain, moved = agent.run_batch([Run(inputs) for inputs in runs])
        agent.release()
        if len(plain) == len(moved) == len(indices):
            ends = zip(plain, moved, *map(Evaluator(model).run, runs), strict=True)
            return [_took(info, position) and _follows(*each) for position, each in enumerate(ends)]
    except (Stopped, UnsupportedError):
        pass
    return [False] * len(indices)


def _spiky(value: Value, tiny: float) -> Array:
    """1 and −1 in each block of each row, in places that move from row to row."""
    width = value.shape[-1]
    rows, columns = np.indices((value.size // max(width, 1), width), sparse=True)
    place = (columns + 2 * rows) % max(min(width, _BLOCK), 1)
    rest = tiny * np.random.default_rng(0).choice([-1, 1], place.shape)
    return np.asarray(np.where(place < 2, 1 - 2 * place, rest), np.float32).reshape(value.shape)


def _follows(plain: Array, moved: Array, true_plain: Array, true_moved: Array) -> bool:
    if not plain.shape == moved.shape == true_plain.shape:
        return False
    effect = true_moved - true_plain
    with np.errstate(all="ignore"):
        missed = np.linalg.norm(np.subtract(moved, plain, dtype=np.float64) - effect)
    return bool(missed < _MOST_MISSED * np.linalg.norm(effect))
