"""`--reference`: a model from a vendor's compiler, judged against the model that it was made from."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model, Value, analysis
from ...lowlevel.runners.spec import split
from ..inputs.models import ModelSource
from ..inputs.subjects import InputOptions, Subject, load_subject, load_subjects
from ..result import Result
from ..status import Status
from .coverage import Examination, resolution_of
from .trial import Trial

# By the custom op that a vendor's compiler leaves: what it is for, and the plugin that runs it.
_COMPILED_FOR = {
    "edgetpu-custom-op": ("Coral's Edge TPU", "libedgetpu.so.1"),
    "ethos-u": ("Arm's Ethos-U", "libethosu_delegate.so"),
}


def name_precompiled(result: Result, model: Model) -> None:
    """Says why a precompiled model without `--reference` got no verdict, and how to get one."""
    compiled = next((op.name for graph in model.graphs for op in graph.ops if op.name in _COMPILED_FOR), None)
    if compiled is None or result.status not in (Status.UNSUPPORTED, Status.INCONCLUSIVE):
        return
    chip, plugin = _COMPILED_FOR[compiled]
    is_plugin = split(result.backend)[0] == "external"
    own_words = f": {result.reason}" if is_plugin else ""
    result.reason, result.log, result.rewrite = f"the model is precompiled for {chip}{own_words}", None, None
    spec = result.backend if is_plugin else f"external:lib={plugin}"
    command = ["liteprobe", "check", model.name, "--reference", "SOURCE.tflite", "-b", spec]
    result.notes.append(f"to check it against the model that it was compiled from: {shlex.join(command)}")


def load_with_reference(
    models: ModelSource | Sequence[ModelSource], reference: ModelSource | None, options: InputOptions
) -> list[Subject]:
    """With a reference, the one subject is that model under the compiled one's name."""
    if reference is None:
        return load_subjects(models, options)
    source = load_subject(reference, options)
    found = load_subjects(models, InputOptions(signature=options.signature))
    if len(found) > 1:
        raise UsageError("--reference is the source of one model and signature: name only that")
    compiled = _in_order_of(source.model, found[0].model)
    if any(value.dynamic_axes for value in compiled.inputs) and len(compiled.inputs) == len(
        source.model.inputs
    ):
        compiled = compiled.with_input_shapes([value.shape for value in source.model.inputs])
    for side, ours, theirs in (
        ("inputs", compiled.inputs, source.model.inputs),
        ("outputs", compiled.outputs, source.model.outputs),
    ):
        if list(map(_form, ours)) != list(map(_form, theirs)):
            raise UsageError(
                f"{compiled.name} has the {side} {', '.join(map(_form, ours))}, "
                f"and its reference {source.model.name} has {', '.join(map(_form, theirs))}"
            )
    notes = [*source.notes, f"judged as a whole against its source, {source.model.name}"]
    return [replace(source, model=source.model.renamed(compiled.name), notes=notes, precompiled=compiled)]


def examine_whole(trial: Trial, compiled: Model) -> Examination | None:
    """It can't be cut. Its delegated part counts if it feeds an output that is fine enough to prove it."""
    if trial.stop is not None or trial.verdict is None or trial.info is None:
        return None
    graph, on_cpu = compiled.graph, set(trial.info.cpu_ops or ())
    telling = [
        seen
        for output, seen in zip(graph.outputs, trial.verdict.evidence, strict=True)
        if seen.rejects_zeros and not on_cpu.issuperset(analysis.ancestors(graph, [output]))
    ]
    fine = [seen.resolution for seen in telling if seen.proves]
    resolution = max(fine, default=resolution_of([trial.verdict]))
    return Examination(resolution, mattered=bool(telling), too_coarse=bool(telling) and not fine)


def _form(value: Value) -> str:
    grid = value.quantization
    steps = f" in steps of {grid.scale[0]:.6g} from {grid.zero_point[0]}" if grid else ""
    return f"{value.dtype}{list(value.shape)}{steps}"


def _in_order_of(source: Model, compiled: Model) -> Model:
    """A compiler may list the same tensors in another order."""
    orders = {}
    for side in ("inputs", "outputs"):
        wanted = [source.graph.values[index].name for index in getattr(source.graph, side)]
        present = getattr(compiled.graph, side)
        by_name = {compiled.graph.values[index].name: index for index in present}
        if len(by_name) == len(present) and sorted(by_name) == sorted(wanted) and list(by_name) != wanted:
            orders[side] = [by_name[name] for name in wanted]
    if not orders:
        return compiled
    graph = compiled.graph
    inputs, outputs = orders.get("inputs", graph.inputs), orders.get("outputs", graph.outputs)
    reordered = replace(graph, inputs=tuple(inputs), outputs=tuple(outputs))
    return Model.from_contents(
        replace(compiled.contents, graphs=(reordered, *compiled.graphs[1:])), compiled.name
    )
