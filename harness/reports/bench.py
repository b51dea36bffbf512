"""A benchmark report for people."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.table import Table

from ..result import Report, Result, Timing
from ..status import Status
from .terminal import indented, make_table, plain, show_ending, status_text


def show_bench(console: Console, report: Report) -> None:
    said: set[tuple[str, str | None]] = set()
    for label, group in groupby(report.results, lambda result: result.label):
        results = list(group)
        console.print(plain(label, "bold"), soft_wrap=True)
        console.print(_timings(results))
        for result in results:
            device = result.device and f"{result.device}, {result.precision}"
            news = [words for words in (device, *result.notes) if (result.column, words) not in said]
            said.update((result.column, words) for words in news)
            if not (about := "; ".join(filter(None, (result.reason, *news)))):
                continue
            indented(console, plain(f"{result.column}: {about}", "" if result.reason else "dim"))
        for result in results:
            if result.timing and result.timing.profile is not None:
                console.print("", _profile(result.timing.profile, result.column))
        console.print()
    console.print(
        plain("Times are in ms. host: array in, arrays out. resident: inputs and outputs on the GPU.", "dim")
    )
    for line in speed_ups(report.results):
        console.print(plain(line), soft_wrap=True)
    show_ending(console, report)


def speed_ups(results: Sequence[Result]) -> list[str]:
    """Each backend against the first, over the models that both pass."""
    medians: dict[str, dict[str, float]] = {}
    for result in results:
        if result.status == Status.PASS and result.timing and result.timing.median_ms:
            medians.setdefault(result.column, {})[result.label] = result.timing.median_ms
    order = [backend for backend in dict.fromkeys(result.column for result in results) if backend in medians]
    lines = []
    for backend in order[1:]:
        base = medians[order[0]]
        if ratios := [base[label] / median for label, median in medians[backend].items() if label in base]:
            over = f" (geometric mean of {len(ratios)} models)" if len(ratios) > 1 else ""
            lines.append(f"{backend} is {statistics.geometric_mean(ratios):.2f}x as fast as {order[0]}{over}")
    return lines


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _timings(results: Sequence[Result]) -> Table:
    figures = ("ops", "cold", "warm", "host", "p90", "p99", "resident", "p90", "p99", "runs", "MB")
    table = make_table("backend", "parity", *figures, right=figures)
    for result in results:
        timing = result.timing or Timing(None)
        values = [timing.cold_start_ms, timing.warm_start_ms]
        for route in (timing.host_ms, timing.resident_ms):
            values += (route.median, route.p90, route.p99) if route else (None,) * 3
        values += timing.host_ms.runs if timing.host_ms else None, timing.peak_memory_mb
        style = "dim strike" if timing.host_ms and timing.median_ms is None else ""
        cells = (plain(_figure(value), style) for value in values)
        ops = f"{result.delegated_ops}/{result.total_ops}"
        table.add_row(plain(result.column), status_text(result.status), ops, *cells)
    return table


def _profile(launches: Sequence[dict[str, Any]], column: str) -> Table:
    total = sum(launch["ms"] for launch in launches)
    table = make_table("#", "kernel", "ms", "share", right=("#", "ms", "share"))
    for number, launch in enumerate(launches):
        table.add_row(
            str(number), plain(launch["kernel"]), _figure(launch["ms"]), f"{launch['ms'] / (total or 1):.1%}"
        )
    table.add_row("", plain(f"{len(launches)} launches on {column}", "bold"), _figure(total), "")
    return table
