"""The data that reaches a model is what the user and the model mean by it."""

from dataclasses import replace
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import soundfile
from PIL import Image

from liteprobe.harness import check
from liteprobe.harness.inputs.generate import Recipe, generate
from liteprobe.harness.inputs.subjects import InputOptions, load_subject, load_subjects
from liteprobe.lowlevel import UsageError
from liteprobe.lowlevel.model import GraphBuilder, Model
from tests import models

DATA = Path(__file__).parents[2] / "cases" / "data"
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8")


def subject(model, path, **options):
    return load_subject(model, InputOptions([(None, path)], **options))


def doubling(shape):
    b = GraphBuilder()
    x = b.input(shape, name="x")
    return b.model(b.op("ADD", x, x))


def with_buffer(model, metadata):
    return Model.from_contents(replace(model.contents, metadata=(("TFLITE_METADATA", bytes(metadata)),)))


def described(model, mean=None, std=None, rate=None):
    """Written by the field numbers of TFLite's metadata_schema.fbs."""
    b = flatbuffers.Builder()

    def table(fields, kind=None):
        b.StartObject(8)
        for slot, offset in fields.items():
            b.PrependUOffsetTRelativeSlot(slot, offset, 0)
        if kind:
            b.PrependUint8Slot(0, kind, 0)
        return b.EndObject()

    def listed(offset):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    if rate:
        b.StartObject(2)
        b.PrependUint32Slot(0, rate, 0)
        tensor = table({3: table({1: b.EndObject()}, kind=4)})
    else:
        options = table({0: b.CreateNumpyVector(np.float32(mean)), 1: b.CreateNumpyVector(np.float32(std))})
        tensor = table({4: listed(table({1: options}, kind=1))})
    b.Finish(table({3: listed(table({2: listed(tensor)}))}), b"M001")
    return with_buffer(model, bytes(b.Output()))


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "picture.png")
    return tmp_path / "picture.png"


def test_the_metadata_scales_an_image_unless_a_flag_does(picture):
    model = described(models.image(), [120, 110, 100], [60])
    found = subject(model, picture)
    np.testing.assert_allclose(found.given[0][0], (PIXELS - np.array([120, 110, 100])) / 60, atol=1e-6)
    assert "as the model's metadata says" in found.notes[0]
    np.testing.assert_allclose(subject(model, picture, ranges=[(None, (0, 1))]).given[0][0], PIXELS / 255)
    signed = subject(described(models.image("int8"), [0], [255]), picture).given[0][0]
    np.testing.assert_allclose(signed / 128, PIXELS / 255, atol=1 / 128)
    np.testing.assert_equal(
        subject(described(models.image("uint8"), [0], [255]), picture).given[0][0], PIXELS
    )


def test_the_metadata_bounds_generated_images():
    (array,) = generate(described(models.image(), [0], [255]), Recipe(0, 0))
    assert 0 <= array.min() < 0.1 < 0.9 < array.max() < 1


def test_damaged_metadata_says_nothing(picture):
    for model in (with_buffer(models.image(), b"\xff" * 9), described(models.image(), [0], [0])):
        assert subject(model, picture).notes[0].endswith("black to white as [-1, 1]")


def test_sound_gets_the_models_rate(tmp_path):
    def tone(rate, count):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(count) / rate)

    soundfile.write(tmp_path / "a.wav", tone(44100, 9000), 44100)
    found = subject(described(doubling((1, 800)), rate=16000), tmp_path / "a.wav")
    np.testing.assert_allclose(found.given[0][0, 100:], tone(16000, 800)[100:], atol=1e-3)
    assert "44,100 Hz, resampled to the model's 16,000 Hz, cut to 800" in found.notes[0]


def test_generated_inputs_span_a_leading_quantize():
    model = Model.load(DATA / "float_mfcc_into_int8.tflite")
    grid = model.graph.values[1].quantization
    levels = [grid.quantize(generate(model, Recipe(0, number))[0], "int8") for number in range(3)]
    assert len(np.unique(levels)) > 80
    assert np.min(levels) < -120 < 120 < np.max(levels)
    assert check(model, "xnnpack").exit_code == 0


def test_transparent_pixels_are_white(tmp_path):
    ink = Image.open(DATA / "ink_on_transparent.png")
    found = subject(DATA / "img.tflite", DATA / "ink_on_transparent.png")
    assert (found.given[0].max(), found.given[0].min() < -0.5, ink.mode) == (1, True, "RGBA")
    assert "on white" in found.notes[0]
    palette = Image.fromarray(np.eye(4, 6, dtype="uint8"), "P")
    palette.putpalette([0] * 6)
    palette.save(tmp_path / "a.gif", transparency=0, optimize=False)
    np.testing.assert_equal(
        subject(models.image(), tmp_path / "a.gif").given[0][0, ..., 0], 1 - 2 * np.eye(4, 6)
    )


@pytest.mark.parametrize("divisor", [1, 4])
def test_bytes_for_an_int8_picture_are_pixels(divisor):
    model, pixels = Model.load(DATA / "int8_photo_0_1.tflite"), np.load(DATA / "pixels_uint8.npy") // divisor
    real = model.inputs[0].quantization.dequantize(subject(model, pixels).given[0])
    np.testing.assert_allclose(real, pixels / 255, atol=1e-6)


def test_only_what_is_named_so_is_raw(tmp_path, cli):
    np.float32([1, 2, 3, 4]).tofile(path := tmp_path / "x.dat")
    model = models.saved(doubling((4,)), tmp_path)
    with pytest.raises(UsageError, match=r"x\.dat: it is of no known kind.*\.bin"):
        subject(model, path)
    cli("check", model, "-b", "cpu", f"--input_layer_value_files=x:{path}", expect=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": (0.5,)}, "--mean and --std apply to image files"),
        ({"std": (0.5,), "inputs": [(None, PIXELS)]}, "--mean and --std apply to image files"),
        ({"ranges": [(None, (0, 1))], "inputs": [(None, PIXELS)]}, "--range applies"),
        ({"ranges": [("image", (0, 1))], "inputs": [(None, PIXELS)]}, "'image' is neither"),
        ({"steps": 5}, "--steps applies to a model with state"),
    ],
)
def test_a_flag_that_does_nothing_is_an_error(options, message):
    with pytest.raises(UsageError, match=message):
        load_subject(models.image(), InputOptions(**options))


def test_a_flag_need_only_apply_to_one_model(picture):
    assert (
        len(load_subjects([models.image(), models.add()], InputOptions([("image", picture)], mean=(0.5,))))
        == 2
    )


def saved(folder, names, factor=1):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{name}.npy", np.float32([1, 2, 3, number]) * factor)
    return folder


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ("img1 img2 img10", "img1_out img2_out img10_out"),
        ("img1 img2 img10", "logits_001 logits_002 logits_010"),
        ("cat cat2 Dog", "cat.jpg cat2.jpg dog.jpg"),
        ("dog_1 cat_2 ant_3", "1 2 3"),
        ("1/in 2/in 10/in", "1/out 2/out 10/out"),
    ],
)
def test_files_are_paired_by_name_or_number(tmp_path, inputs, outputs):
    data, expected = saved(tmp_path / "in", inputs.split()), saved(tmp_path / "out", outputs.split(), 2)
    assert check(doubling((4,)), "cpu", inputs=data, expected=expected).exit_code == 0


@pytest.mark.parametrize(
    ("others", "stray"), [("0 1 2", "img3"), ("img1 img2", "img3"), ("a b c", "img1"), ("img1", "img2")]
)
def test_files_that_do_not_match_are_refused(tmp_path, others, stray):
    first, second = saved(tmp_path / "a", ["img1", "img2", "img3"]), saved(tmp_path / "b", others.split())
    for model, options in (
        (doubling((4,)), {"inputs": first, "expected": second}),
        (models.add((4,)), {"inputs": [first, second]}),
    ):
        with pytest.raises(UsageError, match=rf"{stray}\.npy has no single partner"):
            check(model, "cpu", **options)


def test_steps_come_in_the_order_of_their_numbers(tmp_path):
    dataset = subject(doubling((4,)), saved(tmp_path, ["frame2", "frame9", "frame10"])).dataset
    assert [dataset.read(step)[0][3] for step in range(3)] == [0, 1, 2]


def test_a_pattern_may_hold_an_equals_sign(tmp_path, cli):
    saved(tmp_path / "lr=0.1", "ab")
    model = models.saved(doubling((4,)), tmp_path)
    done = cli("check", model, "-b", "cpu", "-i", tmp_path / "lr=0.1/*.npy", "--json", "-", expect=0)
    assert '"samples": 2' in done.stdout
