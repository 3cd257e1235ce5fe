"""`--record`, and what a report says of a recording's origin."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import onnxport
from onnxport._formats.recording import RecordedRun, Recording, read_recording, write_recording
from tests.caffe.building import caffemodel, declare, layer
from tests.optimize.models import normal, save
from tests.support.folders import EXAMPLES
from tests.support.running import cli, codes

DIGITS = EXAMPLES / "cntk/digits.model"

pytestmark = pytest.mark.usefixtures("empty_folder")


@pytest.mark.live("caffe")
def test_a_recording_verifies_without_the_framework_and_finds_an_edit(monkeypatch):
    shutil.copytree(EXAMPLES / "caffe", ".", dirs_exist_ok=True)
    np.save("mine.npy", mine := np.abs(normal(5, 1, 8, 8)))
    for name in ("new.npz", "again.npz"):
        onnxport.export("deploy.prototxt", "a.onnx", record=name, data="mine.npy").raise_for_status()
    assert Path("new.npz").read_bytes() == Path("again.npz").read_bytes()
    first, *others = read_recording("new.npz").runs
    np.testing.assert_array_equal(first.inputs["image"], mine)
    assert {len(run.inputs["image"]) for run in others} >= {1, 2, 3}
    monkeypatch.setenv("ONNXPORT_HOME", "none")
    done = cli("export", "deploy.prototxt", "--expect", "new.npz", "--verify", "require")
    assert "recorded from Caffe 1.0.0" in done.stdout
    fixed = onnxport.export("deploy.prototxt", "b.onnx", expect="new.npz", inputs="5,1,8,8").raise_for_status()
    assert "runs_left_out" in codes(fixed.warnings)
    assert onnxport.compare("a.onnx", runtimes="onnxruntime", data="new.npz").verification.runs == 1 + len(others)
    Path("deploy.prototxt").write_text(Path("deploy.prototxt").read_text().replace("MAX", "AVE"))
    assert onnxport.export("deploy.prototxt", "a.onnx", expect="new.npz").status == "mismatch"


@pytest.mark.live("caffe")
def test_a_recording_of_large_inputs_is_small_and_tells_the_channels_apart(monkeypatch):
    text = declare(data=(1, 3, 224, 224)) + layer(
        "Convolution", "num_output: 4 kernel_size: 8 stride: 32", "data", name="c"
    )
    Path("net.prototxt").write_text(text)
    Path("net.caffemodel").write_bytes(caffemodel(c=[kernel := normal(4, 3, 8, 8), normal(4)]))
    onnxport.export("net.prototxt", record="io.npz").raise_for_status()
    assert Path("io.npz").stat().st_size < 500_000
    monkeypatch.setenv("ONNXPORT_HOME", "none")
    assert onnxport.export("net.prototxt", expect="io.npz").verification.verdict == "agrees"
    Path("net.caffemodel").write_bytes(caffemodel(c=[kernel[:, ::-1], normal(4)]))
    assert onnxport.export("net.prototxt", expect="io.npz").status == "mismatch"


@pytest.mark.live("caffe")
def test_a_detectors_recording_covers_the_boxes_that_it_did_not_find(monkeypatch):
    settings = (
        "num_classes: 2 confidence_threshold: 0.3 nms_param { nms_threshold: 0.5 } keep_top_k: 9 code_type: CENTER_SIZE"
    )
    Path("net.prototxt").write_text(
        declare(data=(1, 3, 2, 2))
        + layer("InnerProduct", "num_output: 16", "data", "loc", name="loc")
        + layer("InnerProduct", "num_output: 8", "data", "raw", name="raw")
        + layer("Sigmoid", "", "raw", "conf")
        + layer("PriorBox", "min_size: 1 variance: 0.1", "data data", "priors")
        + layer("DetectionOutput", settings, "loc conf priors", "rows")
    )
    loc, raw = normal(16, 12), [normal(8, 12) * (np.arange(8) < 6)[:, None], np.float32([0] * 7 + [-30])]
    Path("net.caffemodel").write_bytes(caffemodel(loc=[loc, normal(16)], raw=raw))
    onnxport.export("net.prototxt", record="io.npz").raise_for_status()
    monkeypatch.setenv("ONNXPORT_HOME", "none")
    onnxport.export("net.prototxt", expect="io.npz").raise_for_status()
    loc[12:] = 0  # the box of the last prior, which is never detected
    Path("net.caffemodel").write_bytes(caffemodel(loc=[loc, normal(16)], raw=raw))
    assert "before its detections are chosen" in onnxport.export("net.prototxt", expect="io.npz").problems[0].message


def test_nothing_is_recorded_without_the_framework(no_environments):
    report = onnxport.export(DIGITS, "a.onnx", record="io.npz", expect=EXAMPLES / "cntk/io.npz")
    assert report.status == "unavailable"
    assert "env install cntk" in report.problems[0].message
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"record": "io.npz", "expect": "io.npz"}, "output_is_input"),
        ({"record": "io.npz"}, "output_not_ours"),
        ({"record": "notes.txt"}, "output_not_ours"),
        ({"record": "a.onnx"}, "bad_option"),
        ({"record": "new.npz", "verify": "off"}, "bad_option"),
    ],
)
def test_what_a_recording_may_not_replace(options, code):
    shutil.copy(EXAMPLES / "cntk/io.npz", ".")
    Path("notes.txt").write_text("mine")
    assert codes(onnxport.export(DIGITS, "a.onnx", **options).problems) == [code]


def test_a_recording_of_an_onnx_file_is_not_the_frameworks_word(no_environments):
    onnxport.export(DIGITS, "a.onnx").raise_for_status()
    onnxport.run("a.onnx", save="self.npz").raise_for_status()
    report = onnxport.export(DIGITS, "a.onnx", expect="self.npz").raise_for_status()
    assert report.verification.origin == "recorded from an ONNX file"
    assert codes(report.warnings) == ["recorded_from_onnx"]
    assert onnxport.export(DIGITS, "a.onnx", expect=EXAMPLES / "cntk/io.npz").verification.origin is None


@pytest.mark.parametrize(("places", "size", "status"), [(3, 1, "ok"), (3, 2, "mismatch"), (30, 1, "mismatch")])
def test_a_boundary_that_the_framework_showed_excuses_only_as_much_again(places, size, status):
    model = save("a.onnx", "g (int32[1, 1000] x) => (int32[1, 1000] y) { y = Abs (x) }")
    x = np.arange(1000, dtype=np.int32)[None]
    write_recording(Path("io.npz"), Recording([RecordedRun({"x": x}, {"y": x + size * (x < places)}, jumps={"y": 1})]))
    assert onnxport.compare(model, runtimes="onnxruntime", data="io.npz").status == status
