"""The ways in which the `cl` backend holds inputs and outputs: one class for each kind of `io`."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..cl.builder import ClBuilder
from ..cl.environment import context_of
from ..cl.executor import ClExecutor
from ..cl.inference import ClInference
from ..cl.memory import ClBuffer
from ..cl.objects import ObjectDef, TensorDef
from ..gl import GlContext
from ..model.graph import Array
from ..poison import poison_for
from ..tensor import Tensor
from ..tensor.cl_storage import ClBufferPool
from .base import Operand


class HostIo:
    def __init__(self, builder: ClBuilder, stack: ExitStack) -> None:
        executor = stack.enter_context(builder.executor())
        self.infer, self.poison, self.reset = executor.infer, executor.poison, executor.reset


def _tied(builder: ClBuilder, stack: ExitStack, kind: str) -> ClInference:
    for tensors, define in ((builder.inputs, builder.define_input), (builder.outputs, builder.define_output)):
        for index, tensor in enumerate(tensors):
            if kind == "texture":
                define(index, ObjectDef(kind, "hwdc4", "float32"))
            else:
                define(index, ObjectDef(kind, "bhwc", tensor.dtype, user_provided=True))
    return stack.enter_context(builder.build())


class TextureIo:
    """Arrays go in and out through RGBA images of real numbers, to test images and converters."""

    def __init__(self, builder: ClBuilder, stack: ExitStack) -> None:
        self._inference, self._queue = _tied(builder, stack, "texture"), builder.environment.queue
        self.reset = self._inference.executor.reset

    def infer(self, arrays: Sequence[Array]) -> list[Array]:
        inference, results = self._inference, []
        for index, (tensor, array) in enumerate(zip(inference.inputs, arrays, strict=True)):
            self._write(inference.get_input(index), tensor, array)
        inference.run()
        for index, tensor in enumerate(inference.outputs):
            image = inference.get_output(index)
            pixels = self._queue.read(image, np.empty(image.nbytes // 4, np.float32))
            real, grid = _channels(pixels, tensor).reshape(tensor.shape), tensor.quantization
            results.append(grid.quantize(real, tensor.dtype) if grid else real.astype(tensor.dtype))
        return results

    def poison(self) -> None:
        self._inference.executor.poison()
        for index, tensor in enumerate(self._inference.outputs):
            self._write(self._inference.get_output(index), tensor, _poisoned(tensor))

    def _write(self, image: Any, tensor: TensorDef, array: Array) -> None:
        pixels = np.zeros(image.nbytes // 4, np.float32)
        real = tensor.quantization.dequantize(array) if tensor.quantization else array
        _channels(pixels, tensor)[...] = np.reshape(real, (-1, tensor.bhwc[3]))
        self._queue.write(image, pixels)


def _channels(pixels: Array, tensor: TensorDef) -> Array:
    """The real channels within an image's floats, with a row for each position."""
    positions = math.prod(tensor.bhwc[:3])
    return pixels[: math.prod(tensor.object_shape)].reshape(positions, -1)[:, : tensor.bhwc[3]]


def _poisoned(tensor: TensorDef) -> Array:
    return np.full(tensor.shape, poison_for(tensor.dtype))


class ResidentIo:
    """Runs on Tensors that stay on the device, and gives each run's results Tensors of their own.

    If their context is `private` to the runner, results move to the host when the runner closes.
    """

    def __init__(self, builder: ClBuilder, stack: ExitStack, executor: ClExecutor, private: bool) -> None:
        self._executor, self._private, self._outputs = executor, private, builder.outputs
        self.reset = executor.reset
        self._staging = [stack.enter_context(self._tensor(tensor)) for tensor in builder.inputs]
        self._next: list[Tensor] = []  # poisoned already
        self._given: weakref.WeakSet[Tensor] = weakref.WeakSet()
        stack.callback(self._release)

    def infer(self, arrays: Sequence[Array]) -> list[Array]:
        with ExitStack() as stack:
            return [stack.enter_context(result).numpy() for result in self.run(arrays)]

    def run(self, operands: Sequence[Operand]) -> list[Tensor]:
        poisoned, self._next = self._next, []
        results = self._run(list(map(self._reachable, operands, self._staging)), poisoned)
        if self._private:
            self._given.update(results)
        return results

    def poison(self) -> None:
        self._executor.poison()
        self._next = [self._poisoned_result(position) for position in range(len(self._outputs))]

    def _tensor(self, like: TensorDef) -> Tensor:
        raise NotImplementedError

    def _can_use(self, operand: Tensor) -> bool:
        """Whether it can live in our context. A private one would close under it."""
        raise NotImplementedError

    def _poisoned_result(self, position: int) -> Tensor:
        raise NotImplementedError

    def _run(self, sources: list[Tensor], poisoned: list[Tensor]) -> list[Tensor]:
        """The results are the `poisoned` ones, if there are any."""
        raise NotImplementedError

    def _reachable(self, operand: Operand, staging: Tensor) -> Tensor:
        if isinstance(operand, Tensor) and self._can_use(operand):
            return operand
        with staging.cpu_write(discard=True) as array:
            array[...] = np.asarray(operand)
        return staging

    def _release(self) -> None:
        for tensor in self._next:
            tensor.close()
        for tensor in list(self._given):
            if not tensor.closed:
                tensor.detach()


class BufferIo(ResidentIo):
    """The kernels work on the Tensors' own buffers. A steady loop allocates nothing and sets no argument."""

    def __init__(self, builder: ClBuilder, stack: ExitStack, private: bool) -> None:
        self._environment = builder.environment
        executor = stack.enter_context(builder.executor())
        self._pools = [ClBufferPool(self._environment, tensor.nbytes) for tensor in builder.outputs]
        for pool in self._pools:
            stack.callback(pool.close)
        super().__init__(builder, stack, executor, private)
        self._dtypes = [np.dtype(tensor.dtype) for tensor in self._outputs]

    def _tensor(self, like: TensorDef) -> Tensor:
        environment = self._environment
        return Tensor(
            like.dtype, like.shape, gl=environment.gl, cl=environment, quantization=like.quantization
        )

    def _can_use(self, operand: Tensor) -> bool:
        if operand.cl is None:
            return not self._private
        return operand.cl is self._environment or context_of(operand.cl) == self._environment.context.raw

    def _result(self, position: int) -> tuple[Tensor, ClBuffer]:
        environment, like, storage = self._environment, self._outputs[position], self._pools[position].take()
        tensor = Tensor.from_storage(
            self._dtypes[position], like.shape, storage, gl=environment.gl, cl=environment
        )
        tensor.quantization = like.quantization
        return tensor, storage.buffer

    def _poisoned_result(self, position: int) -> Tensor:
        tensor, buffer = self._result(position)
        self._environment.queue.write(buffer, _poisoned(self._outputs[position]))
        return tensor

    def _run(self, sources: list[Tensor], poisoned: list[Tensor]) -> list[Tensor]:
        executor, environment, results = self._executor, self._environment, list(poisoned)
        buffers: dict[int, ClBuffer] = {}
        with executor.turn, ExitStack() as stack:
            executor.check_open()
            for port, tensor in enumerate((*sources, *poisoned)):
                if id(tensor) not in buffers:  # a tensor gives one view at a time, and may be passed twice
                    buffers[id(tensor)] = stack.enter_context(tensor.own_cl_buffer(environment))
                executor.bind(port, buffers[id(tensor)])
            for position in range(len(poisoned), len(self._outputs)):
                result, buffer = self._result(position)
                results.append(result)
                executor.bind(len(sources) + position, buffer)
            executor.enqueue()
            environment.queue.flush()
        return results


class SsboIo(ResidentIo):
    def __init__(self, builder: ClBuilder, stack: ExitStack, gl: GlContext, private: bool) -> None:
        self._inference, self._gl = _tied(builder, stack, "ssbo"), gl
        super().__init__(builder, stack, self._inference.executor, private)

    def _tensor(self, like: TensorDef) -> Tensor:
        return Tensor(like.dtype, like.shape, gl=self._gl, quantization=like.quantization)

    def _can_use(self, operand: Tensor) -> bool:
        return operand.gl.shares_with(self._gl) if operand.gl else not self._private

    def _poisoned_result(self, position: int) -> Tensor:
        result = self._tensor(self._outputs[position])
        with result.cpu_write() as array:
            array[...] = _poisoned(self._outputs[position])
        with result.ssbo_read(self._gl):  # which uploads it
            return result

    def _run(self, sources: list[Tensor], poisoned: list[Tensor]) -> list[Tensor]:
        inference, buffers = self._inference, dict[int, Any]()
        results = poisoned or [self._tensor(tensor) for tensor in self._outputs]
        with ExitStack() as stack:
            for index, source in enumerate(sources):
                if id(source) not in buffers:
                    buffers[id(source)] = stack.enter_context(source.ssbo_read(self._gl)).buffer
                inference.set_input(index, buffers[id(source)], nbytes=source.nbytes)
            for index, result in enumerate(results):
                inference.set_output(index, stack.enter_context(result.ssbo_write(self._gl)).buffer)
            inference.run()
        return results
