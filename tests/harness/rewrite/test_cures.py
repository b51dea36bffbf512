"""The rule that a catalogue entry names, against that entry's case."""

import pytest

from liteprobe.harness import fix
from liteprobe.harness.catalogue.matching import ENTRIES, FAULTS
from liteprobe.harness.rewrite.borders import FLOAT_BORDERS
from liteprobe.harness.rewrite.rules import RULES, TO_THE_CPU
from liteprobe.harness.status import FAILURES
from tests.harness.catalogue.test_entries import case_of

# Nothing else is in their cases.
ONLY_ON_THE_CPU = ("quantized-border", "bitcast-scalar", "bitcast-half", "one-hot-scalar", "upscale-odd-side")


def test_each_entry_names_a_rule():
    names = {rule.rewrite.name for rule in (*RULES, *TO_THE_CPU)} | {FLOAT_BORDERS.name}
    assert {entry.rewrite for entry in ENTRIES} - names <= {None}


@pytest.mark.parametrize(
    "fault", [fault for fault in FAULTS if not (fault.hazard or fault.driver)], ids=lambda fault: fault.id
)
def test_each_known_fault_is_cured(fault, tmp_path):
    model, ranges = case_of(fault).make()
    backend = "webgpu" if "webgpu" in fault.backends else fault.backends[0]
    report = fix(model, fault.spec_on(backend), tmp_path / "out.tflite", ranges=ranges)
    [result] = report.results
    assert result.status == ("unsupported" if fault.id in ONLY_ON_THE_CPU else "pass")
    if fault.rewrite and result.before.status in FAILURES:  # an overrun may read the right numbers
        assert fault.rewrite in [each.rule for each in report.rewrites]
