import pytest

from onnxport_pytorch import exporter

pytest.importorskip("torch")
_NEEDS_CHILD = exporter.needs_child


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder, with an empty cache of downloads and the same random weights.

    Sources are loaded in the test's own process, since a child takes seconds to import PyTorch.
    """
    import torch

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch-home"))
    monkeypatch.setattr(exporter, "needs_child", lambda job: False)
    torch.manual_seed(1)


@pytest.fixture
def in_a_child(own_folder, monkeypatch):
    """Sources are loaded as they are for users."""
    monkeypatch.setattr(exporter, "needs_child", _NEEDS_CHILD)


@pytest.fixture
def traced_below_18(monkeypatch):
    """An older opset makes TorchScript go first, so that a test can reach the exporter that is else a fallback."""
    from onnxport_pytorch.tracing.attempts import TRACE, Attempts

    usual = Attempts._routes

    def routes(attempts):
        return [TRACE] if attempts._job.opset < 18 else usual(attempts)

    monkeypatch.setattr(Attempts, "_routes", routes)
