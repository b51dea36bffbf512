"""Parts of messages."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def among(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, and all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(word.lower(), names, 1)
    return f"{f' (did you mean {nearest[0]}?)' if nearest else ''}; known: {', '.join(names)}"


def shortened(name: str, most: int = 60) -> str:
    """A tensor's name for a message. Converters join hundreds of characters, and both ends tell it apart."""
    if len(name) <= most:
        return name
    head = most // 3
    return f"{name[:head]}…{name[head + 1 - most :]}"
