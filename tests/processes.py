"""Watching a command and its agents from outside."""

import contextlib
import time
from pathlib import Path


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def hanging_agent(parent):
    with contextlib.suppress(OSError):  # threads and processes come and go
        for children in Path(f"/proc/{parent}/task").glob("*/children"):
            for child in children.read_text().split():
                log = Path(f"/proc/{child}/fd/2")  # just after the fork it is still a pipe, which would block
                if log.is_file() and b"hanging" in log.read_bytes():
                    return child
    return None


def gone(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rsplit(")")[-1].split()[0] == "Z"
    except OSError:
        return True
