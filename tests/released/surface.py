"""Writes down what a release promises. At a release: python -m tests.released.surface FOLDER"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import click

CASES = Path(__file__).parent.parent / "cases"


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


def _save(path, groups):
    """One entry a line, so that the file can be read and searched."""
    lines = (f"{json.dumps(key)}: {json.dumps(entry)}" for key, entry in groups.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir()
    _save(out / "flags.json", flags())
    _save(out / "keys.json", {name: json_keys(name) for name, found in flags().items() if "--json" in found})
    (out / "ids.txt").write_text("\n".join(ids()) + "\n")
