"""A near tie may go either way; a clear loser may not win."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.model import GraphBuilder, Value
from tests.harness.helpers import make_oracle
from tests.harness.verdict.helpers import judged, verdict_of

SCORES = np.array([[0.1, 0.9, 0.9001, 0.5, 0.2], [0.3, 0.1, 0.7, 0.1001, 0.7001]], np.float32)


def chooser(name, lacking):
    b = GraphBuilder()
    x = b.op("MUL", b.input(SCORES.shape), [3.0])
    if lacking:
        x = b.op("LOG_SOFTMAX", x, outputs=[Value("logs", SCORES.shape)])
    if name == "TOPK_V2":
        values = b.op(name, x, np.int32(3), outputs=[Value("top", (2, 3)), Value("at", (2, 3), "int32")])
        return b.model(values, values + 1)
    best = b.op(name, x, np.int32(-1), outputs=[Value("best", (2,), "int32")], output_type=2)
    return b.model(b.op("RESHAPE", best, [1, 2]))


@pytest.mark.parametrize(
    ("name", "near", "wrong", "lacking"),
    [
        ("ARG_MAX", [[1, 2]], [[3, 4]], False),
        ("ARG_MAX", [[1, 2]], [[2, 0]], True),
        ("ARG_MAX", [[2, 2]], [[2, 5]], False),
        ("ARG_MIN", [[0, 3]], [[4, 1]], False),
        ("TOPK_V2", [[1, 2, 3], [2, 4, 0]], [[2, 1, 4], [4, 2, 0]], False),
        ("TOPK_V2", [[1, 2, 3], [4, 2, 0]], [[2, 2, 3], [4, 2, 0]], False),
    ],
)
def test_indices(name, near, wrong, lacking):
    model = chooser(name, lacking)
    with make_oracle(model, given={0: SCORES}, samples=3) as oracle, open_runner(model, "cpu") as runner:

        def status(indices, precision):
            def run(inputs):
                outputs = runner.infer(inputs)
                chosen = indices is not None and np.array_equal(inputs[0], SCORES)
                return [*outputs[:-1], np.array(indices, np.int32)] if chosen else outputs

            return judged(oracle, run, precision).status

        assert status(None, "fp32") != "fail"
        assert status(near, "fp16") != "fail"
        assert status(wrong, "fp16") == "fail"
        assert lacking or status(near, "fp32") == "fail"


@pytest.mark.parametrize(("picks", "fails"), [([2, 1], False), ([3, 1], True), ([1, 2], True)])
def test_a_nan_frees_its_own_row_alone(picks, fails):
    b, scores = GraphBuilder(), np.float32([[-1, 9, 1], [4, 9, 1]])
    model = b.model(b.op("ARG_MAX", b.op("SQRT", b.input((2, 3))), np.int32(1), output_type=2))
    with make_oracle(model, given={0: scores}, samples=3) as oracle, open_runner(model, "cpu") as runner:

        def run(inputs):
            return [np.int32(picks)] if np.array_equal(inputs[0], scores) else runner.infer(inputs)

        assert (judged(oracle, run).status == "fail") == fails


def test_a_segmentation_map_passes_with_its_scores_in_fp16():
    b = GraphBuilder()
    x = b.input((1, 64, 64, 21))
    model = b.model(
        b.op("ARG_MAX", x, np.int32(3), outputs=[Value("map", (1, 64, 64), "int64")], output_type=4)
    )
    with make_oracle(model) as oracle:

        def run(inputs):
            return [inputs[0].astype(np.float16).argmax(3)]

        assert [judged(oracle, run, precision).status for precision in ("fp16", "fp32")] == ["pass", "fail"]


def detector(per_class, threshold):
    rng, b = np.random.default_rng(0), GraphBuilder()
    options = {"max_detections": 12, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.3, "use_regular_nms": per_class}
    options |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0, "detections_per_class": 5}
    anchors = np.hstack([rng.random((800, 2)), rng.uniform(0.2, 0.5, (800, 2))])
    outputs = [
        Value("boxes", (1, 12, 4)),
        Value("classes", (1, 12)),
        Value("scores", (1, 12)),
        Value("n", (1,)),
    ]
    operands = b.input((1, 800, 4)), b.op("LOGISTIC", b.input((1, 800, 4))), anchors
    custom = bytes(flexbuffers.Dumps(options))
    first = b.op("TFLite_Detection_PostProcess", *operands, outputs=outputs, custom=custom)
    return b.model(*range(first, first + 4))


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("threshold", [0.3, 0.7302])
def test_detections(per_class, threshold):
    model = detector(per_class, threshold)
    with make_oracle(model) as oracle, open_runner(model, "cpu") as runner:
        assert oracle.method == "derived"

        def exact(inputs):
            runner.poison()
            return runner.infer(inputs)

        def rounded(inputs):
            return exact([x.astype(np.float16).astype(np.float32) for x in inputs])

        assert judged(oracle, exact).status == "pass"
        assert any(not np.array_equal(rounded(x)[1], exact(x)[1]) for x in map(oracle.inputs, range(3)))
        assert judged(oracle, rounded, "fp16").status != "fail"
        assert judged(oracle, rounded, "fp32").status == "fail"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: [y[0] + np.float32(0.01), *y[1:]],
        lambda y: [y[0], (y[1] + 1) % 3, *y[2:]],
        lambda y: [*(np.roll(part, -1, axis=1) for part in y[:3]), y[3] - 1],  # the best is lost
        lambda y: [*(part[:, [0, *range(11)]] for part in y[:3]), y[3]],  # the best comes twice
        lambda y: [0 * part for part in y],
    ],
)
def test_wrong_detections(spoil):
    assert verdict_of(detector(False, 0.3), spoil=spoil).status == "fail"
