"""Shared by the tests of pieces and of blame."""

from liteprobe.harness import check
from tests.benchmarks import faults


def fault_in(model, index, kind="wrong channel"):
    return faults.Fault(kind, index, model.graph.values[model.graph.ops[index].outputs[0]].name, 0.3)


def one(*arguments, **options):
    (result,) = check(*arguments, **options).results
    return result
