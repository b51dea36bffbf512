"""A verified TFLite model: its bytes, all its subgraphs and its signatures."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..errors import ModelError, UsageError
from . import ops, reader, writer
from .calls import called, renumbered_calls
from .graph import Graph, Value
from .schema import snake_case
from .shapes import check_declared_shapes, with_known_shapes
from .verify import check_identifier, verify


@dataclass(frozen=True)
class Signature:
    """A named entry point. `inputs` and `outputs` give the tensor index behind each name."""

    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


class Model:
    """Runners run `graph`, the first subgraph; `select` gives the model for another signature."""

    def __init__(self, data: bytes, name: str = "<bytes>") -> None:
        self.data, self.name = bytes(data), name
        with _naming(name):
            _check_length(len(self.data))
            verify(self.data)
            root = reader.unpack(self.data)
            self.graphs = tuple(reader.read_graph(root, subgraph) for subgraph in root.subgraphs)
            self.signatures = {
                reader.text(stored.signatureKey): self._signature(stored)
                for stored in root.signatureDefs or ()
            }
            for index in {0, *(signature.subgraph for signature in self.signatures.values())}:
                check_declared_shapes(self.graphs[index])
        self.graph = self.graphs[0]

    @classmethod
    def load(cls, source: Model | bytes | bytearray | memoryview | str | os.PathLike[str]) -> Model:
        """From a path or from a file's bytes. Raises `ModelError` with what is wrong with it."""
        if isinstance(source, Model):
            return source
        if isinstance(source, bytes | bytearray | memoryview):
            return cls(bytes(source))
        if not isinstance(source, str | os.PathLike):
            raise UsageError(f"a model is a path or bytes, not {type(source).__name__}")
        path = os.fspath(source)
        with _naming(path):
            try:
                status = os.stat(path)
                if not stat.S_ISREG(status.st_mode):  # opening a pipe could block for ever
                    raise ModelError("not a regular file")
                with open(path, "rb") as file:
                    check_identifier(file.read(512))
                    _check_length(status.st_size)
                    file.seek(0)
                    data = file.read()
            except OSError as error:
                raise ModelError(error.strerror or str(error)) from None
        return cls(data, path)

    @classmethod
    def from_graph(cls, graph: Graph, name: str = "<built>") -> Model:
        return cls.from_graphs([graph], name)

    @classmethod
    def from_graphs(cls, graphs: Sequence[Graph], name: str = "<built>") -> Model:
        """The first is the main graph, and its ops call the others by their position."""
        return cls(writer.pack(writer.to_schema(*graphs)), name)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def total_ops(self) -> int:
        """Of the main graph and the subgraphs together."""
        return sum(len(graph.ops) for graph in self.graphs)

    @cached_property
    def stateful(self) -> bool:
        """Whether a run can depend on the runs before it, as a random op's does too."""
        return self.carries_state or self._has(ops.Effect.RANDOM)

    @cached_property
    def carries_state(self) -> bool:
        """Whether a run leaves numbers behind for the next."""
        variables = any(value.variable for graph in self.graphs for value in graph.values)
        return variables or self._has(ops.Effect.WRITES_STATE)

    def _has(self, effect: ops.Effect) -> bool:
        return any(ops.definition(op).effect is effect for graph in self.graphs for op in graph.ops)

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """The main graph's inputs, under their signature's names where there is one."""
        return self._named(self.graph.inputs, "inputs")

    @cached_property
    def outputs(self) -> tuple[Value, ...]:
        return self._named(self.graph.outputs, "outputs")

    def input_index(self, key: str | int) -> int:
        """The position of an input, given that position, its signature name or its tensor name."""
        return self._position(key, self.inputs, self.graph.inputs, "input")

    def output_index(self, key: str | int) -> int:
        return self._position(key, self.outputs, self.graph.outputs, "output")

    def select(self, signature: str | None = None) -> Model:
        """A model that holds only one signature (by default the main graph's) and what it calls.

        Delegates are applied to every subgraph, and Google's GL delegate keeps the state of just one.
        """
        if signature is not None and signature not in self.signatures:
            known = ", ".join(self.signatures) or "none"
            raise UsageError(f"{self.name} has no signature {signature!r}; it has: {known}")
        first = 0 if signature is None else self.signatures[signature].subgraph
        if len(self.signatures) <= 1 and first == 0:
            return self
        root = reader.unpack(self.data)
        kept = list(dict.fromkeys([first, *called(self.graphs, self.graphs[first].ops)]))
        numbers = {old: new for new, old in enumerate(kept)}
        for index in kept:
            for op, operator in zip(
                self.graphs[index].ops, root.subgraphs[index].operators or (), strict=True
            ):
                if options := renumbered_calls(op, numbers):
                    table = operator.builtinOptions or operator.builtinOptions2
                    for attribute, old in vars(table).items():
                        setattr(table, attribute, options.get(snake_case(attribute), old))
        root.subgraphs = [root.subgraphs[index] for index in kept]
        root.signatureDefs = [
            stored
            for stored in root.signatureDefs
            if stored.subgraphIndex == first and signature in (None, reader.text(stored.signatureKey))
        ][:1]
        for stored in root.signatureDefs:
            stored.subgraphIndex = 0
        return Model(writer.pack(root), self.name)

    def with_input_shapes(self, shapes: Sequence[Sequence[int]]) -> Model:
        """The model with these input shapes and no dynamic axis, which is what GPU delegates accept."""
        values = list(self.graph.values)
        for index, value, shape in zip(self.graph.inputs, self.inputs, shapes, strict=True):
            check_shape(value, shape)
            values[index] = replace(values[index], shape=tuple(shape))
        # Where a shape can't be known yet, TFLite propagates it itself.
        graph, misfits = with_known_shapes(replace(self.graph, values=tuple(values)))
        if new := misfits.keys() - with_known_shapes(self.graph)[1].keys():
            index = min(new)
            raise UsageError(
                f"{self.name} can't take the shapes {list(map(list, shapes))}: "
                f"op {index} ({graph.ops[index].name}) has inconsistent operands: {misfits[index]}"
            )
        root = reader.unpack(self.data)
        for tensor, value in zip(root.subgraphs[0].tensors, graph.values, strict=True):
            with _naming(self.name):
                reader.check_size(value)
            tensor.shape, tensor.shapeSignature = list(value.shape), None
        return Model(writer.pack(root), self.name)

    def _signature(self, stored: Any) -> Signature:
        inputs, outputs = (
            {reader.text(entry.name): entry.tensorIndex for entry in entries or ()}
            for entries in (stored.inputs, stored.outputs)
        )
        if stored.subgraphIndex >= len(self.graphs) or any(
            index >= len(self.graphs[stored.subgraphIndex].values)
            for index in (*inputs.values(), *outputs.values())
        ):
            raise ModelError("the model is damaged: a signature points outside it")
        return Signature(stored.subgraphIndex, inputs, outputs)

    def _named(self, indices: tuple[int, ...], side: str) -> tuple[Value, ...]:
        main = next((signature for signature in self.signatures.values() if signature.subgraph == 0), None)
        names = {index: name for name, index in getattr(main, side).items()} if main else {}
        values = self.graph.values
        return tuple(replace(values[i], name=names.get(i) or values[i].name) for i in indices)

    def _position(self, key: str | int, named: Sequence[Value], indices: Sequence[int], kind: str) -> int:
        for candidates in (
            range(len(named)),
            [value.name for value in named],
            [self.graph.values[index].name for index in indices],
        ):
            if key in candidates:
                return list[object](candidates).index(key)
        known = ", ".join(value.name for value in named) or "none"
        raise UsageError(f"{self.name} has no {kind} {key!r}; it has: {known}")

    def __reduce__(self) -> tuple[type[Model], tuple[bytes, str]]:
        return Model, (self.data, self.name)

    def __repr__(self) -> str:
        return f"<Model {self.name}: {len(self.graph.ops)} ops>"


def check_shape(value: Value, shape: Sequence[int]) -> None:
    """Raises `UsageError` unless `shape` differs from the input's own only in its dynamic axes."""
    if len(shape) != len(value.shape) or any(
        n < 1 if axis in value.dynamic_axes else n != value.shape[axis] for axis, n in enumerate(shape)
    ):
        wanted = ", ".join("any" if i in value.dynamic_axes else str(n) for i, n in enumerate(value.shape))
        raise UsageError(f"input {value.name!r} needs the shape [{wanted}], not {list(shape)}")


def _check_length(length: int) -> None:
    if length > reader.MAX_MODEL_BYTES:
        raise ModelError(f"the model takes {length:,} bytes; the limit is 2 GiB")


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None
