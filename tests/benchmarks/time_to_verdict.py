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
# Leaves the CPU time of the command's own process, which does no compiling, in the file that comes first.
TIMED = """
import atexit, pathlib, sys, time
from liteprobe.harness.cli import main

file = pathlib.Path(sys.argv.pop(1))
atexit.register(lambda: file.write_text(str(time.process_time())))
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


def first_check(path, folder, spec="xnnpack", again=False):
    """All processes' time, the peak, and the command's own time. Bytecode is kept, as after installing."""
    if not again:
        shutil.rmtree(os.path.join(folder, "expectations"), ignore_errors=True)
    own, variables = Path(folder, "seconds"), {**with_bytecode(folder), "LITEPROBE_CACHE_DIR": folder}
    cost = cost_of("-c", TIMED, own, "check", path, "-b", spec, codes=(0, 1), **variables)
    return *cost, float(own.read_text())


def with_bytecode(folder):
    return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": os.path.join(folder, "bytecode")}


def against_the_script(path, folder, args):
    def turn():
        plain, (first, peak, _) = (
            cost_of("-c", PLAIN, path, **with_bytecode(folder))[0],
            first_check(path, folder),
        )
        return plain, first, peak, first_check(path, folder, again=True)[0] if args.again else 0

    plain, first, peak, second = np.median([turn() for _ in range(args.turns)], axis=0)
    cells = {"File, MB": f"{os.path.getsize(path) / 1e6:.1f}", "Peak, MB": f"{peak / 1e6:.0f}"}
    cells |= {"Script, s": f"{plain:.2f}", "Check, s": f"{first:.2f}", "÷ script": f"{first / plain:.1f}"}
    return cells | ({"Second check ÷ script": f"{second / plain:.1f}"} if args.again else {})


def half_against_single(path, folder, args):
    """A turn before the counted ones fills the driver's cache of compiled kernels."""
    specs = [f"{args.half}:precision={precision}" for precision in ("fp32", "fp16")]
    turns = [[first_check(path, folder, spec) for spec in specs] for _ in range(args.turns + 1)]
    single, half = np.median(turns[1:], axis=0)
    cells = {"fp32, s": f"{single[0]:.2f}", "fp16 ÷ fp32": f"{half[0] / single[0]:.1f}"}
    return cells | {"Without the agent": f"{half[2] / single[2]:.1f}"}


def main(args, folder):
    for layers in args.decoder:  # in another process, since a child's peak starts from its parent's
        args.models.append(os.path.join(folder, f"decoder_of_{layers}_layers.tflite"))
        writer = multiprocessing.Process(target=write_decoder, args=(args.models[-1], layers, args.fed_back))
        writer.start()
        writer.join()
    for height in args.picture:
        args.models.append(os.path.join(folder, f"picture_of_{height}_rows.tflite"))
        write_filter(args.models[-1], height)
    tiny = Path(__file__).parents[1] / "cases" / "buried_control.tflite"
    measure = half_against_single if args.half else against_the_script
    headings = ["Model", *measure(tiny, folder, argparse.Namespace(**{**vars(args), "turns": 1}))]
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for path in args.models:
        try:
            cells = measure(path, folder, args).values()
        except ChildProcessError as error:
            cells = [str(error)]
        print("|", " | ".join([Path(path).stem, *cells]), "|", flush=True)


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
    parser.add_argument("--half", metavar="BACKEND", help="set its check at fp16 beside that at fp32 instead")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), scratch)
