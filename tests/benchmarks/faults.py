"""Plants a driver's kinds of fault in a graph, at the op that writes a named tensor."""

from dataclasses import dataclass, replace

import numpy as np

from liteprobe.harness.device.agent import Agent
from liteprobe.lowlevel.model import GraphBuilder, Model, Value
from liteprobe.lowlevel.model.constants import constant
from liteprobe.lowlevel.model.passes import working_ops

IN_ONE_OP = ("dropped bias", "shifted row", "wrong channel", "wrong edge", "small scale")
HALF, STALE = "fp16 as fp32", "stale output"
_BIASED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


@dataclass(frozen=True)
class Fault:
    kind: str
    index: int  # of the op, in the whole model
    tensor: str
    chance: float  # in [0, 1): which row or channel, or how large a scale


def draw(model, kind, rng):
    """A fault of this kind at a random op that can have it."""
    graph = model.graph
    names = [value.name for value in graph.values]

    def suits(op):
        value = graph.values[op.outputs[0]]
        if kind == "dropped bias" and not (op.name in _BIASED and np.any(constant(graph, op.inputs[2]))):
            return False
        spatial = len(value.shape) == 4 and min(value.shape[1:3]) > 1
        return names.count(value.name) == 1 and (spatial or kind not in ("shifted row", "wrong edge"))

    index = int(rng.choice([index for index in working_ops(graph) if suits(graph.ops[index])]))
    return Fault(kind, index, names[graph.ops[index].outputs[0]], float(rng.random()))


def plant(model, fault):
    """The model as a backend with this fault computes it. fp16 starts at the fault's op and lasts."""
    graph, b = model.graph, GraphBuilder()
    b.values, b.inputs, work, started = list(graph.values), list(graph.inputs), set(working_ops(graph)), False
    for index, op in enumerate(graph.ops):
        here = graph.values[op.outputs[0]].name == fault.tensor
        started |= here
        if here and fault.kind == "dropped bias":
            zeros = b.constant(np.zeros(graph.values[op.inputs[2]].shape))
            b.ops.append(replace(op, inputs=(*op.inputs[:2], zeros)))
        elif here or (started and fault.kind == HALF and index in work):
            right = b.add(replace(graph.values[op.outputs[0]], name=f"right{index}"))
            b.ops.append(replace(op, outputs=(right, *op.outputs[1:])))
            _spoil(b, right, fault)
            b.ops[-1] = replace(b.ops[-1], outputs=op.outputs[:1])
        else:
            b.ops.append(op)
    return Model.from_graph(b.graph(*graph.outputs), model.name) if started else model


def _spoil(b, x, fault):
    shape = b.values[x].shape
    if fault.kind == HALF:
        b.op(
            "CAST", b.op("CAST", x, outputs=[Value("half", shape, "float16")]), outputs=[Value("full", shape)]
        )
    elif fault.kind == "small scale":
        b.op("MUL", x, [1 + 10 ** (-3 + 2.5 * fault.chance)])  # 0.1% to 30%
    elif fault.kind == "wrong channel":
        b.op("MUL", x, 1.0 * (np.arange(shape[-1]) != int(fault.chance * shape[-1])))
    elif fault.kind == "wrong edge":
        b.op("MUL", x, 1.0 * (np.arange(shape[2]) < shape[2] - 1).reshape(1, 1, -1, 1))
    else:
        row = 1.0 * (np.arange(shape[1]) == int(fault.chance * shape[1])).reshape(1, -1, 1, 1)
        moved = b.op("SLICE", b.op("PAD", x, [[0, 0], [0, 0], [1, 0], [0, 0]]), [0] * 4, shape)
        b.op("ADD", b.op("MUL", x, 1 - row), b.op("MUL", moved, row))


class FaultyAgent(Agent):
    """Its `xnnpack` has the fault in whichever model or part of one it is given."""

    fault = None

    def open(self, model, spec):
        return super().open(plant(model, self.fault) if spec == "xnnpack" else model, spec)
