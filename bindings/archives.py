"""The libraries in an app, an Android library or a wheel."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath

from .errors import UnavailableError
from .platforms import ANDROID_ABIS, Platform

# The folder that has one more for each ABI.
_FOR_ANDROID = {".apk": "lib", ".aar": "jni"}
Members = dict[str, Callable[[], bytes]]


def is_for_android(path: str) -> bool:
    return Path(path).suffix.lower() in _FOR_ANDROID


def is_archive(path: str) -> bool:
    return is_for_android(path) or path.lower().endswith(".whl")


@contextmanager
def members_of(path: str, platform: Platform) -> Iterator[Members]:
    """A reader for each file that `platform` may use, by its bare name."""
    suffix = Path(path).suffix.lower()
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
            if suffix in _FOR_ANDROID:
                names = _of_abi(path, names, PurePosixPath(_FOR_ANDROID[suffix]), platform)
            yield {PurePosixPath(name).name: partial(archive.read, name) for name in names}
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise UnavailableError(f"{path} is a damaged {suffix}: {error}") from None


def _of_abi(path: str, names: list[str], root: PurePosixPath, platform: Platform) -> list[str]:
    if not platform.android:
        raise UnavailableError(
            f"wrong architecture: {path} holds libraries for Android, not for {platform}; add --on adb:"
        )
    wanted, folders = root / ANDROID_ABIS[platform.processor], [PurePosixPath(name).parent for name in names]
    if wanted in folders:
        return [name for name, folder in zip(names, folders, strict=True) if folder == wanted]
    if others := sorted({folder.name for folder in folders if folder.parent == root}):
        raise UnavailableError(f"wrong architecture: {path} has no {wanted}, only {', '.join(others)}")
    raise UnavailableError(f"{path} has no libraries in {root}/; of a split app, name the .apk for its ABI")
