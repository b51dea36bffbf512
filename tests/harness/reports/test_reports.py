import io
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

from liteprobe.harness import Report, Result, check
from liteprobe.harness.reports.checking import show_report
from liteprobe.harness.reports.output import render
from liteprobe.harness.result import Fallback, Layer, UnprovedOp
from liteprobe.harness.verdict.output import OutputResult
from liteprobe.lowlevel import Model
from tests import models

HOSTILE = '<script>alert("x")</script>[bold red]\x1b[2J\x00]]>&{{7*7}}'


@pytest.fixture(scope="module")
def report(plugin):
    graph = models.add().graph
    values = tuple(replace(value, name=f"{HOSTILE}{index}") for index, value in enumerate(graph.values))
    found = check(Model.from_graph(replace(graph, values=values), HOSTILE), ["cpu", plugin("wrong")])
    found.results = [replace(result, device=HOSTILE, stderr=HOSTILE) for result in found.results]
    layers = [Layer(0, HOSTILE, "pass", "", 0.0, 1e-6), Layer(1, "DIV", "fail", "", float("inf"), 1e-6)]
    found.results[1] = replace(found.results[1], layers=layers)
    return found


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text(report):
    page = Page(render("html", report))
    assert not {"script", "img", "link", "iframe"} & {tag for tag, _ in page.tags}
    assert all(attributes["href"].startswith("#") for _, attributes in page.tags if "href" in attributes)
    assert '<script>alert("x")</script>[bold red]\\x1b[2J\\x00]]>&{{7*7}}' in page.text


def test_the_page_draws_errors(report):
    page = Page(render("html", report))
    charts = [attributes["aria-label"] for tag, attributes in page.tags if tag == "svg"]
    assert charts == [
        "Error by op",
        "Histogram of errors",
        "Where the output is wrong",
        "Histogram of errors",
    ]
    assert [attributes["class"] for tag, attributes in page.tags if tag == "circle"] == ["good", "bad"]
    assert [(cell["x"], cell["y"]) for _, cell in page.tags if "opacity" in cell] == [("0", "0")]


def test_junit_stays_well_formed(report):
    root = ElementTree.fromstring(render("junit", report))
    assert root.find(".//testcase").get("name").startswith('<script>alert("x")</script>')


def test_the_terminal_gets_no_escape_and_no_markup(report):
    screen = io.StringIO()
    show_report(Console(file=screen, width=300), report, verbose=True)
    assert "\x1b" not in screen.getvalue()
    assert "[bold red]\\x1b[2J" in screen.getvalue()


def shown(results, **options):
    screen = io.StringIO()
    show_report(Console(file=screen, width=140), Report(results), **options)
    return screen.getvalue()


def test_many_models_take_a_line_each_and_each_caveat_comes_once():
    proved = {"resolution": 1e-4, "unproved_ops": [], "notes": ["a software driver"], "device": "llvmpipe"}
    results = [
        Result(f"models/{number}.tflite", backend, **fields)
        for number in range(19)
        for backend, fields in (
            ("gl", {"status": "pass", **proved}),
            ("cl", {"status": "pass", **proved}),
            ("webgpu", {"status": "unavailable", "reason": "install Vulkan"}),
        )
    ]
    brief, full = shown(results), shown(results, verbose=True)
    for text in (brief, full):
        assert [text.count(words) for words in ("a software driver", "install Vulkan", "llvmpipe")] == [1] * 3
        assert text.splitlines()[-2].split() == ["18.tflite", "pass", "pass", "unavailable"]
    assert (len(brief.splitlines()) < 30, "resolution" in brief, "resolution" in full) == (True, False, True)


def wrong_by(error, ratio):
    return {"outputs": [OutputResult("y", (4,), "float32", "fail", relative_l2=error, ratio=ratio)]}


@pytest.mark.parametrize(
    ("status", "fields", "cell"),
    [
        ("fail", wrong_by(1.2, 1e5), "fail, garbage"),
        ("fail", wrong_by(0.03, 1e3), "fail, 3% off"),
        ("fail", wrong_by(1e-5, 1.26), "fail, 1.3× tolerance"),
        (
            "pass",
            {"delegated_ops": 9, "total_ops": 10, "fallback": Fallback(cpu_share=0.99)},
            "pass, 99% on CPU",
        ),
        ("pass", {"unproved_ops": [UnprovedOp(1, "RELU", "unexercised")]}, "pass, 1 op unproved"),
    ],
)
def test_a_cell_says_what_the_status_would_hide(status, fields, cell):
    results = [Result("a", "gl", "pass"), Result("b", "gl", status, **fields)]
    assert shown(results).splitlines()[-2].split() == ["b", *cell.split()]
    assert cell in render("markdown", Report(results))


def test_redirected_output_gives_each_result_as_it_arrives(plugin, tmp_path):
    command = [sys.executable, "-m", "liteprobe.harness", "check", models.saved(models.add(), tmp_path)]
    command += ["-j1", "-b", plugin("wrong"), "-b", plugin("hang"), "--timeout=60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        line = process.stdout.readline()
        process.terminate()
        assert "1 fail: the run was cut short" in process.communicate()[0]
    assert f"on {plugin('wrong')}: fail" in line
    assert "elements are wrong" in line


def test_the_page_of_a_model_that_could_not_be_checked():
    assert "doesn" in render("html", Report([Result("m", "gl", "error", "doesn't fit", problem="usage")]))
