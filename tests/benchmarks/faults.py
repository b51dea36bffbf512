"""Plants a driver's kinds of fault in a graph, at the op that writes a named tensor."""

from dataclasses import dataclass, replace

import numpy as np

from liteprobe.harness.device.agent import Agent
from liteprobe.lowlevel.model import GraphBuilder, Quantization, analysis, ops
from liteprobe.lowlevel.model.constants import constant
from liteprobe.lowlevel.model.ops import Role

IN_ONE_OP = ("dropped bias", "shifted row", "wrong channel", "wrong edge", "small scale", "negated filter")


@dataclass(frozen=True)
class Fault:
    kind: str
    index: int  # of the op, in the whole model
    tensor: str
    chance: float  # in [0, 1): which row or channel, or how large a scale


def _stored(graph, op, role):
    """The position of the operand with this role, and the tensor that its numbers are stored in."""
    for position, (index, found) in enumerate(ops.definition(op).operands(op)):
        if found is role and index >= 0 and constant(graph, index) is not None:
            while index in graph.producers:
                index = graph.ops[graph.producers[index]].inputs[0]
            return position, graph.values[index]
    return None, None


def suits(graph, op, kind):
    if not op.outputs:
        return False
    value = graph.values[op.outputs[0]]
    if not value.shape or not (value.dtype == "float32" or value.quantization):
        return False
    if kind in ("dropped bias", "negated filter"):
        _, stored = _stored(graph, op, Role.BIAS if kind == "dropped bias" else Role.WEIGHTS)
        return stored is not None and stored.data.shape == stored.shape and bool(np.any(stored.data))
    if kind == "shifted row":
        return len(value.shape) == 4 and min(value.shape[1:3]) > 1
    return kind != "wrong edge" or (len(value.shape) > 2 and value.shape[-2] > 1)


def draw(model, kind, rng, among=None):
    """A fault of this kind at a random op that can have it, or None."""
    graph = model.graph
    names = [value.name for value in graph.values]
    found = [
        index
        for index in (analysis.working_ops(graph) if among is None else among)
        if suits(graph, graph.ops[index], kind) and names.count(names[graph.ops[index].outputs[0]]) == 1
    ]
    if not found:
        return None
    index = int(rng.choice(found))
    return Fault(kind, index, names[graph.ops[index].outputs[0]], float(rng.random()))


def plant(model, fault):
    return _planted(model, fault)[0]


def _planted(model, fault):
    """The model as a backend with this fault computes it, and the position of each op in the original."""
    graph, b, origins = model.graph, GraphBuilder(), []
    b.values, b.inputs = list(graph.values), list(graph.inputs)
    here = [bool(op.outputs) and graph.values[op.outputs[0]].name == fault.tensor for op in graph.ops]
    if not any(here):
        return model, list(range(len(graph.ops)))
    for index, op in enumerate(graph.ops):
        if not here[index]:
            b.ops.append(op)
        elif fault.kind in ("dropped bias", "negated filter"):
            _spoil_constant(b, graph, op, fault)
        else:
            right = b.add(replace(graph.values[op.outputs[0]], name=f"right{index}"))
            b.ops.append(replace(op, outputs=(right, *op.outputs[1:])))
            _spoil_result(b, right, fault)
            b.ops[-1] = replace(b.ops[-1], outputs=op.outputs[:1])
        origins += [index] + [None] * (len(b.ops) - len(origins) - 1)
    return model.part(b.graph(*graph.outputs)), origins


def _spoil_constant(b, graph, op, fault):
    position, stored = _stored(graph, op, Role.BIAS if fault.kind == "dropped bias" else Role.WEIGHTS)
    operand = graph.values[op.inputs[position]]
    if operand.data is None:  # it was unpacked by ops of its own
        stored = replace(operand, data=constant(graph, op.inputs[position]).astype(operand.dtype))
    data = stored.data.copy()
    if fault.kind == "dropped bias":
        data[...] = 0
    else:
        by_channel = np.moveaxis(data, -1 if op.name in ("DEPTHWISE_CONV_2D", "BATCH_MATMUL") else 0, 0)
        channel = int(fault.chance * len(by_channel))
        if data.dtype.kind == "f":
            by_channel[channel] *= -1
        else:
            zero, most = stored.quantization.zero_point[0], max(int(data.max()), 1)
            by_channel[channel] = np.clip(2 * zero - by_channel[channel].astype(int), data.min(), most)
    inputs = list(op.inputs)
    inputs[position] = b.add(replace(stored, name=f"wrong {stored.name}", data=data))
    b.ops.append(replace(op, inputs=tuple(inputs)))


def _times(b, x, factors):
    """On a quantized tensor, the factors are whole numbers of one step, so that 1 stays exact."""
    value, factors = b.values[x], np.asarray(factors, float)
    if value.quantization is None:
        return b.op("MUL", x, factors)
    scale = float(np.float32(factors.max() or 1))
    return b.op("MUL", x, b.constant(np.rint(factors / scale), value.dtype, Quantization((scale,), (0,))))


def _spoil_result(b, x, fault):
    shape = b.values[x].shape
    if fault.kind == "small scale":
        _times(b, x, np.full(shape[-1], 1 + 10 ** (-3 + 2.7 * fault.chance)))  # 0.1% to 50%
    elif fault.kind == "wrong channel":
        _times(b, x, np.arange(shape[-1]) != int(fault.chance * shape[-1]))
    elif fault.kind == "wrong edge":
        _times(b, x, np.broadcast_to((np.arange(shape[-2]) < shape[-2] - 1)[:, None], shape))
    else:
        row = np.broadcast_to((np.arange(shape[1]) == int(fault.chance * shape[1]))[:, None, None], shape)
        moved = b.op("SLICE", b.op("PAD", x, [[0, 0], [0, 0], [1, 0], [0, 0]]), [0] * 4, shape)
        b.op("ADD", _times(b, x, ~row), _times(b, moved, row))


class FaultyAgent(Agent):
    """Every backend but `cpu` has the fault, in whichever model or part of one it is given."""

    fault = None

    def open(self, model, spec):
        if spec == "cpu" or self.fault is None:
            return super().open(model, spec)
        faulty, origins = _planted(model, self.fault)
        info = super().open(faulty, spec)
        added_on_cpu = sum(origins[index] is None for index in info.cpu_ops)
        added = origins.count(None)
        return replace(
            info,
            total_ops=info.total_ops - added,
            delegated_ops=info.delegated_ops - (added - added_on_cpu),
            cpu_ops=tuple(origins[index] for index in info.cpu_ops if origins[index] is not None),
        )
