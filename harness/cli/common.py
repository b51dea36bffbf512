"""The options and the ending that the commands share.

Each `*_options` decorator folds its flags into one argument of the command.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import click
from rich.console import Console

from ...lowlevel.errors import UsageError
from ..device.agent import DEFAULT_TIMEOUT
from ..reports import output, terminal
from ..reports.baseline import Baseline
from ..reports.result import Report
from ..run.check import RunOptions, named_backends
from ..run.subjects import InputKey, InputOptions

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def _grouped(name: str, build: Callable[..., Any], options: dict[str, Decorator]) -> Decorator:
    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def folded(**arguments: Any) -> Any:
            group = build(**{key: arguments.pop(key) for key in options})
            return command(**arguments, **{name: group})

        result: Command = folded
        for option in reversed(options.values()):
            result = option(result)
        return result

    return decorate


def _use_library(variable: str) -> Callable[[click.Context, click.Parameter, str | None], None]:
    def callback(context: click.Context, parameter: click.Parameter, path: str | None) -> None:
        if path:
            os.environ[variable] = os.path.abspath(path)  # the workers inherit it

    return callback


def library_options(command: Command) -> Command:
    for flag, variable, what in (
        ("--gl-delegate-lib", "LITEPROBE_GL_DELEGATE_LIB", "GL delegate"),
        ("--tflite-lib", "LITEPROBE_TFLITE_LIB", "TFLite C library"),
    ):
        command = click.option(
            flag,
            type=click.Path(exists=True, dir_okay=False),
            expose_value=False,
            callback=_use_library(variable),
            help=f"Your own build of the {what} (also {variable}).",
        )(command)
    return command


backend_option: Decorator = click.option(
    "-b",
    "--backend",
    "backends",
    multiple=True,
    metavar="SPEC",
    callback=lambda context, parameter, specs: named_backends(specs),
    help="A backend, such as gl or gl:io=ssbo,precision=fp16. Repeat it for more.",
)
timeout_option: Decorator = click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="The limit for each build and each run.",
)
run_options = _grouped(
    "run",
    RunOptions,
    {
        "timeout": timeout_option,
        "jobs": click.option(
            "-j", "--jobs", type=int, help="How many workers run at once.  [default: cores]"
        ),
        "require_full_delegation": click.option(
            "--require-full-delegation", is_flag=True, help="Fail a backend that leaves any op to the CPU."
        ),
    },
)


def _named_file(text: str) -> tuple[InputKey, str]:
    name, equals, path = text.partition("=")
    return (name, os.path.expanduser(path)) if equals and not os.path.exists(text) else (None, text)


def _named_numbers(text: str, kind: type, separators: str, form: str) -> tuple[InputKey, tuple[Any, ...]]:
    name, _, numbers = text.rpartition("=")
    try:
        return name or None, tuple(kind(part) for part in re.split(separators, numbers.strip("[]() ")))
    except ValueError:
        raise UsageError(f"write {form}, not {text!r}") from None


def _input_options(
    inputs: Sequence[str], ranges: Sequence[str], shapes: Sequence[str], **rest: Any
) -> InputOptions:
    form = "--range as [NAME=]LOW,HIGH"
    spans = [_named_numbers(text, float, r",|:|\.\.", form) for text in ranges]
    if wrong := [text for text, (_, span) in zip(ranges, spans, strict=True) if len(span) != 2]:
        raise UsageError(f"write {form}, not {wrong[0]!r}")
    return InputOptions(
        [_named_file(text) for text in inputs],
        [(name, (span[0], span[1])) for name, span in spans],
        [_named_numbers(text, int, "[,x]", "--shape as [NAME=]1,224,224,3") for text in shapes],
        **rest,
    )


input_options = _grouped(
    "options",
    _input_options,
    {
        "inputs": click.option(
            "-i",
            "--input",
            "inputs",
            multiple=True,
            metavar="[NAME=]FILE",
            help="Your own input: .npy, .npz, raw binary, PNG or JPEG.",
        ),
        "ranges": click.option(
            "--range",
            "ranges",
            multiple=True,
            metavar="[NAME=]LOW,HIGH",
            help="The range of generated inputs, and of an image from black to white.  [default: -1,1]",
        ),
        "shapes": click.option(
            "--shape",
            "shapes",
            multiple=True,
            metavar="[NAME=]D0,D1,...",
            help="The shape of a dynamic input.",
        ),
        "signature": click.option("--signature", metavar="KEY", help="One signature of the model."),
        "samples": click.option("--samples", default=3, show_default=True, help="How many inputs to try."),
        "seed": click.option("--seed", default=0, show_default=True, help="The seed of generated inputs."),
        "rtol": click.option("--rtol", type=float, help="A relative tolerance in place of the derived one."),
        "atol": click.option("--atol", type=float, help="An absolute tolerance in place of the derived one."),
    },
)


def check_writable(path: str) -> None:
    """Refuses a bad output path before the work, not after it."""
    if os.path.isdir(path) or not os.path.basename(path):
        raise UsageError(f"can't write {path!r}: it names a folder")
    nearest = os.path.abspath(path)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if nearest != os.path.abspath(path) and not os.path.isdir(nearest):
        raise UsageError(f"can't write {path}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"can't write {path}: no permission")
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read(8)[4:] == b"TFL3":  # as after `--json *.tflite`
                raise UsageError(f"won't write over {path}: it is a model")


@dataclass(frozen=True)
class Outputs:
    """Where a report goes. `-` is standard output, which moves the table to standard error."""

    json: str | None = None
    junit: str | None = None
    html: str | None = None

    def __post_init__(self) -> None:
        paths = [path for path in vars(self).values() if path is not None]
        if len(set(paths)) < len(paths):
            raise UsageError("two reports are sent to the same place")
        for path in paths:
            if path != "-":
                check_writable(path)

    @property
    def console(self) -> Console:
        return terminal.make_console(stderr="-" in vars(self).values())

    def write(self, report: Report) -> None:
        for kind, path in vars(self).items():
            if path is not None:
                output.write(path, output.render(kind, report))


json_option: Decorator = click.option("--json", metavar="FILE", help="Write the report as JSON; - is stdout.")
output_options = _grouped(
    "outputs",
    Outputs,
    {
        "json": json_option,
        "junit": click.option("--junit", metavar="FILE", help="Write it as JUnit XML."),
        "html": click.option("--html", metavar="FILE", help="Write it as one self-contained page."),
    },
)


@dataclass(frozen=True)
class Gate:
    """The baseline, if one is given."""

    baseline: Baseline | None
    update: bool

    def apply(self, report: Report) -> None:
        if self.baseline is not None:
            if self.update:
                self.baseline.update(report.results)
            report.changes = self.baseline.compare(report.results)


def _gate(baseline: str | None, update_baseline: bool) -> Gate:
    if update_baseline:
        if baseline is None:
            raise UsageError("--update-baseline needs --baseline FILE")
        check_writable(baseline)
    return Gate(None if baseline is None else Baseline.load(baseline, update_baseline), update_baseline)


baseline_options = _grouped(
    "gate",
    _gate,
    {
        "baseline": click.option("--baseline", metavar="FILE", help="Known results: only changes fail."),
        "update_baseline": click.option(
            "--update-baseline", is_flag=True, help="Write this run's results into the baseline."
        ),
    },
)
