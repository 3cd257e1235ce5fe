"""What onnx_ir would drop, refuse or keep for too long, if it were left to itself."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxport
from onnxport._optimize.passes.network import Network
from tests.optimize.models import normal, operators, run, save
from tests.support.running import codes

SPARSE = helper.make_sparse_tensor(
    numpy_helper.from_array(np.array([1, 2], np.float32), "w"), numpy_helper.from_array(np.array([0, 5])), [4, 4]
)
PRODUCT = "g (float[n, 4] x) => (float[n, 4] y) { y = MatMul (x, w) }"


def test_a_sparse_constant_survives():
    model = onnx.load(save("a.onnx", PRODUCT))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=SPARSE))
    onnx.save(model, "a.onnx")
    onnxport.optimize("a.onnx", "b.onnx").raise_for_status()
    np.testing.assert_array_equal(run("b.onnx", x=normal(3, 4)), run("a.onnx", x=normal(3, 4)))


def test_sparse_initializers_and_training_graphs_survive():
    model = onnx.load(save("a.onnx", PRODUCT))
    model.graph.sparse_initializer.append(SPARSE)
    model.training_info.add().algorithm.name = "step"
    result = Network(model, {}).copy().proto()
    assert list(result.graph.sparse_initializer) == [SPARSE]
    assert result.training_info[0].algorithm.name == "step"
    assert not result.metadata_props
    assert not result.graph.metadata_props


def test_an_output_of_maps_survives():
    text = """g (float[n, 2] x) => (seq(map(int64, float)) y) {
        p = Softmax (x)
        y = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 7]> (p)
    }"""
    onnxport.optimize(save("a.onnx", text, imports=', "ai.onnx.ml": 3'), "b.onnx").raise_for_status()
    assert onnx.load("b.onnx").graph.output == onnx.load("a.onnx").graph.output


def test_an_unused_optional_output_can_be_chosen():
    text = "g (float[5, 1, 8] x) => (float[5, 1, 1, 4] y) { y, last = LSTM <hidden_size = 4> (x, w, r) }"
    model = save("a.onnx", text, w=normal(1, 16, 8), r=normal(1, 16, 4))
    assert onnxport.optimize(model, "b.onnx", outputs="last").raise_for_status().outputs[0].shape == (1, 1, 4)


def test_what_only_a_dropped_branch_reads_is_dropped():
    text = """g (float[4] x, bool c) => (float[4] y, float[4] z) {
        y = Neg (x)
        s = Sin (x)
        z = If (c) <then_branch = a () => (float[4] p) { p = Cos (s) },
                    else_branch = b () => (float[4] q) { q = Abs (s) }>
    }"""
    report = onnxport.optimize(save("a.onnx", text), "b.onnx", outputs="y").raise_for_status()
    assert operators("b.onnx") == ["Neg"]
    assert [spec.name for spec in report.inputs] == ["x"]


def test_an_input_that_is_an_output_too_keeps_its_shape():
    model = save("a.onnx", "g (float[n, 4] x) => (float[n, 4] y, float[?, ?] x) { y = Neg (x) }")
    assert onnxport.optimize(model, "b.onnx").raise_for_status().inputs[0].shape == ("n", 4)


@pytest.mark.parametrize("nodes", ["y = Add (x, missing)", "t = Add (x, y) y = Neg (t)", "y = Abs (x) y = Neg (x)"])
def test_a_malformed_graph_is_refused(nodes):
    model = save("a.onnx", f"g (float[4] x) => (float[4] y) {{ {nodes} }}")
    assert codes(onnxport.optimize(model, "b.onnx").problems) == ["does_not_load"]


def test_weights_are_not_copied_and_are_freed_with_their_network():
    network = Network(onnx.load(save("a.onnx", PRODUCT)), {"w": normal(4, 100)})
    weight = weakref.ref(network.weights["w"])
    assert network.copy().weights["w"] is weight()
    gc.disable()
    try:
        del network
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.slow
def test_no_command_imports_onnx_ir_until_a_model_is_optimised():
    script = "import sys, onnxport._smoke.child; from onnxport import *; print('onnx_ir' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "False"
