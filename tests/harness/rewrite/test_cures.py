"""The rule that a catalogue entry names, against that entry's case."""

import pytest

from liteprobe.harness import fix
from liteprobe.harness.catalogue.matching import ENTRIES, FAULTS
from liteprobe.harness.rewrite.borders import FLOAT_BORDERS
from liteprobe.harness.rewrite.rules import RULES, TO_THE_CPU
from liteprobe.harness.status import FAILURES
from tests.harness.catalogue.test_entries import case_of


def test_each_entry_names_a_rule():
    names = {rule.rewrite.name for rule in (*RULES, *TO_THE_CPU)} | {FLOAT_BORDERS.name}
    assert {entry.rewrite for entry in ENTRIES} - names <= {None}
    assert all(fault.rewrite for fault in FAULTS)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.id)
def test_each_known_fault_is_cured(fault, tmp_path):
    model, ranges = case_of(fault).make()
    backend = "webgpu" if "webgpu" in fault.backends else fault.backends[0]
    report = fix(model, backend, tmp_path / "out.tflite", ranges=ranges)
    [result] = report.results
    assert result.before.status in FAILURES
    assert result.status == "pass"
    assert fault.rewrite in [each.rule for each in report.rewrites]
