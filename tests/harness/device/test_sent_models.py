"""A model crosses the link once, whatever is built of it."""

import os
import shutil

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.device import sent
from liteprobe.harness.device.agent import Agent
from liteprobe.harness.device.link import Link
from liteprobe.harness.device.store import DeviceStore
from liteprobe.lowlevel.model import GraphBuilder, Model
from liteprobe.lowlevel.model.format import storage


def write_model(path, seed=0):
    b, rng = GraphBuilder(), np.random.default_rng(seed)
    x = b.input((1, 300))
    for _ in range(2):
        x = b.op("FULLY_CONNECTED", x, rng.normal(0, 0.05, (300, 300)), -1)
    path.write_bytes(b.model(x).data)
    return path


@pytest.mark.parametrize("agent", ["python", "native"])
def test_backends_and_pieces_share_one_copy_that_is_removed(on_path, own_disk, tmp_path, agent):
    model, (_, folder), wire = write_model(tmp_path / "m.tflite"), own_disk, tmp_path / "wire"
    # In a pipeline, the tap would hold the link open after the command has ended.
    on_path("tapped", f'exec bash -c \'exec sh -c "$0" < <(tee -a {wire} 2>/dev/null)\' "$1"')
    target = f"exec:env LITEPROBE_CACHE_DIR={folder.parent} tapped"
    report = check(model, ["cpu", "xnnpack"], on=target, agent=agent, pieces="always")
    assert [(result.status, result.pieces) for result in report.results] == [("pass", 2)] * 2
    weights = [value.data for value in Model.load(model).graph.values if value.size > 300]
    assert [wire.read_bytes().count(each[100].tobytes()) for each in weights] == [1, 1]
    assert not list(folder.glob("models-*"))


def test_a_device_without_room_gets_the_bytes_in_each_request(on_path, own_disk, tmp_path):
    on_path("cat", f"exec {shutil.which('cat')} >/dev/full")
    report = check(write_model(tmp_path / "m.tflite"), "cpu", on=own_disk[0], agent="python", pieces="always")
    assert report.results[0].status == "pass"


def test_old_models_make_room_unless_they_are_being_read(own_disk, monkeypatch):
    monkeypatch.setattr(sent, "_ROOM", 25)
    models = sent.SentModels(DeviceStore(Link.parse(own_disk[0])))

    def send(data):
        with models.lending() as file_of:
            return file_of(data)

    with models.lending() as file_of:
        paths = [file_of(b"a" * 10), send(b"L" * 99), send(b"b" * 10), send(b"c" * 10)]
    assert list(map(os.path.exists, paths)) == [True, True, False, True]
    send(b"M" * 99)
    assert list(map(os.path.exists, paths)) == [True, False, False, True]


def test_a_local_agent_never_reads_a_file_that_replaced_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_MAPPED_FROM", 1)
    model, x = Model.load(write_model(tmp_path / "m.tflite")), np.ones((1, 300), "f4")
    with Agent() as agent:
        assert model.data.path is not None
        agent.open(model, "cpu")
        [before] = agent.run([x])
        write_model(tmp_path / "other.tflite", seed=1).replace(tmp_path / "m.tflite")
        agent.open(model, "cpu")
        assert np.array_equal(agent.run([x])[0], before)
