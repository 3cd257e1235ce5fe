"""The learned blobs in a file that Caffe saved as HDF5: /data/LAYER/0, /data/LAYER/1 and so on."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from onnxport.graph import Array, StrPath, head, require_nesting, require_nodes, require_size
from onnxport.plugin import InvalidError, UnavailableError

_MOST_BLOBS = 64


def is_hdf5(path: StrPath) -> bool:
    return head(path).startswith(b"\x89HDF")


def read_hdf5(path: StrPath) -> dict[str, list[Array]]:
    """Caffe saves a shared blob only with its first layer. Elsewhere it is left out, or given here as empty."""
    try:
        import h5py
    except ImportError:
        cause, advice = "these weights are in HDF5, which needs h5py.", 'Run: pip install "onnxport[hdf5]"'
        raise UnavailableError("missing_dependency", cause, advice=advice, file=path) from None
    layers: dict[str, list[Array]] = {}
    try:
        with h5py.File(path, "r") as file:
            found = {
                ("/".join(name), int(index)): dataset
                for (top, *name, index), dataset in _datasets(h5py, file, [], {file.id}, path)
                if top == "data" and name and index.isdecimal() and int(index) < _MOST_BLOBS
            }
            _require_modest(found.values(), path)
            for (name, index), dataset in found.items():
                blobs = layers.setdefault(name, [])
                blobs += [np.empty(0, np.float32)] * (index + 1 - len(blobs))
                blobs[index] = _numbers(dataset)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        cause = f"the file is damaged, or is not Caffe's HDF5: {error}."
        raise InvalidError("corrupt_file", cause, advice="Download or save it again.", file=path) from None
    return layers


def _datasets(
    h5py: Any, group: Any, names: list[str], seen: set[object], path: StrPath
) -> Iterator[tuple[list[str], Any]]:
    """A slash in a layer's name makes nested groups. Links, which may lead to other files, are not followed."""
    require_nesting(len(names), path)
    require_nodes(len(seen) + len(group), path)
    for name in group:
        item = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
        if isinstance(item, h5py.Group) and item.id not in seen:
            seen.add(item.id)
            yield from _datasets(h5py, item, [*names, name], seen, path)
        elif isinstance(item, h5py.Dataset) and names:
            yield [*names, name], item


def _require_modest(datasets: Iterable[Any], path: StrPath) -> None:
    """Blobs that are compressed, left unwritten or linked twice hold more numbers than the file has bytes."""
    elements = pieces = 0
    for dataset in datasets:
        size, piece = require_size(dataset.shape, "a blob", path, stored=True), dataset.chunks or dataset.shape
        elements += max(size, math.prod(piece))
        pieces += math.prod(-(-length // max(step, 1)) for length, step in zip(dataset.shape, piece, strict=True))
    require_size([max(elements - os.path.getsize(path), 0)], "the blobs, beyond what the file stores,", path)
    require_nodes(pieces, path)  # HDF5 takes time and memory for each chunk, however small


def _numbers(dataset: Any) -> Array:
    if dataset.external or dataset.is_virtual or dataset.dtype.kind != "f":
        raise ValueError(f"{dataset.name} is not an array of floats within the file")
    values = np.asarray(dataset[()], np.float32)
    values.flags.writeable = False
    return values
