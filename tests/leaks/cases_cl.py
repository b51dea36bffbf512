from liteprobe.lowlevel.cl import ClBuffer, ClBuilder, ClEnvironment, ClImage, ClInference, ObjectDef
from liteprobe.lowlevel.cl.context import ClContext, ClEvent
from liteprobe.lowlevel.cl.executor import ClExecutor
from liteprobe.lowlevel.cl.program import ClKernel, ClProgram
from liteprobe.lowlevel.cl.queue import ClPinnedMemory, ClQueue
from liteprobe.lowlevel.runners.cl import ClRunner
from liteprobe.lowlevel.runners.registry import open_runner
from tests.leaks.registry import leak_case
from tests.lowlevel.cl.support import counting, doubling


@leak_case(ClContext, ClQueue, ClBuffer, ClImage, ClEvent, ClPinnedMemory)
def cl_objects(stack):
    context = stack.enter_context(ClContext())
    queue = stack.enter_context(ClQueue(context))
    for handle in (ClBuffer(context, 64), ClImage(context, 2, 2), queue.marker(), ClPinnedMemory(queue, 64)):
        stack.enter_context(handle)


@leak_case(ClEnvironment, ClInference, ClExecutor, ClProgram, ClKernel)
def cl_inference(stack):
    builder = ClBuilder(stack.enter_context(ClEnvironment()), doubling())
    builder.define_input(0, ObjectDef("cpu", "hwdc4"))
    stack.enter_context(builder.build()).run()


@leak_case(ClRunner)
def cl_runner(stack):
    for io in ("host", "buffer", "texture", "ssbo"):
        runner = stack.enter_context(open_runner(doubling(), f"cl:io={io}"))
        runner.poison()
        runner.run([counting()])
