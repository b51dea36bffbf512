import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.lowlevel.errors import ClosedError, UsageError
from liteprobe.lowlevel.model import GraphBuilder, Value
from tests.harness.helpers import make_oracle
from tests.harness.verdict.helpers import judged, network, verdict_of


def test_each_expectation_is_computed_once_for_all_threads(monkeypatch):
    calls, simulate = [], Evaluator.bounds_steps
    monkeypatch.setattr(Evaluator, "bounds_steps", lambda *args: calls.append(args[2]) or simulate(*args))
    with make_oracle(network()) as oracle, ThreadPoolExecutor(6) as pool:
        bands = list(pool.map(lambda number: oracle.bands(number % 3, "fp32")[0], range(18)))
    assert calls == ["fp32"] * 3
    np.testing.assert_array_equal(bands[1].above, bands[16].above)


def test_memory_stays_flat_in_the_number_of_samples(monkeypatch):
    b = GraphBuilder()
    model = b.model(b.op("NEG", b.input((200_000,))))

    def peak(samples, cores):
        monkeypatch.setattr("os.cpu_count", lambda: cores)
        tracemalloc.start()
        with make_oracle(model, samples=samples) as oracle:
            assert judged(oracle, lambda inputs: [-inputs[0]]).status == "pass"
            most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    few = peak(3, cores=1)
    assert peak(30, cores=1) < 1.2 * few
    # Two more samples are worked on ahead. How much of their work overlaps is up to the scheduler.
    assert peak(30, cores=16) < 3 * few


def test_a_given_input_comes_first_and_a_stuck_output_is_still_caught():
    given, first = np.ones((1, 12, 12, 3), np.float32), []
    with make_oracle(network(), samples=1, given={0: given}) as oracle:
        np.testing.assert_array_equal(oracle.inputs(0)[0], given)
    assert verdict_of(network(), samples=1, given={0: given}).status == "pass"
    stuck = verdict_of(network(), spoil=lambda y: first.append(y) or first[0], samples=1, given={0: given})
    assert stuck.status == "fail"


def test_an_output_of_the_given_inputs_alone_is_exercised_too():
    b = GraphBuilder()
    model = b.model(b.op("MEAN", b.input((9, 9)), [0, 1]), b.op("NEG", b.input((5,))))
    verdict = verdict_of(model, given={0: np.arange(81, dtype="f4").reshape(9, 9)})
    assert [output.status for output in verdict.outputs] == ["pass", "pass"]


def test_misuse():
    with pytest.raises(UsageError, match="samples"):
        check(network(), "cpu", samples=0)
    with make_oracle(network()) as oracle, pytest.raises(UsageError, match="precision"):
        oracle.bands(0, "fp8")
    with pytest.raises(ClosedError):
        oracle.inputs(0)


@pytest.mark.parametrize(
    ("bias", "options"), [(3, {}), (4, {"stride_h": -1}), (4, {"dilation_w_factor": -2})]
)
def test_a_model_whose_operands_do_not_fit_is_left_to_tflite(bias, options):
    b = GraphBuilder()
    operands = b.input((1, 5, 5, 2)), np.ones((4, 3, 3, 2)), np.ones(bias)
    model = b.model(b.op("CONV_2D", *operands, outputs=[Value("y", (1, 5, 5, 4))], **options))
    with make_oracle(model, run_cpu=lambda inputs: [np.ones((1, 5, 5, 4), np.float32)]) as oracle:
        assert oracle.reference == "cpu"
        assert "CONV_2D with these operands" in oracle.notes[0]
