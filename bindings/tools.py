"""Runs the tools that come as Python packages."""

from __future__ import annotations

import subprocess
import sys
from typing import Any

from .errors import UnavailableError

_SECONDS = 900


def run_tool(doing: str, module: str, *arguments: str, **settings: Any) -> str:
    """Gives its complaints if it failed, and else nothing. `settings` are those of `subprocess.run`."""
    command, streams = [sys.executable, "-m", module, *arguments], {"stdin": subprocess.DEVNULL, **settings}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_SECONDS, **streams
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"{doing} timed out") from None
    return (done.stderr.strip() or f"exit code {done.returncode}") if done.returncode else ""
