"""The custom ops that interpreters are given: MediaPipe's, and those that the application registers."""

from __future__ import annotations

from ...bindings.mediapipe_ops import VERSIONS, MediaPipeOps
from ..errors import UnavailableError, UsageError
from ..model import Model

_registered: dict[tuple[str, int], int] = {}


def register_custom_op(name: str, registration: int, version: int = 1) -> None:
    """Gives later interpreters of this process a custom op.

    `registration` is the address of a `TfLiteRegistration`, which must outlive them.
    """
    if not isinstance(registration, int) or registration <= 0:
        raise UsageError(f"the registration of {name} must be the address of a TfLiteRegistration")
    _registered[name, version] = registration


def resolve(model: Model) -> tuple[dict[tuple[str, int], int], list[str]]:
    """The registrations of the model's custom ops by name and version, and the ops that have none."""
    found, missing = {}, []
    used = ((op.name, op.version) for graph in model.graphs for op in graph.ops if op.custom is not None)
    for name, version in dict.fromkeys(used):
        if (name, version) in _registered:
            found[name, version] = _registered[name, version]
        elif VERSIONS.get(name) == version:
            try:
                found[name, version] = getattr(MediaPipeOps.get(), name)()
            except UnavailableError as error:
                missing.append(f"{name} ({error})")
        else:
            missing.append(name if name not in VERSIONS else f"{name} version {version}")
    return found, missing
