"""What the generators' small and valid cases don't reach: long rows, ties, wide integers and bad indices."""

import numpy as np
import pytest

from liteprobe.harness.reference.complexes import COMPLEX_OPS
from liteprobe.harness.reference.ops import RULES as REFERENCE_RULES
from liteprobe.harness.reference.tracer import CONTROL_OPS
from liteprobe.lowlevel import UnsupportedError, open_runner
from liteprobe.lowlevel.cl.planning import KNOWN_OPS
from liteprobe.lowlevel.model import GraphBuilder, Quantization, Value
from liteprobe.lowlevel.model.decompositions import DECOMPOSITIONS
from tests.lowlevel.cl.support import assert_matches_tflite

LACKING = {
    "the shape of their result depends on the data": "WHERE UNIQUE",
    "they are random, so no result could be checked": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
}


class Fed(GraphBuilder):
    """Keeps the arrays that its inputs are made from."""

    def __init__(self):
        super().__init__()
        self.arrays, self.rng = [], np.random.default_rng(0)

    def fed(self, array, dtype=None, **fields):
        self.arrays.append(np.asarray(array, dtype))
        return self.input(self.arrays[-1].shape, self.arrays[-1].dtype.name, **fields)

    def whole(self):
        """With every result that no op reads as an output."""
        read = {index for op in self.ops for index in op.inputs}
        return self.model(*(index for op in self.ops for index in op.outputs if index not in read))

    def check(self):
        assert_matches_tflite(self.whole(), self.arrays)

    def run(self):
        with open_runner(self.whole(), "cl") as runner:
            return runner.infer(self.arrays)


def test_each_op_of_the_reference_is_taken_or_has_a_reason():
    in_reference = {*REFERENCE_RULES, *DECOMPOSITIONS, *CONTROL_OPS, *COMPLEX_OPS}
    lacking = {name for names in LACKING.values() for name in names.split()}
    assert in_reference - KNOWN_OPS == lacking - {"WHERE"}  # whose decomposition only makes it boolean
    b = Fed()
    b.op("WHERE", b.fed([True, False]), outputs=[Value("places", (1, 1), "int64")])
    with pytest.raises(UnsupportedError, match="WHERE with operand 0 computed at run time"):
        b.run()


def test_top_k_of_long_rows_with_ties():
    b = Fed()
    b.op("TOPK_V2", b.fed(b.rng.integers(-40, 40, (2, 333)) * 0.5, "f4"), np.int32(70))
    b.op("TOPK_V2", b.fed([0, -0.0, np.inf, 0, -np.inf, -0.0, 1e-30, -1, 0], "f4"), np.int32(9))
    b.op("TOPK_V2", b.fed([2**63 - 1, -(2**63), 2**32, -1, 2**31] * 3, "i8"), np.int32(15))
    with open_runner(b.whole(), "cpu") as cpu:
        for got, wanted in zip(b.run(), cpu.infer(b.arrays), strict=True):
            np.testing.assert_array_equal(got, wanted)


def test_indices_out_of_range_and_nans_do_no_harm():
    b, wild = Fed(), [2**31 - 1, -(2**31), -1, 3]
    rows = b.fed(np.arange(1, 6), "f4")
    b.op("SCATTER_ND", b.fed([[i, 0] for i in wild[:2]] + [[1, -1], [0, 3], [1, 2]], "i4"), rows, [2, 3])
    b.op("UNSORTED_SEGMENT_SUM", rows, b.fed([*wild, 1], "i4"), np.int32(3))
    b.op("SPARSE_TO_DENSE", b.fed([*wild, 1], "i4"), [3], rows, np.float32(9))
    b.op("REVERSE_SEQUENCE", b.fed([[1, 2]] * 4, "f4"), b.fed(wild, "i4"), seq_dim=1, batch_dim=0)
    nans = b.fed([np.nan, 1, -np.nan] * 3, "f4")
    b.op("TOPK_V2", nans, np.int32(9))
    b.op("NON_MAX_SUPPRESSION_V4", b.fed(np.full((9, 4), np.nan), "f4"), nans, np.int32(5), 0.5, 0.0)
    scattered, summed, dense, mirrored, _, order, picks, count = (array.tolist() for array in b.run())
    assert (scattered, summed, dense) == ([[0, 0, 0], [0, 0, 5]], [0, 5, 0], [9, 5, 9])
    assert mirrored == [[2, 1], [1, 2], [1, 2], [2, 1]]
    assert (sorted(order), picks, count) == (list(range(9)), [1, 4, 7, 0, 0], 3)


def test_wide_and_narrow_integers():
    b = Fed()
    wide = b.fed(b.rng.integers(-(2**58), 2**58, (3, 2, 5)))
    for name in ("SUM", "MEAN", "REDUCE_MIN"):
        b.op(name, wide, [0, 2])
    b.op("CUMSUM", wide, np.int32(2), reverse=True, exclusive=True)
    b.op("MEAN", b.fed([[2**31 - 1, 2**31 - 2], [-3, -4]], "i4"), [1])
    for source, shape, dtype in [
        (wide, (3, 2, 5, 2), "float32"),
        (b.fed(b.rng.integers(-128, 128, (3, 8)), "i1"), (3,), "int64"),
        (b.fed([[-1, 16256], [7, -16384]], "i2"), (2,), "float32"),
    ]:
        floats = b.op("BITCAST", source, outputs=[Value(f"cast{source}", shape, dtype)])
        if dtype == "float32":  # as bits again, since they may be NaNs
            b.op("BITCAST", floats, outputs=[Value(f"bits{source}", shape, "uint32")])
    b.check()


def test_complex_numbers_are_moved_multiplied_and_cast():
    b = Fed()
    z = b.fed(b.rng.normal(size=(3, 33, 2)) @ [1, 1j], "c8")
    spectrum = b.op("RESHAPE", b.op("RFFT2D", b.fed(b.rng.normal(size=(3, 1, 50)), "f4"), [1, 64]), [3, 33])
    b.op("MUL", spectrum, b.op("MUL", z, b.constant(np.complex64([1 - 2j]))))
    b.op("CAST", b.op("RESHAPE", z, [-1]), dtype="float32")
    b.op("CAST", b.fed([3, -4], "i4"), dtype="complex64")
    b.check()


def test_fillers_are_what_tflite_makes_of_them():
    b, grid = Fed(), Quantization((0.5,), (-3,))
    steps = b.fed([5, -9, 20], "i1", quantization=grid)
    b.op("MATRIX_DIAG", steps)
    b.op("SCATTER_ND", b.fed([[2], [0], [2]], "i4"), steps, [4])
    b.op("UNSORTED_SEGMENT_MAX", b.fed([1, 2], "i4"), b.fed([2, 2], "i4"), np.int32(3))
    b.op("UNSORTED_SEGMENT_MIN", b.fed([1, 2], "f4"), b.fed([2, 2], "i4"), np.int32(3))
    with open_runner(b.whole(), "cpu") as cpu:
        for got, wanted in zip(b.run(), cpu.infer(b.arrays), strict=True):
            np.testing.assert_array_equal(got, wanted)


def test_too_many_picks_are_refused():
    b = Fed()
    boxes, scores = b.fed(np.zeros((6000, 4)), "f4"), b.fed(np.zeros(6000), "f4")
    b.op("NON_MAX_SUPPRESSION_V4", boxes, scores, np.int32(6000), 0.5, 0.0)
    with pytest.raises(UnsupportedError, match="picks up to 6000 boxes"):
        b.run()
