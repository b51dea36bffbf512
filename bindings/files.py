"""The cache folder and atomic writes, which the loader needs and the layers above share."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

__all__: list[str] = []


def cache_root() -> Path:
    """Where liteprobe keeps what it can rebuild or fetch again."""
    if chosen := os.environ.get("LITEPROBE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "liteprobe"


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Readers and concurrent writers see the old file or the new one, never a part of either."""
    if os.path.exists(path) and not os.path.isfile(path):
        # Renaming over a pipe or /dev/stdout would replace it.
        Path(path).write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(6)}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
