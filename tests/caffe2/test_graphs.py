"""Which blobs become inputs and outputs, what the graph looks like, and what is refused."""

import shlex

import numpy as np
import pytest

import onnxport
from tests.caffe2.cases.networks import NHWC_BLOCK, PYTORCH_SHUFFLE
from tests.caffe2.models import classifier, export, failure, graph, save
from tests.caffe2.nets import fill, op
from tests.support.running import assert_computes, cli, codes, printed_commands

ONES = np.ones((1, 2), np.float32)


def names(specs):
    return [spec.name for spec in specs]


def node_types():
    return [node.op_type for node in graph().node]


def test_the_graph_keeps_the_names_and_adds_nothing_needless(folder):
    assert export().warnings == []
    assert node_types() == ["Conv", "Relu", "MaxPool", "Flatten", "Gemm", "Softmax"]
    assert [tensor.name for tensor in graph().initializer] == ["conv_w", "conv_b", "fc_w", "fc_b"]
    assert [node.output[0] for node in graph().node][1:3] == ["conv", "pool"]


def test_an_nhwc_net_is_transposed_only_at_its_ends(folder):
    NHWC_BLOCK.fixture().export(folder)
    assert [index for index, kind in enumerate(node_types()) if kind == "Transpose"] == [0, len(node_types()) - 1]


def test_arithmetic_on_shapes_is_worked_out_at_export(folder):
    PYTORCH_SHUFFLE.fixture().export(folder)
    assert node_types() == ["Reshape", "Transpose", "Flatten", "Gemm"]


@pytest.mark.parametrize(
    "dummy",
    [[], [op("ConstantFill", "", "data", shape=[1])], [fill("data", np.zeros((1, 1), np.float32))]],
    ids=["none", "translator", "mobile exporter"],
)
def test_the_input_is_found_behind_a_dummy(folder, dummy):
    predict, init = classifier()
    save(folder, predict, init[:-1] + dummy)
    assert names(export(inputs="1,3,6,6").inputs) == ["data"]


def test_a_whole_sample_in_the_init_net_gives_the_shape(folder):
    predict, init = classifier()
    save(folder, predict, [*init[:-1], fill("data", np.ones((1, 3, 6, 6), np.float32))])
    assert export(inputs=[]).inputs[0].shape == ("batch", 3, 6, 6)


def test_two_dummies_are_two_inputs_and_a_bias_that_looks_like_one_is_not(folder):
    dummies = [op("ConstantFill", "", name, shape=[1]) for name in ("a", "b", "bias")]
    save(folder, [op("Add", "a b", "sum"), op("FC", "sum w bias")], [*dummies, fill("w", ONES)])
    assert names(export(inputs=["1,2", "1,2"]).inputs) == ["a", "b"]
    report = export(inputs="a=1,2")
    assert (codes(report.problems), report.problems[0].where) == (["missing_input"], "b")


def test_a_stored_blob_becomes_an_input_when_it_is_named(folder):
    save(folder, [op("Mul", "x scale")], [fill("scale", ONES)])
    assert names(export(inputs="x=1,2").inputs) == ["x"]
    assert names(export(inputs=["x=1,2", "scale=1,2"]).inputs) == ["x", "scale"]


def test_input_types_follow_their_use(folder):
    save(folder, [op("SparseLengthsSum", "table ids lengths")], [fill("table", ONES)])
    assert [spec.dtype for spec in export(inputs=["count", "batch"]).inputs] == ["int64", "int32"]


def test_an_input_replaces_the_reader_that_fills_it(folder):
    predict, init = classifier()
    save(folder, [op("ImageInput", "reader", "data label"), *predict], init[:-1], outputs=["prob"])
    assert names(export().inputs) == ["data"]


def test_a_misspelt_input(folder):
    status, _, message = failure(export(inputs="dta=1,3,6,6"))
    assert status == "usage"
    assert "Did you mean data?" in message


def test_outputs_that_only_training_needs_are_dropped(folder):
    predict, init = classifier()
    heads = [op("SoftmaxWithLoss", "fc label", "prob loss", scale=0.5), op("Accuracy", "prob label", "accuracy")]
    save(folder, predict[:-1] + heads, init, outputs=["_mask", "prob", "loss", "accuracy"])
    report = export()
    assert (names(report.inputs), names(report.outputs)) == (["data"], ["prob"])
    assert codes(report.warnings) == ["heads_dropped"]


def test_undeclared_outputs_are_the_results_that_nothing_reads(folder):
    save(folder, *classifier())
    report = export()
    assert (names(report.outputs), codes(report.warnings)) == (["prob"], ["outputs_inferred"])


def test_an_output_means_the_last_write(folder):
    assert export(outputs=["conv"]).ok
    assert node_types() == ["Conv", "Relu"]


def test_a_declared_output_that_nothing_writes(folder):
    save(folder, *classifier(), outputs=["softmax"])
    assert failure(export())[:2] == ("invalid", "undefined_tensor")


def test_arguments_that_caffe2_ignores_are_noted(folder):
    save(folder, [op("LeakyRelu", alfa=0.5, use_cudnn=1, order="NCHW")], outputs=["y"])
    (warning,) = export(inputs="2").warnings
    assert warning.code == "ignored_argument"
    assert warning.op == "LeakyRelu"
    assert "'alfa'" in warning.message
    assert_computes("model.onnx", [{"inputs": {"x": np.float32([-100, 1])}, "outputs": {"y": np.float32([-1, 1])}}])


@pytest.mark.slow
def test_a_stored_blob_that_each_call_changes_is_asked_about_and_each_command_works(folder):
    """The net adds its input to a total, and gives twice the total."""
    nodes, x = [op("Add", "x total", "total"), op("Scale", "total", scale=2.0)], np.float32([[1, 2]])
    save(folder, nodes, [fill("total", np.float32([[10, 10]]))], outputs=["y"])
    report = export(inputs="x=1,2")
    assert failure(report)[:2] == ("usage", "keeps_state")
    assert codes(onnxport.inspect(folder).raise_for_status().warnings) == ["keeps_state"]
    passing, resetting = printed_commands(report)
    assert cli(*resetting).returncode == 0
    assert_computes("model.onnx", [{"inputs": {"x": x}, "outputs": {"y": np.float32([[22, 24]])}}])
    assert cli(*passing).returncode == 0
    second = {"inputs": {"x": x, "total_1": x + 10}, "outputs": {"y": np.float32([[24, 28]]), "total": 2 * x + 10}}
    assert_computes("model.onnx", [second])


def test_a_weight_that_is_reshaped_in_place_is_no_state(folder):
    nodes = [op("Reshape", "w", "w old", shape=[1, 2]), op("Add", "x w")]
    save(folder, nodes, [fill("w", np.float32([1, 2]))], outputs=["y"])
    assert export(inputs="x=1,2").ok


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (op("Dropout", "x", "y mask"), "training mode"),
        (op("Gather", "x x", match_outer=1), "match_outer"),
        (op("ConvTranspose", "x x", kernel=1, stride=2, adj=2), "adj"),
        (op("MaxPool", kernel=1, stride=3, legacy_pad=3), "wholly in the padding"),
        (op("Conv", "x x", kernel=1, engine="DNNLOWP"), "DNNLOWP"),
        (op("Cast", to=4), "data type"),
        (op("TopK", "x", "values indices y", k=1), "output 3"),
        (op("GaussianFill"), "random"),
    ],
    ids=lambda item: getattr(item, "type", ""),
)
def test_what_would_be_wrong_is_refused(folder, node, reason):
    save(folder, [node], outputs=["y"])
    status, _, message = failure(export(inputs="1,1,5,5"))
    assert status == "unsupported"
    assert reason in message


def test_all_unsupported_operators_are_listed_with_a_cut_that_exports(folder):
    predict, init = classifier()
    branch = op("While", "empty", "", loop_net=(op("Relu", "pool", "masks"),))
    heads = [op("RoIWarp", "conv", "a"), op("RoIWarp", "a", "b"), op("Unique", "b", "empty")]
    save(folder, [*predict, op("ConstantFill", "", "masks", shape=[1]), *heads, branch], init, ["prob", "masks"])
    report = export()
    assert [(p.op, p.count) for p in report.problems[:-1]] == [("RoIWarp", 2), ("Unique", 1), ("While", 1)]
    assert onnxport.inspect(".").unsupported == report.problems[:-1]
    cut = shlex.split(report.problems[-1].message.partition("add ")[2])[1::2]
    assert names(export(outputs=cut).outputs) == ["conv", "pool", "prob"]


@pytest.mark.slow
def test_a_chain_of_twenty_thousand_operators(folder):
    save(folder, [op("Negative", "x" if index == 0 else "y") for index in range(20_000)], outputs=["y"])
    assert export(inputs="1,2").ok
    assert node_types() == ["Neg"] * 20_000
