"""The pytest plugin. Until a test asks for one of its fixtures, it imports nothing else of liteprobe."""

from __future__ import annotations

import contextlib
import gc
import platform
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

if TYPE_CHECKING:
    from ..lowlevel import GlContext
    from ..lowlevel.cl import ClEnvironment
    from ..lowlevel.handle import Handle
    from .baseline.baseline import Baseline
    from .device.remote import Remote
    from .result import Report


# Fixed, not probed: pytest-xdist needs every board to collect the same ids.
_DEFAULT_BACKENDS = ("xnnpack", "gl", "gl:io=ssbo", "cl", "webgpu")
_KNOWN = pytest.StashKey[str]()
_HandleT = TypeVar("_HandleT", bound="Handle")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("liteprobe")
    backends = "A value of the `backend` fixture, which must be available"
    baseline = "Known results for assert_parity; {host} stands for the machine's name"
    group.addoption("--liteprobe-backend", action="append", metavar="SPEC", help=f"{backends}. Repeatable.")
    group.addoption("--liteprobe-baseline", metavar="FILE", help=baseline)
    on = "Where the backends run: ssh://[USER@]HOST[:PORT], adb:[SERIAL] or exec:COMMAND"
    agent = "What runs there: auto, python or native"
    group.addoption("--liteprobe-on", action="append", metavar="TARGET", help=f"{on}. Repeatable.")
    group.addoption("--liteprobe-agent", metavar="KIND", help=agent)
    parser.addini("liteprobe_on", f"{on}, one per line", type="linelist")
    parser.addini("liteprobe_agent", agent, default="auto")
    parser.addini("liteprobe_backends", f"{backends}, one per line", type="linelist")
    parser.addini("liteprobe_baseline", baseline)


def _named_backends(config: pytest.Config) -> list[str]:
    return list(dict.fromkeys(config.getoption("liteprobe_backend") or config.getini("liteprobe_backends")))


def _targets(config: pytest.Config) -> list[str]:
    return list(config.getoption("liteprobe_on") or config.getini("liteprobe_on"))


def _remotes(config: pytest.Config) -> tuple[Remote, ...]:
    from .device.remote import remotes

    return remotes(
        _targets(config), config.getoption("liteprobe_agent") or config.getini("liteprobe_agent"), {}
    )


def pytest_configure(config: pytest.Config) -> None:
    named = _named_backends(config)
    if named or _targets(config):
        from ..lowlevel.errors import UsageError
        from .backends import named_backends

        try:
            named_backends(named)
            _remotes(config)
        except UsageError as error:
            raise pytest.UsageError(f"liteprobe: {error}") from None

    # A fixture with its own params, not a hook, so that a project's own `backend` overrides it cleanly.
    class Backends:
        @pytest.fixture(params=named or _DEFAULT_BACKENDS, ids=str)
        def backend(self, request: pytest.FixtureRequest, _liteprobe_absence: Callable[[str], str]) -> str:
            """Each backend's spec in turn. One that is missing here is skipped, unless it was named."""
            spec: str = request.param
            if reason := _liteprobe_absence(spec):
                _give_up(request.config, spec, reason)
            return spec

    config.pluginmanager.register(Backends(), "liteprobe-backends")


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """After a test that has passed. An xfail on the spot would skip the models that it checks later."""
    if _KNOWN in item.stash:
        pytest.xfail(item.stash[_KNOWN])


def _give_up(config: pytest.Config, spec: str, reason: str) -> None:
    if any(named == spec or named.startswith(f"{spec}:") for named in _named_backends(config)):
        pytest.fail(f"{spec} is unavailable: {reason}", pytrace=False)
    pytest.skip(f"{spec} is unavailable: {reason}")


@pytest.fixture(scope="session")
def _liteprobe_remotes(pytestconfig: pytest.Config) -> tuple[Remote, ...]:
    """Connected once, for all tests."""
    from ..lowlevel.errors import LiteprobeError

    devices = _remotes(pytestconfig)
    try:
        for device in devices:
            device.prepare(_named_backends(pytestconfig))
    except LiteprobeError as error:
        pytest.fail(str(error), pytrace=False)
    return devices


@pytest.fixture(scope="session")
def _liteprobe_absence(_liteprobe_remotes: tuple[Remote, ...]) -> Callable[[str], str]:
    from functools import cache

    from .device.agent import DEFAULT_TIMEOUT, Stopped
    from .device.agents import agent_on
    from .device.device import Device
    from .status import Status

    @cache
    def absence(spec: str) -> str:
        for device in _liteprobe_remotes or [Device()]:
            with agent_on(device, DEFAULT_TIMEOUT) as agent:
                try:
                    agent.describe(spec)
                except Stopped as stop:  # a driver that crashes is there, and the test should show it
                    if stop.status == Status.UNAVAILABLE:
                        return f"on {device.target}, {stop.reason}" if device.target else stop.reason
        return ""

    return absence


@pytest.fixture(scope="session")
def _liteprobe_baseline(pytestconfig: pytest.Config) -> Baseline | None:
    from .baseline.baseline import Baseline

    if given := pytestconfig.getoption("liteprobe_baseline"):
        path = pytestconfig.invocation_params.dir / given
    elif configured := pytestconfig.getini("liteprobe_baseline"):
        path = pytestconfig.rootpath / configured
    else:
        return None
    return Baseline.load(str(path).replace("{host}", platform.node()))


@pytest.fixture
def assert_parity(
    request: pytest.FixtureRequest,
    _liteprobe_baseline: Baseline | None,
    _liteprobe_remotes: tuple[Remote, ...],
) -> Callable[..., Report]:
    """`assert_parity(model, backend, **options)`. A result that the baseline knows makes it an xfail."""
    from .api import check, find_problems
    from .status import Status

    def run(model: Any, backend: Any, **options: Any) -> Report:
        __tracebackhide__ = True
        report = check(model, backend, **{"on": _liteprobe_remotes, **options})
        for spec, device in report.environment["devices"].items():
            request.node.user_properties.append((spec, device))
        if problems := find_problems(report, _liteprobe_baseline):
            raise AssertionError("\n".join(problems))
        for change in report.changes or ():
            warnings.warn(f"{change.model} on {change.column}: {change.description}", stacklevel=2)
        if known := [result for result in report.findings if result.status != Status.PASS]:
            request.node.stash.setdefault(_KNOWN, f"known {known[0].status}: {known[0].reason}")
        return report

    return run


@contextlib.contextmanager
def _leak_checked(config: pytest.Config, name: str, make: Callable[[], _HandleT]) -> Iterator[_HandleT]:
    from ..lowlevel.errors import UnavailableError
    from ..lowlevel.handle import live_handles

    try:
        owner = make()
    except UnavailableError as error:
        _give_up(config, name, str(error))
    with owner:
        gc.collect()
        before = Counter(live_handles())
        yield owner
        gc.collect()
        if leaked := Counter(live_handles()) - before:
            pytest.fail(f"the test left open: {dict(leaked)}", pytrace=False)


@pytest.fixture
def gl_context(pytestconfig: pytest.Config) -> Iterator[GlContext]:
    """A fresh context. A GL error or a handle that the test leaves behind fails it."""
    from ..lowlevel import GlContext

    with _leak_checked(pytestconfig, "gl", GlContext) as gl:
        yield gl
        gl.finish()


@pytest.fixture
def cl_environment(pytestconfig: pytest.Config) -> Iterator[ClEnvironment]:
    """A fresh OpenCL environment. A failed command or a handle that the test leaves behind fails it."""
    from ..lowlevel.cl import ClEnvironment

    with _leak_checked(pytestconfig, "cl", ClEnvironment) as environment:
        yield environment
        environment.queue.finish()
        environment.programs.unload()  # the environment's own cache is no leak
