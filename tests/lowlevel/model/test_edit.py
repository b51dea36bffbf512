import numpy as np
import pytest

from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.errors import MisuseError
from liteprobe.lowlevel.model import GraphBuilder, GraphEditor, Model, Quantization, Value, analysis
from liteprobe.lowlevel.model.edit import exposing, extract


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
    assert analysis.working_ops(diamond()[0].graph) == [0, 2, 3, 4]


def test_a_value_that_is_read_inside_is_not_exposed():
    model, _, left = diamond()
    assert analysis.border(model.graph, [0, 2]) == ([*model.graph.inputs], [left])


def test_a_cut_brings_its_weights_and_nothing_else():
    model, top, left = diamond()
    part = extract(model.graph, [2], [top], [left])
    assert ([op.name for op in part.ops], len(part.values)) == (["DEQUANTIZE", "MUL"], 4)
    assert run(model.part(part), np.full(4, 2, "f4")) == [[2, 4, 6, 8]]


def test_exposing():
    model, top, left = diamond()
    assert run(model.part(exposing(model.graph, [left, top])), np.ones(4, "f4")) == [
        [-1, -2, -3, -4],
        [-1] * 4,
    ]


def test_called_subgraphs_come_along():
    main, callee = GraphBuilder(), GraphBuilder()
    branches = {"then_subgraph_index": 1, "else_subgraph_index": 1}
    chosen = main.op("IF", [True], main.input((2,)), outputs=[Value("y", (2,))], **branches)
    graph = main.graph(main.op("NEG", chosen))
    model = Model.from_graphs([graph, callee.graph(callee.op("MUL", callee.input((2,)), [3.0]))])
    assert run(model.part(exposing(graph, [chosen])), np.ones(2, "f4")) == [[3, 3]]


def test_a_number_is_a_constant_and_never_a_tensors_index():
    edit = GraphEditor()
    x = edit.input(Value("x", (2,)))
    edit.outputs = [edit.op("MUL", x, 0)]
    assert run(Model.from_graph(edit.graph()), np.float32([3, 4])) == [[0, 0]]


def test_a_replacement_keeps_the_names_and_knows_its_source():
    model, top, _ = diamond()
    edit, patch = GraphEditor(model.graph), GraphEditor()
    patch.outputs = [patch.op("SUB", patch.op("MUL", edit.inputs[0], 0), edit.inputs[0])]
    edit.replace(edit.nodes[0], patch)
    edit.prune()
    assert [node.name for node in edit.nodes] == ["MUL", "SUB", "DEQUANTIZE", "MUL", "ABS", "ADD"]
    assert [node.origins for node in edit.nodes[:3]] == [(0,), (0,), (1,)]
    assert edit.nodes[1].outputs[0].name == model.graph.values[top].name
    x = np.float32([1, -2, 3, -4])
    assert run(model.with_graphs([edit.graph()]), x) == run(model, x)


def test_an_output_that_is_replaced_by_an_input_keeps_its_own_tensor():
    b = GraphBuilder()
    edit, patch = GraphEditor(b.graph(b.op("ABS", b.input((2,))))), GraphEditor()
    patch.outputs = edit.inputs
    edit.replace(edit.nodes[0], patch)
    assert [node.name for node in edit.nodes] == ["RESHAPE"]
    assert edit.outputs != edit.inputs


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda patch, edit: patch.op("SUM", edit.inputs[0], [0]), "and its replacement"),
        (lambda patch, edit: patch.op("NEG", edit.outputs[0]), "before it is written"),
    ],
)
def test_an_edit_that_would_break_the_graph_is_refused(make, words):
    edit, patch = GraphEditor(diamond()[0].graph), GraphEditor()
    patch.outputs = [make(patch, edit)]
    with pytest.raises(MisuseError, match=words):
        edit.replace(edit.nodes[0], patch)


def test_a_new_op_gets_the_version_that_its_types_need():
    edit = GraphEditor()
    x = edit.input(Value("x", (1, 4), "int8", quantization=Quantization((0.5,), (0,))))
    edit.op("ADD", edit.op("DEQUANTIZE", edit.op("ADD", x, x)), 1)
    assert [node.op.version for node in edit.nodes] == [2, 2, 1]
