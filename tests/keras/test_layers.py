"""Every converter, against results recorded from the real Keras."""

import onnx
import pytest

import onnxport
from onnxport.testing import assert_reproduces, supported_opsets
from onnxport_keras.nodes import UNFOLD
from onnxport_keras.ops import ops
from tests.keras.cases import CASES
from tests.keras.conftest import export, save
from tests.keras.files import entrance, layer, recorded
from tests.keras.record import digests
from tests.support.recording import out_of_date


@pytest.mark.parametrize("fixture", recorded().values(), ids=lambda fixture: fixture.name)
@pytest.mark.slow
class TestTheRecordingIsReproduced:
    def test_at_four_opsets(self, fixture):
        assert_reproduces(fixture, opsets=[9, 13, 18, max(supported_opsets())])

    def test_as_a_portable_model(self, fixture):
        assert_reproduces(fixture, portable=True)


@pytest.mark.parametrize("name", [name for name in recorded() if name.startswith(("nested models", "masked ids"))])
def test_some_at_the_default_opset(name):
    assert_reproduces(recorded()[name], opset=18)


@pytest.mark.slow
def test_every_converter_has_a_recording():
    kinds = {UNFOLD, "InputLayer"}  # `inspect` does not count these two, which the nested models have
    for fixture in recorded().values():
        fixture.unpack(".")
        kinds |= onnxport.inspect(**fixture.options).raise_for_status().operators.keys()
    assert sorted(ops.converters.keys() - kinds) == []


def test_the_recordings_are_current():
    assert len(digests()) == len(CASES)
    assert out_of_date(recorded().values(), digests()) == [], "run `python -m tests.keras.record`"


def test_a_convolutional_network_has_one_transpose_at_each_end():
    same = {"filters": 3, "kernel_size": 3, "padding": "same"}
    save(
        entrance("x", None, None, 3),
        layer("Conv2D", "a", "x", activation="relu", **same),
        layer("Conv2D", "b", "x", activation="softmax", **same),
        layer("BatchNormalization", "norm", "a"),
        layer("PReLU", "bent", "norm", shared_axes=[1, 2]),
        layer("Add", "sum", "bent", "x"),
        layer("GlobalAveragePooling2D", "mean", "sum"),
        layer("Reshape", "gate", "mean", target_shape=[1, 1, 3]),
        layer("Multiply", "gated", "sum", "gate"),
        layer("Concatenate", "both", "gated", "b"),
        layer("ZeroPadding2D", "padded", "both", padding=1),
        layer("MaxPooling2D", "small", "padded", pool_size=2),
        layer("UpSampling2D", "large", "small", size=2),
        layer("Cropping2D", "y", "large", cropping=1),
    )
    report = export(weights="none").raise_for_status()
    kinds = [node.op_type for node in onnx.load(report.output).graph.node]
    assert (kinds[0], kinds[-1], kinds.count("Transpose")) == ("Transpose", "Transpose", 2)
    assert report.inputs[0].shape == ("batch", "height", "width", 3)


@pytest.mark.parametrize(
    ("name", "axes"),
    [
        ("merged masks in tf_keras", ["steps", "steps"]),
        ("a mask that is named in tf_keras", ["steps", "steps"]),
        ("an encoder and a decoder in tf_keras", ["x_steps", "y_steps"]),
    ],
)
def test_open_axes_share_a_name_only_if_they_must_be_equal(name, axes):
    assert [spec.shape[1] for spec in recorded()[name].export(".").raise_for_status().inputs] == axes
