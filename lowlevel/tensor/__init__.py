"""Tensors whose elements move between the CPU, GL, OpenCL and shared memory."""

from .tensor import Tensor

__all__ = ["Tensor"]
