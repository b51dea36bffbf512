"""`cl`: our own OpenCL runner."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from ..cl.builder import ClBuilder
from ..cl.context import lasting_context
from ..cl.device import choose_device
from ..cl.environment import ClEnvironment, adopt_environment
from ..cl.options import PRECISIONS, STORAGES, USAGES, ClOptions
from ..errors import UsageError
from ..gl.context import GlContext
from ..model.graph import Array
from ..tensor import Tensor
from .base import Operand, Operands, Runner, RunnerInfo, _on_host
from .cl_io import BufferIo, HostIo, ResidentIo, SsboIo, TextureIo
from .machine import HERE, Machine
from .spec import Key, Spec, choice


class ClRunner(Runner):
    """`cl` may be a `ClEnvironment`, or a pyopencl queue or context."""

    on_device = True
    keys = {
        "precision": choice(*PRECISIONS),
        "io": choice("host", "buffer", "texture", "ssbo"),
        "storage": Key(choice(*STORAGES).parse),
        "usage": Key(choice(*USAGES).parse, "sustained"),
        "cache_dir": Key(),
        "device": Key(),
    }

    @classmethod
    def describe(cls, spec: Spec, machine: Machine = HERE) -> str:
        return str(machine.cl_device(spec["device"]))

    @property
    def launches(self) -> int:
        """How many kernels the model takes a run, without any that convert inputs and outputs."""
        return len(self._builder.plan.launches)

    def profile(self, inputs: Operands) -> list[tuple[str, float]]:
        """Each launch's fused ops and shape, and its milliseconds on the device."""
        with self._turn:
            arrays = _on_host(self._scatter(inputs))
            with self._builder.executor() as executor:
                executor.infer(arrays)
                return executor.profile()

    def _build(self, stack: ExitStack) -> RunnerInfo:
        spec, gl = self.spec, self.gl
        if spec["io"] == "ssbo" and gl is None:
            gl = getattr(self.cl, "gl", None) or stack.enter_context(GlContext())
        if self.cl is None and spec["io"] == "ssbo":
            environment = stack.enter_context(ClEnvironment(spec["device"], gl=gl))
        elif self.cl is None:
            device = choose_device(spec["device"])
            environment = stack.enter_context(ClEnvironment(device, context=lasting_context(device)))
        elif isinstance(self.cl, ClEnvironment):
            environment = self.cl
        else:
            environment = stack.enter_context(adopt_environment(self.cl))
        if spec["device"] and choose_device(spec["device"]).raw != environment.device.raw:
            raise UsageError(
                f"device={spec['device']} is not that of the given environment, {environment.device}"
            )
        cache_dir = HERE.cache_folder(spec["cache_dir"])
        builder = ClBuilder(environment, self.model, options_of(spec), cache_dir=cache_dir)
        builder.gl = gl
        self._builder = builder
        self._io: HostIo | TextureIo | ResidentIo
        if spec["io"] == "host":
            self._io = HostIo(builder, stack)
        elif spec["io"] == "texture":
            self._io = TextureIo(builder, stack)
        elif spec["io"] == "buffer":
            self._io = BufferIo(builder, stack, private=environment is not self.cl)
        else:
            assert gl is not None
            self._io = SsboIo(builder, stack, gl, private=self.gl is None)
        device, notes = environment.device, (*environment.notes, *builder.notes)
        info = RunnerInfo.whole(str(device), builder.precision, self.model, notes, device.software)
        return replace(info, toward_zero=device.toward_zero)

    def _infer(self, arrays: list[Array]) -> list[Array]:
        return self._io.infer(arrays)

    def _run(self, operands: list[Operand]) -> list[Tensor]:
        return self._io.run(operands) if isinstance(self._io, ResidentIo) else super()._run(operands)

    def _poison(self) -> None:
        self._io.poison()

    def _reset(self) -> None:
        if self._accepted is None:  # the last build failed
            super()._reset()
        else:
            self._io.reset()


def options_of(spec: Spec) -> ClOptions:
    return ClOptions(usage=spec["usage"], precision=spec["precision"], storage=spec["storage"])
