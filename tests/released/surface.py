"""Writes down what a release promises. At a release: python -m tests.released.surface FOLDER"""

import dataclasses
import importlib
import inspect
import json
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import click

CASES = Path(__file__).parent.parent / "cases"
_DUNDERS = ("__enter__", "__exit__", "__len__", "__getitem__", "__call__", "__iter__")


def parameters(function):
    """As they are spelled in a `def`. A default that isn't a plain literal is `...`."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(word[0] == "*" for word in words):
            words.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = parameter.default
        if default is parameter.empty:
            words.append(stars + parameter.name)
        elif default is None or default == () or isinstance(default, bool | int | float | str):
            words.append(f"{parameter.name}={json.dumps(default)}")
        else:
            words.append(f"{parameter.name}=...")
    return words


def _members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("liteprobe.")]
    names = {name for base in ours for name in vars(base) if name[0] != "_" or name in _DUNDERS}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind) if field.name[0] != "_"}
    for name in sorted(names):
        member = inspect.getattr_static(kind, name, None)
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield name, parameters(getattr(kind, name))
        elif member is None or isinstance(member, property | cached_property) or not callable(member):
            yield name, None
    if any("__init__" in vars(base) for base in ours):
        yield "__init__", parameters(kind.__init__)


def exports(module_name):
    """Each exported name, and each public member of a class, with its parameters or None."""
    module, found = importlib.import_module(module_name), {}
    for name in module.__all__:
        item = getattr(module, name)
        found[name] = parameters(item) if inspect.isfunction(item) else None
        if inspect.isclass(item):
            found.update({f"{name}.{member}": words for member, words in _members(item)})
    return found


def flags():
    from liteprobe.harness.cli import _liteprobe as group

    context, found = click.Context(group), {}
    for name in group.list_commands(context):
        options = [option for option in group.get_command(context, name).params if option.opts[0][0] == "-"]
        found[name] = sorted(flag for option in options for flag in (*option.opts, *option.secondary_opts))
    return found


def _command(*arguments):
    command = [sys.executable, "-m", "liteprobe.harness", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600).stdout


def ids():
    return _command("conform", "--list").split()


def _paths(item, prefix=""):
    if isinstance(item, dict):
        for key, inner in item.items():
            yield f"{prefix}.{key}"
            if key not in ("variables", "devices", "packages"):  # their keys are data
                yield from _paths(inner, f"{prefix}.{key}")
    elif isinstance(item, list):
        for inner in item:
            yield from _paths(inner, prefix)


def json_keys(name):
    """The keys in the report of one command, as dotted paths."""
    faulty, healthy = CASES / "div_then_conv.tflite", CASES / "mul_broadcast_second.tflite"
    stored = CASES.parent / "formats/report-1.json"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "known").write_text("format 1\n")
        arguments = {
            "check": [faulty, "-b", "gl", "-b", "xnnpack", "--baseline", f"{folder}/known"],
            "bisect": [faulty, "-b", "gl", "--layers", "--out", f"{folder}/out"],
            "conform": ["--filter", "DIV/*then-conv$", "--filter", "ssbo-sizes", "--quick", "-b", "gl"],
            "bench": [healthy, "-b", "cl", "--runs", "2", "--profile"],
            "record": [healthy, "-o", f"{folder}/golden"],
            "devices": ["-b", "cpu"],
            "diff": [stored, stored],
        }[name]
        return sorted(set(_paths(json.loads(_command(name, *arguments, "--json", "-")))))


def _exporting_modules():
    for layer in ("bindings", "lowlevel", "harness"):
        root = Path(importlib.import_module(f"liteprobe.{layer}").__file__).parent
        for path in sorted(root.rglob("*.py")):
            if "\n__all__ = " in path.read_text():
                parts = path.relative_to(root).with_suffix("").parts
                yield ".".join(("liteprobe", layer, *parts)).removesuffix(".__init__")


def _save(path, groups):
    """One entry a line, so that the file can be read and searched."""
    lines = (f"{json.dumps(key)}: {json.dumps(entry)}" for key, entry in groups.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir()
    names = {f"{m}:{name}": words for m in _exporting_modules() for name, words in exports(m).items()}
    _save(out / "exports.json", names)
    _save(out / "flags.json", flags())
    _save(out / "keys.json", {name: json_keys(name) for name, found in flags().items() if "--json" in found})
    (out / "ids.txt").write_text("\n".join(ids()) + "\n")
