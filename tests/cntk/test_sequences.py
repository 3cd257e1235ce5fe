"""What the user sees of unequal lengths, decoders and noise. `test_operators.py` checks the numbers."""

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._runtime.ort import Session
from tests.cntk.recorded import MODELS, UNUSUAL
from tests.support.running import codes


def exported(name, folder, **options):
    return MODELS[name].export(folder, **options).raise_for_status()


@pytest.mark.parametrize(
    ("name", "output", "warned"),
    [
        ("shifts", "y0", False),
        ("shifts", "y1", True),
        ("steps", "y0", False),
        ("steps", "y1", True),
        ("whole_sequences", "y0", True),
        ("whole_sequences", "y7", False),
        ("cells_by_hand", "y1", False),
        ("gru", "y0", True),
        ("rnn_stacks", "y0", False),
        ("rnn_stacks", "y1", True),
        ("steps_by_position", "y0", False),
    ],
)
def test_export_warns_exactly_where_padding_changes_the_result(name, output, warned, tmp_path):
    report = exported(name, tmp_path, outputs=[output])
    assert ("padding_matters" in codes(report.warnings)) == warned
    feed = {spec.name: MODELS[name].runs[0]["inputs"][spec.name] for spec in report.inputs}
    longer = {
        spec.name: np.concatenate([feed[spec.name], feed[spec.name][:, :2] + 9], 1) if "sequence" in spec.shape else x
        for spec, x in zip(report.inputs, feed.values(), strict=True)
    }
    plain, padded = (Session(tmp_path / "model.onnx").run(arrays)[output] for arrays in (feed, longer))
    assert np.allclose(plain, padded[:, : plain.shape[1]], atol=1e-6) != warned


def test_each_sequence_axis_gets_one_input_for_its_lengths(tmp_path):
    report = exported("ragged_attention", tmp_path)
    assert sorted(map(str, report.inputs[2:])) == ["x0_lengths [batch] int64", "x1_lengths [batch] int64"]
    assert report.warnings == []


def test_lengths_for_a_model_with_no_sequences(tmp_path):
    report = MODELS["idle_sequence_axis"].export(tmp_path, args={"lengths": True})
    assert report.status == "usage"
    assert codes(report.problems) == ["unused_option"]


@pytest.mark.parametrize("name", ["greedy_decoder", "decoder_as_long_as_its_input", "ragged_attention_decoder"])
def test_a_decoder_is_a_loop_that_stops_with_its_last_sample(name, tmp_path):
    exported(name, tmp_path)
    (loop,) = [node for node in onnx.load(tmp_path / "model.onnx").graph.node if node.op_type == "Loop"]
    session, steps = Session(tmp_path / "model.onnx", expose=loop.output[-1:]), []
    for run in MODELS[name].runs:
        words = run["outputs"]["y0"]
        assert len(session.run(run["inputs"])[loop.output[-1]]) <= words.shape[1] + 1
        steps.append(set(words.sum((1, 2))))
    assert max(map(len, steps)) > 1, "the samples of a batch should stop at different steps"


def test_the_report_says_what_a_batch_of_uneven_results_gives(tmp_path):
    assert "padded_output" in codes(exported("greedy_decoder", tmp_path).warnings)
    assert "padded_output" not in codes(exported("steps_by_position", tmp_path).warnings)
    report = exported("greedy_decoder", tmp_path, args={"lengths": True})
    assert [spec.name for spec in report.outputs] == ["y0", "y0_lengths"]


def test_the_report_names_each_noise_inputs_distribution(tmp_path):
    said = " ".join(warning.message for warning in exported("noise", tmp_path).warnings)
    assert "'noise0'. Feed it numbers from a normal distribution with mean 1 and standard deviation 2." in said
    assert "gives 1 with probability 0.25" in said
    shapes = {spec.name: spec.shape for spec in onnxport.inspect(tmp_path / "model.cntk").inputs}
    assert [shapes[f"noise{index}"] for index in range(3)] == [("batch", 3), (2, 3), ("batch", "sequence", 2)]


def test_a_reshape_that_fixes_the_length_is_refused_until_input_does(tmp_path):
    UNUSUAL.unpack(tmp_path)
    source, model = tmp_path / "fixed_steps", tmp_path / "model.onnx"
    report = onnxport.export(source, model, verify="off")
    assert report.status == "unsupported"
    assert "--input" in report.problems[0].message
    onnxport.export(source, model, verify="off", inputs="batch,4,3").raise_for_status()
    data = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    np.testing.assert_array_equal(*Session(model).run({"steps": data}).values(), data.reshape(2, 12))
