from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._formats.metadata import read_metadata
from onnxport._runtime.ort import Session, newest_opset
from tests.support.running import codes


def files():
    return sorted(path.name for path in Path().iterdir())


def test_an_outside_plugin_is_found_by_content_and_verified(toy):
    report = onnxport.export(toy()).raise_for_status()
    assert (report.framework, report.output, report.warnings) == ("toy", Path("net.onnx"), [])
    assert (report.verification.reference, report.verification.sizes) == ("framework", {"batch": [1, 2, 3, 256]})
    assert report.verification.max_error < 1e-5
    assert files() == ["net.onnx", "net.toy"]
    onnx.checker.check_model("net.onnx", full_check=True)


def test_the_bytes_depend_on_no_path(toy, tmp_path):
    onnxport.export(toy(), "a.onnx")
    onnxport.export(tmp_path / "net.toy", tmp_path / "new folder" / "modèle.onnx")
    assert Path("a.onnx").read_bytes() == Path("new folder/modèle.onnx").read_bytes()
    metadata = read_metadata(onnx.load("a.onnx"))
    assert (metadata.framework, metadata.sources, metadata.weights) == ("toy", ["net.toy"], "trained")


def test_a_mismatch_names_its_layer_and_keeps_the_old_output(toy):
    Path("out.onnx").write_text("earlier")
    report = onnxport.export(toy(activation="Abs"), "out.onnx")
    assert (report.exit_code, report.problems[0].where) == (4, "layer active")
    assert report.verification.max_error > 0.1
    assert (Path("out.onnx").read_text(), files()) == ("earlier", ["net.toy", "out.onnx"])
    with pytest.raises(onnxport.OnnxportError, match="first diverges at layer active"):
        report.raise_for_status()


def test_keep_failed_uses_another_name(toy):
    report = onnxport.export(toy(activation="Abs"), "out.onnx", keep_failed=True, external_data=True)
    assert (report.status, report.kept) == ("mismatch", Path("out.failed.onnx"))
    assert files() == ["net.toy", "out.failed.onnx", "out.failed.onnx.data"]
    assert onnx.load(report.kept).graph.initializer


def test_a_baked_in_batch_is_found(toy):
    report = onnxport.export(toy(rows=2))
    assert (codes(report.problems), report.problems[0].where) == (["dynamic_axis_fails"], "batch")
    assert codes(onnxport.export(toy(rows=2, no_reference=True)).problems) == ["dynamic_axis_fails"]


def test_a_fallback_gets_its_turn(toy):
    report = onnxport.export(toy(activation="Abs", fallback={"toy": 0, "method": "second"}))
    assert (report.status, report.method) == ("ok", "second")


def test_an_attempt_that_was_given_up_leaves_no_warning(toy):
    source = toy(activation="Abs", trained="untrained", warns="first", fallback={"toy": 0, "warns": "second"})
    assert codes(onnxport.export(source).raise_for_status().warnings) == ["second"]


def test_a_reference_that_ignores_its_input_is_called_weak(toy):
    assert codes(onnxport.export(toy(scale=0)).warnings) == ["weak_reference"]


@pytest.mark.parametrize("fault", ["no_reference", "reference_fails"])
def test_with_no_reference_the_report_says_so(toy, fault):
    report = onnxport.export(toy(**{fault: True}))
    assert (report.status, report.verification.reference, codes(report.warnings)) == ("ok", "none", ["not_verified"])
    assert onnxport.export("net.toy", "other.onnx", verify="require").exit_code == 5
    assert "other.onnx" not in files()


def test_verify_off_still_runs_the_full_checker(toy):
    assert onnxport.export(toy(activation="Abs"), verify="off").verification.runs == 0
    (problem,) = onnxport.export(toy(activation="Not"), verify="off").problems
    assert (problem.code, problem.file) == ("checker_failed", "net.toy")


def test_a_file_of_another_opset_is_never_written(toy):
    assert codes(onnxport.export(toy(opset=18), opset=13).problems) == ["wrong_opset"]
    assert files() == ["net.toy"]


def test_a_recording_catches_an_error_that_softmax_hides(toy):
    onnxport.export(toy(scale=1), "right.onnx")
    x = np.zeros((1, 32), np.float32)
    x[0, 0] = 30
    y = Session("right.onnx").run({"x": x})["y"]
    np.savez("io.npz", **{"in/any name": x, "out/another": y})
    assert onnxport.export("net.toy", expect="io.npz").verification.reference == "recorded"
    hidden = np.where(y < 1e-6, y * 50, y)
    np.savez("io.npz", **{"in/x": x, "out/y": hidden})
    assert np.abs(hidden - y).max() < 1e-4
    assert "logits" in onnxport.export("net.toy", expect="io.npz").problems[0].message


@pytest.mark.parametrize("output", ["net.toy", "link", "weights.onnx"])
def test_an_input_is_never_the_output(toy, output):
    Path("weights.onnx").write_text("precious")
    Path("link").symlink_to(toy(also_reads=["weights.onnx"]))
    before = Path(output).read_text()
    assert codes(onnxport.export("net.toy", output).problems) == ["output_is_input"]
    assert Path(output).read_text() == before


@pytest.mark.parametrize(
    "options",
    [
        {"opset": 8},
        {"opset": newest_opset() + 1},
        {"opset": 18, "portable": True},
        {"tolerance": float("nan")},
        {"verify": "off", "expect": "io.npz"},
        {"framework": "tpy"},
        {"inputs": ["x=1", "x=2"]},
        {"output": "net.toy"},
    ],
)
def test_wrong_options_are_usage_errors(toy, options):
    assert onnxport.export(toy(), **options).exit_code == 2


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (None, "missing_file"),
        (b"", "empty_file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "lfs_pointer"),
        (b"\n<!DOCTYPE html><html>", "html_page"),
        (b"\x1f\x8b\x08\x00", "archive"),
        (b"\xfe\xfd\xfc", "unknown_format"),
        (onnx.ModelProto(ir_version=8, producer_name="x").SerializeToString(), "already_onnx"),
    ],
)
def test_a_source_that_is_no_model_is_named_for_what_it_is(tmp_path, content, code):
    if content is not None:
        (tmp_path / "model.bin").write_bytes(content)
    (problem,) = onnxport.export(tmp_path / "model.bin", tmp_path / "out.onnx").problems
    assert (problem.code, problem.file) == (code, str(tmp_path / "model.bin"))


def test_an_onnx_file_is_named_as_such_although_it_has_the_default_outputs_name(toy):
    onnxport.export(toy()).raise_for_status()
    assert [problem.code for problem in onnxport.export("net.onnx").problems] == ["already_onnx"]


def test_inspect_describes_a_plugins_model_and_an_onnx_file(toy):
    onnxport.export(toy())
    source, written = onnxport.inspect("net.toy"), onnxport.inspect("net.onnx")
    assert (source.framework, written.framework) == ("toy", "onnx")
    assert source.parameters == written.parameters == 32 * 32 + 3
    assert source.operators["MatMul"] == 1
    assert str(written.inputs[0]) == "x [batch, 32] float32"


def test_code_that_imports_no_framework_needs_from(tmp_path):
    (tmp_path / "net.py").write_text("from elsewhere import Net")
    (problem,) = onnxport.export(f"{tmp_path / 'net.py'}:Net", tmp_path / "out.onnx").problems
    assert "imports no framework" in problem.message


def test_a_file_name_that_is_not_utf8(toy):
    source = toy("caf\udce9.toy")
    assert codes(onnxport.export(source).problems) == ["bad_path"]
    assert onnxport.export(source, "out.onnx").ok
