"""Names, labels, old layouts, and what is reported when a graph does not convert."""

from pathlib import Path

import numpy as np
import pytest

from onnxport_mxnet.symbol import parse_value
from tests.mxnet.conftest import DENSE, SCORES, WEIGHTS, export, failure, results, save
from tests.support.running import codes


@pytest.mark.parametrize(
    ("text", "value"),
    [("true", True), ("None", None), ("-inf", -np.inf), ("(2L,)", [2]), ("[0.1, None]", [0.1, None]), ("NCW", "NCW")],
)
def test_attribute_values(text, value):
    assert parse_value(text) == value


def test_an_output_keeps_a_name_that_other_nodes_share():
    save(DENSE, ("_mul_scalar fc fc", {"scalar": 2}), ("_plus_scalar fc fc", {"scalar": 1}), heads=(1,))
    assert results(export()) == {"fc": [[38, 38]]}


def test_notes_that_mxnet_ignores_are_ignored():
    notes = {"ctx_group": "a", "weight_lr_mult": 2, "__init__": "[", "cudnn_algo_fwd": 1}
    save((DENSE[0], DENSE[1] | notes), ("relu y fc", {"stage": "head"}))
    assert results(export()) == {"y": SCORES}


def test_an_inner_output_can_be_named_either_way():
    save(DENSE, ("Custom mine fc", {"op_type": "mine"}))
    assert results(export(outputs=["fc", "fc_output"])) == {"fc": SCORES, "fc_output": SCORES}
    assert "Did you mean fc" in export(outputs=["fc1"]).problems[0].message


def test_a_label_is_dropped_whatever_its_name_and_so_is_a_head_that_needs_it():
    save(
        DENSE,
        ("_mul_scalar target truth", {"scalar": 2}),
        ("LinearRegressionOutput prediction fc target", {}),
        ("BlockGrad kept_for_metrics target", {}),
        heads=(2, 3),
    )
    report = export()
    assert (results(report), codes(report.warnings)) == ({"prediction": SCORES}, ["heads_dropped"])


@pytest.mark.parametrize("loss", ["CTCLoss error fc letters", "elemwise_sub error fc label"])
def test_a_graph_with_only_a_loss_gives_what_the_loss_judges(loss):
    save(DENSE, (loss, {}), ("MakeLoss loss error", {}))
    assert results(export()) == {"fc": SCORES}


def test_an_autoencoders_input_is_no_label():
    save(("relu hidden data", {}), ("LinearRegressionOutput copy hidden data", {}))
    assert results(export()) == {"copy": [[1, 1, 2]]}


def test_a_stored_batch_of_data_is_still_an_input_and_a_weight_can_become_one():
    save(DENSE, weights=WEIGHTS | {"arg:data": np.zeros((4, 3), np.float32)})
    assert results(export()) == {"fc": SCORES}
    assert [spec.name for spec in export(inputs=["data=1,3", "fc_bias=2"]).inputs] == ["data", "fc_bias"]


def test_gluons_inputs_are_in_the_order_of_their_numbers():
    save(("broadcast_sub y data1 data0", {}))
    assert [(spec.name, spec.shape) for spec in export(inputs=["2,3", "1,3"]).inputs] == [
        ("data0", (2, 3)),
        ("data1", (1, 3)),
    ]


@pytest.mark.parametrize(("stored", "shape"), [("(64, 3)", ("batch", 3)), ("(0, 3)", ("batch", 3))])
def test_a_stored_shape_needs_no_option(stored, shape):
    save(DENSE, variables={"data": {"__shape__": stored}})
    assert export(inputs=()).inputs[0].shape == shape


def test_a_dynamic_image_is_tried_at_a_size_that_the_network_can_take(no_environments):
    save(("Pooling y data", {"kernel": (100, 100), "stride": (50, 50)}))
    report = export(inputs=["1,1,height,width"], verify="auto")
    assert 128 in report.raise_for_status().verification.sizes["height"]


def test_half_precision_is_widened():
    halves = {name: array.astype(np.float16) for name, array in WEIGHTS.items()}
    save(("Cast data image", {"dtype": "float16"}), DENSE, weights=halves)
    report = export()
    assert (results(report), report.outputs[0].dtype, codes(report.warnings)) == (
        {"fc": SCORES},
        "float32",
        ["widened"],
    )


def test_convolution_with_the_channels_last():
    """MXNet runs this only on a GPU, so the result is worked out by hand."""
    settings = {"kernel": (1, 2), "num_filter": 1, "no_bias": True, "layout": "NHWC"}
    save(("Convolution y data w", settings), weights={"w": np.float32([[[[1, 10], [100, 1000]]]])})
    assert results(export(inputs=["1,1,2,2"]), np.float32([[[[1, 2], [3, 4]]]])) == {"y": [[[[4321]]]]}


def test_everything_unsupported_is_listed_with_a_cut():
    save(
        DENSE,
        ("Custom a fc", {"op_type": "decode"}),
        ("_sg_mkldnn_conv b a", {}),
        ("Dropout c b", {"mode": "always"}),
        ("softmax d c", {"sharpness": 2}),
    )
    report = export()
    assert failure(report)[0] == "unsupported"
    assert [problem.op for problem in report.problems] == ["Custom", "_sg_mkldnn_conv", "Dropout", "softmax", None]
    assert "decode" in report.problems[0].message
    assert report.problems[-1].message.endswith("--output fc")


def test_a_custom_operator_takes_a_converter_under_its_own_name():
    save(DENSE, ("Custom y fc", {"op_type": "scale", "factor": 3}))
    Path("mine.py").write_text(
        "from onnxport.graph import Registry\nops = Registry()\n"
        "@ops.register('scale')\ndef scale(b, op):\n    return b.mul(op.inputs[0], op.number('factor'))\n"
    )
    assert results(export(converters=["mine.py"])) == {"y": [[57, 57]]}


@pytest.mark.parametrize(
    ("operators", "said"),
    [
        ([DENSE], "expect 3 values per sample"),
        ([("mean m data", {"axis": 1, "keepdims": True}), ("elemwise_add y data m", {})], "differ at axis 1"),
        ([("Reshape y data", {"shape": (0, 0, 0)})], "does not fit"),
        ([("slice_axis y data", {"axis": 1, "begin": 2, "end": 9})], "no part of size 7"),
    ],
)
def test_an_input_that_does_not_fit_is_refused(operators, said):
    save(*operators)
    status, code, message = failure(export(inputs=["batch,4"]))
    assert status == "invalid"
    assert code == "does_not_fit"
    assert said in message
