"""Every handle class is opened and closed, opened and dropped, and opened with a leak planted in it."""

import gc
import importlib
import inspect
import pkgutil
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from liteprobe import lowlevel
from liteprobe.lowlevel.handle import Handle, _Lifetime, live_handles
from tests.leaks.registry import CASES

for path in sorted(Path(__file__).parent.glob("cases_*.py")):
    importlib.import_module(f"tests.leaks.{path.stem}")


class Forgetful:
    """An ExitStack for a user who never closes anything."""

    def __init__(self):
        self.kept = []

    def enter_context(self, handle):
        self.kept.append(handle)
        return handle

    def callback(self, function, *arguments):
        pass

    def close(self):
        self.kept.clear()


def leaked(request, function, stack, patience=10.0):
    """What is still open after a case. A context's thread frees dropped objects a moment later."""
    names = inspect.signature(function).parameters
    arguments = {name: stack if name == "stack" else request.getfixturevalue(name) for name in names}
    before = Counter(live_handles())
    try:
        function(**arguments)
    finally:
        stack.close()
    deadline = time.monotonic() + patience
    while (left := Counter(live_handles()) - before) and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.01)
    return dict(left)


def test_every_handle_class_has_a_case():
    for module in pkgutil.walk_packages(lowlevel.__path__, "liteprobe.lowlevel."):
        importlib.import_module(module.name)
    classes = [Handle]
    for kind in classes:
        classes += [child for child in kind.__subclasses__() if child.__module__.startswith("liteprobe.")]
    covered = {base for _, opened in CASES.values() for kind in opened for base in kind.__mro__}
    assert len(classes) > 30
    assert sorted(kind.__name__ for kind in set(classes) - covered) == []


@pytest.mark.parametrize("name", CASES)
def test_closing_leaves_nothing(request, name):
    assert leaked(request, CASES[name][0], ExitStack(), patience=0) == {}


@pytest.mark.parametrize("name", CASES)
def test_dropping_leaves_nothing(request, name):
    assert leaked(request, CASES[name][0], Forgetful()) == {}


@pytest.mark.parametrize("name", CASES)
def test_a_planted_leak_is_found(request, name, monkeypatch):
    """Each class is opened once more than it is closed. This also shows that the case opens them all."""
    function, classes = CASES[name]
    wanted, planted, begin = {kind.__name__ for kind in classes}, {}, _Lifetime.__init__

    def leaky(lifetime, kind, *rest):
        begin(lifetime, kind, *rest)
        if kind in wanted and kind not in planted:
            planted[kind] = twin = _Lifetime.__new__(_Lifetime)
            begin(twin, kind, None, None, [])

    monkeypatch.setattr(_Lifetime, "__init__", leaky)
    try:
        assert leaked(request, function, ExitStack(), patience=0) == dict.fromkeys(wanted, 1)
    finally:
        for twin in planted.values():
            twin.end()
