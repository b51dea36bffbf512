from dataclasses import replace

import numpy as np
import pytest

from liteprobe.lowlevel import ModelError
from liteprobe.lowlevel.model import GraphBuilder, Model, Op, Value, ops
from liteprobe.lowlevel.model.contents import Contents
from liteprobe.lowlevel.model.format import writer
from liteprobe.lowlevel.model.schema import enum_values, schema, snake_case


@pytest.mark.parametrize("definition", ops.DEFINITIONS.values(), ids=lambda definition: definition.name)
def test_a_definition_names_only_what_the_schema_has(definition):
    assert (definition.name in enum_values("BuiltinOperator")) != definition.custom
    table = vars(getattr(schema(), f"{definition.table}T")()) if definition.table else {}
    assert {*definition.defaults, *definition.callees} <= set(map(snake_case, table))


@pytest.mark.parametrize("definition", ops.DEFINITIONS.values(), ids=lambda definition: definition.name)
def test_a_shape_rule_refuses_any_operands_in_its_own_words(definition):
    rng = np.random.default_rng(0)
    table = vars(getattr(schema(), f"{definition.table}T")()) if definition.table else {}
    for _ in range(150):
        shapes = [tuple(rng.integers(0, 4, rng.integers(0, 5)).tolist()) for _ in definition.roles]
        values = [Value("", shape, "int32", rng.integers(-2, 4, shape)) for shape in shapes]
        options = {snake_case(key): int(rng.integers(0, 3)) for key, old in table.items() if old is not None}
        op = Op(
            definition.name, tuple(range(len(values))), (), options, custom=b"" if definition.custom else None
        )
        try:
            results = ops.site(values, op).result_shapes()
        except (ops.OperandError, ops.UnknownShapeError):
            continue
        assert all(type(n) is int and n >= 0 for shape in results for n in shape)


def test_a_custom_op_is_not_the_builtin_of_the_same_name():
    assert ops.has(Op("RESHAPE", (), ()), ops.Trait.MOVES)
    assert not ops.has(Op("RESHAPE", (), (), custom=b""), ops.Trait.MOVES)


def test_a_padding_that_disagrees_with_the_declared_shape_is_refused(tmp_path):
    b, pads = GraphBuilder(), [[0, 0], [0, 20_000_000], [0, 3], [0, 0]]
    padded = b.op("PAD", b.input((1, 5, 6, 3)), pads, outputs=[Value("y", (1, 8, 9, 3))])
    (tmp_path / "pad.tflite").write_bytes(b"".join(writer.write(Contents((b.graph(padded),)))))
    with pytest.raises(ModelError, match=r"pad\.tflite: .*op 0 \(PAD\).*\[1, 8, 9, 3\]"):
        Model.load(tmp_path / "pad.tflite")


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("MIRROR_PAD", [[0, 0]] + [[1, 1]] * 3, [[0, 0]] + [[0, 1]] * 3),
        ("RESIZE_BILINEAR", [4, 4], [40000, 4]),
        ("TILE", [1, 2, 1, 1], [9, 9, 9, 9]),
        ("BROADCAST_TO", [2, 2, 3, 4], [3, 2, 3, 4]),
        ("MEAN", [1], [3]),
    ],
)
def test_so_is_any_other_shape_operand(name, good, bad):
    b = GraphBuilder()
    result = b.op(name, b.input((1, 2, 3, 4)), good)
    b.values[1] = replace(b.values[1], data=np.int32(bad))
    with pytest.raises(ModelError, match=rf"op 0 \({name}\)"):
        b.model(result)


def test_a_dynamic_result_is_held_to_the_size_limit():
    b = GraphBuilder()
    result = b.op("TILE", b.input((4, 4)), [2**20, 2**20], outputs=[Value("y", (1, 1), dynamic_axes=(0, 1))])
    with pytest.raises(ModelError, match=r"op 0 \(TILE\).*limit is 1 GiB"):
        b.model(result)
