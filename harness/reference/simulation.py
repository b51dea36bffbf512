"""How far honest rounding can move a graph's results, for one input and precision.

The graph runs in float64 beside a few copies that get each op's own error added at random. Their spread
bounds the last op that adds many terms. From there on, bounds are carried exactly, so that an output
behind a saturating op is in effect judged before it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...lowlevel.model.graph import Array
from .formats import FORMATS, Format, format_of
from .intervals import widened
from .numbers import is_exact, step_of, to_real
from .ops.products import is_dynamic_range
from .overflow import Overflow
from .rounding import SIGMAS, exact, step_slack, storage_error
from .rule import Interval, Node
from .storing import finish, on_steps
from .trace import Trace, walk

# Bounds widen with every op that they pass, so a longer tail is simulated instead.
_LONGEST_TAIL = 8
# (elements that one run computes, runs): a small graph can afford a better estimate.
_RUNS = ((100_000, 12), (1_000_000, 8), (math.inf, 4))
# A spread from a few runs is an estimate, and errors have long tails. fp32 can afford a wide margin.
_SPREADS = {"fp32": 24.0, "mixed": 10.0, "fp16": 8.0}
_QUANTIZED_SPREADS = 8.0
_DITHER = 0.1  # in steps: makes a quantized result that is near a half round either way
_TRUNCATION = 0.75  # the mean loss from rounding towards zero, in unit roundoffs


@dataclass(frozen=True)
class Bounds:
    """One tensor. Where `low` or `high` isn't finite, nothing can be said about the element."""

    truth: Array
    low: Array
    high: Array
    simulated: bool  # whether the bounds rest on a spread and not on stated limits alone
    overflowed: Array | None  # the elements that come from a number beyond the format's range
    overflow: Overflow | None  # the first such number


@dataclass
class _Cell:
    """One tensor in every run."""

    truth: Array
    noisy: list[Array] = field(default_factory=list)
    # The run whose errors all go one way: it truncates and flushes fp16, and never rounds to steps.
    biased: Array | None = None
    bounds: Interval | None = None
    simulated: bool = False
    gated: bool = False  # whether a clamp upstream lets errors through in some places only
    tainted: Array | None = None  # the truth with NaN wherever an overflow reaches
    overflow: Overflow | None = None


def simulate(trace: Trace, inputs: Sequence[Array], precision: str, wanted: Sequence[int]) -> list[Bounds]:
    with np.errstate(all="ignore"):
        return _Simulation(trace, precision, wanted).run(inputs)


class _Simulation:
    def __init__(self, trace: Trace, precision: str, wanted: Sequence[int]) -> None:
        self.nodes = trace.needed(wanted)
        self.trace, self.precision, self.wanted = trace, precision, wanted
        self.values, self.form = trace.values, FORMATS[precision]
        self.rng = np.random.default_rng(0)
        # fp16's noise is thousands of times float32's own, so those runs needn't be slow.
        plain = not any(is_exact(self.values[node.operands[0]]) for node in self.nodes)
        self.dtype = np.float32 if self.form.is_half and plain else np.float64
        quantized = any(step_of(node.output) for node in self.nodes)
        self.has_biased_run = self.form.is_half or quantized
        coarse = quantized or any(map(is_dynamic_range, self.nodes))
        self.spreads = _QUANTIZED_SPREADS if coarse else _SPREADS[precision]
        size = sum(node.output.size for node in self.nodes)
        self.runs = next(runs for most, runs in _RUNS if size <= most)
        self.bounded = dict.fromkeys(wanted, 0)  # the values that need bounds, and the tail behind each
        self.sampled: set[int] = set()  # the values that need noisy runs
        self.sources: set[Node] = set()  # the ops whose bounds come from the spread
        for node in reversed(self.nodes):
            tails = [self.bounded[index] for index in node.op.outputs if index in self.bounded]
            tail = max(tails, default=0) + (node.rule.error is not exact)
            if tails and (node.rule.sums or tail > _LONGEST_TAIL):
                self.sources.add(node)
                self.sampled.update(node.op.outputs)
            elif tails:
                self.bounded |= {index: max(self.bounded.get(index, 0), tail) for index in node.operands}
            if self.sampled.intersection(node.op.outputs):
                self.sampled.update(node.operands)

    def run(self, inputs: Sequence[Array]) -> list[Bounds]:
        cells = {
            index: self._enter(index, to_real(self.values[index], array))
            for index, array in zip(self.trace.inputs, inputs, strict=True)
        }

        def read(index: int) -> _Cell:
            if index in cells:
                return cells[index]
            return self._enter(index, self.trace.constant(index))

        for node in walk(self.nodes, cells, self.wanted):
            results = self._step(node, [read(index) for index in node.operands])
            cells.update(zip(node.op.outputs, results, strict=True))
        return [_bounds(read(index)) for index in self.wanted]

    def _enter(self, index: int, truth: Array) -> _Cell:
        """An input or a constant, as a backend holds it."""
        value, cell = self.values[index], _Cell(truth)
        rounds = self.form.is_half and not is_exact(value)
        held = np.clip(truth, -self.form.largest, self.form.largest).astype(np.float16) if rounds else truth
        if index in self.sampled:
            cell.noisy = [np.asarray(held, self.dtype)] * self.runs
            if self.has_biased_run:
                cell.biased = np.asarray(truth, self.dtype)
            if rounds:
                cell.biased = np.where(held == truth, self._flushed(cell.noisy[0]), self._truncated(truth))
        if index in self.bounded:
            # A number that the format holds exactly stays exact: an exponent of 2 must stay whole.
            kept = (held == truth) & (np.abs(truth) >= self.form.smallest) & (not step_of(value))
            width = np.where(kept | (truth == 0) | is_exact(value), 0, storage_error(truth, self.form))
            cell.bounds = widened((truth, truth), SIGMAS * width, keep_sign=True)
        if not is_exact(value):
            self._taint(cell, truth, None, self.form, index)
        return cell

    def _step(self, node: Node, operands: list[_Cell]) -> list[_Cell]:
        truths = [cell.truth for cell in operands]
        raw = node.compute(truths)
        form = format_of(node.output, self.precision)
        error = None if is_exact(node.output) else node.rule.error(node, truths, raw[0], form)
        if error is not None and not math.isfinite(error.sum()):
            error = np.where(np.isfinite(error), error, 0)
        cells = [_Cell(finish(node, index, part)) for index, part in zip(node.op.outputs, raw, strict=True)]
        clamps = node.op.activation != "NONE" or node.rule.gates
        for cell in cells:
            cell.gated = clamps or any(operand.gated for operand in operands)
        bounds: list[Interval] = []
        if self.sampled.intersection(node.op.outputs):
            bounds = self._sample(node, operands, raw, error, cells)
        if node not in self.sources and any(index in self.bounded for index in node.op.outputs):
            bounds = self._carry(node, operands, raw, error)
        for index, cell, interval in zip(node.op.outputs, cells, bounds, strict=False):
            cell.bounds = self._finish_bounds(node, index, interval, form)
            cell.simulated = node in self.sources or any(operand.simulated for operand in operands)
        if overflow := next((cell.overflow for cell in operands if cell.overflow), None):
            tainted = node.compute([c.truth if c.tainted is None else c.tainted for c in operands])
            for cell, part in zip(cells, tainted, strict=True):
                spreads = np.isnan(part) | node.rule.jumps
                cell.tainted, cell.overflow = np.where(spreads, np.nan, cell.truth), overflow
        if error is not None:
            self._taint(cells[0], raw[0], error, form, node)
        return cells

    def _sample(
        self, node: Node, operands: list[_Cell], raw: list[Array], error: Array | None, cells: list[_Cell]
    ) -> list[Interval]:
        """Fills in the noisy runs. Returns the bounds that they give, if the op is a source."""
        outputs, is_source = node.op.outputs, node in self.sources
        step = step_of(node.output) * min(step_slack(node, node.output), 1) if step_of(node.output) else 0
        if error is not None:
            keys = self._keys(raw[0])
            amplitude = np.asarray(error * (math.sqrt(3) / 2**31), self.dtype)
        squares = np.zeros(raw[0].shape if is_source else ())
        for run in range(self.runs):
            parts = node.compute([cell.noisy[run] for cell in operands])
            if error is not None:
                noise = self._scrambled(keys)
                noise *= amplitude
                parts[0] = np.add(noise, parts[0], out=noise)
            if is_source:
                squares += np.square(parts[0] - raw[0])
            if step:
                parts[0] = parts[0] + self._scrambled(self._keys(raw[0])) * (_DITHER * step * 3**0.5 / 2**31)
            for index, cell, part in zip(outputs, cells, parts, strict=True):
                cell.noisy.append(finish(node, index, part))
        bias: Array | float = 0.0
        if self.has_biased_run:
            parts = node.compute([cell.biased for cell in operands if cell.biased is not None])
            if error is not None and self.form.is_half:
                parts[0] = self._truncated(parts[0])
            bias = np.abs(parts[0] - raw[0]) if is_source else 0.0
            for index, cell, part in zip(outputs, cells, parts, strict=True):
                cell.biased = finish(node, index, part, rounded=False)
        if not is_source:
            return []
        floor = (0 if error is None else np.square(error)) + self._inherited_variance(node, operands)
        gated = any(cell.gated for cell in operands)
        width = self.spreads * _deviation(squares / self.runs, floor, gated) + 2 * bias
        return [(raw[0] - width, raw[0] + width)]

    def _keys(self, truth: Array) -> Array:
        """Equal numbers round alike, so noise follows the number: on a flat image it doesn't average out."""
        bits = truth.astype(np.float32).view(np.int32)
        return np.asarray((bits >> 10 if self.form.is_half else bits) ^ 0x2545F491, np.int32)

    def _scrambled(self, keys: Array) -> Array:
        """Uniform over the range of int32."""
        return np.array(keys * np.int32(self.rng.integers(-(2**31), 2**31) | 1), self.dtype)

    def _truncated(self, x: Array) -> Array:
        return self._flushed(np.asarray(x * (1 - _TRUNCATION * self.form.unit), self.dtype))

    def _flushed(self, x: Array) -> Array:
        return np.asarray(x * (np.abs(x) >= self.form.smallest))

    def _inherited_variance(self, node: Node, operands: list[_Cell]) -> Array | float:
        """What the operands' errors would give if they were independent: too low, but steady."""
        if node.rule.sums is None:
            return 0.0
        variances = [
            None
            if position and index in self.trace.constants
            else np.asarray(sum(np.square(run - cell.truth) for run in cell.noisy) / self.runs)
            for position, (index, cell) in enumerate(zip(node.operands[:2], operands, strict=False))
        ]
        return node.rule.sums.variance(node, [cell.truth for cell in operands], variances)

    def _carry(
        self, node: Node, operands: list[_Cell], raw: list[Array], error: Array | None
    ) -> list[Interval]:
        intervals = [cell.bounds for cell in operands if cell.bounds is not None]
        bounds = node.rule.bounds(node, intervals)
        if error is not None:
            # The ends have their own errors, which differ much from the middle's where bounds are wide.
            for end in bounds[0]:
                error = np.fmax(error, storage_error(end, format_of(node.output, self.precision)))
            bounds[0] = widened(bounds[0], SIGMAS * error, node.rule.keeps_sign)
        return bounds

    def _finish_bounds(self, node: Node, index: int, interval: Interval, form: Format) -> Interval:
        value = self.values[index]
        low, high = (finish(node, index, end, rounded=False) for end in interval)
        if node.op.activation == "TANH":
            low, high = widened((low, high), max(16 * form.unit, 2e-5))
        if step := step_of(value):
            slack = step * step_slack(node, value)
            low, high = on_steps(value, low - slack), on_steps(value, high + slack)
            if index not in self.wanted:  # a GPU holds the step's value as a float
                return widened((low, high), SIGMAS * storage_error(np.maximum(-low, high), form), True)
        return low, high

    def _taint(self, cell: _Cell, raw: Array, error: Array | None, form: Format, source: Node | int) -> None:
        if not (raw.size and np.fmax.reduce(np.abs(raw), axis=None) > form.largest / 16):
            return
        size = np.abs(raw)
        if isinstance(source, Node) and error is not None:
            size, sums = size + SIGMAS * error, source.rule.sums
            if sums and sums.reach and form.sums_in_half:  # partial sums overflow before the total does
                size = np.maximum(size, sums.reach(source, error, form))
        for run in cell.noisy[:2]:
            size = np.fmax(size, np.abs(run) + SIGMAS * np.abs(run - cell.truth))
        if cell.bounds is not None:
            size = np.fmax(size, np.maximum(-cell.bounds[0], cell.bounds[1]))
        beyond = (size > form.largest) & np.isfinite(raw)
        if beyond.any():
            cell.tainted = np.where(beyond, np.nan, cell.truth if cell.tainted is None else cell.tainted)
            figures = float(np.abs(raw[beyond]).max()), form.name, form.largest
            if isinstance(source, Node):
                found = Overflow(source.origin, source.op.name, *figures)
            else:
                found = Overflow(None, self.values[source].name, *figures, source in self.trace.inputs)
            # A number that is beyond the range says more than an earlier one that only comes close.
            if cell.overflow is None or (cell.overflow.close and not found.close):
                cell.overflow = found


def _deviation(observed: Array, floor: Array | float, gated: bool) -> Array:
    """A few runs say little about one element, so the steady `floor` is scaled up to fit its channel."""

    def by_channel(array: Array) -> Array:
        many = array.ndim > 1 and array.size >= 8 * array.shape[-1]
        return np.nan_to_num(array, posinf=0).reshape(-1, *array.shape[-1:] * many)

    excess = by_channel(np.asarray(observed / floor)).mean(axis=0)
    variance = np.maximum(observed, floor * np.maximum(excess, np.maximum(excess.mean() / 2, 1)))
    if gated:
        # A ReLU that stayed shut in every run can open on a backend. Its element is then as noisy as the
        # rest of the channel, or, where a few places carry nearly all the noise, as one of those.
        rows = by_channel(np.asarray(variance))
        variance = np.maximum(variance, np.maximum(rows.mean(axis=0), rows.max(axis=0) / 16))
    return np.asarray(np.sqrt(variance))


def _bounds(cell: _Cell) -> Bounds:
    assert cell.bounds is not None
    overflowed = None if cell.tainted is None else np.asarray(np.isnan(cell.tainted))
    return Bounds(cell.truth, *cell.bounds, cell.simulated, overflowed, cell.overflow)
