"""Tensors whose elements move between the CPU, GL, OpenCL and shared memory."""

from .layout import TextureLayout
from .tensor import Tensor
from .views import SharedView, SsboView, TextureView

__all__ = ["SharedView", "SsboView", "Tensor", "TextureLayout", "TextureView"]
