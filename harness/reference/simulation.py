"""How far honest rounding can move a trace's results, for one input and precision.

The trace runs in float64 beside a few copies that get each op's own error added at random. Their spread
bounds the last op that adds many terms. From there on, bounds are carried exactly, so that an output
behind a saturating op is in effect judged before it. An op that jumps is treated as an output is: its
operands get bounds, and the hull of its outcomes goes on as bounds, or as noise in the copies.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ...lowlevel.model.graph import Array
from ...lowlevel.model.ops import Role, Trait
from .cell import Cell
from .formats import FORMATS, FloatFormat, format_of, to_nearest
from .intervals import unknown_where, widened
from .matrix import Matrix, as_operand
from .noise import Noise, deviation
from .noisy_runs import NoisyRuns, Runs, narrowed
from .numbers import fits_single, has_steps_by_channel, is_exact, step_of
from .ops.products import int32_sum_steps, is_dynamic_range
from .overflow import Overflow, spoiled_results
from .plan import Needs
from .rounding import (
    PER_LIMIT,
    SIGMAS,
    dequantizing_limit,
    exact,
    longest_sum,
    rounded,
    step_slack,
    storage_error,
    table_error,
)
from .rule import Interval, Traced
from .spoiling import first_overflow, spoil, spoil_wrapped
from .storing import finish, on_steps
from .tiles import TILE, pair_in_tiles
from .trace import Caveat, Trace, walk
from .widening import as_held, with_own_error

# Is told each value and its truth, as that is computed.
Watch: TypeAlias = Callable[[int, Array], object]
# By value, what gives its numbers. The simulation empties it.
LazyInputs: TypeAlias = dict[int, Callable[[], Array]]
# Is told after each op how many there are in all.
Tick: TypeAlias = Callable[[int], object]

# (elements that one run computes, runs): a small graph can afford a better estimate.
_RUNS = ((100_000, 12), (1_000_000, 8), (math.inf, 4))
# Beyond this many elements, two runs do at fp32, whose margin covers so rough an estimate.
_VAST = 5_000_000
# A spread from a few runs is an estimate, and errors have long tails. fp32 can afford a wide margin.
_SPREADS = {"fp32": 24.0, "mixed": 10.0, "fp16": 8.0}
_QUANTIZED_SPREADS = 8.0
# Where 8-bit activations move this share of a row's attention, a few tokens of a trained model go their own
# way altogether, which a few runs seldom see. The spread then gets a wider margin.
_TIPPED_SHARE, _TIPPED_MARGIN = 0.1, 5.0
_DITHER = 0.1  # in steps: makes a quantized result that is near a half round either way
# A jump that may go either way is allowed this many times its first-order effect on what comes after.
_JUMP_MARGIN = 3.0
# What the larger of a variance and its estimate from a few runs comes to, on average.
_ESTIMATED = 1.2


@dataclass(frozen=True)
class Bounds:
    """One tensor. Where `low` or `high` isn't finite, nothing can be said about the element."""

    truth: Array
    low: Array
    high: Array
    simulated: bool  # whether the bounds rest on a spread and not on stated limits alone
    overflowed: Array | None  # the elements that come from a number beyond the format's range
    overflow: Overflow | None  # the first such number
    open_share: float = 0.0  # of the elements, about: those whose bounds span both sides of a jump
    doubt: Caveat | None = None  # why nothing can be said of the tensor at all, its shape included
    at_pole: bool = False  # whether its infinities may be ones that a GPU needn't give, such as log 0


def simulate(
    trace: Trace, inputs: LazyInputs, precision: str, wanted: Sequence[int], watch: Watch, tick: Tick
) -> list[Bounds]:
    with np.errstate(all="ignore"):
        return _Simulation(trace, precision, wanted).run(inputs, watch, tick)


class _Simulation:
    def __init__(self, trace: Trace, precision: str, wanted: Sequence[int]) -> None:
        self.trace, self.precision, self.wanted = trace, precision, wanted
        self.nodes, self.values, self.form = trace.needed(wanted), trace.values, FORMATS[precision]
        narrowing = (
            set() if self.form.in_floats else {node for node in self.nodes if node.fact(is_dynamic_range)}
        )
        is_plain = not (self.form.is_half or self.form.toward_zero)
        self.plan, self.noise = Needs(self.nodes, wanted, narrowing if is_plain else ()), Noise(self.form)
        quantized = any(step_of(node.output) for node in self.nodes)
        coarse, self.narrows = quantized or bool(narrowing), bool(narrowing)
        self.has_biased_run = self.form.is_half or self.form.toward_zero or quantized
        self.spreads = _QUANTIZED_SPREADS if coarse else _SPREADS[to_nearest(precision)]
        size = sum(node.output.size for node in self.nodes)
        self.runs = next(runs for most, runs in _RUNS if size <= most)
        if size > _VAST and self.spreads == _SPREADS["fp32"]:
            self.runs = 2
        self.runner = NoisyRuns(trace, self.runs)

    def run(self, inputs: LazyInputs, watch: Watch, tick: Tick) -> list[Bounds]:
        cells: dict[int, Cell] = {}

        def take(indices: Iterable[int]) -> None:
            """Each input only when it is needed: in float64, a decoder's whole cache is large."""
            for index in indices:
                if (numbers := inputs.pop(index, None)) is not None:
                    cells[index] = self._enter(index, numbers())
                    watch(index, cells[index].truth)

        small: dict[int, Cell] = {}  # constants that are read again, as in each step of a recurrence
        readers = Counter(index for node in self.nodes for index in node.operands)

        def read(index: int) -> Cell:
            if (cell := cells.get(index) or small.get(index)) is None:
                cell = self._enter(index, self.trace.constant(index))
                if cell.truth.size <= TILE and readers[index] > 2:
                    small[index] = cell
            return cell

        def operand(node: Traced, position: int) -> Cell:
            matrix = self.trace.matrix(node, position) if node.rule.sums else None
            return read(node.operands[position]) if matrix is None else self._enter_matrix(matrix)

        for node in walk(self.nodes, cells, self.wanted):
            take(node.operands)
            results = self._looked_up(node, cells) or self._step(
                node, [operand(node, position) for position in range(len(node.operands))]
            )
            for index, cell in zip(node.op.outputs, results, strict=True):
                cells[index] = cell
                watch(index, cell.truth)
            for index in node.operands:
                readers[index] -= 1
            for index in (*node.operands, *node.op.outputs):
                if not readers[index] and index in cells:  # it is wanted, but only its bounds are
                    cells[index].noisy, cells[index].stack, cells[index].biased = [], None, None
            tick(len(self.nodes))
        take(list(inputs))
        results = [read(index) for index in self.wanted]
        return [
            Bounds(c.truth, *c.interval, c.simulated, c.spoiled, c.overflow, c.open_share, at_pole=c.at_pole)
            for c in results
        ]

    def _enter(self, index: int, truth: Array, source: int | None = None) -> Cell:
        """An input or a constant as a backend holds it, or some rows of the constant `source`."""
        source = index if source is None else source
        value, form = self.values[source], self.form
        if is_exact(value):
            return Cell(truth, sure=True)
        cell, held = Cell(truth, sure=False if step_of(value) else None), truth
        if form.is_half:
            # Beyond the range it stays about as it is, since the errors of later ops are relative to that.
            held = self.noise.held(truth)
            if index in self.plan.sampled:
                cell.noisy, cell.biased = [held] * self.runs, self.noise.held_low(truth)
        if index in self.plan.bounded:
            cell.bounds = as_held(value, truth, held, form)
        if form.is_half or value.dtype == "float64":
            spoil(self.trace, cell, truth, None, form, source)
        return cell

    def _enter_matrix(self, matrix: Array) -> Cell:
        assert isinstance(matrix, Matrix)
        cell = Cell(matrix)
        if self.form.is_half:
            cell.noisy = [as_operand(replace(matrix, change=self.noise.held))] * self.runs
            cell.biased = as_operand(replace(matrix, change=self.noise.held_low))
        return cell

    def _looked_up(self, node: Traced, cells: dict[int, Cell]) -> list[Cell] | None:
        """Rows of a constant table, at sure indices, are a constant themselves."""
        constants = self.trace.constants
        if not node.fact(self.trace.looks_up) or is_exact(node.output) or step_of(node.output):
            return None
        if not all(
            index in constants or (cells[index].sure and not cells[index].overflow) for index in node.operands
        ):
            return None
        held = {index: cells[index].truth for index in node.operands if index not in constants}
        [rows] = node.compute(self.trace.operands(node, held, np.float64))
        cell = self._enter(node.op.outputs[0], np.asarray(rows, np.float64), node.operands[0])
        if error := self._lookup_error(node):
            cell.sure = False
            if node.op.outputs[0] in self.plan.bounded:
                cell.bounds = widened(cell.interval, SIGMAS * error)
        return [cell]

    def _lookup_error(self, node: Traced) -> float:
        """A kernel that takes floats from a quantized table may dequantize them itself."""
        if not node.fact(self.trace.looks_up) or step_of(node.output):
            return 0.0
        table = self.values[self.trace.packed.get(node.operands[0], node.operands[0])]
        return PER_LIMIT * dequantizing_limit(table, self.form) if step_of(table) else 0.0

    def _step(self, node: Traced, operands: list[Cell]) -> list[Cell]:
        truths, outputs = [cell.truth for cell in operands], node.op.outputs
        raw = [
            part if is_exact(self.values[index]) else np.asarray(part, np.float64)
            for index, part in zip(outputs, node.compute(truths), strict=True)
        ]
        cells = [Cell(finish(node, index, part)) for index, part in zip(outputs, raw, strict=True)]
        gated, simulated, at_pole = (
            node.activation != "NONE" or node.rule.gates,
            node in self.plan.sources,
            False,
        )
        for c in operands:
            gated, simulated, at_pole = gated or c.gated, simulated or c.simulated, at_pole or c.at_pole
        for cell in cells:
            cell.gated, cell.simulated = gated, simulated
            cell.tipped = self.narrows and any(c.tipped for c in operands)
            cell.at_pole = at_pole or _meets_pole(node, cell.truth)
        if overflow := first_overflow(node, operands):
            masks = spoiled_results(node, truths, [c.spoiled for c in operands], overflow)
            for cell, mask in zip(cells, masks, strict=True):
                if mask.any():
                    cell.spoiled, cell.overflow = mask, overflow
        if self._stays_sure(node, operands, raw):
            for cell in cells:
                cell.sure = True
            return cells
        is_drowned = node in self.plan.drowned and node not in self.plan.carriers
        errors = [
            None if is_drowned else self._error(node, i, truths, x) for i, x in zip(outputs, raw, strict=True)
        ]
        bounds = self._carry(node, operands, errors) if node in self.plan.carriers else []
        if node in self.plan.noisy:
            swings = self._swings(node, operands, raw, bounds)
            bounds = self._sample(node, operands, raw, errors, swings, cells) or bounds
        for index, cell, interval in zip(outputs, cells, bounds, strict=False):
            self._bound(node, index, cell, interval)
            if node in self.plan.carriers:
                before = max((c.open_share for c in operands), default=0.0)
                cell.open_share = before + _open_share(node, cell)
        for index, cell, part, error in zip(outputs, cells, raw, errors, strict=True):
            if error is not None or (is_drowned and node.rule.error is not exact):
                spoil(self.trace, cell, part, error, self._format(index), node)
        if (steps := node.fact(int32_sum_steps)) is not None:
            spoil_wrapped(node, cells[0], raw[0], steps)
        return cells

    def _format(self, index: int) -> FloatFormat:
        return format_of(self.values[index], self.precision)

    def _stays_sure(self, node: Traced, operands: list[Cell], raw: list[Array]) -> bool:
        """Arithmetic on masks and counts is exact, which matters once one is multiplied by 10³⁸."""
        if False in [cell.sure for cell in operands]:
            return False
        rule, results = node.rule, [self.values[index] for index in node.op.outputs]
        if any(map(step_of, results)) or not operands:
            return False
        if (rule.leeway and rule.leeway(node)) or node.activation == "TANH":
            return False
        if all(map(is_exact, results)):  # from floats, the bounds say whether the result is defined
            return all(is_exact(self.values[index]) for index in node.operands)
        if rule.jumps or rule.opaque:
            return False
        if rule.error is not exact and (
            rule.error is not rounded or not _fits(raw[0], self._format(node.op.outputs[0]))
        ):
            return False
        for cell in operands:
            if cell.sure is None:
                cell.sure = _fits(cell.truth, self.form)
        moved_integers = rule.error is exact and any(is_exact(self.values[i]) for i in node.having(Role.DATA))
        return all(cell.sure for cell in operands) and not moved_integers

    def _error(self, node: Traced, index: int, truths: list[Array], result: Array) -> Array | None:
        if is_exact(self.values[index]):
            return None
        error = node.rule.error(node, truths, result, self._format(index))
        if error is None and (dequantizing := self._lookup_error(node)):
            error = np.full(result.shape, dequantizing)
        if error is not None and (terms := self._truncated_terms(node)):  # it needs no wide margin
            error = error * math.hypot(1, self.noise.truncation_scatter(terms) * SIGMAS / self.spreads)
        if error is not None and node.rule.tabulated and node.output.dtype == "int16":
            error = error + table_error(node, truths)
        if error is not None and not math.isfinite(error.sum()):
            error = np.where(np.isfinite(error), error, 0)
        return error

    def _truncated_terms(self, node: Traced) -> float:
        """How many additions round toward zero on the way to one result."""
        sums = node.rule.sums if self.form.toward_zero else None
        return min(sums.terms(node), longest_sum(self.form)) if sums else 0

    def _carry(self, node: Traced, operands: list[Cell], errors: list[Array | None]) -> list[Interval]:
        intervals = [cell.interval for cell in operands]
        bounds = node.rule.bounds(node, intervals)
        for position, (index, error) in enumerate(zip(node.op.outputs, errors, strict=True)):
            value = self.values[index]
            if error is not None:
                with_error = partial(with_own_error, self._format(index), node.rule.keeps_sign)
                bounds[position] = pair_in_tiles(with_error, *bounds[position], error)
            elif is_exact(value) and node.definition.traits & Trait.ELEMENTWISE:
                free = [
                    np.isnan(low + high) & (low != -np.inf)
                    for low, high in intervals
                    if low.dtype.kind == "f"
                ]
                low, high = (np.asarray(end, value.dtype) for end in bounds[position])
                bounds[position] = unknown_where(
                    reduce(np.logical_or, free, np.zeros((), bool)), (low, high), value.dtype
                )
        return bounds

    def _bound(self, node: Traced, index: int, cell: Cell, interval: Interval) -> None:
        value, form = self.values[index], self._format(index)
        if is_exact(value):
            low, high = (finish(node, index, end) for end in interval)
            wrapped = (low > cell.truth) | (high < cell.truth)
            cell.bounds = unknown_where(np.asarray(wrapped), (low, high), value.dtype)
            cell.sure = np.array_equal(*cell.bounds)
            return
        step = step_of(value)
        slack, is_held = step and step * step_slack(node, value), index not in self.wanted

        def stored(low: Array, high: Array) -> Interval:
            low, high = (finish(node, index, end, rounded=False) for end in (low, high))
            if node.activation == "TANH":
                low, high = widened((low, high), max(16 * form.unit, 2e-5))
            if step:
                low, high = on_steps(value, low - slack), on_steps(value, high + slack)
            if step and is_held:  # a GPU holds the step's value as a float
                low, high = widened((low, high), SIGMAS * storage_error(np.maximum(-low, high), form), True)
            return low, high

        is_plain = not step and node.activation == "NONE"
        cell.bounds = (
            stored(*interval) if is_plain or has_steps_by_channel(value) else pair_in_tiles(stored, *interval)
        )

    def _swings(
        self, node: Traced, operands: list[Cell], raw: list[Array], carried: list[Interval]
    ) -> list[Array | None]:
        """How far each result moves, at most, if the jumps that are in doubt go the other way."""
        rule = node.rule
        whole = node.fact(_whole_operands)
        unsure = True in whole and any(
            is_whole and not cell.sure for is_whole, cell in zip(whole, operands, strict=True)
        )
        if rule.jumps:
            hulls = carried
        elif unsure or (rule.leeway and rule.leeway(node)):
            pairs = zip(whole, operands, strict=True)
            hulls = rule.bounds(
                node, [c.interval if is_whole else (c.truth, c.truth) for is_whole, c in pairs]
            )
        else:
            return [None] * len(raw)
        swings: list[Array | None] = []
        for index, part, (low, high) in zip(node.op.outputs, raw, hulls, strict=True):
            if is_exact(self.values[index]):
                swings.append(None)
                continue
            reach = self.form.largest if rule.stair is None else rule.stair
            swing = np.clip(
                np.nan_to_num(np.where(high - part > part - low, high, low) - part), -reach, reach
            )
            swings.append(swing if swing.any() else None)
        return swings

    def _sample(
        self,
        node: Traced,
        operands: list[Cell],
        raw: list[Array],
        errors: list[Array | None],
        swings: list[Array | None],
        cells: list[Cell],
    ) -> list[Interval]:
        """Fills in the noisy runs. Returns the bounds that they give, if the op is a source."""
        is_source, outputs = node in self.plan.sources, node.op.outputs
        # A jump without a known height is all in its swing.
        steady = node.rule.jumps and node.rule.stair is None
        dtype = np.float32 if node in self.plan.drowned or node.fact(_is_coarse) else self.noise.dtype
        if steady or not any(cell.noisy for cell in operands):
            runs: list[Runs] = [[part] for part in raw]
        else:
            runs = self.runner.results(node, operands, raw, dtype)
        biased = None
        if not steady and any(cell.biased is not None for cell in operands):
            ends = [cell.truth if cell.biased is None else cell.biased for cell in operands]
            biased = node.compute([narrowed(x, dtype) for x in ends])
        bounds = []
        for position, (index, cell) in enumerate(zip(outputs, cells, strict=True)):
            if is_exact(self.values[index]):
                continue
            truth, error, swing = raw[position], errors[position], swings[position]
            far = self._biased(node, truth, None if biased is None else biased[position], error, swing)
            observed = self._add_noise(node, index, cell, truth, runs[position], error, swing, dtype)
            if far is not None and index in self.plan.sampled:
                cell.biased = finish(node, index, far, rounded=False)
            if is_source:
                floor = (0 if error is None else np.square(error)) + self._inherited_variance(node, operands)
                gated = any(c.gated for c in operands)
                width = self.spreads * deviation(observed, floor, gated, node.rule.sums is not None)
                if cell.tipped:
                    width = width * _TIPPED_MARGIN
                if far is not None and far is not truth:
                    width = width + 2 * np.abs(_apart(far, truth))
                bounds.append((truth - width, truth + width) if width.ndim or width else (truth, truth))
            if node.rule.tips and self.narrows and not cell.tipped:
                moved = (np.abs(run - cell.truth).sum(axis=-1).max(initial=0) / 2 for run in cell.noisy)
                cell.tipped = any(share > _TIPPED_SHARE for share in moved)
        return bounds

    def _biased(
        self, node: Traced, truth: Array, moved: Array | None, error: Array | None, swing: Array | None
    ) -> Array | None:
        drifts = node in self.plan.drifting
        if moved is None and swing is None and not self.has_biased_run and not drifts:
            return None
        far = truth if moved is None else moved
        if swing is not None:
            far = far + swing
        if error is not None and (terms := self._truncated_terms(node)):
            far = self.noise.truncated_sum(far, terms)
        if error is not None and (self.form.is_half or (self.form.toward_zero and not drifts)):
            return self.noise.truncated(far)
        return self.noise.drifted(far, truth) if error is not None and drifts else far

    def _add_noise(
        self,
        node: Traced,
        index: int,
        cell: Cell,
        truth: Array,
        runs: Runs,
        error: Array | None,
        swing: Array | None,
        dtype: DTypeLike,
    ) -> Array:
        """Adds the op's own noise to `runs`, of which one may stand for all. Returns their variance."""
        noise, value, is_source = self.noise, self.values[index], node in self.plan.sources
        sway = None if swing is None else np.abs(swing) * (_JUMP_MARGIN / self.spreads)
        if len(runs) == 1 and index not in self.plan.sampled:  # what the noise would show is known
            own = sum(np.square(part) for part in (error, sway) if part is not None)
            inherited = 0.0 if runs[0] is truth else np.square(_apart(runs[0], truth))
            return np.asarray(inherited + _ESTIMATED * own)
        dither = _DITHER * step_of(value) * min(step_slack(node, value), 1) if step_of(value) else 0
        if error is None and sway is None and not dither and not is_source and len(runs) == 1:
            cell.noisy = [] if runs[0] is truth else [finish(node, index, runs[0])] * self.runs
            return np.zeros(())
        keys = noise.keys(truth) if error is not None or sway is not None or dither else truth
        amplitude = None if error is None else noise.amplitude(error, dtype)
        squares = np.zeros(truth.shape if is_source else ())
        count = self.runs if self.runner.is_small(index) else None
        if count:
            stack = np.broadcast_to(runs[0], (count, *truth.shape)) if len(runs) == 1 else np.asarray(runs)
            parts: Iterable[Array] = [stack]
        elif isinstance(runs, list) and len(runs) > 1:
            parts = (runs.pop(0) for _ in range(self.runs))  # which frees them
        else:
            parts = (runs[run % len(runs)] for run in range(self.runs))

        def moved(part: Array, by: Array) -> Array:
            drawn = noise.draw(keys, dtype, count)
            drawn *= by
            return np.asarray(np.add(drawn, part, out=drawn, casting="unsafe"))

        for part in parts:
            if amplitude is not None:
                part = moved(part, amplitude)
            if sway is not None:
                part = part + np.copysign(sway, noise.draw(keys, dtype, count))
            if is_source:
                distances = np.square(_apart(part, truth))
                squares += distances.sum(axis=0) if count else distances
            if dither:
                part = moved(part, noise.amplitude(dither, dtype))
            cell.noisy.append(finish(node, index, part))
        if count and cell.noisy:
            cell.stack = stack = cell.noisy[0]
            cell.noisy = [*stack] if truth.ndim else [stack[run, ...] for run in range(count)]
        return squares / self.runs

    def _inherited_variance(self, node: Traced, operands: list[Cell]) -> Array | float:
        """What the operands' errors would give if they were independent: too low, but steady."""
        if node.rule.sums is None:
            return 0.0
        variances: list[Array | None] = []
        for position, (index, cell) in enumerate(zip(node.operands[:2], operands, strict=False)):
            copies = cell.noisy if cell.varies else cell.noisy[:1]
            if not copies or (position and index in self.trace.constants):
                variances.append(None)
            else:
                variances.append(np.asarray(sum(np.square(run - cell.truth) for run in copies) / len(copies)))
            if len(copies) > 1 and (step := step_of(self.values[index])):
                # A kernel may miss by a step where no noisy run did, which shows in a sum of few terms.
                variances[-1] = np.maximum(variances[-1], (step / self.spreads) ** 2)  # type: ignore[arg-type]
        return node.rule.sums.variance(node, [cell.truth for cell in operands], variances)


def _is_coarse(node: Traced) -> bool:
    """Whether the op reads and writes such wide steps that its noisy runs lose nothing in float32."""
    return fits_single(node.output) and all(fits_single(node.values[i]) for i in node.operands[:2])


def _whole_operands(node: Traced) -> list[bool]:
    return [is_exact(node.values[index]) for index in node.operands]


def _open_share(node: Traced, cell: Cell) -> float:
    """The share of the op's results that may jump. Each jump is by a whole number, or more."""
    low, high = cell.interval
    if not low.size or not (node.rule.jumps or low.dtype.kind != "f"):
        return 0.0
    return float(np.mean(high - low > 0.5 if low.dtype.kind == "f" else low != high))


def _meets_pole(node: Traced, result: Array) -> bool:
    """Whether the op gives an infinity that depends on the formula that a kernel uses."""
    return node.fact(_has_poles) and bool(np.isinf(result).any())


def _has_poles(node: Traced) -> bool:
    return bool(node.definition.traits & Trait.UNDEFINED_AT_ZERO or node.rule.sums or node.rule.opaque)


def _apart(x: Array, truth: Array) -> Array:
    """Their difference, which is zero where both are the same infinity."""
    distance = np.asarray(x - truth)
    return distance if math.isfinite(distance.sum()) else np.where(x == truth, 0, distance)


def _fits(x: Array, form: FloatFormat) -> bool:
    """Whether the format holds each number exactly, and as a normal one."""
    kind = np.float16 if form.is_half else np.float32
    for part in (x.flat[:8], x):  # most tensors show at once that they don't
        if not np.array_equal(part.astype(kind), part):
            return False
    return not np.any((x != 0) & (np.abs(x) < form.smallest))
