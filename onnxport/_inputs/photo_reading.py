"""Opening a photo as a viewer shows it."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from onnxport._base.limits import require_pixels
from onnxport._base.problems import InvalidError, StrPath
from onnxport._base.specs import Array
from onnxport._formats.sniff import head, require_file
from onnxport._inputs.photo_files import Photo, photo_name

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
"""Only these formats are opened, because Pillow passes some others, such as EPS, to outside programs."""
_LIMIT_LOCK = threading.Lock()
_TURNS = {orientation: Image.Transpose(turn) for orientation, turn in enumerate((0, 3, 1, 5, 4, 6, 2), 2)}
"""What makes a photo upright, by its EXIF orientation."""


def is_photo(path: str) -> bool:
    """A file with a photo's extension counts whatever it holds, so that a damaged one is reported."""
    if not os.path.isfile(path):
        return False
    if Image.registered_extensions().get(os.path.splitext(path)[1].lower()) in _FORMATS:
        return True
    with suppress(Exception), _unlimited():  # Pillow's decoders share no error class
        Image.open(path, formats=_known_formats()).close()
        return True
    return False


def open_photo(photo: Photo) -> Image.Image:
    """The photo in RGB: upright, and on white where it is transparent. One that is in memory is left as it is."""
    name = photo_name(photo)
    try:
        with _unlimited():
            return _as_shown(photo if isinstance(photo, Image.Image) else _read(name), name)
    except UnidentifiedImageError:
        message = "this is not a photo that can be read. Pass a JPEG, PNG, WebP, BMP, GIF or TIFF file."
        raise InvalidError("bad_image", message, file=name) from None
    except (InvalidError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders share no error class
        message = f"the photo cannot be read ({error}). Download or save it again."
        raise InvalidError("bad_image", message, file=name) from None


def _read(path: StrPath) -> Image.Image:
    if not (start := head(path)).startswith((b"\x89PNG", b"\xff\xd8\xff")):
        require_file(path)
    if start.startswith(tuple(TiffImagePlugin.PREFIXES)) and (floats := _float_tiff(path)):
        return floats
    with open(path, "rb") as file:
        photo = Image.open(file, formats=_known_formats())
        require_pixels(photo.width * photo.height, path)
        photo.load()
        return photo


def _float_tiff(path: StrPath) -> Image.Image | None:
    """Of the TIFF files that hold floats, Pillow reads only those with one channel of float32."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        if page.dtype is None or page.dtype.kind != "f" or (page.samplesperpixel, page.bitspersample) == (1, 32):
            return None
        require_pixels(page.size, path)
        values = page.asarray()
        values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values
        photo = Image.fromarray(_as_bytes(values, path))
        photo.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
        return photo


def _as_shown(photo: Image.Image, name: str) -> Image.Image:
    has_16_bits = photo.mode.startswith("I;16") or (photo.mode == "I" and photo.format in ("PNG", "PPM"))
    photo = _upright(photo)
    if has_16_bits:  # converting would clip these, and not scale them
        photo = Image.fromarray((np.asarray(photo) / 257).round().astype(np.uint8))
    elif photo.mode in ("I", "F"):
        photo = Image.fromarray(_as_bytes(np.asarray(photo), name))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo if photo.mode == "RGB" else photo.convert("RGB")


def _as_bytes(values: Array, name: StrPath) -> Array:
    """These types do not say which value is white. Resampling may overshoot it a little."""
    low, high, is_float = float(values.min()), float(values.max()), values.dtype.kind == "f"
    whites = [1] * is_float + [255] * (high > 16 or not is_float) + [65535] * (not is_float)
    for white in whites:
        if -0.05 * white <= low and high <= 1.05 * white:
            return np.asarray((values * (255 / white)).round().clip(0, 255), np.uint8)
    message = f"its values run from {low:g} to {high:g}, so it is not known which of them is white."
    advice = "Save it with values from 0 to 1 or from 0 to 255, or pass the model's input as an array with --data."
    raise InvalidError("bad_image", message, advice=advice, file=name)


@contextmanager
def _unlimited() -> Iterator[None]:
    """Pillow's limit on pixels is below what a phone takes, and its warnings about odd EXIF entries do not matter."""
    with _LIMIT_LOCK, warnings.catch_warnings(action="ignore"):
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _upright(photo: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also writes the tags back, which fails on one of an odd type."""
    try:
        turn = _TURNS.get(photo.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers pass over tags that they cannot read
        return photo
    return photo if turn is None else photo.transpose(turn)


def _known_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]
