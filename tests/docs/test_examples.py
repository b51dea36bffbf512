"""The commands and snippets of the manual, and a sample of each release's, on a tiny model.

A released sample changes only for a break that CHANGELOG.md lists.
"""

import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
from PIL import Image

from liteprobe.harness.cli import _liteprobe
from liteprobe.lowlevel import GlContext
from liteprobe.lowlevel.gl import Buffer
from liteprobe.lowlevel.model import GraphBuilder
from tests.docs.pages import MANUAL, RELEASED, ROOT, blocks, commands

IMAGE = (1, 128, 128, 3)
WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (4, 3)).astype(np.float32)
PAGES = [*MANUAL, *RELEASED]


def pages_with(find):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if list(find(page))], ids=lambda page: page.stem
    )


@pytest.fixture
def workspace(page, tmp_path, monkeypatch):
    """Holds the files that the pages name. A page that unpacks `boxes, scores` gets two outputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")  # where the tables wrap
    b = GraphBuilder()
    image = b.input(IMAGE, name="image")
    count = 2 if "boxes, scores =" in page.read_text() else 1
    model = b.model(*(b.op("CONV_2D", image, WEIGHTS.reshape(4, 1, 1, 3), np.zeros(4)) for _ in range(count)))
    for folder in ("models", "photos", "inputs", "expected"):
        Path(folder).mkdir()
    for name in ("model", "models/detector", "models/resnet"):
        Path(f"{name}.tflite").write_bytes(model.data)
    for seed, photo in enumerate(("photo.jpg", "photos/1.jpg", "photos/2.jpg")):
        pixels = np.random.default_rng(seed).integers(0, 256, IMAGE, np.uint8)
        Image.fromarray(pixels[0]).save(photo)
        array = (pixels / 255).astype(np.float32)
        np.save(f"inputs/{seed}.npy", array)
        np.save(f"expected/{seed}.npy", array @ WEIGHTS.T)
    Path("tests").symlink_to(ROOT / "tests")


def can_run_here(arguments):
    """Not without a device, a vendor's library or the README's export, and not if it takes minutes."""
    elsewhere = any(word == "--on" or "lib=" in word or word == "$GITHUB_STEP_SUMMARY" for word in arguments)
    slow = arguments[0] == "fuzz" or (arguments[0] == "conform" and "--filter" not in arguments)
    return not elsewhere and not slow and "gemma3.tflite" not in arguments


def without_spacing(text):
    return "".join(text.replace("─", "").split())


@pages_with(commands)
@pytest.mark.usefixtures("workspace")
def test_commands(page, cli):
    for command in commands(page):
        name, *rest = command.arguments
        if not can_run_here(command.arguments):
            _liteprobe.get_command(click.Context(_liteprobe), name).make_context(name, rest)
            continue
        # A page that shows a command's output may show a failure.
        done = cli(name, *rest, expect=None if command.output.strip() else 0)
        for line in command.output.splitlines():
            for part in line.split("…"):
                assert without_spacing(part) in without_spacing(done.stdout), done.stdout


@pages_with(lambda page: blocks(page, "python"))
@pytest.mark.usefixtures("workspace")
def test_snippets(page):
    for snippet in blocks(page, "python"):
        code = compile(snippet, page.name, "exec")
        if "import torch" in snippet:  # the converter takes gigabytes
            continue
        if snippet.startswith("def test_"):
            Path("test_snippet.py").write_text(snippet)
            pytest_run = [sys.executable, "-m", "pytest", "test_snippet.py", "--liteprobe-backend=xnnpack"]
            done = subprocess.run(pytest_run, capture_output=True, text=True, timeout=600)
            assert (done.returncode, "skipped" in done.stdout) == (0, False), done.stdout
            continue
        with GlContext() as gl:
            array = np.random.default_rng(0).uniform(0, 1, IMAGE).astype(np.float32)
            buffers = {
                "frame_ssbo": Buffer(gl, array.nbytes),
                "result_ssbo": Buffer(gl, array.nbytes // 3 * 4),
            }
            exec(code, {"gl": gl, "array": array, "pixels": array, **buffers})
