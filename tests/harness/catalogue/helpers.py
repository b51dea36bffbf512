from liteprobe.harness.cases import Draft, finished
from liteprobe.lowlevel.model import Value

IMAGE = (1, 4, 4, 4)


def made(build, shape=IMAGE):
    d = Draft(0)
    result = build(d, d.input(shape))
    return finished(d, *(result if isinstance(result, list) else d.results(result)))


def reshaped_at_run_time(d, x):
    size = d.input((3,), (0, 1), "int32")
    return d.op("ABS", d.op("RESHAPE", d.op("NEG", x), size, outputs=[Value("rows", (1, 16, 4))]))
