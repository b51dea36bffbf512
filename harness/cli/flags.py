"""The flags that commands share, in groups. `options` and `outputs` fold them into one argument each."""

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
from ..backends import named_backends
from ..device.device import Device
from ..device.link import FORMS
from ..device.remote import AGENTS, remotes
from ..inputs.datasets import InputKey
from ..options import Options
from ..status import Pieces
from .outputs import Outputs

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]
Flags = dict[str, Decorator]  # by the argument that each one gives


def options(*groups: Flags) -> Decorator:
    return _folded("options", _options, groups)


def outputs(*groups: Flags) -> Decorator:
    return _folded("outputs", Outputs, groups)


def _folded(name: str, build: Callback, groups: Sequence[Flags]) -> Decorator:
    flags = {key: flag for group in groups for key, flag in group.items()}

    def decorate(command: Callback) -> Callback:
        @functools.wraps(command)
        def folded(**arguments: Any) -> Any:
            built = build(**{key: arguments.pop(key) for key in flags})
            return command(**arguments, **{name: built})

        result: Callback = folded
        for flag in reversed(flags.values()):
            result = flag(result)
        return result

    return decorate


def _options(
    on: Sequence[str],
    agent: str = "auto",
    tflite_lib: str | None = None,
    gl_delegate_lib: str | None = None,
    **rest: Any,
) -> Options:
    given = {name: path for name, path in (("tflite", tflite_lib), ("gl_delegate", gl_delegate_lib)) if path}
    if devices := remotes(on, agent, given):
        return Options(remotes=devices, **rest)
    for path in given.values():
        if not os.path.isfile(path):
            raise UsageError(f"the library {path} does not exist")
        if path.lower().endswith(".aar"):
            raise UsageError(f"{path} holds libraries for Android: add --on adb:")
    return Options(device=Device({name: os.path.abspath(path) for name, path in given.items()}), **rest)


def _flag(spellings: str, words: str, **settings: Any) -> Flags:
    """The last of `spellings` names the argument."""
    names = spellings.split()
    return {names[-1].lstrip("-").replace("-", "_"): click.option(*names, help=words, **settings)}


def _repeated(spellings: str, metavar: str, read: Callable[[str], object], words: str) -> Flags:
    def read_each(context: click.Context, flag: click.Parameter, texts: Sequence[str]) -> tuple[object, ...]:
        return tuple(map(read, texts))

    return _flag(spellings, words, multiple=True, metavar=metavar, callback=read_each)


def _specs(spellings: str, words: str) -> Flags:
    return _flag(
        spellings, words, multiple=True, metavar="SPEC", callback=lambda _, __, specs: named_backends(specs)
    )


def _library(flag: str, library: str, what: str) -> Flags:
    return _flag(flag, f"Your own build of the {what} (also {LIBRARIES[library]}).", metavar="FILE")


def _named_file(text: str) -> tuple[InputKey, str]:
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


def _named_range(text: str) -> tuple[InputKey, tuple[float, ...]]:
    form = "--range as [NAME=]LOW,HIGH"
    name, span = _named_numbers(text, float, r",|:|\.\.", form)
    if len(span) != 2:
        raise UsageError(f"write {form}, not {text!r}")
    return name, span


def _named_shape(text: str) -> tuple[InputKey, tuple[int, ...]]:
    return _named_numbers(text, int, "[,x]", "--shape as [NAME=]1,224,224,3")


def for_data(options: Options) -> list[str]:
    """The flags that give another command the same inputs."""
    words: list[str] = []
    named = {"-i": options.inputs, "--range": options.ranges, "--shape": options.shapes}
    for flag, pairs in named.items():
        for name, value in pairs:
            words += [flag, f"{'' if name is None else f'{name}='}{_spelled(value)}"]
    for key in ("mean", "std", "signature", "samples", "steps", "seed", "golden"):
        if (value := getattr(options, key)) != getattr(Options, key):
            words += [f"--{key}", _spelled(value)]
    return words


def _spelled(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


BACKENDS = _specs(
    "-b --backend backends", "A backend, such as gl or gl:io=ssbo,precision=fp16. Repeat it for more."
)
TOLERANCES = {
    **_flag("--rtol", "A relative tolerance in place of the derived one.", type=float),
    **_flag("--atol", "An absolute tolerance in place of the derived one.", type=float),
}
INPUTS = {
    **_repeated(
        "-i --input inputs",
        "[NAME=]PATH",
        _named_file,
        "Your data: .npy, .npz, an image, sound, CSV or .bin; or a folder or pattern of them.",
    ),
    **_flag("--mean", "Taken from an image's pixels.", metavar="R,G,B", callback=_numbers),
    **_flag("--std", "Then they are divided by it.", metavar="R,G,B", callback=_numbers),
    **_repeated(
        "--range ranges",
        "[NAME=]LOW,HIGH",
        _named_range,
        "The range of generated inputs and of images.  [default: the model's, or -1,1]",
    ),
    **_repeated("--shape shapes", "[NAME=]D0,D1,...", _named_shape, "The shape of a dynamic input."),
    **_flag("--signature", "One signature of the model.", metavar="KEY"),
    **_flag("--samples", "How many inputs to try.", default=Options.samples, show_default=True),
    **_flag(
        "--steps",
        "A sequence's length, for a model with state, or the tokens to decode.  [default: 4 and 8]",
        type=int,
    ),
    **_flag("--seed", "The seed of generated inputs.", default=Options.seed, show_default=True),
    **TOLERANCES,
}
GOLDEN = _flag("--golden", "Inputs and expected outputs from `liteprobe record`.", metavar="FILE")
EXPECTED = _repeated(
    "--expected",
    "[NAME=]PATH",
    _named_file,
    "The source framework's outputs for the files of --input, to check the conversion.",
)
REFERENCE = _flag(
    "--reference", "The source of a precompiled model, which it is judged against.", metavar="MODEL"
)
PIECES = _flag(
    "--pieces",
    "Also check ops one by one; auto does where the whole model can't show a fault in them. "
    "never also leaves a failure's culprit unsought.",
    type=click.Choice([mode.value for mode in Pieces]),
    default="auto",
    show_default=True,
)
STRICT = _flag("--strict", "Exit with 1 on any result but a pass that proves every op.", is_flag=True)
SANITIZE = _flag(
    "--sanitize", "Run OpenCL kernels under Oclgrind, and fail on an invalid access or a race.", is_flag=True
)
JOBS = {
    **_specs("--also", "Without -b: a backend to run beside the usual ones, such as litert-gpu."),
    **_flag("-j --jobs", "How many backends run at once.  [default: cores]", type=int),
    **_flag("--require-full-delegation", "Fail a backend that leaves any op to the CPU.", is_flag=True),
    **_flag("--resume", "Skip what an interrupted run of this command finished.", is_flag=True),
}
DEVICE = {
    **_repeated("--on", "TARGET", str, f"Where the backends run: {FORMS}. Repeat it for more."),
    **_flag(
        "--agent",
        "What runs there.  [default: python where liteprobe is installed, else native]",
        type=click.Choice(AGENTS),
        default="auto",
    ),
    **_flag(
        "--timeout",
        "The limit for each start, each build and each run.",
        default=Options.timeout,
        show_default=True,
        metavar="SECONDS",
    ),
    **_library("--tflite-lib", "tflite", "TFLite C library"),
    **_library("--gl-delegate-lib", "gl_delegate", "GL delegate"),
}
TARGETS = {key: DEVICE[key] for key in ("on", "timeout")}
BASELINE = {
    **_flag("--baseline", "Known results: only changes fail.", metavar="FILE"),
    **_flag("--update-baseline", "Write this run's results into the baseline.", is_flag=True),
}
JSON = _flag("--json", "Write the report as JSON; - is stdout.", metavar="FILE")
REPORTS = {
    **JSON,
    **_flag("--junit", "Write it as JUnit XML.", metavar="FILE"),
    **_flag("--html", "Write it as one self-contained page.", metavar="FILE"),
    **_flag("--markdown", "Write a summary for a CI job's page.", metavar="FILE"),
}
