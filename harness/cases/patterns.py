"""The groups of ops that converters emit, and those on which backends are known to go wrong.

A delegate may fuse such a group or hand it to a kernel of its own, so right ops don't make it right.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Shape
from .case import Case
from .draft import Draft, Wire
from .number_types import DYNAMIC_RANGE, FLOAT, INT8, INT16, NumberType
from .quantize import int8_weights, spanning

_QUANTIZABLE = (FLOAT, INT8, INT16)
_WEIGHTED = (*_QUANTIZABLE, DYNAMIC_RANGE)
_MASKED = -1e4  # far enough for a softmax, and within fp16


def cases() -> Iterator[Case]:
    yield from _family(
        "attention",
        (FLOAT,),
        {
            "added-mask": partial(_attention, _add_mask),
            "selected-mask": partial(_attention, _select_mask),
            "causal": partial(_attention, _causal_mask),
            "grouped-heads": partial(_grouped_attention, 2),
            **{f"composite-{heads}-key-heads": partial(_attention_composite, heads) for heads in (8, 2, 1)},
        },
    )
    yield from _family(
        "attention", (INT8, INT16), {"unmasked": partial(_attention, lambda d, scores: scores)}
    )
    shapes = {"tokens": (1, 6, 16), "batch": (2, 5, 12), "image": (1, 4, 5, 6)}
    for name, norm in (("layer-norm", _layer_norm), ("rms-norm", _rms_norm)):
        yield from _family(name, (FLOAT, INT8), {key: partial(norm, shape) for key, shape in shapes.items()})
    yield from _family("group-norm", (FLOAT,), {f"{n}-groups": partial(_group_norm, n) for n in (2, 3)})
    yield from _family("rotary", _QUANTIZABLE, {f"{n}-wide": partial(_rotary, n) for n in (8, 6)})
    yield from _family("kv-cache", (FLOAT, INT8), {"update": _cache_update, "append": _cache_append})
    excited = {f"{n}-channels": partial(_squeeze_and_excite, n) for n in (8, 6)}
    yield from _family("squeeze-and-excite", _WEIGHTED, excited)
    yield from _family("detection-head", _WEIGHTED, {"anchors": _anchor_head, "distances": _distance_head})
    yield from _family("recurrent-cell", _WEIGHTED, {"lstm": _lstm_cell, "gru": _gru_cell})
    yield from _family("shortcut", _WEIGHTED, {"1x1-stride-2": _strided_shortcut})
    yield from _family("vector-chain", (FLOAT,), {"constants": _vector_chain})
    yield from _family("split-batch", _QUANTIZABLE, {"then-add": _split_batch})
    yield from _family("operand-twice", (FLOAT,), {"pack": _packed_twice})
    yield from _family("padding", (FLOAT,), {"given-number": _pad_with_number, "after-add": _bias_then_pad})
    yield from _family("transposed-product", (FLOAT,), {"constant": _transposed_product})
    yield from _family("run-time-bias", (FLOAT,), {"conv": _run_time_bias})
    yield Case("einsum", "int16/per-channel-weights", _per_channel_matmul, quick=True, stored_as=INT16)
    yield from _family("one-hot", (FLOAT,), {"rank-3-indices": _one_hot_of_rank_3})
    yield from _family("mixed-ranks", (FLOAT,), {"add-constant": _add_constant_of_higher_rank})
    yield from _family("sliding-window", (FLOAT,), {"infinite-mask": _sliding_window})
    yield from _family(
        "high-rank", (FLOAT,), {"dense-7": lambda d: _dense(d, d.input((1, 2, 1, 2, 1, 3, 4)), 5)}
    )
    yield Case(
        "one-scale", "dynamic-range/depthwise", _depthwise_with_one_scale, quick=True, stored_as=DYNAMIC_RANGE
    )
    yield from _family("upscale", (FLOAT,), {"3x3-to-odd-sides": _upscale_to_odd_sides})


def _family(
    name: str, types: Sequence[NumberType], builds: Mapping[str, Callable[[Draft], Wire | list[Wire]]]
) -> Iterator[Case]:
    for number_type in types:
        for place, (variant, build) in enumerate(builds.items()):
            quick = number_type == FLOAT and place == 0
            yield Case(
                name, f"{number_type.name}/{variant}", build, (variant,), quick, number_type=number_type
            )


def _dense(d: Draft, x: Wire, units: int) -> Wire:
    weights = d.weights(units, x.shape[-1], terms=x.shape[-1])
    return d.op("FULLY_CONNECTED", x, weights, d.weights(units, terms=9), keep_num_dims=True)


def _part(d: Draft, x: Wire, start: int, length: int) -> Wire:
    """Of the last axis."""
    return d.op("SLICE", x, [*[0] * (x.rank - 1), start], [*x.shape[:-1], length])


def _attend(d: Draft, q: Wire, k: Wire, v: Wire, mask: Callable[[Draft, Wire], Wire]) -> Wire:
    """Each is (batch, heads, tokens, width)."""
    scores = d.op("MUL", d.op("BATCH_MATMUL", q, k, adj_y=True), [q.shape[-1] ** -0.5])
    return d.op("BATCH_MATMUL", d.op("SOFTMAX", mask(d, scores)), v)


def _attention(mask: Callable[[Draft, Wire], Wire], d: Draft) -> Wire:
    q, k, v = (d.input((1, 2, 6, 8), (-2, 2)) for _ in range(3))
    return _attend(d, q, k, v, mask)


def _add_mask(d: Draft, scores: Wire) -> Wire:
    return d.op("ADD", scores, np.where(np.arange(6) < 4, 0, _MASKED).reshape(1, 1, 1, 6))


def _causal_mask(d: Draft, scores: Wire) -> Wire:
    return d.op("ADD", scores, np.triu(np.full((1, 1, 6, 6), _MASKED), 1))


def _select_mask(d: Draft, scores: Wire) -> Wire:
    return d.op("SELECT_V2", d.input((1, 1, 1, 6), None, "bool"), scores, [_MASKED])


def _repeat_heads(d: Draft, x: Wire, times: int) -> Wire:
    batch, heads, tokens, width = x.shape
    if times == 1:
        return x
    spread = d.op("RESHAPE", x, [batch, heads, 1, tokens, width])
    spread = d.op("BROADCAST_TO", spread, [batch, heads, times, tokens, width], version=2)
    return d.op("RESHAPE", spread, [batch, heads * times, tokens, width])


def _grouped_attention(key_heads: int, d: Draft) -> Wire:
    q = d.input((1, 4, 6, 8), (-2, 2))
    k, v = (_repeat_heads(d, d.input((1, key_heads, 6, 8), (-2, 2)), 4 // key_heads) for _ in range(2))
    return _attend(d, q, k, v, _causal_mask)


def _attention_composite(key_heads: int, d: Draft) -> Wire:
    """One step of decoding, as LiteRT's own attention op. Its tensors have the tokens before the heads."""
    heads, tokens, width = 8, 16, 4

    def decomposition(inner: Draft, *operands: Wire) -> list[Wire]:
        q, k, v = (inner.op("TRANSPOSE", x, [0, 2, 1, 3]) for x in operands[:3])
        k, v = (_repeat_heads(inner, x, heads // key_heads) for x in (k, v))
        attended = _attend(inner, q, k, v, lambda inner, scores: inner.op("ADD", scores, operands[3]))
        return [inner.op("TRANSPOSE", attended, [0, 2, 1, 3])]

    keys = (1, tokens, key_heads, width)
    operands = [d.input(shape, (-2, 2)) for shape in ((1, 1, heads, width), keys, keys, (1, 1, 1, tokens))]
    name, result = "odml.scaled_dot_product_attention", Value("attended", operands[0].shape)
    return d.composite(name, operands, result, decomposition, scale=width**-0.5)


def _standardized(d: Draft, x: Wire, axes: Sequence[int]) -> Wire:
    mean = d.op("MEAN", x, axes, keep_dims=True)
    variance = d.op("MEAN", d.op("SQUARED_DIFFERENCE", x, mean), axes, keep_dims=True)
    return d.op("MUL", d.op("SUB", x, mean), d.op("RSQRT", d.op("ADD", variance, [1e-5])))


def _affine(d: Draft, x: Wire) -> Wire:
    return d.op("ADD", d.op("MUL", x, d.numbers(x.shape[-1], (0.5, 1.5))), d.numbers(x.shape[-1]))


def _layer_norm(shape: Shape, d: Draft) -> Wire:
    return _affine(d, _standardized(d, d.input(shape, (-2, 3)), [len(shape) - 1]))


def _rms_norm(shape: Shape, d: Draft) -> Wire:
    x = d.input(shape, (-2, 3))
    power = d.op("MEAN", d.op("MUL", x, x), [len(shape) - 1], keep_dims=True)
    scaled = d.op("MUL", x, d.op("RSQRT", d.op("ADD", power, [1e-6])))
    return d.op("MUL", scaled, d.numbers(shape[-1], (0.5, 1.5)))


def _group_norm(groups: int, d: Draft) -> Wire:
    x = d.input((1, 4, 5, 12), (-2, 3))
    grouped = _standardized(d, d.op("RESHAPE", x, [1, 20, groups, 12 // groups]), [1, 3])
    return _affine(d, d.op("RESHAPE", grouped, x.shape))


def _rotary(width: int, d: Draft) -> Wire:
    x, half = d.input((1, 2, 5, width), (-2, 2)), width // 2
    angles = np.tile(np.outer(np.arange(5), 100.0 ** (-np.arange(half) / half)), 2)[None, None]
    turned = d.op("CONCATENATION", d.op("MUL", _part(d, x, half, half), [-1.0]), _part(d, x, 0, half), axis=3)
    return d.op("ADD", d.op("MUL", x, np.cos(angles)), d.op("MUL", turned, np.sin(angles)))


def _cache_update(d: Draft) -> list[Wire]:
    cache, new = d.input((1, 8, 2, 4)), d.input((1, 1, 2, 4))
    start = d.op("CONCATENATION", [0], d.input((1,), (0, 8), "int32"), [0, 0], axis=0)
    updated = d.op("DYNAMIC_UPDATE_SLICE", cache, new, start)
    return [updated, d.op("MUL", updated, d.input((1, 1, 2, 4)))]


def _cache_append(d: Draft) -> list[Wire]:
    cache = d.op("SLICE", d.input((1, 8, 2, 4)), [0, 1, 0, 0], [1, 7, 2, 4])
    updated = d.op("CONCATENATION", cache, d.input((1, 1, 2, 4)), axis=1)
    return [updated, d.op("MUL", updated, d.input((1, 1, 2, 4)))]


def _squeeze_and_excite(channels: int, d: Draft) -> Wire:
    x = d.input((1, 6, 7, channels), (-1, 3))
    squeezed = d.conv(d.op("MEAN", x, [1, 2], keep_dims=True), 3, fused_activation_function="RELU")
    return d.op("MUL", x, d.op("LOGISTIC", d.conv(squeezed, channels)))


def _anchor_head(d: Draft) -> list[Wire]:
    """Boxes and class scores from two scales, as in SSD."""
    scales = d.input((1, 6, 6, 8)), d.input((1, 3, 3, 8))

    def gathered(numbers: int) -> Wire:
        parts = [d.op("RESHAPE", d.conv(x, 2 * numbers), [1, -1, numbers]) for x in scales]
        return d.op("CONCATENATION", *parts, axis=1)

    return [gathered(4), d.op("LOGISTIC", gathered(3))]


def _distance_head(d: Draft) -> Wire:
    """Each side of a box is the mean of a distribution over bins, as in YOLOv8."""
    cells = d.op("RESHAPE", d.conv(d.input((1, 4, 5, 8), (-3, 3)), 4 * 6 + 3), [1, 20, 27])
    bins = d.op("SOFTMAX", d.op("RESHAPE", _part(d, cells, 0, 24), [1, 20, 4, 6]))
    sides = d.op("CONV_2D", bins, np.linspace(0, 1, 6).reshape(1, 1, 1, 6), [0.0])
    scores = d.op("LOGISTIC", _part(d, cells, 24, 3))
    return d.op("CONCATENATION", d.op("RESHAPE", sides, [1, 20, 4]), scores, axis=2)


def _lstm_cell(d: Draft) -> list[Wire]:
    x, hidden, cell = d.input((1, 7), (-2, 2)), d.input((1, 6)), d.input((1, 6))
    gates = _dense(d, d.op("CONCATENATION", x, hidden, axis=1), 24)
    write, keep, new, show = d.results(d.op("SPLIT", 1, gates, num_splits=4))
    kept = d.op("MUL", d.op("LOGISTIC", keep), cell)
    cell = d.op("ADD", kept, d.op("MUL", d.op("LOGISTIC", write), d.op("TANH", new)))
    return [d.op("MUL", d.op("LOGISTIC", show), d.op("TANH", cell)), cell]


def _gru_cell(d: Draft) -> Wire:
    x, hidden = d.input((1, 7), (-2, 2)), d.input((1, 6))
    keep, reset = (d.op("LOGISTIC", d.op("ADD", _dense(d, x, 6), _dense(d, hidden, 6))) for _ in range(2))
    new = d.op("TANH", d.op("ADD", _dense(d, x, 6), d.op("MUL", reset, _dense(d, hidden, 6))))
    return d.op("ADD", new, d.op("MUL", keep, d.op("SUB", hidden, new)))


def _strided_shortcut(d: Draft) -> Wire:
    """As ResNet has one wherever it halves the image."""
    return d.conv(d.input((1, 32, 32, 16)), 32, stride_h=2, stride_w=2)


def _vector_chain(d: Draft) -> Wire:
    return d.op("ADD", d.op("MUL", d.input((3,)), d.numbers(3)), d.numbers(3))


def _split_batch(d: Draft) -> Wire:
    return d.op("ADD", *d.results(d.op("SPLIT", 0, d.input((2, 7, 7, 1)), num_splits=2)))


def _bias_then_pad(d: Draft) -> Wire:
    return d.op("PAD", d.op("ADD", d.input((1, 3, 3, 3)), [2.0]), [[0, 0], [1, 1], [1, 1], [4, 3]])


def _packed_twice(d: Draft) -> Wire:
    x = d.input((1, 3, 4))
    return d.op("PACK", x, x, values_count=2, axis=1)


def _pad_with_number(d: Draft) -> Wire:
    """As PyTorch's max pooling is padded."""
    return d.op("PADV2", d.input((1, 3, 3, 4)), [[0, 0], [1, 1], [1, 1], [0, 0]], -5.0)


def _transposed_product(d: Draft) -> Wire:
    return d.op("BATCH_MATMUL", d.input((1, 1, 5, 5)), d.weights(5, 2), adj_x=True)


def _run_time_bias(d: Draft) -> Wire:
    return d.op("CONV_2D", d.input((1, 4, 4, 4)), d.weights(2, 1, 1, 4), d.input((2,)))


def _per_channel_matmul(d: Draft) -> Wire:
    x = d.input((6, 16), (-1, 1), "int16", quantization=spanning((-1, 1), "int16"))
    stored = int8_weights(d, d.weights(16, 8, terms=16), 1)
    return d.op("BATCH_MATMUL", x, stored, quantization=spanning((-3, 3), "int16"))


def _one_hot_of_rank_3(d: Draft) -> Wire:
    indices = d.input((1, 2, 3), (0, 5), "int32")
    return d.op("ONE_HOT", indices, np.int32(5), 1.0, 0.0, axis=-1, outputs=[d.like((1, 2, 3, 5))])


def _add_constant_of_higher_rank(d: Draft) -> Wire:
    return d.op("ADD", d.input((2, 2, 4)), d.numbers((1, 1, 2, 4)))


def _sliding_window(d: Draft) -> Wire:
    """Each token sees itself and the two before it."""
    behind = np.subtract.outer(np.arange(8), np.arange(8))
    mask = np.where((behind >= 0) & (behind < 3), 0, -np.inf).reshape(1, 1, 8, 8)
    return d.op("SOFTMAX", d.op("ADD", d.input((1, 1, 8, 8)), mask))


def _depthwise_with_one_scale(d: Draft) -> Wire:
    stored = int8_weights(d, d.weights(1, 3, 3, 128, terms=9), None)
    return d.op("DEPTHWISE_CONV_2D", d.input((1, 5, 5, 128)), stored, d.weights(128, terms=9))


def _upscale_to_odd_sides(d: Draft) -> Wire:
    """As PyTorch's transposed convolution with a padding of 1 is, without output padding."""
    weights, bias = d.weights(5, 3, 3, 4, terms=16), d.weights(5, terms=9)
    size, x = [1, 9, 13, 5], d.input((1, 5, 7, 4))
    return d.op("TRANSPOSE_CONV", size, weights, x, bias, padding="SAME", stride_h=2, stride_w=2, version=3)
