"""Recordings: `.npz` files of `in/NAME` and `out/NAME` arrays."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from onnxport._base.limits import require_size, require_unpacked
from onnxport._base.problems import InvalidError, OnnxportError, StrPath, UsageError, listing
from onnxport._base.specs import Array, Arrays, TensorSpec, concrete, example_sizes, show_shape
from onnxport._formats.sniff import require_file

POSITION = "#"
"""Starts the name of an array that was given by position, like `#0`."""


@dataclass(frozen=True)
class Recording:
    inputs: Arrays
    outputs: Arrays


def read_arrays(path: StrPath) -> Arrays:
    """Every array of a `.npz` file, or the one in a `.npy` file under the name "". Nothing is unpickled."""
    file = require_file(path, allow_archive=True)
    try:
        with open(file, "rb") as stream:
            if stream.read(6) == np.lib.format.MAGIC_PREFIX:
                return {"": _read_array(stream, file.stat().st_size, "the array", path)}
            with zipfile.ZipFile(stream) as archive:
                require_unpacked(sum(member.file_size for member in archive.infolist()), path)
                arrays = {}
                for member in archive.infolist():
                    name = member.filename.removesuffix(".npy")
                    with archive.open(member) as part:
                        arrays[name] = _read_array(part, member.file_size, f"the array {name!r}", path)
                return arrays
    except OnnxportError:
        raise
    except Exception as error:  # zipfile, its decompressors and numpy's header parser share no error class
        message = f"cannot be read as NumPy arrays ({error}). Save plain numeric arrays with numpy.savez."
        raise InvalidError("bad_recording", message, file=path) from None


def _read_array(stream: IO[bytes], size: int, what: str, path: StrPath) -> Array:
    """numpy allocates whatever the header declares, so the header is checked first."""
    stream.seek(0)
    old = np.lib.format.read_magic(stream) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
    if dtype.kind not in "biuf":
        raise ValueError(f"{what} holds {dtype}, not numbers")
    require_size(shape, what, path)
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"{what} is truncated")
    stream.seek(0)
    array = np.lib.format.read_array(stream, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)


def read_recording(path: StrPath) -> Recording:
    """Where no name has a prefix, all the arrays are inputs."""
    arrays = read_arrays(path)
    inputs = {name[3:]: array for name, array in arrays.items() if name.startswith("in/")}
    outputs = {name[4:]: array for name, array in arrays.items() if name.startswith("out/")}
    return Recording(inputs, outputs) if inputs or outputs else Recording(arrays, {})


def write_recording(stream: IO[bytes], recording: Recording) -> None:
    arrays = {f"in/{name}": array for name, array in recording.inputs.items()}
    arrays |= {f"out/{name}": array for name, array in recording.outputs.items()}
    np.savez(stream, allow_pickle=False, **arrays)


def by_name(arrays: Mapping[str, Array], names: Sequence[str]) -> Arrays:
    """The arrays that go by these names. A lone array needs no matching name, and nameless ones go in order."""
    is_nameless = all(name.startswith((POSITION, "arr_")) and name not in names for name in arrays)
    if len(arrays) == len(names) and (len(names) == 1 or is_nameless):
        return dict(zip(names, arrays.values(), strict=True))
    return {name: arrays[name] for name in names if name in arrays}


def with_zeros(feed: Arrays, specs: Sequence[TensorSpec]) -> Arrays:
    """The feed, with zeros of a fitting shape for each input that it lacks."""
    pairs = (zip(spec.shape or (), feed[spec.name].shape, strict=False) for spec in specs if spec.name in feed)
    sizes = example_sizes(specs, {dim: size for pair in pairs for dim, size in pair if isinstance(dim, str)})
    return feed | {str(s.name): np.zeros(concrete(s, sizes), s.dtype) for s in specs if s.name not in feed}


def feed_from(
    arrays: Mapping[str, Array], specs: Sequence[TensorSpec], file: StrPath, states: Collection[str] = ()
) -> Arrays:
    """A model's feed from recorded inputs, which must fit its shapes. They are cast to its types.

    The `states` may be left out, and are then zeros, as at the model's first call.
    """
    given = [spec for spec in specs if spec.name not in states or spec.name in arrays]
    found = by_name(arrays, [str(spec.name) for spec in given])
    feed = {}
    for spec in given:
        name = str(spec.name)
        if name not in found:
            message = f"has no array for the input {name!r}, only for {listing(arrays) or 'none'}. Add 'in/{name}'."
            raise UsageError("data_does_not_fit", message, file=file)
        array = found[name]
        if spec.shape is not None and (
            len(spec.shape) != array.ndim
            or any(isinstance(dim, int) and dim != size for dim, size in zip(spec.shape, array.shape, strict=True))
        ):
            message = (
                f"the array for {name!r} is {show_shape(array.shape)}, but the model takes {show_shape(spec.shape)}."
                " Pass data of that shape, or export with an --input that fits."
            )
            raise UsageError("data_does_not_fit", message, file=file)
        feed[name] = array.astype(spec.dtype or array.dtype, order="C", copy=False)
        if feed[name].dtype.kind in "biu" and not np.array_equal(feed[name], array):
            message = f"the array for {name!r} has values that are not {spec.dtype}. Save it as {spec.dtype}."
            raise UsageError("data_does_not_fit", message, file=file)
    return with_zeros(feed, specs) if states else feed
