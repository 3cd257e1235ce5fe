import textwrap
from pathlib import Path

import pytest

import onnxport


@pytest.fixture
def capture(tmp_path, monkeypatch):
    """Capture `demo.py`, which has this text after its first lines, into `out.onnx` in a fresh folder."""
    monkeypatch.chdir(tmp_path)

    def run(start, text, *words, **options):
        Path("demo.py").write_text(start + textwrap.dedent(text))
        return onnxport.capture(["demo.py", *words], "out.onnx", **options)

    return run
