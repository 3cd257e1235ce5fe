"""Choosing the preprocessing: the model's own or a preset, fitted to the input, with the user's overrides."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxport._base.options import INTERPOLATIONS
from onnxport._base.problems import UsageError, did_you_mean
from onnxport._formats.metadata import Metadata, Preprocessing
from onnxport._inputs.photo import Layout

PRESETS = {
    "torchvision": Preprocessing(
        size=(224, 224), resize=(256,), scale=1 / 255, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
    ),
    "caffe": Preprocessing(size=(224, 224), resize=(256, 256), channels="BGR", mean=(104.0, 117.0, 123.0)),
    "inception": Preprocessing(size=(299, 299), resize=(342,), scale=1 / 255, mean=(0.5,), std=(0.5,)),
    "none": Preprocessing(),
}
OVERRIDES = ("size", "resize", "interpolation", "channels", "scale", "mean", "std")


def usual_preset(metadata: Metadata) -> str:
    """The likeliest preprocessing of a model that records none. Most older frameworks' models follow Caffe's."""
    return "caffe" if metadata.framework in ("caffe", "caffe2", "chainer") else "torchvision"


def preset_options() -> list[str]:
    """A line for each preset, with the option that chooses it and what it does."""
    lines = []
    for name, steps in PRESETS.items():
        mean, std = (", ".join(f"{number:g}" for number in numbers) for numbers in (steps.mean, steps.std))
        lines.append(
            f"--preprocess {name:11}  {steps.channels} from 0 to {255 * steps.scale:g}, mean {mean}, std {std}"
        )
    return lines


def preset(name: str) -> Preprocessing:
    if name not in PRESETS:
        message = f"--preprocess takes {', '.join(PRESETS)}, not {name!r}.{did_you_mean(name, PRESETS)}"
        raise UsageError("bad_preprocessing", message)
    return PRESETS[name]


def adapt(base: Preprocessing, layout: Layout, overrides: Mapping[str, Any]) -> Preprocessing:
    """`base` at the input's size, with the overrides applied."""
    try:
        base = replace(base, **_validated(vars(base)))
    except UsageError as error:
        message = f"the preprocessing in the model's metadata is malformed ({error}) Name one with --preprocess."
        raise UsageError("bad_preprocessing", message) from None
    changes = _validated(overrides)
    size = _fit_size(changes.get("size"), base.size, layout)
    steps = replace(base, **{"resize": _fit_resize(base, size), **changes, "size": size})
    if size and steps.resize and "resize" in changes and any(map(int.__lt__, _pair(steps.resize), size)):
        message = f"--resize is smaller than the {size[0]}x{size[1]} crop. Give at least that size."
        raise UsageError("bad_preprocessing", message)
    if not size and steps.resize:
        raise UsageError("bad_preprocessing", "the model takes any size, so --resize needs --size too.")
    return steps


def _fit_size(asked: Sequence[int] | None, usual: Sequence[int] | None, layout: Layout) -> Sequence[int] | None:
    fixed = (layout.height, layout.width)
    if asked and any(side not in (None, wish) for side, wish in zip(fixed, asked, strict=True)):
        message = f"--size does not fit: the model takes {fixed[0] or '?'}x{fixed[1] or '?'}. Leave it out."
        raise UsageError("bad_preprocessing", message)
    known = [side for side in fixed if side]
    wish = asked or usual or (_pair(known) if known else None)
    return (layout.height or wish[0], layout.width or wish[1]) if wish else None


def _fit_resize(base: Preprocessing, size: Sequence[int] | None) -> Sequence[int] | None:
    """At another size the crop keeps its share of the photo. Caffe always crops from 256x256, or not at all."""
    if not (base.resize and base.size and size) or tuple(size) == tuple(base.size):
        return base.resize
    if base == PRESETS["caffe"]:
        return base.resize if all(224 <= side <= 256 for side in size) else None
    if len(base.resize) == 1:
        return (round(base.resize[0] * max(size) / max(base.size)),)
    return tuple(round(side * new / old) for side, new, old in zip(base.resize, size, base.size, strict=True))


def _pair(sides: Sequence[int]) -> tuple[int, int]:
    return sides[0], sides[-1]


def _validated(given: Mapping[str, Any]) -> dict[str, Any]:
    """The values that are set, in their proper types."""
    values = {key: value for key, value in given.items() if value is not None}
    for key in values.keys() & {"size", "resize"}:
        sides = _numbers(key, values[key], (1, 2), "one or two whole numbers, like 224 or 224x224")
        if not all(side >= 1 and side.is_integer() for side in sides):
            raise UsageError("bad_preprocessing", f"--{key} takes positive whole numbers, not {values[key]}.")
        values[key] = _pair([*map(int, sides)]) if key == "size" else tuple(map(int, sides))
    for key in values.keys() & {"mean", "std"}:
        values[key] = _numbers(key, values[key], (1, 3), "one number, or three with commas between them")
    if "scale" in values:
        (values["scale"],) = _numbers("scale", values["scale"], (1,), "one number, like 0.017 or 1/255")
    if 0 in values.get("std", ()):
        raise UsageError("bad_preprocessing", "--std divides the pixels, so it cannot be 0.")
    for key, choices in (("channels", ("RGB", "BGR")), ("interpolation", INTERPOLATIONS)):
        if values.get(key, choices[0]) not in choices:
            raise UsageError("bad_preprocessing", f"--{key} takes {' or '.join(choices)}, not {values[key]!r}.")
    return values


def _numbers(option: str, value: object, counts: Sequence[int], wanted: str) -> tuple[float, ...]:
    words = value if isinstance(value, list | tuple) else re.split(r"[,xX\u00d7]", str(value).strip("()[] "))
    try:
        fractions = [str(word).partition("/") for word in words]
        numbers = tuple(float(top) / float(bottom if slash else 1) for top, slash, bottom in fractions)
    except (ValueError, ZeroDivisionError):
        numbers = ()
    if len(numbers) not in counts or not all(map(math.isfinite, numbers)):
        raise UsageError("bad_preprocessing", f"--{option} takes {wanted}, not {value!r}.")
    return numbers
