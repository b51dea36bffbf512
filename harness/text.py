"""Keeps names from models and drivers plain text."""

from __future__ import annotations

import re

# Control characters drive terminals and are illegal in XML; the rest reorder text or can't be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    return _UNSAFE.sub(lambda found: found.group().encode("unicode_escape").decode(), str(text))


def number(value: float | None) -> str:
    return "-" if value is None else "0" if value == 0 else f"{value:.2g}"
