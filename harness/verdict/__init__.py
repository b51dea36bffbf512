"""Decides whether a backend's outputs are right: expectations, tolerances and diagnoses."""

from .judge import Judge, Verdict
from .oracle import Oracle, make_oracle
from .output import OutputResult

__all__ = ["Judge", "Oracle", "OutputResult", "Verdict", "make_oracle"]
