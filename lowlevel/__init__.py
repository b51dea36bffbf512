"""Owned handles, the multi-storage Tensor, and runners for every backend.

More is exported by the sub-packages `gl`, `cl`, `tensor` and `model`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import (
    ClosedError,
    DriverError,
    ForkedError,
    LiteprobeError,
    MisuseError,
    ModelError,
    UnavailableError,
    UnsupportedError,
    UsageError,
    WaitTimeoutError,
    WrongContextError,
    WrongThreadError,
)
from .handle import live_handles

if TYPE_CHECKING:
    from .gl import Buffer, EglFence, Fence, GlContext, GlError, Program, SharedBuffer, Texture
    from .model import Model
    from .runners import Runner, open_runner
    from .runners.gl_ssbo import SsboRunner
    from .tensor import Tensor
    from .tflite.custom_ops import register_custom_op
    from .tflite.interpreter import Interpreter

__all__ = [
    "Buffer",
    "ClosedError",
    "DriverError",
    "EglFence",
    "Fence",
    "ForkedError",
    "GlContext",
    "GlError",
    "Interpreter",
    "LiteprobeError",
    "MisuseError",
    "Model",
    "ModelError",
    "Program",
    "Runner",
    "SharedBuffer",
    "SsboRunner",
    "Tensor",
    "Texture",
    "UnavailableError",
    "UnsupportedError",
    "UsageError",
    "WaitTimeoutError",
    "WrongContextError",
    "WrongThreadError",
    "live_handles",
    "open_runner",
    "register_custom_op",
]
_HOMES = (
    ".model",
    ".gl",
    ".tensor",
    ".tflite.custom_ops",
    ".tflite.interpreter",
    ".runners",
    ".runners.gl_ssbo",
)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the tools for models need nothing of the drivers."""
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := importlib.import_module(home, __name__), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
