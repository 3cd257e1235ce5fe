"""The forms in which a Caffe model is published."""

from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest

import onnxport
from onnxport._formats.metadata import read_metadata
from onnxport._formats.wire import encode_varint
from onnxport.testing import assert_reproduces
from tests.caffe.building import (
    SMALL,
    SMALL_BLOBS,
    SMALL_LAYERS,
    SMALL_WEIGHTS,
    blob,
    caffemodel,
    declare,
    field,
    layer,
    noise,
)
from tests.caffe.test_bad_input import assert_refused
from tests.caffe.test_layers import FIXTURES, STOCK_NAMES
from tests.caffe.test_networks import TRAINING, shapes, warning
from tests.support.running import assert_computes, cli, codes, printed_commands

IN_TRAINING = "BatchNorm in training"
SAVED_BY_CAFFE = [
    x for x in FIXTURES if x.name in STOCK_NAMES - {IN_TRAINING} and b"\x12\x05Input" in x.files["net.caffemodel"]
]


def weights_in(path):
    return [onnx.numpy_helper.to_array(tensor).tolist() for tensor in onnx.load(path).graph.initializer]


def write_hdf5(path, layers):
    with h5py.File(path, "w") as file:
        for name, blobs in layers.items():
            for index, array in enumerate(blobs):
                if array is not None:
                    file[f"data/{name}/{index}"] = array


@pytest.mark.parametrize("fixture", SAVED_BY_CAFFE, ids=lambda fixture: fixture.name)
def test_a_caffemodel_holds_its_graph(fixture):
    assert_reproduces(fixture, source="net.caffemodel", opset=18, args={})  # Caffe saved only the stage that it ran


def test_a_caffemodel_saved_in_training_is_read_for_testing(tmp_path):
    (fixture,) = [x for x in FIXTURES if x.name == IN_TRAINING]
    report = fixture.export(tmp_path, source="net.caffemodel").raise_for_status()
    assert "batch_statistics" not in codes(report.warnings)


def test_a_forks_setting_in_a_caffemodel_is_not_passed_over(export):
    declared = field(3, b"x") + field(8, field(1, b"\x01\x02"))
    relu = field(1, b"r") + field(2, b"ReLU") + field(3, b"x") + field(4, b"y") + field(123, b"\x48\x01")
    report = export("", declared + field(100, relu), source="net.caffemodel")
    assert_refused(report, "unsupported", "unsupported_attribute", "field_9")
    assert "needs_prototxt" in codes(report.warnings)


def test_hdf5_weights_are_found_and_read(export):
    export(SMALL, SMALL_WEIGHTS).raise_for_status()
    expected = weights_in("net.onnx")
    Path("net.caffemodel").unlink()
    write_hdf5("net.caffemodel.h5", {"a/conv": SMALL_BLOBS["conv"], "fc": SMALL_BLOBS["fc"]})
    export(SMALL.replace('name: "conv"', 'name: "a/conv"')).raise_for_status()
    assert weights_in("net.onnx") == expected


def test_hdf5_holds_a_shared_blob_once(export):
    shared = {"settings": "num_output: 2", "extra": 'param { name: "w" }'}
    text = declare(x=(1, 2)) + layer("InnerProduct", tops="a", name="p", **shared)
    x, weight, bias = noise((1, 2)), noise((2, 2)), noise(2)
    write_hdf5("net.caffemodel.h5", {"p": [weight, bias], "q": [None, -bias]})
    export(text + layer("InnerProduct", bottoms="a", name="q", **shared)).raise_for_status()
    assert_computes("net.onnx", [{"inputs": {"x": x}, "outputs": {"y": (x @ weight.T + bias) @ weight.T - bias}}])


def test_hdf5_does_not_lead_to_other_files(export):
    write_hdf5("other.h5", SMALL_BLOBS)
    with h5py.File("net.caffemodel.h5", "w") as file:
        file["data"] = h5py.ExternalLink("other.h5", "data")
    assert_refused(export(SMALL), "invalid", "outside_data")


def test_c3d_numbers_its_blobs_fields_differently(export):
    weight, x = noise((2, 3)), noise((1, 3))
    sizes = b"".join(encode_varint(number << 3) + encode_varint(n) for number, n in enumerate((1, 1, 1, 2, 3), 1))
    text = declare(x=(1, 3)) + layer("InnerProduct", "num_output: 2 bias_term: false", name="fc")
    export(text, caffemodel(fc=[sizes + field(6, weight.tobytes())])).raise_for_status()
    assert_computes("net.onnx", [{"inputs": {"x": x}, "outputs": {"y": x @ weight.T}}])


@pytest.mark.parametrize("name", ["net.prototxt", "net_deploy.prototxt", "deploy-net.prototxt"])
def test_weights_of_the_prototxts_name_are_chosen(export, name):
    Path("a.caffemodel").write_bytes(b"other")
    Path(name).write_text(SMALL)
    assert export(SMALL, SMALL_WEIGHTS, source=name).ok


def test_unused_weights_are_named_unless_the_user_cut_them_off(export):
    report = export(SMALL, caffemodel(**SMALL_BLOBS, extra=[noise(2)]), outputs="conv").raise_for_status()
    assert "1 layer are saved, but not used: extra." in warning(report, "unused_weights")


def test_permissive_sharing_compares_only_the_number_of_elements(export):
    text = declare(x=(1, 3)) + layer(
        "InnerProduct", "num_output: 4 bias_term: false", tops="a", name="p", extra='param { name: "w" }'
    )
    text += layer(
        "InnerProduct",
        "num_output: 3 bias_term: false",
        "a",
        name="q",
        extra='param { name: "w" share_mode: PERMISSIVE }',
    )
    x, weight = noise((1, 3)), noise((4, 3))
    export(text, caffemodel(p=[weight], q=[weight.reshape(3, 4)])).raise_for_status()
    assert_computes("net.onnx", [{"inputs": {"x": x}, "outputs": {"y": x @ weight.T @ weight.reshape(3, 4).T}}])


def test_a_template(export):
    text = """# $COMMENT
        name: "${ID}" input: "x" input_shape { dim: $N dim: ${C} dim: {height} dim: {{ width }} }
        layer { type: "InnerProduct" bottom: "x" top: "fc_${C}" inner_product_param { num_output: cls3x } }"""
    assert_refused(export(text), "usage", "unfilled_template", "N, C, height, width, cls3x", "--arg N=VALUE")
    values = {"N": 1, "C": 2, "height": 3, "width": 4, "cls3x": 5}
    report = export(text, weights="none", args=values).raise_for_status()
    assert (shapes(report.inputs), shapes(report.outputs)) == ({"x": ("batch", 2, 3, 4)}, {"fc_2": ("batch", 5)})
    assert "unused_option" not in codes(report.warnings)


STAGED = f"""layer {{ type: "Data" top: "data" top: "label" include {{ stage: "val" }}
                 transform_param {{ crop_size: 4 }} }}
    {SMALL_LAYERS} {layer("Softmax", "", "fc", "prob", extra='include { stage: "deploy" }')}"""


def test_the_deploy_stage_is_read_unless_another_is_named(export):
    assert shapes(export(STAGED, SMALL_WEIGHTS).raise_for_status().outputs) == {"prob": ("batch", 3)}
    assert list(shapes(export(STAGED, args={"stage": "val"}).outputs)) == ["fc"]
    assert "val, deploy" in export(STAGED, args={"stage": "test"}).problems[0].message


def staged(*rules):
    """Each rule gets a layer that multiplies by its number, counted from 2."""
    scalings = (layer("Power", f"scale: {n}", "y", "y", f"by{n}", rule) for n, rule in enumerate(rules, 2))
    return declare(x=(1, 1)) + layer("AbsVal") + "".join(scalings)


@pytest.mark.slow
def test_stages_that_give_different_models_are_asked_about_and_each_command_works(export):
    report = export(staged('include { stage: "a" }', 'include { stage: "a" stage: "b" }', 'exclude { stage: "a" }'))
    assert_refused(report, "usage", "ambiguous_stage")
    assert codes(onnxport.inspect("net.prototxt").raise_for_status().warnings) == ["ambiguous_stage"]
    commands = printed_commands(report)
    assert [command[-1] for command in commands] == ["stage=none", "stage=a", "stage=a,b"]
    for command, factor in zip(commands, (4, 2, 6), strict=True):
        assert cli(*command).returncode == 0
        assert_computes("net.onnx", [{"inputs": {"x": np.float32([[1]])}, "outputs": {"y": np.float32([[factor]])}}])


@pytest.mark.parametrize(
    "text",
    [
        'state { stage: "a" }' + staged('include { stage: "a" }'),
        staged() + layer("EuclideanLoss", "", "y x", "loss", extra='include { stage: "val" }'),
        declare(x=(1, 1)) + layer("AbsVal", tops="a", extra='include { stage: "whole" }') + layer("ReLU", "", "a"),
    ],
    ids=["the file names one", "only a loss depends on it", "only one leaves a network"],
)
def test_stages_are_not_asked_about_needlessly(export, text):
    assert list(shapes(export(text).raise_for_status().outputs)) == ["y"]


def test_an_unknown_setting_of_the_network_is_refused_since_it_may_hide_a_layer(export):
    misspelt = layer("Softmax", "", "fc").replace("layer", "layr")
    assert_refused(export(SMALL + misspelt, SMALL_WEIGHTS), "unsupported", "unsupported_attribute", "layr")
    assert codes(onnxport.inspect("net.prototxt").raise_for_status().unsupported) == ["unsupported_attribute"]
    assert export('engine: "MKL2017"' + SMALL).raise_for_status().warnings == []
    assert codes(export("quantize: true " + SMALL).raise_for_status().warnings) == ["float_network"]


def test_weights_for_a_network_that_takes_none_are_refused(export):
    assert_refused(export(staged(), SMALL_WEIGHTS, weights="net.caffemodel"), "usage", "unused_option")


@pytest.mark.parametrize(
    "layout",
    [
        {"shape": (2**26,)},
        {"shape": (1,), "maxshape": (None,), "chunks": (2**26,)},
        {"shape": (2**18,), "chunks": (1,)},
    ],
)
def test_hdf5_blobs_that_the_file_does_not_store_count_together(export, layout):
    with h5py.File("net.caffemodel.h5", "w") as file:
        for index in range(3):
            file.create_dataset(f"data/conv/{index}", dtype="f4", **layout)
    assert_refused(export(SMALL), "invalid", "limit_exceeded")
    assert codes(onnxport.inspect("net.prototxt").problems) == ["limit_exceeded"]


@pytest.mark.slow
def test_weights_past_the_node_limit_are_refused(export):
    assert_refused(export(SMALL, field(100, b"") * 500_002), "invalid", "limit_exceeded")


def test_a_data_layers_mean_and_scale_go_into_the_metadata(export):
    export(TRAINING, SMALL_WEIGHTS).raise_for_status()
    steps = read_metadata(onnx.load("net.onnx")).preprocessing
    assert (list(steps.size), steps.channels, steps.scale, list(steps.mean)) == ([4, 4], "BGR", 0.5, [64])

    from_file = TRAINING.replace("mean_value: 128", 'mean_file: "/elsewhere/mean.binaryproto"')
    export(from_file).raise_for_status()
    assert read_metadata(onnx.load("net.onnx")).preprocessing is None
    Path("mean.binaryproto").write_bytes(blob(np.arange(75).reshape(1, 3, 5, 5)))
    export(from_file).raise_for_status()
    assert read_metadata(onnx.load("net.onnx")).preprocessing is None
    Path("mean.binaryproto").write_bytes(blob(np.broadcast_to([[[[2]], [[4]], [[6]]]], (1, 3, 5, 5))))
    export(from_file).raise_for_status()
    steps = read_metadata(onnx.load("net.onnx")).preprocessing
    assert (list(steps.resize), list(steps.mean)) == ([5, 5], [1, 2, 3])


def test_a_net_past_the_node_limit_is_refused_before_it_is_parsed(tmp_path):
    (tmp_path / "net.prototxt").write_bytes(b'layer { type: "}" }\n' * 500_001 + b"!")
    assert codes(onnxport.inspect(tmp_path / "net.prototxt").problems) == ["limit_exceeded"]


def test_a_stage_that_only_adds_dropout_is_no_question(export):
    dropout = layer("Dropout", "dropout_ratio: 0.5", "y", "y", "drop", 'include { stage: "noisy" }')
    assert export(staged() + dropout).ok
