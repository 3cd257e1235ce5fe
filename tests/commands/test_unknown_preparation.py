"""A model that does not say how to prepare a photo gets no answer, and no lower precision, from a guess."""

import numpy as np
import pytest
from PIL import Image

import onnxport
from tests.optimize.models import convnet, save
from tests.support.running import codes

pytestmark = pytest.mark.slow
BRIGHTNESS = "g (float[1, 3, 8, 8] x) => (float[1, n] y) { p = GlobalAveragePool(x) f = Flatten(p) y = Gemm(f, w, b) }"


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (8, 8), (200, 200, 200)).save("photo.png")


def classifier(threshold):
    return save("model.onnx", BRIGHTNESS, w=np.float32([[0, 0.01]] * 3), b=np.float32([threshold, 0]))


def test_each_presets_answer_is_shown_where_they_differ():
    report = onnxport.run(classifier(3.84), image="photo.png", labels=["dark", "bright"], save="io.npz")
    assert (report.status, codes(report.problems), report.top, report.saved) == (
        "usage",
        ["missing_preprocessing"],
        [],
        None,
    )
    answers = {line.split()[1]: line.split()[2] for line in report.problems[0].message.splitlines()[1:]}
    assert answers == {"torchvision": "dark", "caffe": "dark", "inception": "dark", "none": "bright"}
    assert onnxport.run("model.onnx", image="photo.png", preprocess="none").top[0].index == 1


def test_an_answer_on_which_the_presets_agree_is_given():
    report = onnxport.run(classifier(-1), image="photo.png").raise_for_status()
    assert (report.top[0].index, codes(report.warnings)) == (1, ["preprocessing_assumed"])


def test_a_lone_number_is_no_class_on_which_presets_could_agree():
    save("model.onnx", BRIGHTNESS, w=np.ones((3, 1), "f"), b=np.zeros(1, "f"))
    assert codes(onnxport.run("model.onnx", image="photo.png").problems) == ["missing_preprocessing"]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_no_precision_is_lowered_on_a_guess(precision):
    report = onnxport.optimize(convnet("a.onnx"), "b.onnx", precision=precision, images="photo.png")
    assert (report.status, codes(report.problems)) == ("usage", ["missing_preprocessing"])


def test_no_similarity_is_judged_on_a_guess_but_equality_is():
    onnxport.optimize(convnet("a.onnx"), "simple.onnx", images="photo.png").raise_for_status()
    onnxport.compare("a.onnx", "simple.onnx", image="photo.png").raise_for_status()
    onnxport.optimize("a.onnx", "half.onnx", precision="fp16").raise_for_status()
    assert codes(onnxport.compare("a.onnx", "half.onnx", image="photo.png").problems) == ["missing_preprocessing"]
