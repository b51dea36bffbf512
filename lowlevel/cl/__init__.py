"""Our OpenCL runner: environment, builder, tied objects, caches and kernels. See docs/python.md."""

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
