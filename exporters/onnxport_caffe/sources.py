"""Telling Caffe's files apart, and finding the weights that go with a prototxt."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal

from onnxport.graph import Array, StrPath, head, listing, require_file, shell_words, textproto
from onnxport.plugin import FileKind, InvalidError, Job, UsageError
from onnxport_caffe.caffemodel import holds_graph, is_caffemodel, read_blobs
from onnxport_caffe.hdf5 import is_hdf5, read_hdf5

UNTRAINED = "none"

_SUFFIXES = (".caffemodel", ".caffemodel.h5")
_DEPLOY = re.compile(r"[._-]deploy$|^deploy[._-]", re.IGNORECASE)
_STRINGS_AND_COMMENTS = re.compile(r"\"[^\"\n]*\"|'[^'\n]*'|#[^\n]*")
_FIRST_FIELD = re.compile(r"\s*+\w++\s*+[:{<]")
_NET_FIELD = re.compile(r"(?<![\w.])(?:(?:layers?|input_shape)\s*+(?::\s*+\[?\s*+)?[{<]|input_dim\s*+:\s*+[\[0-9])")
_STARTS_AS_TEXT = re.compile(rb"[\s\xef\xbb\xbf\xfe\xff]*+(?:#|\w++\s*+[:{<])")
_NET_SIGN = re.compile(rb"layers?[\s:\[]*+[{<]|input_(?:dim|shape)")
_ONLY_COMMENTS = re.compile(rb"[\xef\xbb\xbf\xfe\xff]*+(?:\s*+(?:#|name\b)[^\n]*+)++\s*+")
_FIRST_TAGS = (b"\x0a", b"\x12", b"\x1a", b"\xa2\x06")
"""Of a .caffemodel: its name, an old layer, an input or a layer."""
_SOLVER_FIELD = re.compile(r"\b(?:base_lr|lr_policy)\s*+:")


def kind_of(path: StrPath | None) -> Literal["prototxt", "solver", "caffemodel"] | None:
    start = head(path, 1 << 16)
    if path is None or not start:
        return None
    text = _STRINGS_AND_COMMENTS.sub("", textproto.decode(start))
    if _FIRST_FIELD.match(text) and "\0" not in text:
        if _SOLVER_FIELD.search(text):
            return "solver"
        if _NET_FIELD.search(text):
            return "prototxt"
    return "caffemodel" if is_caffemodel(path) else None


def identify(path: str, start: bytes) -> FileKind | None:
    """A file with the name of weights counts whatever it holds, so that a damaged one is reported."""
    if path.endswith(_SUFFIXES):
        return "weights"
    text = start.replace(b"\0", b"")
    may_be_text = _STARTS_AS_TEXT.match(text) and (_NET_SIGN.search(text) or _ONLY_COMMENTS.fullmatch(text))
    kind = kind_of(path) if may_be_text or (start.startswith(_FIRST_TAGS) and text != start) else None
    return "graph" if kind == "prototxt" else "weights" if kind == "caffemodel" else None


def find_source(job: Job) -> Path:
    """The file that holds the graph: a prototxt, or a .caffemodel by itself."""
    if job.source is None or job.predict or job.init:
        raise UsageError("no_source", "name a Caffe model as its prototxt, with --weights X.caffemodel.")
    path = require_file(job.source)
    kind = kind_of(path)
    if kind == "solver":
        message = "this is a solver, which holds the training settings. Pass the prototxt that its `net` field names."
        raise UsageError("not_a_prototxt", message, file=path)
    if kind in ("prototxt", None) and "\0" not in textproto.decode(head(path)):
        return path
    beside = [job.weights] if job.weights else sorted(path.parent.glob("*.prototxt"))
    nets = [str(other) for other in beside if kind_of(other) == "prototxt"]
    command = shell_words([nets[0] if len(nets) == 1 else "deploy.prototxt", "--weights", str(path)])
    if kind != "caffemodel" or (job.weights and nets) or not holds_graph(path):
        what = "a .caffemodel, which holds the weights" if kind else "a binary file, not a prototxt"
        raise UsageError("not_a_prototxt", f"this is {what}. Pass the network's prototxt first: {command}", file=path)
    message = "the graph was read from the .caffemodel, which often holds the network as it was trained."
    job.warn("graph_from_weights", f"{message} If you have the deploy prototxt, pass: {command}")
    return path


def caffemodels_beside(prototxt: Path) -> list[Path]:
    """Hidden files are left out: macOS puts a `._NAME` beside each file in an archive."""
    found = (path for suffix in _SUFFIXES for path in prototxt.parent.glob(f"[!.]*{suffix}"))
    return sorted(path for path in found if path.is_file())


def find_caffemodel(job: Job, source: Path) -> Path | None:
    if job.weights is None and kind_of(source) == "caffemodel":
        return source
    found = caffemodels_beside(source) if job.weights is None else [Path(job.weights)]
    if len(found) > 1:
        stems = (source.stem, _DEPLOY.sub("", source.stem))
        found = [path for stem in stems for suffix in _SUFFIXES for path in found if path.name == stem + suffix][:1]
    if job.weights == UNTRAINED or not found:
        return None
    if kind_of(found[0]) in ("prototxt", "solver"):
        message = "this is a prototxt, which holds no weights. Pass the .caffemodel in --weights."
        raise InvalidError("not_a_caffemodel", message, file=found[0])
    return found[0]


def read_weights(path: Path) -> dict[str, list[Array]]:
    return read_hdf5(path) if is_hdf5(path) else read_blobs(path)


def weights_not_named(prototxt: Path) -> UsageError:
    beside = [path.name for path in caffemodels_beside(prototxt)]
    found = f"several lie beside it ({listing(beside)})" if beside else "none lies beside it"
    message = (
        f"the network needs a .caffemodel, and {found}. Pass --weights FILE, or --weights none for untrained ones."
    )
    return UsageError("no_weights", message, file=prototxt)
