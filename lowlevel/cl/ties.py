"""Ties a caller's object to the dense buffer that the kernels use."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..errors import MisuseError, UnsupportedError, UsageError
from ..gl.buffer import Buffer, check_shared
from ..gl.context import GlContext
from ..handle import Handle
from ..sizes import misfit
from . import interop
from .compiler.build import compile_copy
from .environment import ClEnvironment
from .executor import ClExecutor, grid
from .memory import ClBuffer, ClImage, ClMemory
from .objects import TensorDef
from .options import ClOptions, choose_target


@dataclass(frozen=True)
class TieSite:
    """The port that a tie serves."""

    environment: ClEnvironment
    executor: ClExecutor
    port: int
    gl: GlContext | None
    cache_dir: Path | None
    notes: list[str]

    @property
    def is_input(self) -> bool:
        return self.port < len(self.executor.plan.inputs)


def choose_tie(tensor: TensorDef, environment: ClEnvironment, gl: GlContext | None) -> type[Tie]:
    """The cheapest tie for a definition. Raises `UnsupportedError` with the reason if there is none."""
    kind, layout, dtype = tensor.object.kind, tensor.object.layout, tensor.object.dtype
    problem = ""
    if dtype not in ("float32", "float16", tensor.dtype):
        problem = f"it is {tensor.dtype}, which converts only to float32 and float16"
    elif "float" not in tensor.dtype and tensor.quantization is None and not tensor.is_dense:
        problem = "plain integers and booleans are held only as they are, in bhwc"
    elif kind == "ssbo" and gl is None:
        problem = "an SSBO needs an environment that was made with gl=..."
    elif kind == "texture" and layout == "bhwc":
        problem = "a texture needs a 4-channel layout"
    elif kind == "texture" and dtype not in environment.context.image_types:
        problem = f"the device has no RGBA images of {dtype}"
    elif kind == "texture" and tensor.extent is None:
        problem = "it is larger than the device's largest image"
    if problem:
        raise UnsupportedError(f"{tensor.name!r} can't be a {dtype} {kind} in {layout}: {problem}")
    if kind in ("buffer", "texture"):
        return NoTie if tensor.is_dense else ConvertingTie
    if kind == "ssbo" and gl is not None and interop.can_share(environment, gl):
        return SharedGlTie
    return CopyingTie if tensor.is_dense else TwoStepTie


class Tie:
    """Copies towards the kernels for an input, and away from them for an output."""

    name: ClassVar[str]
    shared: interop.Shared | None = None  # GL memory, which must be acquired around `copy`

    def __init__(self, site: TieSite, tensor: TensorDef) -> None:
        self.site, self.tensor, self.queue = site, tensor, site.environment.queue
        self.title = f"{'input' if site.is_input else 'output'} {tensor.name!r}"
        self.given: Any = None  # as the caller knows it
        self.held: Any = None  # our own reference, so that the caller can't free it under the kernels
        self.prepare()
        if not tensor.object.user_provided:
            self.hold(self.allocate())

    def prepare(self) -> None:
        """Makes what the tie needs besides the object."""

    def attach(self) -> None:
        """Starts using `held`."""

    def copy(self) -> None:
        raise NotImplementedError

    def set(self, given: Any, stated: int | None) -> None:
        if not self.tensor.object.user_provided:
            raise MisuseError(
                f"the runner owns the object of {self.title}: define it with user_provided=True"
            )
        self.hold(given, stated)

    def check(self) -> None:
        if self.held is None:
            raise MisuseError(f"{self.title} is user-provided, and no object has been set for it")
        if isinstance(self.held, Handle):
            self.held.check_open()

    def close(self) -> None:
        if self.shared is not None:
            self.shared.memory.close()
        if isinstance(self.held, Handle) and self.held is not self.given:
            self.held.close()

    def hold(self, given: Any, stated: int | None = None) -> None:
        held = self.checked(given, stated)
        self.close()
        self.given, self.held = given, held
        self.attach()

    def allocate(self) -> Any:
        tensor, own = self.tensor, self.site.executor.own
        zeros = np.zeros(tensor.object_shape, tensor.object.dtype)
        if tensor.object.kind == "buffer":
            return own(ClBuffer(self.queue.context, zeros))
        if tensor.extent:
            return own(ClImage(self.queue.context, *tensor.extent, tensor.object.dtype))
        if tensor.object.kind == "ssbo" and self.site.gl is not None:
            return own(Buffer(self.site.gl, tensor.nbytes))
        return zeros

    def checked(self, given: Any, stated: int | None) -> Any:
        tensor, context = self.tensor, self.queue.context
        kind, dtype = tensor.object.kind, tensor.object.dtype
        if kind == "cpu":
            if not (isinstance(given, np.ndarray) and (given.dtype, given.nbytes) == (dtype, tensor.nbytes)):
                raise UsageError(f"{self.title} needs a {dtype} array of shape {list(tensor.object_shape)}")
            if not (self.site.is_input or (given.flags.c_contiguous and given.flags.writeable)):
                raise UsageError(f"the array of {self.title} must be contiguous and writable")
            return given
        held: Any
        if kind == "ssbo" and self.site.gl is not None:
            held = given if isinstance(given, Buffer) else Buffer.wrap(self.site.gl, given)
            held.check_open()
            check_shared(self.site.gl, held.gl, "the SSBO")
        else:
            held = (ClImage if kind == "texture" else ClBuffer).adopt(context, given)
        if problem := self._unfit(held, stated):
            if held is not given:
                held.close()
            raise UsageError(f"{self.title} needs {problem}")
        return held

    def _unfit(self, held: Any, stated: int | None) -> str:
        tensor = self.tensor
        if isinstance(held, ClImage) and tensor.extent:
            if ((held.width, held.height), held.dtype) != (tensor.extent, tensor.object.dtype):
                wanted = f"{tensor.object.dtype} image of {tensor.extent[0]}×{tensor.extent[1]}"
                return f"a {wanted}, not a {held.dtype} one of {held.width}×{held.height}"
        elif advice := misfit(held.nbytes, tensor.nbytes, stated):
            return f"{tensor.nbytes:,} bytes, and the buffer has {held.nbytes:,}: {advice}"
        if isinstance(held, ClMemory):
            # Untied, an output's memory is also what later ops read the tensor from.
            if not held.readable and (self.site.is_input or isinstance(self, NoTie)):
                return "memory that kernels can read"
            if not (held.writable or self.site.is_input):
                return "memory that kernels can write"
        return ""

    @property
    def inner(self) -> ClBuffer:
        return self.site.executor.ports[self.site.port]


class NoTie(Tie):
    """The kernels work on the object itself."""

    name = "none"

    def allocate(self) -> ClBuffer:
        return self.site.executor.own(ClBuffer.adopt(self.queue.context, self.inner))

    def attach(self) -> None:
        self.site.executor.bind(self.site.port, self.held)

    def copy(self) -> None:
        pass


class ConvertingTie(Tie):
    """One kernel converts between an OpenCL object's layout and type and the dense buffer."""

    name = "one-step"

    def prepare(self) -> None:
        site, programs = self.site, self.site.environment.programs
        outer, inner = self.tensor.places()
        target, _ = choose_target(self.queue.context.device, ClOptions())
        source, self.launch = compile_copy(*((outer, inner) if site.is_input else (inner, outer)), target)
        program, entry = programs.get(source, site.cache_dir, site.notes)
        self.kernel = site.executor.own(program.kernel(self.launch.kernel))
        self.group = min(self.launch.group, self.kernel.max_work_group)
        self.unsaved = entry if site.cache_dir else None

    def convert(self, memory: ClMemory) -> None:
        self.kernel.set_arguments(*((memory, self.inner) if self.site.is_input else (self.inner, memory)))
        self.queue.launch(self.kernel, *grid(self.launch, self.group))
        if self.unsaved:
            self.queue.finish()
            self.site.environment.programs.save(self.unsaved, self.site.cache_dir, self.site.notes)
            self.unsaved = None

    def copy(self) -> None:
        self.convert(self.held)


class CopyingTie(Tie):
    """One copy of CPU memory or of a mapped SSBO, which has the right bytes already."""

    name = "one-step"

    def copy(self) -> None:
        _copy_outside(self, self.inner)


class TwoStepTie(ConvertingTie):
    """CPU memory or a mapped SSBO is copied to an OpenCL buffer, which a kernel converts."""

    name = "two-step"

    def prepare(self) -> None:
        super().prepare()
        self.between = self.site.executor.own(ClBuffer(self.queue.context, self.tensor.nbytes))

    def copy(self) -> None:
        if self.site.is_input:
            _copy_outside(self, self.between)
        self.convert(self.between)
        if not self.site.is_input:
            _copy_outside(self, self.between)


class SharedGlTie(ConvertingTie):
    """An SSBO that OpenCL holds as one of its own buffers."""

    name = "gl-shared"

    def attach(self) -> None:
        self.shared = interop.share(self.site.environment, self.held, not self.site.is_input)

    def copy(self) -> None:
        assert self.shared is not None
        self.convert(self.shared.memory)


def _copy_outside(tie: Tie, buffer: ClBuffer) -> None:
    """Between `buffer` and a tie's object that is not OpenCL's."""
    if isinstance(tie.held, np.ndarray):
        (tie.queue.write if tie.site.is_input else tie.queue.read)(buffer, tie.held)
    elif tie.site.is_input:
        interop.copy_from_gl(tie.queue, tie.held, buffer, tie.tensor.nbytes)
    else:
        interop.copy_to_gl(tie.queue, buffer, tie.held, tie.tensor.nbytes)
