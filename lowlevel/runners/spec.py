"""Backend specs: `name` or `name:key=value,key=value`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...bindings.releases import checked_release
from ..errors import UsageError
from ..identity import checked_name
from ..words import among


@dataclass(frozen=True)
class Key:
    """One option of a backend. `parse` raises `ValueError` with what it would accept."""

    parse: Callable[[str], Any] = str
    default: Any = None
    required: bool = False


def choice(*allowed: str) -> Key:
    """One of some words; the first is the default."""

    def parse(text: str) -> str:
        if text.lower() not in allowed:
            raise ValueError(f"one of {', '.join(allowed)}")
        return text.lower()

    return Key(parse, allowed[0])


def flag(default: bool | None) -> Key:
    def parse(text: str) -> bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise ValueError("true or false")
        return text.lower() in ("true", "1")

    return Key(parse, default)


def count(default: int, most: int) -> Key:
    def parse(text: str) -> int:
        if not (text.isdecimal() and 1 <= int(text) <= most):
            raise ValueError(f"a whole number from 1 to {most}")
        return int(text)

    return Key(parse, default)


THREADS = count(1, 1024)
IDENTITY = Key(checked_name)
RELEASE = Key(checked_release)


def _path(text: str) -> str:
    if not text:  # as from a variable that isn't set, which must not test another library instead
        raise ValueError("a path")
    return text


LIB = Key(_path)


@dataclass(frozen=True)
class Spec:
    """A checked spec. `spec[key]` is the parsed value, or the key's default."""

    text: str
    name: str
    options: Mapping[str, Any]

    def __getitem__(self, key: str) -> Any:
        return self.options[key]


# A value in quotes, or else all up to the next comma.
_PIECE = re.compile(r"""[^,=]*=\s*"(?:[^"]|"")*"\s*(?=,|$)|[^,]+""")


def split(text: str) -> tuple[str, dict[str, str]]:
    """A comma stays in a value unless `key=` follows it. Within quotes it always does, and "" is a quote."""
    name, _, rest = text.partition(":")
    pairs: dict[str, str] = {}
    for piece in filter(str.strip, _PIECE.findall(rest)):
        key, equals, value = (part.strip() for part in piece.partition("="))
        if pairs and not equals:
            pairs[next(reversed(pairs))] += f",{piece.rstrip()}"
        elif not (key and equals):
            raise UsageError(f"backend {text!r}: write {piece.strip()!r} as key=value")
        elif key in pairs:
            raise UsageError(f"backend {text!r} gives {key} twice")
        elif len(value) > 1 and value[0] == value[-1] == '"':
            pairs[key] = value[1:-1].replace('""', '"')
        else:
            pairs[key] = value
    return name.strip(), pairs


def join(name: str, pairs: Mapping[str, str]) -> str:
    """The spec that `split` takes apart into these."""
    quoted = {key: value.replace('"', '""') for key, value in pairs.items()}
    return f"{name}:" + ",".join(f'{key}="{value}"' for key, value in quoted.items())


def resolve(
    text: str, name: str, pairs: Mapping[str, str], keys: Mapping[str, Key], open_ended: bool
) -> Spec:
    options: dict[str, Any] = {key: declared.default for key, declared in keys.items()}
    for key, value in pairs.items():
        if key not in keys and not open_ended:
            raise UsageError(f"backend {name} has no key {key!r}{among(key, keys)}")
        try:
            options[key] = keys.get(key, Key()).parse(value)
        except ValueError as error:
            raise UsageError(f"backend {name}: {key} must be {error}, not {value!r}") from None
    for key, declared in keys.items():
        if declared.required and not options[key]:
            raise UsageError(f"backend {name} needs {key}: write {name}:{key}=...")
    return Spec(text, name, options)
