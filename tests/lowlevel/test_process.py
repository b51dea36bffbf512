"""The driver layer in unusual processes: forked ones, and those with a read-only home."""

import os
import re
import subprocess
import sys

import pytest

from tests import models

FORKING = """
import gc, os, signal, sys
import numpy as np
from liteprobe.lowlevel import *

path, backend, threaded = sys.argv[1], sys.argv[2], sys.argv[3] == "True"
ones = [np.ones((1, 4, 4, 4), "float32")] * 2
gl = GlContext() if threaded else None
runner = open_runner(path, backend, gl=gl)
(result,) = runner.run(ones)

def drop():
    global runner, result, gl
    runner = result = gl = None
    gc.collect()

def close():
    for thing in filter(None, (result, runner, gl)):
        thing.close()

def use():
    assert runner.infer(ones)[0].max() == 2

def read():
    assert result.numpy().max() == 2

def reopen():
    with open_runner(path, backend) as new:
        assert new.infer(ones)[0].max() == 2

for action in (use, read, reopen, close, drop):
    if not os.fork():
        signal.alarm(20)
        try:
            action()
            print("child: works", flush=True)
        except LiteprobeError as error:
            print("child:", "spawn" if "spawn" in str(error) else repr(error), flush=True)
        sys.exit()  # with all of Python's and the drivers' cleaning up
    assert os.wait()[1] == 0, action
use(), read(), close()
"""


@pytest.mark.parametrize(
    ("backend", "threaded", "use_read_reopen"),
    [
        ("gl", False, "spawn works spawn"),
        ("gl:io=ssbo", False, "spawn spawn spawn"),
        ("gl:io=ssbo", True, "spawn spawn spawn"),
        ("cl", False, "spawn works spawn"),
        ("cl:io=buffer", False, "spawn spawn spawn"),
        ("webgpu", False, "spawn works spawn"),
        ("xnnpack:threads=2", False, "spawn works works"),
        ("cpu", False, "works works works"),
    ],
)
def test_after_a_fork_all_works_or_says_to_use_spawn(tmp_path, backend, threaded, use_read_reopen):
    command = [sys.executable, "-c", FORKING, models.saved(models.add(), tmp_path), backend, str(threaded)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    outcomes = re.findall(r"^child: (.*)", done.stdout, re.MULTILINE)
    assert (done.returncode, outcomes) == (0, [*use_read_reopen.split(), "works", "works"]), done.stderr
    assert "Exception ignored" not in done.stderr


def on_cl(folder, **variables):
    """Not even root can write under /proc."""
    environment = {k: v for k, v in os.environ.items() if not k.endswith(("CACHE_DIR", "CACHE_HOME"))}
    code = "import sys; from liteprobe.lowlevel import open_runner; open_runner(sys.argv[1], 'cl')"
    command = [sys.executable, "-c", code, models.saved(models.add(), folder)]
    environment.update(HOME="/proc", TMPDIR=str(folder), **variables)
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def test_cl_works_under_a_read_only_home(tmp_path):
    done = on_cl(tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / f"liteprobe-{os.getuid()}").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("folder", ["/proc/pocl", "/proc"])
def test_a_cache_folder_that_pocl_cannot_write_is_named(tmp_path, folder):
    assert f"PoCL can't write its cache in {folder}" in on_cl(tmp_path, POCL_CACHE_DIR=folder).stderr
