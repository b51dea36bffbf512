"""How long `check -b xnnpack` takes, first and second, beside a plain script on Google's interpreter.

    python -m tests.benchmarks.time_to_verdict MODEL...

The script starts the interpreter twice, with and without XNNPACK, and runs four inputs on each.
Each figure is the median of seven turns.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

TURNS = 7
PLAIN = """
import sys
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType as Kernels

for kernels in (Kernels.BUILTIN_WITHOUT_DEFAULT_DELEGATES, Kernels.BUILTIN):
    interpreter = Interpreter(sys.argv[1], experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for _ in range(4):
        for tensor in interpreter.get_input_details():
            interpreter.set_tensor(tensor["index"], np.random.random(tensor["shape"]).astype(tensor["dtype"]))
        interpreter.invoke()
        [interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()]
"""


def timed(*arguments, **variables):
    """Seconds on the clock, and of the processors."""
    before, started = os.times(), time.monotonic()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | variables)
    after = os.times()
    return time.monotonic() - started, sum(after[2:4]) - sum(before[2:4])


def measure(path, folder):
    """The script, then two checks. All keep their bytecode, as an installed package does."""
    compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": os.path.join(folder, "bytecode")}
    check = "-m", "liteprobe.harness", "check", path, "-b", "xnnpack"
    shutil.rmtree(os.path.join(folder, "expectations"), ignore_errors=True)
    plain = timed("-c", PLAIN, path, **compiled)
    return plain, *(timed(*check, LITEPROBE_CACHE_DIR=folder, **compiled) for _ in range(2))


def main(paths, folder):
    measure(Path(__file__).parents[1] / "cases" / "buried_control.tflite", folder)
    print("| Model | Script | First check | Second check |\n|---|---|---|---|")
    for path in paths:
        plain, *checks = np.median([measure(path, folder) for _ in range(TURNS)], axis=0)
        ratios = " | ".join(
            f"{wall / plain[0]:.2f}× ({used / plain[1]:.1f}× in CPU)" for wall, used in checks
        )
        print(
            f"| {os.path.basename(path)} | {plain[0]:.2f} s ({plain[1]:.2f} s of CPU) | {ratios} |",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1:], scratch)
