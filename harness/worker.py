"""A released import path, for the `worker` that some functions take; see `released.py`."""

from .device.agent import DEFAULT_TIMEOUT, Stopped
from .device.agent import Agent as Worker

__all__ = ["DEFAULT_TIMEOUT", "Stopped", "Worker"]
