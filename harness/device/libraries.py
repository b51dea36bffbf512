"""The user's own libraries: a file on the host, one inside an .aar or .apk, or a path on the device."""

from __future__ import annotations

import os
from pathlib import Path

from ...bindings.archives import is_for_android, members_of
from ...bindings.platforms import Platform, exports, misfit, misfit_words
from ...lowlevel.errors import UnavailableError, UsageError

ON_DEVICE = "device:"  # before a path, for when the host has a file of the same name


def is_on_host(path: str) -> bool:
    return not path.startswith(ON_DEVICE) and os.path.isfile(path)


def read_library(path: str, symbol: str, platform: Platform | None, target: str) -> tuple[str, bytes]:
    """The name and content of the library to push. In an archive it is the one that has `symbol`."""
    if is_for_android(path):
        name, data = _from_archive(path, symbol, platform, target)
    else:
        name, data = os.path.basename(path), Path(path).read_bytes()
    if platform is not None and (what := misfit(data, platform)):
        raise UsageError(
            f"{misfit_words(path, what, target, platform)}; "
            f"for a file of that name on the device, write {ON_DEVICE}{path}"
        )
    return name, data


def _from_archive(path: str, symbol: str, platform: Platform | None, target: str) -> tuple[str, bytes]:
    if platform is None or not platform.android:
        raise UsageError(
            f"wrong architecture: {path} holds libraries for Android, which {target} doesn't run"
        )
    try:
        with members_of(path, platform) as members:
            for name, read in members.items():
                if name.endswith(".so") and exports(data := read(), symbol):
                    return name, data
    except UnavailableError as error:
        raise UsageError(str(error)) from None
    raise UsageError(f"{path} has no library for {platform} that exports {symbol}, as {target} needs")
