import hashlib

import numpy as np
import pytest

from liteprobe.harness.cases import GENERATORS, Draft, finished
from liteprobe.harness.cases.draft import POSITIVE, need
from liteprobe.harness.cases.generated import drawn_cases
from liteprobe.harness.cases.networks import grow
from liteprobe.harness.cases.number_types import FLOAT, INT8
from liteprobe.harness.cases.selection import all_cases
from liteprobe.harness.inputs.generate import Recipe, generate
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.errors import UnsupportedError


def on_cpu(model, ranges):
    with open_runner(model, "cpu") as runner:
        return runner.infer(generate(model, Recipe(0, 0), ranges))


def test_the_first_release_s_cases_are_the_same_to_the_byte():
    digest = hashlib.sha256()
    for case in all_cases()[:1401]:
        model, ranges = case.make()
        spans = sorted((position, tuple(map(float, span))) for position, span in ranges.items())
        digest.update(model.data + repr((case.id, spans)).encode())
    assert digest.hexdigest()[:16] == "3ae58c62f71c2649"


@pytest.mark.parametrize("name", GENERATORS)
def test_tflite_takes_every_type_and_rank_that_a_generator_claims(name):
    generator = GENERATORS[name]
    for number_type in generator.types:
        for case in drawn_cases(generator, number_type, len(generator.ranks)):
            model, ranges = case.make()
            assert name in {op.name for graph in model.graphs for op in graph.ops}
            assert [y.shape for y in on_cpu(model, ranges)] == [y.shape for y in model.outputs], case.id
            if number_type.activations:
                assert model.inputs[0].dtype == number_type.activations


@pytest.mark.parametrize("number_type", [FLOAT, INT8], ids=lambda number_type: number_type.name)
def test_random_networks_run_and_keep_their_numbers_finite(number_type):
    ops = [name for name, generator in GENERATORS.items() if number_type in generator.types]
    refused = 0
    for seed in range(25):
        draft = Draft(seed, number_type)
        model = finished(draft, *grow(draft, ops, 12))
        assert len(model.graph.ops) >= 8
        try:
            assert all(np.isfinite(y).all() for y in on_cpu(model, draft.ranges)), seed
        except UnsupportedError:  # some integer kernels limit the ratio of their scales
            refused += 1
    assert refused <= (0 if number_type == FLOAT else 2)


def test_a_tensor_is_brought_into_range_only_when_it_is_outside():
    draft = Draft(0)
    small = draft.input((50,), (1, 1.5))
    assert draft.within(small, POSITIVE) == small
    large = draft.op("MUL", draft.input((50,)), 1000.0)
    [y] = on_cpu(finished(draft, draft.within(large, POSITIVE)), draft.ranges)
    assert POSITIVE[0] <= y.min() < y.max() - 1 < POSITIVE[1] - 1


def test_a_failed_attempt_leaves_nothing_behind():
    draft = Draft(0)
    x = draft.input((3,))
    with draft.attempt():
        need(draft.op("ADD", x, draft.input((3,))).rank == 4)
    assert (len(draft.builder.values), draft.builder.ops, list(draft.ranges)) == (1, [], [0])
