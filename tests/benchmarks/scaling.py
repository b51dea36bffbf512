"""How `check` grows with ten times the samples, ops or pixels, and what `--help` costs.

python -m tests.benchmarks.scaling
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from liteprobe.lowlevel.model import GraphBuilder


def chain(layers, rows):
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    value = builder.input((1, rows, 96, 8))
    for _ in range(layers):
        branch = builder.op("CONV_2D", value, rng.uniform(-0.1, 0.1, (8, 1, 1, 8)), np.zeros(8))
        value = builder.op("ADD", value, builder.op("TANH", branch))
    return builder.model(value)


def measure(*command):
    """Seconds, and the peak memory in MB of the largest process."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} ended with status {status}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main():
    liteprobe = str(Path(sys.executable).with_name("liteprobe"))
    pairs = [
        (measure(liteprobe, "--help")[0], measure(sys.executable, "-c", "import numpy")[0]) for _ in range(15)
    ]
    ours, numpy = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"--help takes {ours:.3f} s, {ours / numpy:.2f} times `import numpy`")
    variants = {
        "base": (8, 96, 3),
        "10× samples": (8, 96, 30),
        "10× ops": (80, 96, 3),
        "10× pixels": (8, 960, 3),
    }
    base = None
    with tempfile.TemporaryDirectory() as folder:
        for name, (layers, rows, samples) in variants.items():
            path = Path(folder) / "model.tflite"
            path.write_bytes(chain(layers, rows).data)
            seconds, memory = measure(liteprobe, "check", str(path), "-b", "xnnpack", f"--samples={samples}")
            base = base or (seconds, memory)
            time_ratio, memory_ratio = seconds / base[0], memory / base[1]
            print(f"{name:12} {seconds:6.1f} s {time_ratio:5.1f}×  {memory:5.0f} MB {memory_ratio:4.1f}×")


if __name__ == "__main__":
    main()
