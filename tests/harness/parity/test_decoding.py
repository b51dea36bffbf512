"""Language models: decoding through the backend's own cache, and activations that stay floats."""

from dataclasses import replace

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.device.agent import Agent, Stopped
from liteprobe.harness.inputs.subjects import InputOptions, load_subjects
from liteprobe.harness.oracle.expectations import Expectations
from liteprobe.harness.parity.check import check_subject
from liteprobe.harness.reference import sampling
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.harness.status import Pieces, Status
from liteprobe.lowlevel.model import GraphBuilder, Model, Op, Quantization
from tests.benchmarks import faults
from tests.decoders import AlteredAgent, RandomDecoder, with_misplaced_update


@pytest.fixture(scope="module")
def agent():
    with AlteredAgent() as opened:
        yield opened


@pytest.fixture(scope="module")
def decoder():
    return RandomDecoder().model()


def last_result(agent, model, alter=lambda model: model, spec="cpu", pieces=Pieces.NEVER, **options):
    options, agent.alter = InputOptions(**options), alter
    agent.float_kernels.clear()
    with Expectations(load_subjects(model, options)[-1], options, Agent()) as expectations:
        return check_subject(agent, spec, expectations, pieces).result


def takes_a_prompt(model):
    return model.inputs[0].shape == (1, 8)


@pytest.mark.parametrize("int8", [False, True])
def test_a_healthy_backend_follows_the_reference_through_its_own_cache(int8):
    report = check(RandomDecoder(int8=int8).model(), "xnnpack")
    prefill, decode = report.to_json()["results"]
    assert (prefill["status"], decode["status"], "decoding" in prefill) == ("pass", "pass", False)
    found = decode["decoding"]
    assert (found["prefill"], found["prompt_tokens"], found["steps"]) == ("prefill_8", 8, 8)
    assert found["first_wrong_step"] is None
    assert found["top_token_agreement"] >= (0.75 if int8 else 1)


@pytest.mark.parametrize(("position", "step"), [(8, 1), (11, 4), (14, 7)])
def test_a_misplaced_cache_update_is_found_at_its_step(agent, decoder, position, step):
    result = last_result(agent, decoder, lambda model: with_misplaced_update(model, position))
    assert (result.status, result.decoding.first_wrong_step) == ("fail", step)
    assert any(f"leaves the reference at step {step}" in words for words in (result.reason, *result.notes))


def test_a_wrong_cache_from_the_prompt_fails_a_decode_signature_that_is_right_alone(agent, decoder):
    def alter(model):
        return with_misplaced_update(model, 0) if takes_a_prompt(model) else model

    result = last_result(agent, decoder, alter)
    assert (result.status, result.decoding.first_wrong_step, result.blame) == ("fail", 0, "runtime")
    assert {output.status for output in result.outputs} == {"pass"}
    assert "prefill_8" in result.reason


def with_reversed_logits(model):
    values = [replace(v, data=v.data[::-1]) if v.name == "head" else v for v in model.graph.values]
    return model.with_graphs([replace(model.graph, values=tuple(values))])


@pytest.mark.parametrize("position", [9, 12])
def test_wrong_numbers_before_a_misplaced_update_come_first(agent, decoder, position):
    result = last_result(agent, decoder, lambda m: with_misplaced_update(with_reversed_logits(m), position))
    assert result.decoding.first_wrong_step == 1


def test_other_top_tokens_are_counted(agent, decoder):
    found = last_result(agent, decoder, with_reversed_logits).decoding
    assert (found.top_token_agreement, found.first_other_token, found.first_wrong_step) == (0, 1, 1)


def test_a_refused_prefill_leaves_an_empty_cache(agent, decoder):
    def alter(model):
        if takes_a_prompt(model):
            raise Stopped(Status.UNSUPPORTED, "no")
        return model

    result = last_result(agent, decoder, alter, steps=3)
    assert (result.status, result.decoding.prefill, result.decoding.steps) == ("pass", None, 3)


def test_a_prompt_leaves_room_in_the_cache_and_may_be_given(agent):
    model = RandomDecoder(capacity=8).model(prefill_8=8, decode=1)
    found = last_result(agent, model, rtol=1e-4).decoding
    assert (found.prompt_tokens, found.steps, found.first_wrong_step) == (4, 4, None)
    decode = load_subjects(model, InputOptions())[1]
    given = replace(decode.decoder, given=np.arange(8)[None])
    assert given.prompt(4, 0).tolist() == [[0, 1, 2, 3, 4]]
    tokens, places, mask, *_ = given.prefill.inputs(0, np.array([[5, 6]]), given.prefill.empty_cache(), 0)
    assert (tokens.tolist(), places.tolist()) == ([[5, 6, *[0] * 6]], [0, 1, *[0] * 6])
    assert (mask[0, 0, :3, :3] == 0).tolist() == [[True, False, False], [True, True, False], [False] * 3]


def test_signatures_without_a_common_cache_say_that_nothing_was_decoded(decoder):
    signatures = dict(decoder.signatures)
    outputs = {f"slice{i}": index for i, index in enumerate(signatures["prefill_8"].outputs.values())}
    signatures["prefill_8"] = replace(signatures["prefill_8"], outputs=outputs)
    decode = load_subjects(
        Model.from_contents(replace(decoder.contents, signatures=signatures)), InputOptions()
    )[1]
    assert decode.decoder is None
    assert decode.notes[0].startswith("no prompt was decoded")


def dynamic_range():
    b, rng = GraphBuilder(), np.random.default_rng(0)
    x = b.input((4, 64))
    for units in (48, 40):
        steps = rng.integers(-127, 128, (units, b.values[x].shape[1]))
        weights = b.constant(steps, "int8", Quantization((2.0**-9,) * units, (0,) * units))
        x = b.op("TANH", b.op("FULLY_CONNECTED", x, weights, -1, dtype="float32", version=12))
    return b.model(x)


def in_floats(model, only=slice(None)):
    """As a backend that unpacks the weights, or some of them."""
    values = list(model.graph.values)
    for index in [i for i, value in enumerate(values) if value.quantization][only]:
        real = values[index].quantization.dequantize(values[index].data).astype(np.float32)
        values[index] = replace(values[index], data=real, dtype="float32", quantization=None)
    return model.part(replace(model.graph, values=tuple(values)))


def test_a_backend_that_keeps_floats_is_held_to_their_tolerance(agent):
    model = dynamic_range()
    small = faults.Fault("small scale", 0, model.graph.values[model.graph.ops[0].outputs[0]].name, 0.0)
    healthy = last_result(agent, model, in_floats)
    assert (healthy.status, healthy.resolution < 1e-3) == ("pass", True)
    assert any("doesn't quantize activations" in note for note in healthy.notes)
    assert last_result(agent, model, lambda each: faults.plant(in_floats(each), small)).status == "fail"


@pytest.mark.parametrize("spec", ["cpu", "xnnpack"])
def test_a_backend_that_quantizes_in_any_op_keeps_the_wider_tolerance(agent, spec):
    def mixed(model):
        smaller = [v.shape for v in model.graph.values if v.quantization][-1] == (40, 48)
        return in_floats(model, slice(-1, None)) if smaller else model

    for alter in (lambda model: model, mixed):
        result = last_result(agent, dynamic_range(), alter, spec, Pieces.AUTO)
        assert (result.status, result.whole_resolution > 1e-2) == ("pass", True)
        assert any(agent.float_kernels.values()) == (alter is mixed)


@pytest.mark.parametrize(
    ("sharpness", "precision", "tips"),
    [(1, "fp32", False), (99, "fp32", True), (99, "fp32 in floats", False)],
)
def test_only_attention_that_8_bits_can_tip_widens_the_margin(monkeypatch, sharpness, precision, tips):
    b, rng = GraphBuilder(), np.random.default_rng(0)
    weights = b.constant(rng.integers(-127, 128, (32, 32)), "int8", Quantization((2.0**-7,), (0,)))
    scores = b.op("FULLY_CONNECTED", b.input((64, 32)), weights, -1, dtype="float32")
    shares = b.op("SOFTMAX", b.op("MUL", scores, float(sharpness)))
    evaluator, x = (
        Evaluator(b.graph(b.op("FULLY_CONNECTED", shares, weights, -1, dtype="float32"))),
        rng.random((64, 32), "f4"),
    )
    [usual] = evaluator.bounds([x], precision)
    monkeypatch.setattr(sampling, "_TIPPED_MARGIN", 1)
    [plain] = evaluator.bounds([x], precision)
    width = plain.high - plain.truth
    share = np.linalg.norm(width) / np.linalg.norm(plain.truth)
    assert np.allclose(usual.high - usual.truth, (1 + share * tips) * width, atol=0)


def without_last_update(model):
    graph = model.graph
    last = [op for op in graph.ops if op.name == "DYNAMIC_UPDATE_SLICE"][-1]
    copy = Op("MAXIMUM", (last.inputs[0], last.inputs[0]), last.outputs)
    return model.with_graphs([replace(graph, ops=tuple(copy if op is last else op for op in graph.ops))])


@pytest.mark.parametrize(
    ("alter", "step", "words"),
    [
        (lambda model: with_misplaced_update(model, 10), 3, "changed that the step only hands on"),
        (lambda model: model if takes_a_prompt(model) else without_last_update(model), 1, "was written"),
    ],
)
def test_the_place_of_an_update_is_judged_however_wide_its_tolerance_is(agent, decoder, alter, step, words):
    result = last_result(agent, decoder, alter, atol=1e3)
    assert (result.status, result.decoding.first_wrong_step) == ("fail", step)
    assert words in result.reason
