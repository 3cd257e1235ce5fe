"""Opening a file that should be ONNX, and saying what it is if it is not."""

from __future__ import annotations

import os
from collections.abc import Iterator

import onnx
from google.protobuf.message import Message

from onnxport._base.job import Job
from onnxport._base.problems import InvalidError, StrPath
from onnxport._base.registry import recognising
from onnxport._base.shell import shell_words
from onnxport._formats.onnx_file import OnnxFile, graphs, read_onnx
from onnxport._formats.onnx_limits import require_declared_sizes, require_small_fills
from onnxport._formats.sniff import head, looks_like_onnx

_ELSEWHERE = "which onnxport does not convert. Export it to ONNX with its own tools."
_WEIGHTS_ONLY = "weights with no graph. Pass it to `onnxport export` as --weights, with the model that it belongs to."
_OTHER_FORMATS = (
    (4, b"TFL3", f"a TensorFlow Lite model, {_ELSEWHERE}"),
    (0, b"GGUF", f"a GGUF model, {_ELSEWHERE}"),
    (0, b"\x89HDF\r\n", "an HDF5 file, such as Keras or Chainer saves. Export the model to ONNX first."),
    (4, b"ORTM", "in ONNX Runtime's own .ort format. Pass the .onnx file that it was made from."),
    (8, b'{"', f"a safetensors file: {_WEIGHTS_ONLY}"),
    (0, b"\x93NUMPY", "a NumPy array. Pass the model file."),
)
_FREE_TEXT = ("doc_string", "metadata_props", "producer_name", "producer_version")


def open_model(path: StrPath, *, allow_outside: bool = False, will_run: bool = True) -> OnnxFile:
    """Like `read_onnx`, with the limits on elements too. If the file is in another format, the error names that."""
    name = os.fspath(path)
    try:
        file = read_onnx(name, allow_outside=allow_outside)
    except InvalidError as error:
        raise _something_else(name, error) or error from None
    if not file.model.HasField("graph") or (not file.model.ir_version and not file.model.graph.output):
        message = "the file has no ONNX graph: it is truncated, or is not an ONNX model. Download or save it again."
        empty = InvalidError("no_graph", message, file=name)
        raise _something_else(name, empty) or empty
    _require_text(file)
    for graph in graphs(file.model.graph):
        require_declared_sizes(graph, name)
        if will_run:
            require_small_fills(graph, name)
    return file


def _something_else(path: str, error: InvalidError) -> InvalidError | None:
    if not os.path.exists(path) or error.problems[0].code in ("external_data_outside", "limit_exceeded"):
        return None
    if frameworks := recognising(Job(source=path)):
        command = shell_words(["onnxport", "export", "--from", frameworks[0], path])
        message = f"this is a {frameworks[0]} model, not ONNX. Convert it with: {command}"
        return InvalidError("other_framework", message, file=path)
    if looks_like_onnx(path) or error.problems[0].code not in ("corrupt_file", "truncated_file", "no_graph"):
        return None
    start = head(path)
    what = next((what for offset, mark, what in _OTHER_FORMATS if start.startswith(mark, offset)), None)
    if what is None and start.decode("ascii", "replace").translate({9: 32, 10: 32, 13: 32}).isprintable():
        what = "text, not a binary ONNX model. Open it to see what it says, and pass the model file."
    if what is None and not start.strip(b"\0"):
        what = "only zeros at the start, as an unfinished download leaves it. Download or save it again."
    return InvalidError("not_onnx", f"this is {what}", file=path) if what else None


def _require_text(file: OnnxFile) -> None:
    """Protobuf gives bytes for a name that is not UTF-8, which nothing downstream expects."""
    for part in parts_of(file.model):
        for field, value in part.ListFields():
            if field.type == field.TYPE_STRING and field.name not in _FREE_TEXT:
                texts = [value] if isinstance(value, str | bytes) else value
                if bad := next((text for text in texts if isinstance(text, bytes)), None):
                    message = f"the file is damaged: the name {bad[:40]!r} is not text. Download or save it again."
                    raise InvalidError("corrupt_file", message, file=file.path)


def parts_of(model: onnx.ModelProto) -> Iterator[Message]:
    """Every message in the model, however deep."""
    pending: list[Message] = [model]
    while pending:
        part = pending.pop()
        yield part
        for field, value in reversed(part.ListFields()):
            if field.type == field.TYPE_MESSAGE and field.name not in _FREE_TEXT:
                pending.extend([value] if isinstance(value, Message) else reversed(value))
