"""Decides whether a backend's outputs are right: expectations, tolerances and diagnoses."""

from .golden import load_golden, save_golden
from .judge import Judge, Verdict
from .oracle import Oracle, make_oracle
from .output import OutputResult

__all__ = ["Judge", "Oracle", "OutputResult", "Verdict", "load_golden", "make_oracle", "save_golden"]
