"""Plants a fault in a language model's cache update, and shows what `check` says of its decode signature.

    python -m tests.benchmarks.cache_fault MODEL POSITION [-b SPEC]

At this one position, the last layer's update goes to the next slot. Random samples hardly ever meet that.
"""

import argparse

from liteprobe.harness.device.agent import Agent
from liteprobe.harness.inputs.subjects import InputOptions, load_subjects
from liteprobe.harness.oracle.expectations import Expectations
from liteprobe.harness.parity.check import check_subject
from liteprobe.harness.status import Pieces
from tests.decoders import AlteredAgent, with_misplaced_update


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("position", type=int)
    parser.add_argument("-b", "--backend", default="xnnpack")
    args, options = parser.parse_args(), InputOptions()
    subject = next(subject for subject in load_subjects(args.model, options) if subject.decoder)
    with Expectations(subject, options, Agent()) as expectations, AlteredAgent(1800) as agent:
        agent.alter = lambda model: with_misplaced_update(model, args.position)
        result = check_subject(agent, args.backend, expectations, Pieces.NEVER).result
    print(f"{result.status}: {result.reason}\n{result.decoding}")


if __name__ == "__main__":
    main()
