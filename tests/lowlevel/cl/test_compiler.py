"""What is fused, shared and reused. No driver is needed, and test_ops.py checks the numbers."""

import re
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.lowlevel.cl.compiler.build import compile_graph
from liteprobe.lowlevel.cl.compiler.plan import DeviceTraits
from liteprobe.lowlevel.cl.compiler.rules import RULES
from liteprobe.lowlevel.cl.compiler.tiling import tilings
from liteprobe.lowlevel.errors import UnsupportedError
from liteprobe.lowlevel.model import GraphBuilder, Model, Value
from liteprobe.lowlevel.model.flatten import flatten

GPU = DeviceTraits(serial=False, compute_units=16, vector_width=1, max_work_group=256, local_memory=32768)


def conv(b, x, count, size=1, **options):
    return b.op("CONV_2D", x, np.ones((count, size, size, b.values[x].shape[3])), np.ones(count), **options)


def depthwise(b, x, **options):
    count = b.values[x].shape[3]
    return b.op("DEPTHWISE_CONV_2D", x, np.ones((1, 3, 3, count)), np.ones(count), **options)


def plan_of(graph):
    return compile_graph(flatten([graph], None, RULES).graph, GPU)


def launches(b, *outputs):
    return [launch.label.split()[0] for launch in plan_of(b.graph(*outputs)).launches]


def test_a_whole_residual_block_is_one_launch():
    b = GraphBuilder()
    x = b.input((1, 16, 16, 6))
    halve = {"stride_h": 2, "stride_w": 2}
    padded = b.op("PAD", x, [[0, 0], [0, 1], [0, 1], [0, 0]])
    branch = conv(b, depthwise(b, padded, padding="VALID", **halve), 10)
    pooled = b.op("MAX_POOL_2D", x, filter_height=2, filter_width=2, **halve)
    joined = b.op("ADD", b.op("PAD", pooled, [[0, 0], [0, 0], [0, 0], [0, 4]]), branch)
    assert len(launches(b, b.op("PRELU", joined, np.ones(10)))) == 1


def test_an_activation_fuses_into_its_producer_and_not_its_consumer():
    b = GraphBuilder()
    x = conv(b, b.input((1, 8, 8, 4)), 4)
    swish = b.op("MUL", x, b.op("LOGISTIC", x))
    assert launches(b, conv(b, swish, 4)) == ["CONV_2D+LOGISTIC+MUL", "CONV_2D"]


def test_reshapes_and_concatenations_launch_nothing():
    b = GraphBuilder()
    x = b.input((1, 4, 4, 3))
    first = conv(b, x, 6)
    heads = [b.op("RESHAPE", head, [1, -1, 2]) for head in (first, conv(b, conv(b, first, 5), 2))]
    assert launches(b, b.op("CONCATENATION", *heads, axis=1)) == ["CONV_2D"] * 3


def test_independent_convolutions_share_a_launch_when_usage_is_sustained():
    b = GraphBuilder()
    x = b.input((1, 40, 40, 3))
    graph = b.graph(conv(b, conv(b, x, 5), 6, 3), conv(b, conv(b, conv(b, x, 7), 8, 3), 9, 3))
    assert len(compile_graph(graph, GPU).launches) == 5
    labels = [launch.label for launch in compile_graph(graph, replace(GPU, side_by_side=True)).launches]
    assert labels[1:] == ["CONV_2D 1x40x40x6 | CONV_2D 1x40x40x8", "CONV_2D 1x40x40x9"]


def test_a_chain_that_would_leave_the_device_idle_is_not_made():
    def count(width):
        b = GraphBuilder()
        graph = b.graph(conv(b, conv(b, b.input((1, 1, 2, width)), width), width))
        return len(compile_graph(graph, replace(GPU, side_by_side=True)).launches)

    assert (count(32), count(1024)) == (1, 2)


def test_depth_costs_neither_memory_nor_kernels():
    b = GraphBuilder()
    x = b.input((1, 8, 8, 8))
    for _ in range(400):  # with its biases and activations, deeper than Python's recursion limit
        x = conv(b, x, 8, 3, fused_activation_function="RELU")
    plan = compile_graph(b.graph(x), GPU)
    assert (len(plan.scratch), len({launch.kernel for launch in plan.launches})) == (2, 1)


def test_kernels_stay_small_however_much_could_be_fused():
    b = GraphBuilder()
    x = b.op("CONCATENATION", *(b.input((2, 3)) for _ in range(300)), axis=1)
    for _ in range(100):
        x = b.op("ADD", b.op("NEG", x), b.op("ABS", x))
    plan = compile_graph(b.graph(x), GPU)
    assert max(len(launch.memory) for launch in plan.launches) < 100


@pytest.mark.parametrize("threads", [1, 32, 256])
def test_every_tiling_fits_the_device(threads):
    for shape in [(1, 1, 1), (7, 1153, 3), (5000, 9, 300)]:
        found = tilings(*shape, threads, GPU)
        assert found
        for t in found:
            assert t.tile // t.run * t.band * t.parts <= t.threads <= threads
            assert t.tile * ((t.chunk | 1) + t.parts * t.band) * 16 <= GPU.local_memory


@pytest.mark.parametrize(("threads", "local_memory"), [(1, 32768), (16, 4096), (256, 1024), (256, 16384)])
def test_every_kernel_of_a_real_model_fits_the_device(threads, local_memory, sample_model):
    device = replace(GPU, max_work_group=threads, local_memory=local_memory, side_by_side=True)
    plan = compile_graph(Model.load(sample_model("selfie_segmentation")).graph, device)
    assert max(launch.group for launch in plan.launches) <= threads
    assert max(map(int, re.findall(r"float4 scratch\[(\d+)\]", plan.source))) * 16 <= local_memory


def test_operands_that_would_be_read_out_of_bounds_are_refused():
    for name, *operands in [
        ("CONV_2D", np.ones((2, 1, 1, 4)), np.ones(2)),
        ("CONV_2D", np.ones((2, 1, 1, 6)), np.ones(3)),
        ("DEPTHWISE_CONV_2D", np.ones((1, 1, 1, 8)), np.ones(8)),
        ("BATCH_MATMUL", np.ones((4, 5, 2))),
        ("CONCATENATION", np.ones((1, 3, 4, 6))),
        ("PAD", [[0, 0], [-1, 0], [0, 0], [0, 0]]),
        ("TRANSPOSE", [0, 1, 1, 3]),
    ]:
        b = GraphBuilder()
        with pytest.raises(UnsupportedError, match=rf"op 0 \({name}\) has inconsistent operands"):
            launches(b, b.op(name, b.input((1, 4, 4, 6)), *operands, outputs=[Value("y", ())]))


def test_a_real_model_takes_a_launch_for_each_convolution_at_most(sample_model):
    graph = Model.load(sample_model("palm_detection_lite")).graph
    assert len(compile_graph(graph, GPU).launches) <= sum(op.name == "CONV_2D" for op in graph.ops)
