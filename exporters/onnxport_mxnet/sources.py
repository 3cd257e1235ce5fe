"""Finding a model's symbol file, its weights and its input shapes, on disk or in an archive."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onnxport.graph import MAX_RANK, head, listing, map_file, require_file
from onnxport.plugin import InvalidError, Job, UsageError, unused_option
from onnxport_mxnet.archive import SHAPES_SUFFIX, read_archive
from onnxport_mxnet.recognition import is_archive, is_params, is_symbol

HOW_TO_EXPORT = (
    "In MXNet, build the network, load the weights, call `net.hybridize()`, run it once, and call "
    '`net.export("model")`. Then pass model-symbol.json, with model-0000.params beside it.'
)


@dataclass(frozen=True)
class File:
    """A file on disk, or a member of an archive, whose `path` is then the archive's followed by its own."""

    path: Path
    unpacked: memoryview | None = None
    archive: Path | None = None

    @property
    def start(self) -> bytes:
        return head(self.path) if self.unpacked is None else bytes(self.unpacked[:4096])

    def read(self) -> memoryview:
        if self.unpacked is not None:
            return self.unpacked
        if is_params(self.start, ".params") and not is_params(self.start):  # `map_file` refuses a zip archive
            return memoryview(self.path.read_bytes())
        return map_file(self.path)


@dataclass(frozen=True)
class Source:
    symbol: File
    params: File | None
    shapes: dict[str, tuple[int, ...]]
    """The input shapes that SageMaker stored."""
    files: list[Path]
    """What was read from disk."""


def find_source(job: Job) -> Source:
    if job.source is None:
        raise UsageError("no_source", "no model was given. Name its symbol file, such as model-symbol.json.")
    path = require_file(job.source, allow_archive=True)
    given = File(path)
    params = None
    if is_archive(given.start):
        members = read_archive(path).items()
        nearby = [File(path.joinpath(*name.parts[name.is_absolute() :]), content, path) for name, content in members]
        symbol = _only_symbol(nearby, path)
    else:
        nearby = [File(other) for other in sorted(path.parent.glob("[!.]*"))]
        symbol = given
        if is_params(given.start, path.name):
            symbols = [file for file in nearby if file.path.suffix == ".json"]
            params, symbol = given, _only_symbol([file for file in symbols if _belong(file, given)] or symbols, path)
    if job.weights is None:
        params = params or _only_params(nearby, symbol)
    else:
        named = None if job.weights == "none" else _named_params(job.weights, nearby)
        if params and named and named.path.resolve() != params.path.resolve():
            raise unused_option("--weights", f"{path} is a weight file already", f"Pass {symbol.path} as the source.")
        params = named
    shapes = next((file for file in nearby if _are_shapes_of(file, symbol, nearby)), None)
    on_disk = [file.path for file in (symbol, params, shapes) if file and file.unpacked is None]
    files = on_disk if path in on_disk else [path, *on_disk]
    return Source(symbol, params, _read_shapes(shapes, job) if shapes else {}, files)


def _prefix(symbol: File) -> str:
    return symbol.path.stem.removesuffix("-symbol")


def _belong(symbol: File, params: File) -> bool:
    """MXNet saves a checkpoint as PREFIX-symbol.json and PREFIX-EPOCH.params."""
    return re.fullmatch(rf"{re.escape(_prefix(symbol))}(-\d+)?", params.path.stem) is not None


def _only_symbol(files: Sequence[File], source: Path) -> File:
    symbols = [file for file in files if is_symbol(file.start)]
    if len(symbols) > 1:
        cause = f"there are several symbol files: {listing(file.path.name for file in symbols)}."
        raise UsageError("ambiguous_source", cause, advice="Pass one of them, unpacked, as the source.", file=source)
    if not symbols and not any(is_params(file.start) for file in (File(source), *files)):
        raise InvalidError("no_model", "it holds no MXNet model.", advice="Pass the symbol file.", file=source)
    if not symbols:
        cause = "there are weights but no graph, as when Gluon's `save_parameters` wrote them."
        raise UsageError("no_graph", cause, advice=HOW_TO_EXPORT, file=source)
    return symbols[0]


def _only_params(files: Sequence[File], symbol: File) -> File | None:
    """A mean image is saved in the same format as weights, so the usual names are preferred."""
    found = [file for file in files if file.path.suffix == ".params" and is_params(file.start, file.path.name)]
    found = found or [file for file in files if is_params(file.start)]
    found = [file for file in found if _belong(symbol, file)] or found
    if len(found) > 1:
        cause = f"there are several weight files: {listing(file.path.name for file in found)}."
        raise UsageError("ambiguous_weights", cause, advice="Choose one with --weights.", file=symbol.path)
    # A file with the right name and the wrong content is opened all the same, so that its fault is reported.
    found = found or [file for file in files if file.path.suffix == ".params" and _belong(symbol, file)]
    return found[0] if found else None


def _named_params(name: str, nearby: Sequence[File]) -> File:
    members = [file for file in nearby if file.unpacked is not None and file.path.as_posix().endswith(f"/{name}")]
    return members[0] if members and not os.path.exists(name) else File(Path(name))


def _are_shapes_of(file: File, symbol: File, nearby: Sequence[File]) -> bool:
    """SageMaker's own algorithms write model-shapes.json whatever the symbol file is called."""
    if file.path.name == _prefix(symbol) + SHAPES_SUFFIX:
        return True
    return file.path.name == "model" + SHAPES_SUFFIX and all(other.path.name != "model-symbol.json" for other in nearby)


def _read_shapes(file: File, job: Job) -> dict[str, tuple[int, ...]]:
    try:
        shapes = {str(entry["name"]): tuple(entry["shape"]) for entry in json.loads(bytes(file.read()))}
        if all(len(s) <= MAX_RANK and all(type(n) is int and 0 < n < 2**31 for n in s) for s in shapes.values()):
            return shapes
    except (ValueError, TypeError, KeyError, RecursionError, InvalidError):
        pass
    job.warn("shapes_ignored", f"{file.path.name} is not a list of names and shapes, so it was ignored.")
    return {}
