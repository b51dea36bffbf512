"""Spreads a benchmark over processes."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, as_completed


def run_all(jobs, function, calls):
    """Yields each result as it comes. The processes are the parallelism, so BLAS gets one thread each."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for future in as_completed([pool.submit(function, *call) for call in calls]):
            yield future.result()
