import json

import numpy as np
import onnx
import pytest

import onnxport
from tests.optimize.models import convnet, normal, operators, run, save, shape_of
from tests.support.running import codes


def row_by_row(path, name, x, size=1):
    return np.concatenate([run(path, **{name: x[start : start + size]})[0] for start in range(0, len(x), size)])


@pytest.mark.parametrize(("baked", "wish"), [(1, "batch"), (2, "batch"), (1, 6)])
def test_frees_or_resizes_a_baked_in_batch(baked, wish):
    onnxport.optimize(convnet("a.onnx", baked), "b.onnx", inputs=f"data={wish},3,16,16", opset=17).raise_for_status()
    x, result = normal(6, 3, 16, 16), onnx.load("b.onnx")
    np.testing.assert_allclose(run("b.onnx", data=x)[0], row_by_row("a.onnx", "data", x, baked), atol=1e-5)
    assert (shape_of(result.graph.output[0]), result.opset_import[0].version) == ([wish, 10], 17)


def test_follows_the_batch_through_attention():
    text = """g (float[1, 4, 8] x) => (float[1, 5, 8] y) {
        tokens = Concat <axis = 1> (token, x)
        steps = Transpose <perm = [1, 0, 2]> (tokens)
        split = Reshape (steps, by_head)
        heads = Transpose <perm = [1, 0, 2]> (split)
        keys = Transpose <perm = [0, 2, 1]> (heads)
        scores = MatMul (heads, keys)
        mixed = MatMul (scores, heads)
        back = Transpose <perm = [1, 0, 2]> (mixed)
        rows = Reshape (back, by_row)
        projected = MatMul (rows, w)
        joined = Reshape (projected, by_step)
        y = Transpose <perm = [1, 0, 2]> (joined)
    }"""
    shapes = {"by_head": [5, 2, 4], "by_row": [-1, 8], "by_step": [5, 1, -1]}
    save("a.onnx", text, token=normal(1, 1, 8), w=normal(8, 8), **shapes)
    onnxport.optimize("a.onnx", "b.onnx", inputs="n,4,8").raise_for_status()
    x = normal(7, 4, 8)
    np.testing.assert_allclose(run("b.onnx", x=x)[0], row_by_row("a.onnx", "x", x), atol=1e-3)


@pytest.mark.parametrize(
    "body",
    ["y = Softmax <axis = 0> (x)", "m = ReduceMean <axes = [0]> (x) y = Sub (x, m)", "y = ReduceMax <axes = [0]> (x)"],
)
def test_a_batch_whose_rows_are_mixed_is_not_freed(body, tmp_path):
    model = save("a.onnx", f"g (float[1, 4] x) => (float[1, 4] y) {{ {body} }}", opset=13)
    report = onnxport.optimize(model, "b.onnx", inputs="batch,4")
    assert (report.status, codes(report.problems)) == ("mismatch", ["dynamic_axis_fails"])
    assert not (tmp_path / "b.onnx").exists()


def test_fixes_an_axis_in_every_input_and_folds_the_shapes():
    text = "g (float[n, 4] a, float[n, 4] b) => (float[n, 4] y) { s = Shape (a) e = Expand (b, s) y = Mul (a, e) }"
    report = onnxport.optimize(save("a.onnx", text), "b.onnx", inputs="a=3,4").raise_for_status()
    assert [spec.shape for spec in report.inputs + report.outputs] == [(3, 4)] * 3
    assert "Shape" not in operators("b.onnx")


def test_cuts_even_before_an_operator_that_cannot_run():
    text = "g (float[n, 4] x, float[1] k) => (float[n, 4] y) { inner = Relu (x) y = my.Own (inner, k) }"
    model = save("a.onnx", text, imports=', "my" : 1')
    assert onnxport.optimize(model, "b.onnx").status == "unsupported"
    report = onnxport.optimize(model, "b.onnx", outputs="inner").raise_for_status()
    assert list(map(str, report.inputs + report.outputs)) == ["x [n, 4] float32", "inner [n, 4] float32"]
    assert [entry.domain for entry in onnx.load("b.onnx").opset_import] == [""]


def test_cuts_at_a_tensor_that_simplifying_would_merge():
    onnxport.optimize(convnet("a.onnx"), "b.onnx", outputs=["c1", "features"]).raise_for_status()
    assert [array.shape for array in run("b.onnx", data=normal(2, 3, 16, 16))] == [(2, 32, 16, 16), (2, 32)]


NEW_OPERATORS = """g (float[batch, 6, 8] x) => (float[batch, 1, 8] y) {
    normal = LayerNormalization (x, gamma, beta)
    gated = Gelu (normal)
    swished = HardSwish (gated)
    soft = Softmax <axis = 1> (swished)
    left, right = Split <axis = 1, num_outputs = 2> (soft)
    product = Mul (left, right)
    clipped = Clip (product, low, high)
    mean = ReduceMean (clipped, axes)
    count = Shape <end = 1> (x)
    factor = Cast <to = 1> (count)
    y = Mul (mean, factor)
}"""


@pytest.mark.parametrize("opset", [9, 11, 13, 17, 21])
def test_moves_to_another_opset(opset):
    constants = {"low": np.float32(0.01), "high": np.float32(0.05), "axes": [1]}
    save("a.onnx", NEW_OPERATORS, opset=20, ir=9, gamma=normal(8), beta=normal(8, seed=1), **constants)
    onnxport.optimize("a.onnx", "b.onnx", opset=opset).raise_for_status()
    onnx.checker.check_model("b.onnx", full_check=True)
    assert onnx.load("b.onnx").opset_import[0].version == opset
    x = normal(3, 6, 8)
    np.testing.assert_allclose(run("b.onnx", x=x), run("a.onnx", x=x), atol=1e-6)


def test_lists_every_operator_that_an_opset_lacks():
    text = "g (float[3] x, int64 axis) => (float[3] y) { t = CumSum (x, axis) r = Round (t) y = Round (r) }"
    report = onnxport.optimize(save("a.onnx", text), "b.onnx", opset=10)
    assert report.status == "unsupported"
    assert [(problem.op, problem.count) for problem in report.problems] == [("CumSum", 1), ("Round", 2)]


@pytest.mark.slow
@pytest.mark.parametrize("in_metadata", [True, False])
def test_embeds_the_preprocessing(photos, in_metadata):
    steps = {"channels": "BGR", "scale": 0.5, "mean": [10, 20, 30], "std": [50, 60, 70]}
    options = {} if in_metadata else steps
    convnet("a.onnx", 1, metadata={"onnxport.preprocessing": json.dumps(steps)} if in_metadata else None)
    onnxport.optimize("a.onnx", "b.onnx", embed_preprocessing=True, inputs="n,3,16,16", **options).raise_for_status()
    pixels = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8)
    x = ((pixels[..., ::-1] * 0.5 - steps["mean"]) / steps["std"]).transpose(0, 3, 1, 2).astype(np.float32)
    np.testing.assert_allclose(run("b.onnx", data=pixels)[0], row_by_row("a.onnx", "data", x), atol=1e-5)
    assert onnxport.compare("a.onnx", "b.onnx", image=photos, **options).raise_for_status().max_error < 1e-5
