"""One self-contained page, with no script and no request. The charts are laid out here as plain numbers."""

from __future__ import annotations

import math
from collections import Counter
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup
from msgspec import structs

from ..result import Layer, Report, Result
from ..status import FAILURES, Status
from ..text import number, printable
from . import overview, wording
from .matrix import KINDS, MARKS, failure_groups, is_case, kind, support_matrix

_MOST_DETAILS = 300  # a sweep of a broken driver would otherwise make a page of many megabytes
_MOST_CHIPS = 2000
_OP_STATES = {
    "delegated": "delegated",
    "changed": "written by fix",
    "cpu": "on the CPU",
    "refused": "refused",
    "unproved": "unproved",
    "fault": "at fault",
    "unknown": "not run",
}
PLOT_WIDTH, PLOT_HEIGHT = 760, 220


def html(report: Report) -> str:
    templates = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    templates.filters.update(number=number, kind=kind)
    results = report.results
    grid: dict[str, dict[str, Any]] = {}
    for result in results:
        if not is_case(result):
            grid.setdefault(result.label, {})[result.column] = result
    detailed = [r for r in results if r.status in FAILURES or (r.ops is None and (r.outputs or r.reason))]
    detailed.sort(key=lambda result: result.status not in FAILURES)
    return templates.from_string(
        resources.files(__package__).joinpath("report.html").read_text("utf-8")
    ).render(
        report=report,
        kinds=KINDS,
        marks=MARKS,
        failures=FAILURES,
        grid=grid,
        grid_backends=list(dict.fromkeys(backend for row in grid.values() for backend in row)),
        matrix=support_matrix(results),
        groups=failure_groups(results),
        refusals=Counter(
            (r.column, r.reason) for r in results if is_case(r) and r.status == Status.UNSUPPORTED
        ),
        details=detailed[:_MOST_DETAILS],
        omitted=max(len(detailed) - _MOST_DETAILS, 0),
        anchors={(result.label, result.column): i for i, result in enumerate(detailed[:_MOST_DETAILS])},
        environment=_flattened(report.environment),
        wording=wording,
        qualifiers=overview.qualifiers,
        op_chips=_op_chips,
        op_states=_OP_STATES,
        bars=_bars,
        shade=_shade,
        layer_plot=_layer_plot,
    )


def _flattened(value: Any, prefix: str = "") -> list[tuple[str, Any]]:
    if not isinstance(value, dict):
        return [(prefix, value)]
    return [row for key, item in value.items() for row in _flattened(item, f"{prefix} {key}".strip())]


def _op_chips(result: Result) -> list[dict[str, Any]]:
    """Each op of the main graph, with the most telling thing that is known of it."""
    if 0 < result.delegated_ops < result.total_ops and not result.fallback.cpu_ops:
        return []  # the backend doesn't say which ops it took
    marks = {op.index: ("changed", op.rule) for op in result.changed_ops or ()}
    marks |= {op.index: ("cpu", op.why) for op in result.fallback.cpu_ops if not op.subgraph}
    marks |= {op.index: ("refused", op.why) for op in result.refused_ops or ()}
    for op in result.unproved_ops or ():
        marks[op.index] = "unproved", wording.UNPROVED[op.cause].format("it")
    if result.culprit and result.status in FAILURES:
        marks |= dict.fromkeys(result.culprit.ops, ("fault", ""))
    usual = "delegated" if result.delegated_ops else "unknown", ""
    if not marks and not result.delegated_ops:
        return []
    return [
        dict(zip(("index", "op", "state", "why"), (index, op, *marks.get(index, usual)), strict=True))
        for index, op in enumerate((result.graph or [])[:_MOST_CHIPS])
    ]


def _bars(histogram: dict[str, Any]) -> list[dict[str, Any]]:
    """Heights are logarithmic, so that one wrong element shows beside a million right ones."""
    tallest = math.log1p(max(histogram["counts"])) or 1
    return [
        {
            "edge": f"{edge:g}",
            "count": count,
            "height": round(80 * math.log1p(count) / tallest, 1),
            "wrong": edge >= 1,
        }
        for edge, count in zip(histogram["edges"], histogram["counts"], strict=True)
    ]


def _shade(ratio: float) -> float:
    """The opacity of a wrong cell: faint just past the allowance, solid from 10,000 times it."""
    return round(0.35 + 0.65 * min(math.log10(ratio) / 4, 1), 2)


def _layer_plot(layers: list[Layer]) -> dict[str, Any]:
    """Each op's error and allowance on a logarithmic axis. An error that isn't finite sits at the top."""
    layers = [layer for layer in layers if layer.allowance is not None]
    sizes = [
        size for layer in layers for size in (layer.error, layer.allowance) if size and math.isfinite(size)
    ]
    low = math.floor(math.log10(min(sizes, default=1)))
    high = math.floor(math.log10(max(sizes, default=1))) + 1

    def height(size: float | None) -> float:
        exponent = high if size is None or not math.isfinite(size) else math.log10(size) if size else low
        return round(PLOT_HEIGHT * (high - exponent) / (high - low), 1)

    points = [
        {
            **structs.asdict(layer),
            "x": round(PLOT_WIDTH * (position + 0.5) / len(layers), 1),
            "y": height(layer.error),
            "limit": height(layer.allowance),
            "wrong": layer.error is None or not layer.error <= (layer.allowance or 0),
        }
        for position, layer in enumerate(layers)
    ]
    ticks = [
        (f"1e{exponent}", height(10.0**exponent)) for exponent in range(low, high + 1, (high - low) // 8 + 1)
    ]
    return {"points": points, "ticks": ticks, "width": PLOT_WIDTH, "height": PLOT_HEIGHT}
