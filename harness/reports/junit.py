"""JUnit XML: one suite per backend, one case per result."""

from __future__ import annotations

from xml.etree import ElementTree

from ..result import Report, Result
from ..status import FAILURES, WRONG_NUMBERS, Status
from ..text import printable
from .wording import proof

_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(report: Report) -> str:
    root = ElementTree.Element("testsuites", name="liteprobe")
    suites: dict[str, ElementTree.Element] = {}
    regressions = {(c.model, c.column): c.description for c in report.changes or () if c.regression}
    too_weak = set(map(id, report.too_weak))
    for result in report.results:
        if result.column not in suites:
            suites[result.column] = _add(root, "testsuite", name=result.column)
        suite, seconds = suites[result.column], result.seconds or 0
        case = _add(suite, "testcase", classname=result.column, name=result.label, time=seconds)
        if regression := regressions.get((result.label, result.column)):
            _add(case, "failure", type=result.status, message=regression).text = _details(result)
        elif result.problem or (result.status in FAILURES and report.changes is None):
            tag = "failure" if result.status in WRONG_NUMBERS else "error"
            _add(case, tag, type=result.status, message=result.reason).text = _details(result)
        elif id(result) in too_weak:
            message = result.reason or proof(result)
            _add(case, "failure", type=result.status, message=message).text = _details(result)
        elif result.status != Status.PASS:
            known = "known " if result.status in FAILURES else ""
            _add(case, "skipped", message=f"{known}{result.status}: {result.reason}")
        if result.stderr:
            _add(case, "system-err").text = printable(result.stderr)
    if report.exit_code == 3 or not report.complete:  # a CI server shows a file of nothing but skips as green
        case = _add(
            _add(root, "testsuite", name="liteprobe"), "testcase", classname="liteprobe", name="proof"
        )
        _add(case, "failure", type="unproven", message=report.unproven)
    for element in (root, *root):
        for name, tag in _COUNTS.items():
            element.set(name, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})


def _details(result: Result) -> str:
    outputs = (f"{output.name}: {output.status} {output.reason}" for output in result.outputs)
    return printable(
        "\n".join(
            [result.reason, f"device: {result.device}", f"runtime: {result.runtime}", *outputs, *result.notes]
        )
    )
