"""Which files of several folders belong to one sample."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from ...bindings.system import common_folder, portable_path
from ...lowlevel.errors import UsageError


def in_natural_order(paths: Iterable[str]) -> list[str]:
    """frame2 comes before frame10, which matters where the files are the steps of a sequence."""

    def key(path: str) -> tuple[list[str | int], str]:
        parts = re.split(r"(\d+)", os.path.splitext(portable_path(path))[0])
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], path

    return sorted(paths, key=key)


def paired(leaders: Sequence[str], paths: Sequence[str]) -> list[str]:
    """`paths` in the order of their partners in `leaders`. Each has exactly one, by name or by number."""
    if list(leaders) == list(paths):
        return list(paths)
    strays = []
    for keys_of in (_names, _words, _numbers):
        ours, theirs = keys_of(leaders), keys_of(paths)
        counts = Counter(ours), Counter(theirs)
        both = zip((*leaders, *paths), (*ours, *theirs), strict=True)
        strays.append([path for path, key in both if (counts[0][key], counts[1][key]) != (1, 1)])
        if not strays[-1]:
            by_key = dict(zip(theirs, paths, strict=True))
            return [by_key[key] for key in ours]
    stray = min(strays, key=len)[0]
    others = paths if stray in leaders else leaders
    raise UsageError(
        f"{stray} has no single partner among the {len(others):,} file(s) like {others[0]}: files are paired "
        "by name or number, as img7.jpg is with img7_out.npy or 007.npy"
    )


def _names(paths: Sequence[str]) -> list[str]:
    """Below the folder that they share, and without the suffix."""
    wholes = list(map(os.path.abspath, paths))
    folder = common_folder(map(os.path.dirname, wholes))
    return [os.path.splitext(os.path.relpath(path, folder) if folder else path)[0] for path in wholes]


def _words(paths: Sequence[str]) -> list[tuple[str | int, ...]]:
    """Without those that all the names start or end with."""
    found = [re.findall(r"\d+|[^\W\d_]+", name.lower()) for name in _names(paths)]
    words = [tuple(int(word) if word.isdecimal() else word for word in name) for name in found]
    for _ in range(2):
        shared = 0
        while len({name[shared : shared + 1] for name in words}) == 1 and shared < len(words[0]):
            shared += 1
        words = [name[shared:][::-1] for name in words]
    return words


def _numbers(paths: Sequence[str]) -> list[Hashable]:
    return [tuple(word for word in name if isinstance(word, int)) or name for name in _words(paths)]
