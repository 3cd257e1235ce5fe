import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def in_an_empty_folder(empty_folder):
    """Every test here writes models into the current folder."""


@pytest.fixture
def photos(tmp_path):
    folder, rng = tmp_path / "photos", np.random.default_rng(0)
    folder.mkdir()
    for index in range(16):
        Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8)).resize((30, 24)).save(folder / f"{index}.png")
    (folder / "notes.txt").write_text("not a photo")
    return folder
