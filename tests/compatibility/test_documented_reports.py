"""The JSON keys that the last release documented are still there, and are the attributes of the reports in Python."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import onnxport
from tests.optimize.models import convnet, normal
from tests.support.running import cli_json

pytestmark = pytest.mark.usefixtures("examples")

FIGURES = "size_bytes nodes opset latency_ms"
EXPORT = """output data_file kept task files source framework method opset size_bytes inputs outputs accuracy recording
    verification"""
VERIFICATION = """verdict values left_out set_aside reference max_error name origin tolerance runs sizes framework
    inputs outputs limits layers"""
LOWERED = "agreement decisive_answers answer_kind perplexity min_agreement max_perplexity min_similarity accuracy"


@pytest.fixture
def examples(empty_folder, no_environments):
    shutil.copytree(Path(__file__).parents[2] / "examples", ".", dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("stored") / "digits.onnx", ".")


def assert_keys(document, keys):
    assert [key for key in keys.split() if key not in document] == []


def document_of(report, kind, keys):
    """The report as JSON, once its class, its keys and its attributes have been checked."""
    assert isinstance(report, kind)
    assert isinstance(report, onnxport.Report)
    assert_keys(dir(report), f"ok exit_code raise_for_status status problems warnings {keys}")
    assert_keys(report.to_dict(), f"status problems warnings {keys}")
    return report.to_dict()


def test_export():
    report = onnxport.export("cntk/digits.model", "out.onnx", expect="cntk/io.npz")
    assert_keys(document_of(report, onnxport.ExportReport, EXPORT)["verification"], VERIFICATION)
    assert report.verification.reference == "recorded"
    assert report.verification.max_error < 1e-4


def test_problems():
    report = onnxport.export("caffe/unsupported.prototxt", weights="none")
    assert_keys(report.to_dict()["problems"][0], "code message file op count where")
    assert isinstance(report.problems[0], onnxport.Problem)
    with pytest.raises(onnxport.OnnxportError) as raised:
        report.raise_for_status()
    assert raised.value.status == "unsupported"
    assert raised.value.problems[0].code == "unsupported_operator"


@pytest.mark.parametrize("source", ["cntk/digits.model", "digits.onnx"])
def test_inspect(source):
    keys = "source framework format inputs outputs parameters operators unsupported metadata snippet layers"
    assert_keys(document_of(onnxport.inspect(source), onnxport.InspectReport, keys)["inputs"][0], "name shape dtype")


def test_layers():
    layer, *_ = onnxport.inspect("digits.onnx", layers=True).to_dict()["layers"]
    assert_keys(layer, "name ops shape parameters ms share position")


def test_scan():
    (model,) = document_of(onnxport.scan("cntk", "found.toml"), onnxport.ScanReport, "files manifest models")["models"]
    assert_keys(model, "name framework source weights inputs expect labels state needs")


@pytest.mark.slow
def test_capture():
    report = onnxport.capture(["pytorch/demo.py", "seven.png"], "out.onnx").raise_for_status()
    document_of(report, onnxport.CaptureReport, f"{EXPORT} module candidates calls options")


def test_accuracy():
    report = onnxport.run("digits.onnx", data="cntk/io.npz", truth="truth.npy")
    assert_keys(report.to_dict()["accuracy"], "samples original result max_drop truth changed")


def test_check():
    report = onnxport.check("digits.onnx", convnet("other.onnx"), run=False)
    first, _ = document_of(report, onnxport.CheckReport, "files")["files"]
    assert_keys(first, "status problems warnings opset ir_version nodes inputs outputs runs sizes runtimes")


def test_run():
    report = onnxport.run("digits.onnx", data="cntk/io.npz")
    document_of(report, onnxport.RunReport, "top answer photos")
    assert report.arrays["prob"].shape == (16, 10)


def test_bench():
    report = onnxport.bench("digits.onnx", runtimes=["onnxruntime"], warmup=0, repeats=1, profile=True)
    assert document_of(report, onnxport.BenchReport, "layers")["layers"]


def test_compare_runtimes(add_runtime):
    add_runtime("wrong", "outputs = {name: array + 1 for name, array in outputs.items()}")
    report = onnxport.compare("digits.onnx", runtimes=["wrong"])
    keys = "reference input tolerance device top_class verification runtimes"
    document = document_of(report, onnxport.CompareReport, keys)
    (row,) = document["runtimes"]
    assert_keys(row, "name status max_error version error top_class cpu_nodes divergence layers")
    assert_keys(row["divergence"], "node op attributes tensor max_error difference cause")
    assert row["status"] == "differs"


def test_compare_two_files():
    keys = f"before after similarity top_class_agreement max_error samples parting verification {LOWERED}"
    document = document_of(onnxport.compare("digits.onnx", "digits.onnx"), onnxport.CompareReport, keys)
    assert_keys(document["before"], FIGURES)
    assert_keys(document["after"], FIGURES)


def test_optimize():
    np.save("samples.npy", normal(16, 3, 16, 16))
    report = onnxport.optimize(convnet("model.onnx"), "small.onnx", precision="fp16", data="samples.npy")
    keys = f"""before after similarity top_class_agreement max_error samples calibration_samples recipe kept_in_float
        kept_at_8_bits attempts verification steps files {LOWERED}"""
    document = document_of(report.raise_for_status(), onnxport.OptimizeReport, keys)
    assert_keys(document["before"], FIGURES)
    assert_keys(document["after"], FIGURES)
    assert_keys(document["verification"], VERIFICATION)
    assert report.after.size_bytes < report.before.size_bytes


@pytest.mark.slow
def test_smoke():
    report = onnxport.smoke("models.toml", select=["cntk"])
    (model,) = document_of(report, onnxport.SmokeReport, "seconds models")["models"]
    assert_keys(model, "name source outcome evidence status problems warnings xfail seconds peak_memory_bytes exports")
    assert_keys(model["exports"][0], f"{EXPORT} runtimes")


@pytest.mark.slow
def test_env():
    _, document = cli_json("env", "list")
    assert_keys(document, "status problems warnings home environments")
    keys = "name version python status roles devices managed extras install_command changed"
    assert_keys(document["environments"][0], keys)
