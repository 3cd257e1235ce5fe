"""The commands for one ONNX file, given a task folder."""

import json
from pathlib import Path

import pytest

import onnxport
from tests.optimize.models import normal, perceptron
from tests.support.running import codes

pytestmark = pytest.mark.usefixtures("empty_folder")
TWO = ("decoder_model_merged.onnx", "encoder_model.onnx")


def folder(path, *graphs):
    Path(path).mkdir()
    for name in graphs:
        perceptron(f"{path}/{name}")
    record = {"format": 1, "task": "feature-extraction", "framework": "pytorch", "files": dict.fromkeys(graphs, "")}
    Path(path, "onnxport.json").write_text(json.dumps(record))
    return path


def test_a_folder_with_one_graph_stands_for_it():
    one = folder("one", "model.onnx")
    assert onnxport.inspect(one).operators == {"MatMul": 3, "Relu": 1}
    assert onnxport.bench(one, repeats=2).runtimes[0].runs == 2
    assert onnxport.compare(one, runtimes="onnxruntime").runtimes[0].status == "matches"
    assert onnxport.compare(one, f"{one}/model.onnx").verification.verdict == "agrees"
    assert codes(onnxport.export(one).problems) == ["already_onnx"]


@pytest.mark.slow
def test_each_of_several_graphs_has_a_report_and_any_failure_is_the_whole_ones():
    first, second = folder("first", *TWO), folder("second", *TWO)
    assert [Path(part.source).name for part in onnxport.inspect(first, report="page.html").graphs] == [*TWO]
    assert [part.runtimes[0].runs for part in onnxport.bench(first, repeats=2).graphs] == [2, 2]
    perceptron(f"second/{TWO[1]}", w3=normal(64, 64, seed=9))
    report = onnxport.compare(first, second, report="page.html")
    assert (report.status, report.verification.verdict) == ("mismatch", "differs")
    assert [part.status for part in report.graphs] == ["ok", "mismatch"]
    assert codes(onnxport.compare(first, folder("one", "model.onnx")).problems) == ["bad_option"]
    Path(first, TWO[0]).unlink()
    assert codes(onnxport.bench(first).problems) == ["missing_file"]
