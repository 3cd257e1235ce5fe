"""How a data layer prepared its images: for the report, and for the model's metadata."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from onnxport.graph import Array, Message
from onnxport.plugin import InvalidError, Preprocessing
from onnxport_caffe.caffemodel import read_lone_blob
from onnxport_caffe.reader import Layer


def data_settings(layer: Layer) -> Message:
    """Over Caffe's versions, the same settings have lived in the layer, in its own block and in `transform_param`."""
    block: Message = layer.block
    settings = Message(block.file, block.line)
    blocks = [block.message(name) for name in block.fields if name.endswith("data_param")]
    for source in (block, *blocks, block.message("transform_param")):
        settings.fields |= source.fields
        settings.lines |= source.lines
    return settings


def steps_in_words(layer: Layer) -> list[str]:
    settings = data_settings(layer)
    steps = [f"subtract the mean image {name}" for name in settings.texts("mean_file")]
    if means := settings.numbers("mean_value"):
        steps.append(f"subtract {', '.join(f'{mean:g}' for mean in means)}")
    if settings.number("scale", 1) != 1:
        steps.append(f"multiply by {settings.number('scale'):g}")
    return steps


def preprocessing_of(layer: Layer) -> Preprocessing | None:
    """None unless the layer states a mean or a scale that the metadata can hold. A mean image must be one colour."""
    settings = data_settings(layer)
    means, scale, crop = settings.numbers("mean_value"), settings.number("scale", 1), settings.integer("crop_size")
    resize = [settings.integer(f"new_{side}") for side in ("height", "width")]
    if "mean_file" in settings:
        image = _mean_image(Path(layer.block.file), settings.text("mean_file"))
        if image is None or np.ptp(image, (1, 2)).max() > 1:
            return None
        means, resize = image.mean((1, 2), dtype=float).tolist(), list(image.shape[1:])
    if len(means) not in (0, 1, 3) or not (means or scale != 1) or not scale > 0:
        return None
    return Preprocessing(
        size=(crop, crop) if crop else None,
        resize=resize if crop and min(resize) >= crop else None,
        channels="BGR",
        scale=scale,
        mean=[mean * scale for mean in means] or [0.0],
    )


def _mean_image(prototxt: Path, name: str) -> Array | None:
    """The path is that of the machine on which the model was trained, so only the prototxt's folder is searched."""
    with suppress(InvalidError, OSError, ValueError):
        path = prototxt.parent / PurePosixPath(name.replace("\\", "/")).name
        if path.is_file() and (image := read_lone_blob(path)).ndim >= 3 and image.size:
            return image.reshape(image.shape[-3:])
    return None
