"""Rewrites the parts of the docs that follow from the code: each lies between two comments that say so."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import click

from liteprobe.harness import check
from liteprobe.harness.catalogue.entry import STATUS_OF, Entry, Kind
from liteprobe.harness.catalogue.matching import ENTRIES
from liteprobe.harness.catalogue.releases import RELEASES
from liteprobe.harness.cli import _liteprobe

DOCS = Path(__file__).resolve().parent.parent / "docs"
_PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def flags() -> Iterator[str]:
    """A flag stands once, under the commands that share it."""
    top = click.Context(_liteprobe)
    usages, takers = [], dict[tuple[str, str], list[str]]()
    for name in _liteprobe.list_commands(top):
        command = _liteprobe.get_command(top, name)
        context = click.Context(command, top, name, **command.context_settings)
        arguments = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
        usages.append([quoted([" ".join([name, *arguments])]), command.get_short_help_str(limit=200)])
        options = [option for option in command.params if isinstance(option, click.Option)]
        for flag, words in filter(None, (option.get_help_record(context) for option in options)):
            takers.setdefault((flag, " ".join(words.split())), []).append(name)
    yield table(["Command", "What it does"], usages)
    groups: dict[tuple[str, ...], list[list[str]]] = {}
    for (flag, words), names in takers.items():
        groups.setdefault(tuple(names), []).append([quoted([flag]), words])
    for sharing in sorted(groups, key=len, reverse=True):
        yield table([f"Of {quoted(sharing)}", "Effect"], groups[sharing])


def keywords() -> Iterator[str]:
    names = [name for name, it in inspect.signature(check).parameters.items() if it.kind is it.KEYWORD_ONLY]
    yield f"`check` takes the keywords {quoted(sorted(names))}."


def catalogue() -> Iterator[str]:
    def row(entry: Entry) -> list[str]:
        words = f"{', '.join(entry.ops)}: {entry.description}" if entry.ops else entry.description
        rule = quoted([entry.rewrite] if entry.rewrite else [])
        conditions = [f"for {' and '.join(entry.families)} GPUs"] * bool(entry.families)
        where = ", ".join([quoted(entry.backends), *conditions, *["at fp16"] * entry.needs_half])
        return [quoted([entry.id]), words, where, quoted([entry.case]), rule]

    releases = sorted({release for entry in ENTRIES for release in entry.releases})
    yield f"They were seen in {' and '.join(releases)}."
    titles = {
        Kind.WRONG: "Silently wrong",
        Kind.CRASH: "Crashes",
        Kind.ERROR: "Errors",
        Kind.REFUSAL: "Refusals",
    }
    for kind, title in titles.items():
        yield f"## {title}"
        yield table(
            ["Name", "What happens", "On", "Case", "Rule of `fix`"],
            (row(it) for it in ENTRIES if it.kind is kind),
        )


def releases() -> Iterator[str]:
    words = {"pass": "right", "fail": "wrong", "unsupported": "refused"}
    tried = [entry for entry in ENTRIES if entry.by_release]
    rows = [(entry.id, [STATUS_OF[entry.kind], *entry.by_release.values()]) for entry in tried]
    differing = [
        [quoted([name]), *(words.get(it, it) for it in row)] for name, row in rows if len({*row}) > 1
    ]
    yield table(["Fault", "litert-lm-api 0.18.1", *RELEASES], differing)
    yield f"The other {len(rows) - len(differing)} faults and refusals that were tried are alike in all."


_PARTS: dict[str, Callable[[], Iterator[str]]] = {
    part.__name__: part for part in (flags, keywords, catalogue, releases)
}


def generated(page: str) -> str:
    return _PART.sub(lambda found: found[1] + "\n\n".join(_PARTS[found[2]]()) + f"\n{found[3]}", page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(generated(path.read_text()))
