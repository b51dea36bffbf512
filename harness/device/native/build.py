"""The native agent's program."""

from __future__ import annotations

from pathlib import Path

from ....bindings.platforms import Platform
from ....bindings.zig import build_program
from ...agent import protocol

SOURCES = Path(protocol.__file__).parent / "native"


def build_agent(platform: Platform) -> Path:
    return build_program("liteprobe-agent", SOURCES, platform)
