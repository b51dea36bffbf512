"""Follows a model through its calls, loops and state, and leaves a straight line of simple ops.

Numbers are computed only where a shape or a turn of control depends on them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, MutableMapping, Sequence
from dataclasses import replace

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph, Op, Value, ops
from ...lowlevel.model.analysis import ancestors
from ...lowlevel.model.decompositions import DECOMPOSITIONS, Expansion, decompose
from ...lowlevel.model.graph import NUMERIC_TYPES, Array
from .borrowed import BorrowedOp, RunOnCpu
from .complexes import Complexes, is_complex
from .recorder import Lacking, Recorder
from .trace import Caveat

MOST_TURNS = 20_000  # of all loops in one sequence

# A variable tensor by the Value that declares it, or a resource variable by its name.
_Variable = Value | str


class Tracer:
    """Each call of `step` adds one run of the main graph, from the state that the last one left."""

    def __init__(
        self, graphs: Sequence[Graph], unpacked: MutableMapping[Value, Array], cpu: RunOnCpu | None
    ) -> None:
        self._graphs, self._cpu = graphs, cpu
        self._recorder = Recorder(unpacked)
        self._complexes = Complexes(self._recorder)
        self.trace, self._values = self._recorder.trace, self._recorder.values
        self._state: dict[_Variable, int] = {}
        self._initialized: set[int] = set()  # the subgraphs that CALL_ONCE has run
        self._stack: list[Graph] = []
        self._needed: dict[Graph, list[int]] = {}
        self._expansions: dict[object, tuple[Op, Expansion | None]] = {}  # the op keeps its options alive
        self._turns = 0  # of all loops together
        self.places: dict[int, int] = {}  # where the latest step's values of the main graph are

    def step(self, inputs: Sequence[Array], wanted: Sequence[int]) -> list[int]:
        """The places in the trace of the `wanted` values of the main graph."""
        graph, self.places = self._graphs[0], {}
        for index, stored in zip(graph.inputs, inputs, strict=True):
            value = graph.values[index]
            place = self._recorder.input(value, stored)
            self.places[index] = self._complexes.split(place, value) if is_complex(value) else place
        places = self._run(graph, self.places, ancestors(graph, {*wanted, *graph.outputs}), wanted)
        if odd := [
            self._values[place].dtype for place in places if self._values[place].dtype not in NUMERIC_TYPES
        ]:
            raise UnsupportedError(f"{odd[0]} tensors")
        return [self._complexes.joined(place) for place in places]

    def _run(
        self, graph: Graph, places: dict[int, int], order: Sequence[int], wanted: Sequence[int]
    ) -> list[int]:
        def place(index: int) -> int:
            if index < 0 or index in places:
                return places.get(index, -1)
            value = graph.values[index]
            if not value.variable:
                return self._recorder.constant(value)
            if value not in self._state:
                zeros = np.zeros(value.shape, value.dtype if value.dtype == "bool" else np.float32)
                self._state[value] = self._recorder.numbers(replace(value, data=None), zeros)
            return self._state[value]

        self._stack.append(graph)
        for position in order:
            op = graph.ops[position]
            if len(self._stack) == 1:
                self._recorder.origin = position
            results, updates = self._op(op, graph.values, [place(index) for index in op.inputs])
            places.update(zip(op.outputs, results, strict=True))
            for operand, content in updates.items():
                if (value := graph.values[op.inputs[operand]]).variable:
                    self._state[value] = content
        self._stack.pop()
        return [place(index) for index in wanted]

    def _op(self, op: Op, declared: Sequence[Value], operands: list[int]) -> tuple[list[int], dict[int, int]]:
        """The places of the op's results, and of the new content of each operand that it overwrites."""
        recorder, name = self._recorder, ops.definition(op).name
        outputs = tuple(recorder.result(declared[index]) for index in op.outputs)
        inner = tuple(recorder.result(declared[index]) for index in op.intermediates)
        bound = replace(op, inputs=tuple(operands), outputs=outputs, intermediates=inner)
        try:
            if name in _CONTROL:
                results = _CONTROL[name](self, bound)
                ops.site(self._values, bound).require(
                    len(results) == len(outputs), "it miscounts its results"
                )
                return [self._as_declared(*pair) for pair in zip(results, outputs, strict=True)], {}
            return self._compute(recorder.settled(bound))
        except ops.OperandError as error:
            lacking = f"{op.name} with these operands ({error})"
        except Lacking as error:
            lacking = str(error)
        has_state = any(declared[index].variable for index in op.inputs if index >= 0)
        if has_state or name in _CONTROL:
            raise UnsupportedError(lacking)
        return self._borrow(bound, lacking), {}

    def _compute(self, op: Op) -> tuple[list[int], dict[int, int]]:
        definition = ops.definition(op)
        if definition is ops.OPAQUE:
            raise Lacking(op.name)
        try:
            self._recorder.shape_results(op)
            shaped = True
        except ops.UnknownShapeError:
            shaped = False
        if definition.name in DECOMPOSITIONS and (expansion := self._expansion(op)) is not None:
            return self._expand(op, expansion)
        if not shaped:
            raise Lacking(op.name)
        if any(is_complex(self._values[index]) for index in (*op.inputs, *op.outputs) if index >= 0):
            return self._complexes.apply(op), {}
        self._recorder.apply(op)
        return list(op.outputs), {}

    def _expansion(self, op: Op) -> Expansion | None:
        """Each step of a sequence meets the same ops again."""
        outer = Expansion.tensors_of(op)
        forms = [
            v if v.data is not None else (v.shape, v.dtype, v.quantization)
            for v in map(self._values.__getitem__, outer)
        ]
        key = (
            op.name,
            id(op.options),
            tuple(index < 0 or outer.index(index) - len(outer) for index in op.inputs),
            *forms,
        )
        if key not in self._expansions:
            self._expansions[key] = op, decompose(self._values, op, self._graphs, wide=True)
        return self._expansions[key][1]

    def _expand(self, op: Op, expansion: Expansion) -> tuple[list[int], dict[int, int]]:
        graph, recorder = expansion.graph(), self._recorder
        wanted, count = [*expansion.results, *expansion.updates.values()], len(expansion.results)
        places = self._run(
            graph, dict(enumerate(Expansion.tensors_of(op))), ancestors(graph, wanted, effects=True), wanted
        )
        for index, role in ops.definition(op).operands(op):
            caveats = recorder.caveats([index])
            if role is ops.Role.TEMPLATE:  # a random tensor's shape isn't random
                caveats = frozenset(caveat for caveat in caveats if caveat.guard is not None)
            recorder.qualify(places, caveats)
        changed = (expansion.site.op.inputs.index(variable) for variable in expansion.updates)
        return places[:count], dict(zip(changed, places[count:], strict=True))

    def _borrow(self, op: Op, lacking: str) -> list[int]:
        recorder, values = self._recorder, self._values
        passed = [values[i] for i in (*op.inputs, *op.outputs) if i >= 0 and values[i].data is None]
        plain = all(value.dtype in NUMERIC_TYPES and not is_complex(value) for value in passed)
        if self._cpu is None or not plain or not op.outputs:
            raise UnsupportedError(lacking)
        borrowed = BorrowedOp(op, values, self._graphs, self._cpu)
        operands = [recorder.known(index) for index in borrowed.fed]
        try:
            results = borrowed.run(operands)
        except UnsupportedError:  # it may still run among the other ops
            raise UnsupportedError(lacking) from None
        for index, result in zip(op.outputs, results, strict=True):
            values[index] = replace(values[index], shape=result.shape)
        recorder.node(ops.OPAQUE, Op(op.name, tuple(borrowed.fed), op.outputs), borrowed.rule())
        self.trace.borrowed[lacking] = None
        self.trace.borrowed_ops.add(recorder.origin)
        return list(op.outputs)

    def _as_declared(self, place: int, declared: int) -> int:
        """Calls and variables hand bytes on, and each tensor gives those its own scale."""
        value, like = self._values[place], self._values[declared]
        if value.dtype != like.dtype:
            raise UnsupportedError(
                f"a way to pass {value.dtype} numbers to the {like.dtype} tensor {like.name!r}"
            )
        if value.quantization == like.quantization or "int" not in value.dtype:
            return place
        if value.quantization is None or like.quantization is None:
            return self._recorder.op("CAST", place, like=like)
        return self._recorder.op("RESHAPE", place, like=like, new_shape=value.shape)

    def _call(self, number: int, arguments: Sequence[int]) -> list[int]:
        if not 0 <= number < len(self._graphs) or (graph := self._graphs[number]) in self._stack:
            raise ops.OperandError(f"it can't call subgraph {number}")
        if len(arguments) != len(graph.inputs) or -1 in arguments:
            raise ops.OperandError(f"subgraph {number} takes {len(graph.inputs)} operands")
        places = {
            index: self._as_declared(place, self._recorder.add(graph.values[index]))
            for index, place in zip(graph.inputs, arguments, strict=True)
        }
        if graph not in self._needed:  # its caller may read whatever state it writes
            self._needed[graph] = ancestors(graph, graph.outputs, effects=True)
        return self._run(graph, places, self._needed[graph], graph.outputs)

    def _decided(self, condition: int, name: str) -> tuple[int, frozenset[Caveat]]:
        """The one number that a condition holds, and what rests on it."""
        numbers = self._recorder.known(condition)
        if numbers.size != 1:
            raise ops.OperandError("its condition isn't a single number")
        return int(numbers.item()), self._recorder.guard(condition, name)

    def _qualified(
        self, results: list[int], before: dict[_Variable, int], caveats: frozenset[Caveat]
    ) -> list[int]:
        """Marks what a call gave and wrote. A result may be an older value, so the marks go on copies."""
        if not caveats:
            return results

        def marked(place: int) -> int:
            value = self._values[place]
            if value.dtype in NUMERIC_TYPES and not is_complex(value):
                place = self._recorder.op("RESHAPE", place, like=value, new_shape=value.shape)
            self._recorder.qualify([self._complexes.joined(place), place], caveats)
            return place

        self._state |= {key: marked(place) for key, place in self._state.items() if before.get(key) != place}
        return [marked(place) for place in results]

    def _if(self, op: Op) -> list[int]:
        ops.site(self._values, op).operand(0)
        (condition, *arguments), branches = op.inputs, ops.callees(op)
        if condition in self._recorder.varying and (
            both := self._both_branches(condition, branches, arguments)
        ):
            return both
        before, (taken, caveats) = dict(self._state), self._decided(condition, op.name)
        return self._qualified(self._call(branches[0 if taken else 1], arguments), before, caveats)

    def _both_branches(self, condition: int, branches: list[int], arguments: list[int]) -> list[int] | None:
        """Selects between their results, so that a near tie allows either. None if those aren't alike."""
        recorder, before, depth = self._recorder, dict(self._state), len(self._stack)
        if self._values[condition].size != 1 or self._values[condition].dtype != "bool":
            return None
        outcomes = []
        try:
            for number in branches:
                outcomes.append((self._call(number, arguments), self._state))
                self._state = dict(before)
        except UnsupportedError:  # perhaps only in the branch that these inputs never take
            self._state = before
            del self._stack[depth:]
            return None
        (first, first_state), (second, second_state) = outcomes
        if len(first) != len(second) or first_state.keys() != second_state.keys():
            return None
        pairs = [
            *zip(first, second, strict=True),
            *((first_state[key], second_state[key]) for key in first_state),
        ]
        if not all(a == b or _alike(self._values[a], self._values[b]) for a, b in pairs):
            return None
        scalar = recorder.op("RESHAPE", condition, like=self._values[condition], new_shape=())
        merged = [
            a if a == b else recorder.op("SELECT_V2", scalar, a, b, like=self._values[a]) for a, b in pairs
        ]
        self._state = dict(zip(first_state, merged[len(first) :], strict=True))
        return merged[: len(first)]

    def _case(self, op: Op) -> list[int]:
        site, branches = ops.site(self._values, op), ops.callees(op)
        site.require(branches and site.given(0), "it has no branch")
        before, (taken, caveats) = dict(self._state), self._decided(op.inputs[0], op.name)
        number = branches[taken if 0 <= taken < len(branches) else -1]
        return self._qualified(self._call(number, op.inputs[1:]), before, caveats)

    def _while(self, op: Op) -> list[int]:
        (test, body), carried = ops.callees(op), list(op.inputs)
        before, caveats = dict(self._state), frozenset[Caveat]()
        while True:
            conditions = self._call(test, carried)
            ops.site(self._values, op).require(len(conditions) == 1, "its condition isn't a single number")
            goes_on, more = self._decided(conditions[0], op.name)
            caveats |= more
            if not goes_on:
                return self._qualified(carried, before, caveats)
            self._turns += 1
            if self._turns > MOST_TURNS:
                raise UnsupportedError(f"room for a loop of more than {MOST_TURNS:,} turns")
            carried = self._call(body, carried)

    def _call_once(self, op: Op) -> list[int]:
        if (number := ops.callees(op)[0]) not in self._initialized:
            self._initialized.add(number)
            self._call(number, [])
        return []

    def _handle(self, op: Op) -> list[int]:
        name = repr([op.options.get(key) or b"" for key in ("container", "shared_name")])
        return [self._recorder.add(Value(name, (), "resource"))]

    def _variable(self, op: Op) -> str:
        site = ops.site(self._values, op)
        site.require(site.operand(0).dtype == "resource", "its first operand is no handle")
        return site.operand(0).name

    def _read(self, op: Op) -> list[int]:
        if self._variable(op) not in self._state:
            raise ops.OperandError("it reads a variable that nothing has written")
        return [self._state[self._variable(op)]]

    def _assign(self, op: Op) -> list[int]:
        ops.site(self._values, op).operand(1)
        self._state[self._variable(op)] = op.inputs[1]
        return []


def _alike(a: Value, b: Value) -> bool:
    same = (a.shape, a.dtype, a.quantization) == (b.shape, b.dtype, b.quantization)
    return same and a.dtype in NUMERIC_TYPES and not is_complex(a)


_CONTROL: dict[str, Callable[[Tracer, Op], list[int]]] = {
    "IF": Tracer._if,
    "STABLEHLO_CASE": Tracer._case,
    "WHILE": Tracer._while,
    "CALL_ONCE": Tracer._call_once,
    "STABLEHLO_COMPOSITE": lambda self, op: self._call(ops.callees(op)[0], op.inputs),
    "VAR_HANDLE": Tracer._handle,
    "READ_VARIABLE": Tracer._read,
    "ASSIGN_VARIABLE": Tracer._assign,
}
CONTROL_OPS: Collection[str] = _CONTROL.keys()
