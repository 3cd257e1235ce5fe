import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxport
from onnxport._optimize import search
from onnxport._optimize.passes.recipes import RECIPES
from onnxport._optimize.request import Attempt
from tests.optimize.models import convnet, least_cosine, normal, operators, perceptron, run, save
from tests.support.running import codes

IMAGES, UNSEEN = normal(24, 3, 16, 16), normal(8, 3, 16, 16, seed=1)


def only(monkeypatch, recipe):
    monkeypatch.setattr(search, "RECIPES", [recipe])


def test_fp16_halves_the_file_and_keeps_float32_at_the_boundary():
    report = onnxport.optimize(convnet("a.onnx"), "b.onnx", precision="fp16", data=normal(8, 3, 16, 16))
    (got,) = run("b.onnx", data=UNSEEN)
    assert got.dtype == np.float32
    assert least_cosine(got, run("a.onnx", data=UNSEEN)[0]) > 0.9995
    assert report.after.size_bytes < 0.55 * report.before.size_bytes
    assert (report.recipe, report.kept_in_float) == ("float16", [])


def test_fp16_without_samples_holds_for_inputs_of_any_size():
    save("a.onnx", "g (float[batch, 64] x) => (float[batch, 64] y) { y = MatMul (x, w) }", w=normal(64, 64))
    report = onnxport.optimize("a.onnx", "b.onnx", precision="fp16").raise_for_status()
    prices = normal(4, 64, scale=1e6)
    (got,) = onnx.reference.ReferenceEvaluator("b.onnx").run(None, {"x": prices})
    assert least_cosine(got, run("a.onnx", x=prices)[0]) > 0.9995
    assert report.after.size_bytes < 0.55 * report.before.size_bytes
    assert "no_samples" in codes(report.warnings)


def test_fp16_leaves_in_float32_what_would_overflow():
    """ONNX Runtime's CPU hides an overflow by computing in float32, so onnx's own evaluator is the witness."""
    text = """g (float[batch, 64] x) => (float[batch, 64] y) {
        h = MatMul (x, w) square = Mul (h, h) root = Sqrt (square) y = MatMul (root, v)
    }"""
    save("a.onnx", text, w=normal(64, 64, scale=100), v=normal(64, 64, scale=0.01))
    report = onnxport.optimize("a.onnx", "b.onnx", precision="fp16", data=normal(8, 64)).raise_for_status()
    assert (report.recipe, report.kept_in_float) == ("float16", ["square", "root"])
    x = normal(4, 64, seed=1)
    assert least_cosine(ReferenceEvaluator("b.onnx").run(None, {"x": x})[0], run("a.onnx", x=x)[0]) > 0.9995


BRANCHES = """g (float[batch, 64] x, bool[1] flag) => (float[batch, 64] y) {
    y = If (flag) <
        then_branch = a () => (float[batch, 64] p) { p = MatMul (x, w) },
        else_branch = b () => (float[batch, 64] q) { r = Relu (x) q = MatMul (r, w) }
    >
}"""


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_weights_that_branches_share(precision):
    save("a.onnx", BRANCHES, w=normal(64, 64))
    data = {"x": normal(16, 64), "flag": np.array([True])}
    report = onnxport.optimize("a.onnx", "b.onnx", precision=precision, data=data).raise_for_status()
    assert report.after.size_bytes < 0.55 * report.before.size_bytes
    data["flag"] = np.array([False])
    assert least_cosine(run("b.onnx", **data)[0], run("a.onnx", **data)[0]) > 0.99


@pytest.mark.parametrize(
    "recipe", [x for x in RECIPES if x.bits == 8 and x.kind != "blocks"], ids=lambda recipe: recipe.name
)
def test_each_int8_recipe_holds_on_unseen_inputs_and_cannot_saturate(recipe, monkeypatch):
    only(monkeypatch, recipe)
    is_dynamic = recipe.kind == "dynamic"
    model, name = (perceptron("a.onnx"), "x") if is_dynamic else (convnet("a.onnx"), "data")
    seen, unseen = (normal(24, 64), normal(8, 64, seed=1)) if is_dynamic else (IMAGES, UNSEEN)
    report = onnxport.optimize(model, "b.onnx", precision="int8", data=seen).raise_for_status()
    assert report.after.size_bytes < 0.45 * report.before.size_bytes
    assert least_cosine(run("b.onnx", **{name: unseen})[0], run(model, **{name: unseen})[0]) > 0.99
    assert (report.samples, report.calibration_samples) == (24, 0 if is_dynamic else 11)
    result = onnx.load("b.onnx")
    assert {node.domain for node in result.graph.node} == {""}
    signed = [onnx.numpy_helper.to_array(t) for t in result.graph.initializer if t.data_type == onnx.TensorProto.INT8]
    assert recipe.kind == "weights" or all(2 * 255 * np.abs(array.astype(int)).max() < 2**15 for array in signed)
    assert onnxport.optimize("b.onnx", "again.onnx").raise_for_status().after.size_bytes < 1.1 * report.after.size_bytes


def test_a_sensitive_layer_stays_in_float(monkeypatch):
    only(monkeypatch, RECIPES[2])
    first, second = normal(64, 64, seed=1, scale=0.2), normal(64, 64, seed=2, scale=0.2)
    first[:, 0] *= 300  # one huge channel, which the next layer ignores, leaves no steps for the others
    second[0] = 0
    perceptron("a.onnx", w1=first, w2=second)
    report = onnxport.optimize("a.onnx", "b.onnx", precision="int8", data=normal(24, 64)).raise_for_status()
    assert report.kept_in_float == ["second"]
    assert operators("b.onnx").count("MatMulInteger") == 2


def test_onnx_runtime_does_not_quantise_a_kept_convolution_by_itself(monkeypatch):
    only(monkeypatch, RECIPES[0])
    weights = normal(32, 32, 3, 3, scale=0.08)
    weights[:, 0] *= 3000  # this input channel is always zero
    first = normal(32, 3, 3, 3, scale=0.2)
    first[0] = 0
    convnet("a.onnx", changed={"w1": first, "w2": weights, "beta": -np.ones(32, np.float32) * np.eye(32, dtype="f")[0]})
    report = onnxport.optimize("a.onnx", "b.onnx", precision="int8", data=IMAGES).raise_for_status()
    assert report.kept_in_float == ["c2"]


def test_the_recipes_that_pass_are_timed(monkeypatch):
    monkeypatch.setattr(search, "latencies", lambda calls: [2.0, 1.0])
    assert "float32 arithmetic" in onnxport.optimize(convnet("a.onnx"), precision="int8", data=IMAGES).recipe
    monkeypatch.setattr(search, "latencies", lambda calls: list(range(1, len(calls) + 1)))
    assert "static" in onnxport.optimize("a.onnx", precision="int8", data=IMAGES).recipe
    assert "float32 arithmetic" in onnxport.optimize("a.onnx", precision="int8", data=IMAGES, prefer="accuracy").recipe


@pytest.mark.parametrize(("prefer", "best"), [(None, 1), ("speed", 0), ("size", 2), ("accuracy", 3)])
def test_which_recipe_is_preferred(prefer, best):
    figures = [(32, 1.77, 0.995), (12, 1.92, 0.992), (11, 3.0, 0.993), (12, 3.0, 0.999)]
    attempts = [Attempt(recipe="", size_bytes=size, latency_ms=ms, similarity=cos) for size, ms, cos in figures]
    assert search.preferred(attempts, prefer)[0] == best


@pytest.mark.parametrize(("times", "warned"), [([1.0, 3.0], True), ([3.0, 1.0], False)])
def test_a_slower_result_is_called_so(monkeypatch, times, warned):
    monkeypatch.setattr("onnxport._optimize.pipeline.latencies", lambda calls: times)
    assert ("slower" in codes(onnxport.optimize(perceptron("a.onnx"), precision="fp16").warnings)) == warned


def test_an_unreachable_similarity_gives_the_best_figures_and_no_file(tmp_path):
    report = onnxport.optimize(convnet("a.onnx"), "b.onnx", precision="int8", data=IMAGES, min_similarity=1)
    assert (report.exit_code, codes(report.problems)) == (4, ["not_similar"])
    assert 0.999 < report.similarity == max(attempt.similarity for attempt in report.attempts) < 1
    assert [path.name for path in tmp_path.iterdir()] == ["a.onnx"]


@pytest.mark.parametrize("data", [IMAGES, IMAGES[:, None]], ids=["one long batch", "a stack of batches"])
def test_an_old_model_with_a_fixed_batch(data):
    report = onnxport.optimize(convnet("a.onnx", 1, opset=9, ir=4), precision="int8", data=data).raise_for_status()
    assert (report.samples, report.after.opset) == (24, 13)


def test_a_model_without_weights_cannot_be_quantised():
    model = save("a.onnx", "g (float[n, 4] x) => (float[n, 4] y) { y = Relu (x) }")
    assert codes(onnxport.optimize(model, precision="int8", data=normal(8, 4)).problems) == ["nothing_to_convert"]


def test_a_variation_that_float16_cannot_hold_is_kept():
    """A latitude and a longitude within one city, where the cosine is always 1."""
    text = "g (float[n, 64] x) => (float[n, 2] y) { m = MatMul (x, a) h = Relu (m) d = MatMul (h, b) y = Add (d, c) }"
    save("a.onnx", text, a=normal(64, 256) / 8, b=normal(256, 2) / 2000, c=np.float32([37.77, -122.42]))
    x = normal(64, 64)
    onnxport.optimize("a.onnx", "b.onnx", precision="fp16", data=x).raise_for_status()
    (got,), (want,) = ReferenceEvaluator("b.onnx").run(None, {"x": x}), run("a.onnx", x=x)
    assert (np.abs(got - want).max(0) < 0.05 * np.ptp(want, axis=0)).all()


INNER_WEIGHTS = """g (float[batch, 64] x) => (float[batch, 64] y) {
    total = ReduceSum <keepdims = 0> (x)
    flag = Greater (total, zero)
    y = If (flag) <
        then_branch = a () => (float[batch, 64] p) { p = MatMul (x, w) },
        else_branch = b () => (float[batch, 64] q) { q = MatMul (x, w) }
    >
}"""


@pytest.mark.parametrize(("precision", "share"), [("fp16", 0.55), ("int8", 0.35), ("int4", 0.25)])
@pytest.mark.parametrize("fuse", [False, True])
def test_weights_that_are_stored_inside_branches(precision, share, fuse):
    model = onnx.load(save("a.onnx", INNER_WEIGHTS, zero=np.float32(0)))
    for seed, branch in enumerate(model.graph.node[2].attribute):
        branch.g.initializer.append(onnx.numpy_helper.from_array(normal(64, 64, seed=seed), "w"))
    onnx.save(model, "a.onnx")
    options = {"precision": precision, "fuse": fuse, "min_agreement": 0}
    report = onnxport.optimize("a.onnx", "b.onnx", data=normal(32, 64), **options).raise_for_status()
    assert report.after.size_bytes < share * report.before.size_bytes
    for x in (normal(4, 64, seed=1), -normal(4, 64, seed=1)):
        assert least_cosine(run("b.onnx", x=x)[0], run("a.onnx", x=x)[0]) > 0.99


def test_a_branch_that_no_sample_takes_is_not_spoilt():
    """The other branch takes raw features, so its weights for the large ones are tiny."""
    scales = np.logspace(0, 4, 64, dtype="f")
    save(
        "a.onnx",
        BRANCHES.replace("r = Relu (x) q = MatMul (r, w)", "q = MatMul (x, v)"),
        w=normal(64, 64),
        v=normal(64, 64) / scales[:, None],
    )
    data = {"x": normal(32, 64), "flag": np.array([True])}
    report = onnxport.optimize("a.onnx", "b.onnx", precision="int8", data=data).raise_for_status()
    assert "branch_not_taken" in codes(report.warnings)
    other = {"x": normal(8, 64) * scales, "flag": np.array([False])}
    assert least_cosine(run("b.onnx", **other)[0], run("a.onnx", **other)[0]) > 0.999


TIED = {
    "a transposition": "t = Transpose (table) y = MatMul (h, t)",
    "a Gemm": "y = Gemm <transB = 1> (h, table)",
    "a transposed copy": "y = MatMul (h, copy)",
}


@pytest.mark.parametrize("head", TIED.values(), ids=TIED)
@pytest.mark.parametrize("recipe", [x for x in RECIPES if x.kind != "static"], ids=lambda recipe: recipe.name)
def test_a_tied_table_is_stored_once(head, recipe, monkeypatch):
    only(monkeypatch, recipe)
    text = f"g (int64[batch] ids) => (float[batch, 500] y) {{ e = Gather (table, ids) h = Tanh (e) {head} }}"
    table = normal(500, 64)
    save("a.onnx", text, table=table, **({"copy": table.T} if "copy" in head else {}))
    options = {"precision": f"int{recipe.bits}", "fuse": recipe.kind == "blocks"}
    report = onnxport.optimize("a.onnx", "b.onnx", data=np.arange(16), **options).raise_for_status()
    assert report.after.size_bytes < table.nbytes * (recipe.bits + 2) / 32
    ids = np.arange(490, 500)
    assert least_cosine(run("b.onnx", ids=ids)[0], run("a.onnx", ids=ids)[0]) > report.min_similarity
    assert {node.domain for node in onnx.load("b.onnx").graph.node} - {""} == (
        {"com.microsoft"} if options["fuse"] else set()
    )


def test_int4_keeps_a_sensitive_layer_at_8_bits():
    second = normal(64, 64, seed=2, scale=0.2)
    second[::32] = 30 * np.sign(second[::32])  # in each block, one huge weight that never meets an input
    first = normal(64, 64, seed=1, scale=0.2)
    first[:, ::32] = 0
    text = """g (float[batch, 64] x) => (float[batch, 64] features) {
        first = MatMul (x, a) second = MatMul (first, b) third = MatMul (second, c) features = MatMul (third, c)
    }"""
    save("a.onnx", text, a=first, b=second / 8, c=np.eye(64, dtype="f"))
    options = {"precision": "int4", "fuse": True, "min_similarity": 0.8}
    report = onnxport.optimize("a.onnx", "b.onnx", data=normal(32, 64), **options).raise_for_status()
    assert "second" in report.kept_at_8_bits
    assert "first" not in report.kept_at_8_bits


def test_int4_in_convolutions_is_read_by_onnx_itself():
    """Its evaluator shares no kernel with ONNX Runtime, so it shows that the packing is the standard's."""
    options = {"precision": "int4", "min_agreement": 0, "external_data": True}
    report = onnxport.optimize(convnet("a.onnx"), "b.onnx", data=IMAGES, **options).raise_for_status()
    assert report.after.opset == 21
    assert report.after.size_bytes < 0.25 * report.before.size_bytes
    (got,) = ReferenceEvaluator(onnx.load("b.onnx")).run(None, {"data": UNSEEN})
    assert least_cosine(got, run("a.onnx", data=UNSEEN)[0]) > 0.98
