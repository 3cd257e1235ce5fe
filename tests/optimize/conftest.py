import numpy as np
import pytest
from PIL import Image

from onnxport._runtime import latency


@pytest.fixture(autouse=True)
def in_own_folder_and_brief(tmp_path, monkeypatch):
    """No test asserts a time, so the timing may be as short as it can be."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(latency, "_SECONDS_EACH", 0)


@pytest.fixture
def photos(tmp_path):
    folder, rng = tmp_path / "photos", np.random.default_rng(0)
    folder.mkdir()
    for index in range(16):
        Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8)).resize((30, 24)).save(folder / f"{index}.png")
    (folder / "notes.txt").write_text("not a photo")
    return folder
