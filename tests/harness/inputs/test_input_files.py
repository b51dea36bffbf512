import numpy as np
import pytest
from PIL import Image

from liteprobe.harness.inputs.subjects import InputOptions, load_subject, load_subjects
from liteprobe.lowlevel import UsageError
from tests import models

A, B = np.random.default_rng(0).random((2, *models.SHAPE), "float32")
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8")


def given(model, *inputs, **options):
    pairs = [item if isinstance(item, tuple) else (None, item) for item in inputs]
    return load_subject(model, InputOptions(pairs, **options)).given


def test_npy_raw_and_named_files(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(A[0].astype(">f8")))
    B.tofile(tmp_path / "b.bin")
    np.testing.assert_equal(given(models.add(), tmp_path / "b.bin", ("a", tmp_path / "a.npy")), {0: A, 1: B})


def test_npz_by_name_and_by_order(tmp_path):
    np.savez_compressed(tmp_path / "named.npz", b=B, a=A)
    np.savez(tmp_path / "ordered.npz", A, B)
    for name in ("named.npz", "ordered.npz"):
        np.testing.assert_equal(given(models.add(), tmp_path / name), {0: A, 1: B})
    np.testing.assert_equal(given(models.add(), ("b", tmp_path / "named.npz")), {1: B})
    np.savez(tmp_path / "typo.npz", a=A, c=B)
    with pytest.raises(UsageError, match="holds 'c', which is no input"):
        given(models.add(), tmp_path / "typo.npz")


def test_an_array_sets_a_dynamic_shape():
    target = load_subject(models.add((1, 1, 1, 4), dynamic_axes=(1, 2)), InputOptions([("a", A), ("b", B)]))
    assert target.model.outputs[0].shape == A.shape


def test_floats_are_quantized_and_the_report_says_so():
    target = load_subject(models.image("uint8"), InputOptions([(None, np.full((1, 4, 6, 3), 0.5))]))
    assert (set(target.given[0].flat), target.notes) == ({192}, ["image: quantized from float64"])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (A[:, :3], r"needs the shape \[1, 4, 4, 4\], not \[1, 3, 4, 4\]"),
        (A * np.nan, "NaN"),
        (A.astype("float64") * 1e300, "doesn't fit float32"),
        (A.astype(str), "needs float32 numbers"),
        (np.array([{}]), "unreadable"),
    ],
)
def test_bad_arrays(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(UsageError, match=rf"a\.npy: .*{message}"):
        given(models.add(), tmp_path / "a.npy")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".png", ".jpg", ".bin"])
def test_missing_empty_and_cut_files(tmp_path, suffix):
    path = tmp_path / f"input{suffix}"
    with pytest.raises(UsageError, match="No such file"):
        given(models.image(), path)
    if suffix in (".png", ".jpg"):
        Image.fromarray(PIXELS).resize((60, 40)).save(path)
    else:
        {".npy": np.save, ".npz": np.savez, ".bin": lambda to, array: array.tofile(to)}[suffix](
            path, PIXELS / np.float32(9)
        )
    whole = path.read_bytes()
    assert given(models.image(), path)
    for length in (0, 5, 30, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match=path.name):
            given(models.image(), path)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "I;16"])
def test_image_modes(tmp_path, mode):
    grey = np.repeat(PIXELS[..., :1], 3, axis=2)
    if mode == "I;16":
        picture = Image.fromarray(grey[..., 0].astype("uint16") * 257)
    else:
        picture = Image.fromarray(PIXELS if "RGB" in mode else grey[..., 0]).convert(mode)
    picture.save(tmp_path / "picture.png")
    (array,) = given(models.image(), tmp_path / "picture.png", ranges=[(None, (0, 255))]).values()
    np.testing.assert_allclose(array[0], PIXELS if "RGB" in mode else grey, atol=1e-4)


def test_a_photo_is_turned_upright_resized_and_its_range_stated(tmp_path):
    upright = np.zeros((64, 96, 3), "uint8")
    upright[:32] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera lay on its side
    Image.fromarray(np.rot90(upright)).save(tmp_path / "photo.JPG", exif=exif)
    target = load_subject(models.image(), InputOptions([(None, tmp_path / "photo.JPG")]))
    np.testing.assert_allclose(target.given[0][0, [0, 3]].mean(axis=(1, 2)), [1, -1], atol=0.03)
    assert target.notes == ["image: the image at 6×4, black to white as [-1, 1]"]


def test_images_for_integer_and_planar_inputs(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "picture.png")
    np.testing.assert_equal(given(models.image("uint8"), path)[0][0], PIXELS)
    np.testing.assert_equal(given(models.image("int8"), path)[0][0], PIXELS.astype(int) - 128)
    planar = given(models.image(shape=(1, 3, 4, 6)), path, ranges=[(None, (0, 255))])[0][0]
    np.testing.assert_allclose(planar, PIXELS.transpose(2, 0, 1), atol=1e-4)
    with pytest.raises(UsageError, match="not an image"):
        given(models.image(shape=(1, 10)), path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": [("c", A)]}, "has no input 'c'; it has: a, b"),
        ({"inputs": [(None, A)] * 3}, "more inputs are given"),
        ({"inputs": [("a", A), ("0", A)]}, "two inputs"),
        ({"shapes": [("a", (1, 5, 4, 4))]}, "needs the shape"),
    ],
)
def test_inputs_that_fit_nowhere(options, message):
    with pytest.raises(UsageError, match=message):
        load_subject(models.add(), InputOptions(**options))


def test_a_shape_past_the_limit_is_refused():
    with pytest.raises(UsageError, match="limit is 1 GiB"):
        load_subject(models.add(dynamic_axes=(1, 2)), InputOptions(shapes=[("a", (1, 99999, 99999, 4))]))


def test_shapes_that_do_not_go_together_are_refused():
    shapes = [("a", (1, 3, 3, 4)), ("b", (1, 2, 2, 4))]
    with pytest.raises(UsageError, match=r"op 0 \(ADD\) has inconsistent operands"):
        load_subject(models.add(dynamic_axes=(1, 2)), InputOptions(shapes=shapes))


def test_a_folder_stands_for_its_models(tmp_path):
    with pytest.raises(UsageError, match=r"no \.tflite file"):
        load_subjects(tmp_path, InputOptions())
    (tmp_path / "deep").mkdir()
    paths = [models.saved(models.add(), tmp_path, name) for name in ("b.TFLITE", "deep/a.tflite")]
    (tmp_path / "._b.tflite").write_bytes(b"a resource fork")
    assert [target.model.name for target in load_subjects(tmp_path, InputOptions())] == list(map(str, paths))
