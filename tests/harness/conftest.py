"""Fixtures for the tests of whole runs."""

import pytest

from liteprobe.harness.jobs import runner
from tests.benchmarks import faults


@pytest.fixture
def backend_with(monkeypatch):
    """Gives every agent of a run a fault, or another way to behave."""

    def install(base=faults.FaultyAgent, **members):
        kind = type("A", (base,), members)
        monkeypatch.setattr(runner, "agent_on", lambda device, timeout: kind(timeout, device))

    return install
