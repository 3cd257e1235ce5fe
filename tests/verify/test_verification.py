"""Wrong models that must be caught and right ones that must pass. Each is ONNX text, against NumPy as its source."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import onnxport
from onnxport._base import registry
from onnxport._formats.metadata import read_metadata
from onnxport._verify.reference import ReferenceNotLoaded
from onnxport.plugin import Conversion, Exporter, Reference, ReferenceFailed, UsageError
from tests.support.running import codes

RNG = np.random.default_rng(0)
ROWS = "(float[batch, 6] x) => (float[batch, 6] y)"
BOXES_AND_SCORES = np.float32([640, 640, 640, 640, 0.01, 0.01])
X = RNG.standard_normal((2, 6)).astype(np.float32)


class NumPy(Reference):
    name = "NumPy"

    def __init__(self, function):
        self.function, self.feeds = function, []

    def run(self, feeds, names):
        self.feeds += feeds
        try:
            with np.errstate(all="ignore"):
                results = [self.function(**feed) for feed in feeds]
        except (ValueError, IndexError) as error:
            raise ReferenceFailed(str(error)) from None
        results = [result if isinstance(result, dict) else {"y": result} for result in results]
        return [{name: result[name] for name in names} for result in results]


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Export a graph whose source is `function`. `constants` are its weights, and `hints` go into its conversion."""
    monkeypatch.chdir(tmp_path)

    def run(graph, function=None, constants=None, hints=None, **options):
        run.reference = function and NumPy(function)

        class TextExporter(Exporter):
            def convert(self, job):
                text = graph(job) if callable(graph) else graph
                model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g {text}')
                weights = {name: np.asarray(array) for name, array in (constants or {}).items()}
                return Conversion(model=model, weights=weights, reference=run.reference, **hints or {})

        monkeypatch.setattr(registry, "load", lambda group, name: TextExporter)
        return onnxport.export("source", "model.onnx", framework="text", **options)

    return run


def recording(**arrays):
    np.savez("io.npz", **{("in/" if name == "x" else "out/") + name: array for name, array in arrays.items()})
    return "io.npz"


def said(report):
    return " ".join(problem.message for problem in report.problems + report.warnings)


def test_large_boxes_do_not_hide_wrong_scores(export):
    wrong = {"w": BOXES_AND_SCORES * np.float32([1, 1, 1, 1, 1, 1.5])}
    report = export(ROWS + "{ y = Mul(x, w) }", lambda x: x * BOXES_AND_SCORES, wrong)
    assert report.status == "mismatch"
    assert ", 5], not" in said(report)
    assert report.verification.max_error < 1e-4


def test_a_mask_does_not_hide_wrong_values(export):
    mask = np.float32(-1e9) * np.eye(6, dtype=np.float32)
    graph = "(float[6, 6] x) => (float[6, 6] y) { z = Mul(x, gain)  y = Add(z, mask) }"
    assert export(graph, lambda x: x + mask, {"mask": mask, "gain": np.float32(1)}).ok
    assert export(graph, lambda x: x + mask, {"mask": mask, "gain": np.float32(1.01)}).status == "mismatch"


def test_integers_are_exact_however_large(export):
    graph = "(float[batch, 6] x) => (int64[batch] y) { best = ArgMax<axis=1, keepdims=0>(x)  y = Add(best, first) }"
    assert export(graph, lambda x: x.argmax(1) + 49000, {"first": np.int64(49000)}).ok
    assert "must be exact" in said(export(graph, lambda x: x.argmax(1) + 49000, {"first": np.int64(49003)}))


def test_a_tie_may_break_either_way_but_a_wrong_choice_may_not(export):
    graph = "(float[batch, 20] x) => (float[batch, 15] top, int64[batch, 15] y) { r = Relu(x)  top, y = TopK(r, k) }"

    def last_first(x, shift=0):
        order = np.argsort(np.maximum(x, 0), axis=1, kind="stable")[:, :-16:-1]
        return {"top": np.take_along_axis(np.maximum(x, 0), order, 1), "y": np.roll(order, shift, 1)}

    found = export(graph, last_first, {"k": np.int64([15])}).raise_for_status().verification
    assert found.verdict == "agrees"
    assert found.set_aside > 0
    assert export(graph, lambda x: last_first(x, 1), {"k": np.int64([15])}).status == "mismatch"


def test_a_cast_may_be_one_step_off_only_on_a_boundary(export):
    graph = "(float[batch, 40000] x) => (int32[batch, 40000] y) { z = Mul(x, w)  y = Cast<to=6>(z) }"
    w = {"w": np.float32(37.3)}
    report = export(graph, lambda x: (x.astype(float) * 37.3 * (1 + 1e-6)).astype(np.int32), w)
    assert codes(report.raise_for_status().warnings) == ["rounded_output"]
    assert export(graph, lambda x: (x * 37.3 * (1 + 3e-4)).astype(np.int32), w).status == "mismatch"


@pytest.mark.parametrize(
    ("graph", "function"),
    [
        ("(float[batch,3,8,8] x) => (float[batch,3,8,8] y) <float top = {99}> { y = Min(x, top) }", lambda x: x),
        ("(float[2, 9] x) => (bool[2, 9] y) <float zero = {0}> { y = Greater(x, zero) }", lambda x: x >= 0),
        ("(int64[2, 9] x) => (int64[2, 9] y) <int64 two = {2}> { y = Div(x, two) }", lambda x: x // 2),
    ],
    ids=["pixels", "exact zeros", "negative integers"],
)
def test_made_up_inputs_hold_what_real_ones_do(export, graph, function):
    assert codes(export(graph, function).problems) == ["mismatch"]


def test_masks_are_padded_on_both_sides_and_never_hide_a_whole_row(export):
    assert export("(bool[batch, n] pad) => (bool[batch, n] y) { y = Not(pad) }", lambda pad: ~pad).ok
    rows = [row for feed in export.reference.feeds for row in feed["pad"]]
    assert {(bool(row[0]), bool(row[-1])) for row in rows} == {(True, False), (False, True)}


def test_an_input_that_gives_nan_is_replaced(export):
    graph = ROWS + "{ logs = Log(x)  top = ReduceMax(logs)  y = Sub(logs, top) }"
    report = export(graph, lambda x: np.log(x) - np.log(x).max(), verify="require").raise_for_status()
    assert report.verification.outputs == ["y"]


def test_an_odd_size_is_tried_and_only_its_axis_is_blamed(export):
    graph = "(float[batch, 3, h, w] x) => (float[batch, 3, h, w] y) { y = Identity(x) }"
    (problem,) = export(graph, lambda x: x * (1 + x.shape[3] % 2)).problems
    assert (problem.code, problem.where) == ("dynamic_axis_fails", "w")


def test_a_known_branch_is_tried_or_else_stated_as_a_limit(export):
    graph = "(float[batch, n] x) => (float[batch, n] y) { y = Identity(x) }"
    assert (
        export(graph, lambda x: x * (1 + (x.shape[1] > 2048)), hints={"doubtful_sizes": {"n": [2049]}}).exit_code == 4
    )
    report = export(graph, lambda x: x, hints={"doubtful_sizes": {"n": [100_001]}}).raise_for_status()
    assert (codes(report.warnings), report.verification.limits) == (["size_limit"], {"n": 100_001})
    assert read_metadata(onnx.load("model.onnx")).limits == {"n": 100_001}


def test_only_the_references_noise_excuses_a_difference(export):
    """Large terms cancel, so float32 itself is off by more than the tolerance."""
    rng = np.random.default_rng(1)
    w = rng.standard_normal((64, 64)).astype(np.float32)
    weights = {"w": w, "near": (near := w * (1 + 3e-4 * rng.standard_normal(w.shape)).astype(np.float32))}
    graph = "(float[batch, 64] x) => (float[batch, 64] y) { a = MatMul(x, w)  b = MatMul(x, near)  y = Sub(a, b) }"

    def noisy(x):
        return (x[:, ::-1, None] * w[::-1]).sum(1) - (x[:, ::-1, None] * near[::-1]).sum(1)

    report = export(graph, noisy, weights).raise_for_status()
    (warning,) = report.warnings
    assert report.verification.left_out == {"noisy_output": warning.count}
    assert report.verification.max_error <= report.verification.tolerance
    assert export(graph, noisy, weights, tolerance=1e-4).status == "mismatch"
    assert export(graph, lambda x: noisy(x) * 1.03, weights).status == "mismatch"
    assert export(graph, lambda x: np.float32(x @ (w.astype(float) - near)), weights).status == "mismatch"


def test_one_half_weight_loosens_nothing(export):
    table = RNG.standard_normal((1, 6)).astype(np.float16)
    graph = ROWS + "{ wide = Cast<to=1>(table)  y = Add(x, wide) }"
    assert export(graph, lambda x: (x + table) * 1.005, {"table": table}).status == "mismatch"


def test_detections_are_a_set(export):
    graph = """(float[1, 9, 4] x) => (float[n, 4] boxes, float[n] scores) {
        chosen = NonMaxSuppression(x, all, most, overlap)  rows = Gather<axis=1>(chosen, two)
        first = Gather(x, zero)  boxes = Gather(first, rows)  flat = Squeeze(all)  scores = Gather(flat, rows) }"""
    scores = np.linspace(0.9, 0.1, 9, dtype=np.float32)
    constants = {"all": scores[None, None], "most": [9], "overlap": np.float32([1]), "two": 2, "zero": 0}
    x = RNG.random((1, 9, 4), np.float32)
    assert export(graph, None, constants, expect=recording(x=x, boxes=x[0, ::-1], scores=scores[::-1])).ok
    assert not export(graph, None, constants, expect=recording(x=x, boxes=x[0, ::-1], scores=scores)).ok


def test_a_recording_adds_to_the_framework(export):
    graph = ROWS + "{ y = Identity(x) }"
    found = export(graph, lambda x: x, expect=recording(x=X, y=X)).raise_for_status().verification
    assert found.reference == "recorded"
    assert found.framework == "NumPy"
    assert "io.npz" in found.inputs
    assert export(graph, lambda x: x * (1 + (len(x) > 2)), expect="io.npz").status == "mismatch"


@pytest.mark.parametrize("style", ["{:.3f}", "{:.2e}"])
def test_a_rounded_recording_is_judged_at_its_precision(export, style):
    def copied(values):
        return np.float32([[float(style.format(value)) for value in row] for row in values])

    graph = ROWS + "{ y = Identity(x) }"
    assert codes(export(graph, expect=recording(x=X, y=copied(X))).raise_for_status().warnings) == ["recording_rounded"]
    assert export(graph, expect=recording(x=X, y=copied(X * 1.02))).status == "mismatch"


def test_require_needs_values_of_every_output(export):
    graph = "(float[batch, 6] x) => (float[batch, 6] y, float[batch, 6] z) { y = Identity(x)  z = Neg(x) }"
    assert codes(export(graph, expect=recording(x=X, y=X)).raise_for_status().warnings) == ["output_not_verified"]
    assert export(graph, expect="io.npz", verify="require").status == "unavailable"
    assert codes(export(graph, expect=recording(x=X[:0], y=X[:0], z=X[:0])).problems) == ["empty_data"]


def test_nan_weights_are_named(export):
    w = {"w": np.float32([1, 2, np.nan, 4, 5, 6])}
    assert codes(export(ROWS + "{ y = Mul(x, w) }", lambda x: x * w["w"], w).problems) == ["nan_weights"]
    assert codes(export(ROWS + "{ y = Mul(x, w) }", None, w, verify="off").warnings) == ["nan_weights"]


def shaped_by_the_user(job):
    if not job.inputs:
        raise UsageError("missing_input", "it needs a shape.")
    shape = list(job.inputs[0].shape)
    return f"(float{shape} x) => (float{shape} y) {{ y = Abs(x) }}".replace("'", "")


@pytest.mark.parametrize("data", [X, (X,), {"x": X}, "x.npy"], ids=["array", "tuple", "dictionary", "file"])
def test_data_gives_the_shape_and_is_verified_on(export, data):
    np.save("x.npy", X)
    assert export(shaped_by_the_user, lambda x: abs(x), data=data).raise_for_status().inputs[0].shape == ("batch", 6)
    assert export(shaped_by_the_user, lambda x: abs(x) + (x == X[0, 0]), data=data).status == "mismatch"


def test_samples_of_two_sizes_make_an_axis_dynamic_and_a_photo_gives_its_own(export):
    assert export(shaped_by_the_user, lambda x: abs(x), data=[X, X[:, :4]]).inputs[0].shape == ("batch", "length")
    Image.new("RGB", (12, 10), "red").save("photo.png")
    report = export(shaped_by_the_user, lambda x: abs(x), images="photo.png").raise_for_status()
    assert report.inputs[0].shape == ("batch", 3, 10, 12)
    assert "photo.png" in report.verification.inputs


def test_other_sizes_come_from_the_data_where_made_up_values_are_invalid(export):
    def only_sevens(x):
        if (x != 7).any():
            raise ValueError("not a seven")
        return x

    report = export(ROWS + "{ y = Identity(x) }", only_sevens, data=np.full((1, 6), 7.0)).raise_for_status()
    assert report.verification.sizes == {"batch": [1, 2, 3, 256]}


def test_a_changed_input_file_fails_the_export(export):
    Path("weights").write_text("trained")

    def overwrites(x):
        Path("weights").write_text("garbage!")
        return x

    assert codes(export(ROWS + "{ y = Identity(x) }", overwrites, weights="weights").problems) == ["input_changed"]
    assert not Path("model.onnx").exists()


def test_ties_do_not_excuse_an_output_that_differs_on_every_input(export):
    """The ranked values are all equal, so the choice among the columns is always open."""
    graph = ROWS + "{ flat = Mul(x, zero)  chosen = Hardmax(flat)  kept = Mul(x, chosen)  y = MatMul(kept, w) }"
    constants = {"zero": np.float32(0), "w": RNG.standard_normal((6, 6)).astype(np.float32)}
    assert export(graph, lambda x: x[:, :1] * constants["w"][0], constants).ok
    assert export(graph, lambda x: x[:, :1] * constants["w"][0] * 2, constants).status == "mismatch"


def test_a_narrow_range_of_sizes_is_no_dynamic_axis(export):
    def strided_then_dense(x):
        if not 97 <= x.shape[1] <= 128:
            raise ValueError("the dense layer has another size")
        return x

    graph = "(float[batch, n] x) => (float[batch, n] y) { y = Identity(x) }"
    (problem,) = export(graph, strided_then_dense, dims={"n": 120}).problems
    assert (problem.code, problem.where) == ("dynamic_axis_fails", "n")


def test_a_rare_mistake_in_a_large_batch_is_not_blamed_on_the_batch(export):
    seen = []

    def wrong_for_one_row(x):
        seen.extend(x[200:201, 0])
        return x + (x[:, :1] == seen[0] if seen else 0)

    assert codes(export(ROWS + "{ y = Identity(x) }", wrong_for_one_row).problems) == ["mismatch"]


def test_a_batch_is_not_blamed_for_rows_on_which_the_reference_is_unstable(export):
    seen = []

    def chaotic_for_one_row(x):
        seen.extend(x[200:201, 0])
        is_near = np.abs(x[:, :1] - seen[0]) < 1e-4 * abs(seen[0]) if seen and len(x) <= 2 else 0
        return x + is_near * np.float32(np.sin(1e8 * x.astype(float))) + (len(x) > 200)

    assert codes(export(ROWS + "{ y = Identity(x) }", chaotic_for_one_row).problems) == ["mismatch"]


def test_a_framework_that_cannot_load_the_model_is_not_offered_other_inputs(export):
    def fails_to_load(x):
        raise ReferenceNotLoaded("no such layer")

    report = export(ROWS + "{ y = Identity(x) }", fails_to_load)
    assert "could not load the model (no such layer). Pass --python" in said(report)
    assert "--input" not in said(report)


def test_other_ranges_are_tried_until_the_results_vary_and_otherwise_it_is_not_verified(export):
    graph = ROWS + "{ far = Abs(x)  off = Sub(far, centre)  bump = Abs(off)  near = Sub(width, bump)  y = Relu(near) }"

    def around(centre, width, **options):
        weights = {"centre": np.float32(centre), "width": np.float32(width)}
        return export(graph, lambda x: np.maximum(np.float32(width) - abs(abs(x) - centre), 0), weights, **options)

    assert around(1000, 30).verification.verdict == "agrees"
    report = around(1e6, 30).raise_for_status()
    assert (report.verification.verdict, codes(report.warnings)) == ("unproven", ["weak_reference"])
    assert "--data" in said(report)
    assert around(1e6, 30, verify="require").status == "unavailable"
    assert around(1e6, 30, data=1e6 + 9 * X).verification.verdict == "agrees"


def test_a_constant_output_needs_no_proof_beside_one_that_varies(export):
    zero = {"zero": np.float32([0])}
    graph = "(float[batch, 6] x) => (float[batch, 6] y, float[1] loss) { y = Neg(x)  loss = Identity(zero) }"
    assert export(graph, lambda x: {"y": -x, "loss": zero["zero"]}, zero).verification.verdict == "agrees"
    graph = "(float[batch, 6] x) => (float[1] y) { y = Identity(zero) }"
    assert export(graph, lambda x: zero["zero"], zero).verification.verdict == "unproven"


@pytest.mark.parametrize(("slope", "verdict"), [(1, "agrees"), (1.001, "differs")])
def test_amplified_rounding_is_settled_layer_by_layer(export, monkeypatch, slope, verdict):
    """ONNX Runtime's sigmoid is off by 1e-7, which is much for a gate that is nearly shut."""
    graph = ROWS + "{ t = Tanh(x)  s = Mul(t, slope)  low = Sub(s, shift)  gate = Sigmoid(low)  y = Mul(gate, gain) }"
    weights = {"slope": np.float32(slope), "shift": np.float32(12), "gain": np.float32(1e5)}

    def layers(x):
        gate = 1 / (1 + np.exp(-(low := np.tanh(x) - 12)))
        return {"low": low, "gate": gate, "y": gate * np.float32(1e5)}

    assert export(graph, lambda x: layers(x)["y"], weights).status == "mismatch"
    monkeypatch.setattr(NumPy, "layers", {"low": "the shift", "gate": "the gate"})
    report = export(graph, layers, weights)
    assert report.verification.verdict == verdict
    assert ("amplifies rounding" if report.ok else "at the shift") in said(report)


def test_a_photo_is_prepared_as_asked_and_the_file_stores_how(export):
    graph = "(float[batch, 3, 8, 8] x) => (float[batch, 3, 8, 8] y) { y = Neg(x) }"
    Image.new("RGB", (8, 8), "white").save("white.png")
    export(graph, lambda x: -x, images="white.png", scale="1/255", mean=[0.5, 0.25, 0]).raise_for_status()
    assert export.reference.feeds[-1]["x"][0, :, 0, 0] == pytest.approx([0.5, 0.75, 1])
    assert onnxport.run("model.onnx", image="white.png").arrays["y"][0, :, 0, 0] == pytest.approx([-0.5, -0.75, -1])
    assert codes(export(ROWS + "{ y = Neg(x) }", lambda x: -x, preprocess="none").problems) == ["not_an_image_model"]


def test_values_that_decide_a_size_stay_modest(export):
    graph = """(float[1] x) => (float[n] y) {
        size = Abs(x)  rounded = Ceil(size)  end = Squeeze(rounded)  y = Range(zero, end, one) }"""
    constants = {"zero": np.float32(0), "one": np.float32(1)}
    assert export(graph, lambda x: np.arange(np.ceil(abs(x[0])), dtype=np.float32), constants).ok
    assert max(abs(feed["x"][0]) for feed in export.reference.feeds) < 100
