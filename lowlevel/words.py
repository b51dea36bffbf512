"""Parts of messages."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def among(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, and all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(word.lower(), names, 1)
    return f"{f' (did you mean {nearest[0]}?)' if nearest else ''}; known: {', '.join(names)}"
