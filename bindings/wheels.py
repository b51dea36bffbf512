"""Wheels that are fetched for their files and never installed."""

from __future__ import annotations

import importlib.util
import io
import sys
import zipfile
from functools import cache
from pathlib import Path
from types import ModuleType

from .errors import UnavailableError
from .files import cached_file
from .platforms import Platform

PINNED, PINNED_RELEASE, _LITERT_FILE = "litert-lm-api", "0.18.1", "litert_lm/liblitert-lm.so"
# Each platform's wheel of it (Apache-2.0): the tag, and the SHA-256.
_LITERT_WHEELS = {
    Platform("aarch64", True): (
        "android_23_arm64_v8a",
        "95826534a48f79a8fbcc6b47838d1a85cbfdebe7f1c7939d98780167a74fb1de",
    ),
    Platform("x86_64", True): (
        "android_23_x86_64",
        "1c7940aedcad3ea1946016bf4c457cc438bd9ebe508f52705174568ab1cd0338",
    ),
    Platform("aarch64", False): (
        "manylinux_2_27_aarch64",
        "9c0e02bf7596693d9adbf6bfbb1bf08ae60c61abf9fa22dff19e5afe6af276f2",
    ),
    Platform("x86_64", False): (
        "manylinux_2_27_x86_64",
        "b2fe9b9a87afe991a7b0d29615b0bfc3d41c7a0ac28e9c54436676482bca2e5b",
    ),
}

# For the generated Python in them, which is the same in every platform's wheel. Both are Apache-2.0.
_SCHEMA_WHEELS = {
    "ai_edge_litert": (
        "ai-edge-litert==2.4.1",
        "cp312-macosx_12_0_arm64",
        "ab3a03ad5feff9e8a033c804db196376a4ae3b3f019043915f4ac3ed7a4ea90c",
    ),
    "mediapipe": (
        "mediapipe==0.10.35",
        "manylinux_2_28_x86_64",
        "db9a579df48cffe9570cd3e93f6a5d2dd089a1103b846c60c5b5de8a21c38db0",
    ),
}


def fetched_wheel(release: str, tag: str, sha256: str) -> zipfile.ZipFile:
    from .index import fetch_wheel  # every process imports this module, and few fetch

    return zipfile.ZipFile(io.BytesIO(fetch_wheel(release, tag, sha256)))


def litert_library(platform: Platform) -> Path:
    """Google's library with TFLite, XNNPACK and LiteRT, fetched once."""
    if platform not in _LITERT_WHEELS:
        raise UnavailableError(
            f"Google publishes no TFLite library for 32-bit Arm ({platform}): name your own with --tflite-lib"
        )
    tag, sha256 = _LITERT_WHEELS[platform]

    def fetch() -> bytes:
        with fetched_wheel(f"{PINNED}=={PINNED_RELEASE}", tag, sha256) as wheel:
            return wheel.read(_LITERT_FILE)

    name = Path("libraries", f"{platform}-{sha256[:16]}", Path(_LITERT_FILE).name)
    return cached_file(name, fetch, f"fetching Google's LiteRT library for {platform}")


@cache
def generated_schema(package: str, file: str) -> ModuleType:
    """A module that flatc made, from the installed package, or else from a wheel that is fetched once.

    The package itself isn't imported. That takes seconds, or loads libLiteRt into the global symbol scope,
    where it could take over calls inside the library under test.
    """
    release, tag, sha256 = _SCHEMA_WHEELS[package]

    def fetch() -> bytes:
        with fetched_wheel(release, tag, sha256) as wheel:
            return wheel.read(f"{package}/{file}")

    installed = importlib.util.find_spec(package)
    paths = [Path(folder, file) for folder in (installed and installed.submodule_search_locations) or ()]
    kept = Path("schemas", sha256[:16], Path(file).name)
    path = next(filter(Path.is_file, paths), None) or cached_file(kept, fetch, f"fetching {release}'s schema")
    spec = importlib.util.spec_from_file_location(f"{__name__}.{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
