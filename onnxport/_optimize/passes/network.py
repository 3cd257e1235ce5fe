"""A model whose large weights stay outside its protobuf message, so that it may be of any size."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxport._base.problems import InvalidError
from onnxport._base.specs import DTYPES, Array, Arrays, TensorSpec
from onnxport._formats.onnx_file import LARGE, OnnxFile, graphs, names_read, opset_of, read_onnx, spec_of
from onnxport._formats.writer import data_path, write_model

STANDARD_DOMAINS = ("", "ai.onnx")


class RewriteFailed(Exception):
    """A library could not rewrite this model. The message is the library's own."""


@contextlib.contextmanager
def using_library() -> Iterator[None]:
    """Turn a library's failure into `RewriteFailed`, and keep it from configuring the caller's logging."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    except (MemoryError, OSError):
        raise
    except Exception as error:  # these libraries raise whatever an assertion or a look-up happens to raise
        raise RewriteFailed(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}") from error
    finally:
        logging.root.removeHandler(handler)


@dataclass
class Network:
    model: onnx.ModelProto
    """Its inputs are only those that a caller feeds."""
    weights: Arrays
    """The main graph's large initializers. They may be views of a mapped file, and are never changed in place."""

    @classmethod
    def read(cls, file: OnnxFile) -> Network:
        model, weights = _copied(file.model), {}
        contents = functools.cache(lambda path: np.asarray(np.memmap(path, np.uint8, "r")))
        for tensor in model.graph.initializer:
            if tensor.data_location == tensor.EXTERNAL and _is_plain(tensor):
                weights[tensor.name] = _mapped(tensor, file, contents)
        replace_all(model.graph.initializer, [t for t in model.graph.initializer if t.name not in weights])
        try:
            onnx.external_data_helper.load_external_data_for_model(model, str(file.folder))
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise _unreadable(file, error) from None
        return cls.of(model, weights)

    @classmethod
    def of(cls, model: onnx.ModelProto, weights: Arrays) -> Network:
        """Take the large initializers and constants out of `model`, which is spoilt by this."""
        graph, weights = model.graph, dict(weights)
        outputs = {info.name for info in graph.output}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value" and node.output[0] not in outputs:
                graph.initializer.append(node.attribute[0].t)
                graph.initializer[-1].name = node.output.pop()
        replace_all(graph.node, [node for node in graph.node if node.output])
        for tensor in graph.initializer:
            if _is_plain(tensor) and _byte_size(tensor) >= LARGE:
                weights[tensor.name] = numpy_helper.to_array(tensor)
        replace_all(graph.initializer, [tensor for tensor in graph.initializer if tensor.name not in weights])
        stored = weights.keys() | {tensor.name for tensor in graph.initializer}
        replace_all(graph.input, [info for info in graph.input if info.name not in stored])
        del graph.value_info[:]
        return cls(_copied(model), weights)  # a message frees what was deleted from it only when it is freed itself

    @property
    def graph(self) -> onnx.GraphProto:
        return self.model.graph

    @property
    def opset(self) -> int:
        return opset_of(self.model) or 0

    @property
    def size(self) -> int:
        return self.model.ByteSize() + sum(array.nbytes for array in self.weights.values())

    def copy(self) -> Network:
        return Network(_copied(self.model), dict(self.weights))

    def nodes(self) -> Iterator[onnx.NodeProto]:
        """Those of nested graphs too."""
        return (node for graph in graphs(self.graph) for node in graph.node)

    def constant(self, name: str) -> Array | None:
        if name in self.weights:
            return self.weights[name]
        return next((numpy_helper.to_array(tensor) for tensor in self.graph.initializer if tensor.name == name), None)

    def add_constant(self, name: str, array: Array) -> str:
        """Returns the name that it got."""
        name = self.unused_name(name)
        if array.nbytes >= LARGE:
            self.weights[name] = array
        else:
            self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add_node(self, op_type: str, inputs: Iterable[str], output: str, **attributes: object) -> str:
        """Append a node, and return the name that its output got. Call `tidy` afterwards."""
        output = self.unused_name(output)
        node = self.graph.node.add(op_type=op_type, input=inputs, output=[output])
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        return output

    def unused_name(self, wish: str) -> str:
        taken = set(self.weights)
        for graph in graphs(self.graph):
            taken.update(part.name for parts in (graph.input, graph.initializer) for part in parts)
            taken.update(name for node in graph.node for name in node.output)
        return _unused(wish, taken)

    def redirect(self, old: str, new: str) -> None:
        """Make every node that reads `old` read `new`."""
        for node in self.nodes():
            node.input[:] = [new if name == old else name for name in node.input]

    def name_nodes(self) -> None:
        """Give each node a name of its own, since ONNX Runtime's tools tell nodes apart by name."""
        taken: set[str] = set()
        for node in self.nodes():
            node.name = _unused(node.name or next(filter(None, node.output), node.op_type), taken)
            taken.add(node.name)

    def tidy(self) -> None:
        """Drop the nodes and weights that no output needs, and put each node after those that it reads."""
        graph, nodes = self.graph, list(self.graph.node)
        makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
        sources = [sorted({makers[name] for name in names_read(node) if name in makers}) for node in nodes]
        needed: set[int] = set()
        pending = [makers[info.name] for info in graph.output if info.name in makers]
        while pending:
            if (index := pending.pop()) not in needed:
                needed.add(index)
                pending += sources[index]
        order: dict[int, None] = {}
        entered: set[int] = set()
        pending = sorted(needed, reverse=True)
        while pending:
            if pending[-1] in entered:
                order.setdefault(pending.pop())
            else:
                entered.add(pending[-1])
                pending += [source for source in reversed(sources[pending[-1]]) if source not in entered]
        replace_all(graph.node, [nodes[index] for index in order])
        used = self.used_names()
        replace_all(graph.initializer, [tensor for tensor in graph.initializer if tensor.name in used])
        self.weights = {name: array for name, array in self.weights.items() if name in used}

    def used_names(self) -> set[str]:
        return {name for node in self.graph.node for name in names_read(node)} | {i.name for i in self.graph.output}

    def shell(self) -> onnx.ModelProto:
        """A small copy in which the weights are inputs, for tools that need only their types."""
        model = _copied(self.model)
        model.ir_version = max(model.ir_version, 4)
        model.graph.input.extend(_info(name, array) for name, array in self.weights.items())
        return model

    def inferred(self) -> onnx.GraphProto:
        """The shell's graph, with the types and shapes that onnx can infer."""
        model = self.shell()
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        return model.graph

    def types(self) -> dict[str, TensorSpec]:
        """What is known of each tensor of the main graph."""
        graph = self.inferred()
        stored = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
        return {info.name: spec_of(info) for info in (*graph.value_info, *graph.output, *graph.input, *stored)}

    def whole(self, hidden: Collection[str] = ()) -> onnx.ModelProto:
        """An ordinary model with inferred types. The `hidden` weights are inputs of it."""
        model = _copied(self.model)
        model.ir_version = max(model.ir_version, 4)
        inferred = self.inferred()
        replace_all(model.graph.node, inferred.node)
        model.graph.value_info.extend(inferred.value_info)
        for name, array in self.weights.items():
            if name in hidden:
                model.graph.input.append(_info(name, array))
            else:  # appending a finished tensor would copy it once more
                data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
                model.graph.initializer.add(name=name, dims=array.shape, data_type=data_type).raw_data = array.tobytes()
        return model

    def rebuilt(self, rewritten: onnx.ModelProto, weights: Arrays | None = None) -> Network:
        """The nodes and weights of a library's result, under this network's inputs, outputs and metadata."""
        found, result = Network.of(rewritten, weights or {}), self.copy()
        for part in ("node", "initializer", "sparse_initializer"):
            replace_all(getattr(result.graph, part), getattr(found.graph, part))
        result.weights = found.weights
        result.tidy()
        return result

    def write(self, path: Path, *, external: bool = False) -> OnnxFile:
        model = self.model
        if model.ir_version < 4:  # it demands that weights be listed as inputs
            model = self.shell()
            model.ir_version = self.model.ir_version
            stored = model.graph.initializer
            model.graph.input.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in stored)
        data_path(path).unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        write_model(model, self.weights, path, external=external)
        return read_onnx(path)


def attribute_of(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def replace_all(field: object, items: Iterable[object]) -> None:
    """Replace the contents of a repeated protobuf field, perhaps by some of its own items."""
    kept = list(items)
    del field[:]  # type: ignore[attr-defined]
    field.extend(kept)  # type: ignore[attr-defined]


def _unused(wish: str, taken: Collection[str]) -> str:
    name, count = wish, 1
    while name in taken:
        count += 1
        name = f"{wish}_{count}"
    return name


def _copied(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _info(name: str, array: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _is_plain(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_type) and helper.tensor_dtype_to_np_dtype(tensor.data_type).name in DTYPES


def _byte_size(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _mapped(tensor: onnx.TensorProto, file: OnnxFile, contents: Callable[[Path], Array]) -> Array:
    entry = {item.key: item.value for item in tensor.external_data}
    try:
        if tensor.name in file.embedded:
            data = np.frombuffer(file.embedded[tensor.name], np.uint8)
        else:
            data = contents(file.folder / entry["location"])[int(entry.get("offset", 0)) :][: _byte_size(tensor)]
        return data.view(helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tuple(tensor.dims))
    except (OSError, ValueError, KeyError) as error:
        raise _unreadable(file, error) from None


def _unreadable(file: OnnxFile, error: Exception) -> InvalidError:
    advice = "Keep the model's data file beside it, and run `onnxport check` on it."
    return InvalidError("bad_weights", f"its weights cannot be read ({error}).", advice=advice, file=file.path)
