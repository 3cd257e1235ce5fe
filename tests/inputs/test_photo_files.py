"""Folders of photos, and photos, as people have them."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from onnxport._base import limits
from onnxport._inputs.photo_files import photo_files
from onnxport._inputs.photo_reading import open_photo
from onnxport.plugin import InvalidError

PHOTO = Image.fromarray(np.arange(72, dtype=np.uint8).reshape(4, 6, 3))

pytestmark = pytest.mark.usefixtures("empty_folder")


def test_links_are_followed_once_and_content_tells_a_photo():
    for name in ("val/a/1.jfif", "val/a/no_extension", "far/2.JPG", "val/a/._1.jpg", "val/.cache/3.jpg", "out.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        PHOTO.save(name, "JPEG")
    Path("val/a/damaged.png").write_text("no photo")
    Path("val/a/phone.heic").write_text("not read")
    for link, target in (("val/b", "../far"), ("val/a/loop", ".."), ("val/up", ".."), ("val/0", "a")):
        os.symlink(target, link)
    found = photo_files(["val"], warnings := [])
    assert found == ["val/a/1.jfif", "val/a/damaged.png", "val/a/no_extension", "val/b/2.JPG"]
    assert [warning.message.endswith("a/phone.heic.") for warning in warnings] == [True]


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_pillows(name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PHOTO.save(name, exif=exif)
    with Image.open(name) as stored:
        np.testing.assert_array_equal(open_photo(name), ImageOps.exif_transpose(stored))


def test_a_tag_of_an_odd_type_does_not_matter():
    tags = struct.pack("<HHI4s", 274, 3, 1, b"\6") + struct.pack("<HHI4s", 282, 2, 3, b"72")
    PHOTO.save("a.jpg", exif=b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4))
    assert open_photo("a.jpg").size == (4, 6)


def test_the_limit_on_pixels_is_ours_and_not_pillows(monkeypatch):
    PHOTO.save("a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4)
    assert open_photo("a.png").size == (6, 4)
    assert Image.MAX_IMAGE_PIXELS == 4
    assert limits.MAX_PIXELS > 16320 * 12240
    monkeypatch.setattr(limits, "MAX_PIXELS", 20)
    with pytest.raises(InvalidError, match="24 pixels pass the limit"):
        open_photo("a.png")
