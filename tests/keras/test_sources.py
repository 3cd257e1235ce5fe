"""Keras's containers as people really save them, and files that are damaged or hostile."""

import gc
import io
import itertools
import json
import os
import sys
import threading
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import onnxport
from onnxport.graph import hdf5
from tests.keras.conftest import export, failure, results, save
from tests.keras.files import BIAS, KERNEL, SCORES, X, dense, entrance, functional, layer, recorded, write_hdf5
from tests.support.running import assert_computes

MODEL = functional(entrance(), dense())
TEXT = json.dumps(MODEL)


@pytest.mark.parametrize("name", ["m.keras", "m.net", "m"])
def test_the_content_decides(name):
    assert results(export(write_hdf5(name, MODEL)))["fc"].tolist() == SCORES


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(TEXT).encode(),
        json.dumps(MODEL, indent=2).replace("\n", "\r\n").encode(),
    ],
    ids=["plain", "with a byte order mark", "UTF-16", "dumped twice", "indented on Windows"],
)
def test_an_architecture_finds_the_weights_beside_it(content):
    Path("m.json").write_bytes(content)
    write_hdf5("weights.h5")
    assert results(export("m.json"))["fc"].tolist() == SCORES


def test_weights_are_not_guessed_among_several():
    Path("m.json").write_text(TEXT)
    write_hdf5("first.h5"), write_hdf5("second.h5")
    assert failure(export("m.json"))[:2] == ("usage", "no_weights")
    assert onnxport.inspect("m.json").raise_for_status().outputs[0].shape == ("batch", 2)
    assert export("m.json", weights="none").ok


def test_other_weights_take_the_place_of_a_files_own():
    write_hdf5("m.h5", MODEL)
    write_hdf5("better.h5", weights={"dense_7": [KERNEL, -BIAS]})
    assert results(export(weights="better.h5"))["fc"].tolist() == [[-1, -21]]


def test_weights_alone_say_what_else_is_needed():
    status, code, message = failure(export(write_hdf5("weights.h5")))
    assert (status, code) == ("usage", "no_graph")
    assert "to_json" in message


def test_a_subclass_says_why_it_cannot_be_read():
    write_hdf5("m.h5", {"class_name": "MyNet", "config": {"name": "net"}, "keras_version": "3.4.1"})
    assert failure(export())[:2] == ("usage", "no_graph")


@pytest.mark.parametrize(
    ("weights", "code"),
    [
        ({"fc": [KERNEL.T, BIAS]}, "does_not_fit"),
        ({"fc": [KERNEL]}, "does_not_fit"),
        ({"a": [KERNEL, BIAS], "b": [BIAS]}, "wrong_weights"),
    ],
)
def test_weights_that_do_not_fit(weights, code):
    save(entrance(), dense(), weights=weights)
    assert failure(export())[:2] == ("invalid", code)


def test_long_lists_of_names_are_joined():
    with h5py.File(save(entrance(), dense()), "r+") as file:
        attributes = file["model_weights/fc"].attrs
        attributes["weight_names0"], attributes["weight_names1"] = np.split(attributes.pop("weight_names"), 2)
    assert results(export())["fc"].tolist() == SCORES


def test_names_that_keras_made_unique_do_not_mislead_within_a_nested_model():
    inner = functional(
        entrance("inner"),
        layer("BatchNormalization", "dense_1", "inner", epsilon=0.0, center=False),
        dense("dense", "dense_1"),
    )
    ones = np.ones(3, np.float32)
    nested = {"class_name": "Model", "name": "block", "config": inner["config"], "inbound_nodes": [[["x", 0, 0, {}]]]}
    arrays = [("dense_1_1/gamma:0", ones * 2), ("dense_1/kernel:0", KERNEL), ("dense_1/bias:0", BIAS)]
    arrays += [("dense_1_1/moving_mean:0", ones * 0), ("dense_1_1/moving_variance:0", ones * 4)]
    save(entrance(), nested, weights={"block": arrays})
    assert results(export())["block"].tolist() == SCORES


def repacked(fixture, change):
    """The fixture's archive, with the paths of its arrays changed."""
    with zipfile.ZipFile(io.BytesIO(fixture.files["model.keras"])) as old, zipfile.ZipFile("m.keras", "w") as new:
        with (
            h5py.File(io.BytesIO(old.read("model.weights.h5"))) as source,
            h5py.File(data := io.BytesIO(), "w") as copy,
        ):
            source.visititems(
                lambda path, item: copy.update({change(path): item[()]} if isinstance(item, h5py.Dataset) else {})
            )
        new.writestr("model.weights.h5", data.getvalue(), zipfile.ZIP_DEFLATED)
        for name in ("config.json", "metadata.json"):
            new.writestr(name, old.read(name))
    return "m.keras"


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.replace("layers/", "layers\\"),
        lambda path: path.replace("layers/", "_layer_checkpoint_dependencies/").replace("dense_1", "dense_2"),
    ],
    ids=["from Windows", "from TensorFlow 2.13"],
)
def test_other_spellings_in_an_archive(change):
    fixture = recorded()["a Sequential model in tf_keras.keras"]
    assert_computes(export(repacked(fixture, change)).raise_for_status().output, fixture.runs)


def test_an_unpacked_archive_is_a_source():
    fixture = recorded()["nested models in newest.keras"]
    zipfile.ZipFile(io.BytesIO(fixture.files["model.keras"])).extractall("model")
    assert_computes(export("model").raise_for_status().output, fixture.runs)


@pytest.mark.parametrize("name", ["a Sequential model in 2.2.4", "a Sequential model in newest.keras"])
def test_a_file_that_is_cut_short(name):
    (content,) = recorded()[name].files.values()
    Path("m").write_bytes(content[: len(content) // 2])
    assert failure(export("m"))[:2] == ("invalid", "corrupt_file")


@pytest.mark.parametrize("how", ["link", "storage", "virtual"])
def test_nothing_outside_the_file_is_read(how):
    BIAS.tofile("secret")
    write_hdf5("other.h5")
    with h5py.File(save(entrance(), dense()), "r+") as file:
        del (group := file["model_weights/fc"])["w1:0"]
        if how == "link":
            group["w1:0"] = h5py.ExternalLink("other.h5", "fc/w1:0")
        elif how == "storage":
            group.create_dataset("w1:0", (2,), "float32", external="secret")
        else:
            (layout := h5py.VirtualLayout((2,), "float32"))[:] = h5py.VirtualSource("other.h5", "fc/w1:0", (2,))
            group.create_virtual_dataset("w1:0", layout)
    assert failure(export())[:2] == ("invalid", "outside_data")


def test_an_array_that_is_declared_and_not_stored_is_refused():
    with h5py.File(save(entrance(), dense()), "r+") as file:
        del file["model_weights/fc/w1:0"]
        file["model_weights/fc"].create_dataset("w1:0", (2**16, 2**16), "float32")
    assert failure(export())[:2] == ("invalid", "limit_exceeded")


@pytest.mark.parametrize(
    "layers",
    [
        [dense("a", "b"), dense("b", "a")],
        [dense("a", "nowhere"), dense("a", "x")],
        [{**dense(), "inbound_nodes": 7}],
        [{**dense(), "inbound_nodes": [[["x", 3, 0]]]}],
    ],
    ids=["a cycle", "one name twice", "no calls", "a call that is not there"],
)
def test_a_graph_that_makes_no_sense(layers):
    save(entrance(), *layers)
    assert failure(export())[:2] == ("invalid", "bad_architecture")


def test_every_obstacle_is_listed_with_the_part_that_converts():
    save(
        entrance(),
        dense(),
        layer("Mine", "a", "fc"),
        layer("StringLookup", "b", "a"),
        layer("Flatten", "c", "b", odd=1),
    )
    report = export()
    assert [problem.op for problem in report.problems] == ["Mine", "StringLookup", "Flatten", None]
    assert "--output fc" in report.problems[-1].message
    assert results(export(outputs=["fc"]))["fc"].tolist() == SCORES


def test_scan_pairs_architectures_with_their_weights():
    for folder in ("whole", "pair", "lone"):
        Path("models", folder).mkdir(parents=True)
    (
        write_hdf5("models/whole/m.h5", MODEL),
        write_hdf5("models/pair/best.hdf5"),
        write_hdf5("models/lone/w.h5", weights={"a": [BIAS]}),
    )
    Path("models/pair/net.json").write_text(TEXT)
    found = {
        Path(model.source).name: (model.framework, model.weights and Path(model.weights).name, model.state)
        for model in onnxport.scan("models").models
    }
    assert found == {
        "m.h5": ("keras", None, "ready"),
        "net.json": ("keras", "best.hdf5", "ready"),
        "w.h5": ("keras", None, "blocked"),
    }


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
@pytest.mark.parametrize("fault", [os.abort, lambda: any(False for _ in itertools.count())], ids=["crash", "loop"])
def test_a_fault_in_the_hdf5_library_is_reported_as_damage(fault, monkeypatch):
    save(entrance(), dense())
    monkeypatch.setattr(hdf5, "_SECONDS", 0.2)
    monkeypatch.setattr(h5py, "File", lambda *arguments, **options: fault())
    assert failure(export())[:2] == ("invalid", "corrupt_file")


def test_the_keys_of_dictionaries_name_the_inputs_and_outputs():
    document = functional(entrance("x"), entrance("z"), dense(), layer("Subtract", "gap", "x", "z"))
    document["config"]["input_layers"] = {"user": ["x", 0, 0], "item": ["z", 0, 0]}
    document["config"]["output_layers"] = {"score": ["fc", 0, 0], "aux": ["gap", 0, 0]}
    report = export(write_hdf5("m.h5", document))
    assert [spec.name for spec in report.inputs] == ["item", "user"]
    assert {name: y.tolist() for name, y in results(report, X * 3, X).items()} == {
        "aux": [[-2, -2, -4]],
        "score": SCORES,
    }


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_the_trial_read_collects_no_garbage_and_cannot_block_the_real_one(monkeypatch):
    parent = os.getpid()

    def reader(contents):
        if os.getpid() != parent:
            Path("collecting").write_text(str(gc.isenabled()))
            threading.Event().wait()
        return sorted(contents.datasets)

    monkeypatch.setattr(hdf5, "_SECONDS", 0.2)
    assert hdf5.read(write_hdf5("w.h5"), reader) == ["fc/w0:0", "fc/w1:0"]
    assert (Path("collecting").read_text(), gc.isenabled()) == ("False", True)
