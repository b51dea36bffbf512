"""Random uses of each op, with odd sizes and channel counts around four."""

import math
import struct

import numpy as np

from liteprobe.lowlevel.model import GraphBuilder, ops

POSITIVE = ("LOG", "SQRT", "RSQRT", "POW", "DIV")


class Generator:
    """Adds independent cases to one model, since a driver takes longer over a program than over a kernel."""

    def __init__(self, *seed):
        self.rng, self.b = np.random.default_rng(list(seed)), GraphBuilder()
        self.arrays = []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def channels(self):
        return self.pick(1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 17, 35)

    def shape(self, rank=None):
        rank = rank or self.between(1, 4)
        return (*(self.pick(1, 2, 3, 5) for _ in range(rank - 1)), self.channels())

    def image(self):
        return self.pick(1, 1, 2, 3), self.between(5, 13), self.between(5, 13), self.channels()

    def numbers(self, shape, positive=False):
        return self.rng.uniform(0.25 if positive else -2, 2, shape).astype(np.float32)

    def input(self, shape, positive=False):
        self.arrays.append(self.numbers(shape, positive))
        return self.b.input(shape)

    def operand(self, shape, positive=False):
        """Mostly a constant, and sometimes computed at run time."""
        if self.rng.random() < 0.3:
            return self.input(shape, positive)
        return self.b.constant(self.numbers(shape, positive))

    def activation(self):
        return {"fused_activation_function": self.pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")}

    def steps(self):
        return {
            "padding": self.pick("SAME", "VALID"),
            "stride_h": self.between(1, 3),
            "stride_w": self.between(1, 3),
        }

    def case(self, name, x=None):
        """The outputs of one use of the op, on `x` if that is given. Image ops need it to be of rank 4."""
        for family, method in _FAMILIES:
            if name in family:
                made = method(self, name, x)
                return made if isinstance(made, list) else [made]
        raise KeyError(name)

    def source(self, x, shape, positive=False):
        x = self.input(shape, positive) if x is None else x
        return x, self.b.values[x].shape

    def binary(self, name, x):
        positive = name in POSITIVE

        def thinned(shape):
            kept = shape[self.between(0, len(shape) - 1) :]
            return tuple(self.pick(extent, extent, 1) for extent in kept)

        whole = self.shape() if x is None else self.b.values[x].shape
        x, _ = self.source(x, whole if name == "PRELU" else self.pick(whole, thinned(whole)), positive)
        operands = [x, self.operand(self.pick(whole, thinned(whole)), positive)]
        if name != "PRELU" and self.pick(True, False):
            operands.reverse()
        return self.b.op(name, *operands, **(self.activation() if name in ops.BINARY[:4] else {}))

    def unary(self, name, x):
        options = {
            "LEAKY_RELU": {"alpha": self.pick(0.2, 1.5)},
            "GELU": {"approximate": self.pick(True, False)},
        }
        return self.b.op(name, self.source(x, self.shape(), name in POSITIVE)[0], **options.get(name, {}))

    def convolution(self, name, x):
        x, (_, height, width, depth) = self.source(x, self.image())
        size = [self.between(1, min(3, (extent + 1) // 2)) for extent in (height, width)]
        options = {**self.steps(), **self.activation()}
        options |= {"dilation_h_factor": self.pick(1, 1, 2), "dilation_w_factor": self.pick(1, 1, 2)}
        if name == "CONV_2D":
            groups = self.pick(1, 1, 1, 2) if depth % 2 == 0 else 1
            count = self.channels() * groups
            weights = (count, *size, depth // groups)
        else:
            options["depth_multiplier"] = self.pick(1, 1, 2, 3)
            count = depth * options["depth_multiplier"]
            weights = (1, *size, count)
        return self.b.op(name, x, self.operand(weights), self.operand((count,)), **options)

    def transposed(self, name, x):
        x, (batch, height, width, depth) = self.source(x, self.image())
        count, size, steps = self.channels(), (self.between(1, 4), self.between(1, 4)), self.steps()
        weights, bias = self.operand((count, *size, depth)), self.operand((count,))
        strides, same = (steps["stride_h"], steps["stride_w"]), steps["padding"] == "SAME"
        if name != "TRANSPOSE_CONV":
            return self.b.op(
                name, x, weights, bias, custom=struct.pack("<3i", 1 if same else 2, *strides[::-1])
            )
        grown = [
            n * s if same else (n - 1) * s + k for n, s, k in zip((height, width), strides, size, strict=True)
        ]
        operands = [batch, *grown, count], weights, x, *self.pick((), (bias,))
        return self.b.op(name, *operands, version=4, **steps, **self.activation())

    def fully_connected(self, name, x):
        x, shape = self.source(x, (*self.shape()[:-1], self.pick(self.channels(), 301)))
        keep, count = self.pick(True, False), self.channels()
        depth = shape[-1] if keep else math.prod(shape[self.pick(-1, -2) :])
        bias = self.pick(-1, self.operand((count,)))
        return self.b.op(name, x, self.operand((count, depth)), bias, keep_num_dims=keep, **self.activation())

    def batch_matmul(self, name, x):
        x, shape = self.source(x, self.shape(self.between(2, 4)))
        adj_x, adj_y = self.pick(True, False), self.pick(True, False)
        batches = [self.pick(1, extent if extent > 1 else 2) for extent in shape[self.between(0, 2) : -2]]
        matrix = (shape[-2 if adj_x else -1], self.channels())[:: -1 if adj_y else 1]
        return self.b.op(name, x, self.operand((*batches, *matrix)), adj_x=adj_x, adj_y=adj_y)

    def pool(self, name, x):
        x, (_, height, width, _) = self.source(x, self.image())
        small = self.between(1, min(height, 4)), self.between(1, min(width, 4))
        rows, columns = self.pick(small, small, (height, width))
        return self.b.op(
            name, x, filter_height=rows, filter_width=columns, **self.steps(), **self.activation()
        )

    def reduction(self, name, x):
        # With cancellation, a long sum's result would be as small as TFLite's own rounding.
        long = self.pick(False, False, True)
        x, shape = self.source(x, (2, 47, 49, 5) if long else self.pick(self.shape(), self.image()), long)
        axes = self.rng.permutation(len(shape))[: self.between(1, len(shape))] - self.pick(0, len(shape))
        return self.b.op(name, x, axes, keep_dims=self.pick(True, False))

    def softmax(self, name, x):
        x, _ = self.source(x, (*self.shape()[:-1], self.pick(self.channels(), 1001)))
        return self.b.op(name, x, beta=self.pick(1.0, 0.5, 3.0))

    def concatenation(self, name, x):
        x, shape = self.source(x, self.shape())
        axis, parts = self.between(0, len(shape) - 1), [x]
        for _ in range(self.between(1, 3)):
            parts.append(self.operand((*shape[:axis], self.between(1, 5), *shape[axis + 1 :])))
        return self.b.op(name, *parts, axis=axis - self.pick(0, len(shape)))

    def split(self, name, x):
        x, shape = self.source(x, tuple(extent * self.pick(2, 3) for extent in self.shape()))
        axis = self.between(0, len(shape) - 1)
        parts = next(count for count in (3, 2, 1) if shape[axis] % count == 0)
        first = self.b.op(name, np.array(axis), x, num_splits=parts)
        return list(range(first, first + parts))

    def pad(self, name, x):
        x, shape = self.source(x, self.shape())
        return self.b.op(name, x, [[self.pick(0, 0, 1, 4), self.pick(0, 0, 2, 3)] for _ in shape])

    def reshape(self, name, x):
        x, shape = self.source(x, self.shape())
        left, target = math.prod(shape), []
        for _ in range(self.between(0, 3)):
            target.append(self.pick(*(n for n in range(1, 13) if left % n == 0)))
            left //= target[-1]
        return self.b.op(name, x, [left, *target])

    def transpose(self, name, x):
        x, shape = self.source(x, self.shape(self.between(2, 4)))
        return self.b.op(name, x, self.rng.permutation(len(shape)))

    def slice(self, name, x):
        x, shape = self.source(x, tuple(extent + 3 for extent in self.shape()))
        low = [self.between(0, extent - 1) for extent in shape]
        high = [self.between(start, extent - 1) for start, extent in zip(low, shape, strict=True)]
        if name == "SLICE":
            return self.b.op(name, x, low, [self.pick(-1, b - a + 1) for a, b in zip(low, high, strict=True)])
        steps = [self.pick(1, 1, 2, -1, -3) for _ in shape]
        spans = [
            (a, b + 1) if step > 0 else (b, a - 1 - extent)
            for a, b, step, extent in zip(low, high, steps, shape, strict=True)
        ]
        masks = {mask: self.between(0, 2 ** len(shape) - 1) for mask in ("begin_mask", "end_mask")}
        if steps[0] == 1 and len(shape) > 1 and self.pick(True, False):
            masks = {"shrink_axis_mask": 1}
        return self.b.op(name, x, *map(list, zip(*spans, strict=True)), steps, **masks)

    def resize(self, name, x):
        options = self.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
        return self.b.op(
            name, self.source(x, self.image())[0], [self.between(1, 20), self.between(1, 20)], **options
        )

    def blocks(self, name, x):
        block, (batch, height, width, depth) = self.pick(2, 3), self.shape(4)
        if name == "DEPTH_TO_SPACE":
            shape = batch, height, width, depth * block**2
        else:
            shape = batch, height * block, width * block, depth
        return self.b.op(name, self.input(shape), block_size=block)


_FAMILIES = (
    (ops.BINARY, Generator.binary),
    (ops.UNARY, Generator.unary),
    (("CONV_2D", "DEPTHWISE_CONV_2D"), Generator.convolution),
    (ops.TRANSPOSE_CONVS, Generator.transposed),
    (("FULLY_CONNECTED",), Generator.fully_connected),
    (("BATCH_MATMUL",), Generator.batch_matmul),
    (ops.POOLS, Generator.pool),
    (ops.REDUCTIONS, Generator.reduction),
    (("SOFTMAX",), Generator.softmax),
    (("CONCATENATION",), Generator.concatenation),
    (("SPLIT",), Generator.split),
    (("PAD",), Generator.pad),
    (("RESHAPE",), Generator.reshape),
    (("TRANSPOSE",), Generator.transpose),
    (("SLICE", "STRIDED_SLICE"), Generator.slice),
    (ops.RESIZES, Generator.resize),
    (("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), Generator.blocks),
)
_IMAGE_OPS = ("CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", *ops.POOLS, *ops.RESIZES)
_ANY_RANK = (
    *("ADD", "MUL", "PRELU", "RELU", "TANH", "LOGISTIC", "MEAN", "REDUCE_MAX", "SOFTMAX", "FULLY_CONNECTED"),
    *("CONCATENATION", "SPLIT", "PAD", "RESHAPE", "TRANSPOSE", "STRIDED_SLICE"),
)


def random_network(seed, length):
    """A generator with a tangle of ops, and its outputs: forks, joins, and outputs that are read again."""
    g = Generator(seed)
    b, made = g.b, [g.input(g.image())]
    while len(b.ops) < length:
        x = g.pick(made[-1], made[-1], made[-1], g.pick(*made))
        shape = b.values[x].shape
        twins = [other for other in made if b.values[other].shape == shape]
        if math.prod(shape) > 20000 or not shape:
            made.append(g.input(g.image()))
        elif g.rng.random() < 0.15:
            made.append(b.op(g.pick("ADD", "MAXIMUM"), x, g.pick(*twins)))
        elif g.rng.random() < 0.15:
            made.append(b.op("CONCATENATION", g.pick(*twins), x, axis=g.between(0, len(shape) - 1)))
        else:
            made += g.case(g.pick(*(_IMAGE_OPS if len(shape) == 4 and g.pick(True, False) else _ANY_RANK)), x)
            if b.ops[-1].name in ("CONV_2D", "FULLY_CONNECTED"):
                # Large values would make a later SOFTMAX or TANH amplify honest rounding.
                terms = math.prod(b.values[b.ops[-1].inputs[1]].shape[1:])
                made.append(b.op("MUL", made[-1], np.array([terms**-0.5])))
    read = {index for op in b.ops for index in op.inputs}
    return g, [
        index for index in made if index not in b.inputs and (index not in read or g.rng.random() < 0.1)
    ]
