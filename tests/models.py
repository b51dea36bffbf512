"""Small models that several test files use."""

import numpy as np

from liteprobe.lowlevel.model import GraphBuilder, Model, Quantization, Value
from liteprobe.lowlevel.model.contents import Contents, Signature

SHAPE = (1, 4, 4, 4)


def add(shape=SHAPE, then=None, **fields):
    """a + b, which the test plugin takes, and then perhaps an op that it leaves to the CPU."""
    builder = GraphBuilder()
    total = builder.op(
        "ADD", builder.input(shape, name="a", **fields), builder.input(shape, name="b", **fields)
    )
    return builder.model(builder.op(then, total) if then else total)


def three_ways():
    """Three inputs and three outputs that can all be told apart: 2a, 3b and 5c."""
    builder = GraphBuilder()
    sources = [builder.input(SHAPE, name=name) for name in "abc"]
    outputs = [
        builder.op("MUL", source, np.full(4, factor), outputs=[Value(name, SHAPE)])
        for source, factor, name in zip(sources, (2.0, 3.0, 5.0), "xyz", strict=True)
    ]
    return builder.model(*outputs)


def two_signatures():
    """`double` gives 2x. `minus` gives left − right, and lists its inputs against the graph's order."""
    first, second = GraphBuilder(), GraphBuilder()
    doubled = first.op("MUL", first.input(SHAPE), np.full(4, 2.0))
    difference = second.op("SUB", second.input(SHAPE), second.input(SHAPE))
    signatures = {
        "double": Signature(0, {"x": 0}, {"y": doubled}),
        "minus": Signature(1, {"right": 1, "left": 0}, {"y": difference}),
    }
    return Model.from_contents(
        Contents((first.graph(doubled), second.graph(difference)), signatures), "<bytes>"
    )


def image(dtype="float32", shape=(1, 4, 6, 3)):
    builder = GraphBuilder()
    grid = None if dtype == "float32" else Quantization((1 / 128,), (128 if dtype == "uint8" else 0,))
    source = builder.input(shape, dtype, "image", quantization=grid)
    return builder.model(builder.op("ADD", source, source))


def mixed_types():
    """Integer indices and a boolean mask."""
    builder = GraphBuilder()
    table, rows = builder.input((5, 4), name="table"), builder.input((3,), "int32", "rows")
    mask = builder.input((3, 4), "bool", "mask")
    picked = builder.op("GATHER", table, rows, axis=0, outputs=[Value("picked", (3, 4))])
    chosen = builder.op("SELECT", mask, picked, np.ones((3, 4)), outputs=[Value("chosen", (3, 4))])
    return builder.model(builder.op("ADD", chosen, picked))


def with_strings():
    """a + b where a word is "yes". The reference knows no strings, so `cpu` stands in for all of it."""

    def words(*texts):
        ends = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
        stored = np.int32([len(texts), *ends]).tobytes() + b"".join(texts)
        return builder.add(Value(texts[0].decode(), (len(texts),), "string", np.frombuffer(stored, np.uint8)))

    builder = GraphBuilder()
    total = builder.op("ADD", builder.input(SHAPE, name="a"), builder.input(SHAPE, name="b"))
    agreed = builder.op("EQUAL", words(b"no", b"yes", b"yes", b"yes"), words(b"yes"), version=3)
    return builder.model(builder.op("MUL", total, builder.op("CAST", agreed, dtype="float32")))


def custom(name):
    builder = GraphBuilder()
    return builder.model(builder.op(name, builder.input(SHAPE), custom=b"", outputs=[Value("out", SHAPE)]))


def saved(model, folder, name="model.tflite"):
    (folder / name).write_bytes(model.data)
    return folder / name


def reshaped_norm(reduction="MEAN", then="TANH"):
    """As PyTorch's converter writes a norm: its statistics lose their axis, and RESHAPEs bring it back."""
    b = GraphBuilder()
    x = b.input((1, 6, 8))
    mean = b.op(reduction, x, [0, 2])
    spread = b.op("MEAN", b.op("SQUARED_DIFFERENCE", x, b.op("RESHAPE", mean, [1, 6, 1])), [0, 2])
    scale = b.op("RSQRT", b.op("ADD", spread, [1e-3]))
    shift = b.op("RESHAPE", b.op("MUL", scale, mean), [1, 6, 1])
    return b.model(b.op(then, b.op("SUB", b.op("MUL", x, b.op("RESHAPE", scale, [1, 6, 1])), shift)))
