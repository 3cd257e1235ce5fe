"""Fixtures for a toy exporter, which is installed as another project's plugin would be."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from onnxport._base import registry


@pytest.fixture(scope="session")
def plugin_site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    project = Path(__file__).with_name("outside_plugin")
    options = ["--quiet", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, project], check=True)
    return site


@pytest.fixture
def toy(plugin_site, tmp_path, monkeypatch):
    """Writes a source for the installed toy plugin into the current folder, which is empty and the test's own."""
    monkeypatch.syspath_prepend(plugin_site)
    monkeypatch.setenv("PYTHONPATH", str(plugin_site))
    monkeypatch.chdir(tmp_path)
    registry._entries.cache_clear()

    def write(name="net.toy", seed=0, **faults):
        Path(name).write_text(json.dumps({"toy": seed, **faults}))
        return name

    yield write
    registry._entries.cache_clear()
