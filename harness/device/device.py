"""Where backends run."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Mapping
from typing import Any

from ...lowlevel.errors import LiteprobeError

# With the host's own search path, so that the agent is the same liteprobe.
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from liteprobe.harness.agent.server import serve; serve()"


class DeviceError(LiteprobeError):
    """No agent can be reached. That says nothing about a backend, and it ends the run."""


class Device:
    """This machine. `libraries` holds the user's own builds, by the names in `agent.requests.LIBRARIES`."""

    def __init__(self, libraries: Mapping[str, str] | None = None) -> None:
        self.libraries = dict(libraries or {})
        self.environment: dict[str, Any] = {}  # as its first agent reported it

    def command(self) -> list[str]:
        """Starts an agent that speaks on the command's standard input and output."""
        return [sys.executable, "-c", _BOOT, *map(os.fspath, sys.path)]

    def fate(self, code: int | None) -> str:
        """What became of an agent whose command ended with this code, or hasn't ended."""
        if code is None:
            return "broke its connection"
        if code >= 0:
            return f"exited with code {code}"
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        return f"died of {name}" + (" (out of memory?)" if name == "SIGKILL" else "")
