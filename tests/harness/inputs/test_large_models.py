"""Models that are too large to copy, with sparse files and lowered thresholds in place of gigabytes."""

import mmap
import resource
import struct
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from litert_lm_builder import LitertLmFileBuilder, TfLiteModelType

from liteprobe.bindings import system
from liteprobe.harness import check
from liteprobe.harness.inputs.models import load_models
from liteprobe.harness.oracle import memory
from liteprobe.harness.reference import recorder
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.lowlevel import Model, ModelError, UsageError, open_runner
from liteprobe.lowlevel.model import GraphBuilder, Quantization
from liteprobe.lowlevel.model.format import storage, writer
from liteprobe.lowlevel.model.schema import schema
from tests import models
from tests.decoders import RandomDecoder

WEIGHTS = np.arange(40, dtype="f4").reshape(5, 8)


def dense():
    b = GraphBuilder()
    return b.model(b.op("FULLY_CONNECTED", b.input((1, 8)), WEIGHTS, -1))


def layers(count, width):
    b, rng = GraphBuilder(), np.random.default_rng(0)
    x = b.input((1, width))
    for _ in range(count):
        grid = Quantization(tuple(rng.uniform(0.5, 1, width) / 40 / width**0.5), (0,) * width)
        x = b.op("FULLY_CONNECTED", x, b.constant(rng.integers(-127, 128, (width, width)), "int8", grid), -1)
    return b.model(x)


def assert_runs_like_dense(model):
    with open_runner(model, "xnnpack") as runner:
        assert np.array_equal(runner.infer([np.ones((1, 8), "f4")])[0][0], WEIGHTS.sum(axis=1))


def packed(tmp_path, *sections):
    builder, path = LitertLmFileBuilder(), tmp_path / "chat.litertlm"
    for kind, model, weights in sections:
        builder.add_tflite_model(str(models.saved(model, tmp_path, f"{kind.name}.tflite")), kind)
        if weights is not None:
            (tmp_path / kind.name).write_bytes(weights)
            builder.add_tflite_weights(str(tmp_path / kind.name), kind)
    with open(path, "wb") as file:
        builder.build(file)
    return path


def test_weights_beyond_4_gib_are_read_and_run(tmp_path):
    small, far = Model.from_contents(replace(dense().contents, weights_outside=True)).data, 5 << 30
    offset = struct.pack("<Q", len(small) - WEIGHTS.nbytes)
    assert small.count(offset) == 1
    with open(tmp_path / "large.tflite", "wb") as file:
        file.write(small[: -WEIGHTS.nbytes].replace(offset, struct.pack("<Q", far)))
        file.seek(far)
        file.write(WEIGHTS.tobytes())
    model = Model.load(tmp_path / "large.tflite")
    assert model.files == {}
    assert_runs_like_dense(model)


def test_a_large_model_is_written_behind_its_flatbuffer_and_into_a_file(monkeypatch):
    for module, name in (writer, "_MOST_INSIDE"), (storage, "_SPILLED_FROM"), (storage, "_MAPPED_FROM"):
        monkeypatch.setattr(module, name, 100)
    model = Model.from_contents(dense().contents, files={"labels.txt": b"cat"})
    assert isinstance(model.data, mmap.mmap)
    assert (model.contents.weights_outside, model.files) == (True, {"labels.txt": b"cat"})
    assert check(model, "xnnpack").ok


def dense_without_weights(group=b"tflite_weights"):
    api, contents = schema(), dense().contents
    [graph] = contents.graphs
    values = [
        value if value.data is None else replace(value, data=None, other_fields={"externalBuffer": 7})
        for value in graph.values
    ]
    fields = {
        "externalBufferGroups": [api.ExternalBufferGroupT(b"unused"), api.ExternalBufferGroupT(group)],
        "externalBuffers": [api.ExternalBufferT(7, 1, 64, WEIGHTS.nbytes)],
    }
    graphs = (replace(graph, values=tuple(values)),)
    return Model.from_contents(replace(contents, graphs=graphs, other_fields=fields))


@pytest.mark.parametrize("mapped_from", [1, 1 << 30])
def test_a_litertlm_member_gets_the_weights_of_its_section(tmp_path, monkeypatch, mapped_from):
    monkeypatch.setattr(storage, "_MAPPED_FROM", mapped_from)
    path = packed(
        tmp_path,
        (TfLiteModelType.EMBEDDER, dense_without_weights(), bytes(64) + (-WEIGHTS).tobytes()),
        (TfLiteModelType.PREFILL_DECODE, dense_without_weights(), bytes(64) + WEIGHTS.tobytes()),
    )
    first, second = load_models(path)
    assert first.identity != second.identity
    assert_runs_like_dense(second)
    assert [result.status for result in check(path, "xnnpack").results] == ["pass", "pass"]


@pytest.mark.parametrize(
    ("group", "message"), [(b"tflite_weights", "lie outside"), (b"other.bin", "isn't in the bundle")]
)
def test_external_weights_that_are_not_there_are_named(tmp_path, group, message):
    path = packed(tmp_path, (TfLiteModelType.EMBEDDER, dense_without_weights(group), bytes(100)))
    with pytest.raises(ModelError, match=f"::tf_lite_embedder: .*{message}"):
        load_models(path)


def test_weights_count_and_a_member_that_is_too_large_leaves_the_others(tmp_path, monkeypatch):
    large, small = (
        (TfLiteModelType.PREFILL_DECODE, layers(20, 64), None),
        (TfLiteModelType.EMBEDDER, dense(), None),
    )
    path = packed(tmp_path, large, small)
    monkeypatch.setattr(memory, "usable_memory", lambda: 200_000)
    report = check(path, "xnnpack")
    assert ([result.status for result in report.results], report.exit_code) == (["error", "pass"], 2)
    with pytest.raises(UsageError, match="for its weights"):
        check(f"{path}::tf_lite_prefill_decode", "xnnpack")


def test_large_weights_are_unpacked_one_op_at_a_time_with_the_same_bounds(monkeypatch):
    model, inputs, found = layers(32, 128), [np.linspace(-1, 1, 128, dtype="f4")[None]], []
    for most in 1 << 30, 1000:
        monkeypatch.setattr(recorder, "_MOST_KEPT_UNPACKED", most)
        tracemalloc.start()
        [bounds] = Evaluator(model).bounds(inputs, "fp32")
        found.append((np.stack([bounds.low, bounds.truth, bounds.high]), tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    (kept, kept_peak), (unpacked, peak) = found
    assert np.array_equal(kept, unpacked)
    assert peak < kept_peak / 2


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "1000"}),
        ("0::/hidden/from/a/container", {"memory.max": "1000\n"}),
        ("5:cpu:/x\n4:memory:/a", {"memory/a/memory.limit_in_bytes": "1000"}),
    ],
)
def test_a_container_s_limit_is_read(tmp_path, groups, files):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert system._cgroup_limits(tmp_path) == [1000]


def test_ulimit_is_read(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (1000 if kind == resource.RLIMIT_AS else -1, -1))
    assert system.usable_memory() == 1000


def test_signatures_share_the_file_s_weights_and_a_backend_gets_them_whole(monkeypatch):
    monkeypatch.setattr(writer, "SHARED_FROM", 100)
    source = RandomDecoder(int8=True).model()
    file, decode = np.frombuffer(source.data, np.uint8), source.select("decode")
    shared = sum(len(part) for part in decode.parts if np.shares_memory(np.asarray(part), file))
    assert shared >= sum(value.nbytes for value in decode.graph.values if value.dtype == "int8")
    for ours, read in zip(decode.graph.values, Model(decode.data).graph.values, strict=True):
        assert np.array_equal(ours.data, read.data)
    assert check(decode, "xnnpack", steps=1).ok
