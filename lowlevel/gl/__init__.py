"""Headless OpenGL ES contexts, and the buffers, textures, shaders and fences on them."""

from .api import GlError
from .buffer import Buffer
from .context import GlContext
from .devices import GlDevice, list_devices
from .fence import EglFence, Fence, NativeFence
from .native import Transfers
from .pool import BufferPool
from .program import Program
from .shared import SharedBuffer
from .texture import Texture

__all__ = [
    "Buffer",
    "BufferPool",
    "EglFence",
    "Fence",
    "GlContext",
    "GlDevice",
    "GlError",
    "NativeFence",
    "Program",
    "SharedBuffer",
    "Texture",
    "Transfers",
    "list_devices",
]
