"""Taking RESHAPEs out keeps the results, on seeded graphs that have one behind nearly every op."""

from dataclasses import replace

import numpy as np
import pytest

from liteprobe.harness.fixing.revisions import Revision
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.harness.rewrite.launches import fewer_launches
from liteprobe.harness.rewrite.troubles import Harm, Knowledge, Trouble
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.model import GraphEditor, Model, Value
from tests import models

SHAPES = [(24,), (6, 4), (1, 6, 4), (2, 3, 4), (1, 2, 3, 4), (2, 1, 3, 4), (4, 6), (3, 2, 4), (2, 12, 1)]


def lean(model):
    revision = Revision.first(model, {0: model.graph}, Knowledge(("webgpu",)))
    fewer_launches(revision.searches[0], Trouble("webgpu", Harm.SLOWER))
    return revision.model()


def random_graph(rng):
    b = GraphEditor()
    made = [b.input(Value("x", SHAPES[rng.integers(len(SHAPES))]))]

    def reshaped(x, shape):
        return b.op("RESHAPE", x, b.constant(np.empty(x.shape).reshape(shape).shape, "int32"))

    def less_its_mean(x):
        axis = int(rng.integers(x.rank))
        kept = [1 if each == axis else n for each, n in enumerate(x.shape)]
        return b.op("SUB", x, reshaped(b.op("TANH", b.op("MEAN", x, [axis])), kept))

    def product(x):
        if x.rank < 2:
            return x
        columns = b.op("TRANSPOSE", x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])
        flat = [reshaped(each, (-1, *each.shape[-2:])) for each in (x, columns)]
        return b.op("BATCH_MATMUL", b.op("SOFTMAX", b.op("BATCH_MATMUL", *flat), beta=1.0), flat[0])

    steps = [
        less_its_mean,
        product,
        lambda x: b.op("TANH", x),
        lambda x: b.op("SOFTMAX", x, beta=1.0),
        lambda x: b.op("MUL", x, rng.normal(size=x.shape[rng.integers(x.rank + 1) :])),
        lambda x: b.op("ADD", x, reshaped(made[rng.integers(len(made))], x.shape)),
        lambda x: b.op("FULLY_CONNECTED", x, rng.normal(size=x.shape[-1:] * 2), None),
    ]
    for _ in range(8):
        y = steps[rng.integers(len(steps))](made[-1])
        made.append(reshaped(y, SHAPES[rng.integers(len(SHAPES))]) if rng.random() < 0.7 else y)
    b.outputs = made[-1:]
    return Model.from_graph(b.graph())


def with_nothing_in_place(model):
    """TFLite can overwrite a tensor that a RESHAPE shares too early, unless it is an output."""
    graph = model.graph
    return Model.from_graph(replace(graph, outputs=tuple(dict.fromkeys([*graph.outputs, *graph.producers]))))


def test_the_results_stay_and_no_op_is_added():
    saved = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        source = random_graph(rng)
        changed, x = lean(source), rng.normal(size=source.inputs[0].shape).astype(np.float32)
        [expected] = Evaluator(source).run([x])
        with open_runner(with_nothing_in_place(changed), "cpu") as runner:
            np.testing.assert_allclose(runner.run([x])[0], expected, 1e-4, 1e-4, err_msg=str(seed))
        assert changed.total_ops <= source.total_ops, seed
        saved += source.total_ops - changed.total_ops
    assert saved > 100


@pytest.mark.parametrize("name", ["MEAN", "SUM", "REDUCE_MAX"])
def test_a_norm_needs_no_reshape(name):
    assert "RESHAPE" not in [op.name for op in lean(models.reshaped_norm(name)).graph.ops]
