"""Finds and reads the models that the user named: files, folders, bundles and bytes."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.format import bundles
from .files import files_below

ModelSource: TypeAlias = "Model | bytes | str | os.PathLike[str]"

_HEAD = 1024
# Binary data, the pointers of Git LFS and git-annex, and a server's answers.
_NO_DOCUMENT = re.compile(
    rb"[\0-\x08]|^version https://git-lfs|^/annex/|<html|<!doctype html|<error>|not found", re.IGNORECASE
)


def find_models(sources: ModelSource | Sequence[ModelSource]) -> list[ModelSource]:
    """A folder stands for the models and the bundles in it and below it."""
    found: list[ModelSource] = []
    listed: Sequence[Any] = sources if isinstance(sources, list | tuple) else [sources]
    for source in listed:
        if isinstance(source, str | os.PathLike) and os.path.isdir(source):
            inside = sorted(filter(_holds_models, files_below(source)))
            if not inside:
                raise UsageError(f"{Path(source)} holds no .tflite file")
            found += inside
        else:
            found.append(source)
    if not found:
        raise UsageError("no model is given")
    return list(dict.fromkeys(found)) if all(isinstance(source, str) for source in found) else found


def _holds_models(path: str) -> bool:
    """By name, so that a damaged file is reported."""
    suffix = Path(path).suffix.lower()
    return suffix in bundles.SUFFIXES and not (suffix == ".task" and _is_another_programs(path))


def _is_another_programs(path: str) -> bool:
    """Other programs' .task files are text. So is what a failed checkout or download leaves of a bundle."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        head = file.read(_HEAD).strip()
    return bool(head) and not bundles.is_bundle(path) and not _NO_DOCUMENT.search(head)


def load_models(source: ModelSource) -> list[Model]:
    """A bundle stands for its models, and `bundle::name` for one of them."""
    if not isinstance(source, str | os.PathLike):
        return [Model.load(source)]
    path = os.fspath(source)
    if bundles.is_bundle(path):
        return bundles.models_in(path)
    bundle, _, name = path.partition(bundles.SEPARATOR)
    if not os.path.lexists(path) and bundles.is_bundle(bundle):
        return bundles.models_in(bundle, name)
    return [Model.load(source)]
