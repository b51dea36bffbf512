import io
import os
import pickle
import re
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.lowlevel import Model, ModelError, UsageError, open_runner
from liteprobe.lowlevel.model import Value
from liteprobe.lowlevel.model.shapes import with_inferred_shapes
from tests import models


def task_bundle():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as bundle:
        bundle.writestr("inner.tflite", models.add().data)
    return b"\0\0" + archive.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\x1c\0\0", "cut short"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "Git LFS pointer"),
        (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0", "ONNX"),
        (task_bundle(), r"\.task bundle"),
        (bytes(64), "TFL3 identifier is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_told_apart(tmp_path, content, message):
    (tmp_path / "m.tflite").write_bytes(content)
    with pytest.raises(ModelError, match=rf"m\.tflite: .*{message}"):
        Model.load(tmp_path / "m.tflite")


def test_missing_special_and_huge_files_are_refused_unread(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "huge", "wb") as file:
        file.write(models.add().data)
        file.truncate(17 << 30)
    for name, message in (
        ("missing", "No such file"),
        ("pipe", "not a regular file"),
        ("huge", "limit is 16 GiB"),
    ):
        with pytest.raises(ModelError, match=message):
            Model.load(tmp_path / name)


def test_a_model_cut_anywhere_is_refused(case):
    data = case("div_then_conv").read_bytes()
    for length in range(len(data) - 4):  # the last bytes are padding
        with pytest.raises(ModelError):
            Model(data[:length])


def test_damage_gives_a_model_error_and_nothing_else(case):
    rng, refused = np.random.default_rng(0), 0
    for data in (case("div_then_conv").read_bytes(), models.two_signatures().data, models.image("int8").data):
        for _ in range(400):
            damaged = np.frombuffer(data, np.uint8).copy()
            damaged[rng.integers(0, len(data), 2)] = rng.integers(0, 256, 2)
            try:
                Model(damaged.tobytes())
            except ModelError:
                refused += 1
    assert refused > 400


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Value("a", (1, 40000, 40000, 1)), "limit is 1 GiB"),
        (Value("a", (1, -4)), "impossible shape"),
        (Value("a", (8,), data=np.zeros(4, "float32")), "needs 32 bytes and has 16"),
    ],
)
def test_impossible_tensors_are_refused(value, message):
    graph = models.add().graph
    with pytest.raises(ModelError, match=message):
        Model.from_graph(replace(graph, values=(value, *graph.values[1:])))


def test_an_op_that_points_outside_the_graph_is_refused():
    graph = models.add().graph
    with pytest.raises(ModelError, match="op 0 uses tensor 9 of 3"):
        Model.from_graph(replace(graph, ops=(replace(graph.ops[0], inputs=(0, 9)),)))


@pytest.mark.parametrize("name", ["face_detection_full_range_sparse", "selfie_segmentation"])
def test_a_rewritten_model_gives_the_same_bits(sample_model, name):
    model = Model.load(sample_model(name))
    inferred = with_inferred_shapes(model.graph)
    assert [value.shape for value in inferred.values] == [value.shape for value in model.graph.values]
    frame = np.random.default_rng(0).random(model.inputs[0].shape, "float32")
    with (
        open_runner(model) as original,
        open_runner(pickle.loads(pickle.dumps(Model.from_graph(inferred)))) as copy,
    ):
        np.testing.assert_equal(copy.infer([frame]), original.infer([frame]))


def test_an_unknown_signature_lists_the_known_ones():
    with pytest.raises(UsageError, match="it has: double, minus"):
        models.two_signatures().select("triple")


def test_the_tools_for_models_import_nothing_of_the_drivers():
    code = "import sys, liteprobe.lowlevel.model; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "liteprobe.lowlevel.model.edit" in loaded
    assert [name for name in loaded if re.match(r"liteprobe\.\w+\.(e?gl|gles|cl|opencl)\b", name)] == []
