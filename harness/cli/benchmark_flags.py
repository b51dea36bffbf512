"""The flags of TFLite's benchmark_model, accepted so that its command lines carry over."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click

from ...lowlevel.errors import UsageError
from ..inputs.files import RawPath
from .flags import Callback

_SWITCHES = ("--use_gpu", "--use_xnnpack")


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A bare switch means true, and must not swallow the model that follows it."""
        following = [*args[1:], ""]
        spelled = [
            f"{word}=true" if word in _SWITCHES and after.lower() not in ("true", "false", "1", "0") else word
            for word, after in zip(args, following, strict=False)
        ]
        return super().parse_args(ctx, spelled)


def options(command: Callback) -> Callback:
    for flag, kind, metavar, meaning in (
        ("--external_delegate_options", str, "K:V;...", "the keys of external"),
        ("--external_delegate_path", str, "FILE", "-b external:lib=FILE"),
        ("--use_xnnpack", bool, "BOOL", "-b xnnpack; false is -b cpu"),
        ("--gpu_backend", click.Choice(["gl", "cl", "webgpu"]), None, "the backend that --use_gpu means"),
        ("--use_gpu", bool, "BOOL", "-b gl"),
        ("--input_layer_value_files", str, "NAME:FILE,...", "--input"),
        ("--graph", str, "FILE", "MODEL"),
    ):
        command = click.option(flag, type=kind, metavar=metavar, help=f"As in benchmark_model: {meaning}.")(
            command
        )
    return command


def backends(flags: Mapping[str, Any]) -> list[str]:
    specs = []
    if flags["use_gpu"] or (flags["gpu_backend"] and flags["use_gpu"] is None):
        specs.append(flags["gpu_backend"] or "gl")
    if flags["use_xnnpack"]:
        specs.append("xnnpack")
    if flags["external_delegate_path"]:
        pairs = filter(None, (flags["external_delegate_options"] or "").split(";"))
        keys = [f"lib={flags['external_delegate_path']}", *(pair.replace(":", "=", 1) for pair in pairs)]
        specs.append(f"external:{','.join(keys)}")
    elif flags["external_delegate_options"]:
        raise UsageError("--external_delegate_options needs --external_delegate_path")
    if not specs and False in (flags["use_gpu"], flags["use_xnnpack"]):
        specs.append("cpu" if flags["use_xnnpack"] is False else "xnnpack")
    return specs


def inputs(flags: Mapping[str, Any]) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    for item in filter(None, (flags["input_layer_value_files"] or "").split(",")):
        name, _, path = item.rpartition(":")
        if not name:
            raise UsageError(f"write --input_layer_value_files as NAME:FILE, not {item!r}")
        pairs.append((name.replace("::", ":"), RawPath(path)))  # benchmark_model doubles a colon in a name
    return pairs
