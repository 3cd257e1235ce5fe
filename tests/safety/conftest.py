import pytest

from onnxport._runtime import latency


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(latency, "_SECONDS_EACH", 0)
