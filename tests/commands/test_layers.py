"""`inspect --layers`."""

import numpy as np
import pytest

import onnxport
from onnxport._runtime.layers import Layer, grouped
from tests.optimize.models import convnet, normal, save
from tests.support.folders import EXAMPLES
from tests.support.running import cli, codes

pytestmark = pytest.mark.usefixtures("empty_folder")


def test_nameless_nodes_have_their_shapes_parameters_and_times():
    layers = onnxport.inspect(convnet("model.onnx"), layers=True, dims={"batch": 5}).raise_for_status().layers
    assert [(x.shape, x.parameters) for x in layers if x.ops in (["Conv"], ["Gemm"])] == [
        ([5, 32, 16, 16], 32 * 3 * 9),
        ([5, 32, 8, 8], 32 * 32 * 9),
        ([5, 32, 8, 8], 32 * 32 * 9),
        ([5, 10], 10 * 32 + 10),
    ]
    assert sum(layer.share for layer in layers) == pytest.approx(1)


def test_a_model_that_does_not_run_has_inferred_shapes_and_no_times():
    text = "g (float[n, 4] x) => (float[n, 2] y) { m = MatMul(x, w) y = custom.Step(m) }"
    report = onnxport.inspect(save("model.onnx", text, imports=', "custom" : 1', w=normal(4, 2)), layers=True)
    assert (report.status, codes(report.warnings)) == ("ok", ["not_timed"])
    assert [(x.shape, x.parameters, x.ms) for x in report.layers] == [(["n", 2], 8, None), (["n", 2], 0, None)]


def test_a_shared_or_transposed_weight_counts_once():
    text = (
        "g (float[1, 4] x) => (float[1, 4] y) { t = Transpose(w) a = MatMul(x, t) b = MatMul(a, w) y = Reshape(b, s) }"
    )
    layers = onnxport.inspect(save("model.onnx", text, w=normal(4, 4), s=np.array([1, 4])), layers=True).layers
    assert [layer.parameters for layer in layers if layer.ops != ["Transpose"]] == [16, 0, 0]


@pytest.mark.slow
def test_a_source_is_shown_under_its_own_layers_names():
    done = cli("inspect", EXAMPLES / "caffe/deploy.prototxt", "--layers")
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("  conv1 "))
    assert (done.returncode, line.split()[-1]) == (0, "Conv")
    refused = onnxport.inspect(EXAMPLES / "caffe/unsupported.prototxt", weights="none", layers=True)
    assert (refused.status, refused.layers) == ("unsupported", [])


def test_a_constant_node_holds_parameters_too_and_a_source_obeys_dim():
    text = "g (float[1,2] x) => (float[2] y) {c = Constant<value = float[2] {1, 2}>() a = Mul(x, c) y = Reshape(a, s) }"
    report = onnxport.inspect(save("model.onnx", text, s=np.array([2])), layers=True)
    assert (report.parameters, [layer.parameters for layer in report.layers]) == (3, [2, 0])
    assert onnxport.inspect(EXAMPLES / "cntk/digits.model", layers=True, dims={"batch": 5}).layers[-1].shape == [5, 10]


def test_modules_sum_their_layers():
    names = ["/net/a/Conv", "/net/a/Relu", "/net/b/Conv", "head.fc", "head", "alone.deep.down"]
    rows = grouped([Layer(name=name, parameters=10**n, position=n) for n, name in enumerate(names)])
    assert [(row.depth, row.name, row.parameters) for row in rows] == [
        (0, "/net", 111),
        (1, "a", 11),
        (2, "Conv", 1),
        (2, "Relu", 10),
        (1, "b/Conv", 100),
        (0, "head", 11_000),
        (1, "fc", 1000),
        (1, "(its own steps)", 10_000),
        (0, "alone.deep.down", 100_000),
    ]
