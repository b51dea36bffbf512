"""A released import path; see `released.py`."""

from .released import bisect

__all__ = ["bisect"]
