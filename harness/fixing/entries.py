"""The signatures of a model that is being fixed, each with the inputs that it is tried on."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph, Model, ops
from ..inputs.decoders import Phase
from ..inputs.subjects import Subject
from ..oracle.expectations import Expectations
from ..reference.evaluator import Evaluator


@dataclass(frozen=True, eq=False)
class EntryPoint:
    """`truth` is what the source must give there. With `fixes_shape`, the user has set its dynamic axes."""

    subgraph: int
    truth: Expectations
    fixes_shape: bool

    def graph(self, source: Model) -> Graph:
        """The source's graph, with the true shape of each tensor whose shape is the same in every run."""
        graph, subject = source.graphs[self.subgraph], self.truth.subject
        if any(graph.values[index].dynamic_axes for index in graph.inputs) and not self.fixes_shape:
            return graph
        try:
            shaped = Evaluator(subject.model, self.truth.cpu).shaped(self.truth.oracle().inputs(0))
        except UnsupportedError:
            shaped = subject.model.graph
        values, unknown = list(graph.values), set[int]()
        for op in graph.ops:
            geometry = {index for index, role in ops.definition(op).operands(op) if role.shapes_result}
            moves_only = op.name == "SLICE" and op.inputs[2] not in graph.varying
            if unknown.intersection(op.inputs) or (geometry & graph.varying and not moves_only):
                unknown.update(op.outputs)
        for index in {*graph.inputs, *graph.producers} - unknown:
            if values[index].dynamic_axes or values[index].shape != shaped.values[index].shape:
                values[index] = replace(values[index], shape=shaped.values[index].shape, dynamic_axes=())
        return replace(graph, values=tuple(values))

    def subject_for(self, model: Model) -> Subject:
        """The same signature of a rewritten model, with the same inputs."""
        subject = self.truth.subject
        part = _signature(model, subject.model)
        if (decoder := subject.decoder) is not None:
            prefill = Phase(decoder.prefill.key, _signature(model, decoder.prefill.model))
            decoder = replace(decoder, source=model, prefill=prefill, decode=Phase(decoder.decode.key, part))
        return replace(subject, model=part, decoder=decoder)


def _signature(model: Model, like: Model) -> Model:
    part = model.select(next(iter(like.signatures), None))
    if any(value.dynamic_axes for value in part.inputs):
        return part.with_input_shapes([value.shape for value in like.inputs])
    return part
