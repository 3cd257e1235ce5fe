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
from onnxport._base.problems import InvalidError, OnnxportError, StrPath, UnavailableError
from onnxport._base.specs import Array
from onnxport._formats.sniff import head, require_file
from onnxport._inputs.photo_files import Photo, photo_name
from onnxport._process.envs import store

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
    """The photo in RGB: upright, and on white where it is transparent. Opening the result again changes nothing."""
    name = photo_name(photo)
    try:
        with _unlimited():
            return _as_shown(_loaded(photo) if isinstance(photo, Image.Image) else _read(name), name)
    except UnidentifiedImageError:
        message = "this is not a photo that can be read. Pass a JPEG, PNG, WebP, BMP, GIF or TIFF file."
        raise InvalidError("bad_image", message, file=name) from None
    except (OnnxportError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders share no error class
        advice = "Pass one that is still open." if isinstance(photo, Image.Image) else "Download or save it again."
        message = f"the photo cannot be read ({str(error) or type(error).__name__}). {advice}"
        raise InvalidError("bad_image", message, file=name) from None


def _loaded(photo: Image.Image) -> Image.Image:
    """Pillow misreads some TIFF files, so one that it has only opened is read from its path."""
    if isinstance(photo, TiffImagePlugin.TiffImageFile) and photo.tile and photo.filename and not photo.tell():
        return _read(os.fsdecode(photo.filename))
    photo.load()
    if 0 in photo.size:
        raise InvalidError("bad_image", "the photo has no pixels. Check how it was cropped.")
    return photo


def _read(path: StrPath) -> Image.Image:
    if not (start := head(path)).startswith((b"\x89PNG", b"\xff\xd8\xff")):
        require_file(path)
    if start.startswith(tuple(TiffImagePlugin.PREFIXES)) and (deep := _deep_tiff(path)):
        return deep
    with open(path, "rb") as file:
        photo = Image.open(file, formats=_known_formats())
        require_pixels(photo.width * photo.height, path)
        photo.load()
        return photo


def _deep_tiff(path: StrPath) -> Image.Image | None:
    """Pillow refuses or misreads most TIFF files with over 8 bits a sample. None is for those that it reads well."""
    import tifffile

    with suppress(tifffile.TiffFileError), tifffile.TiffFile(path) as file:
        page, kinds = file.pages.first, tifffile.PHOTOMETRIC
        if page.dtype is None or page.dtype.name not in ("uint16", "float16", "float32", "float64"):
            return None
        is_float, is_planar = page.dtype.kind == "f", page.samplesperpixel > 1 and page.axes[0] == "S"
        if is_float and file.series[0].shape != page.shape:
            message = (
                f"it holds an array of the shape {list(file.series[0].shape)} on several pages, and not one photo."
            )
            raise InvalidError("bad_image", message, advice="Save it with its channels last.", file=path)
        is_plain_float = (page.samplesperpixel, page.bitspersample, file.byteorder) == (1, 32, "<")
        if page.photometric != kinds.MINISWHITE and (is_plain_float if is_float else not is_planar):
            return None
        require_pixels(page.size, path)
        try:
            values = page.asarray()
        except (ValueError, ImportError) as error:
            if "imagecodecs" not in str(error):
                raise
            advice = f"Run: {store.pip_command('imagecodecs')}"
            raise UnavailableError(
                "not_installed", "its compression needs imagecodecs.", advice=advice, file=path
            ) from None
        values = np.moveaxis(values, 0, -1) if is_planar else values
        pixels = _as_bytes(values, path) if is_float else _scaled(values, 2**page.bitspersample - 1)
        photo = Image.fromarray(255 - pixels if page.photometric == kinds.MINISWHITE else pixels)
        if page.photometric == kinds.SEPARATED:
            photo = Image.frombytes("CMYK", photo.size, photo.tobytes())
        photo.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
        return photo
    return None


def _as_shown(given: Image.Image, name: str) -> Image.Image:
    has_16_bits = given.mode.startswith("I;16") or (given.mode == "I" and given.format in ("PNG", "PPM"))
    photo = _upright(given)
    if has_16_bits:  # converting would clip these, and not scale them
        photo = Image.fromarray(_scaled(np.asarray(photo), 65535))
    elif photo.mode in ("I", "F"):
        photo = Image.fromarray(_as_bytes(np.asarray(photo), name))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    photo = photo if photo.mode == "RGB" else photo.convert("RGB")
    if photo is not given:
        photo.info.clear()  # it still has the orientation
    return photo


def _scaled(values: Array, white: int) -> Array:
    return np.asarray((values * (255 / white)).round().clip(0, 255), np.uint8)


def _as_bytes(values: Array, name: StrPath) -> Array:
    """These types do not say which value is white. Resampling may overshoot it a little."""
    low, high, is_float = float(values.min()), float(values.max()), values.dtype.kind == "f"
    whites = [1] * is_float + [255] * (high > 16 or not is_float) + [65535] * (not is_float)
    for white in whites:
        if -0.05 * white <= low and high <= 1.05 * white:
            return _scaled(values, white)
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
