"""Telling Keras's files by their content."""

from __future__ import annotations

import re
import zipfile
from contextlib import suppress

from onnxport.graph import StrPath, hdf5, head
from onnxport.plugin import FileKind

ZIP_MAGIC = b"PK\x03\x04"
CONFIG = "config.json"
_SIGNS = (
    rb'"class_name"\s*:\s*"(Sequential|Model|Functional|InputLayer)"',
    rb'"(keras_version|inbound_nodes|batch_input_shape)"\s*:',
    rb'"module"\s*:\s*"keras',
)
_ARCHITECTURE = re.compile(rb'\s*"?\{.*(' + b"|".join(_SIGNS) + b")", re.DOTALL)
_MOST_SEARCHED = 1 << 20
_MEMBERS = (b"metadata.json", b"config.json", b"model.weights.h5")


def kind_of(path: StrPath, start: bytes) -> FileKind | None:
    if start.startswith(hdf5.MAGIC):
        return _kind_of_hdf5(path)
    if start.startswith(ZIP_MAGIC):
        return "model" if start.startswith(_MEMBERS, 30) or _is_repacked(path) else None
    # An editor may have added a byte order mark, or saved the text as UTF-16. Some people dump the text as a string.
    text = start.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"").replace(b"\\", b"")
    is_metadata = b'"date_saved"' in text and b'"config"' not in text
    return "graph" if not is_metadata and _ARCHITECTURE.match(text) else None


def _kind_of_hdf5(path: StrPath) -> FileKind | None:
    """Caffe, Chainer and data sets are in HDF5 too. Keras writes the names that give it away before any weights."""
    start = head(path, _MOST_SEARCHED)
    if b"model_config\0" in start:
        return "model"
    return "weights" if re.search(rb"layer_names0?\0|nb_layers\0|\0vars\0|keras_version\0", start) else None


def _is_repacked(path: StrPath) -> bool:
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return {CONFIG, "model.weights.h5"} <= set(archive.namelist())
    return False
