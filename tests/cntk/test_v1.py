"""What is peculiar to v1 files, and the nodes that CNTK 2.7 cannot load or run."""

import numpy as np
import pytest

import onnxport
from tests.cntk import v1_writer
from tests.cntk.recorded import MODELS
from tests.cntk.v1_writer import Writer, pack, shape, text
from tests.support.running import TARGETS, assert_computes, codes

WITHOUT_REFERENCE = ("LookupTable", "PerDimMeanVarDeNormalization", "RowRepeat")
"""Checked against their definitions here."""


def export(folder, content, **options):
    (folder / "model.dnn").write_bytes(content)
    return onnxport.export(folder / "model.dnn", folder / "model.onnx", **{"verify": "off", **options})


def check(folder, content, inputs, outputs, **options):
    export(folder, content, **options).raise_for_status()
    assert_computes(folder / "model.onnx", [{"inputs": inputs, "outputs": outputs}])


@pytest.mark.parametrize("target", TARGETS)
def test_nodes_that_cntk_2_cannot_load(target, tmp_path):
    w = Writer(7)
    x, table = w.input("x", 6), w.parameter(2, 3)
    mean, inverse = w.statistic("Mean", x, 6), w.statistic("InvStdDev", x, 6)
    w.node("LookupTable", table, x, name="embedded")
    w.node("RowRepeat", x, payload=pack("Q", 2), name="repeated")
    w.node("PerDimMeanVarDeNormalizationNode", x, mean, inverse, name="restored")
    w.node("LegacyReshape", w.node("Scale", w.parameter(1, value=2), x), payload=pack("4Q", 6, 3, 1, 2), name="image")
    data = w.draw(2, 6)
    expected = {
        "embedded": (data.reshape(2, 2, 3) @ w.values[table]).reshape(2, 4),
        "repeated": np.tile(data, 2),
        "restored": data / w.values[inverse] + w.values[mean],
        "image": 2 * data.reshape(2, 1, 3, 2),
    }
    check(tmp_path, w.encode(), {"x": data}, expected, **target)


@pytest.mark.parametrize(("version", "cell"), [(13, "GRU"), (14, "gru")])
@pytest.mark.parametrize("target", TARGETS)
def test_a_cudnn_gru_follows_cudnns_equations(version, cell, target, tmp_path):
    w = Writer(version)
    weights = w.parameter(6 * (3 + 2 + 2))
    output = w.rnn_stack(w.input("x", 3), weights, cell, 2)
    forward, recurrent, early, late = np.split(w.values[weights], [18, 30, 36])
    data, h, states = w.draw(2, 4, 3), np.zeros((2, 2)), []
    for step in data.swapaxes(0, 1):
        x_reset, x_update, x_new = np.split(step @ forward.reshape(6, 3).T + early, 3, 1)
        h_reset, h_update, h_new = np.split(h @ recurrent.reshape(6, 2).T + late, 3, 1)
        reset, update = 1 / (1 + np.exp(-x_reset - h_reset)), 1 / (1 + np.exp(-x_update - h_update))
        h = (1 - update) * np.tanh(x_new + reset * h_new) + update * h
        states.append(h)
    check(tmp_path, w.encode(), {"x": data}, {output: np.stack(states, 1)}, **target)


@pytest.mark.parametrize("version", [6, 7])
def test_double_precision_before_and_after_nodes_stated_it(version, tmp_path):
    run = MODELS["v1_tagger_8"].runs[0]
    inputs = {"features": run["inputs"]["features"].astype(np.float64)}
    check(tmp_path, v1_writer.tagger(Writer(version, np.float64)), inputs, run["outputs"])


@pytest.mark.parametrize("seed", ["I", "Q"], ids=["windows", "linux"])
def test_version_16_seeds_have_either_width(seed, tmp_path):
    w = Writer(16)
    w.node("Negate", w.dropout(w.input("x", 2), seed), name="y")
    data = w.draw(1, 2)
    check(tmp_path, w.encode(), {"x": data}, {"y": -data})


@pytest.mark.parametrize(
    ("kind", "payload"),
    [
        ("EditDistanceError", pack("fff?Q2Q", 1, 1, 1, False, 2, 5, 6)),
        ("ForwardBackward", pack("iQ", -1, 3)),
        ("NCEBasedCrossEntropyWithSoftmax", pack("i", 2)),
        ("NCEBasedCrossEntropyWithSoftmax", b""),
        ("LatticeSequenceWithSoftmax", text("file") * 5 + pack("6d2?", *[0] * 8)),
        ("RandomSample", pack("?QQQ", True, 5, 1, 0)),
        ("QuantizedTimes", pack("QiQQ", 1, -1, 1, 1)),
        ("Trace", text("say") + pack("QQ??", 1, 1, False, True) + text("") + bytes(2) + b" \0" * 8 + bytes(16)),
    ],
)
def test_criteria_are_read_past_and_dropped(kind, payload, tmp_path):
    w = Writer(23)
    z = w.times(w.parameter(2, 2), w.input("x", 2))
    head = w.node(kind, w.input("labels", 2), z, payload=payload)
    report = export(tmp_path, w.encode(CriterionNodes=[head], OutputNodes=[z])).raise_for_status()
    assert [spec.name for spec in report.inputs + report.outputs] == ["x", z]
    assert codes(report.warnings) == ["heads_dropped"]


def test_with_no_output_nodes_the_prediction_is_what_the_criterion_judges(tmp_path):
    w = Writer(10)
    z = w.times(w.parameter(2, 2), w.input("x", 2))
    report = export(tmp_path, w.encode(CriterionNodes=[w.node("SquareError", w.input("labels", 2), z)]))
    assert [spec.name for spec in report.outputs] == [z]


def test_an_unknown_node_is_reported_with_its_offset(tmp_path):
    w = Writer(14)
    w.node("Mystery", w.input("x", 2), name="z")
    content = w.encode()
    (problem,) = export(tmp_path, content).problems
    offset = content.index(text("float") + text("Mystery"))
    assert (problem.code, problem.op, problem.where) == ("unknown_node", "Mystery", f"byte {offset}")


def test_everything_unsupported_is_listed(tmp_path):
    w = Writer(23)
    x = w.input("x", 4, 4, 2)
    w.convolution(x, (3, 3, 2), 2, 1, layout=0)
    w.convolution(x, (3, 3, 2), 2, 1, shared=False)
    w.node("Padding", x)
    w.node("Tanh", w.node("Diagonal", w.node("Plus", x, w.delay("PastValue", "state", 1, 0))), name="state")
    w.node(
        "Plus", w.delay("PastValue", "both", 1, 0), w.node("Plus", x, w.delay("FutureValue", "both", 1, 0)), name="both"
    )
    report = export(tmp_path, w.encode(OutputNodes=[name for name in w.nodes if "Value" not in name]))
    assert report.status == "unsupported"
    said = " ".join(f"{problem.op}: {problem.message}" for problem in report.problems)
    for words in ("HWC", "not shared", "Padding: the v1 format", "Diagonal: no converter", "both back and ahead"):
        assert words in said


def test_a_cycle_with_no_delay_is_invalid(tmp_path):
    w = Writer(14)
    w.node("Plus", w.input("x", 2), w.node("Tanh", "z"), name="z")
    report = export(tmp_path, w.encode(OutputNodes=["z"]))
    assert codes(report.problems) == ["corrupt_file"]
    assert "no delay" in report.problems[0].message


@pytest.mark.slow
@pytest.mark.parametrize("in_loop", [False, True])
def test_deep_chains_need_no_recursion(in_loop, tmp_path):
    w = Writer(14)
    y = x = w.input("x", 2)
    if in_loop:
        y = w.node("Plus", x, w.delay("PastValue", "y", 2, 0))
    for index in range(2000):
        y = w.node("Negate", y, name="y" if index == 1999 else None)
    data = w.draw(1, 3, 2) if in_loop else w.draw(1, 2)
    check(tmp_path, w.encode(OutputNodes=[y]), {"x": data}, {"y": data.cumsum(1) if in_loop else data})


@pytest.mark.parametrize("sizes", [(2**30, 2**30), (1,) * 33])
def test_a_huge_declared_shape_is_refused_unallocated(sizes, tmp_path):
    w = Writer(14)
    w.node("InputValue", payload=pack("QQ", 0, 0) + shape(*sizes) + pack("If", 0, 0), name="x")
    w.node("Tanh", "x")
    assert codes(export(tmp_path, w.encode()).problems) == ["limit_exceeded"]


@pytest.mark.parametrize(
    ("version", "regions"),
    [
        (25, [[0.125, 0.25, 0.5, 0.5], [0.7, 0.4, 0, 0.01]]),
        (26, [[16, 16, 64, 32], [96, 32, 96, 32]]),
    ],
)
@pytest.mark.parametrize(
    "options", [*TARGETS[:3], pytest.param({"verify": "require"}, marks=pytest.mark.live("cntk"), id="live")]
)
def test_regions_mean_what_they_did_in_the_files_version(version, regions, options, tmp_path):
    """No CNTK before 2.1 installs, so its result is worked out from its source. Both lists cover the same cells."""
    w = Writer(version)
    payload = shape(2, 1) + w.since(26, pack("id", 1, 1 / 16))
    w.node("ROIPooling", w.input("image", 8, 4, 1), w.input("regions", 4, 2), payload=payload, name="pooled")
    inputs = {"image": np.arange(32, dtype=np.float32).reshape(1, 1, 4, 8), "regions": np.float32([regions])}
    check(tmp_path, w.encode(), inputs, {"pooled": np.float32([[[[[18, 20]]], [[[22, 22]]]]])}, **options)


def test_a_reshape_that_stacks_frames_is_unsupported(tmp_path):
    w = Writer(7)
    w.node("LegacyReshape", w.input("x", 3), payload=pack("4Q", 6, 6, 1, 1))
    report = export(tmp_path, w.encode())
    assert report.status == "unsupported"
    assert "steps of a sequence" in report.problems[0].message


def test_results_that_the_file_does_not_list_are_named(tmp_path):
    w = Writer(14)
    x = w.input("x", 3)
    w.node("Sigmoid", x, name="spare")
    (warning,) = export(tmp_path, w.encode(OutputNodes=[w.node("Tanh", x)])).raise_for_status().warnings
    assert warning.code == "nodes_left_out"
    assert "spare" in warning.message
