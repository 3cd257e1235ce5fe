import numpy as np
import pytest

import onnxport
from onnxport._optimize.passes import int8
from tests.optimize.models import convnet, least_cosine, normal, perceptron, run, save
from tests.support.running import codes

pytestmark = pytest.mark.usefixtures("empty_folder")

IMAGES = normal(16, 3, 16, 16)


def test_equal_files_agree_at_the_batch_that_both_take():
    report = onnxport.compare(convnet("a.onnx"), convnet("b.onnx", 1)).raise_for_status()
    assert (report.top_class_agreement, report.parting) == (1, None)
    assert report.before.latency_ms > 0


@pytest.mark.slow
def test_files_of_one_precision_must_agree_closely():
    convnet("b.onnx", changed={"w3": normal(32, 32, 3, 3, seed=1, scale=0.081)})
    report = onnxport.compare(convnet("a.onnx"), "b.onnx")
    assert (report.status, report.parting.tensor, report.parting.op) == ("mismatch", "c3", "Conv")
    assert onnxport.compare("a.onnx", "b.onnx", min_similarity=0.999).ok


@pytest.mark.slow
def test_a_quantised_file_need_only_be_similar(monkeypatch):
    monkeypatch.setattr(int8, "RECIPES", int8.RECIPES[:1])
    np.save("x.npy", IMAGES)
    made = onnxport.optimize(convnet("a.onnx"), "b.onnx", precision="int8", data="x.npy").raise_for_status()
    report = onnxport.compare("a.onnx", "b.onnx", data="x.npy").raise_for_status()
    truth = least_cosine(run("b.onnx", data=IMAGES)[0], run("a.onnx", data=IMAGES)[0])
    assert report.similarity == made.similarity == pytest.approx(truth, abs=1e-6)
    assert report.parting.similarity > 0.99
    assert onnxport.compare("a.onnx", "b.onnx", data="x.npy", tolerance=1e-4).status == "mismatch"
    assert onnxport.compare("a.onnx", "b.onnx", data="x.npy", min_similarity=1).status == "mismatch"


def test_inputs_and_outputs_with_other_names_are_paired_in_order():
    save("a.onnx", "g (float[n, 4] x) => (float[n, 4] y) { y = Add (x, x) }")
    save("b.onnx", "g (float[n, 4] p) => (float[n, 4] q) { q = Sum (p, p) }")
    assert onnxport.compare("a.onnx", "b.onnx").raise_for_status().max_error == 0


@pytest.mark.slow
def test_wrong_requests():
    a, b = convnet("a.onnx"), perceptron("b.onnx")
    assert codes(onnxport.compare(a, b).problems) == ["different_interface"]
    assert codes(onnxport.compare(a, a, runtimes="openvino").problems) == ["bad_option"]
    assert codes(onnxport.compare(a, min_similarity=0.9).problems) == ["bad_option"]
    assert onnxport.compare(a, "missing.onnx").status == "invalid"
