"""How far honest rounding can move a trace's results, for one input and precision.

The trace runs in float64 beside a few copies that get each op's own error added at random. Their spread
bounds the last op that adds many terms. From there on, bounds are carried exactly, so that an output
behind a saturating op is in effect judged before it. An op that jumps is treated as an output is: its
operands get bounds, and the hull of its outcomes goes on as bounds, or as noise in the copies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from ...lowlevel.model.graph import Array
from ...lowlevel.model.ops import Role, Trait
from .cell import Cell
from .formats import FORMATS, FloatFormat, format_of
from .intervals import corners, rising, unknown_where, widened
from .matrix import Matrix, as_operand
from .numbers import has_steps_by_channel, is_exact, is_finite, step_of
from .ops.products import int32_sum_steps
from .overflow import Overflow, spoiled_results
from .plan import Needs, plan_for
from .rounding import (
    PER_LIMIT,
    SIGMAS,
    dequantizing_limit,
    exact,
    rounded,
    step_slack,
    storage_error,
    table_error,
)
from .rule import Interval, Traced
from .sampling import Sampler
from .spoiling import first_overflow, spoil, spoil_wrapped
from .storing import finish, on_steps, within_range
from .strips import has_strips, in_strips
from .tiles import FEW, pair_in_tiles
from .trace import Caveat, FloatType, Trace
from .widening import around, as_held, with_own_error

# Is told each value and its truth, as that is computed.
Watch: TypeAlias = Callable[[int, Array], object]
# By value, what gives its numbers. The simulation empties it.
LazyInputs: TypeAlias = dict[int, Callable[[], Array]]
# Is told after each op how many there are in all.
Tick: TypeAlias = Callable[[int], object]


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
    trace: Trace,
    inputs: LazyInputs,
    precision: str,
    wanted: Sequence[int],
    watch: Watch = lambda index, truth: None,
    tick: Tick = lambda total: None,
    kind: FloatType = np.float64,
) -> list[Bounds]:
    """`kind` is the type of the truth and its bounds."""
    plan = plan_for(trace, wanted, FORMATS[precision])
    with np.errstate(all="ignore"):
        return _Simulation(trace, precision, plan, kind).run(inputs, watch, tick)


class _Simulation:
    def __init__(self, trace: Trace, precision: str, plan: Needs, kind: FloatType) -> None:
        self.trace, self.precision, self.wanted, self.kind = trace, precision, plan.wanted, kind
        self.values, self.form, self.plan = trace.values, FORMATS[precision], plan
        self.nodes, self.sampler = plan.nodes, Sampler(trace, plan, precision)
        self.noise, self.runs = self.sampler.noise, self.sampler.runs

    def run(self, inputs: LazyInputs, watch: Watch, tick: Tick) -> list[Bounds]:
        cells: dict[int, Cell] = {}

        def take(indices: Iterable[int]) -> None:
            """Each input only when it is needed: in float64, a decoder's whole cache is large."""
            for index in indices:
                if (numbers := inputs.pop(index, None)) is not None:
                    cells[index] = self._enter(index, numbers())
                    watch(index, cells[index].truth)

        small: dict[int, Cell] = {}  # constants that are read again, as in each step of a recurrence
        readers = dict(self.plan.readers)

        def read(index: int) -> Cell:
            if (cell := cells.get(index) or small.get(index)) is None:
                cell = self._enter(index, self.trace.constant(index, self.kind))
                if cell.truth.size <= FEW and readers.get(index, 0) > 2:
                    small[index] = cell
            return cell

        def constant(node: Traced, position: int) -> Cell:
            matrix = self.trace.matrix(node, position) if node.rule.sums else None
            return read(node.operands[position]) if matrix is None else self._enter_matrix(matrix)

        wanted = set(self.wanted)
        for node in self.nodes:
            if inputs:
                take(node.operands)
            results = (node.fact(self.trace.looks_up) and self._looked_up(node, cells)) or self._apply(
                node, [cells.get(index) or constant(node, at) for at, index in enumerate(node.operands)]
            )
            for index, cell in zip(node.op.outputs, results, strict=True):
                cells[index] = cell
                watch(index, cell.truth)
            for index in node.operands:
                readers[index] -= 1
            for index in node.operands + node.op.outputs:
                if not readers.get(index) and index not in wanted:
                    cells.pop(index, None)
                elif not readers.get(index) and index in cells:  # only its bounds are wanted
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
        truth = np.asarray(truth, self.kind)
        cell, held = Cell(truth, sure=False if step_of(value) else None), truth
        if form.is_half:
            # Beyond the range it stays about as it is, since the errors of later ops are relative to that.
            held = self.noise.held(truth)
            if index in self.plan.sampled:
                cell.noisy, cell.biased = [held] * self.runs, self.noise.held_low(truth)
        if index in self.plan.bounded:
            cell.bounds = as_held(value, truth, held, form)
            if value.dtype == "float32" and not form.is_half and index in self.trace.inputs:
                cell.sure = cell.bounds is None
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
        if is_exact(node.output) or step_of(node.output):
            return None
        if not all(
            index in constants or (cells[index].sure and not cells[index].overflow) for index in node.operands
        ):
            return None
        held = {index: cells[index].truth for index in node.operands if index not in constants}
        [rows] = node.compute(self.trace.operands(node, held, self.kind))
        cell = self._enter(node.op.outputs[0], rows, node.operands[0])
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

    def _apply(self, node: Traced, operands: list[Cell]) -> list[Cell]:
        if not node.fact(has_strips):
            return self._step(node, operands)
        rewind = self.noise.mark()

        def step(strip: Traced, cells: list[Cell]) -> Cell:
            rewind()  # equal numbers get equal noise in all strips
            [cell] = self._step(strip, cells)
            return cell if node.op.outputs[0] in self.plan.sampled else replace(cell, noisy=[], biased=None)

        return [in_strips(node, operands, step)]

    def _step(self, node: Traced, operands: list[Cell]) -> list[Cell]:
        truths, outputs = [cell.truth for cell in operands], node.op.outputs
        raw = [
            part if is_exact(self.values[index]) else np.asarray(part, self.kind)
            for index, part in zip(outputs, node.compute(truths), strict=True)
        ]
        cells = [Cell(finish(node, index, part)) for index, part in zip(outputs, raw, strict=True)]
        gated, simulated = node.activation != "NONE" or node.rule.gates, node in self.plan.sources
        at_pole = tipped = spoiled = False
        for c in operands:
            gated, simulated, at_pole = gated or c.gated, simulated or c.simulated, at_pole or c.at_pole
            tipped, spoiled = tipped or c.tipped, spoiled or c.overflow is not None
        for cell in cells:
            cell.gated, cell.simulated, cell.tipped = gated, simulated, tipped
            cell.at_pole = at_pole or _meets_pole(node, cell.truth)
        if spoiled and (overflow := first_overflow(node, operands)):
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
        bounds = self._carry(node, operands, raw, errors) if node in self.plan.carriers else []
        if node in self.plan.noisy:
            bounds = self.sampler.sample(node, operands, raw, errors, bounds, cells) or bounds
        for index, cell, part, interval in zip(outputs, cells, raw, bounds, strict=False):
            self._bound(node, index, cell, part, interval)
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
        if error is not None and self.form.toward_zero:
            error = error * self.sampler.truncation_factor(node)
        if error is not None and node.rule.tabulated and node.output.dtype == "int16":
            error = error + table_error(node, truths)
        if error is not None and not is_finite(error):
            error = np.where(np.isfinite(error), error, 0)
        return error

    def _carry(
        self, node: Traced, operands: list[Cell], raw: list[Array], errors: list[Array | None]
    ) -> list[Interval]:
        intervals = [cell.interval for cell in operands]
        is_point = node.rule.bounds in (rising, corners) and not any(cell.bounds for cell in operands)
        is_elementwise = node.definition.traits & Trait.ELEMENTWISE
        bounds = [(part, part) for part in raw] if is_point else node.rule.bounds(node, intervals)
        for position, (index, error) in enumerate(zip(node.op.outputs, errors, strict=True)):
            value = self.values[index]
            if error is not None and is_point and is_elementwise:
                bounds[position] = pair_in_tiles(partial(around, node.rule.keeps_sign), raw[position], error)
            elif error is not None:
                with_error = partial(with_own_error, self._format(index), node.rule.keeps_sign)
                bounds[position] = pair_in_tiles(with_error, *bounds[position], error)
            elif is_exact(value) and is_elementwise:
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

    def _bound(self, node: Traced, index: int, cell: Cell, raw: Array, interval: Interval) -> None:
        value, form = self.values[index], self._format(index)
        if is_exact(value):
            low, high = (finish(node, index, end) for end in interval)
            wrapped = (low > cell.truth) | (high < cell.truth)
            cell.bounds = unknown_where(np.asarray(wrapped), (low, high), value.dtype)
            cell.sure = np.array_equal(*cell.bounds)
            return
        step = step_of(value)
        slack, is_held = step and step * step_slack(node, value), index not in self.wanted

        is_uniform = not has_steps_by_channel(value)

        def stored(low: Array, high: Array) -> Interval:
            if not is_point:
                low, high = (finish(node, index, end, rounded=False) for end in (low, high))
            if node.activation == "TANH":
                low, high = widened((low, high), max(16 * form.unit, 2e-5))
            if is_point:  # it is on a step already
                low, high = (
                    (within_range(value, end) for end in (low - slack, high + slack))
                    if slack
                    else (low, high)
                )
            elif step:
                low, high = on_steps(value, low - slack), on_steps(value, high + slack)
            if step and is_held:  # a GPU holds the step's value as a float
                low, high = widened((low, high), SIGMAS * storage_error(np.maximum(-low, high), form), True)
            return low, high

        if (
            is_point := bool(step)
            and is_uniform
            and interval[0] is raw is interval[1]
            and node.activation != "TANH"
        ):
            interval = cell.truth, cell.truth
        is_plain = not step and node.activation == "NONE"
        cell.bounds = pair_in_tiles(stored, *interval) if is_uniform and not is_plain else stored(*interval)


def _open_share(node: Traced, cell: Cell) -> float:
    """The share of the op's results that may jump. Each jump is by a whole number, or more."""
    low, high = cell.interval
    if not low.size or not (node.rule.jumps or low.dtype.kind != "f"):
        return 0.0
    return float(np.mean(high - low > 0.5 if low.dtype.kind == "f" else low != high))


def _meets_pole(node: Traced, result: Array) -> bool:
    """Whether the op gives an infinity that depends on the formula that a kernel uses."""
    return node.fact(_has_poles) and not is_finite(result) and bool(np.isinf(result).any())


def _has_poles(node: Traced) -> bool:
    return bool(node.definition.traits & Trait.UNDEFINED_AT_ZERO or node.rule.sums or node.rule.opaque)


def _fits(x: Array, form: FloatFormat) -> bool:
    """Whether the format holds each number exactly, and as a normal one."""
    kind = np.float16 if form.is_half else np.float32
    for part in (x.flat[:8], x):  # most tensors show at once that they don't
        if not np.array_equal(part.astype(kind), part):
            return False
    return not np.any((x != 0) & (np.abs(x) < form.smallest))
