"""The learned blobs in a file that Caffe saved as HDF5: /data/LAYER/0, /data/LAYER/1 and so on."""

from __future__ import annotations

import re

import numpy as np

from onnxport.graph import Array, StrPath, hdf5, head

_BLOB = re.compile(r"data/(.+)/([0-9]{1,2})", re.DOTALL)


def is_hdf5(path: StrPath) -> bool:
    return head(path).startswith(hdf5.MAGIC)


def read_hdf5(path: StrPath) -> dict[str, list[Array]]:
    """Caffe saves a shared blob only with its first layer. Elsewhere it is left out, or given here as empty."""
    return hdf5.read(path, _blobs)


def _blobs(contents: hdf5.Contents) -> dict[str, list[Array]]:
    layers: dict[str, list[Array]] = {}
    found = {key: blob for key in contents.datasets if (blob := _BLOB.fullmatch(key))}
    for key, array in contents.arrays(found).items():
        blobs, index = layers.setdefault(found[key][1], []), int(found[key][2])
        blobs += [np.empty(0, np.float32)] * (index + 1 - len(blobs))
        blobs[index] = array.astype(np.float32, copy=False)
    return layers
