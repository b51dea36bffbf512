"""Llama-like decoders with random weights, with the signatures and names that litert-torch gives them."""

from dataclasses import dataclass, field, replace

import numpy as np

from liteprobe.harness.device.agent import Agent
from liteprobe.lowlevel.model import GraphBuilder, Model, Quantization
from liteprobe.lowlevel.model.contents import Contents, Signature


@dataclass
class RandomDecoder:
    layers: int = 1
    width: int = 32
    hidden: int = 48
    heads: int = 2
    vocabulary: int = 50
    capacity: int = 16
    int8: bool = False
    weights: dict = field(default_factory=dict)  # the signatures share them

    def model(self, **lengths):
        """Each keyword is a signature, and says how many tokens it takes. Only `decode` has logits."""
        graphs, signatures = [], {}
        for key, length in (lengths or {"prefill_8": 8, "decode": 1}).items():
            graph, outputs = self.graph(length, not key.startswith("prefill"))
            inputs = {graph.values[index].name: index for index in graph.inputs}
            signatures[key] = Signature(len(graphs), inputs, outputs)
            graphs.append(graph)
        return Model.from_contents(Contents(tuple(graphs), signatures), "decoder")

    def graph(self, length, with_logits):
        b, outputs = GraphBuilder(), {}
        tokens, places = b.input((1, length), "int32", "tokens"), b.input((length,), "int32", "input_pos")
        mask = b.input((1, 1, length, self.capacity), name="mask")
        start = b.op("PAD", b.op("SLICE", places, [0], [1]), [[2, 1]])
        table = self._matrix(b, "table", self.vocabulary, self.width)
        x = b.op("EMBEDDING_LOOKUP", b.op("RESHAPE", tokens, [length]), table, dtype="float32")
        x = b.op(
            "ADD", x, b.op("GATHER", self._matrix(b, "places", self.capacity, self.width, False), places)
        )
        for layer in range(self.layers):
            x = b.op("ADD", x, self._attention(b, layer, _normed(b, x), start, mask, outputs))
            normed = _normed(b, x)
            gate, up = (self._product(b, f"{name}{layer}", normed, self.hidden) for name in ("gate", "up"))
            inner = b.op("MUL", b.op("MUL", gate, b.op("LOGISTIC", gate)), up)
            x = b.op("ADD", x, self._product(b, f"down{layer}", inner, self.width))
        if with_logits:
            outputs["logits"] = self._product(b, "head", _normed(b, x), self.vocabulary)
        else:
            outputs["hidden"] = x
        return b.graph(*outputs.values()), outputs

    def _attention(self, b, layer, x, start, mask, outputs):
        length, depth = b.values[x].shape[0], self.width // self.heads

        def by_head(name):
            flat = self._product(b, f"{name}{layer}", x, self.width)
            return b.op("TRANSPOSE", b.op("RESHAPE", flat, [1, length, self.heads, depth]), [0, 2, 1, 3])

        def cached(name):
            key = f"kv_cache_{name}_{layer}"
            cache = b.input((1, self.heads, self.capacity, depth), name=key)
            outputs[key] = b.op("DYNAMIC_UPDATE_SLICE", cache, by_head(name), start)
            return outputs[key]

        scores = b.op("BATCH_MATMUL", b.op("MUL", by_head("q"), depth**-0.5), cached("k"), adj_y=True)
        mixed = b.op("BATCH_MATMUL", b.op("SOFTMAX", b.op("ADD", scores, mask)), cached("v"))
        flat = b.op("RESHAPE", b.op("TRANSPOSE", mixed, [0, 2, 1, 3]), [length, self.width])
        return self._product(b, f"out{layer}", flat, self.width)

    def _product(self, b, name, x, units):
        weights = self._matrix(b, name, units, b.values[x].shape[-1])
        return b.op("FULLY_CONNECTED", x, weights, -1, dtype="float32", version=12 if self.int8 else 1)

    def _matrix(self, b, name, units, depth, may_quantize=True):
        if name not in self.weights:
            rng = np.random.default_rng(len(self.weights))
            steps = np.frombuffer(rng.bytes(units * depth), np.int8).clip(-127).reshape(units, depth)
            scales = np.float32(rng.uniform(0.5, 1.5, units) / 74 / depth**0.5)
            if self.int8 and may_quantize:
                index = b.constant(steps, "int8", Quantization(tuple(scales.tolist()), (0,) * units))
            else:
                index = b.constant(steps * scales[:, None])
            self.weights[name] = replace(b.values.pop(index), name=name)
        return b.add(self.weights[name])


def _normed(b, x):
    square = b.op("MEAN", b.op("MUL", x, x), [1], keep_dims=True)
    return b.op("MUL", x, b.op("RSQRT", b.op("ADD", square, 1e-6)))


def with_misplaced_update(model, position):
    """As on a backend whose last cache update goes to the next slot, if it begins at this position."""
    graphs = list(model.graphs)
    for number, graph in reversed(list(enumerate(graphs))):
        if updates := [i for i, op in enumerate(graph.ops) if op.name == "DYNAMIC_UPDATE_SLICE"]:
            b, update = GraphBuilder(), graph.ops[updates[-1]]
            b.values, b.inputs, b.ops = list(graph.values), list(graph.inputs), list(graph.ops[: updates[-1]])
            start = update.inputs[2]
            moved = b.op(
                "ADD", start, b.op("CAST", b.op("EQUAL", start, np.int32([position])), dtype="int32")
            )
            b.ops += [replace(update, inputs=(*update.inputs[:2], moved)), *graph.ops[updates[-1] + 1 :]]
            graphs[number] = b.graph(*graph.outputs)
            return Model.from_contents(replace(model.contents, graphs=tuple(graphs)), model.name)
    return model


class AlteredAgent(Agent):
    """Builds `alter(model)` on the real backend, and claims to have run all of the given model."""

    def alter(self, model):
        return model

    def open(self, model, spec):
        info = super().open(self.alter(model), spec)
        return replace(info, delegated_ops=model.total_ops, total_ops=model.total_ops, cpu_ops=())
