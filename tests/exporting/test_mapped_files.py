"""Outputs are replaced and litter is removed, also on Windows, which refuses both while a file is mapped."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._base import open_files, registry
from onnxport._base.staging import staging
from onnxport._formats.onnx_file import checker_complaint, read_onnx
from onnxport._formats.writer import write_model
from onnxport._runtime.ort import Session
from onnxport.plugin import Conversion, Exporter
from tests.support.running import codes

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((256, 256), np.float32)
X = RANDOM.standard_normal((2, 256), np.float32)


def product(width=256):
    header = '<ir_version: 8, opset_import: ["" : 18]>'
    return onnx.parser.parse_model(f"{header} g (float[2, 256] x) => (float[2, {width}] y) {{ y = MatMul(x, w) }}")


@pytest.fixture(params=[False, True], ids=["one file", "external data"])
def export(request, work, monkeypatch):
    """Exports through attempts that scale the right weights by the given factors, under Windows' rules."""
    monkeypatch.setattr(open_files, "LOCKS_OPEN_FILES", True)
    np.savez("../io.npz", **{"in/x": X, "out/y": X @ WEIGHTS})
    load = registry.load

    def attempt(first, *later):
        fallback = (lambda error: attempt(*later)) if later else None
        return Conversion(model=product(), weights={"w": WEIGHTS * first}, fallback=fallback)

    def run(*factors, **options):
        class Scaling(Exporter):
            def convert(self, job):
                return attempt(*factors)

        monkeypatch.setattr(registry, "load", lambda group, name: Scaling if name == "scaling" else load(group, name))
        options |= {"framework": "scaling", "expect": "../io.npz", "external_data": request.param}
        return onnxport.export("net", "net.onnx", **options)

    return run


def models():
    return [name for name in sorted(os.listdir()) if not name.endswith(".onnx.data")]


def test_a_second_attempt_succeeds_and_replaces_an_earlier_output(export):
    for factors in ((1,), (2, 1)):
        assert export(*factors).problems == []
        assert models() == ["net.onnx"]
    np.testing.assert_allclose(Session("net.onnx").run({"x": X})["y"], X @ WEIGHTS, atol=1e-3)


def test_a_failed_export_leaves_only_what_was_asked_for(export):
    assert export(2, 3).status == "mismatch"
    assert os.listdir() == []
    assert export(2, keep_failed=True).status == "mismatch"
    assert models() == ["net.failed.onnx"]


def test_weights_read_on_demand_are_the_files_own(work, monkeypatch):
    monkeypatch.setattr(open_files, "LOCKS_OPEN_FILES", True)
    write_model(product(), {"w": WEIGHTS}, Path("net.onnx"))
    file = read_onnx("net.onnx")
    held = file.embedded["w"]
    os.remove("net.onnx")
    assert list(file.embedded) == ["w"]
    assert "v" not in file.embedded
    assert bytes(held) == WEIGHTS.tobytes()


def test_the_checker_judges_a_model_without_its_data_file(work):
    for width, is_faulty in ((256, False), (255, True)):
        write_model(product(width), {"w": WEIGHTS}, Path("net.onnx"), external=True)
        os.remove("net.onnx.data")
        assert bool(checker_complaint(read_onnx("net.onnx"))) == is_faulty


@pytest.mark.slow
def test_a_killed_run_is_swept_up_but_a_live_one_is_left_alone(work):
    program = """if True:
        import os, pathlib
        from onnxport._base.staging import staging
        with staging(pathlib.Path("a.onnx")) as stage:
            (stage / "a.onnx").write_bytes(b"half")
            os._exit(0)
    """
    with staging(Path("b.onnx")) as live:
        subprocess.run([sys.executable, "-c", program], check=True)
        assert len(list(work.glob(".*/a.onnx"))) == 1
        with staging(Path("c.onnx")):
            assert live.exists()
            assert not list(work.glob(".*/a.onnx"))
    assert os.listdir() == []


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses to replace an open file")
def test_an_output_that_is_in_use_is_kept_and_named(export):
    Path("net.onnx").write_bytes(b"old")
    with open("net.onnx", "rb") as reader:
        report = export(1)
        assert reader.read() == b"old"
    assert codes(report.problems) == ["cannot_write"]
    assert "close any program" in report.problems[0].message
    assert models() == ["net.onnx"]
