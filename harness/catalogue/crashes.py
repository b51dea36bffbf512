"""Ops that a backend takes, and dies of. Where several entries fit, the first is named."""

from __future__ import annotations

from ...lowlevel.model.constants import is_constant
from ...lowlevel.model.ops import Role
from .entry import GL, GPUS, LITERT, Kind, Section
from .suspect import Suspect

crash = Section(Kind.CRASH)
_BROADCASTING = ("SUB", "DIV", "MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD")


@crash("broadcast-abort", GL, "SUB/1x4x6x5-1x4x6x1", *_BROADCASTING, rewrite="expand-operands")
def _(s: Suspect) -> object:
    """Most broadcasts between two run-time operands abort."""
    return not s.is_constant(0) and not s.is_constant(1) and s.shape(0) != s.shape(1)


@crash("prelu-run-time-alpha", GL, "PRELU/1x5x6x3-1x1x3", "PRELU", rewrite="leaky-relu-from-halves")
def _(s: Suspect) -> object:
    """An alpha that arrives at run time crashes."""
    return not s.is_constant(1)


@crash("lstm-abort", GL, "LSTM/float/rank2", "LSTM", rewrite="unroll-recurrence")
def _(s: Suspect) -> object:
    """It aborts, where it isn't refused."""
    return True


@crash("one-hot-scalar", GL, "ONE_HOT/int32/rank0", "ONE_HOT")
def _(s: Suspect) -> object:
    """A scalar index crashes."""
    return not s.shape()


@crash("mean-overrun", GL, "MEAN/1x32x32x8-axes1.2-keep", "MEAN", rewrite="reduce-by-pooling")
def _(s: Suspect) -> object:
    """On sides up to 64 the shader writes past its shared memory, which corrupts the heap on Mesa 25."""
    return s.is_tiled_mean() and max(s.shape()[1:3]) <= 64


@crash("pad-value-int32", LITERT, "PADV2/int32/rank4", "PADV2", rewrite="pad-by-concatenation")
def _(s: Suspect) -> object:
    """int32 crashes."""
    return s.computes_in("int32")


@crash(
    "constant-update",
    LITERT,
    "DYNAMIC_UPDATE_SLICE/float/rank1",
    "DYNAMIC_UPDATE_SLICE",
    rewrite="update-by-selecting",
)
def _(s: Suspect) -> object:
    """A constant update aborts."""
    return s.is_constant(1)


@crash("run-time-bias", GPUS, "run-time-bias/float/conv", rewrite="bias-by-adding")
def _(s: Suspect) -> object:
    """A bias that arrives at run time crashes."""
    return any(not is_constant(s.graph, index) for index in s.site.having(Role.BIAS))


@crash(
    "operand-twice",
    LITERT,
    "operand-twice/float/pack",
    "SELECT",
    "SELECT_V2",
    "PACK",
    "DYNAMIC_UPDATE_SLICE",
    rewrite="distinct-operands",
)
def _(s: Suspect) -> object:
    """One tensor as two operands ends the process."""
    return len(set(s.op.inputs)) < len(s.op.inputs)


@crash("int16-constant", LITERT, "rotary/int16/8-wide", rewrite="in-floats")
def _(s: Suspect) -> object:
    """A constant int16 operand aborts."""
    return s.computes_in("int16") and s.has_constant_data()
