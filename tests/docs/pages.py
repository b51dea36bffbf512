"""Finds the commands and snippets in Markdown pages."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED = sorted((Path(__file__).parent / "released").glob("*.md"))

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(
    r"^(?:\$ | +\S+/)?(?:liteprobe|python -m liteprobe\.harness) (.*(?:\n +--.*)*)", re.MULTILINE
)


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    output: str = ""  # as far as the page shows it, with … for what it leaves out


def blocks(page, *languages):
    return [text for language, text in _BLOCK.findall(page.read_text()) if language in languages]


def commands(page):
    for language, text in _BLOCK.findall(page.read_text()):
        for found in _COMMAND.finditer(text):
            output = text[found.end() :].partition("\n$ ")[0] if language == "console" else ""
            yield Command(shlex.split(found[1], comments=True), output)
