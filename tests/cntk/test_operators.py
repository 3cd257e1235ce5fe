"""Every converter against what the real CNTK computed."""

from collections import Counter

import numpy as np
import onnx
import pytest

import onnxport
from onnxport.testing import assert_reproduces
from onnxport_cntk.ops import ops
from tests.cntk.record import digests
from tests.cntk.recorded import MODELS, TRAINED, UNUSUAL
from tests.cntk.test_v1 import WITHOUT_REFERENCE
from tests.support.recording import out_of_date
from tests.support.running import TARGETS, assert_computes, codes

SWEEPS = [name for name in MODELS if name.startswith(("sweep_", "v1_"))]


def exported(name, folder, **options):
    report = MODELS[name].export(folder, **options).raise_for_status()
    return report, onnx.load(folder / "model.onnx").graph


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", [name for name in MODELS if name not in SWEEPS] + ["v1_classifier_10", "v1_tagger_12"])
def test_computes_what_cntk_does(name, target, tmp_path):
    if name == "region_pooling" and target.get("opset", 9) > 21:  # ONNX Runtime dropped the kernel
        assert "--opset 21" in MODELS[name].export(tmp_path, **target).problems[0].message
    else:
        assert_reproduces(MODELS[name], **target)


@pytest.mark.parametrize("opset", [pytest.param(9, marks=pytest.mark.slow), 18])
@pytest.mark.parametrize("name", SWEEPS)
def test_every_geometry_and_v1_version(name, opset):
    assert_reproduces(MODELS[name], opset=opset)


@pytest.mark.slow
def test_the_recordings_are_of_the_present_cases():
    assert out_of_date([*MODELS.values(), UNUSUAL, TRAINED], digests()) == [], "Run: python -m tests.cntk.record"


@pytest.mark.slow
def test_every_converter_has_a_fixture(tmp_path):
    covered = set(WITHOUT_REFERENCE)
    for name in MODELS.keys() - {name for name in SWEEPS if name.startswith("sweep_")}:
        MODELS[name].unpack(tmp_path)
        covered |= onnxport.inspect(tmp_path / "model.cntk").raise_for_status().operators.keys()
    assert ops.converters.keys() - covered == set()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lstm", {"LSTM": 3}),
        ("lstm_from_a_state", {"LSTM": 1}),
        ("gru", {"GRU": 2}),
        ("cells_by_hand", {"GRU": 1, "LSTM": 1}),
        ("recurrence_saved_as_v1", {"LSTM": 1, "GRU": 1}),
        ("nearly_cells", {"Scan": 5}),
        ("rnn_stacks", {"LSTM": 3, "RNN": 3}),
    ],
)
def test_only_true_cells_become_lstm_or_gru(name, expected, tmp_path):
    _, graph = exported(name, tmp_path)
    assert Counter(node.op_type for node in graph.node if node.op_type in ("LSTM", "GRU", "RNN", "Scan")) == expected


def test_an_idle_sequence_axis_is_dropped_and_the_graph_is_plain(tmp_path):
    report, graph = exported("idle_sequence_axis", tmp_path)
    assert [spec.shape for spec in report.inputs + report.outputs] == [("batch", 2, 4, 4), ("batch", 3)]
    assert [node.op_type for node in graph.node] == [
        "Conv",
        "BatchNormalization",
        "GlobalMaxPool",
        "Flatten",
        "MatMul",
        "Softmax",
    ]


def test_sequence_axes_keep_their_names(tmp_path):
    report, _ = exported("attention", tmp_path)
    assert {spec.shape[1] for spec in report.inputs} == {"sequence", "sequence2"}
    report, _ = exported("shifts", tmp_path)
    assert {spec.shape[:2] for spec in report.outputs} == {("batch", "sequence")}


def test_sequences_on_two_axes_may_differ_in_length(tmp_path):
    """Attention looks at the whole of one sequence, and each result at the other's earlier steps."""
    exported("attention", tmp_path)
    run = MODELS["attention"].runs[1]
    shorter = {
        "inputs": run["inputs"] | {"x1": run["inputs"]["x1"][:, :1]},
        "outputs": {"y0": run["outputs"]["y0"][:, :1]},
    }
    assert_computes(tmp_path / "model.onnx", [shorter])


@pytest.mark.parametrize(
    ("name", "dtype", "noted"),
    [("double_dense", "float64", False), ("double_convolution", "float64", True), ("half_precision", "float16", True)],
)
def test_other_precisions_keep_their_type_at_the_boundary(name, dtype, noted, tmp_path):
    report, _ = exported(name, tmp_path)
    assert {spec.dtype for spec in report.inputs + report.outputs} == {dtype}
    assert ("computes_in_float32" in codes(report.warnings)) == noted


def test_sparse_inputs_become_dense_with_a_note(tmp_path):
    report, _ = exported("look_ups", tmp_path)
    assert codes(report.warnings) == ["sparse_input"]


def test_look_ups_are_tried_with_valid_indices(tmp_path, no_environments):
    report, _ = exported("look_ups", tmp_path, verify="auto")
    assert report.verification.runs >= 3


def test_input_fixes_open_axes(tmp_path):
    report, _ = exported("free_dimensions", tmp_path, inputs="2,2,7,7")
    assert report.outputs[0].shape == (2, 2, 4, 4)
    assert_computes(tmp_path / "model.onnx", MODELS["free_dimensions"].runs[:1])


@pytest.mark.parametrize("name", ["lstm", "loops", "steps", "whole_sequences", "region_pooling"])
def test_a_batch_fixed_at_one(name, tmp_path):
    run = MODELS[name].runs[0]
    first = {key: {name: np.array(array[:1]) for name, array in arrays.items()} for key, arrays in run.items()}
    exported(name, tmp_path, inputs=[f"{key}={','.join(map(str, a.shape))}" for key, a in first["inputs"].items()])
    assert_computes(tmp_path / "model.onnx", [first])
