"""An old file computes what the MXNet that wrote it computed."""

from pathlib import Path

import numpy as np
import pytest

import onnxport
from tests.mxnet.conftest import export, failure, results, save
from tests.support.running import assert_computes, cli, codes, printed_commands

EARLY = None
"""The version of a file from before MXNet 0.9."""
IMAGE = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
STATISTICS = {"arg:g": 9, "arg:b": 1, "aux:y_moving_mean": 2, "aux:y_moving_var": 4}
POOLING = {"kernel": "(2L,2L)", "stride": "(2,2)", "pad": "(0,0)", "pool_type": "max"}
UNDATED = POOLING | {"global_pool": False}
PRIORS = ("_contrib_MultiBoxPrior", {"sizes": (0.4,), "ratios": (4, 0.25)}, np.zeros((1, 1, 1, 2)))
BOXES = [[0, -2, 0, 0, 1, 1], [-1, 3, 2, 2, 3, 3], [1, 2, 4, 4, 5, 5]]
SUPPRESSION, NO_BOX = ("_contrib_box_nms", {"id_index": 0}, [BOXES]), [-1] * 6
NEAR = [-1.5, 3, 2, 2, 3, 3]
NEW_AXIS = ("expand_dims", {"axis": -1}, [[1, 2]])
SOFTMAX = {"multi_output": False}
LOGITS = np.log([[[1, 3], [2, 2]]])


def anchors(first, second):
    """Two boxes of these half widths and heights, around the centre of each of two cells."""
    return [[[x - w, 0.5 - h, x + w, 0.5 + h] for x in (0.25, 0.75) for w, h in (first, second)]]


CASES = {
    # These results are those of the releases 0.11.0, 1.2.1, 1.4.1 and 1.9.1 from PyPI.
    "priors in 0.11": (1100, *PRIORS, anchors((0.2, 0.2), (0.1, 0.4))),
    "priors in 1.4": (10401, *PRIORS, anchors((0.1, 0.2), (0.05, 0.4))),
    "priors in 1.9": (10901, *PRIORS, anchors((0.2, 0.1), (0.05, 0.4))),
    "suppression in 1.2": (10201, *SUPPRESSION, [[BOXES[1], BOXES[2], BOXES[0]]]),
    "suppression in 1.4": (10401, *SUPPRESSION, [[BOXES[1], BOXES[2], NO_BOX]]),
    "suppression in 1.9": (10901, *SUPPRESSION, [[BOXES[2], NO_BOX, NO_BOX]]),
    "a class near the background's": (10901, *SUPPRESSION[:2], [[NEAR]], [[NEAR]]),
    "a new axis in 0.11": (1100, *NEW_AXIS, [[[1, 2]]]),
    "a new axis in 1.2": (10201, *NEW_AXIS, [[[1], [2]]]),
    # No release before 0.9.5 installs, so these are worked out from the source of their time.
    "a learned scale": (EARLY, "BatchNorm", {"eps": 0.0}, [[1, 1, 2]], [[-3.5, -3.5, 1]]),
    "a fixed scale": (EARLY, "BatchNorm", {"eps": 0.0, "fix_gamma": True}, [[1, 1, 2]], [[0.5, 0.5, 1]]),
    "epsilon outside the root": (903, "L2Normalization", {"eps": 5}, [[3, 4]], [[0.3, 0.4]]),
    "epsilon inside the root": (905, "L2Normalization", {"eps": 75}, [[3, 4]], [[0.3, 0.4]]),
    "a mode called a type": (EARLY, "SoftmaxActivation", {"type": "channel"}, IMAGE, np.ones_like(IMAGE)),
    "a softmax over the last axis": (EARLY, "SoftmaxOutput", SOFTMAX, LOGITS, [[[0.25, 0.75], [0.5, 0.5]]]),
    "pooling that rounds up": (EARLY, "Pooling", POOLING, IMAGE, [[[[4, 5], [7, 8]]]]),
    "no window past the end": (EARLY, "Pooling", POOLING | {"stride": (3, 2)}, IMAGE, [[[[4, 5]]]]),
    "pooling that says how": (EARLY, "Pooling", UNDATED | {"pooling_convention": "valid"}, IMAGE, [[[[4]]]]),
}


@pytest.mark.parametrize("verify", ["off", pytest.param("require", marks=pytest.mark.live("mxnet"))])
@pytest.mark.parametrize("name", CASES)
def test_an_operator_follows_its_files_version(name, verify):
    version, kind, settings, x, y = CASES[name]
    weights = {key: np.full(3, value, np.float32) for key, value in STATISTICS.items()}
    save((f"{kind} y data{' g b' * (kind == 'BatchNorm')}", settings), weights=weights, version=version)
    shape = "1,1,1,width" if "Prior" in kind else ",".join(map(str, np.shape(x)))  # fixed priors need no input
    is_constant = name == "a mode called a type"  # a softmax over one channel, which nothing can verify
    (output,) = export(inputs=[shape], verify="off" if is_constant else verify).raise_for_status().outputs
    assert_computes("out.onnx", [{"inputs": {"data": np.float32(x)}, "outputs": {output.name: np.float32(y)}}])


@pytest.mark.live("mxnet")
@pytest.mark.parametrize(
    "operator",
    [
        ("MultiBoxPrior y data", {"sizes": (0.9, 0.2), "ratios": (3, 2, 0.5), "clip": True}),
        ("Pooling y data", POOLING | {"stride": (4, 3), "pad": (1, 0), "pool_type": "avg"}),
        ("L2Normalization y data", {"eps": 0.5, "mode": "spatial"}),
    ],
    ids=lambda operator: operator[0].split()[0],
)
def test_an_old_operator_verifies_at_any_size(operator):
    save(operator, version=EARLY)
    report = export(inputs=["batch,2,height,width"], verify="require").raise_for_status()
    assert len(report.verification.sizes["height"]) > 1


def test_a_softmax_of_unknown_age_is_refused_only_where_its_axes_matter():
    save(("SoftmaxOutput y data", SOFTMAX | {"normalization": "null"}), version=EARLY)
    status, _, message = failure(export(inputs=["1,2,2"]))
    assert status == "unsupported"
    assert '"preserve_shape": "True"' in message
    assert results(export(inputs=["1,2,1,1"]), np.zeros((1, 2, 1, 1), np.float32)) == {"y": [[[[0.5]], [[0.5]]]]}


@pytest.mark.slow
@pytest.mark.parametrize("size", ["3,3", "height,width"])
def test_pooling_of_unknown_age_is_asked_about_and_each_command_works(size):
    save(("Pooling y data", UNDATED), version=EARLY)
    report = export(inputs=[f"1,1,{size}"])
    assert failure(report)[:2] == ("usage", "ambiguous_pooling")
    commands = printed_commands(report)
    for command, expected in zip(commands, ([[4]], [[4, 5], [7, 8]]), strict=True):
        assert cli(*command).returncode == 0
        assert_computes("out.onnx", [{"inputs": {"data": IMAGE}, "outputs": {"y": np.float32([[expected]])}}])


def test_inspect_shows_the_question_unless_the_size_settles_it():
    save(("Pooling y data", UNDATED), version=EARLY)
    assert codes(onnxport.inspect("m-symbol.json").raise_for_status().warnings) == ["ambiguous_pooling"]
    assert onnxport.inspect("m-symbol.json", inputs="1,1,4,4").raise_for_status().warnings == []
    assert codes(export(inputs=()).problems) == ["missing_input"]
    assert export(inputs=["1,1,4,4"]).ok


@pytest.mark.parametrize(("width", "total"), [(1, 4), (4, 4 + 5 + 7 + 8)])
def test_the_shape_of_a_weight_decides_how_pooling_rounds(width, total):
    dense = ("FullyConnected y pool w", {"num_hidden": 1, "no_bias": True})
    save(("Pooling pool data", UNDATED), dense, weights={"w": np.ones((1, width), np.float32)}, version=EARLY)
    assert results(export(inputs=["1,1,3,3"]), IMAGE) == {"y": [[total]]}
    Path("out.onnx").unlink()
    assert failure(export(inputs=["1,1,3,3"], weights="none"))[1] == "ambiguous_pooling"


def test_a_later_setting_of_another_operator_dates_the_pooling():
    settings = {"kernel": (1, 1), "num_filter": 1, "no_bias": True, "cudnn_off": False}
    weights = {"w": np.ones((1, 1, 1, 1), np.float32)}
    save(("Convolution same data w", settings), ("Pooling y same", UNDATED), weights=weights, version=EARLY)
    assert results(export(inputs=["1,1,3,3"]), IMAGE) == {"y": [[[[4]]]]}
