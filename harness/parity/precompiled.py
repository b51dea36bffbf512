"""`--reference`: a model from a vendor's compiler, judged against the model that it was made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...bindings.system import join_command
from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model, Value
from ..backends import Backend
from ..inputs.models import ModelSource
from ..inputs.subjects import InputOptions, Subject, load_subject, load_subjects
from ..result import Result
from ..status import Status

# By the custom op that a vendor's compiler leaves: what it is for, and the backend that runs it.
_COMPILED_FOR = {
    "edgetpu-custom-op": ("Coral's Edge TPU", "external:lib=libedgetpu.so.1"),
    "ethos-u": ("Arm's Ethos-U", "external:lib=libethosu_delegate.so"),
    "DISPATCH_OP": ("an NPU, by LiteRT", "npu:vendor=NAME"),
}


def naming_precompiled(result: Result, model: Model) -> Result:
    """Says why a precompiled model without `--reference` got no verdict, and how to get one."""
    compiled = next((op.name for graph in model.graphs for op in graph.ops if op.name in _COMPILED_FOR), None)
    if compiled is None or result.status not in (Status.UNSUPPORTED, Status.INCONCLUSIVE):
        return result
    chip, plugin = _COMPILED_FOR[compiled]
    is_plugin = Backend(result.backend).name == Backend(plugin).name
    own_words = f": {result.reason}" if is_plugin else ""
    result = replace(
        result, reason=f"the model is precompiled for {chip}{own_words}", log=None, rewrite=None, graph=None
    )
    spec = result.backend if is_plugin else plugin
    command = ["liteprobe", "check", model.name, "--reference", "SOURCE.tflite", "-b", spec]
    return result.noting(f"to check it against the model that it was compiled from: {join_command(command)}")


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


def _form(value: Value) -> str:
    grid = value.quantization
    steps = f" in steps of {grid.scale[0]:.6g} from {grid.zero_point[0]}" if grid else ""
    return f"{value.dtype}{list(value.shape)}{steps}"


def _in_order_of(source: Model, compiled: Model) -> Model:
    """A compiler may list the same tensors in another order."""
    graph = compiled.graph

    def ordered(present: tuple[int, ...], like: Sequence[int]) -> tuple[int, ...]:
        wanted = [source.graph.values[index].name for index in like]
        by_name = {graph.values[index].name: index for index in present}
        is_same_set = len(by_name) == len(present) and sorted(by_name) == sorted(wanted)
        return tuple(by_name[name] for name in wanted) if is_same_set else present

    inputs, outputs = ordered(graph.inputs, source.graph.inputs), ordered(graph.outputs, source.graph.outputs)
    if (inputs, outputs) == (graph.inputs, graph.outputs):
        return compiled
    graphs = replace(graph, inputs=inputs, outputs=outputs), *compiled.graphs[1:]
    return Model.from_contents(replace(compiled.contents, graphs=graphs), compiled.name)
