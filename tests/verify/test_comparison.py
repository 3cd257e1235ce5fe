"""The loop that every command compares with, and the search for the first divergence."""

import numpy as np
import pytest

import onnxport
from onnxport._formats.onnx_file import read_onnx
from onnxport._runtime.execution import RuntimeFailed
from onnxport._verify.comparison import Comparison
from onnxport._verify.divergence import beyond, first_divergence
from onnxport._verify.runs import Run
from tests.optimize.models import normal, save

pytestmark = pytest.mark.usefixtures("empty_folder")

CHAIN = "g (float[n, 4] x) => (float[n, 4] y) { a = Relu(x) b = Neg(a) c = Abs(b) y = Add(c, a) }"
X = normal(8, 4)


def comparison():
    return Comparison([read_onnx(save("model.onnx", CHAIN))], None, [])


def test_the_result_covers_the_runs_that_passed_and_no_run_follows_a_failure():
    def runs():
        yield Run({"x": X[:2]}, {"y": X[:2]}, {"y": X[:2]}, ["two rows"])
        yield Run({"x": X}, {"y": X + 1}, {"y": X}, ["eight rows"])
        pytest.fail("a run was asked for after a failure")

    loop = comparison()
    assert loop.first_failure(runs()).labels == ["eight rows"]
    result = loop.result
    assert (result.runs, result.inputs, result.outputs, result.sizes) == (2, ["two rows"], ["y"], {"n": [2]})
    assert result.max_error > 0.1


@pytest.mark.parametrize(
    ("got", "want", "wrong"),
    [
        ([X, X], [X, X], None),
        ([X, X], [X], "y.1"),
        ([X], [X, X], "y.1"),
        ([X, X + 1], [X, X], "y.1"),
        ([{"a": 0.25, "b": 0.75}], [{"a": 0.75, "b": 0.25}], "y"),
        ([{"a": 0.25, "b": 0.75}], [{"a": 0.25, "c": 0.75}], "y.keys"),
        ({1: 0.5}, {"1": 0.5}, "y.keys"),
        (np.array(["a", "b"], object), np.array(["a", "b"], object), None),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), "y"),
        (None, X, "y"),
    ],
)
def test_sequences_maps_strings_and_optional_values_are_compared(got, want, wrong):
    failed = comparison().first_failure([Run({"x": X}, {"y": got}, {"y": want})])
    assert (failed and failed.failure.name) == wrong


def test_the_tolerance_is_given_only_where_a_larger_one_could_pass():
    loop, word = comparison(), np.array(["a"], object)
    causes = [
        loop.cause(loop.judge(Run({"x": X}, {"y": a}, {"y": b})).failure) for a, b in [(X + 1, X), (word + "b", word)]
    ]
    assert causes[0].endswith("(tolerance 0.0001)")
    assert causes[1] == "'y' is not the same"


def test_two_files_that_take_a_sequence_are_told_apart():
    text = "g (seq(float[2]) x) => (float[n] y) {{ all = ConcatFromSequence <axis = 0> (x) y = {}(all) }}"
    assert onnxport.compare(save("a.onnx", text.format("Relu")), "a.onnx").ok
    assert onnxport.compare("a.onnx", save("b.onnx", text.format("Abs"))).status == "mismatch"


@pytest.mark.parametrize("most", [4, 2], ids=["all at once", "a few at a time"])
def test_the_first_tensor_in_the_graphs_order_is_blamed(most):
    def candidate(names):
        if len(names) > most:
            raise RuntimeFailed("toy", "cannot_load", "too many outputs", "model.onnx")
        return {name: X + (name in "cy") for name in names}

    graph = read_onnx(save("model.onnx", CHAIN)).model.graph
    found, errors = first_divergence(graph, set("ycba"), candidate, lambda x: dict.fromkeys(x, X), beyond(1e-4))
    assert [(layer.name, layer.error > 0) for layer in errors if layer.diverges] == [("c", True)]
    assert (found.tensor, found.op) == ("c", "Abs")
