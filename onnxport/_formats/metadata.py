"""What onnxport records in an ONNX file's `metadata_props`. Later releases must keep reading format 1."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

from onnxport._base.problems import Problem, listing

if TYPE_CHECKING:
    import onnx

FORMAT = 1
_PREFIX = "onnxport."


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """How a photo becomes the input: resize, crop the centre, order the channels, `(pixel * scale - mean) / std`."""

    size: Sequence[int] | None = None
    """Height and width of the crop. None takes them from the model's input."""
    resize: Sequence[int] | None = None
    """One number for the shorter side, or a height and a width. None resizes straight to `size`."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    channels: Literal["RGB", "BGR"] = "RGB"
    scale: float = 1.0
    """Multiplies pixels that run from 0 to 255."""
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)


@dataclass(frozen=True, kw_only=True)
class Metadata:
    framework: str | None = None
    sources: Sequence[str] = field(default_factory=list)
    weights: str = "unknown"
    """`trained`, `untrained` or `unknown`."""
    method: str | None = None
    labels: Sequence[str] | None = None
    preprocessing: Preprocessing | None = None
    mean_image: str | None = None
    """What is subtracted in place of the mean in `preprocessing`: a `.npy` file in Base64."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Sizes of the dynamic axes at which the model is known to run."""
    limits: Mapping[str, int] = field(default_factory=dict)
    """For a dynamic axis, the size from which the source may compute something else, so that the model fails."""
    states: Mapping[str, str] = field(default_factory=dict)
    """The inputs that take zeros at the first call, each with the output that it takes from then on."""
    optimized: Sequence[str] = field(default_factory=list)
    """What `optimize` did to the model, oldest first."""

    def untrained_warnings(self, file: str) -> list[Problem]:
        if self.weights != "untrained":
            return []
        message = "the weights are untrained, so the outputs mean nothing. Export again with --weights FILE."
        return [Problem("untrained_weights", message, file)]


def write_metadata(model: onnx.ModelProto, metadata: Metadata) -> None:
    """Strings are stored as they are, and everything else as JSON. Entries that `Metadata` lacks are kept."""
    known = {_PREFIX + name for name in ("format", *(f.name for f in fields(Metadata)))}
    kept = [(entry.key, entry.value) for entry in model.metadata_props if entry.key not in known]
    ours = {"format": FORMAT} | {key: value for key, value in asdict(metadata).items() if value}
    del model.metadata_props[:]
    for key, text in kept + [(_PREFIX + k, v if isinstance(v, str) else json.dumps(v)) for k, v in ours.items()]:
        model.metadata_props.add(key=key, value=text)


def is_stamped(model: onnx.ModelProto) -> bool:
    """Whether onnxport wrote the model."""
    return any(entry.key == _PREFIX + "format" for entry in model.metadata_props)


def decoded_metadata(model: onnx.ModelProto) -> dict[str, Any]:
    """Every entry by its key, for showing. A mean image is too long for that."""
    ours = {_PREFIX + key: value for key, value in asdict(read_metadata(model)).items() if value}
    ours[_PREFIX + "mean_image"] = "stored"
    return {str(entry.key): ours.get(entry.key, str(entry.value)) for entry in model.metadata_props}


def in_brief(value: object) -> str:
    """One of those entries on one line."""
    if isinstance(value, dict):
        return "; ".join(f"{key} {in_brief(part)}" for key, part in value.items() if part is not None)
    if isinstance(value, list | tuple):
        return listing(map(in_brief, value), 10)
    return f"{value:g}" if isinstance(value, float) else str(value)[:200] + "..." * (len(str(value)) > 200)


def read_metadata(model: onnx.ModelProto) -> Metadata:
    """An entry that is absent or malformed reads as its default."""
    stored = {entry.key: entry.value for entry in model.metadata_props}

    def decoded(key: str, kind: type) -> Any:
        try:
            value = json.loads(stored.get(_PREFIX + key, "null"))
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, kind) else None

    def sizes(key: str) -> dict[str, int]:
        return {axis: size for axis, size in (decoded(key, dict) or {}).items() if type(size) is int and size > 0}

    labels, steps = decoded("labels", list), decoded("preprocessing", dict)
    known = {f.name for f in fields(Preprocessing)}
    return Metadata(
        framework=stored.get(_PREFIX + "framework"),
        sources=[str(name) for name in decoded("sources", list) or ()],
        weights=stored.get(_PREFIX + "weights", "unknown"),
        method=stored.get(_PREFIX + "method"),
        labels=[str(label) for label in labels] if labels else None,
        preprocessing=Preprocessing(**{k: v for k, v in steps.items() if k in known}) if steps else None,
        mean_image=stored.get(_PREFIX + "mean_image"),
        sizes=sizes("sizes"),
        limits=sizes("limits"),
        states={name: str(output) for name, output in (decoded("states", dict) or {}).items()},
        optimized=[str(step) for step in decoded("optimized", list) or ()],
    )
