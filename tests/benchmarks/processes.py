"""Spreads a benchmark over processes, and measures one."""

import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path


def run_all(jobs, function, calls):
    """Yields each result as it comes. The processes are the parallelism, so BLAS gets one thread each."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for future in as_completed([pool.submit(function, *call) for call in calls]):
            yield future.result()


def all_rows(jobs, function, calls, path=None):
    """Joins the lists that the calls give. `path` gets those so far as JSON, after each call."""
    rows = []
    for part in run_all(jobs, function, calls):
        rows += part
        if path:
            Path(path).write_text(json.dumps(rows))
    return rows


def cost_of(*arguments, codes=(0,), **variables):
    """Of Python with these arguments: the CPU seconds of all its processes, and the largest one's peak."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *arguments], env=os.environ | variables, **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in codes:
        raise ChildProcessError(f"a run ended with {os.waitstatus_to_exitcode(status)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
