"""Expectations in the cache folder: found again only where they still hold."""

import numpy as np
import pytest

from liteprobe.harness import cache, check
from liteprobe.harness.cache import LIMIT_VARIABLE, DiskCache, Store
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.lowlevel import UsageError
from tests import models
from tests.harness.verdict.helpers import network


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Keeps even what took no time."""
    monkeypatch.delenv(LIMIT_VARIABLE)
    monkeypatch.setattr(cache, "writable_cache_root", lambda: tmp_path)
    monkeypatch.setattr(cache, "_WORTH_KEEPING", 0)
    monkeypatch.setattr(cache, "_BYTES_A_SECOND", np.inf)
    return tmp_path / "expectations"


@pytest.fixture
def runs(monkeypatch):
    """Gains an entry whenever the reference runs."""
    calls, traced = [], Evaluator._traced
    monkeypatch.setattr(Evaluator, "_traced", lambda *arguments: calls.append(1) or traced(*arguments))
    return calls


def figures(model, backend="xnnpack", **options):
    [result] = check(model, backend, **options).results
    return result.status, result.notes, result.resolution, result.to_json()["outputs"]


def test_a_second_check_runs_no_reference_and_says_the_same(folder, runs, case):
    for model, backend in ((network(), "xnnpack"), (case("reshape_between_scales"), "cpu")):
        first = figures(model, backend, pieces="never")
        runs.clear()
        assert (figures(model, backend, pieces="never"), runs) == (first, [])


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"model": network(units=5)}, {"backend": "cl:precision=fp16"}]
)
def test_other_inputs_weights_or_precisions_are_worked_out_anew(folder, runs, change):
    figures(network())
    runs.clear()
    assert figures(**{"model": network(), **change})[0] == "pass"
    assert runs


def test_damaged_files_only_cost_time(folder):
    first = figures(network())
    for number, path in enumerate(sorted(folder.iterdir())):
        data = bytearray(path.read_bytes())
        data[200] ^= 1
        path.write_bytes(data if number % 2 else data[:100])
    assert figures(network()) == first


def test_what_cpu_supplied_is_not_kept(folder):
    assert figures(models.with_strings())[0] == "pass"
    assert not folder.exists()


def test_the_entries_that_were_used_longest_ago_make_room(folder):
    kept, made = DiskCache(folder, 45_000), []
    for key in (0, 1, 2, 3, 0, 4, 5, 0, 1):
        kept.get(key, lambda key=key: made.append(key) or {"a": np.zeros(10_000, "u1")})
    assert made == [0, 1, 2, 3, 4, 5, 1]
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 45_000


def test_the_limit_can_turn_it_off(folder, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    assert (figures(network())[0], folder.exists()) == ("pass", False)
    monkeypatch.setenv(LIMIT_VARIABLE, "lots")
    with pytest.raises(UsageError, match=LIMIT_VARIABLE):
        DiskCache.usual()


def test_a_spilled_entry_comes_back_to_the_bit_and_is_not_read_twice():
    sparse = np.zeros((300, 400), "f4")
    sparse[7, :3] = -0.0, np.nan, 2
    arrays = {
        "sparse": sparse,
        "dense": np.arange(12.0).reshape(3, 4).T,
        "word": np.array("a"),
        "no": sparse[:0],
    }
    store = Store(0)
    store.get("key", lambda: {name: array.copy() for name, array in arrays.items()})
    found = store.get("key", dict)
    assert [(x.shape, x.tobytes()) for x in found.values()] == [
        (x.shape, x.tobytes()) for x in arrays.values()
    ]
    assert store.get("key", dict)["sparse"] is found["sparse"]
    store.close()
