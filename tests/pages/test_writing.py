"""When a page is written, and what it may replace."""

from pathlib import Path

import numpy as np
import pytest

import onnxport
from tests.optimize.models import convnet
from tests.support.running import cli, codes

pytestmark = pytest.mark.usefixtures("empty_folder")


@pytest.mark.parametrize("command", ["export", "capture", "compare", "optimize", "inspect", "bench", "smoke"])
def test_a_failure_replaces_the_page_of_an_earlier_run(command):
    onnxport.inspect(convnet("model.onnx"), report="page.html").raise_for_status()
    report = getattr(onnxport, command)("missing.file", report=Path("page.html"))
    assert "internal_error" not in codes(report.problems)
    assert f"exit&nbsp;code&nbsp;{report.exit_code}, with 1 problem" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_an_option_that_cannot_be_read_still_gives_a_page():
    assert cli("bench", convnet("model.onnx"), "--dim", "batch", "--report", "page.html").returncode == 2
    assert "--dim batch" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("model", "options", "code"),
    [
        ("model.onnx", {"report": "model.onnx"}, "bad_option"),
        ("model.html", {"report": "./model.html"}, "output_is_input"),
        ("model.onnx", {"report": "labels.html", "labels": "labels.html"}, "output_is_input"),
        ("model.onnx", {"report": "new.html", "output": "new.html"}, "bad_option"),
        ("model.onnx", {"report": "folder.html"}, "bad_output_path"),
        ("model.onnx", {"report": "labels.html"}, "output_not_ours"),
        ("model.onnx", {"report": "a\0.html"}, "bad_option"),
        ("model.onnx", {"report": 7}, "bad_argument"),
    ],
)
def test_a_bad_path_is_refused_before_any_work(model, options, code):
    convnet("model.onnx")
    Path("model.html").write_bytes(Path("model.onnx").read_bytes())
    Path("labels.html").write_text("a\nb\n")
    Path("folder.html").mkdir()
    before = {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}
    assert codes(onnxport.optimize(model, **options).problems) == [code]
    assert {path: path.is_file() and path.read_bytes() for path in Path().iterdir()} == before


def test_a_file_that_only_a_manifest_names_is_safe_too():
    before = Path(convnet("model.onnx")).rename("model.html").read_bytes()
    Path("models.toml").write_text('[[model]]\nname = "a"\nsource = "model.html"\n')
    assert onnxport.smoke("models.toml", report="model.html").status == "usage"
    assert Path("model.html").read_bytes() == before


def test_the_users_values_stay_out_of_the_page():
    onnxport.optimize(convnet("model.onnx"), data=[np.full((1, 3, 16, 16), 7.654, np.float32)], report="page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "data=[&lt;ndarray&gt;]" in page
    assert "7.654" not in page


def test_a_page_adds_only_the_layers_errors_to_the_report():
    model = convnet("model.onnx")
    plain, paged = (onnxport.compare(model, model, report=page).verification for page in (None, "page.html"))
    assert {layer.error for layer in paged.layers} == {0}
    assert vars(paged) | {"layers": []} == vars(plain)
