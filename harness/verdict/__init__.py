"""Decides whether a backend's outputs are right: allowances, the judge and diagnoses."""

from typing import TYPE_CHECKING

from ..lazy import on_first_use

if TYPE_CHECKING:
    from ..oracle.golden import load_golden, save_golden
    from ..oracle.oracle import Oracle, make_oracle
    from .judge import Judge, Verdict
    from .output import OutputResult

__all__ = ["Judge", "Oracle", "OutputResult", "Verdict", "load_golden", "make_oracle", "save_golden"]

# The oracles are built on this package's modules, so they can't be imported while it is.
__getattr__ = on_first_use(
    __name__,
    {
        "Judge": ".judge",
        "Verdict": ".judge",
        "OutputResult": ".output",
        "Oracle": "..oracle.oracle",
        "make_oracle": "..oracle.oracle",
        "load_golden": "..oracle.golden",
        "save_golden": "..oracle.golden",
    },
)
