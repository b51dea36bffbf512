"""A plan that is built as several programs, as on NVIDIA's driver."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.cl import ClBuilder, ClEnvironment, parts
from liteprobe.lowlevel.model import GraphBuilder


@pytest.fixture
def ended(monkeypatch):
    """Each plan is in two parts. Gives the exit codes of the other processes."""
    codes, run = [], subprocess.run
    monkeypatch.setattr(parts, "parts_for", lambda *_: 2)
    monkeypatch.setattr(parts, "_CACHED_SECONDS", 0)
    monkeypatch.setattr(subprocess, "run", lambda *a, **k: codes.append(run(*a, **k).returncode))
    return codes


def three_kernels():
    b = GraphBuilder()
    return b.model(*(b.op(name, b.input((size,))) for name, size in (("NEG", 3), ("ABS", 5), ("SQUARE", 7))))


def assert_right(env):
    arrays = [np.arange(size, dtype=np.float32) - 2 for size in (3, 5, 7)]
    with open_runner(three_kernels(), "cl:usage=single", cl=env) as runner:
        results = runner.infer(arrays)
    for got, wanted in zip(results, (-arrays[0], abs(arrays[1]), arrays[2] ** 2), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_the_parts_run_and_are_cached_as_one(ended):
    with ClEnvironment() as first:
        assert_right(first)
        cache = first.export_cache()
    assert ended == [0]
    assert parts.FORMAT.magic in cache
    with ClEnvironment(binary_cache=cache) as second:
        assert_right(second)
        assert (second.programs.compiled, second.notes) == (0, [])


def test_a_part_whose_process_fails_is_built_here(ended, monkeypatch):
    monkeypatch.setattr(parts, "_BOOT", "raise SystemExit(3)")
    with ClEnvironment() as env:
        assert_right(env)
    assert ended == [3]


def test_no_part_is_empty(env):
    source = ClBuilder(env, three_kernels()).plan.source
    assert [part.count("__kernel") for part in parts.split(source, 8)] == [1] * source.count("__kernel")


def test_format_1_opens():
    stored = (Path(__file__).parents[2] / "formats" / "parts_v1.lpclp").read_bytes()
    assert parts.FORMAT.unpack(stored)[1] == [b"first", b"second"]
