"""What the compiler is told of a device, and the plain data that it produces."""

from __future__ import annotations

from dataclasses import dataclass

from ...model.graph import Quantization, Shape


@dataclass(frozen=True)
class DeviceTraits:
    """The limits and choices that generated code depends on."""

    serial: bool  # a CPU: one work item loops over much work, with wide vectors
    compute_units: int
    vector_width: int
    max_work_group: int
    local_memory: int
    precision: str = "fp32"
    side_by_side: bool = False  # fewer launches, at the price of larger kernels to compile
    max_image: tuple[int, int] | None = None  # set when intermediate tensors are to be images
    ptx: bool = False  # whether kernels may use nvidia.cl
    shares_memory: bool = True  # among tensors. An overrun then doesn't show

    @property
    def tensor_cores(self) -> bool:
        """They multiply halves."""
        return self.ptx and self.precision != "fp32"


@dataclass(frozen=True)
class Port:
    """A model's input or output. On the device it is a dense buffer of the model's own type."""

    name: str
    shape: Shape
    dtype: str
    quantization: Quantization | None


@dataclass(frozen=True)
class Scratch:
    """Memory for intermediate tensors: a buffer, or an image if it has an extent."""

    nbytes: int
    extent: tuple[int, int] | None = None
    dtype: str = "float32"
    initial: bytes | None = None  # before the first run, if it carries a model's state from run to run


@dataclass(frozen=True)
class Launch:
    """One enqueue. The kernel takes `memory`, then `constants` if there are any."""

    label: str
    kernel: str
    memory: tuple[int, ...]  # positions among the plan's inputs, then outputs, then scratch
    constants: bytes
    items: int
    group: int
    tunable: bool  # whether any other work-group size gives the same result


@dataclass(frozen=True)
class Plan:
    source: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    scratch: tuple[Scratch, ...]
    launches: tuple[Launch, ...]
