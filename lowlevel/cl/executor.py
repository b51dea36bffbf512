"""A plan on a device: its memory, its kernels with their arguments set, and the loop that enqueues them."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p
from functools import partial
from typing import Any

import numpy as np

from ..errors import UsageError
from ..handle import Handle
from ..model.graph import Array
from ..poison import poison_for
from ..sizes import round_up
from .calls import ClError
from .compiler.plan import Launch, Plan, Port, Scratch
from .environment import ClEnvironment
from .memory import ClBuffer, ClImage, ClMemory
from .parts import ClParts
from .program import ClKernel
from .queue import NO_EVENTS, ClPinnedMemory, ClQueue


def grid(launch: Launch, group: int) -> tuple[list[int], list[int]]:
    """The global and local size of a launch with the given work group."""
    return [round_up(launch.items, group)], [group]


def drain(turn: threading.RLock, queue: ClQueue) -> None:
    """Another thread may close the environment during a run, whose memory must outlive it."""
    # With a limit, since that run may be waiting for the very GL thread that is closing.
    if turn.acquire(timeout=30):
        turn.release()
    queue.finish()


class _PortMemory:
    """All inputs or all outputs in one buffer, so that one copy through pinned memory moves them."""

    def __init__(self, owner: ClExecutor, ports: Sequence[Port]) -> None:
        queue = owner.queue
        sizes = [math.prod(port.shape) * np.dtype(port.dtype).itemsize for port in ports]
        starts = [0]
        for size in sizes[:-1]:
            starts.append(starts[-1] + round_up(size, queue.context.device.alignment))
        spans = list(zip(starts, sizes, strict=False))
        total = sum(spans[-1]) if spans else 1
        self.whole = owner.own(ClBuffer(queue.context, np.zeros(total, np.uint8)))
        self.parts = [self.whole] if len(spans) == 1 else [owner.own(self.whole.region(*s)) for s in spans]
        self.pinned = owner.own(ClPinnedMemory(queue, total))
        self.arrays = [
            self.pinned.bytes[start : start + size].view(port.dtype).reshape(port.shape)
            for port, (start, size) in zip(ports, spans, strict=True)
        ]
        self._span = c_size_t(0), c_size_t(total), c_void_p(self.pinned.raw), *NO_EVENTS
        self._objects = c_void_p(queue.raw), c_void_p(self.whole.raw)

    def copy_arguments(self, blocking: bool) -> tuple[Any, ...]:
        return (*self._objects, int(blocking), *self._span)


class ClExecutor(Handle):
    """Runs a plan. Its owner holds `turn` around `bind` and `enqueue`; the rest take it themselves."""

    def __init__(self, environment: ClEnvironment, plan: Plan, program: ClParts) -> None:
        environment.check_open()
        self.plan, self.queue = plan, environment.queue
        self.turn = threading.RLock()
        super().__init__(self.queue, partial(drain, self.turn), (environment,))
        try:
            self._inputs, self._outputs = _PortMemory(self, plan.inputs), _PortMemory(self, plan.outputs)
            self.ports = [*self._inputs.parts, *self._outputs.parts]
            memory = [*self.ports, *(self.own(self._allocate(scratch)) for scratch in plan.scratch)]
            self._scratch = memory[len(self.ports) :]
            self._constants: dict[bytes, ClBuffer] = {}  # the turns of an unrolled loop share their weights
            self.kernels = [self._kernel(program, launch, memory) for launch in plan.launches]
            self.set_groups({})
            self.reset()
        except BaseException:
            self.close()
            raise
        self._bound = list(self.ports)
        self._arguments: list[list[tuple[ClKernel, int]]] = [[] for _ in self.ports]  # that each port is
        for launch, kernel in zip(plan.launches, self.kernels, strict=True):
            for index, number in enumerate(launch.memory):
                if number < len(self.ports):
                    self._arguments[number].append((kernel, index))
        self._upload, self._download = self._inputs.copy_arguments(False), self._outputs.copy_arguments(True)
        self._write, self._launch, self._read = (
            self.queue.api.unchecked(f"clEnqueue{name}")
            for name in ("WriteBuffer", "NDRangeKernel", "ReadBuffer")
        )

    def set_groups(self, tuned: dict[str, int]) -> None:
        """Prepares the enqueues, with these work-group sizes for the kernels that are named."""
        self.groups: list[int] = []
        self._enqueues: list[tuple[Any, ...]] = []
        queue = c_void_p(self.queue.raw)
        for launch, kernel in zip(self.plan.launches, self.kernels, strict=True):
            group = launch.group
            if launch.tunable:
                group = min(tuned.get(launch.kernel, group), kernel.max_work_group)
            sizes = (byref(c_size_t(size)) for (size,) in grid(launch, group))
            self.groups.append(group)
            self._enqueues.append((queue, c_void_p(kernel.raw), 1, None, *sizes, *NO_EVENTS))

    def reset(self) -> None:
        """Gives a model with state its first state."""
        with self.turn:
            self.check_open()
            for scratch, memory in zip(self.plan.scratch, self._scratch, strict=True):
                if scratch.initial is not None:
                    self.queue.write(memory, np.frombuffer(scratch.initial, np.uint8))

    def bind(self, port: int, buffer: ClBuffer) -> None:
        """Has the kernels use `buffer` for a port, counting inputs and then outputs."""
        if self._bound[port] is buffer:
            return
        for kernel, index in self._arguments[port]:
            kernel.set_argument(index, buffer)
        self._bound[port] = buffer

    def check_bindings(self) -> None:
        memory, inputs = [buffer.raw for buffer in self._bound], len(self.plan.inputs)
        if any(memory.count(raw) > 1 for raw in memory[inputs:]):
            raise UsageError(
                "an output's buffer is also another input or output: give it a buffer of its own"
            )

    def enqueue(self) -> None:
        launch = self._launch
        for arguments in self._enqueues:
            if status := launch(*arguments):
                label = self.plan.launches[self._enqueues.index(arguments)].label
                raise ClError("clEnqueueNDRangeKernel", status, label)

    def infer(self, arrays: Sequence[Array]) -> list[Array]:
        """Host to host, with one upload and one read-back. No port may be bound elsewhere."""
        with self.turn:
            self.check_open()
            for staged, array in zip(self._inputs.arrays, arrays, strict=True):
                staged[...] = array
            if status := self._write(*self._upload):
                raise ClError("clEnqueueWriteBuffer", status)
            self.enqueue()
            if status := self._read(*self._download):
                raise ClError("clEnqueueReadBuffer", status)
            return [staged.copy() for staged in self._outputs.arrays]

    def poison(self) -> None:
        with self.turn:
            self.check_open()
            for staged, buffer in zip(self._outputs.arrays, self._outputs.parts, strict=True):
                staged[...] = poison_for(staged.dtype)
                self.queue.write(buffer, staged)

    def profile(self, repeats: int = 5) -> list[tuple[str, float]]:
        """Each launch's median milliseconds on the device, over whole runs on the present inputs."""
        steps, runs = list(zip(self.plan.launches, self.kernels, self.groups, strict=True)), []
        with self.turn, ClQueue(self.queue.context, profiling=True) as queue:
            self.queue.finish()
            for _ in range(repeats):
                events = [
                    queue.launch_with_event(kernel, *grid(step, group)) for step, kernel, group in steps
                ]
                queue.finish()
                runs.append([event.milliseconds for event in events])
        return [(step[0].label, float(ms)) for step, ms in zip(steps, np.median(runs, 0), strict=True)]

    def _allocate(self, scratch: Scratch) -> ClMemory:
        if scratch.extent:
            return ClImage(self.queue.context, *scratch.extent, scratch.dtype)
        return ClBuffer(self.queue.context, scratch.nbytes)

    def _kernel(self, program: ClParts, launch: Launch, memory: Sequence[ClMemory]) -> ClKernel:
        arguments = [memory[number] for number in launch.memory]
        if data := launch.constants:
            if data not in self._constants:
                self._constants[data] = self.own(ClBuffer(self.queue.context, np.frombuffer(data, np.uint8)))
            arguments.append(self._constants[data])
        kernel = self.own(program.kernel(launch.kernel))
        kernel.set_arguments(*arguments)
        return kernel
