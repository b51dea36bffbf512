"""Our OpenCL runner: environment, builder, tied objects, caches and kernels. See docs/python.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .builder import ClBuilder
    from .calls import ClError
    from .device import ClDevice, list_devices
    from .environment import ClEnvironment
    from .inference import ClInference
    from .memory import ClBuffer, ClImage
    from .objects import ObjectDef, TensorDef
    from .options import ClOptions

__all__ = [
    "ClBuffer",
    "ClBuilder",
    "ClDevice",
    "ClEnvironment",
    "ClError",
    "ClImage",
    "ClInference",
    "ClOptions",
    "ObjectDef",
    "TensorDef",
    "list_devices",
]
_HOMES = (".calls", ".device", ".memory", ".environment", ".objects", ".options", ".inference", ".builder")


def __getattr__(name: str) -> Any:
    """Imports on first use, since the compiler is slow to import."""
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := importlib.import_module(home, __name__), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
