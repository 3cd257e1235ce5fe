"""Fixtures that give a test its current folder."""

import shutil
import tempfile
from pathlib import Path

import pytest

from onnxport._runtime import timing

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """An empty current folder. No test asserts a time, so the timing is as short as it can be."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "_SECONDS_EACH", 0)


@pytest.fixture
def work(tmp_path, monkeypatch, no_environments):
    """A current folder with an awkward name, the examples beside it, and a temporary folder that must end empty."""
    folder, scratch = tmp_path / "my modèles", tmp_path / "scratch"
    folder.mkdir()
    scratch.mkdir()
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield folder
    assert [path.name for path in scratch.glob("onnxport*")] == []
