import os

import numpy as np

from liteprobe.lowlevel import SsboRunner, Tensor, open_runner
from liteprobe.lowlevel.gl import (
    Buffer,
    EglFence,
    Fence,
    GlContext,
    NativeFence,
    Program,
    SharedBuffer,
    Texture,
)
from liteprobe.lowlevel.runners.gl import GlRunner
from liteprobe.lowlevel.runners.gl_delegated import DelegatedModel
from liteprobe.lowlevel.tflite.delegates import GlDelegate
from tests import models
from tests.leaks.registry import leak_case
from tests.lowlevel.gl.support import COPY_WORDS

ONES = np.ones(models.SHAPE, np.float32)


@leak_case(GlContext, Buffer, SharedBuffer, Texture, Program, Fence, EglFence)
def objects(stack):
    gl = stack.enter_context(GlContext())
    for kind, *arguments in (
        (Buffer, 8),
        (SharedBuffer, 8),
        (Texture, 2, 2),
        (Program, COPY_WORDS),
        (Fence,),
        (EglFence,),
    ):
        stack.enter_context(kind(gl, *arguments))


@leak_case(GlContext)
def shared_and_threadless_contexts(stack):
    first = stack.enter_context(GlContext(threaded=False))
    stack.enter_context(GlContext(share=first)).finish()


@leak_case(NativeFence)
def native_fence(stack):
    descriptor = os.eventfd(1)
    stack.enter_context(NativeFence(descriptor)).wait()
    os.close(descriptor)


@leak_case(Buffer, SharedBuffer, Texture)
def tensor(stack):
    made = stack.enter_context(Tensor.wrap(ONES, gl=stack.enter_context(GlContext())))
    for view in (made.ssbo_read, made.texture_read, made.shared_read):
        with view():
            pass


@leak_case(GlRunner, DelegatedModel, GlDelegate)
def runner_with_its_own_context(stack):
    stack.enter_context(open_runner(models.add(), "gl:io=ssbo")).run([ONES, ONES])


@leak_case(GlRunner)
def runner_on_a_given_context(stack):
    stack.enter_context(open_runner(models.add(), "gl", gl=stack.enter_context(GlContext()))).run(
        [ONES, ONES]
    )


@leak_case(SsboRunner)
def ssbo_runner(stack):
    gl = stack.enter_context(GlContext())
    runner = stack.enter_context(SsboRunner(models.add(), gl=gl))
    source, target = (stack.enter_context(Buffer(gl, ONES.nbytes)) for _ in range(2))
    runner.bind_input(0, source)
    runner.bind_input(1, source.name)
    runner.bind_output(0, target)
    runner.build()
    runner.invoke()
