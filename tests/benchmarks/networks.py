"""Full-size networks with random weights, for timing `cl` on heavy work.

python -m tests.benchmarks.networks FOLDER [NAME...]
"""

import sys
from pathlib import Path

import numpy as np

from liteprobe.lowlevel.model import GraphEditor, Model, Quantization, Value


class Net(GraphEditor):
    def __init__(self):
        super().__init__()
        self.rng, self.quantized = np.random.default_rng(0), False

    def start(self, *shape):
        return self.input(Value("x", shape))

    def numbers(self, shape, size):
        return self.rng.standard_normal(shape, np.float32) * np.float32(size)

    def conv(self, x, channels, size=3, stride=1, activation="RELU", gain=2.0, dilation=1, groups=1):
        patch = (*np.broadcast_to(size, 2), x.shape[3] // groups)
        filters = self.numbers((channels, *patch), (gain / np.prod(patch)) ** 0.5)
        options = {"stride_h": stride, "stride_w": stride, "fused_activation_function": activation}
        options |= {"dilation_h_factor": dilation if patch[0] > 1 else 1, "dilation_w_factor": dilation}
        return self.op("CONV_2D", x, filters, self.numbers(channels, 0.05), **options)

    def transposed(self, x, channels):
        shape = [1, 2 * x.shape[1], 2 * x.shape[2], channels]
        filters = self.numbers((channels, 4, 4, x.shape[3]), (2 * x.shape[3]) ** -0.5)
        bias = self.numbers(channels, 0.05)
        return self.op("TRANSPOSE_CONV", shape, filters, x, bias, stride_h=2, stride_w=2)

    def depthwise(self, x, size, stride):
        filters, bias = self.numbers((1, size, size, x.shape[3]), 1.4 / size), self.numbers(x.shape[3], 0.05)
        return self.op("DEPTHWISE_CONV_2D", x, filters, bias, stride_h=stride, stride_w=stride)

    def dense(self, x, units, gain=1.0, biased=True):
        weights = self.numbers((units, x.shape[-1]), (gain / x.shape[-1]) ** 0.5)
        if self.quantized:
            scales = np.abs(weights).max(axis=1) / 127
            grid = Quantization(tuple(scales.tolist()), (0,) * units)
            weights = self.constant(np.rint(weights / scales[:, None]), "int8", grid)
        bias = self.numbers(units, 0.05) if biased else None
        return self.op("FULLY_CONNECTED", x, weights, bias, keep_num_dims=True)

    def pool(self, x):
        return self.op("MAX_POOL_2D", x, filter_height=2, filter_width=2, stride_h=2, stride_w=2)

    def doubled(self, x):
        return self.op("RESIZE_BILINEAR", x, [2 * n for n in x.shape[1:3]], half_pixel_centers=True)

    def swish(self, x):
        return self.op("MUL", x, self.op("LOGISTIC", x))

    def norm(self, x, centred=True):
        last = [x.rank - 1]
        x = self.op("SUB", x, self.op("MEAN", x, last, keep_dims=True)) if centred else x
        power = self.op("MEAN", self.op("MUL", x, x), last, keep_dims=True)
        scaled = self.op("MUL", x, self.op("RSQRT", self.op("ADD", power, [1e-5])))
        scaled = self.op("MUL", scaled, 1 + self.numbers(x.shape[-1], 0.1))
        return self.op("ADD", scaled, self.numbers(x.shape[-1], 0.1)) if centred else scaled

    def attention(self, x, heads, causal=False, biased=True):
        batch, tokens, width = x.shape

        def split(order):
            y = self.op(
                "RESHAPE", self.dense(x, width, biased=biased), [batch, tokens, heads, width // heads]
            )
            return self.op("TRANSPOSE", y, order)

        scores = self.op("BATCH_MATMUL", split([0, 2, 1, 3]), split([0, 2, 3, 1]))
        scores = self.op("MUL", scores, [(width // heads) ** -0.5])
        if causal:
            scores = self.op("ADD", scores, np.triu(np.full((1, 1, tokens, tokens), -1e4, np.float32), 1))
        mixed = self.op("BATCH_MATMUL", self.op("SOFTMAX", scores, beta=1.0), split([0, 2, 1, 3]))
        merged = self.op("RESHAPE", self.op("TRANSPOSE", mixed, [0, 2, 1, 3]), list(x.shape))
        return self.dense(merged, width, 0.3, biased)

    def encoder(self, x, layers, heads):
        for _ in range(layers):
            x = self.op("ADD", x, self.attention(self.norm(x), heads))
            hidden = self.op("GELU", self.dense(self.norm(x), 4 * x.shape[-1]))
            x = self.op("ADD", x, self.dense(hidden, x.shape[-1], 0.3))
        return self.norm(x)

    def decoder(self, x, layers, heads, hidden):
        for _ in range(layers):
            y = self.attention(self.norm(x, centred=False), heads, causal=x.shape[1] > 1, biased=False)
            x = self.op("ADD", x, y)
            y = self.norm(x, centred=False)
            y = self.op(
                "MUL", self.swish(self.dense(y, hidden, biased=False)), self.dense(y, hidden, biased=False)
            )
            x = self.op("ADD", x, self.dense(y, x.shape[-1], 0.3, biased=False))
        return self.norm(x, centred=False)


def unet(n):
    x, skips = n.start(1, 256, 256, 3), []
    for channels in (32, 64, 128, 256):
        skips.append(n.conv(n.conv(x, channels), channels))
        x = n.pool(skips[-1])
    x = n.conv(n.conv(x, 512), 512)
    for skip in reversed(skips):
        x = n.op("CONCATENATION", n.doubled(n.conv(x, skip.shape[3], 1)), skip, axis=3)
        x = n.conv(n.conv(x, skip.shape[3]), skip.shape[3])
    return n.conv(x, 2, 1, activation="NONE")


def super_resolution(n):
    x = first = n.conv(n.start(1, 128, 128, 3), 64)
    for _ in range(8):
        x = n.op("ADD", x, n.conv(n.conv(x, 64), 64, activation="NONE", gain=0.1))
    x = n.op("ADD", first, n.conv(x, 64, activation="NONE", gain=1))
    return n.op("DEPTH_TO_SPACE", n.conv(x, 12, activation="NONE"), block_size=2)


def speech_encoder(n):
    return n.encoder(n.dense(n.start(1, 1500, 80), 384), 4, 6)


def language_256(n):
    return n.decoder(n.start(1, 256, 576), 8, 9, 1536)


def language_1(n):
    return n.decoder(n.start(1, 1, 576), 8, 9, 1536)


def efficientnet_b0(n):
    x = n.swish(n.conv(n.start(1, 224, 224, 3), 32, stride=2, activation="NONE"))
    stages = [(1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)]
    for growth, channels, count, stride, size in (
        *stages,
        (6, 112, 3, 1, 5),
        (6, 192, 4, 2, 5),
        (6, 320, 1, 1, 3),
    ):
        for block in range(count):
            y = x if growth == 1 else n.swish(n.conv(x, growth * x.shape[3], 1, activation="NONE"))
            y = n.swish(n.depthwise(y, size, 1 if block else stride))
            squeezed = n.conv(n.op("MEAN", y, [1, 2], keep_dims=True), x.shape[3] // 4, 1, activation="NONE")
            gate = n.op("LOGISTIC", n.conv(n.swish(squeezed), y.shape[3], 1, activation="NONE"))
            y = n.conv(n.op("MUL", y, gate), channels, 1, activation="NONE", gain=4)
            x = n.op("ADD", x, y) if block else y
    return n.dense(n.op("MEAN", n.swish(n.conv(x, 1280, 1, activation="NONE")), [1, 2]), 1000)


def vgg(n):
    x = n.start(1, 160, 160, 3)
    for channels, count in ((48, 2), (96, 2), (192, 3), (384, 3)):
        for _ in range(count):
            x = n.conv(x, channels)
        x = n.pool(x)
    return n.dense(n.op("MEAN", x, [1, 2]), 100)


def denoiser(n):
    """Its image is no multiple of any tile, and its filters are 5×5."""
    x = noisy = n.start(1, 150, 202, 3)
    for _ in range(7):
        x = n.conv(x, 40, 5)
    return n.op("SUB", noisy, n.conv(x, 3, activation="NONE"))


def convnext(n):
    x = n.conv(n.start(1, 224, 224, 3), 96, 4, 4, "NONE")
    for stage, count in enumerate((2, 2, 6, 2)):
        x = n.conv(n.norm(x), 2 * x.shape[3], 2, 2, "NONE", 1) if stage else x
        for _ in range(count):
            y = n.op("GELU", n.conv(n.norm(n.depthwise(x, 7, 1)), 4 * x.shape[3], 1, activation="NONE"))
            x = n.op("ADD", x, n.conv(y, x.shape[3], 1, activation="NONE", gain=0.3))
    return n.dense(n.op("MEAN", x, [1, 2]), 1000)


def image_decoder(n):
    """As in latent diffusion: attention over all pixels, and then convolutions of a growing image."""
    rows = n.op("RESHAPE", n.conv(n.start(1, 32, 32, 4), 256), [1, 1024, 256])
    x = n.op("RESHAPE", n.op("ADD", rows, n.attention(n.norm(rows), 8)), [1, 32, 32, 256])
    for channels in (192, 96, 48):
        x = n.conv(n.doubled(x), channels, activation="NONE", gain=1)
        x = n.op("ADD", x, n.conv(n.swish(n.norm(x)), channels, activation="NONE", gain=1))
    return n.conv(x, 3, activation="NONE")


def text_512(n):
    return n.op("MEAN", n.encoder(n.start(1, 512, 768), 3, 12), [1])


def language_int8(n):
    n.quantized = True
    return n.decoder(n.start(1, 1, 2048), 4, 16, 5632)


def image_translator(n):
    """As pix2pix: strided 4×4 convolutions down, and transposed ones up."""
    x, skips = n.start(1, 192, 256, 3), []
    for channels in (48, 96, 192, 384):
        skips.append(x := n.conv(x, channels, 4, 2))
    for skip in reversed(skips[:-1]):
        x = n.op("CONCATENATION", n.op("RELU", n.transposed(x, skip.shape[3])), skip, axis=3)
    return n.op("TANH", n.transposed(x, 3))


def detector(n):
    """As YOLOv8: stages that split and join their channels, and a pyramid."""

    def unit(x, channels, size=1, stride=1):
        return n.swish(n.conv(x, channels, size, stride, "NONE"))

    def stage(x, channels, count):
        parts = [unit(x, channels // 2), unit(x, channels // 2)]
        for _ in range(count):
            parts.append(n.op("ADD", parts[-1], unit(unit(parts[-1], channels // 2, 3), channels // 2, 3)))
        return unit(n.op("CONCATENATION", *parts, axis=3), channels)

    x, levels = unit(n.start(1, 416, 416, 3), 32, 3, 2), []
    for channels, count in ((64, 1), (128, 2), (256, 2), (512, 1)):
        levels.append(x := stage(unit(x, channels, 3, 2), channels, count))
    for level in (levels[2], levels[1]):
        larger = n.op("RESIZE_NEAREST_NEIGHBOR", x, list(level.shape[1:3]))
        x = stage(n.op("CONCATENATION", larger, level, axis=3), level.shape[3], 1)
    return n.conv(unit(x, 128, 3), 24, 1, activation="NONE")


def dilated_segmenter(n):
    """As DeepLab on a small residual network."""
    x = n.pool(n.conv(n.start(1, 321, 321, 3), 64, 7, 2))
    for channels, stride, rate in ((64, 1, 1), (128, 2, 1), (224, 1, 2), (320, 1, 4)):
        x = n.conv(x, channels, 3, stride, dilation=rate)
        y = n.conv(n.conv(x, channels, dilation=rate), channels, activation="NONE", gain=0.3, dilation=rate)
        x = n.op("ADD", x, y, fused_activation_function="RELU")
    x = n.op("CONCATENATION", *(n.conv(x, 128, dilation=rate) for rate in (1, 6, 12)), axis=3)
    return n.doubled(n.conv(n.conv(x, 128, 1), 21, 1, activation="NONE"))


def vocoder(n):
    """As WaveNet: gated, dilated convolutions along 6,000 samples."""
    x = n.conv(n.start(1, 1, 6000, 20), 112, (1, 7), activation="NONE", gain=1)
    for rate in (1, 3, 9, 27, 1, 3, 9, 27):
        value, gate = (n.conv(x, 112, (1, 5), activation="NONE", dilation=rate) for _ in range(2))
        gated = n.op("MUL", n.op("TANH", value), n.op("LOGISTIC", gate))
        x = n.op("ADD", x, n.conv(gated, 112, 1, activation="NONE", gain=0.5))
    return n.conv(x, 4, (1, 7), activation="NONE")


def mixer(n):
    """As MLP-Mixer: dense layers across the patches, and across the channels."""
    x = n.op("RESHAPE", n.conv(n.start(1, 288, 288, 3), 512, 16, 16, "NONE"), [1, 324, 512])
    for _ in range(6):
        across = n.op("TRANSPOSE", n.norm(x), [0, 2, 1])
        across = n.dense(n.op("GELU", n.dense(across, 256)), 324, 0.3)
        x = n.op("ADD", x, n.op("TRANSPOSE", across, [0, 2, 1]))
        x = n.op("ADD", x, n.dense(n.op("GELU", n.dense(n.norm(x), 2048)), 512, 0.3))
    return n.dense(n.op("MEAN", n.norm(x), [1]), 1000)


def resnext(n):
    """Its 3×3 convolutions have 32 groups."""
    x = n.pool(n.conv(n.start(1, 256, 256, 3), 64, 7, 2))
    for stage, width in enumerate((128, 256, 512, 1024)):
        for block in range(2):
            stride = 2 if stage and not block else 1
            y = n.conv(n.conv(x, width, 1), width, 3, stride, groups=32)
            shortcut = x if block else n.conv(x, 2 * width, 1, stride, "NONE", 1)
            y = n.conv(y, 2 * width, 1, activation="NONE", gain=0.3)
            x = n.op("ADD", shortcut, y, fused_activation_function="RELU")
    return n.dense(n.op("MEAN", x, [1, 2]), 1000)


TUNED_ON = (unet, super_resolution, speech_encoder, language_256, language_1, efficientnet_b0)
ALSO_IN_VIEW = (vgg, denoiser, convnext, image_decoder, text_512, language_int8)
HELD_OUT = (image_translator, detector, dilated_segmenter, vocoder, mixer, resnext)  # written afterwards


def model_of(write):
    net = Net()
    net.outputs = [write(net)]
    return Model.from_graph(net.graph(), write.__name__)


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for write in (*TUNED_ON, *ALSO_IN_VIEW, *HELD_OUT):
        if not names or write.__name__ in names:
            Path(folder, f"{write.__name__}.tflite").write_bytes(model_of(write).data)
