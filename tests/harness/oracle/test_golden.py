import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.oracle.golden import load_golden, save_golden
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.errors import UsageError
from liteprobe.lowlevel.model import Model
from tests.harness.helpers import make_oracle
from tests.harness.verdict.helpers import judged, network
from tests.harness.verdict.test_choices import chooser

MODEL = network((1, 4, 4, 3))


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    path = tmp_path_factory.mktemp("golden") / "g.npz"
    with make_oracle(MODEL) as oracle:
        save_golden(oracle, MODEL, path)
    return path


@pytest.mark.parametrize(
    "model",
    [MODEL, chooser("TOPK_V2", True), network(head=lambda b, x: [b.op("EXP", b.op("MUL", x, [9.0]))])],
    ids=["plain", "against cpu", "overflowing"],
)
def test_a_golden_judges_as_its_oracle_does_without_computing(model, tmp_path, monkeypatch):
    def verdicts(oracle):
        def in_fp16(inputs):
            with np.errstate(over="ignore"):
                return [y.astype("f2").astype(y.dtype) for y in runner.infer(inputs)]

        found = [judged(oracle, in_fp16, precision) for precision in ("fp32", "mixed", "fp16")]
        return oracle.method, oracle.reference, oracle.notes, repr(found)

    with open_runner(model, "cpu") as runner, make_oracle(model) as oracle:
        save_golden(oracle, model, tmp_path / "g.npz")
        wanted = verdicts(oracle)
        monkeypatch.delattr(Evaluator, "bounds_steps")
        with load_golden(tmp_path / "g.npz", model) as loaded:
            assert verdicts(loaded) == wanted


def test_format_1_still_opens(case):
    model = Model.load(case("mul_broadcast_second"))
    with load_golden(Path(__file__).parents[2] / "formats" / "golden-1.npz", model) as oracle:
        assert judged(oracle, lambda x: [x[0] * x[1]]).status == "pass"
        assert judged(oracle, lambda x: [x[0] + x[1]], "fp16").status == "fail"


@pytest.mark.parametrize(
    ("name", "options"),
    [("golden-1-resized", {"shapes": [3, 4]}), ("golden-2-signature", {"signature": "minus"})],
)
def test_an_older_golden_of_a_rewritten_model_opens_for_that_model_alone(name, options):
    golden = Path(__file__).parents[2] / "formats" / f"{name}.npz"
    model = Model.load(golden.with_suffix(".tflite"))
    assert check(model, "xnnpack", golden=golden, **options).ok
    graphs = [replace(g, ops=(*g.ops[:-1], replace(g.ops[-1], name="ADD"))) for g in model.graphs]
    with pytest.raises(UsageError, match="recorded for another model"):
        check(model.with_graphs(graphs), "cpu", golden=golden, **options)


def test_another_models_golden(golden):
    with pytest.raises(UsageError, match="recorded for another model"):
        load_golden(golden, network())


def test_a_cut_or_changed_file_is_refused_or_reads_the_same(golden, tmp_path):
    data, path, refused = golden.read_bytes(), tmp_path / "bad.npz", 0
    with load_golden(golden, MODEL) as oracle:
        wanted = repr([oracle.bands(sample, "fp16") for sample in range(3)])
    for at in np.random.default_rng(0).integers(len(data), size=40):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]):
            path.write_bytes(damaged)
            try:
                with load_golden(path, MODEL) as oracle:  # a byte such as a member's date doesn't matter
                    assert repr([oracle.bands(sample, "fp16") for sample in range(3)]) == wanted
            except UsageError:
                refused += 1
    assert refused > 60


def with_header(members, **changes):
    header = {**json.loads(members["header"].tobytes()), **changes}
    return {**members, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)}


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda members: {"x": np.zeros(3)}, "not a golden"),
        (lambda members: with_header(members, format=4), "format 4"),
        (lambda members: with_header(members, samples=4), "damaged"),
        (lambda members: {**members, "0/input/0": np.zeros(3)}, "doesn't fit"),
        (lambda members: {**members, "1/fp16/0.above": members["1/fp16/0.above"] * np.nan}, "don't fit"),
        (lambda members: {**members, "0/0.expected": np.array([{}])}, "damaged"),
    ],
)
def test_an_edited_file(golden, tmp_path, edit, words):
    with np.load(golden) as members:
        np.savez(tmp_path / "bad.npz", **edit(dict(members)))
    with pytest.raises(UsageError, match=words):
        load_golden(tmp_path / "bad.npz", MODEL)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(UsageError, match="no such file"):
        load_golden(tmp_path / "none.npz", MODEL)
    with pytest.raises(UsageError, match="not a regular file"):
        load_golden(tmp_path, MODEL)
