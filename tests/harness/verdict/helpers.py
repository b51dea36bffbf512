"""Runs backends in this process, and small networks to run on them."""

import numpy as np

from liteprobe.harness.verdict.judge import Judge
from liteprobe.lowlevel.model import GraphBuilder
from liteprobe.lowlevel.runners.registry import open_runner
from tests.harness.helpers import make_oracle


def judged(oracle, run, precision="fp32"):
    """The verdict on `run`, a function from inputs to outputs."""
    judge = Judge(oracle, precision)
    for sample in (*range(len(oracle)), 0):
        judge.add(sample, run(oracle.inputs(sample)))
    return judge.verdict()


def verdict_of(model, backend="cpu", spoil=None, precision=None, **options):
    """`spoil` turns the backend's outputs into a faulty backend's."""
    with open_runner(model, backend) as runner, make_oracle(model, **options) as oracle:

        def run(inputs):
            if model.carries_state:  # each sample is a sequence of one step
                runner.reset()
            runner.poison()
            outputs = runner.infer(inputs)
            return spoil(outputs) if spoil else outputs

        return judged(oracle, run, precision or runner.info.precision)


def conv(b, x, units, rng, size=3, **options):
    depth = b.values[x].shape[3]
    weights = rng.normal(0, (2 / (size * size * depth)) ** 0.5, (units, size, size, depth))
    return b.op("CONV_2D", x, weights, rng.uniform(-0.3, 0.3, units), **options)


def network(shape=(1, 12, 12, 3), units=6, blocks=2, head=lambda b, x: [x]):
    """A residual network. `head` adds the last ops and returns the outputs."""
    rng, b = np.random.default_rng(1), GraphBuilder()
    x = conv(b, b.input(shape), 8, rng, fused_activation_function="RELU")
    for _ in range(blocks):
        y = b.op("DEPTHWISE_CONV_2D", x, rng.normal(0, 0.3, (1, 3, 3, 8)), rng.uniform(-0.1, 0.1, 8))
        x = b.op("ADD", x, conv(b, y, 8, rng, 1), fused_activation_function="RELU")
    return b.model(*head(b, conv(b, x, units, rng, 1)))
