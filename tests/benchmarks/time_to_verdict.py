"""The CPU time and memory of a first `check -b xnnpack`, beside a plain script on Google's interpreter.

    python -m tests.benchmarks.time_to_verdict MODEL... [--decoder LAYERS]... [--picture ROWS]... [OPTIONS]

The script starts the interpreter twice, with and without XNNPACK, and runs four inputs on each. A time is
that of all processes, and the turns' median. A peak is that of the largest process, mapped files included.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from liteprobe.lowlevel.model import GraphBuilder, Model
from tests.benchmarks.processes import cost_of
from tests.decoders import RandomDecoder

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
# XNNPACK stands in for a backend at fp16, so that no driver's compiling or emulation counts.
AS_HALF = """
from dataclasses import replace
from liteprobe.harness.cli import main, tuning

with tuning.starting(True):
    from liteprobe.harness.device.agent import Agent
    from liteprobe.harness.oracle.expectations import Expectations
opened, foresee = Agent.open, Expectations.foresee
Agent.open = lambda *arguments: replace(opened(*arguments), precision="fp16")
Expectations.foresee = lambda self, backends: foresee(self, [type(backends[0])("cpu")])
main()
"""


def write_decoder(path, layers, fed_back):
    """Of 67 MB for each layer and 131 MB besides, with a cache of 256 tokens. A signature feeds that back."""
    decoder = RandomDecoder(layers, 2048, 8192, 16, 32000, 256, int8=True)
    model = decoder.model(decode=1) if fed_back else Model.from_graph(decoder.graph(1, True)[0])
    Path(path).write_bytes(model.data)


def write_filter(path, height):
    """Two 3×3 convolutions of a picture of 16:9."""
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    value = builder.input((1, height, height * 16 // 9, 3))
    for activation in ("RELU", "NONE"):
        weights = rng.normal(0, 0.2, (3, 3, 3, 3))
        value = builder.op("CONV_2D", value, weights, np.zeros(3), fused_activation_function=activation)
    Path(path).write_bytes(builder.model(value).data)


def measure(path, folder, again=False, half=False):
    """The script and the checks. All keep their bytecode, as an installed package does."""
    variables = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": os.path.join(folder, "bytecode")}
    check, ours = ("check", path, "-b", "xnnpack"), variables | {"LITEPROBE_CACHE_DIR": folder}
    shutil.rmtree(os.path.join(folder, "expectations"), ignore_errors=True)
    costs = [cost_of("-c", PLAIN, path, **variables)]
    costs += [cost_of("-m", "liteprobe.harness", *check, codes=(0, 1), **ours) for _ in range(1 + again)]
    return costs + [cost_of("-c", AS_HALF, *check, **ours) for _ in range(half)]


def main(args, folder):
    for layers in args.decoder:  # in another process, since a child's peak starts from its parent's
        args.models.append(os.path.join(folder, f"decoder_of_{layers}_layers.tflite"))
        writer = multiprocessing.Process(target=write_decoder, args=(args.models[-1], layers, args.fed_back))
        writer.start()
        writer.join()
    for height in args.picture:
        args.models.append(os.path.join(folder, f"picture_of_{height}_rows.tflite"))
        write_filter(args.models[-1], height)
    measure(Path(__file__).parents[1] / "cases" / "buried_control.tflite", folder)
    headings = ["Model", "File, MB", "Peak, MB", "Script, s", "Check, s", "÷ script"]
    headings += ["Second check ÷ script"] * args.again + ["fp16 ÷ fp32"] * args.half
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for path in args.models:
        try:
            turns = [measure(path, folder, args.again, args.half) for _ in range(args.turns)]
        except ChildProcessError as error:
            print(f"| {Path(path).stem} | {error} |", flush=True)
            continue
        (plain, _), (first, peak), *others = np.median(turns, axis=0)
        bases = [plain] * args.again + [first] * args.half
        cells = [f"{os.path.getsize(path) / 1e6:.1f}", f"{peak / 1e6:.0f}", f"{plain:.2f}", f"{first:.2f}"]
        ratios = [first / plain, *(seconds / base for (seconds, _), base in zip(others, bases, strict=True))]
        print(
            "|", " | ".join([Path(path).stem, *cells, *(f"{ratio:.1f}" for ratio in ratios)]), "|", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--decoder", type=int, action="append", default=[], help="add one with int8 weights")
    parser.add_argument(
        "--picture", type=int, action="append", default=[], help="add a filter of this height"
    )
    parser.add_argument("--fed-back", action="store_true", help="make each sample of it four steps")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--again", action="store_true", help="time a second check, which finds the cache")
    parser.add_argument("--half", action="store_true", help="time a check with fp16's tolerances and pieces")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), scratch)
