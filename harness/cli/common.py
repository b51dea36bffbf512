"""The options that the commands share.

Each `*_options` decorator folds its flags into one argument of the command.
"""

from __future__ import annotations

import functools
import glob
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from ...lowlevel.errors import UsageError
from ..agent.requests import LIBRARIES
from ..device.agent import DEFAULT_TIMEOUT
from ..device.device import Device
from ..device.link import FORMS
from ..device.remote import AGENTS, remotes
from ..inputs.datasets import InputKey
from ..inputs.subjects import InputOptions
from ..options import RunOptions, named_backends
from .outputs import Gate, Outputs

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


def _library_option(flag: str, library: str, what: str) -> Decorator:
    words = f"Your own build of the {what} (also {LIBRARIES[library]})."
    return click.option(flag, metavar="FILE", help=words)


backend_option: Decorator = click.option(
    "-b",
    "--backend",
    "backends",
    multiple=True,
    metavar="SPEC",
    callback=lambda context, parameter, specs: named_backends(specs),
    help="A backend, such as gl or gl:io=ssbo,precision=fp16. Repeat it for more.",
)
reference_option: Decorator = click.option(
    "--reference", metavar="MODEL", help="The source of a precompiled model, which it is judged against."
)
timeout_option: Decorator = click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="The limit for each start, each build and each run.",
)
_DEVICE_FLAGS: dict[str, Decorator] = {
    "on": click.option(
        "--on", multiple=True, metavar="TARGET", help=f"Where the backends run: {FORMS}. Repeat it for more."
    ),
    "agent": click.option(
        "--agent",
        type=click.Choice(AGENTS),
        default="auto",
        help="What runs there.  [default: python where liteprobe is installed, else native]",
    ),
    "timeout": timeout_option,
    "tflite_lib": _library_option("--tflite-lib", "tflite", "TFLite C library"),
    "gl_delegate_lib": _library_option("--gl-delegate-lib", "gl_delegate", "GL delegate"),
}
_JOB_FLAGS: dict[str, Decorator] = {
    "also": click.option(
        "--also",
        multiple=True,
        metavar="SPEC",
        callback=lambda context, parameter, specs: named_backends(specs),
        help="Without -b: a backend to run beside the usual ones, such as litert-gpu.",
    ),
    "jobs": click.option("-j", "--jobs", type=int, help="How many backends run at once.  [default: cores]"),
    "require_full_delegation": click.option(
        "--require-full-delegation", is_flag=True, help="Fail a backend that leaves any op to the CPU."
    ),
    "resume": click.option(
        "--resume", is_flag=True, help="Skip what an interrupted run of this command finished."
    ),
}


def _run_options(
    on: Sequence[str], agent: str, tflite_lib: str | None, gl_delegate_lib: str | None, **rest: Any
) -> RunOptions:
    given = {name: path for name, path in (("tflite", tflite_lib), ("gl_delegate", gl_delegate_lib)) if path}
    if devices := remotes(on, agent, given):
        return RunOptions(remotes=devices, **rest)
    for path in given.values():
        if not os.path.isfile(path):
            raise UsageError(f"the library {path} does not exist")
        if path.lower().endswith(".aar"):
            raise UsageError(f"{path} holds libraries for Android: add --on adb:")
    return RunOptions(device=Device({name: os.path.abspath(path) for name, path in given.items()}), **rest)


# Each gives the argument `run`: the first for a command of one job, the second for one of many.
device_options = _grouped("run", _run_options, _DEVICE_FLAGS)
run_options = _grouped("run", _run_options, _JOB_FLAGS | _DEVICE_FLAGS)


def named_file(text: str) -> tuple[InputKey, str]:
    name, equals, path = text.partition("=")
    if not equals or os.path.lexists(text) or any(glob.iglob(text, recursive=True)):
        return None, os.path.expanduser(text)
    return name, os.path.expanduser(path)


def _named_numbers(text: str, kind: type, separators: str, form: str) -> tuple[InputKey, tuple[Any, ...]]:
    name, _, numbers = text.rpartition("=")
    try:
        return name or None, tuple(kind(part) for part in re.split(separators, numbers.strip("[]() ")))
    except ValueError:
        raise UsageError(f"write {form}, not {text!r}") from None


def _numbers(context: click.Context, flag: click.Parameter, text: str | None) -> tuple[float, ...]:
    form = f"--{flag.name} as one number, or as R,G,B"
    return () if text is None else _named_numbers(text, float, ",", form)[1]


def _input_options(
    inputs: Sequence[str], ranges: Sequence[str], shapes: Sequence[str], **rest: Any
) -> InputOptions:
    form = "--range as [NAME=]LOW,HIGH"
    spans = [_named_numbers(text, float, r",|:|\.\.", form) for text in ranges]
    if wrong := [text for text, (_, span) in zip(ranges, spans, strict=True) if len(span) != 2]:
        raise UsageError(f"write {form}, not {wrong[0]!r}")
    return InputOptions(
        [named_file(text) for text in inputs],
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
            metavar="[NAME=]PATH",
            help="Your data: .npy, .npz, an image, sound, CSV or .bin; or a folder or pattern of them.",
        ),
        "mean": click.option(
            "--mean", metavar="R,G,B", callback=_numbers, help="Taken from an image's pixels."
        ),
        "std": click.option("--std", metavar="R,G,B", callback=_numbers, help="Then they are divided by it."),
        "ranges": click.option(
            "--range",
            "ranges",
            multiple=True,
            metavar="[NAME=]LOW,HIGH",
            help="The range of generated inputs and of images.  [default: the model's, or -1,1]",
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
        "steps": click.option(
            "--steps", type=int, help="The length of each sequence, for a model with state.  [default: 4]"
        ),
        "seed": click.option("--seed", default=0, show_default=True, help="The seed of generated inputs."),
        "rtol": click.option("--rtol", type=float, help="A relative tolerance in place of the derived one."),
        "atol": click.option("--atol", type=float, help="An absolute tolerance in place of the derived one."),
    },
)


pieces_option: Decorator = click.option(
    "--pieces",
    type=click.Choice(["auto", "always", "never"]),
    default="auto",
    show_default=True,
    help="Also check ops one by one; auto does where the whole model can't show a fault in them.",
)
json_option: Decorator = click.option("--json", metavar="FILE", help="Write the report as JSON; - is stdout.")
output_options = _grouped(
    "outputs",
    Outputs,
    {
        "json": json_option,
        "junit": click.option("--junit", metavar="FILE", help="Write it as JUnit XML."),
        "html": click.option("--html", metavar="FILE", help="Write it as one self-contained page."),
        "markdown": click.option("--markdown", metavar="FILE", help="Write a summary for a CI job's page."),
    },
)


baseline_options = _grouped(
    "gate",
    Gate.open,
    {
        "baseline": click.option("--baseline", metavar="FILE", help="Known results: only changes fail."),
        "update_baseline": click.option(
            "--update-baseline", is_flag=True, help="Write this run's results into the baseline."
        ),
    },
)
