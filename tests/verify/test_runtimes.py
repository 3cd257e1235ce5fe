import numpy as np
import pytest
from PIL import Image

import onnxport
from onnxport._formats.onnx_file import read_onnx
from onnxport._inputs.feeding import load_feed
from onnxport._runtime.ort import Session
from tests.runtimes.networks import network, padded_average_pool, save, save_portable, small_caffenet, small_vgg
from tests.support.running import cli, cli_json, codes

pytestmark = pytest.mark.slow

OTHERS = ("caffe2", "cntk", "mxnet", "opencv", "openvino", "tensorflow", "tvm")
WRONG_FROM_POOL = 'outputs = {n: a + 1 if n in ("pool", "conv2", "y") else a for n, a in outputs.items()}'


@pytest.fixture
def model(tmp_path):
    return save(padded_average_pool(), tmp_path / "model.onnx")


def statuses(report):
    return {row.name: row.status for row in report.runtimes}


def test_each_failure_is_one_row(add_runtime, model, no_environments):
    add_runtime("crashing", "os.kill(os.getpid(), 9)")
    add_runtime("refusing", 'raise ValueError("no such operator")')
    add_runtime("absent", environment="mxnet")
    report = onnxport.compare(model)
    assert statuses(report) == {
        "onnxruntime": "matches",
        "absent": "not_installed",
        "crashing": "crashed",
        "refusing": "cannot_load",
    }
    assert report.ok
    assert codes(report.warnings) == ["runtime_failed"]
    assert "no such operator" in report.runtimes[-1].error


def test_a_hang_is_one_row(add_runtime, model, tmp_path):
    add_runtime("hanging", "time.sleep(600)")
    # With recorded outputs nothing else has to run within the limit.
    np.savez(tmp_path / "io.npz", **{"in/x": np.zeros((1, 4, 8, 8)), "out/y": np.zeros((1, 8))})
    report = onnxport.compare(model, runtimes="hanging", data=tmp_path / "io.npz", time_limit=0.5)
    assert statuses(report) == {"hanging": "timed_out"}
    assert (report.status, codes(report.problems)) == ("unsupported", ["timed_out"])


@pytest.mark.parametrize("limit", ["", "assert len(outputs) == 1"], ids=["all at once", "one at a time"])
def test_a_difference_is_traced_to_its_node(add_runtime, model, limit):
    add_runtime("wrong", f"{limit}\n{WRONG_FROM_POOL}", known_cause=lambda node, opset: f"{node.op_type}-{opset} is.")
    report = onnxport.compare(model, runtimes="wrong")
    found = report.runtimes[0].divergence
    assert (found.node, found.op, found.cause) == ("pool_node", "AveragePool", "AveragePool-9 is.")
    assert found.attributes["pads"] == [1, 1, 1, 1]
    assert (report.status, report.problems[0].where) == ("mismatch", "pool_node")


def test_a_wrong_shape_differs(add_runtime, model):
    add_runtime("wrong", 'outputs["y"] = outputs["y"][:1]')
    row = onnxport.compare(model, runtimes="wrong").to_dict()["runtimes"][0]
    assert (row["status"], row["max_error"]) == ("differs", None)
    assert "has the shape [1, 8], not [2, 8]" in row["error"]


def test_a_saturated_softmax_hides_nothing(add_runtime, tmp_path):
    path = save(network("y = Softmax (x)", "float[1,3] x"), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.float32([[30, 0, 5]]))
    add_runtime("wrong", 'outputs["y"] = outputs["y"][:, [0, 2, 1]]')
    assert statuses(onnxport.compare(path, runtimes="wrong", data=tmp_path / "x.npy")) == {"wrong": "differs"}


def test_recorded_outputs_are_the_reference(model, tmp_path):
    feed = load_feed(read_onnx(model), {}).arrays
    y = Session(model).run(feed)["y"]
    for name, recorded in (("right", y), ("wrong", y * 1.01)):
        np.savez(tmp_path / name, **{"in/x": feed["x"], "out/y": recorded})
    right = onnxport.compare(model, runtimes="onnxruntime", data=tmp_path / "right.npz")
    wrong = onnxport.compare(model, runtimes="onnxruntime", data=tmp_path / "wrong.npz")
    assert (right.status, right.reference, wrong.status) == ("ok", "recorded", "mismatch")
    assert "recorded from this model" in wrong.problems[0].message


def test_a_photo_gives_each_row_its_top_class(tmp_path, no_environments):
    path = save(network("a = GlobalAveragePool (x) y = Flatten (a)", "float[1,3,8,8] x"), tmp_path / "model.onnx")
    Image.new("RGB", (8, 8), (0, 200, 0)).save(tmp_path / "green.png")
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    done = cli("compare", path, "--image", "green.png", "--labels", "labels.txt", "--preprocess", "none", cwd=tmp_path)
    assert done.returncode == 0
    rows = {line.split()[0]: line for line in done.stdout.splitlines()}
    assert "matches" in rows["onnxruntime"]
    assert "green (100.0%)" in rows["onnxruntime"]
    assert "onnxport env install tvm" in rows["tvm"]
    assert "only with itself" in done.stderr


def test_a_named_runtime_that_is_missing_is_exit_5(model, no_environments):
    code, report = cli_json("compare", model, "--runtime", "mxnet,onnxruntime")
    assert code == 5
    assert [row["status"] for row in report["runtimes"]] == ["not_installed", "matches"]
    assert "onnxport env install mxnet" in report["problems"][0]["message"]


def test_cuda_never_falls_back_silently(model, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    report = onnxport.compare(model, device="cuda")
    assert (report.exit_code, codes(report.problems)) == (5, ["no_device"])
    assert set(statuses(report).values()) == {"no_device"}


def test_a_model_that_the_reference_refuses_is_invalid(tmp_path):
    report = onnxport.compare(save(network("y = LRN <size = 2> (x)"), tmp_path / "model.onnx"))
    assert (report.status, codes(report.problems)) == ("invalid", ["reference_failed"])


@pytest.mark.parametrize("options", [{"tolerance": -1}, {"time_limit": 0}, {"runtimes": "nope"}, {"device": "tpu"}])
def test_bad_options_are_usage_errors(model, options):
    assert onnxport.compare(model, **options).status == "usage"


@pytest.mark.live("mxnet")
def test_mxnet_is_traced_to_a_padded_average_pool(model):
    code, report = cli_json("compare", model, "--runtime", "mxnet")
    found = report["runtimes"][0]["divergence"]
    assert code == 4
    assert (found["node"], found["op"]) == ("pool_node", "AveragePool")
    assert "counts the padding" in found["cause"]


@pytest.mark.live("mxnet")
def test_a_fault_of_the_reference_is_named_too(tmp_path):
    model = network("a = Sub (x, c) s = Sigmoid (a) y = Mul (s, c)", "float[2,4] x", c=np.float32([15]))
    found = onnxport.compare(save(model, tmp_path / "model.onnx"), runtimes="mxnet").runtimes[0].divergence
    assert "ONNX Runtime's Sigmoid" in found.cause


@pytest.mark.live("cntk")
def test_cntk_is_traced_to_a_softmax(tmp_path):
    model = network("a = Relu (x) b = Softmax <axis = 1> (a) y = Neg (b)", opset=13)
    found = onnxport.compare(save(model, tmp_path / "model.onnx"), runtimes="cntk").runtimes[0].divergence
    assert found.node == "b_node"
    assert "flattens" in found.cause


@pytest.mark.live("tensorflow")
def test_tensorflow_takes_the_names_in_a_portable_file(tmp_path):
    model = network("y = PRelu (x, slope)", slope=(4, 1, 1))
    model.graph.node[0].name = "layer [0]: PReLU"
    save_portable(model, tmp_path / "model.onnx")
    assert statuses(onnxport.compare(tmp_path / "model.onnx", runtimes="tensorflow")) == {"tensorflow": "matches"}


@pytest.mark.live(*OTHERS)
@pytest.mark.parametrize("build", [small_caffenet, small_vgg])
def test_a_portable_network_agrees_in_every_runtime(build, tmp_path):
    save_portable(build(), tmp_path / "model.onnx")
    report = onnxport.compare(tmp_path / "model.onnx")
    assert statuses(report) == dict.fromkeys(("onnxruntime", *OTHERS), "matches")
    assert report.warnings == []


@pytest.mark.live("opencv")
def test_opencv_takes_any_rank_and_several_inputs_and_names_what_it_refuses(tmp_path):
    model = network("y = Sub(x, z)", "float[2,3,4] x, float[4] z", opset=18)
    assert statuses(onnxport.compare(save(model, tmp_path / "a.onnx"), runtimes="opencv")) == {"opencv": "matches"}
    model = network("y = Upsample(x, s)", s=np.float32([1, 1, 2, 2]))
    (row,) = onnxport.compare(save(model, tmp_path / "b.onnx"), runtimes="opencv").runtimes
    assert (row.status, "Upsample" in row.error) == ("cannot_load", True), row.error
