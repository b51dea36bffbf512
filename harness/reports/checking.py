"""`check`'s report for the terminal: what went wrong, each caveat once, and a matrix of all results."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import groupby

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from ...bindings.system import join_command
from ...lowlevel.words import shortened
from ..backends import Backend
from ..device.runtimes import names_litert
from ..result import EXPECTED, Report, Result
from ..status import FAILURES, WRONG_NUMBERS, Blame, Status
from ..text import number
from ..verdict.output import OutputResult
from . import overview, wording
from .terminal import indented, make_table, plain, show_ending, show_fallback, show_upgrades, status_text
from .wording import proof

_MOST_FILES, _MOST_OUTPUTS = 3, 5  # without -v


def show_report(
    console: Console,
    report: Report,
    verbose: bool = False,
    streamed: bool = False,
    data_flags: Sequence[str] = (),
) -> None:
    """If the results were `streamed`, only failures repeat their reason. `data_flags` are for `fix`."""
    results, names = report.results, overview.short_names(report.results)
    too_weak = set(map(id, report.too_weak))

    def is_detailed(result: Result) -> bool:
        if verbose or result.status in FAILURES or id(result) in too_weak:
            return result.status != Status.UNAVAILABLE
        return not streamed and result.status not in (Status.PASS, Status.UNAVAILABLE)

    caveats: dict[str, list[Result]] = {}
    for result in results:
        reason = [] if streamed or is_detailed(result) else [result.reason]
        for caveat in filter(None, (*reason, *wording.caveats(result))):
            caveats.setdefault(caveat, []).append(result)
    general = {
        caveat: about
        for caveat, about in caveats.items()
        if len({result.label for result in about}) > 1 or not all(map(is_detailed, about))
    }
    if streamed and results:
        console.print()
    for label, group in groupby(results, lambda result: result.label):
        of_model = list(group)
        detailed = list(filter(is_detailed, of_model))
        # With one model there is room to say why ops are on the CPU.
        partial = [r for r in of_model if r.fallback.cpu_ops and (verbose or len(names) == 1)]
        if detailed or partial or _is_on_users_data(of_model):
            console.print(plain(label, "bold"), soft_wrap=True)
            if verbose:
                console.print(_results_table(of_model))
            _show_details(console, detailed, set(general), verbose)
            for result in partial:
                show_fallback(console, result, verbose)
            _show_agreement(console, of_model, verbose)
            console.print()
    for caveat, about in general.items():
        words = ": ".join(filter(None, (overview.subjects(about, results, names), caveat)))
        console.print(plain(words, "dim"), soft_wrap=True)
    _show_devices(console, results)
    _show_hints(console, results, verbose)
    if results:
        console.print("", _matrix(results, names))
    show_upgrades(console, report)
    if advice := _fix_command(results, data_flags):
        console.print(plain(advice), soft_wrap=True)
    show_ending(console, report)


def _show_details(console: Console, results: Sequence[Result], elsewhere: set[str], verbose: bool) -> None:
    """Each remark once, with the backends that it is about."""
    remarks: dict[str, list[str]] = {}
    for result in results:
        own = [caveat for caveat in wording.caveats(result) if caveat not in elsewhere]
        for remark in filter(None, (result.reason, proof(result), *own)):
            remarks.setdefault(remark, []).append(result.column)
    reasons = {result.reason for result in results}
    for remark, backends in remarks.items():
        indented(console, plain(f"{', '.join(backends)}: {remark}", "" if remark in reasons else "dim"))
    for result in results:
        wrong = [output for output in result.outputs if output.status in WRONG_NUMBERS]
        if outputs := result.outputs if verbose else wrong[:_MOST_OUTPUTS]:
            more = f", {len(outputs)} of {len(wrong)} wrong outputs" if len(outputs) < len(wrong) else ""
            indented(console, plain(f"On {result.column}{more}:"))
            console.print(Padding(_outputs_table(outputs), (0, 0, 0, 2), expand=False))
        if result.log and verbose:
            indented(console, plain(f"log of {result.column}:\n{result.log}", "dim"))
        if result.stderr and (verbose or result.status in (Status.CRASH, Status.ERROR)):
            tail = result.stderr.splitlines()[0 if verbose else -8 :]
            indented(console, plain("\n".join([f"stderr of {result.column}:", *tail]), "dim"))


def _show_devices(console: Console, results: Sequence[Result]) -> None:
    devices: dict[str, dict[str, None]] = {}
    for result in results:
        if result.device:
            runtime = f", with {result.runtime}" if names_litert(result.backend) else ""
            devices.setdefault(f"{result.device}, in {result.precision}{runtime}", {})[result.column] = None
    for device, backends in devices.items():
        console.print(plain(f"{', '.join(backends)} ran on {device}", "dim"), soft_wrap=True)


def _show_hints(console: Console, results: Sequence[Result], verbose: bool) -> None:
    hints = []
    if wrong := next(filter(_needs_bisecting, results), None):
        purpose = (
            "For a small reproducer" if wrong.culprit or wrong.known_fault else "To find the op at fault"
        )
        hints.append(f"{purpose}: liteprobe bisect MODEL -b {_backend_flags(wrong)} --out DIR")
    elif refused := next((result for result in results if result.log), None):
        hints.append(f"To find the refused ops: liteprobe bisect MODEL -b {_backend_flags(refused)}")
    if not verbose and any(result.status == Status.PASS for result in results):
        hints.append("-v shows what each pass proved, and why ops ran on the CPU.")
    for hint in hints:
        console.print(plain(hint, "dim"), soft_wrap=True)


def _fix_command(results: Sequence[Result], data_flags: Sequence[str]) -> str:
    """For the first model that `fix` might help, on the backends where it might."""
    first = next(filter(_might_be_fixed, results), None)
    if first is None:
        return ""
    alike = [r for r in results if (r.model, r.on) == (first.model, first.on) and _might_be_fixed(r)]
    flags = [word for backend in dict.fromkeys(r.backend for r in alike) for word in ("-b", backend)]
    model = first.model if first.model[:1] != "-" else f"./{first.model}"
    out = "fixed-again.tflite" if os.path.basename(model) == "fixed.tflite" else "fixed.tflite"
    words = [
        "liteprobe",
        "fix",
        model,
        *flags,
        *data_flags,
        *(("--on", first.on) if first.on else ()),
        "-o",
        out,
    ]
    return f"To rewrite the model for {'it' if len(flags) == 2 else 'them'}: {join_command(words)}"


def _might_be_fixed(result: Result) -> bool:
    """`graph` is unset for a precompiled model. Ops that a CPU's delegate leaves to the CPU lose little."""
    if result.graph is None or result.problem or result.before:
        return False
    is_partial = result.status == Status.UNSUPPORTED or result.delegated_ops < result.total_ops
    on_device = Backend(result.backend).traits.compiles and result.status != Status.UNAVAILABLE
    has_room = on_device and is_partial and not result.fallback.cpu_ops_forced
    return result.status in (Status.FAIL, Status.CRASH) or has_room


def _needs_bisecting(result: Result) -> bool:
    is_wrong = result.status == Status.FAIL and any(o.status in WRONG_NUMBERS for o in result.outputs)
    is_open = result.blame != Blame.MODEL and result.backend != EXPECTED
    return is_open and (is_wrong or result.status == Status.CRASH)


def _matrix(results: Sequence[Result], names: dict[str, str]) -> Table:
    """Models by backends. One model on many backends reads better downwards."""
    columns = list(dict.fromkeys(result.column for result in results))
    cells = {(r.label, r.column): plain(overview.cell(r), str(status_text(r.status).style)) for r in results}
    if len(names) == 1:
        ((label, name),) = names.items()
        table = make_table("backend", name)
        for column in columns:
            table.add_row(plain(column), cells[label, column])
        return table
    table = make_table("model", *columns)
    for label, name in names.items():
        table.add_row(plain(name), *(cells.get((label, column), "-") for column in columns))
    return table


def _is_on_users_data(results: Sequence[Result]) -> bool:
    return any(result.samples or result.backend == EXPECTED for result in results)


def _results_table(results: Sequence[Result]) -> Table:
    figures = ("ops", "max abs", "rel L2")
    table = make_table("backend", "status", *figures, "precision", right=figures)
    table.columns[0].max_width = 32  # a spec can hold long paths
    for result in results:
        outputs = result.outputs
        worst_abs = max((o.max_abs_error for o in outputs if o.max_abs_error is not None), default=None)
        worst_l2 = max((o.relative_l2 for o in outputs if o.relative_l2 is not None), default=None)
        partial = 0 < result.delegated_ops < result.total_ops
        table.add_row(
            plain(result.column),
            status_text(result.status),
            plain(wording.ops_count(result), "yellow" if partial else ""),
            number(worst_abs),
            number(worst_l2),
            result.precision or "-",
        )
    return table


def _show_agreement(console: Console, results: Sequence[Result], verbose: bool) -> None:
    """For the user's own data."""
    if not _is_on_users_data(results):
        return
    figures = ("top-1 agreement", "PSNR")
    table = make_table("backend", "output", *figures, right=figures)
    for result in results:
        for output in result.outputs:
            if output.psnr is not None:
                table.add_row(plain(result.column), plain(shortened(output.name)), *wording.agreement(output))
    count = max(result.samples or 0 for result in results)
    indented(console, plain(f"Against the reference{f', over {count:,} files' if count else ''}:"))
    console.print(Padding(table, (0, 0, 0, 2), expand=False))
    for result in results:
        if result.worst_files:
            indented(console, plain(f"The worst files on {result.column}:"))
            for entry in result.worst_files[: None if verbose else _MOST_FILES]:
                console.print(plain(f"    {entry['file']}: {wording.file_figures(entry)}"), soft_wrap=True)


def _outputs_table(outputs: Sequence[OutputResult]) -> Table:
    figures = ("max abs", "max rel", "rel L2", "cosine", "bad")
    table = make_table("output", "status", *figures, "worst at", right=figures)
    for output in outputs:
        table.add_row(
            plain(shortened(output.name)),
            status_text(output.status),
            *map(number, (output.max_abs_error, output.max_rel_error, output.relative_l2)),
            "-" if output.cosine is None else f"{output.cosine:.6f}",
            "-" if output.bad_fraction is None else f"{output.bad_fraction:.1%}",
            "-" if output.worst_index is None else str(list(output.worst_index)),
        )
    return table


def _backend_flags(result: Result) -> str:
    return join_command([result.backend, *(("--on", result.on) if result.on else ())])
