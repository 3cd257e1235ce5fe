"""Describing an image processor for a file's metadata, from which `run` prepares a photo without Transformers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxport._base.problems import log
from onnxport._inputs.photo import Layout, to_input
from onnxport.plugin import Preprocessing
from onnxport_pytorch.hub.examples import made_up_photo
from onnxport_pytorch.hub.processors import process_images

_FILTERS: dict[int, Any] = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_TOLERANCE = 0.02
"""The mean difference, as a share of the pixels' deviation. Pillow and torchvision resize a little differently."""


def preprocessing_of(processor: Any) -> Preprocessing | None:
    """Processors read the same settings in different ways, so a description counts only if it gives their pixels."""
    photos = made_up_photo(480, 240), made_up_photo(240, 480)
    try:
        wanted = [process_images(processor, [photo])["pixel_values"] for photo in photos]
        _, channels, height, width = wanted[0].shape
        layout = Layout((1,), channels, -3, None, None)
        for steps in _descriptions(processor, [height, width]):
            pairs = zip((to_input(photo, steps, layout, "float32") for photo in photos), wanted, strict=True)
            if all(a.shape == b.shape and np.abs(a - b).mean() < _TOLERANCE * b.std() for a, b in pairs):
                return steps
    except Exception:
        log.debug("the model's processor cannot be described", exc_info=True)
    return None


def _descriptions(processor: Any, size: list[int]) -> Iterator[Preprocessing]:
    """The common processors resize, perhaps crop, and normalise."""

    def setting(key: str) -> Any:
        return getattr(processor, key, None)

    asked = dict(setting("size") or {})
    sides = [asked[key] for key in ("shortest_edge", "height", "width") if asked.get(key)]
    enlarged = [int(size[0] / (setting("crop_pct") or 0.875))]
    mean, std = (setting("image_mean"), setting("image_std")) if setting("do_normalize") else (0, 1)
    power = 2 if setting("include_top") else 1  # EfficientNet divides by the deviation twice
    for crop, resize in ((size, None), (size, sides), (size, enlarged), (None, None)):
        yield Preprocessing(
            size=crop,
            resize=resize,
            interpolation=_FILTERS[2 if setting("resample") is None else int(setting("resample"))],
            channels="BGR" if setting("do_flip_channel_order") else "RGB",
            scale=setting("rescale_factor") if setting("do_rescale") else 1.0,
            mean=[float(value) for value in np.ravel(mean)],
            std=[float(value) ** power for value in np.ravel(std)],
        )
