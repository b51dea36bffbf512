"""The text of a baseline: one known result a line.

    format 3
    fail         gl      models/a.tflite  out0=10,100%,not-finite  # NaN from a padding lane
    pass         webgpu  models/b.tflite  ops=159                  # the rest runs on the CPU

Format 1 has only `ops=N` after the model. Format 2 adds braces in the ids of cases (see `case_ids`),
`on=TARGET` for a result from another machine, and `escaped` for names that can't stand in a line as they
are; the backend, model and target are then percent-encoded, as in a URL. Format 3 adds `unproved=N`, and
the words of a `Failure`.
"""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from ...bindings.files import write_atomically
from ...lowlevel.errors import UsageError
from ...lowlevel.runners.registry import parse_spec
from ...lowlevel.words import among
from ..result import EXPECTED
from ..status import Status
from .changes import Outcome
from .failure import Failure

FORMATS = ("1", "2", "3")
HEADER = (
    "# liteprobe baseline. Each line is: STATUS BACKEND MODEL [ops=N] [what is wrong]  # reason",
    "# Whatever has no line must pass, fully delegated.",
    f"format {FORMATS[-1]}",
)
_LARGEST = 64 << 20
# The fields, up to a # that is outside quotes and starts a word.
_FIELDS = re.compile(r"""(?:"[^"]*"|'[^']*'|(?<=\S)#|[^#])*""")
_ESCAPED = "escaped"


@dataclass(frozen=True)
class Line:
    backend: str
    model: str
    outcome: Outcome
    on: str | None = None
    literal: bool = False  # whether braces in `model` are part of a name

    @property
    def needs_escapes(self) -> bool:
        return self.literal or not (self.backend + self.model + (self.on or "")).isprintable()

    def line(self, comment: str) -> str:
        names = [self.backend, self.model, self.on or ""]
        if self.needs_escapes:
            safe = "/:=," if self.literal else "/:=,{}"
            names = [quote(name, safe, errors="surrogateescape") for name in names]
        fields = [f"{self.outcome.status:<12} {shlex.quote(names[0])}", _quoted_model(names[1])]
        if self.on is not None:
            fields.append(f"on={shlex.quote(names[2])}")
        fields += outcome_words(self.outcome)
        if self.needs_escapes:
            fields.append(_ESCAPED)
        if comment:
            fields.append(f"# {comment}")
        return "  ".join(fields)


def outcome_words(outcome: Outcome) -> list[str]:
    words = {"ops": outcome.delegated_ops, "unproved": outcome.unproved_ops or None}
    said = {**words, **(outcome.failure.words() if outcome.failure else {})}
    return [f"{key}={shlex.quote(str(value))}" for key, value in said.items() if value is not None]


def _quoted_model(name: str) -> str:
    return name if re.fullmatch(r"ops/[\w{},./-]+", name, re.ASCII) else shlex.quote(name)


def parse_line(line: str) -> Line | None:
    """None for a line without a result. Raises `ValueError` with what is wrong."""
    words = words_of(line)
    if not words:
        return None
    status = words[0].lower()
    if status == "format":
        if len(words) != 2 or words[1] not in FORMATS:
            raise ValueError(
                f"this release reads format {FORMATS[0]} to {FORMATS[-1]}, not {' '.join(words[1:])!r}"
            )
        return None
    if status not in list(Status):
        raise ValueError(f"unknown status {words[0][:40]!r}{among(status, Status)}")
    if len(words) < 3:
        raise ValueError("write STATUS BACKEND MODEL")
    backend, model, *rest = words[1:]
    escaped = _ESCAPED in rest
    pairs = _pairs([word for word in rest if word != _ESCAPED])
    on = pairs.pop("on", "")
    if escaped:
        backend, model, on = (unquote(name, errors="surrogateescape") for name in (backend, model, on))
    outcome = Outcome(Status(status), _count(pairs, "ops"), Failure.take(pairs), _count(pairs, "unproved"))
    if pairs:
        raise _unexpected("=".join(pairs.popitem()))
    if backend != EXPECTED:
        parse_spec(backend)
    return Line(backend, posixpath.normpath(model), outcome, on or None, escaped and "%7B" in words[2])


def _pairs(words: Sequence[str]) -> dict[str, str]:
    pairs = {}
    for word in shlex.split(re.sub(r"\bops ?= ?(?=\d)", "ops=", shlex.join(words))):
        key, equals, value = word.partition("=")
        if not (equals and value) or key in pairs:
            raise _unexpected(word)
        pairs[key] = value
    return pairs


def _count(pairs: dict[str, str], key: str) -> int | None:
    return int(pairs.pop(key)) if pairs.get(key, "").isdecimal() else None


def _unexpected(word: str) -> ValueError:
    return ValueError(f"unexpected {word!r}: put # before a reason, and quotes round a path with spaces")


def comment_of(line: str) -> str:
    found = _FIELDS.match(line)
    return line[found.end() + 1 :].strip() if found else ""


def with_newest_format(lines: Sequence[str]) -> list[str]:
    marked = f"format {FORMATS[-1]}"
    stated = [[word.lower() for word in words_of(line)[:1]] == ["format"] for line in lines]
    if not any(stated):
        return [marked, *lines]
    return [marked if is_format else line for line, is_format in zip(lines, stated, strict=True)]


def read_lines(path: str) -> Sequence[str]:
    """A file that doesn't exist, or is empty, has just the header."""
    if not os.path.lexists(path):
        return HEADER
    if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST:
        raise UsageError(f"{path} is not a baseline: a text file of at most 64 MiB")
    data = Path(path).read_bytes()
    try:  # Windows PowerShell redirects as UTF-16
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    return re.split(r"\r\n|\r|\n", text.rstrip()) if text.strip() else HEADER


def write_lines(path: str, lines: Sequence[str]) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in lines).encode(errors="replace"))


def words_of(line: str) -> list[str]:
    found = _FIELDS.match(line.replace("\xa0", " ").lstrip("\ufeff"))
    return shlex.split(found.group() if found else "")
