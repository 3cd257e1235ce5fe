"""Each rule of verification, on one run."""

import numpy as np
import pytest

from onnxport._formats.onnx_file import read_onnx
from onnxport._verify.comparison import Comparison
from onnxport._verify.runs import Run
from onnxport.plugin import Reference
from tests.optimize.models import normal, save
from tests.support.running import codes

pytestmark = pytest.mark.usefixtures("empty_folder")

X = normal(16, 4)
LABELS = {"node": "ArgMax<axis=1, keepdims=0>(x)", "output": "int64[n]"}


class Function(Reference):
    def __init__(self, function):
        self.function, self.runs = function, 0

    def run(self, feeds, names):
        self.runs += len(feeds)
        return [{"y": self.function(feed["x"])} for feed in feeds]


def compared(got, want, x=X, node="Identity(x)", output="float[n, 4]", tolerance=None, origin="own"):
    """A model of one node gave `got` for `x`. `want` is a reference, a function for one, or else a recording."""
    file = read_onnx(save("model.onnx", f"g (float[n, 4] x) => ({output} y) {{ y = {node} }}"))
    reference = Function(want) if callable(want) else want if isinstance(want, Reference) else None
    want = reference.function(x) if reference else want
    comparison = Comparison([file], tolerance, warnings := [])
    comparison.first_failure([Run({"x": x}, {"y": got}, {"y": want}, reference=reference, origin=origin)])
    comparison.result.warnings = warnings
    return comparison.result


def verdict(*arguments, **options):
    return compared(*arguments, **options).verdict


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


def with_ties(count):
    """1,000 rows, of which the first few have two equal winners. The second result chooses the other of those."""
    x = normal(1000, 4)
    x[:count, :2] = 7.3
    return x, np.where(np.arange(1000) < count, 1, x.argmax(1))


def test_floats_agree_within_the_tolerance_and_the_reference_is_then_not_run_again():
    reference = Function(lambda x: x)
    close = compared(X * 1.00001, reference)
    assert (close.verdict, close.outputs, reference.runs) == ("agrees", ["y"], 0)
    assert close.max_error == pytest.approx(1e-5, rel=0.05)
    assert verdict(X * 1.01, reference) == "differs"
    assert verdict(X * 1.01, reference, tolerance=0.02) == "agrees"
    assert compared(X[:4], X).max_error == np.inf


@pytest.mark.parametrize(
    ("want", "error"),
    [
        (X * np.float32([1e4, 1, 1, 1]), [0, 0, 0, 0.1]),
        (X / 50 + np.float32([48, 122, 0, 0]), [0, 0.004, 0, 0]),
        (X + np.float32([-1e9, 0, 0, 0]), [0, 0.01, 0.01, 0.01]),
        (np.float32(np.arange(64).reshape(16, 4) * 700), [0, 0, 1, 0]),
    ],
    ids=["a large column", "a common offset", "a mask", "indices held as floats"],
)
def test_large_values_hide_no_error(want, error):
    assert verdict(want, want) == "agrees"
    assert verdict(want + np.float32(error), want) == "differs"


def test_integers_are_exact_however_large():
    want = 2**60 + np.arange(64).reshape(16, 4)
    assert verdict(want + 1, want, node="Cast<to=7>(x)", output="int64[n, 4]") == "differs"


def test_a_softmax_is_judged_by_its_logits():
    x = np.float32([[30, 0, 1, 2]])
    assert verdict(softmax(x * 1.1), softmax, x, "Softmax(x)") == "differs"


def test_a_float16_column_loosens_no_other():
    want = np.float16(np.abs(X) * [600, 600, 0.3, 0.3])
    boxes_one_step_off = np.concatenate([np.nextafter(want[:, :2], np.float16(0)), want[:, 2:]], axis=1)
    half = {"node": "Cast<to=10>(x)", "output": "float16[n, 4]"}
    assert verdict(boxes_one_step_off, want, **half) == "agrees"
    assert verdict(boxes_one_step_off * np.float16([1, 1, 0.5, 0.5]), want, **half) == "differs"


@pytest.mark.parametrize(
    ("want", "node"),
    [
        (np.full_like(X, np.nan), "Identity(x)"),
        (np.tile(X[0], (16, 1)), "Identity(x)"),
        (X[:0], "Identity(x)"),
        (np.float32(X > 0), "Sigmoid(x)"),
    ],
    ids=["NaN", "constant", "empty", "saturated"],
)
def test_some_results_prove_nothing(want, node):
    assert verdict(want, want, node=node) == "unproven"


def test_a_single_sample_proves_something_only_if_it_is_the_users():
    assert verdict(X[:1], lambda x: x, X[:1]) == "agrees"
    assert verdict(X[:1], lambda x: x, X[:1], origin="made up") == "unproven"


def test_a_rare_tie_is_left_out_and_counted():
    x, got = with_ties(3)
    found = compared(got, lambda x: x.argmax(1), x, **LABELS)
    assert (found.verdict, found.max_error, found.left_out, found.values) == ("agrees", 0, {"tied_output": 3}, 1000)
    assert "3 of its values" in found.warnings[0].message


def test_a_tie_counts_only_if_the_reference_has_it():
    x, got = with_ties(3)
    assert verdict(got, lambda x: (x + np.float32([1e-3, 0, 0, 0])).argmax(1), x, **LABELS) == "differs"


@pytest.mark.parametrize("origin", ["own", "made up"])
def test_common_exact_ties_follow_the_references_rule(origin):
    x, got = with_ties(30)
    assert verdict(got, lambda x: x.argmax(1), x, origin=origin, **LABELS) == "differs"


def test_an_unstable_reference_sets_a_made_up_input_aside_but_never_the_users():
    def chaos(x):
        return np.float32(np.sin(1e8 * x.astype(float)))

    got = chaos(np.nextafter(X, 9))
    made_up = compared(got, chaos, origin="made up")
    assert (made_up.verdict, made_up.set_aside) == ("unproven", 1)
    assert verdict(got, chaos) == "differs"


@pytest.mark.parametrize(
    ("origin", "left", "expected"),
    [("made up", 1e-5, "agrees"), ("made up", 1e-3, "differs"), ("own", 1e-5, "differs")],
)
def test_a_made_up_input_that_leaves_nearly_nothing_of_an_output_is_set_aside(origin, left, expected):
    file = read_onnx(save("model.onnx", "g (float[n, 4] x) => (float[n, 4] y) { y = Identity(x) }"))
    comparison, reference = Comparison([file], None, []), Function(lambda x: np.float32(left) * x)
    faint = Run({"x": X}, {"y": 0 * X}, {"y": reference.function(X)}, reference=reference, origin=origin)
    comparison.first_failure([Run({"x": X}, {"y": X}, {"y": X}), faint])
    assert comparison.result.verdict == expected


@pytest.mark.parametrize(
    ("origin", "has_ties", "expected"),
    [("made up", True, "unproven"), ("made up", False, "differs"), ("own", True, "differs")],
)
def test_a_tie_may_have_decided_which_detection_was_suppressed(origin, has_ties, expected):
    rows = 50 * np.abs(normal(40, 4))
    rows[:, 0] = np.random.default_rng(0).random(40)
    if has_ties:
        rows[1:4, 0] = rows[0, 0]
    got = rows.copy()
    got[9, 2] += 1
    node = "NonMaxSuppression(x, x)"
    assert verdict(got, lambda _: rows, node=node, origin=origin) == expected


def test_a_random_reference_excuses_nothing():
    rng = np.random.default_rng(1)
    assert verdict(X, lambda x: x + np.float32(rng.normal(0, 1e-3, x.shape)), origin="made up") == "differs"


def test_the_whole_numbers_in_the_users_data_are_not_nudged():
    counts = np.float32(np.arange(4000).reshape(1000, 4))
    flags = {"x": counts, "node": "Cast<to=9>(x)", "output": "bool[n, 4]"}
    assert verdict(counts >= 2000, lambda x: x > 2000, **flags) == "differs"


@pytest.mark.parametrize(
    ("saved", "words"),
    [(lambda y: y.round(1), "1 decimal"), (lambda y: y.astype("e").astype("f"), "float16")],
)
def test_only_a_recording_is_judged_at_the_precision_to_which_it_was_saved(saved, words):
    found = compared(30 * X, saved(30 * X))
    assert (found.verdict, codes(found.warnings)) == ("agrees", ["recording_rounded"])
    assert words in found.warnings[0].message
    assert verdict(30.2 * X, saved(30 * X)) == "differs"
    assert verdict(30 * X, lambda x: saved(30 * x)) == "differs"


def test_a_recording_with_too_few_digits_proves_nothing():
    scores = np.abs(X) / 200
    assert verdict(scores, scores.round(2)) == "unproven"


def test_probabilities_that_were_rounded_to_0_and_1_prove_nothing():
    rounded = np.eye(4, dtype=np.float32)[X.argmax(1)]
    assert verdict(rounded + np.float32(1e-9), rounded, node="Softmax(x)") == "unproven"


def test_a_recording_excuses_a_rare_tie_only_if_its_answer_is_among_those_tied():
    x, other = with_ties(3)
    assert compared(x.argmax(1), other, x, **LABELS).left_out == {"tied_output": 3}
    assert verdict(x.argmax(1), np.where(np.arange(1000) < 3, 2, other), x, **LABELS) == "differs"
    x, other = with_ties(30)
    assert verdict(x.argmax(1), other, x, **LABELS) == "differs"
