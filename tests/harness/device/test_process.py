"""The agent that `liteprobe check` starts before its own imports."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, subprocess, sys
from liteprobe.harness.device.process import start_early

class Counted(subprocess.Popen):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        print(self.pid)

subprocess.Popen = Counted
start_early()
assert "numpy" not in sys.modules
os.environ.update(dict.fromkeys(sys.argv[1:], "1"))

from liteprobe.harness.device.agent import Agent
with Agent() as agent:
    assert agent.describe("cpu")
"""


@pytest.mark.parametrize(("variables", "processes"), [([], 1), (["SET_AFTER_THE_START"], 2)])
def test_an_early_agent_serves_unless_the_environment_has_changed_and_never_stays(variables, processes):
    started = subprocess.check_output([sys.executable, "-c", SCRIPT, *variables], text=True).split()
    assert len(started) == processes
    for pid in started:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
