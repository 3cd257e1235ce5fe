"""With the real CNTK as the reference."""

import pytest

import onnxport
from onnxport_cntk.ops import ops
from tests.cntk.large_container import to_large_container
from tests.cntk.random_networks import make_fixtures
from tests.cntk.real import call
from tests.cntk.recorded import MODELS, UNUSUAL
from tests.support.fixtures import survey
from tests.support.running import codes

live = pytest.mark.live("cntk")
CLASSIFIERS = ["resnet20", "resnet152", "alexnet", "inception"]


def assert_verified(report):
    assert report.ok, report.problems
    assert (report.verification.reference, report.verification.name) == ("framework", "CNTK 2.7")
    assert "weak_reference" not in codes(report.warnings)


@pytest.fixture(scope="module")
def classifiers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifiers")
    call("classifiers", {"paths": {name: str(folder / name) for name in CLASSIFIERS}, "shrink": 16})
    return folder


@live
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_narrow_classifiers_with_training_heads(name, classifiers):
    report = onnxport.export(classifiers / name, classifiers / f"{name}.onnx", verify="require")
    assert_verified(report)
    assert [spec.name for spec in report.inputs + report.outputs] == ["features", "z"]


@live
@pytest.mark.parametrize(
    "name",
    [
        *("ragged_attention", "rnn_stacks", "look_ups", "region_pooling", "free_dimensions", "half_precision"),
        *("v1_tagger_12", "ragged_steps_by_values", "ragged_attention_decoder", "given_lengths", "noise"),
        "regrouped_steps",
    ],
)
def test_verifies(name, tmp_path):
    assert_verified(MODELS[name].export(tmp_path, verify="require"))


@live
def test_cntk_reads_the_large_container_as_we_do(tmp_path):
    (tmp_path / "large").write_bytes(to_large_container(UNUSUAL.files["trained"]))
    assert_verified(onnxport.export(tmp_path / "large", tmp_path / "model.onnx", verify="require"))


@live
def test_a_wrong_converter_is_caught_and_its_layer_named(tmp_path, monkeypatch):
    monkeypatch.setitem(ops.converters, "Tanh", lambda b, op: b.op("Sigmoid", *op.inputs))
    UNUSUAL.unpack(tmp_path)
    report = onnxport.export(tmp_path / "trained", tmp_path / "model.onnx", verify="require")
    assert report.status == "mismatch"
    assert report.problems[0].where == "'hidden', made by Tanh"
    assert not (tmp_path / "model.onnx").exists()


@live
def test_random_networks():
    counts, wrong = survey(make_fixtures(range(12)))
    assert not wrong
    assert counts["matched"] >= 10


def test_without_cntk_the_report_says_how_to_get_it(tmp_path, no_environments):
    report = MODELS["gru"].export(tmp_path, verify="require")
    assert report.status == "unavailable"
    assert "onnxport env install cntk" in report.problems[0].message
