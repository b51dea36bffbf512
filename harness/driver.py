"""`conform --suite driver`: checks of contexts, buffers, fences and caches, below any one op."""

from .run.driver import check_ids, planned, run_driver_suite

__all__ = ["check_ids", "planned", "run_driver_suite"]
