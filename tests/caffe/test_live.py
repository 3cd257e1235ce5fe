"""Against the real Caffe."""

from functools import partial

import pytest

from onnxport_caffe.ops import ops
from tests.caffe.building import SMALL, SMALL_WEIGHTS, caffemodel, declare, field, layer, noise
from tests.caffe.random_networks import make_fixtures
from tests.caffe.record import LAYERS
from tests.caffe.test_forks import DETECTORS
from tests.caffe.test_networks import TRAINING, warning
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
    assert report.verification.sizes["batch"][:3] == [1, 2, 3]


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


def assert_verified_with_stand_ins(report, *kinds):
    assert report.ok, report.problems
    assert report.verification.name == "Caffe 1.0.0 with stand-ins"
    assert all(kind in warning(report, "stand_ins") for kind in kinds)


def test_caffes_own_layers_stand_in_for_a_forks(export):
    text = (
        declare(x=(1, 4, 6, 6))
        + layer("ConvolutionDepthwise", "kernel_size: 3 pad: 4", tops="a")
        + layer("AutoCrop", "", "a x", "b")
        + layer("BatchNorm", "scale_bias: true", "b", "b")
        + layer("Convolution", "num_output: 4 kernel_size: 3 pad: 2 hole: 2", "b", "c")
        + layer("Dropout", "scale_train: false", "c", "c")
        + layer("Pooling", "global_pooling: true pool: AVE", "c", "d")
        + layer("Axpy", "", "d c x", "e")
        + layer("Reshape", "shape { dim: [0, 1, 4, 6, 6] }", "e", "f")
        + layer("Convolution3D", "num_output: 2 kernel_size: 3 kernel_depth: 2 temporal_pad: 1", "f")
    )
    report = export(text, weights="none", verify="require")
    assert_verified_with_stand_ins(report, "ConvolutionDepthwise", "AutoCrop", "BatchNorm", "Axpy", "Convolution3D")


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_verifies(export, name):
    assert_verified_with_stand_ins(export(DETECTORS[name], weights="none", verify="require"))


def test_a_v1_fork_verifies(export):
    text = """input: "x" input_dim: [1, 2, 5, 5]
        layers { name: "c" type: CONVOLUTION bottom: "x" top: "c" blobs_lr: 1 strict_dim: false
                 convolution_param { num_output: 2 kernel_size: 2 hole: 2 } }
        layers { type: RELU bottom: "c" top: "c" }
        layers { type: INTERP bottom: "c" top: "y" interp_param { zoom_factor: 2 } }"""
    report = export(text, caffemodel(c=[noise((1, 1, 2, 8)), noise(2)]), verify="require")
    assert_verified_with_stand_ins(report, "Convolution", "Interp")


def test_a_wrong_converter_of_a_forks_layer_is_caught(export, monkeypatch):
    monkeypatch.setitem(ops.converters, "Mish", lambda b, op: b.op("Relu", *op.inputs))
    report = export(SMALL.replace("ReLU", "Mish"), SMALL_WEIGHTS, verify="auto")
    assert report.status == "mismatch"
    assert "Mish 'relu'" in report.problems[0].where


GATE = """
import pathlib
import caffe, numpy as np
pathlib.Path("ran").touch()
class Gate(caffe.Layer):
    def setup(self, bottom, top): self.blobs.add_blob(1)
    def reshape(self, bottom, top): top[0].reshape(*bottom[0].data.shape)
    def forward(self, bottom, top): top[0].data[...] = np.tanh(bottom[0].data * self.blobs[0].data)
"""
CONVERTER = """
from onnxport.graph import Registry
ops = Registry()
ops.register("mine.Gate")(lambda b, op: b.op("Tanh", b.mul(*op.inputs)))
"""


@pytest.mark.parametrize("before", ["", layer("Mish", tops="x")], ids=["alone", "beside a stand-in"])
def test_a_python_layer_beside_the_prototxt_runs_only_when_the_comparison_is_required(export, tmp_path, before):
    (tmp_path / "converters.py").write_text(CONVERTER)
    text = declare(x=(1, 4)) + before + layer("Python", 'module: "mine" layer: "Gate"', name="gate")
    run = partial(export, text, caffemodel(gate=[noise(1)]), converters="converters.py")
    assert "module 'mine'" in run(verify="require").problems[0].message
    (tmp_path / "mine.py").write_text(GATE)
    assert "--verify require" in warning(run(verify="auto"), "not_verified")
    assert not (tmp_path / "ran").exists()
    assert run(verify="require").raise_for_status().verification.reference == "framework"
    assert not (tmp_path / "__pycache__").exists()


def test_random_networks():
    counts, wrong = survey(make_fixtures(range(10)))
    assert not wrong
    assert counts["matched"] >= 7
