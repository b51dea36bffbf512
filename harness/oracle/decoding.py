"""What a decoder must give after a prompt and some steps, in which it only ever meets its own cache."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...lowlevel.model import Graph, GraphBuilder, Model, Op, Value
from ...lowlevel.model.graph import Array
from ..cache import Arrays, DiskCache, Store
from ..inputs.decoders import Decoder, Phase
from ..progress import Stage
from ..reference.evaluator import Evaluator
from ..status import Method, Source
from .band import Band, derived_band, pack, unpack, user_band
from .computed import comparable
from .cpu import RunOnCpu
from .oracle import Oracle


@dataclass(frozen=True)
class DecoderRun:
    """One run of a signature, on `tokens` from the position `start`."""

    phase: Phase
    start: int
    tokens: Array


class DecodingReference:
    """Shared by all backends. It works on one text at a time, since each holds many copies of the cache."""

    def __init__(
        self, decoder: Decoder, seed: int, tolerances: tuple[float | None, float | None], cpu: RunOnCpu
    ) -> None:
        self.decoder, self.seed, self._cpu = decoder, seed, cpu
        self._tolerances = None if tolerances == (None, None) else tolerances
        self._store, self._turn = Store(), threading.Lock()
        phases = decoder.prefill, decoder.decode
        self.evaluators = {phase.key: Evaluator(phase.model, cpu) for phase in phases}  # of one step each

    def oracle(self, calls: Sequence[DecoderRun]) -> Oracle:
        """Its one sample has the logits of each call that gives some, and then the last cache."""
        return _Decoded(self, calls, Method.USER if self._tolerances else Method.DERIVED)

    def bands(self, calls: Sequence[DecoderRun], precision: str) -> list[Band]:
        source = self.decoder.source
        text = tuple((call.phase.key, call.start, call.tokens.tobytes()) for call in calls)

        def kept() -> Arrays:
            graph, inputs = _unrolled(source, calls, self.seed)
            evaluator = Evaluator((graph, *source.graphs[1:], source.graph), self._cpu)
            return DiskCache.usual().get(
                (source, text, self.seed, self._tolerances, precision),
                lambda: pack(self._derived(evaluator, inputs, precision)),
                lambda: not evaluator.borrowed,
            )

        with self._turn:
            return unpack(self._store.get((text, precision), kept))

    def close(self) -> None:
        self._store.close()

    def _derived(self, evaluator: Evaluator, inputs: Sequence[Array], precision: str) -> list[Band]:
        values = [evaluator.graph.values[index] for index in evaluator.graph.outputs]
        if self._tolerances is not None:
            truths = map(comparable, values, evaluator.run(inputs))
            return [user_band(*pair, *self._tolerances) for pair in zip(values, truths, strict=True)]
        stage = Stage(f"{precision} tolerances of the decoded text", "ops")
        [bounds] = evaluator.bounds_steps([inputs], precision, tick=stage.advance)
        return [derived_band(value, bounds.pop(0)) for value in values]


class _Decoded(Oracle):
    def __init__(self, reference: DecodingReference, calls: Sequence[DecoderRun], method: Method) -> None:
        last = calls[-1].phase
        values = [c.phase.model.outputs[c.phase.logits] for c in calls if c.phase.logits is not None]
        values += [last.model.outputs[last.caches[name][1]] for name in calls[0].phase.caches]
        ports = tuple(range(len(values)))
        super().__init__(Model.from_graph(Graph(tuple(values), (), ports, ports)), method, Source.FLOAT64)
        self._reference, self._calls = reference, calls
        self.knows_floats = method is Method.DERIVED

    def __len__(self) -> int:
        return 1

    def bands(self, sample: int, precision: str) -> list[Band]:
        return self._reference.bands(self._calls, precision)


def _unrolled(source: Model, calls: Sequence[DecoderRun], seed: int) -> tuple[Graph, list[Array]]:
    """A graph that makes the calls, and its inputs. It takes the source's main graph to stand last."""
    builder, arrays = GraphBuilder(), list[Array]()

    def fed(value: Value, array: Array) -> int:
        builder.inputs.append(builder.add(value))
        arrays.append(array)
        return builder.inputs[-1]

    empty, cache, logits = calls[0].phase.empty_cache(), dict[object, int](), []
    for call in calls:
        phase, model = call.phase, call.phase.model
        carried = {entry: cache[name] for name, (entry, _) in phase.caches.items() if name in cache}
        given = enumerate(zip(model.inputs, phase.inputs(call.start, call.tokens, empty, seed), strict=True))
        operands = tuple(carried[i] if i in carried else fed(*pair) for i, pair in given)
        results = tuple(builder.add(replace(value, data=None)) for value in model.outputs)
        callee = {"decomposition_subgraph_index": source.signatures[phase.key].subgraph or len(source.graphs)}
        builder.ops.append(Op("STABLEHLO_COMPOSITE", operands, results, callee))
        cache = {name: results[phase.caches[name][1]] for name in empty}
        logits += [] if phase.logits is None else [results[phase.logits]]
    return builder.graph(*logits, *cache.values()), arrays
