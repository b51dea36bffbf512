import io
import json
import re
import struct
import zipfile

import pytest
from litert_lm_builder import LitertLmFileBuilder, TfLiteModelType

from liteprobe.harness import check
from liteprobe.harness.inputs.models import find_models, load_models
from liteprobe.lowlevel import UsageError
from tests import models


def zipped(members, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture
def task(tmp_path):
    """As MediaPipe lays one out: two bytes of padding, a model with metadata, and a bundle inside."""
    with_metadata = models.add().data + zipped({"labels.txt": "cat"})
    inner = zipped({"../../TF_LITE_EMBEDDER": models.three_ways().data}, zipfile.ZIP_DEFLATED)
    path = tmp_path / "hands.task"
    path.write_bytes(
        b"\0\0" + zipped({"detector.tflite": with_metadata, "geometry.binarypb": "?", "inner.task": inner})
    )
    return path


def test_each_model_of_a_task_file_gets_its_results(task, cli, tmp_path):
    known = tmp_path / "known.txt"
    flags = "-b", "xnnpack"
    done = cli("check", task, *flags, "--json", "-", expect=0)
    names = [f"{task}::detector.tflite", f"{task}::inner.task/../../TF_LITE_EMBEDDER"]
    assert [(r["model"], r["status"]) for r in json.loads(done.stdout)["results"]] == [
        (n, "pass") for n in names
    ]
    assert list(tmp_path.iterdir()) == [task]
    known.write_text("fail xnnpack hands.task::detector.tflite\n")
    assert "unexpected pass" in cli("check", names[0], *flags, "--baseline", known, expect=0).stdout
    assert "won't write over" in cli("check", task, "--json", task, expect=2).stderr
    assert "such as " + names[0] in cli("bisect", task, "-b", "cpu", expect=2).stderr


def test_a_folder_takes_in_bundles_but_not_other_task_files(task, tmp_path):
    (tmp_path / "chores.task").write_text("water the plants")
    assert find_models(tmp_path) == [str(task)]


def test_a_litertlm_file_as_google_s_builder_writes_it(tmp_path):
    builder, path = LitertLmFileBuilder(), tmp_path / "chat.litertlm"
    builder.add_tflite_model(
        str(models.saved(models.two_signatures(), tmp_path)), TfLiteModelType.PREFILL_DECODE
    )
    builder.add_tflite_model(str(models.saved(models.add(), tmp_path, "b.tflite")), TfLiteModelType.EMBEDDER)
    with open(path, "wb") as file:
        builder.build(file)
    report = check(path, "xnnpack")
    assert report.ok, report
    assert [result.label.removeprefix(f"{path}::") for result in report.results] == [
        "tf_lite_prefill_decode::double",
        "tf_lite_prefill_decode::minus",
        "tf_lite_embedder",
    ]
    whole = path.read_bytes()
    for length in (9, 40, 20000):
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match=r"chat\.litertlm: the bundle is damaged"):
            load_models(path)


def test_bad_bundles_are_refused_by_name(task):
    with pytest.raises(UsageError, match=r"holds no model 'x'; it has: detector\.tflite"):
        load_models(f"{task}::x")
    nested = zipped({"model.tflite": models.add().data})
    three = {f"{name}.tflite": models.add().data + bytes(10**5) for name in "abc"}
    huge = bytearray(zipped(three, zipfile.ZIP_DEFLATED))
    for entry in list(re.finditer(b"PK\1\2", bytes(huge))):
        struct.pack_into("<I", huge, entry.start() + 24, 3 << 30)  # its unpacked size
    for data, message in (
        (task.read_bytes()[:-30], "damaged"),
        (zipped({"notes.txt": "no model here"}), "holds no TFLite model"),
        (zipped({"a": zipped({"b": zipped({"c": nested})})}), "nested 3 deep"),
        (bytes(huge), "the limit is 8 GiB"),
    ):
        task.write_bytes(data)
        with pytest.raises(UsageError, match=rf"hands\.task.*{message}"):
            load_models(task)


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("b.task", LFS_POINTER, "Git LFS"),
        ("b.task", b"", "empty"),
        ("b.task", b"<!DOCTYPE html><html>404</html>", "HTML"),
        ("b.task", bytes(100), ""),
        ("b.lite", b"", "empty"),
        ("b.task", zipped({"a.tflite": models.add().data, "b.tflite": LFS_POINTER}), "::b.tflite.*Git LFS"),
        ("b.task", zipped({"a.tflite": models.add().data, "TF_LITE_EMBEDDER": bytes(99)}), "::TF_LITE_EMB"),
    ],
)
def test_nothing_broken_vanishes_from_a_folder(tmp_path, name, data, message):
    models.saved(models.add(), tmp_path)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        check(tmp_path, "cpu")


def test_a_folder_takes_in_every_suffix_of_a_model(tmp_path):
    paths = [str(models.saved(models.add(), tmp_path, name)) for name in ("a.lite", "b.TFL", "c.tflite")]
    assert find_models(tmp_path) == paths
