import numpy as np

from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.model import GraphBuilder, Model, Value, passes, writer


def diamond():
    """0: NEG, 1: unpacks a weight, 2: MUL, 3: ABS, 4: ADD, 5: unused"""
    b = GraphBuilder()
    top = b.op("NEG", b.input((4,)))
    left = b.op("MUL", top, b.op("DEQUANTIZE", np.float16([1, 2, 3, 4])))
    total = b.op("ADD", left, b.op("ABS", top))
    b.op("EXP", total)
    return b.model(total), top, left


def run(model, *inputs):
    with open_runner(model, "cpu") as runner:
        return [array.tolist() for array in runner.infer(list(inputs))]


def test_working_ops_leave_out_weights_and_dead_ends():
    assert passes.working_ops(diamond()[0].graph) == [0, 2, 3, 4]


def test_a_value_that_is_read_inside_is_not_exposed():
    model, _, left = diamond()
    assert passes.border(model.graph, [0, 2]) == ([*model.graph.inputs], [left])


def test_a_cut_brings_its_weights_and_nothing_else():
    model, top, left = diamond()
    part = passes.cut(model.graph, [2], [top], [left])
    assert ([op.name for op in part.ops], len(part.values)) == (["DEQUANTIZE", "MUL"], 4)
    assert run(passes.with_graph(model, part), np.full(4, 2, "f4")) == [[2, 4, 6, 8]]


def test_exposing():
    model, top, left = diamond()
    assert run(passes.exposing(model, [left, top]), np.ones(4, "f4")) == [[-1, -2, -3, -4], [-1] * 4]


def test_called_subgraphs_come_along():
    main, callee = GraphBuilder(), GraphBuilder()
    branches = {"then_subgraph_index": 1, "else_subgraph_index": 1}
    chosen = main.op("IF", [True], main.input((2,)), outputs=[Value("y", (2,))], **branches)
    graph = main.graph(main.op("NEG", chosen))
    root = writer.to_schema(graph)
    other = writer.to_schema(callee.graph(callee.op("MUL", callee.input((2,)), [3.0])))
    other.subgraphs[0].tensors[1].buffer, other.subgraphs[0].operators[0].opcodeIndex = len(root.buffers), 2
    root.subgraphs += other.subgraphs
    root.buffers += other.buffers[1:]
    root.operatorCodes += other.operatorCodes
    model = Model(writer.pack(root))
    assert run(passes.exposing(model, [chosen]), np.ones(2, "f4")) == [[3, 3]]
