"""The user's own data: files of each kind, folders of them, and the source framework's outputs."""

import json
import tracemalloc
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from liteprobe.harness import check
from liteprobe.harness.cases.number_types import INT8
from liteprobe.harness.cases.quantize import quantized_model
from liteprobe.harness.inputs.subjects import InputOptions, load_subject
from liteprobe.lowlevel import UsageError
from liteprobe.lowlevel.model import GraphBuilder
from tests import models

BAD = Path(__file__).parents[2] / "cases" / "bad_input"
WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (5, 12)).astype(np.float32)


def subject(model, path, **options):
    return load_subject(model, InputOptions([(None, path)], **options))


def taking(shape, dtype="float32", **fields):
    b = GraphBuilder()
    x = b.input(shape, dtype, "x", **fields)
    return b.model(b.op("ADD", x, x))


def classifier():
    b = GraphBuilder()
    return b.model(b.op("FULLY_CONNECTED", b.input((1, 12), name="x"), WEIGHTS, -1))


def save_all(folder, arrays):
    folder.mkdir()
    for number, array in enumerate(arrays):
        np.save(folder / f"{number:03}.npy", array)
    return folder


def save_wav(path, frames):
    with wave.open(str(path), "wb") as file:
        file.setparams((frames.shape[1], 2, 8000, 0, "NONE", ""))
        file.writeframes(frames.astype("<i2").tobytes())
    return path


def test_whole_floats_beyond_a_quantized_range_are_the_stored_values():
    found = subject(BAD / "takes_uint8.tflite", BAD / "floats_0_to_255.npy")
    np.testing.assert_equal(found.given[0], np.load(BAD / "floats_0_to_255.npy"))
    assert "taken as the stored uint8" in found.notes[0]
    with pytest.raises(UsageError, match=r"quantized for \[-1, 0.992\], and \d+% of the data lies outside"):
        subject(BAD / "takes_uint8.tflite", np.load(BAD / "floats_0_to_255.npy") + 0.5)


def test_a_dim_16_bit_image_keeps_its_levels():
    levels = np.asarray(Image.open(BAD / "dim_16_bit.png"))
    given = subject(BAD / "takes_grey.tflite", BAD / "dim_16_bit.png", ranges=[(None, (0, 65535))]).given[0]
    assert given.mean() == pytest.approx(levels.mean(), rel=0.01)
    assert len(np.unique(given)) > 10


def test_a_file_of_the_right_size_is_still_read_as_what_it_is():
    model = BAD / "takes_64_floats.tflite"
    table = np.loadtxt(BAD / "256_bytes.csv", "float32", delimiter=",")
    np.testing.assert_equal(subject(model, BAD / "256_bytes.csv").given[0][0], table)
    with wave.open(str(BAD / "256_bytes.wav")) as file:
        samples = np.frombuffer(file.readframes(64), "<i2") / 32768
    sound = subject(model, BAD / "256_bytes.wav")
    np.testing.assert_equal(sound.given[0][0], samples)
    assert sound.notes[0].endswith("sound at 16,000 Hz, cut to 64 samples")


def test_a_damaged_archive_is_named(cli):
    done = cli("check", BAD / "takes_image.tflite", "--input", BAD / "damaged.npz", expect=2)
    assert "damaged.npz: the file is damaged" in done.stderr


@pytest.mark.parametrize("suffix", [".bmp", ".webp", ".tiff", ".gif", ".ppm", ""])
def test_any_image_that_pillow_opens(tmp_path, suffix):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8")
    Image.fromarray(pixels).save(tmp_path / f"picture{suffix}", None if suffix else "BMP", lossless=True)
    np.testing.assert_equal(subject(models.image("uint8"), tmp_path / f"picture{suffix}").given[0][0], pixels)


@pytest.mark.parametrize("scale", [1, 255])
def test_mean_and_std_as_pytorch_and_as_tflite_state_them(tmp_path, scale):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8")
    Image.fromarray(pixels).save(path := tmp_path / "picture.png")
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    found = subject(models.image(shape=(1, 3, 4, 6)), path, mean=tuple(mean * scale), std=tuple(std * scale))
    np.testing.assert_allclose(found.given[0][0], ((pixels / 255 - mean) / std).transpose(2, 0, 1), atol=1e-6)
    with pytest.raises(UsageError, match="one for each of 3"):
        subject(models.image(), path, mean=(0.5, 0.5))
    with pytest.raises(UsageError, match="std above 0"):
        check(models.image(), "cpu", inputs=path, std=0)


def test_sound_is_mixed_padded_or_sets_the_length(tmp_path):
    frames = np.random.default_rng(0).integers(-30000, 30000, (10, 2))
    path = save_wav(tmp_path / "a.wav", frames)
    mono = frames.mean(axis=1) / 32768
    np.testing.assert_allclose(subject(taking((1, 12)), path).given[0][0], [*mono, 0, 0])
    np.testing.assert_equal(subject(taking((1, 2, 10), "int32"), path).given[0][0], frames.T)
    assert subject(taking((1, 1), dynamic_axes=(1,)), path).model.inputs[0].shape == (1, 10)
    with pytest.raises(UsageError, match="not a waveform"):
        subject(taking((1, 49, 40)), path)
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(UsageError, match=r"a\.wav: unreadable sound"):
        subject(taking((1, 12)), path)


def test_folders_and_patterns_are_paired_and_checked_first(tmp_path):
    a, b = np.random.default_rng(0).random((2, 3, *models.SHAPE), "float32")
    save_all(tmp_path / "a", a), save_all(tmp_path / "b", b)
    (tmp_path / "a" / "labels.csv").write_text("cat")
    pairs = [("b", str(tmp_path / "b" / "*.npy")), ("a", tmp_path / "a")]
    found = load_subject(models.add(), InputOptions(pairs))
    np.testing.assert_equal(found.dataset.read(2), {0: a[2], 1: b[2]})
    assert "labels.csv" in found.notes[0]
    np.save(tmp_path / "b" / "002.npy", np.zeros(3))
    with pytest.raises(UsageError, match=r"002\.npy: input 'b' needs the shape"):
        load_subject(models.add(), InputOptions(pairs))
    (tmp_path / "b" / "002.npy").unlink()
    with pytest.raises(UsageError, match="has no single partner"):
        load_subject(models.add(), InputOptions(pairs))
    with pytest.raises(UsageError, match="no file matches"):
        subject(models.add(), str(tmp_path / "*.jpg"))


def test_top_1_agreement_psnr_and_the_worst_files(tmp_path, cli):
    """Only file 4 has a near tie, between two numbers that are one in fp16."""
    rows = np.random.default_rng(0).uniform(-1, 0, (8, 1, 6)).astype(np.float32)
    rows[4, 0, :2] = 1, 1.0001
    b = GraphBuilder()
    spread = b.op("FULLY_CONNECTED", b.input((1, 6)), np.eye(6), -1)
    model = models.saved(b.model(b.op("FULLY_CONNECTED", spread, np.eye(6), -1)), tmp_path)
    data, summary = save_all(tmp_path / "data", rows), tmp_path / "summary.md"
    backends = "-b", "cpu", "-b", "cl:precision=mixed"
    done = cli("check", model, *backends, "--input", data, "--json", "-", "--markdown", summary, expect=0)
    exact, rounded = json.loads(done.stdout)["results"]
    assert (exact["samples"], exact["outputs"][0]["top1_agreement"]) == (8, 1)
    assert rounded["outputs"][0]["top1_agreement"] == 7 / 8
    error = rows.astype(np.float16).astype(float) - rows
    assert rounded["outputs"][0]["psnr"] == pytest.approx(
        10 * np.log10(np.ptp(rows) ** 2 / np.mean(error**2)), abs=0.05
    )
    assert rounded["worst_files"][0]["file"].endswith("004.npy")
    assert "004.npy" in done.stderr
    assert "87.5%" in summary.read_text()


def test_a_failure_names_its_file(tmp_path):
    b = GraphBuilder()
    model = b.model(
        b.op("MAX_POOL_2D", b.input((1, 2, 2, 4)), filter_height=2, filter_width=2, padding="VALID")
    )
    arrays = np.random.default_rng(0).random((4, 1, 2, 2, 4), "float32")
    arrays[2] -= 20000  # the accelerator's maximum starts from −10,000
    [result] = check(model, "webgpu", inputs=save_all(tmp_path / "data", arrays)).results
    assert result.status == "fail"
    assert any(note.endswith("002.npy") for note in result.notes)


def test_memory_is_flat_in_the_number_of_files(tmp_path):
    def peak(count):
        arrays = (np.random.default_rng(seed).random((1, 64, 64, 4), "float32") for seed in range(count))
        folder = save_all(tmp_path / str(count), arrays)
        tracemalloc.start()
        assert check(taking((1, 64, 64, 4)), "xnnpack", inputs=folder).results[0].samples == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(500) < 1.5 * peak(140)


@pytest.mark.parametrize("count", [1, 4])
def test_expected_outputs_check_the_conversion(tmp_path, count):
    inputs = np.random.default_rng(1).uniform(-1, 1, (count, 1, 12)).astype(np.float32)
    data = save_all(tmp_path / "data", inputs)
    right = check(classifier(), "cpu", inputs=data, expected=save_all(tmp_path / "right", inputs @ WEIGHTS.T))
    assert [(result.backend, result.status) for result in right.results] == [
        ("cpu", "pass"),
        ("expected", "pass"),
    ]
    other = save_all(tmp_path / "other", inputs @ WEIGHTS.T + 1e-3)
    wrong = check(classifier(), "cpu", inputs=data, expected=other)
    assert (wrong.exit_code, wrong.results[1].status) == (1, "fail")


def test_expected_outputs_of_a_quantized_model_are_only_shown(tmp_path, cli):
    inputs = np.random.default_rng(1).uniform(-1, 1, (6, 1, 12)).astype(np.float32)
    model, known = models.saved(quantized_model(classifier(), INT8), tmp_path), tmp_path / "known.txt"
    flags = (
        "--input",
        save_all(tmp_path / "in", inputs),
        "--expected",
        save_all(tmp_path / "out", -inputs @ WEIGHTS.T),
    )
    done = cli(
        "check", model, "-b", "cpu", *flags, "--baseline", known, "--update-baseline", "--json", "-", expect=0
    )
    row = json.loads(done.stdout)["results"][1]
    assert (row["status"], row["outputs"][0]["top1_agreement"]) == ("inconclusive", 0)
    assert row["outputs"][0]["psnr"] < 15
    assert "expected" not in known.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expected": np.zeros((1, 5))}, "add --input for 'x'"),
        ({"inputs": np.ones((1, 12)), "expected": np.zeros((1, 4))}, "needs the shape"),
        ({"inputs": np.ones((1, 12)), "expected": {"logits": np.zeros((1, 5))}}, "has no output 'logits'"),
    ],
)
def test_expected_outputs_that_don_t_fit(options, message):
    with pytest.raises(UsageError, match=message):
        check(classifier(), "cpu", **options)
