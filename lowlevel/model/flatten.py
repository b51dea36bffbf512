"""Turns a model into one straight graph: no calls, no loops, and every shape known.

The reference has a walker of its own, so that a fault in this one can't hide in both.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import UnsupportedError
from . import constants, ops
from .decompositions import DECOMPOSITIONS, decompose
from .graph import Array, Graph, Op, Value
from .ops.base import known_at_run_time

_MOST_OPS = 20_000  # once loops are unrolled; each is up to one launch

# Runs a graph without inputs.
Evaluate = Callable[[Graph], list[Array]]
# A variable tensor by the Value that declares it, or a resource variable by its name.
_Variable = Value | str


@dataclass(frozen=True)
class Flat:
    """The graph's last inputs hold the state before a run, and its last outputs the state after it."""

    graph: Graph
    states: tuple[Array, ...]  # before the first run


def flatten(graphs: Sequence[Graph], evaluate: Evaluate, kernels: Collection[str] | None = None) -> Flat:
    """With `kernels`, ops are decomposed until only those are left, or `UnsupportedError` is raised."""
    return _Flattener(graphs, evaluate, kernels).flatten()


def reachable_ops(kernels: Collection[str]) -> set[str]:
    """The ops that flattening can turn into these."""
    return {*kernels, *DECOMPOSITIONS, *_CONTROL}


class _Flattener:
    """A *place* is the number of a value in the flat graph."""

    def __init__(self, graphs: Sequence[Graph], evaluate: Evaluate, kernels: Collection[str] | None) -> None:
        self._graphs, self._evaluate, self._kernels = graphs, evaluate, kernels
        self._values: list[Value] = []
        self._ops: list[Op] = []
        self._shared: dict[Value, int] = {}  # constants, so that the turns of a loop use one copy
        self._unpacking: dict[int, Op] = {}
        self._foldable: dict[int, Op] = {}  # the op behind each value that follows from constants alone
        self._content: dict[_Variable, int] = {}
        self._carried: dict[
            _Variable, tuple[int, Array]
        ] = {}  # its place before a run, and its first content
        self._first: dict[_Variable, int] = {}  # as the initializer left it
        self._initializers: set[int] = set()  # the subgraphs that CALL_ONCE has run
        self._calls: list[int] = [0]
        self._count = 0

    def flatten(self) -> Flat:
        main = self._graphs[0]
        inputs = [self._add(main.values[index]) for index in main.inputs]
        outputs = self._run(main, dict(zip(main.inputs, inputs, strict=True)), main.outputs)
        inputs += [place for place, _ in self._carried.values()]
        for variable, (before, _) in self._carried.items():
            outputs.append(self._like(self._content[variable], self._values[before], "a variable"))
        self._settle([*outputs, *(place for op in self._ops for place in op.inputs)])
        graph = Graph(
            tuple(self._values), (*self._unpacking.values(), *self._ops), tuple(inputs), tuple(outputs)
        )
        return Flat(graph, tuple(first for _, first in self._carried.values()))

    def _add(self, value: Value) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _run(self, graph: Graph, places: dict[int, int], wanted: Sequence[int]) -> list[int]:
        def place(index: int) -> int:
            if index < 0 or index in places:
                return places.get(index, -1)
            value = graph.values[index]
            if value.variable:
                return self._read(value, value)
            if value not in self._shared:
                self._shared[value] = self._add(value)
            return self._shared[value]

        for position, op in enumerate(graph.ops):
            try:
                results = self._op(op, graph.values, [place(index) for index in op.inputs])
            except UnsupportedError as error:
                if graph is not self._graphs[0]:
                    raise
                how = " has inconsistent operands" if isinstance(error, ops.OperandError) else ""
                raise UnsupportedError(f"op {position} ({op.name}){how}: {error}") from None
            places.update(zip(op.outputs, results, strict=True))
        return [place(index) for index in wanted]

    def _op(self, op: Op, declared: Sequence[Value], operands: list[int]) -> list[int]:
        self._count += 1
        if self._count > _MOST_OPS:
            raise UnsupportedError(f"with its loops unrolled, the model has more than {_MOST_OPS:,} ops")
        outputs, inner = (
            tuple(self._add(replace(declared[index], data=None, dynamic_axes=())) for index in side)
            for side in (op.outputs, op.intermediates)
        )
        bound, definition = (
            replace(op, inputs=tuple(operands), outputs=outputs, intermediates=inner),
            ops.definition(op),
        )
        if definition.name in _CONTROL:
            results = _CONTROL[definition.name](self, bound)
            ops.site(self._values, bound).require(len(results) == len(outputs), "it miscounts its results")
            return [self._typed(*pair) for pair in zip(results, outputs, strict=True)]
        if self._kernels is None:
            self._emit(self._shaped(bound))
            return list(outputs)
        if definition.name not in self._kernels and definition.name not in DECOMPOSITIONS:
            raise UnsupportedError(f"there is no kernel for {op.name}")
        bound = self._shaped(bound)
        if (expansion := decompose(self._values, bound, self._graphs)) is not None:
            wanted = [*expansion.results, *expansion.updates.values()]
            places = self._run(expansion.graph(), dict(enumerate(expansion.outer)), wanted)
            for variable, content in zip(expansion.updates, places[len(outputs) :], strict=True):
                if (value := declared[op.inputs[expansion.site.op.inputs.index(variable)]]).variable:
                    self._content[value] = content
            return places[: len(outputs)]
        if definition.name not in self._kernels:
            raise UnsupportedError(f"there is no kernel for {op.name}")
        self._emit(bound)
        return list(outputs)

    def _shaped(self, op: Op) -> Op:
        """Gives its results their shapes, and its constants the types that TFLite's kernels read them as."""
        definition = ops.definition(op)
        self._settle([place for place, role in definition.operands(op) if role.shapes_result])
        site = ops.site(self._values, op)
        if (
            not definition.callees and definition.shapes is not known_at_run_time
        ):  # or its decomposition knows
            for place, shape in zip(op.outputs, site.result_shapes(), strict=True):
                self._values[place] = replace(self._values[place], shape=shape)
        operands = list(op.inputs)
        for position, place in enumerate(op.inputs):
            if place >= 0 and (value := constants.as_read(site, position)) is not self._values[place]:
                operands[position] = self._add(value)
        return replace(op, inputs=tuple(operands))

    def _emit(self, op: Op) -> None:
        def is_stored(place: int) -> bool:
            return place < 0 or self._values[place].data is not None or place in self._unpacking

        if ops.has(op, ops.Trait.UNPACKS) and is_stored(op.inputs[0]):
            self._unpacking[op.outputs[0]] = op
        elif all(is_stored(place) or place in self._foldable for place in op.inputs):
            self._foldable.update(dict.fromkeys(op.outputs, op))
        else:
            self._ops.append(op)

    def _settle(self, places: Sequence[int]) -> None:
        """Computes those of these values that follow from constants."""
        needed: dict[Op, None] = {}
        pending = wanted = sorted({place for place in places if place in self._foldable})
        while pending:
            found = [self._foldable[place] for place in pending if place in self._foldable]
            pending = [place for op in dict.fromkeys(found) if op not in needed for place in op.inputs]
            needed.update(dict.fromkeys(found))
        if not wanted:
            return
        in_order = sorted(needed, key=lambda op: op.outputs[0])
        # Single numbers are kept too, so that a loop's counter isn't computed from the start each turn.
        small = [place for op in in_order for place in op.outputs if self._values[place].size == 1]
        kept = tuple(dict.fromkeys([*wanted, *small]))
        graph = Graph(tuple(self._values), (*self._unpacking.values(), *in_order), (), kept)
        for place, data in zip(kept, self._evaluate(graph), strict=True):
            self._values[place] = replace(self._values[place], data=data)
            self._foldable.pop(place, None)

    def _known(self, place: int, what: str) -> Array:
        self._settle([place])
        if (data := self._values[place].data) is None:
            raise UnsupportedError(f"{what} depends on the inputs")
        return data

    def _typed(self, place: int, declared: int) -> int:
        like = self._values[declared]
        return self._like(place, replace(like, shape=self._values[place].shape), f"the tensor {like.name!r}")

    def _like(self, place: int, like: Value, what: str) -> int:
        """Calls and variables hand bytes on, which a kernel that holds real numbers can't reinterpret."""
        value = self._values[place]
        same_steps = "int" not in value.dtype or value.quantization == like.quantization
        if (value.dtype, value.shape) != (like.dtype, like.shape) or not same_steps:
            raise UnsupportedError(f"{what} is passed on with another type, shape or scale")
        return place

    def _call(self, number: int, arguments: Sequence[int]) -> list[int]:
        if not 0 <= number < len(self._graphs) or number in self._calls:
            raise ops.OperandError(f"it can't call subgraph {number}")
        graph = self._graphs[number]
        if len(arguments) != len(graph.inputs) or -1 in arguments:
            raise ops.OperandError(f"subgraph {number} takes {len(graph.inputs)} operands")
        pairs = zip(graph.inputs, arguments, strict=True)
        places = {index: self._typed(place, self._add(graph.values[index])) for index, place in pairs}
        self._calls.append(number)
        results = self._run(graph, places, graph.outputs)
        self._calls.pop()
        return results

    def _condition(self, places: Sequence[int]) -> int:
        if len(places) != 1 or places[0] < 0 or self._values[places[0]].size != 1:
            raise ops.OperandError("its condition isn't a single number")
        return places[0]

    def _holds(self, conditions: Sequence[int]) -> bool:
        return bool(self._known(self._condition(conditions), "its condition").item())

    def _apply(self, name: str, like: Value, *operands: int, **options: object) -> int:
        """Adds an op that the model doesn't have."""
        return self._op(Op(name, operands, (0,), options), [like], list(operands))[0]

    def _if(self, op: Op) -> list[int]:
        then, otherwise = ops.callees(op)
        return self._choose(op, [otherwise, then])

    def _choose(self, op: Op, branches: Sequence[int]) -> list[int]:
        """The branch with the condition's number, or else the last. If the inputs decide, all of them run."""
        ops.site(self._values, op).require(branches, "it has no branch")
        condition, arguments = self._condition(op.inputs[:1]), op.inputs[1:]
        self._settle([condition])
        if (known := self._values[condition].data) is not None:
            taken = int(known.item())
            return self._call(branches[taken if 0 <= taken < len(branches) else -1], arguments)
        like = replace(self._values[condition], shape=())
        scalar, before = self._apply("RESHAPE", like, condition, new_shape=()), dict(self._content)
        results = self._call(branches[-1], arguments)
        for number, branch in enumerate(branches[:-1]):
            wanted = self._add(replace(like, data=np.array(number, like.dtype)))
            chosen = self._apply("EQUAL", replace(like, dtype="bool"), scalar, wanted)
            others, self._content = self._content, dict(before)
            own = self._call(branch, arguments)
            ops.site(self._values, op).require(len(own) == len(results), "it miscounts its results")
            results = [self._either(chosen, *pair) for pair in zip(own, results, strict=True)]
            for variable, written in (others | self._content).items():
                pair = (side.get(variable) for side in (self._content, others))
                places = [self._unwritten(variable, self._values[written]) if p is None else p for p in pair]
                self._content[variable] = self._either(chosen, *places)
        return results

    def _either(self, condition: int, chosen: int, otherwise: int) -> int:
        like = self._values[self._like(chosen, self._values[otherwise], "the result of a branch")]
        return chosen if chosen == otherwise else self._apply("SELECT_V2", like, condition, chosen, otherwise)

    def _while(self, op: Op) -> list[int]:
        (test, body), carried = ops.callees(op), list(op.inputs)
        while self._holds(self._call(test, carried)):
            carried = self._call(body, carried)
            self._count += 1  # a body without ops must end too
            if self._count > _MOST_OPS:
                raise UnsupportedError(f"with its loops unrolled, the model has more than {_MOST_OPS:,} ops")
        return carried

    def _call_once(self, op: Op) -> list[int]:
        """What the initializer writes is the state before the first run."""
        if (number := ops.callees(op)[0]) in self._initializers:
            return []
        self._initializers.add(number)
        used, self._content = self._content, {}
        self._call(number, [])
        if self._content.keys() & used.keys():
            raise UnsupportedError("it comes after one of its variables was used")
        self._first, self._content = self._first | self._content, used
        self._settle(list(self._first.values()))
        return []

    def _handle(self, op: Op) -> list[int]:
        name = repr([op.options.get(key) or b"" for key in ("container", "shared_name")])
        return [self._add(Value(name, (), "resource"))]

    def _named(self, op: Op) -> str:
        site = ops.site(self._values, op)
        site.require(site.operand(0).dtype == "resource", "its first operand is no handle")
        return site.operand(0).name

    def _assign(self, op: Op) -> list[int]:
        ops.site(self._values, op).operand(1)
        self._content[self._named(op)] = op.inputs[1]
        return []

    def _read(self, variable: _Variable, like: Value) -> int:
        if variable not in self._content:
            self._content[variable] = self._unwritten(variable, like)
        return self._content[variable]

    def _unwritten(self, variable: _Variable, like: Value) -> int:
        """A variable that this run hasn't written yet comes from the run before."""
        if variable not in self._carried:
            if variable in self._first:
                first = self._known(self._first[variable], "a variable's first content")
            elif isinstance(variable, Value):
                zeros = np.zeros(like.shape)
                first = like.quantization.quantize(zeros, like.dtype) if like.quantization else zeros
            else:
                raise UnsupportedError("it reads a variable that nothing has written")
            place = self._add(replace(like, shape=first.shape, data=None, variable=False))
            self._carried[variable] = place, first.astype(like.dtype)
        return self._carried[variable][0]


_CONTROL: dict[str, Callable[[_Flattener, Op], list[int]]] = {
    "IF": _Flattener._if,
    "STABLEHLO_CASE": lambda self, op: self._choose(op, ops.callees(op)),
    "WHILE": _Flattener._while,
    "CALL_ONCE": _Flattener._call_once,
    "STABLEHLO_COMPOSITE": lambda self, op: self._call(ops.callees(op)[0], op.inputs),
    "VAR_HANDLE": _Flattener._handle,
    "READ_VARIABLE": lambda self, op: [self._read(self._named(op), self._values[op.outputs[0]])],
    "ASSIGN_VARIABLE": _Flattener._assign,
}
