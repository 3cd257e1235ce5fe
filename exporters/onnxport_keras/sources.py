"""Finding and opening a model's architecture and weights, in any of Keras's containers."""

from __future__ import annotations

import io
import json
import lzma
import re
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnxport.graph import hdf5, head, listing, require_file, require_shallow_json, require_unpacked
from onnxport.plugin import InvalidError, Job, UsageError
from onnxport_keras.recognition import CONFIG, ZIP_MAGIC, kind_of
from onnxport_keras.stored import Stored, read_stored

_WEIGHTS, _METADATA = "model.weights.h5", "metadata.json"
_MOST_JSON = 2**27


@dataclass
class Source:
    path: Path
    document: dict[str, Any]
    """The architecture."""
    version: str | None
    weights: Stored | None

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys([self.path, *([self.weights.path] if self.weights else [])]))


def find_source(job: Job) -> Source:
    """`--weights` takes the place of those that the model's own file holds."""
    if job.source is None:
        raise UsageError("no_source", "name the model's .h5, .keras or JSON file.")
    source = _open(Path(job.source), with_arrays=job.weights is None)
    if job.weights == "none":
        source.weights = None
    elif job.weights is not None:
        source.weights = _read_weights(Path(job.weights))
    elif source.weights is None and (beside := _weights_beside(source.path)):
        source.weights = _read_weights(beside)
    return source


def _open(path: Path, *, with_arrays: bool) -> Source:
    if (start := head(path)).startswith(ZIP_MAGIC):
        return _open_archive(path)
    require_file(path)
    if not start.startswith(hdf5.MAGIC):
        if path.stat().st_size > _MOST_JSON:
            raise _not_keras(path, "it is neither HDF5 nor a zip archive, and too large for an architecture")
        document, metadata = _parse(path.read_bytes(), path), path.with_name(_METADATA)
        is_unpacked = path.name == CONFIG and b"keras_version" in head(metadata)
        return Source(path, document, _version(_parse(head(metadata), metadata) if is_unpacked else document), None)
    stored = read_stored(path, with_arrays=with_arrays)
    if stored.architecture is None:
        cause = "this file holds no architecture. Keras's `save_weights` writes only the weights."
        advice = (
            "Export the JSON from `model.to_json()`, with this file as --weights. If there is none, load the weights "
            'in the code that builds the model, and call `model.save("model.h5")`.'
        )
        raise UsageError("no_graph", cause, advice=advice, file=path)
    return Source(path, _parse(stored.architecture.encode(errors="replace"), path), stored.version, stored)


def _open_archive(path: Path) -> Source:
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
            if absent := [name for name in (CONFIG, _WEIGHTS) if name not in sizes]:
                raise _not_keras(path, f"the archive has no {listing(absent)}")
            require_unpacked(sum(sizes.values()), path)
            if max(sizes[CONFIG], sizes.get(_METADATA, 0)) > _MOST_JSON:
                raise _not_keras(path, "its JSON is too large for an architecture")
            texts = [archive.read(name) if name in sizes else b"{}" for name in (CONFIG, _METADATA)]
            member = io.BytesIO(archive.read(_WEIGHTS))
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, RuntimeError) as error:
        cause = f"the .keras archive is damaged or cut short ({error})."
        raise InvalidError("corrupt_file", cause, advice="Download or save it again.", file=path) from None
    document, metadata = (_parse(text, path) for text in texts)
    stored = replace(read_stored(path, member), version=_version(metadata))
    return Source(path, document, stored.version, stored)


def _read_weights(path: Path) -> Stored | None:
    if (start := head(path)).startswith(ZIP_MAGIC):
        return _open_archive(path).weights
    require_file(path)
    if not start.startswith(hdf5.MAGIC):
        cause = "--weights takes an HDF5 or .keras file, and this is neither."
        advice = 'For a TensorFlow checkpoint, load it in Keras and call `model.save_weights("model.weights.h5")`.'
        raise InvalidError("not_weights", cause, advice=advice, file=path)
    return read_stored(path)


def _weights_beside(architecture: Path) -> Path | None:
    """The file of weights alone that has the architecture's name, or the only one if it is the only architecture."""
    files = [file for file in sorted(architecture.parent.iterdir()) if file.name != architecture.name]
    kinds = {file: kind_of(file, head(file)) for file in files if file.suffix in (".h5", ".hdf5", ".json")}
    weights = [file for file, kind in kinds.items() if kind == "weights"]
    named = [file for file in weights if re.sub(r"[._-]weights$", "", file.stem) == architecture.stem]
    found = named or (weights if "graph" not in kinds.values() else [])
    return found[0] if len(found) == 1 else None


def _parse(content: bytes, path: Path) -> dict[str, Any]:
    try:
        text = content.decode(json.detect_encoding(content))
        require_shallow_json(text, path)
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise _not_keras(path, f"its JSON is damaged at line {error.lineno}, column {error.colno}") from None
    except ValueError:
        raise _not_keras(path, "it is neither HDF5, a zip archive nor JSON") from None
    if isinstance(document, str):  # from `json.dump(model.to_json(), file)`
        return _parse(document.encode(errors="replace"), path)
    if not isinstance(document, dict):
        raise _not_keras(path, "its JSON is not an object")
    return document


def _version(document: dict[str, Any]) -> str | None:
    return str(document["keras_version"]) if "keras_version" in document else None


def _not_keras(path: Path, why: str) -> InvalidError:
    advice = "Pass a whole file from `model.save` or `model.to_json`."
    return InvalidError("bad_architecture", f"this is not a Keras model: {why}.", advice=advice, file=path)
