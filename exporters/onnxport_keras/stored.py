"""What Keras saves in an HDF5 file."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from onnxport.graph import Array, hdf5, require_nodes
from onnxport.plugin import InvalidError

Named = list[tuple[str, Array]]
_OLD_LAYERS = "_layer_checkpoint_dependencies"


@dataclass
class Stored:
    path: Path
    architecture: str | None = None
    """As JSON, if the file is a whole model."""
    version: str | None = None
    backend: str | None = None
    lists: dict[str, Named] | None = None
    """The weights of each outermost layer, by its name. That is the layout of every file but Keras 3's own."""
    tree: dict[str, Array] = field(default_factory=dict)
    """The weights by paths like `layers/dense_1/vars/0`, in a `.keras` or `.weights.h5` file."""
    moved: dict[str, str] = field(default_factory=dict)
    """Where today's Keras expects each of those arrays, if the file has any of them elsewhere."""

    @property
    def is_from_keras_1(self) -> bool:
        """Keras 1 wrote no version beside weights alone, and no backend at all."""
        return self.lists is not None and (self.version or "1").startswith("1") and self.backend is None

    @property
    def evident_backend(self) -> str | None:
        """TensorFlow's names for weights end in `:0`, and Theano's do not."""
        names = [name for named in (self.lists or {}).values() for name, _ in named]
        if not names or not self.is_from_keras_1:
            return self.backend
        return "tensorflow" if any(name.endswith(":0") for name in names) else "theano"


def read_stored(path: Path, member: BinaryIO | None = None, *, with_arrays: bool = True) -> Stored:
    return hdf5.read(path, lambda contents: _stored(contents, path, with_arrays), member)


def _stored(contents: hdf5.Contents, path: Path, with_arrays: bool) -> Stored:
    root = contents.groups[""].attrs
    texts = {key: _text(root[key]) for key in ("model_config", "keras_version", "backend") if key in root}
    stored = Stored(path, texts.get("model_config"), texts.get("keras_version"), texts.get("backend"))
    if "nb_layers" in root:
        cause = "these weights were saved by Keras 0.x, whose files onnxport does not read."
        advice = "Load them into the model in Keras 1.2, and save that with `model.save`."
        raise InvalidError("too_old", cause, advice=advice, file=path)
    if not with_arrays:
        return stored
    top = "model_weights" if "model_weights" in contents.groups else ""
    if (layers := _names(contents.groups[top].attrs, "layer_names")) is not None:
        stored.lists = _read_lists(contents, top, layers)
    else:
        paths = [key for key in contents.datasets if not key.startswith("optimizer")]
        usual = _usual_paths([*contents.groups, *paths])
        stored.moved = {key: usual[key] for key in paths} if any(usual[key] != key for key in paths) else {}
        stored.tree = {usual[key].replace("/_", "/"): array for key, array in contents.arrays(paths).items()}
    return stored


def _read_lists(contents: hdf5.Contents, top: str, layers: list[str]) -> dict[str, Named]:
    paths: dict[str, list[tuple[str, str]]] = {}
    for layer in layers:
        folder = _joined(top, layer)
        names = _names(contents.groups[folder].attrs, "weight_names") or []
        paths[layer] = [(name, _joined(folder, name)) for name in names]
    require_nodes(sum(map(len, paths.values())), contents.file)
    arrays = contents.arrays(dict.fromkeys(key for named in paths.values() for _, key in named))
    return {layer: [(name, arrays[key]) for name, key in named] for layer, named in paths.items()}


def _joined(folder: str, name: str) -> str:
    """As HDF5 reads a path."""
    return "/".join(part for part in (name if name.startswith("/") else f"{folder}/{name}").split("/") if part)


def _usual_paths(paths: list[str]) -> dict[str, str]:
    """Keras 2 wrote backslashes on Windows. Version 2.13 also had another name for `layers`, and skipped numbers."""
    parts = {path: tuple(re.split(r"[/\\]", path)) for path in paths}
    layers = {own[: end + 2] for own in parts.values() for end, part in enumerate(own[:-1]) if part == _OLD_LAYERS}
    counts: Counter[tuple[str, ...]] = Counter()
    keys = {}
    for layer in sorted(layers, key=lambda own: (len(own[-1]), own[-1])):
        kind = (*layer[:-1], re.sub(r"_\d+$", "", layer[-1]))
        keys[layer] = f"{kind[-1]}_{counts[kind]}" if counts[kind] else kind[-1]
        counts[kind] += 1
    return {
        path: "/".join("layers" if part == _OLD_LAYERS else keys.get(own[: n + 1], part) for n, part in enumerate(own))
        for path, own in parts.items()
    }


def _names(attributes: Any, key: str) -> list[str] | None:
    """A long list is split into `KEY0`, `KEY1` and so on."""
    numbered = itertools.takewhile(attributes.__contains__, (f"{key}{index}" for index in itertools.count()))
    keys = [key] if key in attributes else list(numbered)
    return [_text(name) for part in keys for name in np.ravel(attributes[part])] if keys else None


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if not isinstance(value, str):
        raise ValueError(f"an attribute is {value!r:.40}, where text belongs")
    return value
