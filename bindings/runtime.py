"""Finds the files of a LiteRT: a release's, or the user's own."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cache, partial
from pathlib import Path, PurePosixPath

from .archives import Members, is_archive, is_for_android, members_of
from .errors import UnavailableError
from .files import cached_file
from .platforms import Platform, exports, misfit, misfit_words, needed_by
from .releases import PACKAGE, library_suffix, release_wheel
from .vendors import COMPILER, DISPATCH, Vendor, openvino_cure, openvino_libraries
from .wheels import PINNED, PINNED_RELEASE, litert_library

ENTRY_POINT = "LiteRtCreateCompiledModel"
_CORES = ("libLiteRt", "liblitert-lm")  # the second has its accelerator built in
_ACCELERATORS = ("libLiteRt*Accelerator.*",)
_IN_A_FOLDER = ("*", "vendors/*/*/*")  # as in an app, and as in the installed wheel
_LIBRARY = re.compile(r".*\.(so(\.\d+)*|dll|dylib)")
_SYSTEMS_OWN = ("libc.", "libm.", "libdl.", "librt.", "libpthread.", "libstdc++.", "libgcc_s.", "ld-linux")


@dataclass(frozen=True)
class Runtime:
    """The paths are those of the machine that runs it."""

    name: str  # with its release, or the hash of its files
    library: str
    platform: Platform
    files: tuple[str, ...] = ()  # all that it loads
    needed: tuple[str, ...] = ()  # of those, what the linker may not find by itself, in the order to load
    compiler: str | None = None  # a vendor's plugin
    dispatch: str | None = None  # and the library that runs what that makes
    cure: str = ""  # if they don't load

    def moved(self, place: Callable[[str], str]) -> Runtime:
        return replace(
            self,
            library=place(self.library),
            files=tuple(map(place, self.files)),
            needed=tuple(map(place, self.needed)),
            compiler=self.compiler and place(self.compiler),
            dispatch=self.dispatch and place(self.dispatch),
        )


def name_by_hash(file: str, sha256: str) -> str:
    return f"{PurePosixPath(file).name} sha256:{sha256[:16]}"


def pinned(platform: Platform) -> Runtime:
    """For another machine than this one, where it is installed."""
    path = str(litert_library(platform))
    return Runtime(f"{PINNED} {PINNED_RELEASE}", path, platform, (path,))


def installed() -> Runtime:
    """That of the installed package, for a system on which the pinned library lacks the accelerator."""
    package = importlib.util.find_spec("ai_edge_litert")
    if not (package and package.submodule_search_locations):
        raise UnavailableError(f"LiteRT is missing: pip install {PACKAGE} (Google has none for Intel Macs)")
    return own(package.submodule_search_locations[0], (Platform.here(),))


def released(release: str, platform: Platform, vendor: Vendor | None = None) -> Runtime:
    wheel, name = release_wheel(release, platform), f"{PACKAGE} {release}"
    return replace(_found(str(wheel), name, _stamp(wheel), (platform,), vendor), name=name)


def own(path: str, platforms: tuple[Platform, ...], vendor: Vendor | None = None) -> Runtime:
    """From a library, a folder or an archive, for the first of `platforms` that it is made for."""
    try:
        return _found(os.path.abspath(path), path, _stamp(Path(path)), platforms, vendor)
    except OSError as error:
        raise UnavailableError(f"can't read {error.filename or path}: {error.strerror}") from None


def _stamp(path: Path) -> tuple[int, ...]:
    """Changes when a library is built anew, so that a process that lasts doesn't name the old one."""
    folder = path if path.is_dir() else path.parent
    beside = () if is_archive(str(path)) else _files_in(folder).values()
    return tuple(each.stat().st_ctime_ns for each in (path, *beside))


@cache
def _found(
    path: str, shown: str, stamp: object, platforms: tuple[Platform, ...], vendor: Vendor | None
) -> Runtime:
    if is_archive(path):
        platform = next((each for each in platforms if each.android == is_for_android(path)), platforms[0])
        with members_of(path, platform) as members:
            core = _core_among(members, shown, platform)
            chosen = _chosen(members, [core, *_companions(members, vendor)], platform)
        folder = Path("runtimes", _digest(chosen)[:16])
        places = {name: cached_file(folder / name, partial(bytes, data)) for name, data in chosen.items()}
    else:
        given = Path(path)
        places = _files_in(given if given.is_dir() else given.parent)
        members = {name: place.read_bytes for name, place in places.items()}
        core = _core_among(members, shown, platforms[0]) if given.is_dir() else given.name
        members[core] = places.setdefault(core, given).read_bytes
        chosen = _chosen(members, [core, *_companions(members, vendor)], platforms[0])
    platform = next((each for each in platforms if not misfit(chosen[core], each)), platforms[0])
    for name, data in chosen.items():
        # A vendor's own libraries may be for the NPU's processor.
        if (name == core or name.startswith(_CORES)) and (what := misfit(data, platform)):
            file = shown if Path(path).name == name else f"{name} in {shown}"
            raise UnavailableError(misfit_words(file, what, "the machine that runs it", platform))
    runtime = Runtime(name_by_hash(core, _digest(chosen)), str(places[core]), platform)
    if vendor is None:
        return _with_files(runtime, chosen, places)
    return _with_vendor(runtime, vendor, chosen, places)


def _with_vendor(
    runtime: Runtime, vendor: Vendor, chosen: dict[str, bytes], places: dict[str, Path]
) -> Runtime:
    compiler, dispatch = (
        next((places[name] for name in chosen if name.lower().startswith(f"{stem}.".lower())), None)
        for stem in (COMPILER + vendor.compiler, DISPATCH + vendor.dispatch)
    )
    for kind, plugin in ((COMPILER, compiler), (DISPATCH, dispatch)):
        # LiteRT is told only a folder, and takes whatever it finds there.
        if plugin and (
            other := next((p for p in plugin.parent.rglob(f"{kind}*{plugin.suffix}") if p != plugin), None)
        ):
            raise UnavailableError(f"LiteRT could take {other} for {plugin.name}: move one to another folder")
    wanted = {name for data in chosen.values() for name in needed_by(data, runtime.platform)} - {*chosen}
    if openvino_cure(wanted) and runtime.platform == Platform.here():
        installed = {path.name: path for path in openvino_libraries()}
        members = {name: path.read_bytes for name, path in installed.items()}
        if linked := sorted(wanted & {*installed}):
            opened = [name for name in installed if any(fnmatch(name, each) for each in vendor.sdk)]
            chosen, places = _chosen(members, linked + opened, runtime.platform) | chosen, installed | places
    return replace(
        _with_files(runtime, chosen, places),
        compiler=str(compiler) if compiler else None,
        dispatch=str(dispatch) if dispatch else None,
        cure=openvino_cure(wanted - {*chosen}),
    )


def _with_files(runtime: Runtime, chosen: Mapping[str, bytes], places: Mapping[str, Path]) -> Runtime:
    linked = {name for data in chosen.values() for name in needed_by(data, runtime.platform)}
    files = tuple(str(places[name]) for name in chosen)
    return replace(runtime, files=files, needed=tuple(str(places[name]) for name in chosen if name in linked))


def _files_in(folder: Path) -> dict[str, Path]:
    found = (path for pattern in reversed(_IN_A_FOLDER) for path in sorted(folder.glob(pattern)))
    return {path.name: path for path in found if _LIBRARY.fullmatch(path.name) and path.is_file()}


def _core_among(members: Members, shown: str, platform: Platform) -> str:
    """An app may have linked LiteRT into a library of its own."""
    suffix = library_suffix(platform)
    named = (core + suffix for core in _CORES if core + suffix in members)
    others = (
        name for name, read in members.items() if name.endswith(suffix) and exports(read(), ENTRY_POINT)
    )
    if (core := next(named, None) or next(others, None)) is None:
        raise UnavailableError(
            f"{shown} has no {_CORES[0]}{suffix}, and no library that exports {ENTRY_POINT}"
        )
    return core


def _companions(members: Members, vendor: Vendor | None) -> list[str]:
    plugins = vendor and (f"{COMPILER}{vendor.compiler}.*", f"{DISPATCH}{vendor.dispatch}.*", *vendor.sdk)
    patterns = [pattern.lower() for pattern in plugins or _ACCELERATORS]
    return [name for name in members if any(fnmatch(name.lower(), pattern) for pattern in patterns)]


def _chosen(members: Members, names: list[str], platform: Platform) -> dict[str, bytes]:
    """These and what they link to, each after all that it needs."""
    chosen, seen = dict[str, bytes](), set[str]()

    def take(name: str) -> None:
        if name in members and name not in seen and not name.startswith(_SYSTEMS_OWN):
            seen.add(name)
            data = members[name]()
            for other in needed_by(data, platform):
                take(other)
            chosen[name] = data

    for name in names:
        take(name)
    return chosen


def _digest(files: Mapping[str, bytes]) -> str:
    """Of a single file, it is what sha256sum gives."""
    digest = hashlib.sha256()
    for name in sorted(files):
        digest.update(files[name])
    return digest.hexdigest()
