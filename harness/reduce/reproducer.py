"""The folder that goes to a driver's vendor."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

import numpy as np

from ...bindings.files import write_atomically
from ...bindings.system import join_command
from ...lowlevel.errors import UsageError
from ...lowlevel.model import Graph, Model, Op, Value
from ...lowlevel.model.analysis import working_ops
from ...lowlevel.model.constants import is_constant
from ...lowlevel.model.graph import Array
from ..backends import Backend
from ..device.agent import DEFAULT_TIMEOUT, Stopped
from ..kernels import reproducer as kernels
from ..oracle.band import Band
from ..oracle.golden import save_golden
from ..parity.trial import runs
from ..reference.numbers import step_of, to_stored
from ..result import Report, Result
from ..status import WRONG_NUMBERS
from ..text import printable
from .parts import Part, Trials

_TITLE = "# A liteprobe reproducer"
_WITHOUT_US = "Or with Google's package alone:\n\n    pip install ai-edge-litert && python repeat.py"
_BEFORE = "| before_S_input_N | the model has state: run these steps first, from S = 0 |\n"
_OURS = re.compile(
    r"README\.md|model\.tflite|golden\.npz|report\.json|repeat\.py"
    r"|(input|before_\d+_input|expected|actual|tolerance)_\d+\.(npy|bin)"
)


def check_folder(out: str | os.PathLike[str], model: Model | None = None) -> None:
    """Refuses, before the work, a folder where writing would lose something."""
    folder = Path(out)
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"can't write the reproducer to {folder}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"can't write the reproducer to {folder}: no permission")
    readme = folder / "README.md"
    if not (readme.is_file() and readme.read_bytes().startswith(_TITLE.encode())):
        if taken := our_files(folder):
            raise UsageError(f"won't write over {taken[0]}: give --out an empty folder")
    elif model is not None and os.path.realpath(model.name) == os.path.realpath(folder / "model.tflite"):
        raise UsageError(f"won't write over {model.name}, which is being bisected: give --out another folder")


def our_files(folder: Path) -> list[Path]:
    of_kernel = [path for path in folder.glob(f"{kernels.FOLDER}/*") if kernels.OURS.fullmatch(path.name)]
    return sorted(path for path in folder.glob("*") if _OURS.fullmatch(path.name)) + of_kernel


def write(out: str | os.PathLike[str], part: Part, result: Result, trials: Trials, finding: str) -> str:
    """`result` is the part's own. Returns the path of the model."""
    folder = Path(out)
    sample = next((o.sample or 0 for o in result.outputs if o.status in WRONG_NUMBERS), 0)
    with trials.oracle(part) as oracle:
        model = oracle.model
        *before, inputs = oracle.steps_to(sample)
        bands = oracle.bands(sample, result.precision or "fp32")
        arrays = {
            **{f"before_{step}_input": group for step, group in enumerate(before)},
            "input": inputs,
            "expected": [to_stored(v, band.expected) for v, band in zip(model.outputs, bands, strict=False)],
            "actual": list[Array](),
            "tolerance": [_tolerance(v, band) for v, band in zip(model.outputs, bands, strict=False)],
        }
        if result.status in WRONG_NUMBERS:
            with contextlib.suppress(Stopped):
                trials.agent.open(model, trials.spec)
                arrays["actual"] = next(
                    found for number, found in runs(trials.agent, oracle) if number == sample
                )
        for earlier in our_files(folder):
            earlier.unlink()
        # First, so that an interrupted folder is known as ours.
        write_atomically(folder / "README.md", _readme(part, result, trials, finding, bool(before)).encode())
        save_golden(oracle, model, folder / "golden.npz")
        if why_not := kernels.write_kernel(folder, trials.agent, trials.spec, oracle, result):
            logging.getLogger(__name__).warning("%s", why_not)
    write_atomically(folder / "model.tflite", bytes(model.data))
    for kind, group in arrays.items():
        for position, array in enumerate(group):
            buffer = io.BytesIO()
            np.save(buffer, array)
            write_atomically(folder / f"{kind}_{position}.npy", buffer.getvalue())
            write_atomically(folder / f"{kind}_{position}.bin", array.tobytes())
    if script := _script(trials.spec, model):
        write_atomically(folder / "repeat.py", script.encode())
    device = trials.agent.device
    named = replace(result, model="model.tflite", runtime=device.runtime_name(result.backend))
    report = Report([named], environment=device.environment)
    write_atomically(folder / "report.json", json.dumps(report.to_json(), indent=1).encode())
    return str(folder / "model.tflite")


def _tolerance(value: Value, band: Band) -> Array:
    """In the units that the output is stored in. There the expected number is rounded too."""
    step, widest = step_of(value), np.maximum(band.below, band.above)
    return np.asarray(widest / step + 0.5 if step else widest + np.abs(band.expected) * 2**-24)


def _script(backend: Backend, model: Model) -> str | None:
    """None where Google's Python package can't run the backend, or the model."""
    if not backend.traits.in_googles_package or any(op.custom is not None for op in model.graph.ops):
        return None
    if "lib" in backend.pairs:
        return None
    text = resources.files(__package__).joinpath("standalone.py").read_text("utf-8")
    if release := backend.pairs.get("release"):
        text = text.replace("pip install ai-edge-litert", f"pip install ai-edge-litert=={release}")
    text = text.replace('BACKEND = "cpu"', f'BACKEND = "{backend.name}"')
    return text.replace("FP32 = True", f"FP32 = {backend.pairs.get('precision') != 'fp16'}")


def repeat_command(spec: str, timeout: float, folder: str = "", on: str | None = None) -> str:
    words = ["liteprobe", "check", os.path.join(folder, "model.tflite"), "-b", spec]
    words += ["--golden", os.path.join(folder, "golden.npz")]
    if on is not None:
        words += ["--on", on]
    if timeout != DEFAULT_TIMEOUT:
        words += ["--timeout", f"{timeout:g}"]
    return join_command(words)


def _readme(part: Part, result: Result, trials: Trials, finding: str, has_steps: bool) -> str:
    source = os.path.basename(trials.whole.model)
    device = result.device or trials.whole.device or "its device"
    lines = [
        _TITLE,
        f"Cut from {source}, which goes wrong on `{trials.spec}` ({device}): {finding}.",
        f"This model's result there is `{result.status}`: {result.reason}",
        "To repeat it, in this folder:",
        f"    {repeat_command(trials.spec, trials.agent.timeout)}",
        *([_WITHOUT_US] if _script(trials.spec, part.model) else []),
        "The ops, with their indices in the original:",
        "\n".join(f"- {line}" for line in _listing(part.model.graph, part.ops)),
        "| File | Content |\n|---|---|\n"
        "| model.tflite | the model |\n"
        "| input_N, expected_N, actual_N | input and output N, as .npy and as raw row-major .bin |\n"
        f"{_BEFORE if has_steps else ''}"
        "| tolerance_N | how far each element of output N may be from the expected one |\n"
        "| golden.npz | inputs, expected outputs and tolerances, for `liteprobe check --golden` |\n"
        "| kernel/ | for a GPU's vendor, if it could be captured: the kernel alone, without TFLite |\n"
        "| report.json | the environment, the errors and what the driver printed |",
    ]
    return "\n\n".join("\n".join(map(printable, section.splitlines())) for section in lines) + "\n"


def _listing(graph: Graph, original: Sequence[int]) -> list[str]:
    pairs = zip(original, working_ops(graph), strict=False)
    return [f"{number}: {spelled_out(graph, index)}" for number, index in pairs]


def spelled_out(graph: Graph, index: int) -> str:
    """An op with its operands' types and shapes, and its options."""

    def shown(indices: Sequence[int]) -> str:
        return ", ".join(
            f"{'const ' if is_constant(graph, i) else ''}{graph.values[i].dtype}{list(graph.values[i].shape)}"
            for i in indices
            if i >= 0
        )

    op = graph.ops[index]
    options = "".join(f"; {key}={value}" for key, value in set_options(op).items())
    return f"{op.name}({shown(op.inputs)}) -> {shown(op.outputs)}{options}"


def set_options(op: Op) -> dict[str, object]:
    return {key: value for key, value in op.options.items() if value not in (0, None, "NONE")}
