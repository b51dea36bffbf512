"""The cache folder and atomic writes, which the loader needs and the layers above share."""

from __future__ import annotations

import contextlib
import os
import secrets
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

import platformdirs

from . import system
from .errors import UnavailableError

STDOUT = "/dev/stdout"
_CHUNK_BYTES = 1 << 16  # to read a library whole takes longer than its checksum
_MOST_LINKS = 40  # as in Linux


def cache_root() -> Path:
    """Where liteprobe keeps what it can rebuild or fetch again."""
    return Path(os.environ.get("LITEPROBE_CACHE_DIR") or platformdirs.user_cache_dir("liteprobe", False))


def writable_cache_root() -> Path | None:
    """`cache_root`, or under a read-only home a temporary folder that only this user can enter."""
    if can_write(cache_root()):
        return cache_root()
    with contextlib.suppress(OSError):
        return system.private_temporary_folder("liteprobe")  # code is loaded from it
    return None


def cached_file(name: Path, make: Callable[[], bytes], doing: str = "") -> Path:
    """A file in the cache. If it is missing or damaged, one process makes it while the others wait.

    `doing` is announced, for a step that takes a while.
    """
    if _is_intact(path := cache_root().absolute() / name):
        return path
    import filelock

    root, step = writable_cache_root(), doing or f"keeping {name.name}"
    if root is None:
        raise UnavailableError(f"{step} needs a writable folder: name one in LITEPROBE_CACHE_DIR")
    path = root.absolute() / name
    try:
        if not _is_intact(path):
            with filelock.FileLock(f"{path}.lock"):
                if not _is_intact(path):
                    if doing:
                        announce(f"{doing}, once")
                    data = make()
                    write_atomically(path, data)
                    write_atomically(f"{path}.crc32", b"%d" % zlib.crc32(data))
    except OSError as error:
        raise UnavailableError(f"{step} into {path.parent} failed: {error.strerror}") from None
    return path


def _is_intact(path: Path) -> bool:
    try:
        stored, found = Path(f"{path}.crc32").read_bytes(), 0
        with open(path, "rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                found = zlib.crc32(chunk, found)
    except OSError:
        return False
    return stored == b"%d" % found


def announce(news: str) -> None:
    """Tells the user of a step that may take a while."""
    print(f"liteprobe: {news}", file=sys.stderr, flush=True)


def can_write(folder: Path) -> bool:
    """Whether files can be made in `folder`, once it is made itself. This creates nothing that lasts."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    try:
        try_writing(existing)
    except OSError:
        return False
    return True


def try_writing(folder: str | os.PathLike[str]) -> None:
    """Raises `OSError` unless a byte can be stored there. On Windows, tempfile would try for ever."""
    probe = Path(folder, f".liteprobe.{secrets.token_hex(6)}.tmp")
    try:
        probe.write_bytes(b"\0")
    finally:
        with contextlib.suppress(OSError):
            probe.unlink()


def descriptor_of(path: str | os.PathLike[str]) -> int | None:
    """The open file that a name such as /dev/stdout or /dev/fd/3 stands for."""
    if path == STDOUT:  # also where there is no such file
        return 1
    step, descriptors = os.path.abspath(path), os.path.realpath("/dev/fd")
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(step)
        if name.isdecimal() and os.path.realpath(folder) == descriptors:
            return int(name)
        if not os.path.islink(step):
            break
        step = os.path.join(folder, os.readlink(step))
    return None


def write_atomically(path: str | os.PathLike[str], data: bytes | memoryview) -> None:
    """Readers and concurrent writers see the old file or the new one, never a part of either.

    A file keeps its mode. A stream, a pipe or a device is written to, since a rename would replace it.
    """
    if (descriptor := descriptor_of(path)) is not None:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(data)
        return
    if os.path.exists(path) and not os.path.isfile(path):
        Path(path).write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(6)}.tmp")
    try:
        with open(draft, "xb") as file:
            system.copy_access(target, file.fileno())
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
