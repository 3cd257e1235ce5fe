"""What each command's page shows in Chromium."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image

import onnxport
from tests.optimize.models import convnet, normal, save
from tests.support.folders import EXAMPLES
from tests.support.running import cli, cli_json

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_folder")]

HOSTILE = '</title></svg><script>alert(1)</script><marquee x="{{ 7 * 7 }}">'
AVERAGES = """
from onnxport.graph import Registry

ops = Registry()

@ops.register("Pooling")
def pool(b, op):
    op.ignore(*op.node.attributes)
    return b.op("AveragePool", op.inputs[0], kernel_shape=[2, 2], strides=[2, 2])
"""


def chain(path, names, wrong=None):
    """Each node adds a little to the one before. The one at the place `wrong` subtracts it."""
    tensors = ["x", *names]
    nodes = [
        helper.make_node("Sub" if n == wrong else "Add", [tensors[n], "step"], [name], name)
        for n, name in enumerate(names)
    ]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4])] for name in ("x", names[-1])]
    graph = helper.make_graph(nodes, "chain", *ends, [onnx.numpy_helper.from_array(normal(4, scale=0.5), "step")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), path)
    return path


def cells(page, table):
    return [row.locator("td").all_text_contents() for row in page.locator(f"{table} tr").all()[1:]]


def test_the_verdict_comes_first_and_then_the_command(shown):
    source, recording = EXAMPLES / "cntk/digits.model", EXAMPLES / "cntk/io.npz"
    assert cli("export", source, "--expect", recording, "--report", "page.html").returncode == 0
    lines = [line for line in shown().inner_text("body").splitlines() if line]
    assert lines[0].startswith("Exported, and verified against io.npz")
    assert lines[2].startswith("onnxport export ")
    assert lines[2].endswith("--report page.html")
    assert f"onnxport {onnxport.__version__}, onnx {onnx.__version__}" in lines[3]
    assert "input\timage\t[batch, 1, 8, 8]\tfloat32" in lines


def test_a_model_that_was_not_verified_is_not_called_so(shown):
    onnxport.export(EXAMPLES / "cntk/digits.model", verify="off", report="page.html").raise_for_status()
    assert shown().inner_text("h1") == "Exported, but not verified"


def test_every_problem_of_a_failure_is_shown(shown):
    code, document = cli_json(
        "export", EXAMPLES / "caffe/unsupported.prototxt", "--weights", "none", "--report", "page.html"
    )
    page = shown()
    assert (code, page.inner_text("h1")) == (3, "Failed: parts of the model are not supported")
    assert len(document["problems"]) > 2
    for problem, text in zip(document["problems"], page.locator(".problem.bad").all_inner_texts(), strict=True):
        assert problem["message"] in text


@pytest.mark.live("mxnet")
def test_an_export_marks_its_first_wrong_layer(shown):
    Path("averages.py").write_text(AVERAGES)
    options = {"source": EXAMPLES / "mxnet/digits-symbol.json", "inputs": "image=batch,1,8,8", "report": "page.html"}
    right = onnxport.export(**options).raise_for_status().verification.layers
    assert len(right) == shown().locator("svg rect").count() > 5
    assert max(layer.error for layer in right) < 1e-4
    assert onnxport.export(**options, converters="averages.py").status == "mismatch"
    page = shown()
    assert [row[1] for row in cells(page, "details table")[:3]] == ["conv1", "relu1", "pool1"]
    assert page.locator("tr.bad td").all_text_contents()[1:3] == ["pool1", "AveragePool"]
    assert page.locator("svg rect:not(.bad)").count() == 2


def test_a_captured_script_has_its_layers_errors(shown):
    pytest.importorskip("torch")
    Path("demo.py").write_text(
        "import torch\nfrom torch import nn\n"
        "class Net(nn.Sequential): pass\n"
        "Net(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)).eval()(torch.rand(2, 4))\n"
    )
    onnxport.capture("demo.py", untrained=True, report="page.html").raise_for_status()
    assert [row[2] for row in cells(shown(), "details table")] == ["Gemm", "Tanh", "Gemm"]


def test_two_files_part_where_they_differ_and_names_stay_text(shown):
    names = ["a", HOSTILE, "b\u202e\x1b", "y"]
    report = onnxport.compare(chain("<i>.onnx", names), chain("b.onnx", names, wrong=1), report="page.html")
    assert report.status == "mismatch"
    page = shown()
    assert [row[1] for row in cells(page, "details table")] == ["a", HOSTILE, r"b\u202e\x1b", "y"]
    assert page.locator("p b.bad").inner_text() == HOSTILE
    assert page.locator("i").count() == 0
    mark, bar = (page.locator(part).bounding_box() for part in ("svg .mark line", "svg rect >> nth=1"))
    assert bar["x"] < mark["x"] < bar["x"] + bar["width"]


@pytest.mark.live("openvino")
def test_a_runtime_that_agrees_has_a_chart_with_no_mark(shown):
    onnxport.compare(convnet("model.onnx"), runtimes="openvino", report="page.html").raise_for_status()
    page = shown()
    assert (page.locator("svg rect").count(), page.locator("svg .mark").count()) == (10, 0)


def test_ten_thousand_nodes_take_under_two_megabytes(shown):
    names = [f"model.encoder.layers.{n // 20}.self_attention.projection_of_the_queries_{n % 20}" for n in range(10_000)]
    first, second = chain("a.onnx", names), chain("b.onnx", names, wrong=7000)
    onnxport.inspect(first, layers=True, report="layers.html").raise_for_status()
    onnxport.compare(first, second, report="compare.html", tolerance=1e-5)
    assert max(Path(name).stat().st_size for name in ("layers.html", "compare.html")) < 2_000_000
    assert shown("layers.html").locator(".layers tr:not(.m)").count() == 1 + 10_000
    assert shown("compare.html").locator("tr.bad td").all_text_contents()[:2] == ["7001", names[7000]]


def test_names_that_grow_when_they_are_escaped_cut_the_table_and_say_so(shown):
    onnxport.inspect(chain("a.onnx", [f"{n}{'<' * 90}" for n in range(10_000)]), layers=True, report="page.html")
    assert Path("page.html").stat().st_size < 2_000_000
    assert "more, which --json lists" in shown().locator("p").last.inner_text()


def test_a_profile_is_grouped_by_module(shown):
    model = chain("a.onnx", ["stem", "block.0.conv", "block.0.norm", "block.1.conv", "head"])
    onnxport.bench(model, profile=True, repeats=2, warmup=0, report="page.html").raise_for_status()
    rows = cells(shown(), ".layers")
    assert [row[0] for row in rows] == ["stem", "block", "0", "conv", "norm", "1.conv", "head"]
    assert rows[0][1:4] == ["Add", "[1, 4]", "4"]


def test_optimize_shows_each_recipe_and_the_photos_that_changed(shown):
    """The two classes differ by less than float16 can hold, so the second one wins only in float32."""
    weights = np.full((2, 3 * 16 * 16), 0.25, np.float32) + np.float32([[0], [2e-5]])
    text = "g (float[n, 3, 16, 16] x) => (float[n, 2] y) { flat = Flatten(x) y = Gemm <transB = 1> (flat, w) }"
    Path("photos").mkdir()
    for number in range(3):
        Image.new("RGB", (20, 20), (60 * number + 9, 40, 90)).save(f"photos/{number}.png")
    options = {"images": "photos", "scale": "1/255", "labels": ["cat", "dog"], "report": "page.html"}
    report = onnxport.optimize(save("model.onnx", text, w=weights), precision="fp16", min_agreement=0, **options)
    assert report.ok, report.problems
    assert [(Path(x.sample).name, x.original, x.result) for x in report.changed] == [
        (f"{number}.png", "dog", "cat") for number in range(3)
    ]
    page = shown()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [20] * 3
    assert page.locator("svg g").count() == 1 + len(report.attempts)
    assert page.locator("svg g.chosen .name").text_content() == f"chosen: {report.recipe}"


def test_each_model_of_a_manifest_opens_to_its_own_report(shown):
    onnxport.smoke(EXAMPLES / "models.toml", select=["digits-cntk", "unsupported"], report="page.html")
    page = shown()
    assert page.inner_text("h1") == "2 models: 1 verified, 1 failed as expected"
    assert "ROIWarping" not in page.inner_text("body")
    page.locator("details.model > summary").last.click()
    assert "ROIWarping" in page.inner_text("body")
    assert "What was compared" not in page.inner_text("body")
