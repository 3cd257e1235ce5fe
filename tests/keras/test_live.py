"""Verification against the real Keras."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from onnxport_keras.ops import ops, recurrent
from onnxport_keras.ops.layout import each
from tests.keras.conftest import export, failure, save
from tests.keras.files import BIAS, KERNEL, dense, entrance, functional, layer, recorded
from tests.keras.random_networks import make_fixtures
from tests.keras.real import KERAS_2, KERAS_3, TF_KERAS
from tests.keras.test_lambdas import SAVED, dumped
from tests.support.fixtures import survey

pytestmark = pytest.mark.live("keras")


def verified_by(report):
    return report.raise_for_status().verification.name


@pytest.mark.parametrize(
    ("name", "release"),
    [
        ("BatchNormalization in 1.0.6:theano.json", "1.0.6 on Theano"),
        ("Convolution1D in 1.2.2:theano", "1.2.2 on Theano"),
        ("a nested model in 1.2.2", "1.2.2"),
        ("a Sequential that starts with Merge in 2.1.4", "2.1.4"),
        ("Conv1D in 2.2.4:theano", "2.2.4 on Theano"),
        ("Lambda in 2.2.4", "2.2.4"),
        ("state between calls in tf_keras", "2.22.0"),
        ("cuDNN's weights in tf_keras", "2.22.0"),
        ("shared layers in tf_keras.keras", "2.22.0"),
        ("merged masks of one length in 3.3.3.keras", "3.3.3"),
        ("a masked transformer in 3.7.0.keras", "3.7.0"),
        ("a mask through a stack in 3.15.1.keras", "3.15.1"),
        ("nested models in newest.keras", "3.16.0"),
        ("products in newest", "3.16.0"),
    ],
)
def test_a_file_is_verified_by_the_release_that_matches_it(name, release):
    assert verified_by(recorded()[name].export(".", verify="require")) == f"Keras {release}"


def test_attention_from_before_it_took_masks_verifies():
    recorded()["a masked transformer in tf_keras"].unpack(".")
    with h5py.File("model.h5", "r+") as file:
        file.attrs["keras_version"] = "2.9.0"
    assert verified_by(export("model.h5", verify="require")) == "Keras 2.22.0"


def test_a_nested_model_of_an_archive_verifies_as_an_output():
    report = recorded()["nested models in newest.keras"].export(".", verify="require", outputs=["sequential"])
    assert verified_by(report) == "Keras 3.16.0"


def test_the_part_before_a_lambda_verifies_and_keras_is_given_no_code():
    Path("planted.py").write_text("open('ran', 'w')\nclass Zeros: pass")
    hostile = {"module": "planted", "class_name": "Zeros", "config": {}}
    loss = layer("Lambda", "loss", "fc", function=SAVED["3.11"]["a call"], function_type="lambda")
    save(entrance(), dense(kernel_initializer=hostile), loss, version="2.15.0")
    assert verified_by(export(verify="require", outputs=["fc"])) == "Keras 2.22.0"
    assert not Path("ran").exists()


def nested(kind, *layers, **more):
    config = functional(entrance("inner"), *layers, outputs=["fc"])["config"]
    return {"class_name": kind, "name": "block", "config": config | more, "inbound_nodes": [[["x", 0, 0, {}]]]}


@pytest.mark.parametrize(
    "inner",
    [
        [dense(source="inner", seed={"module": "os", "class_name": "Hidden", "config": {}})],
        [dense(source="inner"), layer("Hidden", "never_called")],
    ],
    ids=["in an unused setting", "in a layer that is never called"],
)
def test_keras_is_not_given_an_object_that_hides(inner):
    save(entrance(), nested("Model", *inner), weights={"block": [KERNEL, BIAS]}, version="2.15.0")
    status, _, message = failure(export(verify="require"))
    assert status == "unavailable"
    assert "would have to load the object 'Hidden'" in message


def planted_function():
    return dumped(lambda x: open("ran", "w").close() or x)


def test_a_lambda_that_poses_as_a_model_is_not_run():
    posing = nested("Lambda", dense(source="inner"), function=planted_function(), function_type="lambda")
    save(entrance(), posing, weights={"block": [KERNEL, BIAS]})
    assert failure(export())[:2] == ("usage", "ambiguous_subclass")
    assert verified_by(export(verify="require", args={"subclass": "graph"})) == "Keras 2.2.4"
    assert not Path("ran").exists()


def test_the_function_for_a_merges_shape_is_not_run():
    settings = {"mode": "sum", "mode_type": "raw", "output_shape": planted_function(), "output_shape_type": "lambda"}
    save(entrance(), entrance("z"), layer("Merge", "y", "x", "z", **settings), weights={}, version="2.0.8")
    assert verified_by(export(verify="require")) == "Keras 2.1.4"
    assert not Path("ran").exists()


def test_a_wrong_converter_is_named_although_its_tensor_has_the_channels_first(monkeypatch):
    right = ops.converters["MaxPooling2D"]
    monkeypatch.setitem(ops.converters, "MaxPooling2D", lambda b, op: each(b, lambda y: b.mul(y, 1.01), right(b, op)))
    kernel = np.random.default_rng(0).standard_normal((1, 1, 2, 2)).astype(np.float32)
    convolutions = [
        layer("Conv2D", name, source, filters=2, kernel_size=1, use_bias=False)
        for name, source in (("a", "x"), ("y", "pool"))
    ]
    save(
        entrance("x", 4, 6, 2),
        convolutions[0],
        layer("MaxPooling2D", "pool", "a", pool_size=2),
        convolutions[1],
        weights={"a": [kernel], "y": [kernel]},
    )
    status, _, message = failure(export(verify="require"))
    assert status == "mismatch"
    assert "'pool', made by MaxPooling2D" in message


def test_made_up_inputs_have_padding_so_that_a_lost_mask_is_caught(monkeypatch):
    monkeypatch.setattr(recurrent, "mask_of", lambda b, op: None)
    assert recorded()["a mask and a first state in tf_keras"].export(".", verify="require").status == "mismatch"


def test_random_networks():
    counts, wrong = survey(make_fixtures(range(18), (KERAS_2, TF_KERAS, KERAS_3)))
    assert wrong == []
    assert counts["matched"] >= 15


def test_a_model_that_needs_a_long_sequence_is_verified_from_that_length_on():
    save(entrance("x", None, 3), layer("Cropping1D", "middle", "x", cropping=500), dense(source="middle"))
    report = export(verify="require").raise_for_status()
    assert min(report.verification.sizes["steps"]) == 1001
