"""Which tensors become outputs when a file was saved with its losses, and open placeholders as inputs."""

import pytest

import onnxport
from tests.cntk.recorded import TRAINED
from tests.support.running import assert_computes, codes


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    TRAINED.unpack(tmp_path)
    monkeypatch.chdir(tmp_path)


def export(source, **options):
    return onnxport.export(source, "model.onnx", **{"verify": "off", **options})


def names(specs):
    return [spec.name for spec in specs]


@pytest.mark.parametrize("source", [name for name in TRAINED.files if name.startswith("loss_")])
def test_a_loss_written_by_hand_is_dropped_and_named(source):
    report = export(source).raise_for_status()
    assert (names(report.inputs), names(report.outputs)) == (["x"], ["z"])
    assert codes(report.warnings) == ["heads_dropped"]
    assert report.warnings[0].message.endswith("they read: y.")


@pytest.mark.parametrize(
    ("source", "inputs", "outputs"),
    [
        ("actor_critic", "x", "value policy"),
        ("actor_critic_and_policy", "x", "policy value"),
        ("softmax_and_loss", "x", "p"),
        ("pair", "other x", "left right distance"),
        ("anomaly", "x", "rebuilt anomaly"),
        ("pooled", "x y", "pooled"),
        ("best_allowed", "x y", "best"),
    ],
)
def test_every_prediction_and_every_score_with_no_label_is_an_output(source, inputs, outputs):
    report = export(source).raise_for_status()
    assert (sorted(names(report.inputs)), names(report.outputs)) == (inputs.split(), outputs.split())


def test_both_halves_of_one_layer_are_predictions():
    assert sorted(names(export("gaussian").raise_for_status().outputs)) == ["mean", "spread"]


def test_a_placeholder_with_a_shape_is_an_input():
    assert list(map(str, export("placeholder").raise_for_status().inputs)) == ["x [batch, 4] float32"]


@pytest.mark.parametrize(
    ("source", "inputs"),
    [
        ("placeholder_without_axes", ()),
        ("placeholder_without_axes", "batch,steps,3"),
        ("placeholder_without_shape", "x=batch,sequence,3"),
        ("placeholder_without_shape", "2,4,3"),
    ],
)
def test_a_placeholder_gets_the_axes_that_the_model_needs(source, inputs):
    export(source, inputs=inputs).raise_for_status()
    assert_computes("model.onnx", TRAINED.runs)


def test_a_placeholder_with_no_shape_gets_one_from_the_weights():
    assert export("placeholder_without_shape").raise_for_status().inputs[0].shape == ("batch", "sequence", 3)
    assert_computes("model.onnx", TRAINED.runs)
    assert onnxport.inspect("placeholder_without_shape").raise_for_status().inputs[0].shape is None


def test_a_shape_that_does_not_fit_a_placeholder():
    assert codes(export("placeholder_without_axes", inputs="batch,a,b,3").problems) == ["bad_input"]


@pytest.mark.live("cntk")
@pytest.mark.parametrize(("source", "inputs"), [("placeholder", ()), ("placeholder_without_shape", "batch,time,3")])
def test_placeholders_are_verified(source, inputs):
    assert export(source, inputs=inputs, verify="require").raise_for_status().verification.reference == "framework"
