import numpy as np
import pytest

import onnxport
from onnxport._optimize import search
from tests.optimize.models import convnet, least_cosine, normal, perceptron, run, save
from tests.support.running import codes

pytestmark = pytest.mark.usefixtures("empty_folder")

IMAGES = normal(16, 3, 16, 16)


def test_equal_files_agree_at_the_batch_that_both_take():
    report = onnxport.compare(convnet("a.onnx"), convnet("b.onnx", 1)).raise_for_status()
    assert (report.top_class_agreement, report.parting) == (1, None)
    assert report.before.latency_ms > 0


@pytest.mark.slow
def test_files_of_one_precision_must_agree_closely():
    convnet("b.onnx", changed={"w3": normal(32, 32, 3, 3, seed=1, scale=0.081)})
    report = onnxport.compare(convnet("a.onnx"), "b.onnx")
    assert (report.status, report.parting.tensor, report.parting.op) == ("mismatch", "c3", "Conv")
    assert onnxport.compare("a.onnx", "b.onnx", min_similarity=0.999).ok


@pytest.mark.slow
def test_a_quantised_file_need_only_be_similar(monkeypatch):
    monkeypatch.setattr(search, "RECIPES", search.RECIPES[:1])
    np.save("x.npy", IMAGES)
    made = onnxport.optimize(convnet("a.onnx"), "b.onnx", precision="int8", data="x.npy").raise_for_status()
    report = onnxport.compare("a.onnx", "b.onnx", data="x.npy").raise_for_status()
    truth = least_cosine(run("b.onnx", data=IMAGES)[0], run("a.onnx", data=IMAGES)[0])
    assert report.similarity == made.similarity == pytest.approx(truth, abs=1e-6)
    assert report.parting.similarity > 0.99
    assert onnxport.compare("a.onnx", "b.onnx", data="x.npy", tolerance=1e-4).status == "mismatch"
    assert onnxport.compare("a.onnx", "b.onnx", data="x.npy", min_similarity=1).status == "mismatch"


def test_inputs_and_outputs_with_other_names_are_paired_in_order():
    save("a.onnx", "g (float[n, 4] x) => (float[n, 4] y) { y = Add (x, x) }")
    save("b.onnx", "g (float[n, 4] p) => (float[n, 4] q) { q = Sum (p, p) }")
    report = onnxport.compare("a.onnx", "b.onnx").raise_for_status()
    assert (report.max_error, codes(report.warnings)) == (0, ["renamed", "renamed"])
    assert "'x' with 'p'" in report.warnings[1].message


def test_a_file_that_lacks_an_output_differs():
    both = save("both.onnx", "g (float[n, 4] x) => (float[n, 4] y, float[n, 4] z) { y = Abs (x) z = Neg (x) }")
    one = save("one.onnx", "g (float[n, 4] x) => (float[n, 4] y) { y = Abs (x) }")
    report = onnxport.compare(both, one)
    assert (report.status, report.verification.verdict) == ("mismatch", "differs")
    assert "it does not give z" in report.problems[0].message
    assert codes(onnxport.compare(one, both).raise_for_status().warnings) == ["output_not_compared"]


@pytest.mark.slow
def test_wrong_requests():
    a, b = convnet("a.onnx"), perceptron("b.onnx")
    assert codes(onnxport.compare(a, b).problems) == ["different_interface"]
    assert codes(onnxport.compare(a, a, runtimes="openvino").problems) == ["bad_option"]
    assert codes(onnxport.compare(a, min_similarity=0.9).problems) == ["bad_option"]
    assert onnxport.compare(a, "missing.onnx").status == "invalid"


@pytest.mark.parametrize("data", [None, normal(4, 8, 2)], ids=["made up", "the user's"])
def test_other_sizes_are_tried(data):
    head = "g (float[batch, steps, 2] x) => (float[batch, 1, 2] y)"
    save("a.onnx", head + "{ y = ReduceMean <axes = [1]> (x) }", opset=17)
    save("b.onnx", head + "{ s = ReduceSum (x, along) y = Div (s, n) }", along=np.int64([1]), n=np.float32(8))
    np.save("x.npy", data)
    options = {} if data is None else {"data": "x.npy"}
    assert len(onnxport.compare("a.onnx", "a.onnx", **options).verification.sizes["steps"]) > 1
    assert "steps 16" in onnxport.compare("a.onnx", "b.onnx", **options).problems[0].message


def test_results_that_prove_nothing_ask_for_data():
    text = "g (float[n, 4] x) => (float[n, 4] y) { a = Abs (x) b = Sub (a, far) y = Relu (b) }"
    save("a.onnx", text, far=np.float32(1e6))
    for report in (onnxport.compare("a.onnx", "a.onnx"), onnxport.compare("a.onnx", runtimes="onnxruntime")):
        assert (report.exit_code, codes(report.problems), report.verification.verdict) == (2, ["unproven"], "unproven")
    np.save("x.npy", 1e7 * normal(8, 4))
    assert onnxport.compare("a.onnx", "a.onnx", data="x.npy").verification.verdict == "agrees"


def test_a_runtime_gets_another_input_if_the_first_proves_nothing():
    save("a.onnx", "g (float[n, 4] x) => (float[n, 4] y) { b = Sub (x, far) y = Relu (b) }", far=np.float32(50))
    assert onnxport.compare("a.onnx", runtimes="onnxruntime").verification.verdict == "agrees"


def test_a_byte_table_lowers_no_precision():
    text = "g (float[n, 16] x) => (float[n, 8] y) { m = MatMul (x, w) k = Cast <to = 1> (keep) y = MatMul (m, k) }"
    save("a.onnx", text, w=normal(16, 8), keep=np.eye(8, dtype=np.float32))
    save("b.onnx", text, w=normal(16, 8) * np.float32(1.01), keep=np.eye(8, dtype=np.uint8))
    assert onnxport.compare("a.onnx", "b.onnx").status == "mismatch"


def test_int8_boxes_do_not_hide_scores_that_became_zero():
    text = "g (float[n, 16] x) => (float[n, 6] y) {{ {} m = MatMul (x, w) s = Sigmoid (m) z = Mul (s, sizes) {} }}"
    whole, sizes = np.int8(normal(16, 6, scale=25)), np.float32([640] * 4 + [1] * 2)
    lowered = {"q": whole, "step": np.float32(0.01), "sizes": sizes}
    save("a.onnx", text.format("", "y = Identity (z)"), w=whole * np.float32(0.01), sizes=sizes)
    save("b.onnx", text.format("w = DequantizeLinear (q, step)", "y = Identity (z)"), **lowered)
    one_scale = "r = QuantizeLinear (z, wide) y = DequantizeLinear (r, wide)"
    save("c.onnx", text.format("w = DequantizeLinear (q, step)", one_scale), **lowered, wide=np.float32(2.51))
    np.save("x.npy", normal(32, 16))
    assert onnxport.compare("a.onnx", "b.onnx", data="x.npy").raise_for_status().min_similarity == 0.99
    report = onnxport.compare("a.onnx", "c.onnx", data="x.npy")
    assert report.similarity > 0.99
    assert "of how much it varies" in report.problems[0].message


def test_all_of_the_data_is_compared():
    head = "g (float[n, 4] x) => (float[n, 4] y)"
    x = normal(2000, 4)
    save("a.onnx", head + "{ y = Neg (x) }")
    save("b.onnx", head + "{ hit = Equal (x, one) z = Neg (x) y = Where (hit, x, z) }", one=x[1001, 2])
    np.save("x.npy", x)
    assert onnxport.compare("a.onnx", "b.onnx", data="x.npy").status == "mismatch"


def test_a_lower_precision_is_tried_at_other_sizes_too():
    text = "g (float[n, s, 8] x) => (float[n, 1, 64] y) {{ w = Cast <to = 1> (stored) h = MatMul (x, w) {} }}"
    mean, frozen = "y = ReduceMean <axes = [1]> (h)", "t = ReduceSum (h, along) y = Div (t, eight)"
    half = {"stored": normal(8, 64).astype(np.float16), "opset": 17}
    save("a.onnx", text.format(mean), stored=normal(8, 64), opset=17)
    save("b.onnx", text.format(mean), **half)
    save("c.onnx", text.format(frozen), along=np.int64([1]), eight=np.float32(8), **half)
    assert 16 in onnxport.compare("a.onnx", "b.onnx").raise_for_status().verification.sizes["s"]
    assert "s 16" in onnxport.compare("a.onnx", "c.onnx").problems[0].message


def test_axes_that_are_all_called_a_question_mark_are_free_of_each_other():
    save("a.onnx", 'g (float["?", 3, "?"] x) => (float["?", 3, "?"] y) { y = Relu (x) }')
    assert list(onnxport.compare("a.onnx", "a.onnx").raise_for_status().verification.sizes) == ["?x.0", "?x.2"]


def test_data_is_cut_along_a_states_nameless_batch_axis_too():
    save("a.onnx", "g (float[?, 4] x, float[2, ?, 4] state) => (float[2, ?, 4] y) { y = Add (state, x) }")
    np.savez("io.npz", x=normal(5, 4), state=normal(2, 5, 4))
    assert onnxport.compare("a.onnx", "a.onnx", data="io.npz").ok


def test_another_type_is_named():
    save("a.onnx", "g (float[n, 4] x) => (float[n, 4] y) { y = Neg (x) }")
    save("b.onnx", "g (float[n, 4] x) => (double[n, 4] y) { z = Neg (x) y = Cast <to = 11> (z) }")
    assert codes(onnxport.compare("a.onnx", "b.onnx").raise_for_status().warnings) == ["interface_changed"]


def test_a_ranking_of_saturated_sigmoids_proves_nothing_either_way():
    head = "g (float[n, 9] x) => (int64[n] y)"
    save("a.onnx", head + "{ p = Sigmoid (x) y = ArgMax <axis = 1, keepdims = 0> (p) }")
    save("b.onnx", head + "{ y = ArgMax <axis = 1, keepdims = 0> (x) }")
    found = onnxport.compare("a.onnx", "b.onnx").raise_for_status().verification
    assert found.verdict == "agrees"
    assert found.set_aside > 0


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_a_lone_integer_takes_each_value_that_the_graph_compares_it_with(rate):
    def model(name, wrong):
        tests = (f"k{r} = Constant<value_int={r}>() is{r} = Equal (rate, k{r})" for r in (8000, 16000, 44100))
        body = f"{' '.join(tests)} a = Abs (x) b = {wrong} (x) y = Where (is{rate}, b, a)"
        return save(name, f"g (float[2, 4] x, int64 rate) => (float[2, 4] y) {{ {body} }}")

    assert onnxport.compare(model("a.onnx", "Neg"), model("b.onnx", "Relu")).status == "mismatch"


def test_data_adds_to_the_made_up_inputs():
    np.save("x.npy", normal(8, 4))
    clamped = "g (float[n, 4] x) => (float[n, 4] y) <float top = {50}> { y = Min (x, top) }"
    free = save("b.onnx", "g (float[n, 4] x) => (float[n, 4] y) { y = Identity (x) }")
    assert onnxport.compare(save("a.onnx", clamped), free, data="x.npy").status == "mismatch"


def test_an_image_gets_large_enough_to_show_a_kernel_after_long_strides():
    def model(name, size):
        body = "p = AveragePool<kernel_shape=[32, 32], strides=[32, 32]> (x)"
        body += f" y = MaxPool<kernel_shape={[size] * 2}, pads={[size // 2] * 4}> (p)"
        return save(name, f"g (float[batch, 3, h, w] x) => (float[batch, 3, ?, ?] y) {{ {body} }}")

    assert onnxport.compare(model("a.onnx", 5), model("b.onnx", 7)).status == "mismatch"


def test_an_overflow_that_a_cpu_hides_is_named():
    text = "g (float[n, 8] x) => (float[n, 8] y) {{ {} square = Mul (h, h) r = Sqrt (square) y = {} }}"
    save("a.onnx", text.format("h = MatMul (x, w)", "Identity (r)"), w=normal(8, 8, scale=300))
    half = text.format("narrow = Cast <to = 10> (x) h = MatMul (narrow, w)", "Cast <to = 1> (r)")
    save("b.onnx", half, w=normal(8, 8, scale=300).astype("e"))
    np.save("x.npy", x := normal(16, 8))
    assert np.isfinite(run("b.onnx", x=x)[0]).all()
    for files in (("a.onnx", "b.onnx"), ("b.onnx", "a.onnx")):
        (problem,) = onnxport.compare(*files, data="x.npy").problems
        assert "'square' (Mul) overflows" in problem.message
    np.save("x.npy", x / 100)
    onnxport.compare("a.onnx", "b.onnx", data="x.npy").raise_for_status()
