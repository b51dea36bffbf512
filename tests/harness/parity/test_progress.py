import logging
import re

from liteprobe.harness import check, progress
from tests.harness.verdict.helpers import network


def test_each_long_stage_tells_how_far_it_is_and_a_short_one_says_nothing(caplog, monkeypatch):
    monkeypatch.setenv("LITEPROBE_EXPECTATIONS_MB", "0")
    caplog.set_level(logging.INFO, "liteprobe.harness.progress")
    for quiet in 1e9, 0:
        assert not caplog.messages
        monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet)
        assert check(network(blocks=1), "xnnpack", pieces="always").ok
    told = [re.fullmatch(r".+: \d+ of \d+ (\w+), about \d+ s left", message) for message in caplog.messages]
    assert {match[1] for match in told} == {"ops", "samples", "pieces"}
