"""The manual against the code that it describes."""

import re
import runpy

import pytest

from tests.docs.pages import MANUAL, ROOT, commands

each_page = pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.stem)


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_generated_parts_are_current():
    generated = runpy.run_path(str(ROOT / "scripts/generate_docs.py"))["generated"]
    assert "`--golden FILE`" in generated("<!-- generated: flags -->\n<!-- end -->")
    stale = [page.name for page in MANUAL if generated(page.read_text()) != page.read_text()]
    assert not stale, "run scripts/generate_docs.py"


@each_page
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    paths = re.findall(r"\b(?:bindings|lowlevel|harness|tests|scripts|baselines)/[\w/.-]*[\w/]", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_source_names_only_pages_that_exist():
    sources = [path for layer in ("bindings", "lowlevel", "harness") for path in (ROOT / layer).rglob("*")]
    texts = [path.read_text() for path in sources if path.suffix in (".py", ".c", ".h", ".cl", ".html")]
    named = {page for text in texts for page in re.findall(r"docs/[\w-]+\.md", text)}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_architecture_names_every_folder_of_the_harness():
    page = (ROOT / "docs/how-it-works.md").read_text()
    folders = [path.parent.name for path in (ROOT / "harness").glob("*/__init__.py")]
    assert [name for name in folders if f"{name}/" not in page] == []


def test_the_version_is_the_changelogs():
    version = re.search(r"^version = (.*)", (ROOT / "setup.cfg").read_text(), re.MULTILINE)[1]
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == version


def test_a_command_is_found_in_a_workflow_too():
    [in_workflow] = [it for it in commands(ROOT / "docs/ci.md") if "--markdown" in it.arguments]
    assert in_workflow.arguments[:2] == ["check", "models/"]
