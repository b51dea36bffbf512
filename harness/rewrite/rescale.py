"""Holds each tensor that is too large for fp16 divided by a power of two, which rounds nothing."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Op, Value, ops
from ...lowlevel.model.edit import Node
from ...lowlevel.model.graph import Array
from ...lowlevel.model.ops import Role, Trait
from ..reference.formats import FORMATS
from .patch import Patch
from .rule import Rewrite
from .search import Search
from .troubles import Step, Trouble

FP16_END = FORMATS["fp16"].largest
_ROOMY = 4096.0  # a scaled tensor's peak, which leaves room for inputs 16 times as loud as the samples
_FAR = 1e4  # where a saturating function has long stopped moving
_LARGEST_STEP = 14  # fp16 holds 2 to this power, and its reciprocal
RESCALE = Rewrite("rescale", "Tensors that are too large for fp16 are held divided by a power of two.")

_SUMS = ("SUM", "MEAN", "AVERAGE_POOL_2D")
# f(s × x) = s × f(x), where all the data has the same s.
_PROPORTIONAL = (
    *_SUMS,
    "ADD",
    "SUB",
    "RELU",
    "LEAKY_RELU",
    "ABS",
    "NEG",
    "CUMSUM",
    "RESIZE_BILINEAR",
    "TOPK_V2",
)
_BLIND = ("ARG_MAX", "ARG_MIN", "SIGN")  # f(s × x) = f(x)


def finite_peak(numbers: Array) -> float:
    return float(np.abs(numbers).max(initial=0, where=np.isfinite(numbers)))


@dataclass(frozen=True)
class Peaks:
    """The largest finite size in each tensor. `named` are the ops in which the reference saw an overflow."""

    sizes: Mapping[Value, float]
    named: Collection[Op] = ()

    def of(self, value: Value) -> float:
        if value.data is not None and value.dtype == "float32" and value.sparsity is None:
            return finite_peak(value.data)
        return self.sizes.get(value, 0.0)

    def inside(self, node: Node) -> float:
        """The largest number that the op makes, counting a sum before it is divided."""
        peak = max(map(self.of, node.outputs), default=0.0)
        if node.name in _SUMS:
            count = (
                math.prod(node.site.window.size)
                if node.site.definition.window
                else node.operands[0].size / max(node.outputs[0].size, 1)
            )
            partial = self.of(node.operands[0]) if node.op in self.named else peak * (node.name != "SUM")
            return max(peak, partial * count)
        return max(peak, 4 * FP16_END) if node.op in self.named else peak

    def outgrows(self, node: Node) -> bool:
        return self.inside(node) > FP16_END / 2 and node.outputs[0].dtype == "float32"


def rescale(search: Search, peaks: Peaks, trouble: Trouble) -> None:
    """A scaled tensor is always multiplied back too. That op goes again if nothing reads its result."""
    held: dict[Value, tuple[Value, int]] = {}
    nodes: list[Node] = []
    made: list[Node] = []
    for node in search.edit.nodes:
        form = [node]
        is_large = peaks.outgrows(node) or any(x in held or peaks.of(x) > FP16_END for x in node.operands)
        is_done = (
            any(step.rewrite is RESCALE for step in search.trails.get(node.op, ())) and node.name == "MUL"
        )
        if (
            is_large
            and not is_done
            and node.op not in search.scope.on_cpu
            and not search.scope.unpackers(node.outputs[0])
        ):
            scaler = _Scaler(Patch(node, search.scope), peaks, held)
            try:
                form = scaler.form()
                held.update(scaler.results)
                made += form
            except UnsupportedError:
                pass
        nodes += form
    if made:
        search.edit.nodes = nodes
        origins = tuple(sorted({index for node in made for index in node.origins}))
        search.record(Step(RESCALE, trouble, origins), made)
        search.tidy()


def _power_for(peak: float) -> int:
    return math.ceil(math.log2(peak / _ROOMY)) if peak > FP16_END / 2 else 0


class _Scaler:
    """Rewrites one op. A tensor with the power p holds its numbers divided by 2 to the p."""

    def __init__(self, edit: Patch, peaks: Peaks, held: Mapping[Value, tuple[Value, int]]) -> None:
        self._edit, self._node, self._peaks, self._held = edit, edit.node, peaks, held
        self._wanted = _power_for(peaks.inside(edit.node))
        self._roles = [role for _, role in edit.site.definition.operands(edit.site.op)]
        self.results: dict[Value, tuple[Value, int]] = {}

    def form(self) -> list[Node]:
        edit, node = self._edit, self._node
        edit.require(edit.site.data.dtype == "float32", "it doesn't work on floats")
        results, power = self._computed()
        if node.op.activation not in ("NONE", "RELU"):
            results, power = [edit.activated(self._saturated(results[0], power))], 0
        for y, scaled in zip(node.outputs, results, strict=True):
            own = power if y.dtype == "float32" else 0
            if _power_for(self._peaks.of(y)):
                self.results[y] = scaled, own
            edit.outputs.append(self._times(scaled, own))
        edit.require(not self.results or power > 0, "its result can't be scaled")
        return edit.in_place_of(node)

    def _computed(self) -> tuple[list[Value], int]:
        node, edit = self._node, self._edit
        name, x = node.name, edit.site.data
        if (
            name in _PROPORTIONAL
            or ops.has(node.op, Trait.MOVES | Trait.PICKS | Trait.COMPARES)
            or name in _BLIND
        ):
            data = [
                each
                for each, role in zip(node.inputs, self._roles, strict=True)
                if each and role is Role.DATA
            ]
            power = max(self._wanted, *map(self._least_power, data))
            return self._again(dict.fromkeys(data, power)), 0 if name in _BLIND else power
        if name in ("SQUARE", "SQUARED_DIFFERENCE") or (name == "MUL" and len(set(node.operands)) == 1):
            power = max(-(-self._wanted // 2), *map(self._least_power, node.operands))
            return self._again(dict.fromkeys(node.operands, power)), 2 * power
        if name in ("MUL", "DIV") or edit.site.having(Role.WEIGHTS):
            return self._product()
        if name in ("SQRT", "RSQRT"):
            half = -(-self._least_power(x) // 2)
            return self._again({x: 2 * half}), half if name == "SQRT" else -half
        power = self._least_power(x)
        scaled = self._at(x, power)
        if name == "LOG":
            return [edit.op("ADD", edit.again(scaled), power * math.log(2))], 0
        if name == "SOFTMAX":
            scaled = edit.op("SUB", scaled, edit.op("REDUCE_MAX", scaled, [x.rank - 1], keep_dims=True))
        edit.require(
            name in ("SOFTMAX", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1") or ops.has(node.op, Trait.SATURATES),
            "it isn't proportional",
        )
        return [edit.again(self._saturated(scaled, power))], 0

    def _product(self) -> tuple[list[Value], int]:
        """What is still too large after the operands' own powers goes into a constant, if there is one."""
        edit, node = self._edit, self._node
        edit.require(not edit.site.having(Role.STATE), "it is recurrent")
        first, second = edit.site.data, edit.site.operand(1)
        edit.require(first is not second, "it has one operand twice")
        powers = {first: self._least_power(first), second: self._least_power(second)}
        total = powers[first] + (-powers[second] if node.name == "DIV" else powers[second])
        is_stored = node.name != "DIV" and second.dtype == "float32" and edit.scope.is_constant(second)
        if total < self._wanted and self._wanted:
            small = (
                is_stored and self._peaks.of(edit.scope.stored(second)) / 2 ** (self._wanted - total) < 2**-6
            )
            powers[second if is_stored and not small else first] += self._wanted - total
            total = self._wanted
        biases = (edit.site.values[index] for index in edit.site.having(Role.BIAS))
        return self._again(powers | dict.fromkeys(biases, total)), total

    def _again(self, powers: Mapping[Value, int]) -> list[Value]:
        scaled = {x: self._at(x, power) for x, power in powers.items()}
        keeps = self._node.op.activation in ("NONE", "RELU")
        options = {} if keeps else {"fused_activation_function": "NONE"}
        return self._edit.all_again(*(x and scaled.get(x, x) for x in self._node.inputs), **options)

    def _least_power(self, x: Value) -> int:
        return self._held[x][1] if x in self._held else _power_for(self._peaks.of(x))

    def _at(self, x: Value, power: int) -> Value:
        scaled, own = self._held.get(x, (x, 0))
        return self._times(scaled, own - power)

    def _times(self, x: Value, power: int) -> Value:
        edit = self._edit
        if power and edit.scope.is_constant(x):
            return edit.constant(edit.numbers(x) * 2.0**power)
        while power:
            step = max(min(power, _LARGEST_STEP), -_LARGEST_STEP)
            x, power = edit.op("MUL", x, 2.0**step), power - step
        return x

    def _saturated(self, scaled: Value, power: int) -> Value:
        return self._times(self._edit.clamp(scaled, -_FAR / 2**power, _FAR / 2**power), power)
