"""Each node is run by ONNX Runtime before and after it is lowered, at every opset that it can reach."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from onnxport._opsets import lower

X = np.array([[[[-2.5, 0, 1, 7], [3, np.nan, -1, 1]]], [[[0.5, 0, -4, 2], [1, 1, 6, -3]]]] * 2, np.float32)
HEAD = "(float[n,1,2,4] x, int64[k] i, float t) => (y) <int64[1] one = {1}, int64[1] last = {-1}, int64 two = {2}"
FINITE = "b = IsNaN(x) f = Where(b, t, x)"


def ints(*values):
    return f"Constant<value_ints = {list(values)}>()"


NODES = {
    "shape": (9, "y = Shape<start = -3, end = 3>(x)"),
    "cast_like": (9, f"{FINITE} y = CastLike(f, i)"),
    "reshape": (9, f"s = {ints(-1, 4)} y = Reshape<allowzero = 1>(x, s)"),
    "reshape_to_nothing": (9, f"s = {ints(3, 0)} e = Slice(x, one, one, last) y = Reshape<allowzero = 1>(e, s)"),
    "uneven_split": (9, "c = Concat<axis = -1>(x, x) a, b, y = Split<axis = -1, num_outputs = 3>(c)"),
    "dynamic_split": (10, "a, y = Split<num_outputs = 2>(i)"),
    "last_size": (9, f"j = {ints(-1, 0)} y = Gather(x, j)"),
    "last_value": (9, f"j = {ints(-1, 0)} y = Gather<axis = -1>(x, j)"),
    "reduction": (9, f"{FINITE} y = ReduceMean<keepdims = 0, noop_with_empty_axes = 1>(f, last)"),
    "computed_axes": (18, "a = Slice(i, one, last) b = Sub(a, a) r = ReduceL1(x, b) y = Size(r)"),
    "softmax": (9, f"{FINITE} y = Softmax<axis = 2>(f)"),
    "gemm": (9, f"{FINITE} m = Flatten(f) y = Gemm<transB = 1>(m, m)"),
    "nearest": (
        9,
        "s = Constant<value_floats = [1., 1., 2., 3.]>() y = Resize<coordinate_transformation_mode = 'asymmetric',"
        " nearest_mode = 'floor'>(x, '', s)",
    ),
    "linear": (11, f"{FINITE} s = {ints(4, 1, 3, 5)} y = Resize<mode = 'linear'>(f, '', '', s)"),
    "antialias": (18, f"{FINITE} s = {ints(4, 1, 1, 3)} y = Resize<mode = 'linear', antialias = 1>(f, '', '', s)"),
    "aligned_regions": (16, "r = Constant<value = float[1,4] {0, 0, 2, 1}>() y = RoiAlign(x, r, one)"),
    "sum_of_repeats": (16, "z = Sub(i, i) y = ScatterElements<reduction = 'add'>(i, z, i)"),
    "most_of_repeats": (18, "z = Sub(i, i) y = ScatterElements<reduction = 'max'>(i, z, i)"),
    "pixel_shuffle": (
        9,
        "c = Concat<axis = 1>(x, x, x, x) n = Neg(c) d = Concat<axis = 1>(c, n)"
        " y = DepthToSpace<blocksize = 2, mode = 'CRD'>(d)",
    ),
    "power": (9, "y = Pow(x, two)"),
    "integer_extremes": (9, "a = Max(i, one, last) b = Min(a, two) c = Clip(i, '', two) y = Add(b, c)"),
    "computed_bound": (9, f"{FINITE} y = Clip(f, t)"),
    "comparisons": (9, "a = Equal(x, t) b = GreaterOrEqual(x, t) c = LessOrEqual(x, t) y = Concat<axis = 0>(a, b, c)"),
    "range": (9, "n = Size(x) s = Neg(two) y = Range(n, two, s)"),
    "triangles": (9, f"{FINITE} a = Trilu(f, two) c = Trilu<upper = 0>(f) y = Add(a, c)"),
    "normalisation": (9, f"{FINITE} w = Constant<value_floats = [1., 2., 3., 4.]>() y = LayerNormalization(f, w, w)"),
    "activations": (9, f"{FINITE} a = HardSwish(f) c = Mish(a) d = Celu<alpha = 0.5>(f) e = Gelu(d) y = Add(c, e)"),
    "branch": (
        9,
        f"{FINITE} c = Less(t, t) y = If(c) <then_branch = g1 () => (float[n,1,2,4] p) {{ p = Relu(f) }},"
        " else_branch = g2 () => (float[n,1,2,4] q) { q = Softmax<axis = 0>(f) }>",
    ),
    "sampling": (16, f"{FINITE} s = {ints(4, 2, 2, 2)} g = Reshape(f, s) y = GridSample<mode = 'cubic'>(f, g)"),
}


def result_of(model):
    feed = {"x": X, "i": np.array([3, -1, 0, 5, 2]), "t": np.array(1, np.float32)}
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]


@pytest.mark.parametrize("name", NODES)
def test_a_node_keeps_its_result_or_names_the_opset_that_it_needs(name):
    least, body = NODES[name]
    text = f'<ir_version: 9, opset_import: ["" : 20]> g {HEAD}> {{ {body} }}'.replace("'", '"')
    source = onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text), data_prop=True)
    want = result_of(source)
    for opset in range(9, 20):
        obstacles = lower(model := ir.from_proto(source), opset)
        assert max((obstacle.least_opset for obstacle in obstacles), default=None) == (least if opset < least else None)
        if not obstacles:
            onnx.checker.check_model(lowered := ir.to_proto(model), full_check=True)
            np.testing.assert_allclose(result_of(lowered), want, rtol=1e-5, atol=1e-6, strict=True)
