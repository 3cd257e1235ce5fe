"""Making up a model's inputs. Every command and exporter gets its random inputs here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from onnxport._base.problems import UsageError
from onnxport._base.specs import DTYPES, Array, Arrays, TensorSpec, example_sizes
from onnxport._formats.onnx_file import spec_of
from onnxport._inputs.roles import Role, Shapes, valid_values
from onnxport._inputs.sizes import shapes_at
from onnxport._inputs.values import Kind, by_rows

_WORDS = ("monday", "Tuesday", "a", "the cat")


@dataclass(frozen=True)
class Style:
    """The values of the inputs whose role does not decide them."""

    kinds: Sequence[Kind] = ("normal",)
    """The rows of each input take these in turn."""
    positive_floats: bool = False
    small_integers: bool = False
    """Whether integers are only 0 and 1, which suit any table and any mask, whatever the kind."""
    integer: int | None = None
    """If given, the value of every integer."""
    words: Sequence[str] = ()
    """For strings, beside a few common ones."""


NORMAL = Style()


def made_up_feed(
    specs: Sequence[TensorSpec],
    sizes: Mapping[str, int],
    rng: np.random.Generator,
    style: Style = NORMAL,
    roles: Mapping[str, Role] | None = None,
) -> Arrays:
    """An array for each input. `sizes` has the size of each dynamic axis."""
    shapes = shapes_at(specs, sizes)
    return {str(spec.name): _array(spec, shapes, rng, style, (roles or {}).get(str(spec.name))) for spec in specs}


def _array(spec: TensorSpec, shapes: Shapes, rng: np.random.Generator, style: Style, role: Role | None) -> Array:
    name, dtype = str(spec.name), np.dtype(spec.dtype or "float32")
    if role and role.kind == "index" and dtype.kind in "iu":
        role = replace(role, limit=min(role.limit or 2, np.iinfo(dtype).max))
    if role and (valid := valid_values(name, role, shapes, rng)) is not None:
        return np.asarray(valid, dtype, order="C")
    if dtype.kind != "f" and style.integer is not None:
        return np.full(shapes[name], style.integer, dtype)
    is_image = role is not None and role.kind == "image"
    array = by_rows(shapes[name], dtype, style.kinds, rng, is_image=is_image, small_integers=style.small_integers)
    return np.asarray(np.abs(array) + dtype.type(0.05)) if style.positive_floats and dtype.kind == "f" else array


def made_up_value(
    name: str, kind: onnx.TypeProto, sizes: Mapping[str, int], rng: np.random.Generator, style: Style = NORMAL
) -> Any:
    """One input of any ONNX type: strings, sequences, maps and optional values too."""
    match kind.WhichOneof("value"):
        case "optional_type":
            return made_up_value(name, kind.optional_type.elem_type, sizes, rng, style)
        case "sequence_type":
            return [made_up_value(name, kind.sequence_type.elem_type, sizes, rng, style) for _ in range(3)]
        case "map_type":
            return {"a" if kind.map_type.key_type == onnx.TensorProto.STRING else 1: 1.0}
    spec = spec_of(onnx.ValueInfoProto(name=name, type=kind))
    spec = replace(spec, shape=(2,) if spec.shape is None else spec.shape)
    sizes = example_sizes([spec], sizes)
    if spec.dtype == "object":
        shape = shapes_at([spec], sizes)[name]
        words = np.array([*_WORDS, *style.words], object)
        return words[rng.integers(len(words), size=shape or 1)].reshape(shape)
    if spec.dtype not in DTYPES:
        cause = f"NumPy cannot supply the {spec.dtype or 'sparse or untyped'} input {name!r}."
        raise UsageError("unsupported_input", cause, advice="Give the model inputs of plain numbers.")
    return made_up_feed([spec], sizes, rng, style)[name]
