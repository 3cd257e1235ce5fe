"""Exports that are verified against the real Caffe2."""

import numpy as np
import pytest

from onnxport_caffe2.ops import ops
from onnxport_caffe2.ops.images import DEPROCESS, PREPROCESS
from tests.caffe2.cases.networks import NHWC_BLOCK
from tests.caffe2.models import classifier, export, failure, save
from tests.caffe2.nets import fill, op
from tests.caffe2.random_networks import make_fixtures
from tests.support.fixtures import survey
from tests.support.running import codes

live = pytest.mark.live("caffe2")


def test_without_caffe2_the_report_says_how_to_get_it(folder, no_environments):
    report = export(verify="auto")
    assert report.ok, report.problems
    assert report.verification.reference == "none"
    assert "onnxport env install caffe2" in report.warnings[0].message
    assert export(verify="require").status == "unavailable"


@live
def test_a_net_with_a_gpu_copy_a_loss_and_drawn_weights_is_verified(folder):
    predict, init = classifier()
    predict[-1:] = [op("CopyGPUToCPU", "fc", "logits"), op("SoftmaxWithLoss", "logits label", "prob loss")]
    init[0] = op("XavierFill", "", "conv_w", shape=[4, 3, 3, 3])
    save(folder, predict, init, ["prob", "loss"])
    report = export(verify="require", weights="none")
    assert (report.problems, report.verification.reference) == ([], "framework")
    assert report.verification.sizes["batch"][:3] == [1, 2, 3]
    assert "weak_reference" not in codes(report.warnings)


@live
def test_a_net_saved_for_a_gpu_is_verified(folder):
    for name in ("predict_net.pb", "init_net.pb"):
        with open(folder / name, "ab") as file:
            file.write(b"\x2a\x02\x08\x01")  # device_option { device_type: 1 }
    assert export(verify="require").problems == []


@live
def test_style_transfer_is_verified_without_its_noise(folder):
    nodes = [
        op(PREPROCESS, "x mean", "b0", noise_std=5.0),
        op("Scale", "b0", "b0", scale=0.5),
        op(DEPROCESS, "b0 mean"),
    ]
    save(folder, nodes, [fill("mean", np.float32([104, 117, 123]))], ["y"])
    report = export(verify="require", inputs="1,8,8,4")
    assert (report.problems, codes(report.warnings)) == ([], ["noise_dropped"])


@live
def test_embedding_bags_get_lengths_that_add_up(folder):
    save(folder, [op("SparseLengthsSum", "table ids lengths")], [fill("table", np.float32([[1, 2], [3, 5]]))])
    assert export(verify="require", inputs=["ids=count", "lengths=batch"]).problems == []


@live
def test_a_wrong_converter_is_caught_and_named_though_its_blob_is_overwritten(folder, monkeypatch):
    right = ops.converters["Conv"]
    monkeypatch.setitem(ops.converters, "Conv", lambda b, op: b.mul(right(b, op), 1.01))
    status, _, message = failure(export(verify="require"))
    assert status == "mismatch"
    assert "'conv', made by Conv" in message
    assert not (folder / "model.onnx").exists()


@live
def test_a_wrong_converter_is_named_in_an_nhwc_net(folder, monkeypatch):
    monkeypatch.setitem(ops.converters, "Sum", lambda b, op: ops.converters["SumRelu"](b, op))
    assert "'d', made by Sum" in failure(NHWC_BLOCK.fixture().export(folder, verify="require"))[2]


@live
def test_random_networks():
    counts, wrong = survey(make_fixtures(range(12)))
    assert wrong == []
    assert counts["matched"] >= 10
