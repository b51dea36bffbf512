"""`fix` as users run it: what it writes, what it reports, and what it refuses."""

import json
import shlex
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.harness import check, fix
from liteprobe.harness.device.agent import Agent
from liteprobe.harness.fixing.entries import EntryPoint
from liteprobe.harness.inputs.subjects import InputOptions, load_subjects
from liteprobe.harness.oracle.expectations import Expectations
from liteprobe.harness.rewrite import search
from liteprobe.harness.rewrite.rule import rewrites
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.errors import UsageError
from liteprobe.lowlevel.model import GraphBuilder, GraphEditor, Model, Quantization, Value
from liteprobe.lowlevel.model.contents import Contents, Signature
from tests import models
from tests.conftest import TESTS
from tests.decoders import RandomDecoder

TO_FIX = TESTS / "cases" / "to_fix"
REFUSED, WRONG = TO_FIX / "relu_0_to_1.tflite", TO_FIX / "tconv_same_odd.tflite"


def is_whole(result):
    return result.status == "pass" and result.delegated_ops == result.total_ops


def interface(model):
    ports = [(x.name, x.shape, x.dtype, x.quantization) for x in (*model.inputs, *model.outputs)]
    names = {key: (list(each.inputs), list(each.outputs)) for key, each in model.signatures.items()}
    return ports, names, model.metadata, model.files


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *(
            (name, "webgpu")
            for name in ("add_rank3_const_rank4", "bmm_broadcast", "broadcast_to", "const_op")
        ),
        *((name, "webgpu") for name in ("gathernd_any", "one_hot_rank_3", "relu_0_to_1", "tconv_same_odd")),
        ("window_6d", "webgpu"),
        ("window_6d", "litert-gpu"),
        ("slice_past_end_rank_4", "gl"),
        ("tapped_before_relu", "gl"),
    ],
)
def test_a_model_comes_out_whole_and_right_with_the_same_interface(name, backend, tmp_path):
    source, out = TO_FIX / f"{name}.tflite", tmp_path / "out.tflite"
    stored = source.read_bytes()
    report = fix(source, backend, out)
    [result] = report.results
    assert is_whole(result)
    assert not is_whole(result.before)
    assert report.rewrites
    assert interface(Model.load(out)) == interface(Model.load(source))
    assert source.read_bytes() == stored


def test_a_fault_of_tflites_own_kernel_is_cured(tmp_path):
    report = fix(TO_FIX / "depthwise_one_scale_128.tflite", "cpu", tmp_path / "out.tflite")
    assert [(result.before.status, result.status) for result in report.results] == [("fail", "pass")]
    assert [each.rule for each in report.rewrites] == ["scale-for-each-channel"]


def test_a_fault_that_only_a_goldens_inputs_show_is_cured(tmp_path):
    source, golden = TO_FIX / "softmax_leading_mask.tflite", TO_FIX / "softmax_leading_mask.npz"
    [result] = fix(source, "webgpu", tmp_path / "out.tflite", golden=golden).results
    assert result.before.status == "fail"
    assert is_whole(result)


def test_the_inner_ops_of_an_int8_model_reach_litert_gpu_through_float_borders(tmp_path):
    source, out = models.image("int8"), tmp_path / "out.tflite"
    report = fix(source, "litert-gpu", out)
    [result] = report.results
    assert (result.before.status, result.status) == ("fail", "pass")
    assert [left.op for left in result.fallback.cpu_ops] == ["DEQUANTIZE", "QUANTIZE"]
    assert interface(Model.load(out)) == interface(source)


def test_no_8_bit_tensor_goes_round_an_op_that_stays_on_the_cpu(monkeypatch, tmp_path):
    monkeypatch.setattr(search, "RULES", ())
    b, grid = GraphBuilder(), {"dtype": "int8", "quantization": Quantization((1 / 32,), (0,))}
    x, y = (b.input(models.SHAPE, **grid) for _ in "xy")
    skipping = b.op("ADD", b.op("MUL", b.op("ADD", x, y, **grid), y, **grid), x, **grid)
    refused = b.op("RELU_0_TO_1", b.op("DEQUANTIZE", b.op("MUL", skipping, y, **grid)))
    source = b.model(b.op("ADD", b.op("QUANTIZE", refused, **grid), skipping, **grid))
    [result] = fix(source, "litert-gpu", tmp_path / "out.tflite").results
    assert (result.before.status, result.status) == ("fail", "pass")
    assert [left.op for left in result.fallback.cpu_ops].count("MUL") == 0


def test_a_model_that_needs_nothing_is_copied(tmp_path):
    source, out = models.saved(models.add(), tmp_path), models.saved(models.image(), tmp_path, "old.tflite")
    report = fix(source, ["gl", "xnnpack"], out)
    assert report.rewrites == []
    assert out.read_bytes() == source.read_bytes()


def test_one_file_serves_several_backends(tmp_path):
    report = fix(TO_FIX / "broadcast_to.tflite", ["gl", "webgpu"], tmp_path / "out.tflite")
    assert [is_whole(result) for result in report.results] == [True, True]


def test_each_signature_and_the_metadata_survive(tmp_path):
    first, second = GraphBuilder(), GraphBuilder()
    clipped = first.op("RELU_0_TO_1", first.input(models.SHAPE))
    spread = second.op("BROADCAST_TO", second.input((1, 1, 4, 4)), list(models.SHAPE))
    signatures = {
        "clip": Signature(0, {"x": 0}, {"y": clipped}),
        "spread": Signature(1, {"row": 0}, {"rows": spread}),
    }
    contents = Contents(
        (first.graph(clipped), second.graph(spread)), signatures, metadata=(("licence", b"MIT"),)
    )
    source, out = Model.from_contents(contents, "two.tflite"), tmp_path / "out.tflite"
    report = fix(source, "webgpu", out)
    assert {result.signature: is_whole(result) for result in report.results} == {"clip": True, "spread": True}
    assert {each.subgraph for each in report.rewrites} == {0, 1}
    assert interface(Model.load(out)) == interface(source)


def test_a_language_model_decodes_through_its_rewritten_signatures():
    options, rewritten = InputOptions(), RandomDecoder(hidden=16).model()
    with Expectations(load_subjects(RandomDecoder().model(), options)[-1], options, Agent()) as truth:
        decoder = EntryPoint(1, truth, fixes_shape=False).subject_for(rewritten).decoder
    assert decoder.source is rewritten
    for phase in (decoder.prefill, decoder.decode):
        assert phase.model.sha256 == rewritten.select(phase.key).sha256


def test_a_bundle_is_written_back_with_its_other_members(tmp_path):
    members = {"a.tflite": REFUSED.read_bytes(), "b.tflite": models.add().data, "labels.txt": b"cat\ndog\n"}
    with zipfile.ZipFile(tmp_path / "in.task", "w") as bundle:
        for name, data in members.items():
            bundle.writestr(name, bytes(data))
    report = fix(tmp_path / "in.task", "webgpu", tmp_path / "out.task")
    assert {each.model for each in report.rewrites} == {"a.tflite"}
    with zipfile.ZipFile(tmp_path / "out.task") as bundle:
        assert bundle.namelist() == list(members)
        assert [bundle.read(name) == bytes(data) for name, data in members.items()] == [False, True, True]
    assert all(map(is_whole, check(tmp_path / "out.task", "webgpu").results))


def dynamic():
    b = GraphBuilder()
    x = b.input((1, 4), name="x", dynamic_axes=(0,))
    return b.model(b.op("RELU_0_TO_1", x, outputs=[Value("y", (1, 4), dynamic_axes=(0,))]))


def test_a_dynamic_axis_is_fixed_only_by_shape(tmp_path):
    out = tmp_path / "out.tflite"
    fix(dynamic(), "webgpu", out)
    with open_runner(Model.load(out).with_input_shapes([(5, 4)]), "cpu") as runner:
        x = np.linspace(-1, 2, 20, dtype=np.float32).reshape(5, 4)
        np.testing.assert_array_equal(runner.run([x])[0], x.clip(0, 1))
    [result] = fix(dynamic(), "webgpu", out, shapes={"x": (3, 4)}).results
    assert is_whole(result)
    assert [(x.shape, x.dynamic_axes) for x in Model.load(out).inputs] == [((3, 4), ())]


def test_a_file_that_only_got_its_shape_is_proved_too(tmp_path):
    b = GraphBuilder()
    x = b.input((1, 4), name="x", dynamic_axes=(0,))
    source = b.model(b.op("TANH", x, outputs=[Value("y", (1, 4), dynamic_axes=(0,))]))
    report = fix(source, "cpu", tmp_path / "out.tflite", shapes={"x": (3, 4)})
    assert [each.rule for each in report.rewrites] == ["fixed-shape"]
    assert report.proved_in_float64


def test_the_report_claims_no_proof_in_float64_where_the_reference_lacks_the_model(cli, tmp_path):
    edit = GraphEditor(models.with_strings().graph)
    edit.outputs = [edit.op("RELU_0_TO_1", *edit.outputs)]
    (tmp_path / "model.tflite").write_bytes(Model.from_graph(edit.graph()).data)
    done = cli("fix", tmp_path / "model.tflite", "-b", "webgpu", "-o", tmp_path / "out.tflite")
    assert "proved equal to its source on TFLite's own kernels" in done.stdout


@pytest.mark.parametrize(
    ("software", "source_ms", "lean_ms", "reshapes"),
    [(False, 1, 1.5, 0), (False, 3, 1.5, 3), (False, 1, 2.5, 3), (True, 1, 1.5, 3)],
)
def test_reshapes_go_only_where_that_gains_on_a_faster_source(
    software, source_ms, lean_ms, reshapes, backend_with, tmp_path
):
    """The rewritten model takes 2 ms with its RESHAPEs. The agent times it, and its times are replaced."""

    def open_model(self, model, spec, time_on=None):
        names = [op.name for op in model.graph.ops]
        self.ms = source_ms if "RELU_0_TO_1" in names else 2 if "RESHAPE" in names else lean_ms
        return replace(Agent.open(self, model, spec, time_on), software=software)

    def ask(self, request, *arguments, **fields):
        reply = Agent.ask(self, request, *arguments, **fields)
        return [0, self.ms / 1e3, 1 / self.ms] if request == "time" else reply  # only their median is right

    backend_with(Agent, open=open_model, ask=ask)
    [result] = fix(models.reshaped_norm(then="RELU_0_TO_1"), "webgpu", tmp_path / "out.tflite").results
    assert is_whole(result)
    assert [op.name for op in Model.load(tmp_path / "out.tflite").graph.ops].count("RESHAPE") == reshapes
    assert result.before.median_ms == pytest.approx(source_ms)


def of_rank_5():
    b = GraphBuilder()
    return b.model(b.op("TANH", b.input((2, 2, 3, 2, 4))))


@pytest.mark.parametrize(
    ("source", "backend"),
    [(of_rank_5(), "webgpu"), (models.image("int8"), "litert-gpu"), (models.add(), None)],
)
def test_check_suggests_fix_no_more_once_only_forced_ops_are_left(source, backend, plugin, cli, tmp_path):
    backend, out = backend or plugin("wrong"), tmp_path / "out.tflite"
    assert "liteprobe fix " in cli("check", models.saved(source, tmp_path), "-b", backend).stdout
    [result] = fix(source, backend, out).results
    assert (is_whole(result), result.to_json()["cpu_ops_forced"]) == (False, True)
    assert "liteprobe fix" not in cli("check", out, "-b", backend).stdout


def test_check_suggests_fix_again_for_a_backend_that_refuses_more(cli, tmp_path):
    b = GraphBuilder()
    x, y = b.input((1, 4, 6, 5)), b.input((1, 4, 6, 1))  # gl can't broadcast that
    source = b.model(b.op("ADD", b.op("RELU_0_TO_1", x), y))
    assert fix(source, "webgpu", tmp_path / "out.tflite").rewrites
    assert "liteprobe fix " in cli("check", tmp_path / "out.tflite", "-b", "gl").stdout


def rms_norm(b, x):
    mean = b.op("MEAN", b.op("SQUARE", x), [3], keep_dims=True)
    return b.op("MUL", x, b.op("RSQRT", b.op("ADD", mean, [1e-6])))


def softplus(b, x):
    return b.op("LOG", b.op("ADD", b.op("EXP", x), [1.0]))


def masked_softmax(b, x):
    mask = np.where(np.arange(4)[:, None] > np.arange(8), 0, -1e9)  # its first row is masked whole
    return b.op("SOFTMAX", b.op("ADD", x, mask.reshape(1, 1, 4, 8)), beta=1.0)


def scaled_down_later(b, x):
    weights = np.random.default_rng(0).normal(0, 300, (8, 1, 1, 8))
    return b.op("MUL", b.op("RELU", b.op("CONV_2D", x, weights, np.zeros(8))), [1e-3])


@pytest.mark.parametrize(
    ("write", "size", "rule"),
    [
        (rms_norm, 900, "scaled-norm"),
        (softplus, 40, "stable-softplus"),
        (masked_softmax, 3, "finite-mask"),
        (scaled_down_later, 300, "rescale"),
    ],
)
def test_an_overflow_at_fp16_is_cured_on_the_gpu(write, size, rule, tmp_path):
    b = GraphBuilder()
    source = b.model(write(b, b.input((1, 4, 4, 8), name="x")))
    report = fix(source, "webgpu:precision=fp16", tmp_path / "out.tflite", ranges={"x": (-size, size)})
    [result] = report.results
    assert result.before.status != "pass"
    assert is_whole(result)
    assert rule in [each.rule for each in report.rewrites]


def test_a_conditional_rewrite_states_its_condition_and_is_tried_on_awkward_inputs(tmp_path):
    b = GraphBuilder()
    source = b.model(masked_softmax(b, b.input((1, 4, 4, 8))))
    report = fix(source, "webgpu:precision=fp16", tmp_path / "out.tflite")
    mask = next(each for each in report.rewrites if each.rule == "finite-mask")
    assert "10,000" in mask.condition
    assert mask.stress.keys() == {"loud", "tied", "infinite"}
    assert mask.stress["tied"] == 0


def test_a_fault_that_nobody_has_seen_is_cured_by_another_form(plugin, tmp_path):
    report = fix(models.add(), plugin("wrong"), tmp_path / "out.tflite")
    [result] = report.results
    assert result.before.status == "fail"
    assert result.status in ("pass", "unsupported")
    assert check(tmp_path / "out.tflite", plugin("wrong")).results[0].status == result.status


@rewrites("RELU_0_TO_1")
def forgets_the_floor(edit, x):
    """A planted fault."""
    return edit.op("MINIMUM", x, 1)


def test_a_rule_that_changes_the_numbers_is_dropped_for_the_next(monkeypatch, tmp_path):
    monkeypatch.setattr(search, "RULES", (forgets_the_floor, *search.RULES))
    b = GraphBuilder()
    source = b.model(b.op("NEG", b.op("RELU_0_TO_1", b.input(models.SHAPE))))
    report = fix(source, "gl", tmp_path / "out.tflite")
    assert [each.rule for each in report.rewrites] == ["by-definition"]


def test_no_unequal_model_is_ever_written(monkeypatch, tmp_path):
    monkeypatch.setattr(search, "RULES", (forgets_the_floor,))
    out = tmp_path / "out.tflite"
    with pytest.raises(UsageError, match="no rewritten model is equal"):
        fix(REFUSED, "webgpu", out)
    assert not out.exists()


def test_check_ends_with_a_command_that_cures_it_and_the_reports_say_what_changed(cli, tmp_path):
    source = tmp_path / "my <b> model.tflite"
    source.write_bytes(WRONG.read_bytes())
    advice = cli("check", source, "-b", "webgpu", "--range", "-2,2", expect=1).stdout.splitlines()[-2]
    command = shlex.split(advice[advice.index("liteprobe fix") :])
    assert command[-4:] == ["--range", "-2.0,2.0", "-o", "fixed.tflite"]
    done = cli(*command[1:], "--json", "r.json", "--html", "r.html", expect=0, cwd=tmp_path)
    assert "valid-then-crop" in done.stdout
    report = json.loads((tmp_path / "r.json").read_text())
    [result], [rewrite] = report["results"], report["rewrites"]
    assert (result["before"]["status"], result["status"]) == ("fail", "pass")
    assert (rewrite["rule"], rewrite["ops"]) == ("valid-then-crop", [1])
    assert "webgpu gets it wrong" in rewrite["why"]
    assert {each["rule"] for each in result["changed_ops"]} == {"valid-then-crop"}
    page = (tmp_path / "r.html").read_text()
    assert "valid-then-crop" in page
    assert "<b> model" not in page


def test_it_works_round_the_faults_of_another_device(cli, tmp_path):
    source, out = TO_FIX / "tapped_before_relu.tflite", tmp_path / "out.tflite"
    cli("fix", source, "-b", "gl", "--on", "exec:sh -c", "-o", out, expect=0)
    assert is_whole(check(out, "gl").results[0])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("model.tflite -o out.tflite", "needs the backends"),
        ("model.tflite -b webgpu -o model.tflite", "model.tflite"),
        ("model.tflite -b webgpu -o link.tflite", "link.tflite"),
        ("model.tflite -b webgpu -o notes.txt", "notes.txt"),
        ("model.tflite -b webgpu -o out.tflite --json out.tflite", "out.tflite"),
        ("model.tflite -b nonesuch -o out.tflite", "nonesuch"),
        ("model.tflite -b webgpu --shape x=1,2 -o out.tflite", "x"),
        ("notes.txt -b webgpu -o out.tflite", "notes.txt"),
        (". -b webgpu -o out.tflite", "folder"),
    ],
)
def test_bad_input_gets_an_error_and_no_file(arguments, words, cli, tmp_path):
    (tmp_path / "model.tflite").write_bytes(REFUSED.read_bytes())
    (tmp_path / "link.tflite").symlink_to("model.tflite")
    (tmp_path / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert words in cli("fix", *arguments.split(), expect=2, cwd=tmp_path).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_missing_backend_writes_no_file(cli, tmp_path):
    done = cli("fix", REFUSED, "-b", "external:lib=./absent.so", "-o", "out.tflite", cwd=tmp_path)
    assert done.returncode != 0
    assert list(tmp_path.iterdir()) == []
