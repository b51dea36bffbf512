"""How a caller holds an input or an output."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..model.graph import Quantization, Shape
from .compiler.integers import PLAIN_TYPES
from .compiler.nodes import Dims, ceil_div
from .compiler.places import SLICED_LAYOUTS, Place, dense, image_extent, sliced
from .options import check_word

KINDS = ("cpu", "buffer", "texture", "ssbo")
LAYOUTS = ("bhwc", *SLICED_LAYOUTS)


@dataclass(frozen=True)
class ObjectDef:
    """`kind` is CPU memory, an OpenCL buffer or texture, or a GL SSBO.

    `layout` is dense "bhwc", or a 4-channel layout that names its axes from the outermost after the
    batch, with d for slices of four channels. `dtype` is float32, float16 or the tensor's own type.
    Unless it is `user_provided`, the runner allocates the object.
    """

    kind: str = "buffer"
    layout: str = "bhwc"
    dtype: str = "float32"
    user_provided: bool = False

    def __post_init__(self) -> None:
        check_word("kind of object", self.kind, KINDS)
        check_word("layout", self.layout, LAYOUTS)
        check_word("element type", self.dtype, ("float32", "float16", "complex64", "bool", *PLAIN_TYPES))


@dataclass(frozen=True)
class TensorDef:
    """An input or output of a model, and the object that holds it."""

    name: str
    shape: Shape
    dtype: str
    quantization: Quantization | None
    object: ObjectDef
    max_image: tuple[int, int] | None = None

    @property
    def bhwc(self) -> Dims:
        """The first axis is the batch. The others are aligned on the right, and any surplus joins it."""
        batch, *rest = self.shape or (1,)
        height, width, channels = (1, 1, 1, *rest)[-3:]
        return batch * math.prod(rest[:-3]), height, width, channels

    @property
    def object_shape(self) -> Shape:
        """The object's elements as an array."""
        if self.object.layout == "bhwc":
            return self.shape
        extents = (*self.bhwc[:3], ceil_div(self.bhwc[3], 4))
        return (*(extents[axis] for axis in SLICED_LAYOUTS[self.object.layout]), 4)

    @property
    def nbytes(self) -> int:
        return math.prod(self.object_shape) * np.dtype(self.object.dtype).itemsize

    @property
    def extent(self) -> tuple[int, int] | None:
        """A texture's width and height. Its pixels are those of `object_shape`, in order."""
        if self.object.kind != "texture" or self.object.layout == "bhwc" or self.max_image is None:
            return None
        return image_extent(self.bhwc, self.object.layout, self.max_image)

    @property
    def is_dense(self) -> bool:
        """Whether the object has the very bytes that the kernels use."""
        return self.object.layout == "bhwc" and self.object.dtype == self.dtype

    def places(self) -> tuple[Place, Place]:
        """Where the caller has the elements, and where the kernels do."""
        layout, dtype = self.object.layout, self.object.dtype
        inner = dense(self.bhwc, self.dtype, self.quantization)
        if layout == "bhwc":
            return dense(self.bhwc, dtype, self.quantization), inner
        return sliced(self.bhwc, layout, dtype, self.quantization, self.extent), inner
