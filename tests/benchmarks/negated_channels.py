"""Whether the whole model's tolerance, without pieces, shows one negated channel of weights.

    python -m tests.benchmarks.negated_channels MODEL... [--each N]

Unlike planted_faults, it also reaches the weights inside loops and recurrent layers.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from liteprobe.harness.oracle.computed import Sampling, compute_oracle
from liteprobe.harness.verdict.judge import Judge
from liteprobe.lowlevel import Model, open_runner
from liteprobe.lowlevel.model import ops


def stored_weights(model):
    """(subgraph, value, the axis of its channels)"""
    for number, graph in enumerate(model.graphs):
        for op in graph.ops:
            for index in ops.site(graph.values, op).having(ops.Role.WEIGHTS):
                value = graph.values[index]
                if value.data is not None and value.dtype == "float32" and len(value.shape) > 1:
                    yield number, index, -1 if op.name in ("DEPTHWISE_CONV_2D", "BATCH_MATMUL") else 0


def negated(model, number, index, axis, rng):
    graphs, values = list(model.graphs), list(model.graphs[number].values)
    data = values[index].data.copy()
    np.moveaxis(data, axis, 0)[rng.integers(data.shape[axis])] *= -1
    values[index] = replace(values[index], data=data)
    graphs[number] = replace(graphs[number], values=tuple(values))
    return Model.from_graphs(graphs)


def on_xnnpack(model, oracle):
    """The status, and every output's numbers."""
    judge, numbers = Judge(oracle), []
    with open_runner(model, "xnnpack") as runner:
        for sample in range(len(oracle)):
            if model.carries_state and sample % oracle.steps == 0:
                runner.reset()
            outputs = runner.infer(oracle.inputs(sample))
            judge.add(sample, outputs)
            numbers += [output.ravel() for output in outputs]
    return judge.verdict().status, np.concatenate(numbers)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--each", type=int, default=10)
    arguments = parser.parse_args()
    for path in arguments.models:
        model, rng = Model.load(path), np.random.default_rng(0)
        places, live, missed = list(stored_weights(model)), 0, []
        with compute_oracle(model, Sampling(), None) as oracle:
            status, healthy = on_xnnpack(model, oracle)
            for _ in range(arguments.each):
                found, numbers = on_xnnpack(negated(model, *places[rng.integers(len(places))], rng), oracle)
                if moved := np.linalg.norm(numbers - healthy) / np.linalg.norm(healthy):
                    live += 1
                    if found != "fail":
                        missed.append(f"{moved:.1e}")
        print(
            f"{path.stem}: {status}; caught {live - len(missed)} of {live} live; missed moves of {missed}",
            flush=True,
        )


if __name__ == "__main__":
    main()
