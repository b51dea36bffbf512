"""A verified TFLite model: its file's bytes, and all that they hold."""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..errors import ModelError, UsageError
from . import ops
from .calls import called, with_callees, without
from .contents import Contents, Signature
from .format import appended, reader, storage, writer
from .format.verify import FileBytes, check_identifier
from .graph import Graph, Value
from .shapes import check_declared_shapes, with_known_shapes

# The metadata that changes how a backend runs any part of the model.
PRECISION_HINT = "reduced_precision_support"
_RUNTIME_METADATA = (PRECISION_HINT, "keep_stablehlo_constant")
# The metadata that names ops or inner tensors by number, and so is wrong for any other graph.
_NUMBERED_METADATA = ("model_control_dependencies", "OfflineMemoryAllocation")


class Model:
    """Runners run `graph`, the first subgraph; `select` gives the model for another signature."""

    def __init__(self, data: FileBytes, name: str = "<bytes>") -> None:
        in_place = isinstance(data, mmap.mmap) or (isinstance(data, memoryview) and data.readonly)
        self.data, self.name = data if in_place else bytes(data), name
        self.parts = [memoryview(self.data)]
        with _naming(name):
            _check_length(len(self.data))
            self._hold(reader.read(self.data))

    def _hold(self, contents: Contents) -> None:
        self.contents, self.graphs, self.signatures = contents, contents.graphs, contents.signatures
        for index in {0, *(signature.subgraph for signature in self.signatures.values())}:
            check_declared_shapes(self.graphs[index])
        self.graph = self.graphs[0]

    @cached_property
    def parts(self) -> list[memoryview]:
        """The file's bytes. A model that was derived from another has that one's weights among them."""
        return writer.write(self.contents, writer.SHARED_FROM)

    @cached_property
    def data(self) -> FileBytes:
        """The file's bytes in one piece, which for a derived model takes a copy of its weights."""
        return storage.stored(self.parts, {})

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
            data = _file_bytes(path)
        return cls(data, path)

    @classmethod
    def from_graph(cls, graph: Graph, name: str = "<built>") -> Model:
        return cls.from_graphs([graph], name)

    @classmethod
    def from_graphs(cls, graphs: Sequence[Graph], name: str = "<built>") -> Model:
        """The first is the main graph, and its ops call the others by their position."""
        return cls.from_contents(Contents(tuple(graphs)), name)

    @classmethod
    def from_contents(
        cls, contents: Contents, name: str = "<built>", files: Mapping[str, bytes] | None = None
    ) -> Model:
        return cls(storage.stored(writer.write(contents), files or {}), name)

    @cached_property
    def metadata(self) -> Mapping[str, bytes]:
        return dict(self.contents.metadata)

    @cached_property
    def files(self) -> Mapping[str, bytes]:
        """Those that are appended to the model, such as its labels."""
        with _naming(self.name):
            return appended.read_files(self.data)

    @cached_property
    def identity(self) -> str:
        """The file's hash, with what `select` and `with_input_shapes` did to it. No writer changes it."""
        return self.sha256

    @property
    def address(self) -> int:
        """Of the bytes, for a runtime that reads them in place while this model lives."""
        return int(np.frombuffer(self.data, np.uint8).ctypes.data)

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for part in self.parts:
            digest.update(part)
        return digest.hexdigest()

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
        chosen = [
            (key, replace(each, subgraph=0))
            for key, each in self.signatures.items()
            if each.subgraph == first and signature in (None, key)
        ]
        graphs = tuple(with_callees(self.graphs, self.graphs[first]))
        contents = replace(self._unnumbered(), graphs=graphs, signatures=dict(chosen[:1]))
        return self._derived(contents, f"subgraph {first}")

    def with_input_shapes(self, shapes: Sequence[Sequence[int]]) -> Model:
        """The model with these input shapes and no dynamic axis, which is what GPU delegates accept."""
        values = list(self.graph.values)
        for index, value, shape in zip(self.graph.inputs, self.inputs, shapes, strict=True):
            check_shape(value, shape)
            values[index] = replace(values[index], shape=tuple(map(int, shape)))
        # Where a shape can't be known yet, TFLite propagates it itself.
        graph, misfits = with_known_shapes(replace(self.graph, values=tuple(values)))
        if new := misfits.keys() - with_known_shapes(self.graph)[1].keys():
            index = min(new)
            raise UsageError(
                f"{self.name} can't take the shapes {list(map(list, shapes))}: "
                f"op {index} ({graph.ops[index].name}) has inconsistent operands: {misfits[index]}"
            )
        with _naming(self.name):
            for value in graph.values:
                reader.check_size(value)
        fixed = tuple(replace(each, dynamic_axes=()) if each.dynamic_axes else each for each in graph.values)
        contents = replace(self.contents, graphs=(replace(graph, values=fixed), *self.graphs[1:]))
        return self._derived(contents, f"shapes {[list(map(int, shape)) for shape in shapes]}")

    def with_external_weights(self, groups: Mapping[bytes, FileBytes]) -> Model:
        """The model with the weights that it keeps in these named groups of buffers, as one file."""
        with _naming(self.name):
            contents = reader.read(self.data, groups)
        hashes = ", ".join(hashlib.sha256(group).hexdigest() for group in groups.values())
        return self._derived(contents, f"weights {hashes}")

    def with_graphs(self, graphs: Sequence[Graph]) -> Model:
        """This model in all but its graphs, which keep their places and their ports.

        A subgraph that is no longer called is left out, since a delegate would still be offered it.
        """
        entries = {0, *(signature.subgraph for signature in self.signatures.values())}
        before, after = (
            set(called(each, [op for number in entries for op in each[number].ops]))
            for each in (self.graphs, graphs)
        )
        kept, numbers = without(graphs, {*before, *range(len(self.graphs), len(graphs))} - after - entries)
        signatures = {}
        for key, signature in self.signatures.items():
            moved = _moved(signature, self.graphs[signature.subgraph], graphs[signature.subgraph])
            signatures[key] = replace(moved, subgraph=numbers[signature.subgraph])
        contents = replace(self._unnumbered(), graphs=tuple(kept), signatures=signatures)
        return Model.from_contents(contents, self.name, self.files)

    def part(self, graph: Graph, callees: Sequence[Graph] = ()) -> Model:
        """A model of `graph`, which a backend runs as it does this one. It calls our graphs or `callees`."""
        return Model.from_contents(self._contents_of_part(graph, callees), self.name)

    def excerpt(self, graph: Graph, how: str | None = None) -> Model:
        """A `part` made of this model's own ops and tensors. It shares them, and is written only on demand.

        `how` tells it from any other excerpt, so that its identity needs no hash of its bytes.
        """
        return self._derived(self._contents_of_part(graph), how)

    def _contents_of_part(self, graph: Graph, callees: Sequence[Graph] = ()) -> Contents:
        return Contents(
            tuple(with_callees(callees or self.graphs, graph)),
            metadata=tuple(entry for entry in self.contents.metadata if entry[0] in _RUNTIME_METADATA),
            other_fields=self.contents.other_fields,
        )

    def renamed(self, name: str) -> Model:
        model = object.__new__(Model)
        vars(model).update(vars(self), name=name)
        return model

    def _derived(self, contents: Contents, how: str | None) -> Model:
        """`contents` come from a file that was verified, so they needn't be written and read again."""
        model = object.__new__(Model)
        model.name, model.files = self.name, {}
        with _naming(self.name):
            model._hold(contents)
        if how is not None:
            model.identity = f"{self.identity}, {how}"
        return model

    def _unnumbered(self) -> Contents:
        kept = tuple(entry for entry in self.contents.metadata if entry[0] not in _NUMBERED_METADATA)
        return replace(self.contents, metadata=kept)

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
        return Model, (bytes(self.data), self.name)

    def __repr__(self) -> str:
        return f"<Model {self.name}: {len(self.graph.ops)} ops>"


def check_shape(value: Value, shape: Sequence[int]) -> None:
    """Raises `UsageError` unless `shape` differs from the input's own only in its dynamic axes."""
    if len(shape) != len(value.shape) or any(
        n < 1 if axis in value.dynamic_axes else n != value.shape[axis] for axis, n in enumerate(shape)
    ):
        wanted = ", ".join("any" if i in value.dynamic_axes else str(n) for i, n in enumerate(value.shape))
        raise UsageError(f"input {value.name!r} needs the shape [{wanted}], not {list(shape)}")


def _moved(signature: Signature, old: Graph, new: Graph) -> Signature:
    """A port is found by its tensor's name, or by its position where the names don't tell."""

    def moved(names: Mapping[str, int], before: Sequence[int], after: Sequence[int]) -> dict[str, int]:
        if not set(names.values()) <= set(before):
            raise ModelError("a signature names a tensor that is no input or output of its graph")
        by_name = {new.values[index].name: index for index in after}
        if len(by_name) == len(set(after)) and by_name.keys() == {old.values[i].name for i in before}:
            return {key: by_name[old.values[index].name] for key, index in names.items()}
        return {key: after[before.index(index)] for key, index in names.items()}

    inputs = moved(signature.inputs, old.inputs, new.inputs)
    return Signature(signature.subgraph, inputs, moved(signature.outputs, old.outputs, new.outputs))


def _file_bytes(path: str) -> FileBytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe could block for ever
            raise ModelError("not a regular file")
        with open(path, "rb") as file:
            check_identifier(file.read(512))
            _check_length(status.st_size)
            return storage.part_of(file, 0, status.st_size)
    except OSError as error:
        raise ModelError(error.strerror or str(error)) from None


def _check_length(length: int) -> None:
    if length > reader.MAX_MODEL_BYTES:
        raise ModelError(f"the model takes {length:,} bytes; the limit is {reader.MAX_MODEL_BYTES >> 30} GiB")


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None
