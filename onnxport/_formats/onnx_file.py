"""Reading an ONNX file without loading its weights."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnxport._base import open_files
from onnxport._base.dims import Dim
from onnxport._base.problems import InvalidError, Problem, StrPath, UsageError
from onnxport._base.specs import Array, TensorSpec
from onnxport._formats import wire
from onnxport._formats.onnx_limits import require_few_nodes, require_parsable
from onnxport._formats.sniff import map_file

GRAPH, INITIALIZER, RAW_DATA = 7, 5, 9  # field numbers in ModelProto, GraphProto and TensorProto
LARGE = 1024
"""Bytes from which a tensor stays on disk. Shape inference needs the values of small ones."""
_PACKED_BITS = {"INT2": 2, "INT4": 4, "FLOAT4": 4, "FLOAT6": 6}


@dataclass
class OnnxFile:
    path: Path
    model: onnx.ModelProto
    """The model, whose large initializers have become external-data references into the file itself."""
    embedded: Mapping[str, memoryview]
    """The bytes of those initializers, by name."""
    folder: Path
    """What the references are relative to."""
    outside: tuple[str, ...] = ()
    """The locations of external data that lead out of the model's folder. No runtime may be given such a model."""

    def values_of(self, tensor: onnx.TensorProto) -> Array:
        """An initializer's values, wherever they are stored. `tensor` is left as it is."""
        if tensor.name in self.embedded:
            data, dtype = self.embedded[tensor.name], onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            if bits_of(tensor.data_type) >= 8:
                return np.frombuffer(data, dtype).reshape(tensor.dims)
            tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data))
        return onnx.numpy_helper.to_array(copy.copy(tensor), str(self.folder))


class _OnDisk(Mapping[str, memoryview]):
    """Parts of a file that are read each time they are asked for, so that the file stays free to be moved."""

    def __init__(self, path: Path, spans: Mapping[str, tuple[int, int]]) -> None:
        self._path, self._spans = path, spans

    def __getitem__(self, name: str) -> memoryview:
        start, end = self._spans[name]
        with open(self._path, "rb") as file:
            file.seek(start)
            return memoryview(file.read(end - start))

    def __contains__(self, name: object) -> bool:
        return name in self._spans

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)


def bits_of(data_type: int) -> int:
    """Of one stored value. Those of fewer than 8 are packed."""
    name = onnx.TensorProto.DataType.Name(data_type).removeprefix("U")
    return _PACKED_BITS.get(name.partition("E")[0]) or 8 * onnx.helper.tensor_dtype_to_np_dtype(data_type).itemsize


def stored_size(tensor: onnx.TensorProto) -> int:
    return -(-math.prod(tensor.dims) * bits_of(tensor.data_type) // 8)


def require_utf8(path: StrPath) -> None:
    """onnx and ONNX Runtime cannot open a model under any other path."""
    try:
        os.path.abspath(path).encode()
    except UnicodeEncodeError:
        message = "the path is not UTF-8, which ONNX's tools need. Use another name or folder, or a UTF-8 locale."
        raise UsageError("bad_path", message, file=path) from None


def read_onnx(path: StrPath, *, allow_outside: bool = False) -> OnnxFile:
    """Parse a file in time and memory that do not grow with its weights.

    Only the limits on nodes and nesting are enforced. External data outside the model's folder is refused, unless
    `allow_outside`.
    """
    data = map_file(path)
    require_utf8(path)
    model = onnx.ModelProto()
    spans: list[tuple[onnx.TensorProto, wire.Field]] = []
    try:
        with wire.parsing(path, "an ONNX model"):
            require_parsable(data, path)
            for field in wire.fields(data):
                if field.number == GRAPH:
                    _read_graph(field, model.graph, spans)
                else:
                    model.MergeFromString(bytes(data[field.offset : field.end]))
    except DecodeError as error:
        if "depth" in str(error).lower():
            message = (
                "its subgraphs or types are nested more deeply than the 100 levels of messages that protobuf reads."
            )
            raise InvalidError("limit_exceeded", message, advice="Export it with less nesting.", file=path) from None
        message = f"the file is damaged, or is not an ONNX model ({error}). Download or save it again."
        raise InvalidError("corrupt_file", message, file=path) from None
    require_few_nodes(model, path)
    locations = data_locations(model)
    outside = tuple(sorted(location for location in locations if _is_outside(Path(path), location)))
    if outside and not allow_outside:
        raise InvalidError.of(outside_problem(path, location) for location in outside)
    # Runtimes refuse data behind a symbolic link, so a model that is a link refers to its own real file if it can.
    home = Path(path).absolute() if locations else Path(path).resolve()
    location = os.fsencode(home.name).decode(errors="replace")
    for tensor, raw in spans:
        refer_to(tensor, location, raw.start, raw.end - raw.start)
    embedded: Mapping[str, memoryview] = (
        _OnDisk(home, {tensor.name: (raw.start, raw.end) for tensor, raw in spans})
        if open_files.LOCKS_OPEN_FILES
        else {tensor.name: raw.view() for tensor, raw in spans}
    )
    return OnnxFile(Path(path), model, embedded, home.parent, outside)


def tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every tensor, dense or part of a sparse one, in graphs, attributes, functions and training graphs."""
    pending: list[object] = [model.graph, *model.functions]
    pending += [graph for info in model.training_info for graph in (info.initialization, info.algorithm)]
    while pending:
        match part := pending.pop():
            case onnx.AttributeProto():
                pending += [getattr(part, name) for name in ("t", "g", "sparse_tensor") if part.HasField(name)]
                pending += [*part.tensors, *part.graphs, *part.sparse_tensors]
            case onnx.NodeProto():
                pending += part.attribute
            case onnx.TensorProto():
                yield part
            case onnx.SparseTensorProto():
                pending += [part.values, part.indices]
            case onnx.GraphProto():
                pending += [*part.node, *part.initializer, *part.sparse_initializer]
            case onnx.FunctionProto():
                pending += [*part.node, *part.attribute_proto]


def _is_outside(model: Path, location: str) -> bool:
    """A model that is a symbolic link, as in Hugging Face's cache, has two folders: the link's and the file's."""
    spelling = PureWindowsPath(location)  # knows both kinds of separator, and drives
    if spelling.anchor or ".." in spelling.parts or "\0" in location:
        return True
    real = Path(os.path.realpath(model.parent / location))
    return not any(real.is_relative_to(home) for home in (model.parent.resolve(), model.resolve().parent))


def outside_problem(model: StrPath, location: str) -> Problem:
    cause = f"the data file {location!r} is outside the model's folder, so it was not read."
    advice = "Save the model with its data beside it."
    return InvalidError("external_data_outside", cause, advice=advice, file=model).problems[0]


def _read_graph(source: wire.Field, graph: onnx.GraphProto, spans: list[tuple[onnx.TensorProto, wire.Field]]) -> None:
    data, pending = source.data, source.start
    graph.SetInParent()
    for field in source.fields():
        if field.number != INITIALIZER or field.end - field.start < LARGE:
            continue
        raws = [part for part in field.fields() if part.number == RAW_DATA]
        if len(raws) == 1 and len(raws[0].view()) >= LARGE:
            graph.MergeFromString(bytes(data[pending : field.offset]))
            tensor = graph.initializer.add()
            tensor.MergeFromString(b"".join((data[field.start : raws[0].offset], data[raws[0].end : field.end])))
            spans.append((tensor, raws[0]))
            pending = field.end
    graph.MergeFromString(bytes(data[pending : source.end]))


def refer_to(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def checker_complaint(file: OnnxFile) -> str | None:
    """What onnx's full checker says against the file, if anything. Data files are not looked at."""
    model = onnx.ModelProto()
    model.CopyFrom(file.model)
    for entry in (entry for tensor in tensors_in(model) for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = "#elsewhere"  # the checker takes "#" for data in memory, and does not look for a file
    try:
        onnx.checker.check_model(model.SerializeToString(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())
    return None


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph and all the graphs nested in it."""
    pending = [graph]
    while pending:
        current = pending.pop()
        yield current
        for node in current.node:
            for attribute in node.attribute:
                if attribute.type == attribute.GRAPH:
                    pending.append(attribute.g)
                pending.extend(attribute.graphs)


def parameter_counts(model: onnx.ModelProto) -> dict[str, int]:
    """The size of each stored weight, by its name. Shapes, indices, masks and a Constant's scalar are no weights."""
    others, stored = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL, onnx.TensorProto.STRING), []
    for graph in graphs(model.graph):
        stored += [(tensor.name, tensor) for tensor in graph.initializer]
        constants = (node for node in graph.node if node.op_type == "Constant")
        stored += [(name, a.t) for node in constants for name in node.output for a in node.attribute if a.t.dims]
    return {name: math.prod(tensor.dims) for name, tensor in stored if tensor.data_type not in others}


def data_locations(model: onnx.ModelProto) -> set[str]:
    """The files that its tensors refer to, wherever those are kept, as the model spells them."""
    external = (tensor for tensor in tensors_in(model) if tensor.data_location == tensor.EXTERNAL)
    return {os.fsdecode(e.value) for tensor in external for e in tensor.external_data if e.key == "location"}


def opset_of(model: onnx.ModelProto) -> int | None:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)


def spec_of(info: onnx.ValueInfoProto) -> TensorSpec:
    """An axis with neither size nor name is called `?NAME.POSITION`, and shown as `?`."""
    tensor = info.type.tensor_type
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    except KeyError:
        dtype = None
    shape: list[Dim] = []
    for axis, dim in enumerate(tensor.shape.dim):
        name = "" if dim.dim_param.startswith("?") else dim.dim_param  # Paddle's exporter calls every free axis "?"
        is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        shape.append(dim.dim_value if is_fixed else name or f"?{info.name}.{axis}")
    return TensorSpec(info.name, tuple(shape) if tensor.HasField("shape") else None, dtype)


def input_specs(model: onnx.ModelProto, given: Collection[str] = ()) -> list[TensorSpec]:
    """The inputs that a caller must feed, and those with a stored default for which a value is `given`."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    return [spec_of(info) for info in model.graph.input if info.name not in defaults or info.name in given]


def output_specs(model: onnx.ModelProto) -> list[TensorSpec]:
    return [spec_of(info) for info in model.graph.output]


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """A node's inputs, and every name that its nested graphs use."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for body in [attribute.g] if attribute.type == attribute.GRAPH else attribute.graphs:
            for graph in graphs(body):
                yield from (name for inner in graph.node for name in inner.input if name)
                yield from (info.name for info in graph.output)


def computed_from(inputs: Collection[str], graph: onnx.GraphProto, ignoring: Collection[str] = ()) -> list[str]:
    """The tensors that depend on these inputs, other than through the operators in `ignoring`."""
    varying, found = set(inputs), list[str]()
    for node in graph.node:
        if node.op_type not in ignoring and not varying.isdisjoint(names_read(node)):
            varying.update(node.output)
            found += filter(None, node.output)
    return found


def declare_shape(info: onnx.ValueInfoProto, shape: Sequence[Dim]) -> None:
    declared = info.type.tensor_type.shape
    declared.SetInParent()
    del declared.dim[:]
    for size in shape:
        dim = declared.dim.add()
        if isinstance(size, int):
            dim.dim_value = size
        elif not size.startswith("?"):
            dim.dim_param = size
