import numpy as np
import pytest

from liteprobe.harness.cases.generated import drawn_cases
from liteprobe.harness.cases.generator import GENERATORS
from liteprobe.harness.reduce.parts import Part
from liteprobe.harness.reduce.shrink import shrunk
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.lowlevel.errors import UnsupportedError


def piece_of(case):
    model, _ = case.make()
    return Part(model, [np.ones(value.shape, value.dtype) for value in model.inputs], (0,))


def runs(piece):
    try:
        Evaluator(piece.model).run(piece.inputs)
    except UnsupportedError:
        return False
    return True


def size(piece):
    return sum(array.size for array in piece.inputs)


def test_each_smaller_piece_of_any_op_is_computed_or_refused():
    pieces = [
        piece_of(case)
        for generator in GENERATORS.values()
        for case in drawn_cases(generator, generator.types[0], 2)
    ]
    smaller = [size(shrunk(piece, runs)) < size(piece) for piece in pieces]
    assert np.mean(smaller) > 0.7


@pytest.mark.parametrize("op", ["TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", "RESIZE_BILINEAR"])
def test_a_stated_output_size_shrinks_with_the_input(op):
    for case in drawn_cases(GENERATORS[op], GENERATORS[op].types[0], 4):
        piece = piece_of(case)
        assert shrunk(piece, runs).model.outputs[0].size < piece.model.outputs[0].size
