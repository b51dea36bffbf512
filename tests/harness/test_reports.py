import io
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

from liteprobe.harness import check
from liteprobe.harness.reports.output import render
from liteprobe.harness.reports.terminal import show_report
from liteprobe.lowlevel import Model
from tests import models

HOSTILE = '<script>alert("x")</script>[bold red]\x1b[2J\x00]]>&{{7*7}}'


@pytest.fixture(scope="module")
def report(plugin):
    graph = models.add().graph
    values = tuple(replace(value, name=f"{HOSTILE}{index}") for index, value in enumerate(graph.values))
    found = check(Model.from_graph(replace(graph, values=values), HOSTILE), ["cpu", plugin("wrong")])
    for result in found.results:
        result.device = result.stderr = HOSTILE
    found.results[1].layers = [
        {"index": 0, "op": HOSTILE, "error": 0.0, "allowance": 1e-6},
        {"index": 1, "op": "DIV", "error": float("inf"), "allowance": 1e-6},
    ]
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
