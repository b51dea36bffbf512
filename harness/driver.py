"""A released import path; see `released.py`."""

from .released import run_driver_suite
from .run.driver import check_ids, planned

__all__ = ["check_ids", "planned", "run_driver_suite"]
