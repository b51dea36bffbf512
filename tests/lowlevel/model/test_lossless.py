import mmap
from dataclasses import replace
from pathlib import Path

import flatbuffers
import numpy as np
import pytest

from liteprobe.harness.samples import fetch_samples
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.errors import ModelError
from liteprobe.lowlevel.model import GraphBuilder, Model
from liteprobe.lowlevel.model.edit import exposing
from liteprobe.lowlevel.model.model import PRECISION_HINT
from liteprobe.lowlevel.model.schema import schema
from tests import models

CASES = sorted((Path(__file__).parents[2] / "cases").glob("*.tflite"))


def held(data):
    """All that a file says, as the schema's own reader sees it, with what an index names in its place."""
    root = schema().ModelT.InitFromPackedBuf(data)

    def outside(offset, size):
        return bytes(data[offset : offset + size])

    def buffer(index):
        stored = root.buffers[index]
        return outside(stored.offset, stored.size) if stored.offset > 1 else plain(stored.data) or b""

    def plain(item):
        if isinstance(item, np.ndarray) and item.dtype == np.uint8:
            return item.tobytes()
        if isinstance(item, np.ndarray | list):
            return [plain(each) for each in item]
        if not hasattr(item, "Pack"):
            return item
        fields = {
            key: plain(value) for key, value in vars(item).items() if key not in ("buffers", "operatorCodes")
        }
        if fields.get("metadataBuffer"):
            fields["metadataBuffer"] = list(map(buffer, item.metadataBuffer))
        if "buffer" in fields:
            fields["buffer"] = buffer(item.buffer) if item.buffer else b""
        if "opcodeIndex" in fields:
            code = root.operatorCodes[item.opcodeIndex]
            fields["opcodeIndex"] = (
                max(code.builtinCode, code.deprecatedBuiltinCode),
                code.customCode,
                code.version,
            )
            if fields.pop("largeCustomOptionsOffset") > 1:
                fields["customOptions"] = outside(item.largeCustomOptionsOffset, item.largeCustomOptionsSize)
            del fields["largeCustomOptionsSize"]
        if fields.get("shapeSignature") == fields.get("shape"):  # it says nothing then
            fields.pop("shapeSignature", None)
        if "zeroPoint" in fields and not any(fields["zeroPoint"] or ()):
            del fields["zeroPoint"]
        return {key: value for key, value in fields.items() if value not in (None, [], b"", {}, 0)}

    return plain(root)


def written_again(model, **changes):
    return Model.from_contents(replace(model.contents, **changes), files=model.files)


def test_reading_and_writing_keep_everything():
    for path in (*CASES, *fetch_samples()[:4]):
        model = Model.load(path)
        again = written_again(model)
        assert held(again.data) == held(model.data), path
        assert again.files == model.files


def test_fields_that_mean_nothing_to_us_are_kept():
    root = schema().ModelT.InitFromPackedBuf(models.three_ways().data)
    graph = root.subgraphs[0]
    graph.tensors[0].quantization = schema().QuantizationParametersT(min=[-1.0], max=[2.0])
    graph.tensors[1].name = b"\xff"
    graph.operators[-1].mutatingVariableInputs = [False, True]
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), file_identifier=b"TFL3")
    model = Model(bytes(builder.Output()))
    assert held(written_again(model).data) == held(model.data)


def test_weights_can_stand_behind_the_flatbuffer():
    model = models.three_ways()
    outside = written_again(model, weights_outside=True)
    assert outside.contents.weights_outside
    assert held(outside.data) == held(model.data)
    with open_runner(outside) as runner:
        assert [y.max() for y in runner.infer([np.ones(models.SHAPE, "f4")] * 3)] == [2, 3, 5]
    with pytest.raises(ModelError, match="cut short"):
        Model(outside.data[:-1])


def test_new_graphs_keep_the_signatures_metadata_and_files():
    contents = replace(models.two_signatures().contents, metadata=(("min_runtime_version", b"2.0"),))
    model = Model.from_contents(contents, files={"labels.txt": b"cat\ndog\n"})
    again = model.with_graphs([exposing(graph, graph.outputs) for graph in model.graphs])
    assert (again.signatures, again.metadata, again.files) == (model.signatures, model.metadata, model.files)


def test_a_part_keeps_only_the_metadata_that_changes_how_it_runs():
    metadata = (("TFLITE_METADATA", b"about"), (PRECISION_HINT, b"fp16accfp16"))
    model = written_again(models.three_ways(), metadata=metadata)
    assert model.part(exposing(model.graph, model.graph.outputs[:1])).metadata == dict(metadata[1:])


def test_a_large_files_weights_are_views_of_its_mapping(tmp_path):
    b = GraphBuilder()
    built = b.model(b.op("FULLY_CONNECTED", b.input((1, 2048)), np.ones((2048, 2048)), -1))
    (tmp_path / "large.tflite").write_bytes(built.data)
    model = Model.load(tmp_path / "large.tflite")
    assert isinstance(model.data, mmap.mmap)
    assert np.shares_memory(model.graph.values[1].data, np.frombuffer(model.data, np.uint8))
    with open_runner(model) as runner:
        assert runner.infer([np.ones((1, 2048), "f4")])[0].max() == 2048
