"""How `check` grows with ten times the samples, ops, pixels or weights, and what `--help` costs.

    python -m tests.benchmarks.scaling

Times are CPU seconds. The start is what a check of a tiny model takes.
"""

import tempfile
from pathlib import Path

import numpy as np

from liteprobe.lowlevel.model import GraphBuilder, Model
from tests.benchmarks.processes import cost_of
from tests.decoders import RandomDecoder


def chain(layers, rows):
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    value = builder.input((1, rows, 96, 8))
    for _ in range(layers):
        branch = builder.op("CONV_2D", value, rng.uniform(-0.1, 0.1, (8, 1, 1, 8)), np.zeros(8))
        value = builder.op("ADD", value, builder.op("TANH", branch))
    return builder.model(value)


def decoder(hidden):
    return Model.from_graph(RandomDecoder(4, 256, hidden, int8=True).graph(1, True)[0])


def main(folder):
    path = Path(folder) / "model.tflite"
    variables = {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": folder,
        "LITEPROBE_EXPECTATIONS_MB": "0",
    }

    def checked(model, samples=3):
        path.write_bytes(model.data)
        return cost_of(
            "-m", "liteprobe.harness", "check", path, "-b", "xnnpack", f"--samples={samples}", **variables
        )

    start = min(checked(chain(1, 1))[0] for _ in range(3))
    commands = ("-m", "liteprobe.harness", "--help"), ("-c", "import numpy")
    ours, numpy = np.median([[cost_of(*each, **variables)[0] for each in commands] for _ in range(5)], axis=0)
    print(f"a check starts in {start:.2f} s; --help takes {ours / numpy:.2f} times `import numpy`")
    base = checked(chain(8, 96))
    for name, (small, large) in {
        "samples": (base, checked(chain(8, 96), 30)),
        "ops": (base, checked(chain(80, 96))),
        "pixels": (base, checked(chain(8, 960))),
        "weights": (checked(decoder(4000)), checked(decoder(43000))),
    }.items():
        whole, net, memory = large[0] / small[0], (large[0] - start) / (small[0] - start), large[1] / small[1]
        print(f"10× {name:8} {whole:4.1f}× the time, {net:4.1f}× less the start, {memory:4.1f}× the memory")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
