"""`onnxport run` and `onnxport.run`."""

import numpy as np
import pytest
from PIL import Image

import onnxport
from onnxport._formats.metadata import Metadata, Preprocessing, write_metadata
from onnxport._formats.recording import read_recording
from tests.check.models import BAKED, RELU, build, save
from tests.support.running import assert_computes, cli, cli_json, codes

COLOURS = "g (float[n, 3, 4, 4] x) => (float[n, 3] y) { p = GlobalAveragePool(x) y = Flatten(p) }"


@pytest.fixture
def folder(tmp_path):
    """A classifier of colours, and a green photo."""
    model = build(COLOURS, opset=9, ir=3)
    write_metadata(model, Metadata(labels=["red", "green", "blue"], preprocessing=Preprocessing(scale=0.01)))
    save(tmp_path / "model.onnx", model)
    Image.new("RGB", (9, 7), (100, 200, 0)).save(tmp_path / "photo.png")
    return tmp_path


@pytest.mark.slow
def test_photo_with_no_other_option(folder):
    done = cli("run", "model.onnx", "--image", "photo.png", cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        " chance  score   class  label",
        " 66.52%  2.0000  1      green",
        " 24.47%  1.0000  0      red",
        "  9.00%  0.0000  2      blue",
    ]


@pytest.mark.slow
def test_options_override_the_metadata(folder):
    (folder / "labels.txt").write_text("b\ng\nr\n")
    options = ["--labels", "labels.txt", "--channels", "bgr", "--mean", "0,5,0", "--top", "1"]
    code, document = cli_json("run", "model.onnx", "--image", "photo.png", *options, cwd=folder)
    assert (code, [best["label"] for best in document["top"]]) == (0, ["r"])


def test_labels_that_do_not_fit_are_refused(folder):
    report = onnxport.run(folder / "model.onnx", image=folder / "photo.png", labels=["background", "r", "g", "b"])
    assert (report.status, codes(report.problems)) == ("usage", ["labels_do_not_fit"])


def test_saved_recording_can_be_replayed(folder):
    data = np.random.default_rng(0).random((5, 3, 4, 4))
    np.save(folder / "x.npy", data)
    report = onnxport.run(folder / "model.onnx", data=folder / "x.npy", save=folder / "io.npz").raise_for_status()
    np.testing.assert_allclose(report.arrays["y"], data.mean((2, 3)), rtol=1e-5)
    assert_computes(folder / "model.onnx", [vars(read_recording(folder / "io.npz").runs[0])])
    assert onnxport.run(folder / "model.onnx", data=folder / "io.npz").outputs == report.outputs


@pytest.mark.parametrize("name", ["model.onnx", "photo.png"])
def test_save_never_replaces_an_input(folder, name):
    before = (folder / name).read_bytes()
    report = onnxport.run(folder / "model.onnx", image=folder / "photo.png", save=folder / name)
    assert (codes(report.problems), (folder / name).read_bytes()) == (["output_is_input"], before)


@pytest.mark.slow
def test_random_input_and_untrained_weights(tmp_path):
    model = build(RELU)
    write_metadata(model, Metadata(weights="untrained"))
    done = cli("run", save(tmp_path / "model.onnx", model), "--dim", "batch=7")
    assert done.returncode == 0
    assert "on random input" in done.stdout
    assert "y  [7, 4] float32  min 0," in done.stdout
    assert "untrained" in done.stderr


def test_outputs_that_are_not_numbers_are_left_out(tmp_path):
    text = "g (float[2] x) => (float[2] y, seq(float[2]) s) { y = Neg(x) s = SequenceConstruct(x) }"
    report = onnxport.run(save(tmp_path / "model.onnx", text))
    assert (list(report.arrays), codes(report.warnings)) == (["y"], ["output_left_out"])


def test_failures(tmp_path, no_environments):
    model = save(tmp_path / "model.onnx", BAKED)
    np.save(tmp_path / "wide.npy", np.ones((1, 5)))
    assert codes(onnxport.run(model, data=tmp_path / "wide.npy").problems) == ["data_does_not_fit"]
    assert codes(onnxport.run(model, mean=1).problems) == ["bad_option"]
    assert codes(onnxport.run(model, dims={"bach": 1}).problems) == ["bad_dim"]
    assert onnxport.run(model, runtime="tvm").exit_code == 5
    report = onnxport.run(model, save=tmp_path / "io.npz")
    assert report.status == "invalid"
    assert not (tmp_path / "io.npz").exists()
    assert "Reshape" in report.problems[0].message


@pytest.mark.corpus
def test_squeezenet_gives_caffes_answer(corpus, tmp_path):
    case = corpus / "caffe/squeezenet_dc"
    assert cli("export", case / "deploy.prototxt", "-o", tmp_path / "net.onnx", "--verify", "off").returncode == 0
    cropped, whole = (case / "TOP5.txt").read_text().split("\n\n")
    for answer, options in ((cropped, []), (whole, ["--resize", "227x227"])):
        expected = [line.split() for line in answer.splitlines()[1:6]]
        photo = ["--image", corpus / "images/cat.jpg", "--preprocess", "caffe", *options]
        _, document = cli_json("run", tmp_path / "net.onnx", *photo)
        assert [(best["index"], best["score"]) for best in document["top"]] == [
            (int(index), pytest.approx(float(score), abs=1e-3)) for index, score in expected
        ]


@pytest.mark.hub
@pytest.mark.corpus
def test_resnet18_names_a_cat(corpus, tmp_path):
    assert cli("export", "timm:resnet18.a1_in1k", "-o", tmp_path / "net.onnx").returncode == 0
    code, document = cli_json("run", tmp_path / "net.onnx", "--image", corpus / "images/cat.jpg")
    assert (code, document["warnings"]) == (0, [])
    assert "cat" in document["top"][0]["label"]
