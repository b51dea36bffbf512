"""The ways in which the `cl` backend holds inputs and outputs: one class for each kind of `io`."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np

from ..cl.builder import ClBuilder
from ..cl.environment import context_of
from ..cl.inference import ClInference
from ..cl.objects import ObjectDef, TensorDef
from ..model.graph import Array
from ..poison import poison_for
from ..tensor import Tensor
from .base import Operand


class HostIo:
    def __init__(self, builder: ClBuilder, stack: ExitStack) -> None:
        executor = stack.enter_context(builder.executor())
        self.infer, self.poison = executor.infer, executor.poison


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
    """Runs on the OpenCL buffers or SSBOs of Tensors, and gives each run's results Tensors of their own.

    If their context is `private` to the runner, results move to the host when the runner closes.
    """

    def __init__(self, builder: ClBuilder, stack: ExitStack, kind: str, private: bool) -> None:
        self._inference, self._private = _tied(builder, stack, kind), private
        self._environment, self._gl = builder.environment, builder.gl if kind == "ssbo" else None
        self._staging = [stack.enter_context(self._tensor(tensor)) for tensor in self._inference.inputs]
        self._next: list[Tensor] = []  # poisoned already
        self._given: weakref.WeakSet[Tensor] = weakref.WeakSet()
        stack.callback(self._release)

    def infer(self, arrays: Sequence[Array]) -> list[Array]:
        with ExitStack() as stack:
            return [stack.enter_context(result).numpy() for result in self.run(arrays)]

    def run(self, operands: Sequence[Operand]) -> list[Tensor]:
        inference, views = self._inference, dict[int, Any]()
        results, self._next = self._next or [self._tensor(tensor) for tensor in inference.outputs], []
        sources = [
            self._reachable(operand, staging)
            for operand, staging in zip(operands, self._staging, strict=True)
        ]
        with ExitStack() as stack:
            for index, source in enumerate(sources):
                if id(source) not in views:  # a tensor gives one view at a time, and may be passed twice
                    views[id(source)] = self._open(stack, source, False)
                inference.set_input(index, views[id(source)])
            for index, result in enumerate(results):
                inference.set_output(index, self._open(stack, result, True))
            inference.run()
        if self._private:
            self._given.update(results)
        return results

    def poison(self) -> None:
        self._inference.executor.poison()
        self._next = [self._tensor(tensor) for tensor in self._inference.outputs]
        for result, tensor in zip(self._next, self._inference.outputs, strict=True):
            with result.cpu_write() as array:
                array[...] = _poisoned(tensor)
            with ExitStack() as stack:
                self._open(stack, result, False)

    def _tensor(self, like: TensorDef) -> Tensor:
        gl = self._gl or self._environment.gl
        cl = None if self._gl else self._environment
        return Tensor(like.dtype, like.shape, gl=gl, cl=cl, quantization=like.quantization)

    def _reachable(self, operand: Operand, staging: Tensor) -> Tensor:
        """The operand if it can live in our context, else a copy. A private one would close under it."""
        if isinstance(operand, Tensor):
            if self._gl is not None:
                if operand.gl.shares_with(self._gl) if operand.gl else not self._private:
                    return operand
            elif operand.cl is None:
                if not self._private:
                    return operand
            elif context_of(operand.cl) == self._environment.context.raw:
                return operand
        with staging.cpu_write() as array:
            array[...] = np.asarray(operand)
        return staging

    def _open(self, stack: ExitStack, tensor: Tensor, write: bool) -> Any:
        view: AbstractContextManager[Any]
        if self._gl is None:
            view = tensor.cl_write(self._environment) if write else tensor.cl_read(self._environment)
            return stack.enter_context(view)
        view = tensor.ssbo_write(self._gl) if write else tensor.ssbo_read(self._gl)
        return stack.enter_context(view).buffer

    def _release(self) -> None:
        for tensor in self._next:
            tensor.close()
        for tensor in list(self._given):
            if not tensor.closed:
                tensor.detach()
