"""Files that other tools wrote, in forms that are rare but sound."""

import os

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnxport
from tests.optimize.models import normal, operators, run, save
from tests.support.running import cli, codes


@pytest.mark.parametrize("external", [False, True])
def test_packed_weights_in_a_file_with_a_second_link(external):
    text = "g (float[n, 4096] x) => (float[n, 4096] y) { w = DequantizeLinear (q, step) y = Add (x, w) }"
    steps = np.random.default_rng(0).integers(-8, 8, 4096)
    save("a.onnx", text, opset=21, ir=10, q=steps.astype(ml_dtypes.int4), step=np.float32(0.5))
    os.link("a.onnx", "twin")
    onnxport.optimize("a.onnx", "b.onnx", external_data=external).raise_for_status()
    np.testing.assert_array_equal(run("b.onnx", x=np.zeros((1, 4096), "f"))[0][0], steps / 2)


def test_a_model_with_int8_weights_does_not_differ_from_itself():
    text = "g (float[n, 64] x) => (float[n, 64] y) { w = DequantizeLinear (q, step) y = MatMul (x, w) }"
    save("a.onnx", text, q=(4 * normal(64, 64)).astype(np.int8), step=np.float32(0.1))
    assert onnxport.optimize("a.onnx", "b.onnx").raise_for_status().verification.verdict == "agrees"


@pytest.mark.parametrize("width", [8, 64])
def test_a_weight_with_too_little_data_is_damage(width):
    model = onnx.load(save("a.onnx", "g (float[n, 8] x) => (float[n, m] y) { y = MatMul (x, w) }", w=normal(8, width)))
    model.graph.initializer[0].dims[1] = 120
    onnx.save(model, "a.onnx")
    report = onnxport.optimize("a.onnx", "b.onnx")
    assert (report.exit_code, codes(report.problems)) == (1, ["bad_tensor"])


def test_a_constant_can_be_an_output():
    save("a.onnx", "g (float[n, 2] x) => (float[n, 2] y) { k = Constant <value = float[2] {1, 2}> () y = Mul (x, k) }")
    onnxport.optimize("a.onnx", "b.onnx", outputs=["y", "anchors=k"]).raise_for_status()
    assert run("b.onnx", x=normal(1, 2))[1].tolist() == [1, 2]


def test_the_batch_of_a_list_of_maps_is_freed():
    text = """g (float[1, 2] x) => (string[1] label, seq(map(string, float)) y) {
        label, p = ai.onnx.ml.LinearClassifier
            <classlabels_strings = ["a", "b"], intercepts = [0.0, 0.1], coefficients = [1.0, 2.0, -1.0, 0.5]> (x)
        y = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b"]> (p)
    }"""
    save("a.onnx", text, imports=', "ai.onnx.ml": 3')
    onnxport.optimize("a.onnx", "b.onnx", inputs="batch,2").raise_for_status()
    x = normal(3, 2)
    assert run("b.onnx", x=x)[1] == [run("a.onnx", x=row[None])[1][0] for row in x]


def test_a_batch_is_freed_through_more_nodes_than_are_inferred_at_a_time():
    steps = (f"a{n} = Reshape (x{n}, split) b{n} = Tanh (a{n}) x{n + 1} = Reshape (b{n}, flat)" for n in range(40))
    text = f"g (float[1, 8] x0) => (float[1, 8] x40) {{ {' '.join(steps)} }}"
    save("a.onnx", text, split=np.array([2, 1, 4]), flat=np.array([1, 8]))
    onnxport.optimize("a.onnx", "b.onnx", inputs="batch,8").raise_for_status()
    x = normal(3, 8)
    np.testing.assert_allclose(run("b.onnx", x0=x)[0][2:], run("a.onnx", x0=x[2:])[0], atol=1e-6)


def test_a_function_of_another_opset_is_lowered_with_the_rest():
    text = """g (float[n, 4] x) => (float[n, 4] y) { y = own.Gate (x) }
        <domain: "own", opset_import: ["" : 17]> Gate (a) => (b) { b = HardSwish (a) }"""
    onnxport.optimize(save("a.onnx", text, imports=', "own": 1'), "b.onnx", opset=13).raise_for_status()
    result = onnx.load("b.onnx")
    assert (result.ir_version, [(x.domain, x.version) for x in result.opset_import]) == (7, [("", 13)])


@pytest.mark.parametrize(("opset", "before", "after"), [(17, 10, 8), (9, 3, 3)])
def test_the_ir_version_follows_an_opset_that_stays(opset, before, after):
    save("a.onnx", "g (float[n, 4] x) => (float[n, 4] y) { y = Relu (x) }", opset=opset, ir=before)
    onnxport.optimize("a.onnx", "b.onnx", opset=opset).raise_for_status()
    assert onnx.load("b.onnx").ir_version == after


def test_a_model_without_standard_operators_takes_any_opset():
    text = "g (float[n, 4] x) => (float[n, 4] y) { y = ai.onnx.ml.Scaler <offset = [1.0], scale = [2.0]> (x) }"
    model = onnx.load(save("a.onnx", text, imports=', "ai.onnx.ml": 1'))
    del model.opset_import[0]
    onnx.save(model, "a.onnx")
    onnxport.optimize("a.onnx", "b.onnx", opset=11).raise_for_status()
    assert run("b.onnx", x=np.full((1, 4), 3, "f"))[0].tolist() == [[4] * 4]


def test_an_older_form_that_does_not_work_is_no_damage():
    save("a.onnx", "g (seq(float[4]) x) => (seq(float[4]) y) { y = Identity (x) }", opset=16)
    report = onnxport.optimize("a.onnx", "b.onnx", opset=11)
    assert (report.exit_code, codes(report.problems)) == (3, ["needs_opset"])


def test_a_live_dropout_is_called_random():
    text = "g (float[n, 64] x) => (float[n, 64] y) { y = Dropout (x, ratio, training) }"
    save("a.onnx", text, ratio=np.float32(0.5), training=np.array(True))
    assert codes(onnxport.optimize("a.onnx", "b.onnx").problems) == ["random_model"]


def test_data_that_silences_a_noise_is_enough():
    text = "g (float[n, 4] x, float[1] s) => (float[n, 4] y) { r = RandomNormalLike (x) e = Mul (r, s) y = Add (x, e) }"
    data = {"x": normal(8, 4), "s": np.zeros(1, "f")}
    assert codes(onnxport.optimize(save("a.onnx", text), "b.onnx").problems) == ["random_model"]
    assert onnxport.optimize("a.onnx", "b.onnx", data=data).raise_for_status().verification.verdict == "agrees"


ATTENTION = """g (float[n, s, 8] x) => (float[n, s, 8] y) {{
    p = MatMul (x, w) split = Reshape (p, heads) q = Transpose <perm = [0, 2, 1, 3]> (split)
    k = Transpose <perm = [0, 2, 3, 1]> (split) scores = MatMul (q, k) {}
    weights = Softmax <axis = 3> (capped) context = MatMul (weights, q)
    steps = Transpose <perm = [0, 2, 1, 3]> (context) y = Reshape (steps, flat)
}}"""


@pytest.mark.parametrize("opset", [None, 13])
@pytest.mark.parametrize(("capping", "is_fused"), [("Identity", True), ("Tanh", False)])
def test_an_attention_of_opset_11_is_fused_or_reported(opset, capping, is_fused):
    text = ATTENTION.format(f"capped = {capping} (scores)")
    save("a.onnx", text, opset=11, w=normal(8, 8) / 3, heads=[0, 0, 2, 4], flat=[0, 0, 8])
    report = onnxport.optimize("a.onnx", "b.onnx", fuse=True, opset=opset).raise_for_status()
    assert ("MultiHeadAttention" in operators("b.onnx"), "not_fused" not in codes(report.warnings)) == (is_fused,) * 2
    x = normal(3, 11, 8)
    np.testing.assert_allclose(run("b.onnx", x=x), run("a.onnx", x=x), atol=1e-5)


@pytest.mark.slow
def test_no_made_up_step_of_a_fourier_transform_is_zero():
    text = "g (float[1, 128, 1] x, int64 step, int64 length) => (float[1, a, b, 2] y) { y = STFT (x, step, , length) }"
    assert cli("optimize", save("a.onnx", text), "-o", "b.onnx").returncode == 0


def test_a_detector_is_lowered_with_its_suppression():
    text = """g (float[1, 16] x) => (float[found, 4] boxes, float[found] scores) {
        flat = MatMul (x, w) rows = Reshape (flat, shape) unit = Sigmoid (rows)
        corner, size, score = Split <axis = 2> (unit, parts)
        low = Mul (corner, side) high = Add (low, size) every = Concat <axis = 2> (low, high)
        chances = Transpose <perm = [0, 2, 1]> (score)
        kept = NonMaxSuppression (every, chances, most, overlap, least)
        which = Gather <axis = 1> (kept, two)
        all_boxes = Squeeze (every) boxes = Gather (all_boxes, which)
        all_scores = Squeeze (score) scores = Gather (all_scores, which)
    }"""
    numbers = {"side": np.float32(9), "overlap": np.float32([0.5]), "least": np.float32([0.6])}
    sizes = {"shape": [1, 100, 5], "parts": [2, 2, 1], "most": [100], "two": 2}
    save("a.onnx", text, w=normal(16, 500) / 4, **numbers, **sizes)
    x = normal(32, 16)
    report = onnxport.optimize("a.onnx", "b.onnx", precision="int8", data=x).raise_for_status()
    assert (report.answer_kind, report.agreement > 0.95, report.decisive_answers > 500) == ("detections", True, True)
    assert any(len(run("a.onnx", x=row[None])[0]) != len(run("b.onnx", x=row[None])[0]) for row in x)
