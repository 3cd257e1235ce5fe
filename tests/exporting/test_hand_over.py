"""Labels and preprocessing stay in the file."""

from pathlib import Path

import pytest

import onnxport
from tests.optimize.models import save
from tests.support.folders import EXAMPLES
from tests.support.running import cli, codes

DIGITS = EXAMPLES / "cntk/digits.model"
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]

pytestmark = pytest.mark.usefixtures("empty_folder", "no_environments")


@pytest.mark.slow
def test_export_stores_them_and_optimize_changes_only_what_it_is_given():
    Path("labels.txt").write_text("".join(f"{n + 1} {name}\n" for n, name in reversed(list(enumerate(NAMES)))))
    onnxport.export(DIGITS, "a.onnx", labels="labels.txt", scale="1/255", interpolation="bicubic").raise_for_status()
    onnxport.optimize("a.onnx", "b.onnx", mean=0.5).raise_for_status()
    found = onnxport.inspect("b.onnx").metadata
    assert found["onnxport.labels"] == NAMES
    steps = found["onnxport.preprocessing"]
    assert (steps["interpolation"], steps["scale"], steps["mean"]) == ("bicubic", 1 / 255, [0.5])
    assert "interpolation bicubic" in cli("inspect", "b.onnx").stdout


def test_labels_that_do_not_fit_are_not_stored():
    report = onnxport.export(DIGITS, "a.onnx", labels=NAMES[:9])
    assert (report.status, codes(report.problems)) == ("usage", ["labels_do_not_fit"])
    assert not Path("a.onnx").exists()


def test_a_preparation_that_the_input_cannot_hold_is_not_stored():
    save("a.onnx", "g (uint8[1, 3, 4, 4] x) => (uint8[1, 3, 4, 4] y) { y = Abs (x) }")
    assert codes(onnxport.optimize("a.onnx", "b.onnx", preprocess="torchvision").problems) == ["bad_preprocessing"]


def test_a_detector_takes_any_number_of_labels():
    save("a.onnx", "g (float[1, 1, n, 7] x) => (float[1, 1, n, 7] rows) { rows = Relu (x) }")
    onnxport.optimize("a.onnx", "b.onnx", labels=NAMES[:3]).raise_for_status()
    assert onnxport.inspect("b.onnx").metadata["onnxport.labels"] == NAMES[:3]


def test_the_labels_are_an_input_that_no_output_replaces():
    Path("labels.onnx").write_text("\n".join(NAMES))
    assert codes(onnxport.export(DIGITS, "labels.onnx", labels="labels.onnx").problems) == ["output_is_input"]


def test_a_snippet_needs_an_onnx_file():
    assert codes(onnxport.inspect(DIGITS, snippet="python").problems) == ["unused_option"]
