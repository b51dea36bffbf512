"""A small model on a backend: bound SSBOs, caches, drift and memory growth."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from ....lowlevel import Model, Runner, live_handles, open_runner
from ....lowlevel.model import GraphBuilder
from ....lowlevel.model.graph import Array
from .. import memory
from .probe import Probe, check, require, require_equal

_SHAPE = (1, 9, 7)  # with 3, 6 and 4 channels: padded and whole groups of four
_WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (6, 1, 1, 3)).astype(np.float32)
# Only tells a working model from a broken one; the op sweep judges accuracy.
_SANE = {"fp32": 1e-4, "mixed": 3e-2, "fp16": 3e-2}
_GROWTH = 2**21  # bytes in each of three successive stretches


@cache
def model() -> Model:
    builder = GraphBuilder()
    image, offset, other = (builder.input((*_SHAPE, channels)) for channels in (3, 6, 4))
    total = builder.op("ADD", builder.op("CONV_2D", image, _WEIGHTS, np.zeros(6)), offset)
    return builder.model(total, builder.op("ADD", other, other), name="the driver suite's model")


def opened(probe: Probe, options: Mapping[str, object] | None = None) -> Runner:
    runner = open_runner(model(), probe.backend, options=options)
    probe.device = runner.info.device
    return runner


def sample(probe: Probe) -> list[Array]:
    return [probe.rng.uniform(-1, 1, value.shape).astype(np.float32) for value in model().inputs]


def fresh(runner: Runner, inputs: list[Array]) -> Array:
    """All outputs in one flat array, from a run that had to write them."""
    runner.poison()
    return np.concatenate([result.numpy().ravel() for result in runner.run(inputs)])


def verified(runner: Runner, inputs: list[Array]) -> Array:
    """Two wrong answers that agree would prove nothing."""
    image, offset, other = inputs
    truth = np.concatenate([(image @ _WEIGHTS.reshape(6, 3).T + offset).ravel(), 2 * other.ravel()])
    seen = fresh(runner, inputs)
    error = np.abs(seen - truth).max()
    require(error < _SANE[runner.info.precision], f"a convolution and two additions are off by {error:.2g}")
    return seen


@check("gl/bound-ssbos", "gl")
def bound_ssbos(probe: Probe) -> None:
    """The GL delegate gives the same bits through bound SSBOs as through host tensors."""
    with opened(probe, {"io": "host"}) as host, opened(probe, {"io": "ssbo"}) as bound:
        for inputs in (sample(probe) for _ in range(probe.amount(20, 3))):
            require_equal(fresh(bound, inputs), verified(host, inputs), "bound SSBOs against host tensors")


@check("model/drift", None)
def drift(probe: Probe) -> None:
    """Two inputs in turn give the same bits every time."""
    with opened(probe) as runner:
        samples = [sample(probe), sample(probe)]
        first = [verified(runner, inputs) for inputs in samples]
        for run in range(probe.amount(1000, 100)):
            require_equal(
                fresh(runner, samples[run % 2]), first[run % 2], f"repeat {run + 1} against the first run"
            )


@check("model/memory-growth", None)
def memory_growth(probe: Probe) -> None:
    """Neither running nor opening and closing keeps taking memory, and no handle is left."""
    inputs, before = sample(probe), Counter(live_handles())

    def cycle() -> None:
        with opened(probe) as runner:
            runner.run(inputs)

    with opened(probe) as runner:
        verified(runner, inputs)
        _require_flat(probe, lambda: runner.run(inputs)[0].numpy(), probe.amount(1000, 100), "run")
    _require_flat(probe, cycle, probe.amount(10, 2), "open and close")
    left = Counter(live_handles()) - before
    require(not left, f"handles are left open: {dict(left)}")


def _require_flat(probe: Probe, step: Callable[[], object], repeats: int, what: str) -> None:
    """Caches and pools grow and then stop, so it is a leak only if every stretch after warm-up grows."""
    marks, blocks = [], []
    for _ in range(4):
        for _ in range(repeats):
            step()
        marks.append(memory.resident())
        blocks.append(sys.getallocatedblocks())
    each = (marks[-1] - marks[0]) / (3 * repeats)
    where = (
        "Python objects"
        if min(np.diff(blocks)) >= repeats
        else "native memory: the backend's library or driver"
    )
    require(
        min(np.diff(marks)) < _GROWTH, f"memory grows by {each / 1024:,.1f} KiB with each {what}, in {where}"
    )
    probe.notes.append(f"{each / 1024:+,.1f} KiB with each {what}")
