"""A released import path, for the arguments of `bisect`; see `released.py`."""

from .run.subjects import InputOptions
from .run.subjects import Subject as Target
from .run.subjects import load_subject as load_target
from .run.subjects import load_subjects as load_targets

__all__ = ["InputOptions", "Target", "load_target", "load_targets"]
