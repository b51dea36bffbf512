"""One interface to every backend."""

from .base import Runner, RunnerInfo
from .registry import open_runner

__all__ = ["Runner", "RunnerInfo", "open_runner"]
