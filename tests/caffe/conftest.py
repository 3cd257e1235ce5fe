import pytest

import onnxport


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Writes `net.prototxt`, and `net.caffemodel` if there are weights, and exports them to `net.onnx`."""
    monkeypatch.chdir(tmp_path)

    def run(text, saved=None, **options):
        (tmp_path / "net.prototxt").write_bytes(text if isinstance(text, bytes) else text.encode())
        if saved is not None:
            (tmp_path / "net.caffemodel").write_bytes(saved)
        return onnxport.export(**{"source": "net.prototxt", "output": "net.onnx", "verify": "off", **options})

    return run
