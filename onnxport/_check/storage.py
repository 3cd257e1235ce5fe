"""Whether each stored tensor's data is all there, and reading it without leaving the model's folder."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import onnx

from onnxport._base.limits import require_size
from onnxport._base.problems import InvalidError, counted, listing
from onnxport._base.specs import show_shape
from onnxport._check.findings import Findings
from onnxport._formats.onnx_file import OnnxFile, outside_problem, stored_size
from onnxport._formats.opening import parts_of
from onnxport._formats.sniff import head
from onnxport._formats.stored import Span, Stored


def check_storage(file: OnnxFile, findings: Findings) -> list[Stored]:
    """Report the tensors that cannot be read, and return the others."""
    whole = []
    external: dict[str, list[tuple[Stored, Span]]] = defaultdict(list)
    own = {id(tensor): tensor for tensor in file.model.graph.initializer if tensor.name in file.embedded}
    for item in _tensors(file.model):
        embedded = file.embedded[item.name].nbytes if id(item.tensor) in own else None
        try:
            span = _span(item.tensor, item.name, embedded)
        except InvalidError as error:
            findings.fault(error.problems[0].code, error.problems[0].message)
            continue
        if span is None:
            whole.append(item)
        elif embedded is None:
            external[span.location].append((item, span))
        elif span.offset + span.length <= file.path.stat().st_size:
            whole.append(replace(item, path=file.path, span=span))
    for location in file.outside:
        findings.fault("external_data_outside", outside_problem(file.path, location).message)
    for location, tensors in external.items():
        if location not in file.outside and (path := _data_file(file.path, location, len(tensors), findings)):
            whole += _within(path, tensors, findings)
    return whole


def _tensors(model: onnx.ModelProto) -> Iterator[Stored]:
    """Every tensor, wherever it is kept. A Constant node's tensor is named after the node's output."""
    names: dict[int, tuple[onnx.TensorProto, str]] = {}  # holding each tensor keeps its id valid
    for part in parts_of(model):
        if isinstance(part, onnx.NodeProto):
            name = part.output[0] if part.op_type == "Constant" and part.output else ""
            tensors = [attribute.t for attribute in part.attribute if attribute.HasField("t")]
            names |= {id(tensor): (tensor, name) for tensor in tensors}
        elif isinstance(part, onnx.TensorProto):
            yield Stored(*names.pop(id(part), (part, part.name)))


def _span(tensor: onnx.TensorProto, name: str, embedded: int | None) -> Span | None:
    """Where the data lies, unless it is in the tensor. Raises if its amount does not fit the shape."""

    def bad(cause: str) -> InvalidError:
        return InvalidError("bad_tensor", f"the tensor {name!r} {cause}. Export the model again.")

    require_size(tensor.dims, f"the tensor {name!r}", stored=True)
    if not tensor.data_type or tensor.data_type not in onnx.TensorProto.DataType.values():
        raise bad(f"has the unknown data type {tensor.data_type}")
    needed = stored_size(tensor)
    shape = f"{show_shape(tensor.dims)} {onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name}"
    if tensor.data_location != tensor.EXTERNAL:
        try:
            onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError):
            raise bad(f"is {shape}, but holds another amount of data") from None
        return None
    entries = {entry.key: entry.value for entry in tensor.external_data}
    numbers = [entries.get("offset", "0"), entries.get("length", str(needed))]
    if not entries.get("location") or not all(n.isascii() and n.isdigit() and len(n) < 20 for n in numbers):
        raise bad("has no valid location, offset or length for its external data")
    length = int(numbers[1]) if embedded is None else embedded
    if length != needed:
        raise bad(f"is {shape}, which takes {needed:,} bytes, but it has {length:,}")
    return Span(entries["location"], int(numbers[0]), length)


def _data_file(model: Path, location: str, tensors: int, findings: Findings) -> Path | None:
    """The real path of a data file in the model's folder, or None after reporting why it cannot be read."""
    what = f"the data file {location!r}, with {counted(tensors, 'tensor')},"
    real = Path(os.path.realpath(model.parent / location))
    if not os.path.isfile(real):
        state = "is not a regular file" if os.path.exists(real) else "is missing"
        findings.fault("external_data_missing", f"{what} {state}. Put it beside the model, under that name.")
    elif not os.access(real, os.R_OK):
        findings.fault("external_data_missing", f"{what} cannot be read. Check its permissions.")
    elif head(real).startswith(b"version https://git-lfs"):
        findings.fault("lfs_pointer", f"{what} is a Git LFS pointer. Run `git lfs pull` to get the data.")
    else:
        if real != model.parent.resolve() / location:
            message = f"{what} is a symbolic link, which onnx.load refuses. Copy the file before you ship the model."
            findings.warn("external_data_symlink", message)
        elif real.stat().st_nlink > 1:
            message = f"{what} has a second hard link, which onnx.load refuses. Replace it with a copy."
            findings.warn("external_data_hard_link", message)
        return real
    return None


def _within(path: Path, tensors: list[tuple[Stored, Span]], findings: Findings) -> list[Stored]:
    size = path.stat().st_size
    if cut := [item.name for item, span in tensors if span.offset + span.length > size]:
        needed = max(span.offset + span.length for _, span in tensors)
        message = (
            f"the data file {tensors[0][1].location!r} is truncated: it has {size:,} of {needed:,} bytes, which cuts"
            f" off {listing(cut, 3)}. Download or save it again."
        )
        findings.fault("external_data_short", message)
    return [replace(item, path=path, span=span) for item, span in tensors if span.offset + span.length <= size]
