"""`onnxport.testing`, and the tools that contributors use on its files."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from onnxport import OnnxportError
from onnxport.testing import Fixture, assert_reproduces, load_fixtures, save_fixtures, supported_opsets
from scripts import show_fixture
from tests.caffe.building import declare, layer
from tests.cntk.definitions import WORKER, catalogue_digests
from tests.support.recording import renew

X = np.float32([[-1, 2]])
RELU = Fixture(
    "relu",
    {"nets/net.prototxt": (declare(x=(1, 2)) + layer("ReLU")).encode()},
    {"source": "nets/net.prototxt"},
    [{"inputs": {"x": X}, "outputs": {"y": np.float32([[0, 2]])}}],
)


def with_outputs(**outputs):
    return replace(RELU, runs=[{"inputs": {"x": X}, "outputs": outputs}])


def test_the_documented_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Path(__file__).parents[1] / "docs" / "testing.md"
    exec(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)[0], {})
    assert [fixture.name for fixture in load_fixtures("layers.json.xz")] == ["leaky"]


def test_every_opset_is_tried_by_default():
    with pytest.raises(AssertionError, match=f"at opset {', '.join(map(str, supported_opsets()))}: in run 0, 'y'"):
        assert_reproduces(with_outputs(y=X))


@pytest.mark.parametrize(
    ("fixture", "message"),
    [
        (with_outputs(y=X), r"'y' is off by 5.0e-01 .* \(the tolerance is 1e-05\)"),
        (with_outputs(y=X * np.nan), "NaN"),
        (with_outputs(y=X[0]), "has the shape"),
        (with_outputs(z=X), r"outputs are \['y'\], without the recorded \['z'\]"),
        (with_outputs(), "lacks recorded outputs"),
        (replace(RELU, runs=[]), "lacks recorded outputs"),
        (replace(RELU, runs=[{"inputs": {"w": X}, "outputs": {"y": X}}]), "ONNX Runtime fails"),
        (replace(RELU, least_opset=11), "expected a refusal that suggests --opset 11"),
        (replace(RELU, options={"source": "missing.prototxt"}), "the export's status is .*"),
    ],
)
def test_a_failure_says_what_is_wrong(fixture, message):
    with pytest.raises(AssertionError, match=message):
        assert_reproduces(fixture, opsets=[9])


def test_no_opsets_is_not_a_pass():
    with pytest.raises(ValueError, match="empty"):
        assert_reproduces(RELU, opsets=[])


def test_a_path_of_the_callers_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("io.npz", **{"in/x": X, "out/y": X})
    with pytest.raises(AssertionError, match="status is mismatch"):
        assert_reproduces(RELU, opset=13, expect="io.npz", verify="auto")


def test_a_file_keeps_everything(tmp_path):
    arrays = {"array": np.arange(6).reshape(2, 3).T, "dtype": np.float16(2), "shape": np.zeros((0, 2), bool)}
    fixture = replace(RELU, runs=[{"inputs": {"bytes": X}, "outputs": arrays}], digest="abc", operators=["ReLU"])
    save_fixtures(tmp_path / "f.json.xz", [fixture])
    (loaded,) = load_fixtures(tmp_path / "f.json.xz")
    np.testing.assert_equal(vars(loaded), vars(fixture))
    assert [array.dtype for array in loaded.runs[0]["outputs"].values()] == [array.dtype for array in arrays.values()]


def test_bad_files_are_refused(tmp_path):
    (tmp_path / "bad").write_bytes(b"not compressed")
    with pytest.raises(OnnxportError, match="cannot be read as fixtures"):
        load_fixtures(tmp_path / "bad")
    with pytest.raises(OnnxportError, match="outside its folder"):
        replace(RELU, files={"../outside": b""}).unpack(tmp_path / "inner")
    assert not (tmp_path / "outside").exists()


def test_only_new_and_changed_cases_are_recorded(tmp_path):
    path, asked = tmp_path / "f.json.xz", []

    def record(names):
        asked.append(names)
        return [replace(RELU, name=name) for name in names]

    renew(path, {"kept": "1", "changed": "2", "removed": "3"}, record)
    present = {"kept": "1", "changed": "4", "added": "5"}
    assert renew(path, present, record) == ["changed", "added", "removed"]
    assert renew(path, present, record) == []
    assert asked[1:] == [["changed", "added"]]
    assert {fixture.name: fixture.digest for fixture in load_fixtures(path)} == present


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "stale"),
    [
        ("C.tanh(x) * 0.9", "C.tanh(x) * 0.8", ["unary"]),
        ("C.tanh(x) * 0.9", "(C.tanh(x)  *  0.9)  # a remark", []),
        ("def filters(m):", "def filters(m, unused=0):", ["sweep_convolution", "sweep_transposed"]),
    ],
)
def test_a_cntk_case_changes_with_its_code_and_its_helpers(old, new, stale, tmp_path):
    folder = shutil.copytree(WORKER, tmp_path / "worker")
    for path in folder.glob("*.py"):
        path.write_text(path.read_text().replace(old, new))
    assert sorted(name for name, _ in catalogue_digests(folder).items() - catalogue_digests().items()) == stale


def test_showing_a_fixture(tmp_path, capsys):
    save_fixtures(path := str(tmp_path / "f.json.xz"), [RELU])
    show_fixture.main([path, "relu"])
    shown = capsys.readouterr().out
    assert 'type: "ReLU"' in shown
    assert "run 0, output 'y': float32 [1, 2]\n    [[0. 2.]]" in shown
    with pytest.raises(SystemExit):
        show_fixture.main([path, "rellu"])
    assert "Did you mean" in capsys.readouterr().err
