"""Owned handles, the multi-storage Tensor, and runners for every backend.

More is exported by the sub-packages `gl`, `cl`, `tensor` and `model`.
"""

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
from .gl import Buffer, EglFence, Fence, GlContext, GlError, Program, SharedBuffer, Texture
from .handle import live_handles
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
