"""Against the real Caffe."""

import pytest

from onnxport_caffe.ops import ops
from tests.caffe.building import SMALL, SMALL_WEIGHTS, caffemodel, declare, field, layer, noise
from tests.caffe.random_networks import make_fixtures
from tests.caffe.record import LAYERS
from tests.caffe.test_networks import TRAINING
from tests.support.fixtures import load_fixtures, survey
from tests.support.running import codes

pytestmark = pytest.mark.live("caffe")
FIXTURES = {fixture.name: fixture for fixture in load_fixtures(LAYERS)}


def assert_verified(report):
    assert report.ok, report.problems
    assert (report.verification.reference, report.verification.name) == ("framework", "Caffe 1.0.0")
    assert report.verification.max_error < 1e-5
    assert "weak_reference" not in codes(report.warnings)


@pytest.mark.parametrize("name", ["V0", "LSTM", "BatchNorm and Scale", "fully convolutional"])
def test_a_recorded_network_verifies(name, tmp_path):
    assert_verified(FIXTURES[name].export(tmp_path, verify="require"))


def test_a_training_network_verifies_without_its_database(export):
    text = TRAINING.replace('top: "loss"', 'top: "loss" top: "prob"').encode("utf-16")
    report = export(text, SMALL_WEIGHTS, verify="require")
    assert_verified(report)
    assert report.verification.sizes["batch"] == [1, 2, 3]


def test_untrained_weights_and_the_stock_part_of_a_fork_model_verify(export):
    assert_verified(export(SMALL + layer("Mystery", "a: 1", "fc"), weights="none", outputs="fc", verify="require"))


def test_half_precision_weights_verify(export):
    half = field(7, field(1, b"\x02")) + b"\x50\x02" + field(12, noise(2).astype("<f2").tobytes())
    assert_verified(export(declare(x=(1, 2)) + layer("Bias", name="b"), caffemodel(b=[half]), verify="require"))


def test_a_wrong_converter_is_caught_and_its_layer_named(export, monkeypatch):
    monkeypatch.setitem(ops.converters, "ReLU", lambda b, op: b.op("LeakyRelu", *op.inputs, alpha=0.01))
    report = export(SMALL, SMALL_WEIGHTS, verify="auto")
    assert report.status == "mismatch"
    assert "ReLU 'relu'" in report.problems[0].where


def test_a_network_that_caffe_aborts_on_is_not_called_verified(export):
    report = export(SMALL + layer("Flatten", "", "fc", "fc"), SMALL_WEIGHTS, verify="auto").raise_for_status()
    assert report.verification.reference == "none"
    assert any(warning.code == "not_verified" and "in-place" in warning.message for warning in report.warnings)


def test_random_networks():
    counts, wrong = survey(make_fixtures(range(10)))
    assert not wrong
    assert counts["matched"] >= 7
