"""Whole networks: their inputs, outputs and weights, and the graph that comes out."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._formats.metadata import read_metadata
from onnxport._formats.wire import encode_varint
from onnxport_caffe.caffemodel import read_blobs
from tests.caffe.building import (
    SMALL,
    SMALL_BLOBS,
    SMALL_LAYERS,
    SMALL_WEIGHTS,
    caffemodel,
    declare,
    field,
    layer,
    noise,
)
from tests.support.running import assert_computes, cli_json, codes

TRAINING = f"""
layer {{ name: "train" type: "Data" top: "data" top: "label" include {{ phase: TRAIN }}
         transform_param {{ crop_size: 9 }} }}
layer {{ name: "test" type: "Data" top: "data" top: "label" include {{ phase: TEST }}
         transform_param {{ crop_size: 4 mean_value: 128 scale: 0.5 }} data_param {{ source: "db" batch_size: 50 }} }}
{SMALL_LAYERS}
{layer("Flatten", "", "label", "flat_label")}
{layer("SoftmaxWithLoss", "", "fc flat_label", "loss")}
{layer("Power", "scale: 2", "loss", "doubled")}
{layer("Accuracy", "", "fc label", "accuracy")}
"""


def shapes(specs):
    return {spec.name: spec.shape for spec in specs}


def operators():
    return [node.op_type for node in onnx.load("net.onnx").graph.node]


def warning(report, code):
    return next(problem.message for problem in report.warnings if problem.code == code)


def test_the_graph_is_as_a_person_would_write_it(export):
    statistics = {"bn": [noise(3), noise(3) ** 2, noise(1) + 2], "scale": [noise(3), noise(3)]}
    text = SMALL + layer("BatchNorm", "", "fc", "fc", "bn") + layer("Scale", "bias_term: true", "fc", "fc", "scale")
    text += layer("Dropout", "", "fc", "fc") + layer("Softmax", "", "fc", "prob", "prob")
    report = export(text, caffemodel(**SMALL_BLOBS, **statistics)).raise_for_status()
    assert operators() == ["Conv", "Relu", "Flatten", "Gemm", "BatchNormalization", "Softmax"]
    assert (shapes(report.inputs), shapes(report.outputs)) == ({"data": ("batch", 3, 4, 4)}, {"prob": ("batch", 3)})


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", " # layer { 'é\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("# licence\n" * 2000 + text.replace("{", ": <").replace("}", ">;").replace('"', "'")).encode(),
        lambda text: text.replace("size: 3", "size: [0x3, 03]").replace('"ReLU"', '"Re" "LU"').encode(),
    ],
)
def test_any_spelling_gives_the_same_file(export, respell):
    export(SMALL, SMALL_WEIGHTS).raise_for_status()
    plain = Path("net.onnx").read_bytes()
    export(respell(SMALL)).raise_for_status()
    assert Path("net.onnx").read_bytes() == plain


def test_a_training_network_loses_its_data_layer_and_heads(export):
    report = export(TRAINING, SMALL_WEIGHTS).raise_for_status()
    assert (shapes(report.inputs), shapes(report.outputs)) == ({"data": ("batch", 3, 4, 4)}, {"fc": ("batch", 3)})
    assert "subtract 128, then multiply by 0.5" in warning(report, "data_layer")
    assert "fc holds scores, not probabilities" in warning(report, "heads_dropped")


def test_a_loss_that_also_gives_its_probabilities_keeps_them(export):
    report = export(TRAINING.replace('top: "loss"', 'top: "loss" top: "prob"'), SMALL_WEIGHTS).raise_for_status()
    assert shapes(report.outputs) == {"prob": ("batch", 3)}
    assert operators()[-1] == "Softmax"


@pytest.mark.parametrize(
    "source",
    [
        'input: "data" input_dim: 1 input_dim: 3 input_dim: 4 input_dim: 4',
        'input: "label" input: "data" input_shape { dim: 1 } input_shape { dim: [1, 3, 4, 4] }',
        layer("DummyData", "shape { dim: [1, 3, 4, 4] }", "", "data"),
        'layer { type: "MemoryData" top: "data" memory_data_param { batch_size: 2 channels: 3 height: 4 width: 4 } }',
        'layer { type: "ImageData" top: "data" top: "label" image_data_param { new_height: 4 new_width: 4 } }',
    ],
)
def test_each_kind_of_input(export, source):
    report = export(f"{source} {SMALL_LAYERS}", SMALL_WEIGHTS).raise_for_status()
    assert shapes(report.inputs) == {"data": ("batch", 3, 4, 4)}


def test_a_given_shape_is_used_as_it_is(export):
    report = export('input: "data"' + SMALL_LAYERS, SMALL_WEIGHTS, inputs="5,3,4,4").raise_for_status()
    assert shapes(report.outputs) == {"fc": (5, 3)}


def test_a_reshape_to_a_literal_batch_fixes_it(export):
    report = export(SMALL + layer("Reshape", "shape { dim: [10, -1] }", "fc"), SMALL_WEIGHTS).raise_for_status()
    assert shapes(report.outputs) == {"y": (10, 3)}
    assert "batch_fixed" in codes(report.warnings)


def test_sequences_are_batched_along_their_second_axis(export):
    report = export(declare(x=(5, 1, 2), cont=(5, 1)) + layer("LSTM", "num_output: 3", "x cont"), weights="none")
    assert shapes(report.outputs) == {"y": (5, "batch", 3)}


def test_silenced_blobs_are_the_outputs_if_there_are_no_others(export):
    assert list(shapes(export(SMALL + layer("Silence", "", "fc", ""), SMALL_WEIGHTS).outputs)) == ["fc"]


def test_an_output_means_the_last_write_and_cuts_off_the_rest(export):
    text = SMALL + layer("Mystery", "", "fc", "z")
    export(text, caffemodel(conv=SMALL_BLOBS["conv"]), outputs="conv").raise_for_status()
    assert operators() == ["Conv", "Relu"]


def test_untrained_weights_are_seeded_and_marked(export):
    report = export(SMALL, b"not read", weights="none")
    first = Path("net.onnx").read_bytes()
    assert "untrained_weights" in codes(report.warnings)
    assert read_metadata(onnx.load("net.onnx")).weights == "untrained"
    assert export(SMALL, weights="none").ok
    assert Path("net.onnx").read_bytes() == first


def test_a_shared_blob_need_only_be_saved_once(export):
    shared = {"settings": "num_output: 2 bias_term: false", "extra": 'param { name: "w" }'}
    text = declare(x=(1, 2)) + layer("InnerProduct", tops="a", name="first", **shared)
    text += layer("InnerProduct", bottoms="a", name="second", **shared)
    x, weight = noise((1, 2)), noise((2, 2))
    export(text, caffemodel(second=[weight])).raise_for_status()
    assert_computes("net.onnx", [{"inputs": {"x": x}, "outputs": {"y": x @ weight.T @ weight.T}}])
    assert [tensor.name for tensor in onnx.load("net.onnx").graph.initializer] == ["w"]


def test_blobs_written_in_the_prototxt(export):
    export(declare(x=(1, 2)) + layer("Bias", extra="blobs { shape { dim: 2 } data: [1, -2] }")).raise_for_status()
    x = noise((1, 2))
    assert_computes("net.onnx", [{"inputs": {"x": x}, "outputs": {"y": x + np.float32([1, -2])}}])


def test_a_batch_norm_factor_of_zero_clears_the_statistics(export):
    export(declare(x=(1, 2)) + layer("BatchNorm", "eps: 4", name="bn"), caffemodel(bn=[[1, 2], [3, 4], [0]]))
    x = noise((1, 2))
    assert_computes("net.onnx", [{"inputs": {"x": x}, "outputs": {"y": x / 2}}])


WEIGHT = noise((1, 1, 2, 3))
OLD_SHAPE = b"".join(encode_varint(number << 3) + encode_varint(size) for number, size in enumerate(WEIGHT.shape, 1))


@pytest.mark.parametrize(
    "data",
    [
        field(5, WEIGHT.tobytes()),
        b"".join(b"\x2d" + value.tobytes() for value in WEIGHT.flat),
        field(8, WEIGHT.astype("<f8").tobytes()),
        b"\x50\x02" + field(12, WEIGHT.astype("<f2").tobytes()),
    ],
    ids=["packed", "unpacked", "double", "half"],
)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda blob: caffemodel(fc=[blob]),
        lambda blob: field(2, field(4, b"fc") + field(6, blob)),
        lambda blob: field(2, field(1, field(1, b"fc") + field(50, blob))),
    ],
    ids=["current", "V1", "V0"],
)
def test_each_encoding_of_saved_weights(export, data, wrap):
    export(
        declare(x=(1, 3)) + layer("InnerProduct", "num_output: 2 bias_term: false", name="fc"), wrap(OLD_SHAPE + data)
    )
    x = noise((1, 3))
    assert_computes("net.onnx", [{"inputs": {"x": x}, "outputs": {"y": x @ WEIGHT[0, 0].T}}])


def test_saved_weights_are_not_copied(tmp_path):
    (tmp_path / "net.caffemodel").write_bytes(SMALL_WEIGHTS)
    weight = read_blobs(tmp_path / "net.caffemodel")["conv"][0]
    assert not weight.flags.writeable
    np.testing.assert_array_equal(weight, SMALL_BLOBS["conv"][0])


@pytest.mark.slow
def test_a_long_chain(export):
    export(declare(x=(1, 2)) + layer("TanH", "", "x", "x") * 3000 + layer("ReLU")).raise_for_status()
    assert len(operators()) == 3001


def test_without_caffe_the_report_says_how_to_get_it(export, no_environments):
    assert "onnxport env install caffe" in warning(export(SMALL, SMALL_WEIGHTS, verify="auto"), "not_verified")


@pytest.mark.parametrize(
    "text",
    [
        declare(x=(1, 4), cont=(1, 4))
        + layer("Embed", "input_dim: 3 num_output: 2", tops="e")
        + layer("LSTM", "num_output: 2", "e cont"),
        declare(x=(1, 2, 8, 8), rois=(3, 5)) + layer("ROIPooling", "pooled_h: 2 pooled_w: 2", "x rois"),
    ],
    ids=["indices", "boxes"],
)
def test_test_inputs_suit_the_layers_that_read_them(export, no_environments, text):
    assert export(text, weights="none", verify="auto").raise_for_status().verification.runs >= 3


@pytest.mark.slow
def test_inspect_needs_no_weights_or_shapes(tmp_path):
    (tmp_path / "net.txt").write_text(SMALL)
    code, found = cli_json("inspect", tmp_path / "net.txt")
    assert (code, found["framework"], found["parameters"], found["unsupported"]) == (0, "caffe", 83, [])
    assert found["operators"] == {"Convolution": 1, "InnerProduct": 1, "ReLU": 1}

    (tmp_path / "net.txt").write_text('input: "data"' + SMALL_LAYERS + layer("Mystery", "", "fc"))
    report = onnxport.inspect(tmp_path / "net.txt").raise_for_status()
    assert (shapes(report.inputs), report.parameters) == ({"data": None}, None)
    assert [problem.op for problem in report.unsupported] == ["Mystery"]
