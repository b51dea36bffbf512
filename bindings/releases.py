"""The releases of ai-edge-litert (Apache-2.0), whose wheels hold the stock libLiteRt."""

from __future__ import annotations

import re
from pathlib import Path

from .errors import UnavailableError
from .files import cached_file
from .index import fetch_wheel
from .platforms import Platform

PACKAGE, OLDEST = "ai-edge-litert", "2.1.5"
# By platform: the wheels' tag, and the suffix of a library. No wheel is made for Android.
SYSTEMS = {
    "x86_64-linux": ("manylinux_2_27_x86_64", ".so"),
    "aarch64-linux": ("manylinux_2_27_aarch64", ".so"),
    "aarch64-macos": ("macosx_12_0_arm64", ".dylib"),
    "x86_64-windows": ("win_amd64", ".dll"),
    "aarch64-windows": ("win_arm64", ".dll"),
}
# The start of the SHA-256 of each wheel for CPython 3.11. A later release is held to the index's own hash.
_HASHES = {
    ("2.1.5", "macosx_12_0_arm64"): "cf9a6e98677d26fd900ec9459a19cf5c",
    ("2.1.5", "manylinux_2_27_aarch64"): "1edf83d132919b0b95bb5ded64e79bfe",
    ("2.1.5", "manylinux_2_27_x86_64"): "7c54e45589831fbaeec1481df530e336",
    ("2.1.5", "win_amd64"): "ad7844c7c2431dfe36debf6d4541f27a",
    ("2.1.6", "macosx_12_0_arm64"): "edf598814004e594b40c888f52cae59e",
    ("2.1.6", "manylinux_2_27_aarch64"): "8475d18c73698d9244380ad72f67caf5",
    ("2.1.6", "manylinux_2_27_x86_64"): "af4f2ba681fa2c688746cbd7ddd71a2b",
    ("2.1.6", "win_amd64"): "b20f4c8cdbbf6f64e3baa77853e55a1b",
    ("2.2.0", "macosx_12_0_arm64"): "60831e57ce2887db83783bcff2cd5e33",
    ("2.2.0", "manylinux_2_27_aarch64"): "808da1d1b3f93f05ce27444bf3d3bed8",
    ("2.2.0", "manylinux_2_27_x86_64"): "0171f556fffa335281acd7d468de999f",
    ("2.2.0", "win_amd64"): "c36ccb82a89f10f9e6c947f67f06dd00",
    ("2.3.0", "macosx_12_0_arm64"): "da19cb1ad08d5113600d1038fbe7390e",
    ("2.3.0", "manylinux_2_27_aarch64"): "853fc608f96da87bd5f3458465dfb9ab",
    ("2.3.0", "manylinux_2_27_x86_64"): "1f15078a6725d2357d9de9221664c29a",
    ("2.3.0", "win_amd64"): "ffee5993b859580650e844fce322e93b",
    ("2.4.1", "macosx_12_0_arm64"): "a4616b2e04c737ee7e090a829bb5e4ab",
    ("2.4.1", "manylinux_2_27_aarch64"): "7f6ee881bf23762b383303c43c87e3be",
    ("2.4.1", "manylinux_2_27_x86_64"): "959d893e031072c6eb24bbab139c894a",
    ("2.4.1", "win_amd64"): "c1cdc43fed13c15c7a38651771076ed1",
    ("2.4.1", "win_arm64"): "f0985691e076963d9a0fe4e22638fc8f",
}


def checked_release(text: str) -> str:
    """Raises `ValueError` with what it would accept."""
    if not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", text) or numbers_of(text) < numbers_of(OLDEST):
        raise ValueError(f"a release of {PACKAGE} from {OLDEST} on, such as 2.4.1")
    return ".".join(map(str, numbers_of(text)))


def numbers_of(release: str) -> tuple[int, ...]:
    return tuple(map(int, release.split(".")))


def library_suffix(platform: Platform) -> str:
    return SYSTEMS[str(platform)][1] if str(platform) in SYSTEMS else ".so"


def release_wheel(release: str, platform: Platform) -> Path:
    """It is fetched once."""
    if str(platform) not in SYSTEMS:
        raise UnavailableError(
            f"{PACKAGE} has no wheel for {platform}: name your own LiteRT with lib=, such as an .aar or .apk"
        )
    if platform.system == "windows" and numbers_of(release) < (2, 2):  # MSVC laid LiteRtLayout out otherwise
        raise UnavailableError(f"on Windows, the oldest {PACKAGE} that liteprobe can call is 2.2.0")
    tag = SYSTEMS[str(platform)][0]
    sha256 = _HASHES.get((release, tag))

    def fetch() -> bytes:
        return fetch_wheel(f"{PACKAGE}=={release}", f"cp311-{tag}" if sha256 else tag, sha256)

    name = Path("wheels", f"{PACKAGE}-{release}-{tag}.whl")
    return cached_file(name, fetch, f"fetching {PACKAGE} {release} for {platform}")
