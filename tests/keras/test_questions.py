"""What a file leaves open is asked, and only if it changes the model."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.keras.conftest import export, failure, results, save
from tests.keras.files import SCORES, dense, entrance, functional, layer, recorded, write_hdf5
from tests.support.running import assert_computes

ROW = np.float32([0, 4]).reshape(1, 1, 2, 1)


def save_upsampling(version):
    save(
        entrance("x", 1, 2, 1),
        layer("UpSampling2D", "y", "x", size=[1, 2], interpolation="bilinear"),
        weights={},
        version=version,
    )


@pytest.mark.parametrize(("version", "wanted"), [("2.3.1", [0, 2, 4, 4]), ("2.2.4-tf", [0, 1, 3, 4])])
def test_bilinear_upsampling_follows_the_version(version, wanted):
    save_upsampling(version)
    assert results(export(), ROW)["y"].ravel().tolist() == wanted


@pytest.mark.parametrize(("release", "answer"), [("3.7.0", "3.7.0"), ("3.15.1", "3.15.0")])
def test_keras_3s_json_asks_for_its_version_where_that_matters(release, answer):
    fixture = recorded()[f"a masked transformer in {release}.keras"]
    zipfile.ZipFile(io.BytesIO(fixture.files["model.keras"])).extractall(members=["config.json", "model.weights.h5"])
    assert failure(report := export("config.json"))[:2] == ("usage", "ambiguous_version")
    assert f"--arg version={answer}" in str(report.problems)
    assert_computes(export("config.json", args={"version": answer}).raise_for_status().output, fixture.runs)
    fixture.unpack(".")
    assert export("config.json", weights="model.keras").ok


def test_a_version_is_not_taken_for_a_file_that_states_its_own():
    save_upsampling("2.3.1")
    assert failure(export(args={"version": "2.15.0"}))[:2] == ("usage", "unused_option")


def test_keras_1s_weights_under_a_later_architecture_ask_for_the_backend():
    document = functional(entrance("x", 2, 1), layer("Conv1D", "y", "x", filters=1, kernel_size=2, use_bias=False))
    Path("m.json").write_text(json.dumps(document | {"backend": "tensorflow"}))
    write_hdf5("w.h5", weights={"y": [("y_W", np.float32([1, 10]).reshape(2, 1, 1, 1))]})
    assert failure(export("m.json"))[:2] == ("usage", "ambiguous_backend")
    x = np.float32([[[1], [2]]])
    assert [results(export("m.json", args={"backend": name}), x)["y"].item() for name in ("tensorflow", "theano")] == [
        21,
        12,
    ]


def test_a_keras_1_layer_with_no_neighbour_asks_for_its_ordering():
    save(entrance("x", 1, 2, 1), layer("UpSampling2D", "y", "x", size=[1, 2]), weights={}, version="1.2.2")
    assert failure(export())[:2] == ("usage", "ambiguous_dim_ordering")
    assert [export(args={"dim_ordering": name}).outputs[0].shape[1:] for name in ("th", "tf")] == [(1, 2, 2), (1, 4, 1)]


def test_dropout_that_stays_on_is_asked_about():
    save(entrance(), dense(), layer("Dropout", "y", "fc", keywords={"training": True}, rate=0.5))
    assert failure(export())[:2] == ("usage", "ambiguous_dropout")
    assert results(export(args={"dropout": "off"}))["y"].tolist() == SCORES


def test_state_reset_makes_every_call_the_first():
    fixture = recorded()["state between calls in tf_keras"]
    report = fixture.export(".", state="reset").raise_for_status()
    first = fixture.runs[0]
    assert [spec.shape for spec in report.inputs] == [("batch", 4, 3)]
    assert_computes(report.output, [{"inputs": {"x": first["inputs"]["x"]}, "outputs": {"b": first["outputs"]["b"]}}])


def test_state_is_not_an_option_of_a_model_without_any():
    save(entrance(), dense())
    assert failure(export(state="reset"))[:2] == ("usage", "unused_option")


def test_mixed_precision_becomes_float32_with_a_warning():
    save(entrance(), dense(dtype={"class_name": "Policy", "config": {"name": "mixed_float16"}}), version="2.9.0")
    assert results(report := export())["fc"].tolist() == SCORES
    assert "made_float32" in [warning.code for warning in report.warnings]
