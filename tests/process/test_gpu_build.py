"""ONNX Runtime's GPU build, with stand-ins: nothing here needs a GPU, and nothing here runs on one."""

import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from onnxport._base.problems import UnavailableError
from onnxport._process import builds
from onnxport._process.envs import store
from onnxport._process.workers import Interpreter
from onnxport._runtime.execution import run_model
from tests.runtimes.networks import network, save
from tests.support.running import cli_json, codes

STAND_IN = """
from types import SimpleNamespace as SessionOptions
loaded = []
def disable_telemetry_events(): pass
def get_available_providers(): return ["CUDAExecutionProvider"]
def preload_dlls(): loaded.append(True)
def InferenceSession(*arguments, **options):
    raise RuntimeError("CUDA failure 35" if loaded else "libcudnn.so: cannot open shared object file")
"""


@pytest.fixture
def site(tmp_path):
    """A folder in which pip lists the GPU build as installed."""
    record = tmp_path / "site" / "onnxruntime_gpu-1.23.2.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: onnxruntime-gpu\nVersion: 1.23.2\n")
    return record.parent


@pytest.mark.slow
def test_an_overwritten_gpu_build_is_reported_with_its_repair(site):
    report = cli_json("inspect", "missing.onnx", env={"PYTHONPATH": str(site)})[1]
    assert codes(report["warnings"]) == ["runtime_overwritten"]
    remove, install = report["warnings"][0]["message"].splitlines()[1:]
    assert remove.endswith("-m pip uninstall --yes onnxruntime onnxruntime-gpu")
    assert install.endswith("-m pip install onnxruntime-gpu==1.23.2")


def test_a_gpu_build_that_is_the_one_in_use_is_left_in_peace(site, monkeypatch):
    (site / "onnxruntime" / "capi").mkdir(parents=True)
    (site / "onnxruntime" / "__init__.py").touch()
    (site / "onnxruntime" / "capi" / "build_and_package_info.py").write_text("package_name = 'onnxruntime-gpu'")
    monkeypatch.syspath_prepend(site)
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    assert builds.overwritten_build() is None


def test_cuda_uses_its_own_environment_and_loads_pips_libraries_first(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text(STAND_IN)
    own, find = Interpreter(Path(sys.executable), {"PYTHONPATH": str(tmp_path)}), store.find
    monkeypatch.setattr(store, "find", lambda name, python=None: own if name == "onnxruntime-cuda" else find(name))
    with pytest.raises(UnavailableError, match="CUDA did not start"):
        run_model("onnxruntime", save(network("y = Relu (x)"), tmp_path / "model.onnx"), {}, device="cuda")


def test_the_documented_install_names_every_other_dependency():
    root = Path(__file__).resolve().parents[2]
    requirements = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    line = (root / "docs" / "install.md").read_text("utf-8").partition("pip install --no-deps .\n")[2].splitlines()[0]
    assert set(shlex.split(line)[2:]) == {text.partition(">=")[0] for text in requirements} - {"onnxruntime"}
