"""Reading scores as classes."""

import numpy as np
import pytest

from onnxport._answers.classes import class_output, top_classes
from onnxport._inputs.labels import read_labels
from tests.check.models import RELU, build

MODEL = build(RELU)


@pytest.mark.parametrize(
    ("text", "classes", "names"),
    [("a\n\nb\n\nc\n", 3, "abc"), ("a\r\r\nb\r\r\n", 2, "ab"), ("a\nb\n\nc", 3, "abc"), ("\na\nb", 3, ["", "a", "b"])],
)
def test_the_number_of_classes_tells_whether_an_empty_line_is_one(tmp_path, text, classes, names):
    (tmp_path / "labels").write_bytes(text.encode())
    best = top_classes(MODEL, {"y": -np.arange(classes, dtype="f")}, read_labels(tmp_path / "labels"))
    assert [found.label for found in best] == list(names)


def chances(scores, model=MODEL):
    return [(best.index, best.probability) for best in top_classes(model, {"y": np.array(scores, "f")}, None)]


def test_softmax_is_stable():
    assert chances([[1e4, 1e4 + np.log(3), -np.inf]]) == [
        (1, pytest.approx(0.75, abs=1e-3)),
        (0, pytest.approx(0.25, abs=1e-3)),
        (2, 0),
    ]


def test_probabilities_are_left_alone():
    assert chances(np.reshape([0.25, 0.75], (1, 2, 1, 1))) == [(1, 0.75), (0, 0.25)]
    assert chances([[0.5, 0.75]], build(RELU.replace("Relu", "Sigmoid"))) == [(1, 0.75), (0, 0.5)]


def test_small_logits_are_not_taken_for_probabilities():
    assert chances([[0.25, 0.25]]) == [(0, 0.5), (1, 0.5)]


@pytest.mark.parametrize("scores", [[[1, np.nan]], np.ones((1, 3, 4, 4)), [[1]]])
def test_no_classes(scores):
    assert chances(scores) == []


@pytest.mark.parametrize("labels", [None, "abcd"])
@pytest.mark.parametrize("samples", [None, 1])
def test_probabilities_go_before_other_rows(labels, samples):
    outputs = {"box": np.array([[0.1, 0.2, -0.1, 0]], "f"), "kind": np.array([[0.1, 0.2, 0.3, 0.4]], "f")}
    assert class_output(outputs, labels, samples) == "kind"


def test_labels_choose_the_output():
    outputs = {"features": np.ones((1, 5), "f"), "logits": np.array([[0, 1]], "f")}
    assert [str(best) for best in top_classes(MODEL, outputs, ["cat", "dog"])] == ["dog", "cat"]


@pytest.mark.parametrize(
    ("shapes", "labels", "guessed", "sure"),
    [
        ({"features": (2, 8), "scores": (2, 3)}, None, "features", "features"),
        ({"features": (2, 8), "scores": (2, 3)}, "abc", "scores", "scores"),
        ({"features": (2, 8), "logits": (2, 3)}, None, "logits", "logits"),
        ({"tokens": (2, 5, 8), "pooled": (2, 8)}, None, "pooled", None),
        ({"boxes": (100, 4)}, None, "boxes", None),
        ({"logits": (2, 5, 8)}, None, None, "logits"),
    ],
)
def test_which_output_holds_the_classes(shapes, labels, guessed, sure):
    outputs = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    assert (class_output(outputs, labels), class_output(outputs, labels, 2)) == (guessed, sure)
