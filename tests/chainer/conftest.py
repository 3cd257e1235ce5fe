import pytest

import onnxport
from tests.chainer.models import model_code, warm_chainer


@pytest.fixture(scope="module")
def chainer():
    with warm_chainer():
        yield


@pytest.fixture
def export(chainer, tmp_path, monkeypatch):
    """Export `Net` from a file of this code, in a fresh folder."""
    monkeypatch.chdir(tmp_path)

    def run(code, inputs="x=batch,4", source="net.py:Net", **options):
        (tmp_path / "net.py").write_text(code if "import chainer" in code else model_code(code))
        options = {"weights": "none", "verify": "require", **options}
        return onnxport.export(source, "model.onnx", inputs=inputs.split(), **options)

    return run
