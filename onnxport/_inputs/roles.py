"""What an input holds, and valid values for it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnxport._base.specs import Array

Shapes = Mapping[str, tuple[int, ...]]
_USUAL_IMAGE = (64, 64)


@dataclass(frozen=True)
class Role:
    """What an input holds, so that verification can make valid values for it.

    - `image`: pixels, in any usual range.
    - `index`: whole numbers from 0 to below `limit`.
    - `one_hot`: a single 1 along the last axis.
    - `boxes`: corners within `limit` pixels, or else within the image. A fifth number in front is the image's index.
    - `image_info`: the image's height, width and scale.
    - `lengths`: how many steps of each sequence are valid, up to `limit` or to the size of `axis` in the input `of`.
    - `segments`: lengths that add up to the number of rows of the input `of`.
    - `mask`: ones for valid steps and zeros for padding, along the last axis.

    `of` names the ONNX input that this one describes. By default it is the nearest suitable one before it.
    """

    kind: Literal["image", "index", "one_hot", "boxes", "image_info", "lengths", "segments", "mask"]
    limit: float | None = None
    of: str | None = None
    axis: int = 1


def valid_values(name: str, role: Role, shapes: Shapes, rng: np.random.Generator) -> Array | None:
    """Values for the input `name`, given the shapes of all inputs. None means that any numbers will do."""
    shape = shapes[name]
    if role.kind == "index":
        return np.asarray(rng.integers(0, max(1, int(role.limit or 2)), shape))
    if role.kind == "one_hot" and shape:
        return np.asarray(rng.integers(0, shape[-1], (*shape[:-1], 1)) == np.arange(shape[-1]))
    if role.kind == "boxes" and shape[-1:] in ((4,), (5,)):
        extent = role.limit or _image_size(name, role, shapes)[::-1]
        corners = np.sort(rng.uniform(0, extent, (*shape[:-1], 2, 2)), axis=-2).reshape(*shape[:-1], 4)
        return np.concatenate([np.zeros((*shape[:-1], shape[-1] - 4)), corners], axis=-1)
    if role.kind == "image_info" and shape and 2 <= shape[-1] <= 6:
        return np.broadcast_to([*_image_size(name, role, shapes), 1, 1, 1, 1][: shape[-1]], shape)
    if role.kind == "segments" and len(shape) == 1:
        rows = (_described(name, role, shapes, 1) or (0,))[0]
        return rng.multinomial(rows, np.full(shape, 1 / math.prod(shape)))
    if role.kind == "lengths":
        described = _described(name, role, shapes, role.axis + 1)
        longest = int(role.limit) if role.limit else described[role.axis] if described else 1
        lengths = np.asarray(rng.integers(1, longest + 1, shape))
        lengths.flat[:1] = longest
        return lengths
    return None


def _described(name: str, role: Role, shapes: Shapes, least_rank: int) -> tuple[int, ...] | None:
    if role.of in shapes:
        return shapes[str(role.of)]
    names = list(shapes)
    position = names.index(name)
    nearest_first = [*reversed(names[:position]), *names[position + 1 :]]
    return next((shapes[other] for other in nearest_first if len(shapes[other]) >= least_rank), None)


def _image_size(name: str, role: Role, shapes: Shapes) -> tuple[int, ...]:
    return (_described(name, role, shapes, 4) or _USUAL_IMAGE)[-2:]
