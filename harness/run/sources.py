"""Finds and reads the models that the user named: files, folders, bundles and bytes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model
from ..oracle.files import files_below
from . import bundles

ModelSource: TypeAlias = "Model | bytes | str | os.PathLike[str]"


def find_models(sources: ModelSource | Sequence[ModelSource]) -> list[ModelSource]:
    """A folder stands for the .tflite files and the bundles in it and below it."""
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
    suffix = Path(path).suffix.lower()
    # Other programs have .task files too.
    return suffix in (".tflite", ".litertlm") or (suffix == ".task" and bundles.is_bundle(path))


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
