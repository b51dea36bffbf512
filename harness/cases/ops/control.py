"""Calls, loops and resource variables."""

from __future__ import annotations

from ....lowlevel.model import Value
from ..draft import Draft, Wire
from ..generator import generates
from ..number_types import FLOAT

_UP_TO_4 = range(1, 5)


def _bent(d: Draft, x: Wire) -> list[Wire]:
    return [d.op("TANH", d.op("MUL", x, d.weights(x.shape[-1])))]


@generates("IF", types=(FLOAT,), ranks=_UP_TO_4)
def branch(d: Draft, op: str, x: Wire) -> Wire:
    first = d.op("SLICE", d.op("RESHAPE", x, [-1]), [0], [1])
    branches = {f"{key}_subgraph_index": d.callee([x], _bent) for key in ("then", "else")}
    return d.op(op, d.op("GREATER", first, [0.0]), x, outputs=[d.like(x.shape)], **branches)


@generates("STABLEHLO_CASE", types=(FLOAT,), ranks=_UP_TO_4)
def case(d: Draft, op: str, x: Wire) -> Wire:
    """TFLite hands its branches no operands."""
    branches = [
        d.callee([], lambda inner: _bent(inner, inner.constant(inner.weights(*x.shape)))) for _ in range(3)
    ]
    chosen = d.op(
        op, d.input((), (-1, 4), "int32"), outputs=[d.like(x.shape)], branch_subgraph_indices=branches
    )
    return d.op("ADD", x, chosen)


@generates("WHILE", types=(FLOAT,), ranks=_UP_TO_4)
def loop(d: Draft, op: str, x: Wire) -> Wire:
    count, turns = d.source((), (0, 3), d.chance(), "int32"), d.between(3, 5)
    test = d.callee([x, count], lambda inner, _, i: [inner.op("LESS", i, turns)])
    body = d.callee(
        [x, count], lambda inner, y, i: [inner.op("ADD", y, *_bent(inner, y)), inner.op("ADD", i, 1)]
    )
    results = [d.like(x.shape), Value("turns", (), "int32")]
    return d.op(
        "NEG", d.op(op, x, count, outputs=results, cond_subgraph_index=test, body_subgraph_index=body)
    )


@generates("STABLEHLO_COMPOSITE", types=(FLOAT,), ranks=_UP_TO_4)
def composite(d: Draft, op: str, x: Wire) -> Wire:
    return d.composite("liteprobe.bent", [x], d.like(x.shape), _bent)


@generates("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", types=(FLOAT,), ranks=_UP_TO_4)
def variable(d: Draft, op: str, x: Wire) -> Wire:
    """A running blend of the operand."""
    name = f"blend{x.index}-{len(d.callees)}"

    def initialize(inner: Draft) -> list[Wire]:
        inner.op("ASSIGN_VARIABLE", inner.op("VAR_HANDLE", shared_name=name), inner.weights(*x.shape))
        return []

    d.op("CALL_ONCE", init_subgraph_index=d.callee([], initialize))
    handle = d.op("VAR_HANDLE", shared_name=name)
    before = d.op("READ_VARIABLE", handle, outputs=[d.like(x.shape)])
    blend = d.op("ADD", x, d.op("MUL", before, [-0.5]))
    d.op("ASSIGN_VARIABLE", handle, blend)
    return d.op("SUB", blend, before)
