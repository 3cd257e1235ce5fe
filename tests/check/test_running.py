"""What only a run shows, and what must not be blamed on the model."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._check.examine import examine
from tests.check.models import BAKED, RELU, assert_clean, examined, only_fault, only_warning, save
from tests.support.running import codes

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def reshape(inputs, shape, outputs):
    return f"g ({inputs}) => ({outputs}) {{ s = Constant <value_ints = {shape}> () [reshape] y = Reshape(x, s) }}"


def test_every_dynamic_axis_runs_at_two_sizes_other_than_1(tmp_path):
    result = examined(tmp_path, "g (float[n, 3, h, ?] x) => (float[n, 3, h, ?] y) { y = Relu(x) }")
    assert_clean(result)
    assert list(result.sizes) == ["n", "h", "x.3"]
    assert all(len(set(sizes) - {1}) >= 2 for sizes in result.sizes.values())


@pytest.mark.parametrize("size", [1, 2, 8])
def test_baked_batch(tmp_path, size):
    text = reshape("float[b, 4] x", [size, 2, 2], f"float[{size}, 2, 2] y")
    problem = only_fault(examined(tmp_path, text), "baked_batch")
    assert (problem.op, problem.where) == ("Reshape", "reshape")
    assert f"batch size {size} is baked in" in problem.message


def test_baked_batch_that_runs_the_samples_together(tmp_path):
    result = examined(tmp_path, reshape("float[batch, 2, 2] x", [1, -1], "float[batch, 4] y"))
    assert "[1, 8]" in only_fault(result, "baked_batch").message


def test_no_run_does_not_run(tmp_path):
    result = examined(tmp_path, BAKED, run=False)
    assert (result.status, result.runs) == ("ok", 0)


@pytest.mark.parametrize("steps", [5, 1001])
def test_a_length_that_a_reshape_pins_is_a_fault_even_if_no_size_ran(tmp_path, steps):
    result = examined(tmp_path, reshape("float[b, time, 4] x", [0, steps, 2, 2], f"float[b, {steps}, 2, 2] y"))
    problem = only_fault(result, "baked_size")
    assert (problem.where, "fixes the size of 'time'," in problem.message) == ("reshape", True)


def test_a_shape_that_reads_only_the_batch_from_the_input_pins_the_rest(tmp_path):
    text = """g (float[b, 3, h, w] x) => (float[b, 3, 1517] y) {
        n = Shape <end = 1> (x) s = Concat <axis = 0> (n, rest) r = Relu(x) y = Reshape(r, s) }"""
    problem = only_fault(examined(tmp_path, text, rest=np.array([3, 1517])), "baked_size")
    assert (problem.where, "'h', 'w'" in problem.message) == ("#3 (y)", True)


@pytest.mark.parametrize("batch", ["batch", 1])
def test_a_length_that_runs_into_the_batch_is_a_fault(tmp_path, batch):
    result = examined(tmp_path, reshape(f"float[{batch}, time, 4] x", [-1, 5, 4], f"float[{batch}, 5, 4] y"))
    assert only_fault(result, "baked_size").where == "reshape"


def test_a_length_that_a_table_limits_is_a_warning(tmp_path):
    text = "g (float[1, time, 2] x) => (float[1, time, 2] y) { y = Add(x, table) }"
    only_warning(examined(tmp_path, text, table=np.ones((32, 2), "f")), "baked_size")


def test_a_batch_that_a_state_has_under_another_name_is_not_called_baked(tmp_path):
    text = """g (float[?, 4] x, float[1, ?, 4] s) => (float[?, ?, 4] y) {
        u = Unsqueeze(x, zero) y = Concat <axis = 0> (u, s) }"""
    result = examine(str(save(tmp_path / "m.onnx", text, zero=np.array([0]))), dims={"x.0": 4, "s.1": 4})
    assert result.problems == []


@pytest.mark.parametrize("join", ["Add(x, h)", "Concat <axis = 1> (x, h)"])
def test_a_state_with_a_nameless_batch_axis_runs_at_the_batch_size(tmp_path, join):
    text = f"g (float[?, 4] x, float[2, ?, 4] s) => (float[?, ?] y) {{ h = Gather(s, zero) y = {join} }}"
    result = examined(tmp_path, text, zero=np.int64(0))
    assert_clean(result)
    assert {1, 2, 3} <= set(result.sizes["x.0"])


def test_a_range_of_sizes_before_a_reshape_is_not_a_pinned_size(tmp_path):
    text = """g (float[b, 1, h, w] x) => (float[b, 4] y) {
        p = MaxPool <kernel_shape = [32, 32], strides = [32, 32]> (x) y = Reshape(p, s) }"""
    only_warning(examined(tmp_path, text, s=np.array([0, 4])), "size_not_accepted")


@pytest.mark.parametrize("length", [500, 5000])
def test_an_input_that_is_cut_short_before_a_reshape_is_not_pinned(tmp_path, length):
    text = "g (float[1, n] x) => (float[?, 50] y) { c = Slice(x, zero, end, one) y = Reshape(c, s) }"
    bounds = {"zero": np.array([0]), "end": np.array([length]), "one": np.array([1])}
    assert_clean(examined(tmp_path, text, s=np.array([length // 50, 50]), **bounds))


@pytest.mark.parametrize(
    "body",
    [
        "s = Constant <value_ints = [0, 0, 3, 3]> () r = Reshape(x, s) y = Flatten(r)",
        "s = Shape(x) o = Constant <value_ints = [0, 0, 1]> () t = Add(s, o) r = Reshape(x, t) y = Flatten(r)",
        "a = Concat <axis = 1> (x, x, x) c = Concat <axis = 1> (x, x) r = Add(a, c) y = Flatten(r)",
    ],
)
def test_sizes_that_are_out_of_step_at_every_length_are_a_fault(tmp_path, body):
    result = examined(tmp_path, f"g (float[b, n, 10] x) => (float[b, ?] y) {{ {body} }}")
    assert only_fault(result, "run_failed").where.endswith("(r)")


DILATED = 'c = Conv <auto_pad = "SAME_UPPER", dilations = [2, 2]> (x, k)'


@pytest.mark.parametrize(
    ("body", "where"),
    [
        (f"[atrous] {DILATED} y = Relu(c)", "atrous"),
        (f"{DILATED} r = Relu(c) n = NonZero(r) f = Cast <to = 1> (n) s = ReduceSum(f) y = Mul(r, s)", "#0 (c)"),
        ("r = Relu(x) [pick] y = Gather <axis = 1> (r, nine)", "pick"),
    ],
)
def test_a_node_that_runs_at_no_size_is_named_as_the_file_names_it(tmp_path, body, where):
    text = f"g (float[n, 8, h, w] x) => (float[n, ?, ?, ?] y) {{ {body} }}"
    problem = only_fault(examined(tmp_path, text, k=np.ones((8, 8, 3, 3), "f"), nine=np.array([9])), "run_failed")
    assert problem.where == where
    assert "fault" not in problem.message


def test_output_that_is_not_the_declared_shape(tmp_path):
    text = "g (float[1, 2, h, w] x) => (float[1, 2, 7, 7] y) { y = AveragePool <kernel_shape = [1, 1]> (x) }"
    assert "declared [1, 2, 7, 7]" in only_warning(examined(tmp_path, text), "wrong_output_shape").message


def test_model_that_can_never_run(tmp_path):
    text = "g (float[batch, 4] x) => (float[batch, 1] y) { [pick] y = Gather <axis = 1> (x, i) }"
    assert only_fault(examined(tmp_path, text, i=np.array([9])), "run_failed").where == "pick"


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2, 3] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }",
        "g (float[4] x, int64 i) => (float y) { c = Constant <value_int = 100> () j = Sub(i, c) y = Gather(x, j) }",
        reshape("float[1, samples] x", [-1, 1001], "float[?, 1001] y"),
        "g (float[1, n] x, float[m, 1001] z) => (float[?, ?] y) { s = Shape(z) y = Reshape(x, s) }",
        "g (float[1, n] x, float[1001, 2] w) => (float[1, 2] y) { y = MatMul(x, w) }",
        'g (float[1, n] x, float[1001, 2] w) => (float[1, 2] y) { y = Einsum <equation = "ab,bc->ac"> (x, w) }',
        "g (float[1, n] x) => (float[1] y) { i = Constant <value_int = 9999> () y = Gather <axis = 1> (x, i) }",
        "g (float[1, 1, h, w] x) => (float[1, ?, ?, ?] y) { y = SpaceToDepth <blocksize = 11> (x) }",
    ],
)
def test_preconditions_are_a_warning(tmp_path, text):
    only_warning(examined(tmp_path, text), "made_up_input_failed")


def test_dim_gives_a_size_that_works(tmp_path):
    path = save(tmp_path / "model.onnx", reshape("float[1, samples] x", [-1, 1001], "float[?, 1001] y"))
    result = examine(str(path), dims={"samples": 1001})
    assert_clean(result)
    assert result.sizes == {"samples": [1001, 2002]}


def test_runtimes_need_a_size_that_works(tmp_path):
    path = save(tmp_path / "model.onnx", reshape("float[1, samples] x", [-1, 1001], "float[?, 1001] y"))
    report = onnxport.check(path, runtimes=["onnxruntime"])
    assert (report.status, codes(report.problems)) == ("usage", ["unproven"])
    assert onnxport.check(path, runtimes=["onnxruntime"], dims={"samples": 1001}).ok


def test_batch_of_pairs_is_not_called_baked(tmp_path):
    result = examined(tmp_path, reshape("float[batch, 3] x", [-1, 2, 3], "float[?, 2, 3] y"))
    only_warning(result, "size_not_accepted")


def test_nan_output_is_a_warning(tmp_path):
    only_warning(examined(tmp_path, "g (float[2] x) => (float[2] y) { n = Neg(x) y = Sqrt(n) }"), "nan_output")


def test_huge_fill_is_not_allocated(tmp_path):
    text = "g () => (float[1, 1] y) { a = ConstantOfShape(shape) y = ReduceSum(a) }"
    only_warning(examined(tmp_path, text, shape=np.array([50_000, 50_000])), "not_run")


@pytest.mark.skipif(onnx.__version__.startswith("1.17."), reason="its checker does not have this rule")
def test_rule_that_onnx_runtime_does_not_enforce(tmp_path):
    text = 'g (float[1, 16] x) => (float[?, ?, ?, ?] y) { y = STFT(x, step, "", length) }'
    result = examined(tmp_path, text, step=np.int64(4), length=np.int64(8))
    only_warning(result, "shape_mismatch")
    assert result.runs


@pytest.mark.parametrize(
    "text",
    [
        RELU,
        "g (float[a, 4] x, float[b, 4] z) => (float[a, 4] y) { y = Add(x, z) }",
        "g (float[?, ?] x, float[?, ?] z) => (float[?, ?] y) { y = Add(x, z) }",
        "g (float[b, c, h, v] x) => (float[b, 2, h, v] y) { y = Conv <strides = [2, 2]> (x, w) }",
        "g (int64[b, 3] i) => (float[b, 3, 1, 1, 1] y) { t = ReduceSum(w) y = Gather(t, i) }",
        "g (int64[2] a, int64[2] b) => (int64[2] y) { y = Div(a, b) }",
        "g (string[b] s) => (string[b] y) { y = Identity(s) }",
        "g (seq(float[2]) s) => (seq(float[2]) y) { y = SequenceErase(s) }",
        "g (optional(float[2]) s) => (bool y) { y = OptionalHasElement(s) }",
        'g (map(string, float) m) => (float[1, 1] y) { y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a"]> (m) }',
        "g (float[b, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap <classlabels_int64s = [0, 1]> (x) }",
    ],
)
def test_no_false_alarm(tmp_path, text):
    assert_clean(examined(tmp_path, text, domains=["ai.onnx.ml"], w=np.ones((2, 5, 1, 1), "f")))


@pytest.mark.slow
@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_onnx_light_models(path):
    assert_clean(examine(str(path)))


def test_the_light_models_were_found():
    assert len(LIGHT) >= 9


@pytest.mark.hub
@pytest.mark.parametrize("name", ["model.onnx", "model_quantized.onnx"])
def test_published_sentence_encoder(name):
    from huggingface_hub import hf_hub_download

    result = examine(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}"))
    assert codes(result.problems + result.warnings) == []
    assert len(result.sizes["sequence_length"]) == 2
