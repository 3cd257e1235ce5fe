"""`onnxport bench`. No test depends on how long anything takes."""

import json

import numpy as np
import pytest

import onnxport
from tests.check.models import RELU, build, save
from tests.support.running import cli, cli_json, codes

QUICK = {"warmup": 0, "repeats": 3}
NET = """
import torch

def net(gain=1.0):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh())
    model[0].weight.data *= gain
    return model
"""


@pytest.mark.slow
def test_batch_and_threads(tmp_path):
    code, document = cli_json("bench", save(tmp_path / "m.onnx", RELU), "--batch", 6, "--threads", 1, "--repeats", 4)
    (row,) = document["runtimes"]
    assert (code, document["inputs"][0]["shape"], document["threads"], row["runs"]) == (0, [6, 4], 1, 4)
    assert row["throughput"] == pytest.approx(6000 / row["median_ms"])
    assert row["min_ms"] <= row["median_ms"] <= row["p90_ms"]


def test_data_is_repeated_to_fill_the_batch(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 4)))
    report = onnxport.bench(save(tmp_path / "m.onnx", RELU), data=tmp_path / "x.npy", batch=5, **QUICK)
    assert (report.batch, report.inputs[0].shape) == (5, (5, 4))


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"batch": 2}, "fixed_batch"),
        ({"repeats": 0}, "bad_option"),
        ({"warmup": -1}, "bad_option"),
        ({"weights": "w.pt"}, "bad_option"),
        ({"runtimes": "onnxrunner"}, "unknown_runtime"),
        ({"trace": "m.onnx"}, "output_is_input"),
    ],
)
def test_wrong_requests(tmp_path, monkeypatch, options, code):
    monkeypatch.chdir(tmp_path)
    report = onnxport.bench(save(tmp_path / "m.onnx", RELU.replace("batch", "10")), **options)
    assert (report.status, codes(report.problems)) == ("usage", [code])


def test_missing_runtime_is_a_row_and_exit_5(tmp_path, no_environments):
    report = onnxport.bench(save(tmp_path / "m.onnx", RELU), runtimes="tvm,onnxruntime", warmup=0, repeats=1)
    assert [(row.status, row.runs) for row in report.runtimes] == [("not_installed", 0), ("ok", 1)]
    assert (report.exit_code, report.batch) == (5, 1)


@pytest.mark.slow
def test_profile_keeps_the_layers_that_the_optimiser_would_fuse(tmp_path):
    text = "g (float[n, 8, 4, 4] x) => (float[n, 8, 4, 4] y) { a = Abs(x) b = Conv(a, w) y = Relu(b) }"
    model = build(text, w=np.ones((8, 8, 1, 1), "f"))
    for node, name in zip(model.graph.node, ("conv1--Abs", "conv1", "relu1"), strict=True):
        node.name = name
    save(tmp_path / "net.onnx", model)
    done = cli("bench", "net.onnx", "--profile", "--repeats", 2, cwd=tmp_path)
    assert done.returncode == 0
    assert "conv1  Abs, Conv" in done.stdout
    assert "relu1  Relu" in done.stdout
    events = json.loads((tmp_path / "net.trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == ["conv1", "conv1", "relu1"] * 2


@pytest.mark.slow
def test_speedup_needs_a_source_that_agrees(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "net.py").write_text(NET)
    source, model = f"{tmp_path}/net.py:net", tmp_path / "net.onnx"
    onnxport.export(source, model, framework="pytorch", inputs="batch,4", opset=13).raise_for_status()
    report = onnxport.bench(model, source=source, threads=1, **QUICK).raise_for_status()
    (row,) = report.runtimes
    assert (row.runs, report.source.runs) == (3, 3)
    assert row.speedup == report.source.median_ms / row.median_ms
    assert row.max_error < 1e-5
    other = onnxport.bench(model, source=source, args={"gain": 2.0}, threads=1, warmup=0, repeats=1)
    assert (other.exit_code, other.runtimes[0].speedup) == (4, None)
