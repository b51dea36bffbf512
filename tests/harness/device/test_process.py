"""The agent that `liteprobe check` starts before its own imports."""

import os
import re
import subprocess
import sys

import pytest

COUNTING = """
import os, subprocess, sys

class Counted(subprocess.Popen):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        if self.args[0] == sys.executable:  # `platform` runs uname
            print(self.pid, "late" if "numpy" in sys.modules else "early", file=sys.stderr)

subprocess.Popen = Counted
"""
ONE_REQUEST = """
from liteprobe.harness.device.process import start_early
start_early()
assert "numpy" not in sys.modules
os.environ.update(dict.fromkeys(sys.argv[1:], "1"))

from liteprobe.harness.device.agent import Agent
with Agent() as agent:
    assert agent.describe("cpu")
"""


def started_by(script, *arguments):
    """By each agent's process id, whether it was started before NumPy was imported."""
    command = [sys.executable, "-c", COUNTING + script, *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return dict(re.findall(r"^(\d+) (early|late)$", log, re.MULTILINE))


@pytest.mark.parametrize(("variables", "processes"), [([], 1), (["SET_AFTER_THE_START"], 2)])
def test_an_early_agent_serves_unless_the_environment_has_changed_and_never_stays(variables, processes):
    started = started_by(ONE_REQUEST, *variables)
    assert len(started) == processes
    for pid in started:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_check_runs_on_its_early_agent(case):
    main = "from liteprobe.harness.cli import main; main()"
    started = started_by(main, "check", case("mul_broadcast_second"), "-b", "xnnpack")
    assert list(started.values()) == ["early"]
