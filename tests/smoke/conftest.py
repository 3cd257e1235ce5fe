import os
import shutil
from pathlib import Path

import pytest

from onnxport._base import registry

ACTS = ("good", "wrong", "crash", "exit", "unsupported", "reserve", "eat", "linger", "meet", "hang")


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    """Writes a manifest for the unruly plugin into a folder that is not the current one. Each act is a source there."""
    site, home = tmp_path / "site", tmp_path / "my modèls"
    info = site / "unruly-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: unruly\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[onnxport.exporters]\nunruly = unruly_plugin:UnrulyExporter\n")
    shutil.copy(Path(__file__).with_name("unruly_plugin.py"), site)
    home.mkdir()
    for act in ACTS:
        (home / act).write_text(act)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", "site", prepend=os.pathsep)
    registry._entries.cache_clear()

    def write(*models):
        tables = "".join(f"[[model]]\n{model.replace('; ', chr(10))}\n" for model in models)
        (home / "models.toml").write_text(f'[defaults]\nfrom = "unruly"\n{tables}', encoding="utf-8")
        return home / "models.toml"

    yield write
    registry._entries.cache_clear()
