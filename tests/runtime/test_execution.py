import json
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxport._base.problems import UnavailableError, UsageError
from onnxport._runtime.execution import RuntimeFailed, parse_runtimes, run_model
from onnxport_runtimes.worker import in_onnxruntime
from tests.runtimes.networks import network, padded_average_pool, save
from tests.support.running import codes

FEED = {"x": np.linspace(-1, 1, 256, dtype=np.float32).reshape(1, 4, 8, 8)}
PROFILE = """
def device_obstacle(task):
    return None

def profile(task, repeats):
    return [dict(name=name, op="Relu", device=device, start=0, duration=1) for name, device in {}]
"""


@pytest.fixture
def model(tmp_path):
    return save(network("a = Relu (x) y = Neg (a)"), tmp_path / "model.onnx")


def test_one_call_gives_outputs_times_and_a_profile(model):
    done = run_model("onnxruntime", model, FEED, threads=1, warmup=2, repeats=3, profile=True)
    np.testing.assert_array_equal(done.outputs["y"], -np.maximum(FEED["x"], 0))
    assert len(done.seconds) == 3
    assert [(node.name, node.device) for node in done.profile] == [("a_node", "cpu"), ("y_node", "cpu")] * 3


def test_names_are_split_and_checked():
    assert parse_runtimes(["tvm, mxnet", "tvm"]) == ["tvm", "mxnet"]
    with pytest.raises(UsageError, match="Did you mean openvino"):
        parse_runtimes("openvimo")


@pytest.mark.parametrize("external", [False, True])
def test_a_runtime_that_refuses_the_file_gets_a_copy(add_runtime, tmp_path, external):
    path = tmp_path / "model.onnx"
    onnx.save(padded_average_pool(), path, save_as_external_data=external, size_threshold=0)
    before = path.read_bytes()
    demands = 'import onnx; m = onnx.load(task["model"]); assert (m.ir_version, len(m.graph.input)) == (3, 3)'
    add_runtime("old", demands, newest_ir=3, weights_as_inputs=True)
    done = run_model("old", path, FEED)
    np.testing.assert_allclose(done.outputs["y"], run_model("onnxruntime", path, FEED).outputs["y"], atol=1e-6)
    assert codes(done.warnings) == ["adapted_copy"]
    assert path.read_bytes() == before


def test_missing_outputs_are_a_failure(add_runtime, model):
    add_runtime("mute", "outputs = {}")
    with pytest.raises(RuntimeFailed, match="0 outputs, not 1"):
        run_model("mute", model, FEED)


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="needs a CPU build")
def test_cuda_is_refused_with_the_reason(model):
    with pytest.raises(UnavailableError, match="no CUDA support"):
        run_model("onnxruntime", model, FEED, device="cuda")
    with pytest.raises(UnavailableError, match="runs only on cpu"):
        run_model("mxnet", model, FEED, device="cuda")


def test_nodes_that_fell_back_to_the_cpu_are_reported(add_runtime, model):
    add_runtime("gpu", extra=PROFILE.format([("first", "cuda"), ("second", "cpu")]), devices=("cpu", "cuda"))
    done = run_model("gpu", model, FEED, device="cuda")
    assert done.cpu_nodes == ["second"]
    assert codes(done.warnings) == ["cpu_fallback"]


def test_a_run_wholly_on_the_cpu_is_not_passed_off_as_cuda(add_runtime, model):
    add_runtime("gpu", extra=PROFILE.format([("first", "cpu")]), devices=("cpu", "cuda"))
    with pytest.raises(UnavailableError, match="ran no node"):
        run_model("gpu", model, FEED, device="cuda")


@pytest.mark.parametrize(("kept", "runs"), [(9, [0, 0, 1, 1]), (8, [0, 0]), (4, [0, 0]), (1, [-1])])
def test_a_profile_that_is_cut_off_gives_the_runs_that_are_whole(monkeypatch, tmp_path, kept, runs):
    node = {"name": "a_kernel_time", "ts": 5, "dur": 1, "args": {"op_name": "Relu", "provider": "CPUExecutionProvider"}}
    (tmp_path / "profile.json").write_text(json.dumps(([node, node, {"name": "model_run"}] * 3)[:kept]))
    session = SimpleNamespace(run=lambda *_: None, end_profiling=lambda: tmp_path / "profile.json")
    monkeypatch.setattr(in_onnxruntime, "_session", lambda *_, **__: session)
    assert [node["run"] for node in in_onnxruntime.profile({"outputs": [], "feed": {}}, 2)] == runs
