"""The judge's main rules, each on one pair of results."""

import numpy as np
import pytest

from onnxport._formats.onnx_file import read_onnx
from onnxport._verify.judge import Judge
from tests.optimize.models import normal, save
from tests.support.running import codes

pytestmark = pytest.mark.usefixtures("empty_folder")

X = normal(8, 4)


def judge(got, want, node="Identity(x)", output="float[n, 4]", x=X, tolerance=None, **options):
    """The verdict on a model of one node, which gave `got` for `x` where the reference gave `want`."""
    file = read_onnx(save("model.onnx", f"g (float[n, 4] x) => ({output} y) {{ y = {node} }}"))
    return Judge(file, tolerance)({"x": x}, {"y": got}, {"y": want}, **options)


def test_floats_agree_within_the_tolerance_and_differ_beyond_it():
    close, far = judge(X, X * 1.00001), judge(X, X * 1.01)
    assert close.failure is None
    assert close.compared == {"y"}
    assert close.error == pytest.approx(1e-5, rel=0.05)
    assert far.failure.name == "y"
    assert judge(X, X * 1.01, tolerance=0.02).failure is None


def test_another_shape_differs_infinitely():
    assert judge(X, X[:4]).failure.error == np.inf


def test_a_large_column_does_not_hide_a_wrong_small_one():
    x = X * np.float32([1e4, 1, 1, 1])
    assert judge(x, x * np.float32([1, 1, 1, 1.1]), x=x).failure


def test_integers_are_exact():
    got = np.full((8, 4), 10**9)
    assert "integers must be exact" in judge(got, got + 1, "Cast<to=7>(x)", "int64[n, 4]").failure.description


def test_a_softmax_is_judged_by_its_logits():
    def softmax(x):
        return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)

    x = np.float32([[20, 0, 1, 2]])
    assert "logits" in judge(softmax(x), softmax(x * 1.1), "Softmax(x)", x=x).failure.description


def test_a_tie_may_break_either_way_but_a_clear_winner_may_not_lose():
    def on(row):
        return judge(np.int64([0]), np.int64([1]), "ArgMax<axis=1, keepdims=0>(x)", "int64[n]", np.float32([row]))

    assert on([3, 3, 1, 0]).failure is None
    assert codes(on([3, 3, 1, 0]).notes) == ["tied_output"]
    assert on([3, 2, 1, 0]).failure


def test_only_a_recording_is_judged_at_the_precision_to_which_it_was_printed():
    assert judge(X, X.round(2)).failure
    recorded = judge(X, X.round(2), recorded=True)
    assert recorded.failure is None
    assert codes(recorded.notes) == ["recording_rounded"]


def test_an_output_with_no_finite_value_does_not_count_as_compared():
    nothing = np.full_like(X, np.nan)
    assert judge(nothing, nothing).compared == set()
