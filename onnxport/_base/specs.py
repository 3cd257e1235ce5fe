"""Descriptions of tensors, and the `--input`, `--dim` and `--arg` spellings."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from onnxport._base.dims import Dim, axes_in, formula_of, parse_formula, size_of, with_sizes
from onnxport._base.limits import require_size
from onnxport._base.problems import UsageError, did_you_mean, listing, unused_option

Array = NDArray[Any]
Arrays = dict[str, Array]

BATCH = "batch"
USUAL_SIDES = (224, 227, 299, 112, 128, 96, 64, 32, 28, 48, 256, 160, 192, 320, 300, 384, 416, 512, 24, 16, 12, 8)
"""Of the square images that networks are trained on, the commonest first."""
DTYPES = (
    *("float32", "float64", "float16", "bool"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
_WORDS = {"true": True, "false": False, "null": None}
"""As JSON, YAML and TOML spell them. As text, "false" would count as true."""
_DTYPE_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A part that is unknown, or that `--input` left out, is None."""

    name: str | None
    shape: tuple[Dim, ...] | None
    dtype: str | None = None

    def __str__(self) -> str:
        shape = "shape unknown" if self.shape is None else show_shape(self.shape)
        return " ".join(filter(None, (self.name, shape, self.dtype)))


def show_shape(shape: Iterable[Dim]) -> str:
    return f"[{', '.join('?' if str(dim).startswith('?') else str(dim) for dim in shape)}]"


def parse_input(text: str) -> TensorSpec:
    """Read `[NAME=]DIMS[:DTYPE]`."""

    def wrong(cause: str) -> UsageError:
        return UsageError("bad_input", f"--input {text}: {cause} Write it like data=batch,3,224,224:float32.")

    name, named, rest = text.rpartition("=")
    dims, typed, dtype = rest.partition(":")
    dtype = _DTYPE_ALIASES.get(dtype.strip().lower(), dtype.strip().lower())
    if named and not name.strip():
        raise wrong("the name is empty.")
    if typed and dtype not in DTYPES:
        raise wrong(f"{dtype!r} is not a data type.{did_you_mean(dtype, DTYPES)}")
    dims = dims.strip()
    if dims in ("()", "[]"):
        return TensorSpec(name.strip() or None, (), dtype or None)
    dims = dims.strip("()[]").rstrip(", ")
    # An x parts sizes only where a digit is beside it, so that words such as "max" survive.
    words = dims.split(",") if "," in dims else re.split(r"(?<=[0-9])[xX\u00d7]|[xX\u00d7](?=[0-9])", dims)
    shape: list[Dim] = []
    for word in map(str.strip, words):
        if re.fullmatch(r"[0-9]{1,18}", word) and int(word):
            shape.append(int(word))
        elif parse_formula(word.replace(" ", "")) and not re.search(r"\w \w", word):
            shape.append(word.replace(" ", ""))
        else:
            raise wrong(f"{word!r} is neither a positive size nor a dynamic axis, such as width, 14*rows or width/2.")
    require_size([dim if isinstance(dim, int) else 1 for dim in shape], f"--input {text}", stored=True)
    return TensorSpec(name.strip() or None, tuple(shape), dtype or None)


def spell_input(spec: TensorSpec) -> str:
    """The inverse of `parse_input`."""
    dims = ",".join(map(str, spec.shape or ())) or "()"
    return (f"{spec.name}=" if spec.name else "") + dims + (f":{spec.dtype}" if spec.dtype else "")


def parse_dims(texts: Iterable[str]) -> dict[str, int]:
    """Read each `NAME=N`."""
    sizes = {}
    for text in texts:
        name, _, size = (part.strip() for part in text.partition("="))
        if not name or not re.fullmatch(r"[0-9]{1,18}", size) or not int(size):
            raise UsageError("bad_dim", f"--dim {text}: write an axis and a positive size, like --dim batch=4.")
        sizes[name] = int(size)
    return sizes


def parse_args(texts: Iterable[str], flag: str = "--arg") -> dict[str, object]:
    """Read each `KEY=VALUE`, where the value is a Python literal or else a string."""
    arguments: dict[str, object] = {}
    for text in texts:
        key, assigned, value = text.partition("=")
        if not assigned or not re.fullmatch(r"[^\W\d]\w*(\.\w+)*", key.strip()):
            raise UsageError("bad_arg", f"{flag} {text}: write a keyword and a value, like {flag} num_classes=10.")
        try:
            arguments[key.strip()] = ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, OverflowError):
            arguments[key.strip()] = _WORDS.get(value.strip().lower(), value)
    return arguments


def match_inputs(given: Iterable[TensorSpec], names: Iterable[str]) -> dict[str, TensorSpec]:
    """Assign the user's `--input`s to the model's inputs: by name, and the nameless ones in order."""
    specs, known = list(given), list(names)
    matched = {}
    for spec in specs:
        if spec.name is not None:
            if spec.name not in known:
                raise UsageError(
                    "unknown_input",
                    f"--input names {spec.name!r}, but the model's inputs are: {', '.join(known) or 'none'}."
                    + did_you_mean(spec.name, known),
                )
            matched[spec.name] = spec
    free = [name for name in known if name not in matched]
    nameless = [spec for spec in specs if spec.name is None]
    if len(nameless) > len(free):
        raise UsageError("unknown_input", f"too many --input options: the model's inputs are {', '.join(known)}.")
    matched |= {name: TensorSpec(name, s.shape, s.dtype) for name, s in zip(free, nameless, strict=False)}
    return {name: matched[name] for name in known if name in matched}


def dynamic_axes(specs: Iterable[TensorSpec]) -> list[str]:
    return list(dict.fromkeys(axis for spec in specs for dim in spec.shape or () for axis in axes_in(dim)))


def divisor_of(axis: str, specs: Iterable[TensorSpec]) -> int:
    """What the axis must be a multiple of, for its parts to be whole."""
    terms = (term for spec in specs for dim in spec.shape or () for term in formula_of(dim).terms)
    return math.lcm(*(term.parts for term in terms if term.axis == axis))


def scale_of(axis: str, specs: Iterable[TensorSpec]) -> int:
    """How many elements one unit of the axis stands for. In `14*rows` that is 14."""
    terms = (term for spec in specs for dim in spec.shape or () for term in formula_of(dim).terms)
    return max((term.times for term in terms if term.axis == axis), default=1)


def unused_dim(name: str, axes: Sequence[str]) -> UsageError:
    advice = did_you_mean(name, axes).strip() or f"The dynamic axes are: {listing(axes) or 'none'}."
    return unused_option(f"--dim {name}", "the model has no such dynamic axis", advice)


def example_sizes(specs: Iterable[TensorSpec], chosen: Mapping[str, int]) -> dict[str, int]:
    """A size for every dynamic axis. None is 1 by default, since tracing and broadcasting treat 1 specially."""
    specs, sizes = list(specs), dict(chosen)
    for spec in specs:
        shape = spec.shape or ()
        for position, axis in ((position, axis) for position, dim in enumerate(shape) for axis in axes_in(dim)):
            if axis not in sizes:
                spatial = len(shape) >= 4 and position >= 1 and axis != "sequence"
                usual = 2 if position == 0 or axis == BATCH else 64 if spatial else 8
                sizes[axis] = max(usual // scale_of(axis, specs), min(usual, 4) * divisor_of(axis, specs))
            sizes[axis] += -sizes[axis] % divisor_of(axis, specs)
    return sizes


def with_axes_fixed(spec: TensorSpec, sizes: Mapping[str, int]) -> TensorSpec:
    return replace(spec, shape=tuple(with_sizes(dim, sizes) for dim in spec.shape or ()))


def concrete(spec: TensorSpec, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(size_of(dim, sizes) for dim in spec.shape or ())
