"""The form in which the passes change a model: an onnx_ir model whose large weights are never serialised with it."""

from __future__ import annotations

import contextlib
import copy
import functools
import logging
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from onnxport._base.problems import InvalidError
from onnxport._base.specs import Array, Arrays, TensorSpec
from onnxport._formats.metadata import Metadata, read_metadata, write_metadata
from onnxport._formats.onnx_file import LARGE, OnnxFile, read_onnx, spec_of
from onnxport._formats.writer import data_path, write_model
from onnxport._optimize.passes.packing import pack, unpack
from onnxport._optimize.passes.weights import as_inputs, map_weights, replace_all, take_weights
from onnxport.graph._finish import Names

Attribute = int | float | Sequence[int] | ir.Attr
ORT_DOMAIN = "com.microsoft"
_FUSED = ("MultiHeadAttention", "RotaryEmbedding", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
"""The operators of `--fuse`. onnx cannot infer their results' type, which is that of the weights."""


class RewriteFailed(Exception):
    """A library could not rewrite this model. The message is the library's own."""


@contextlib.contextmanager
def using_library() -> Iterator[None]:
    """Turn a library's failure into `RewriteFailed`, and keep it from logging or configuring the caller's logging."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    except (MemoryError, OSError, RewriteFailed):
        raise
    except Exception as error:  # these libraries raise whatever an assertion or a look-up happens to raise
        cause: BaseException = error
        while isinstance(cause, ir.serde.SerdeError) and cause.__cause__:
            cause = cause.__cause__
        raise RewriteFailed(f"{type(cause).__name__}: {' '.join(str(cause).split())[:300]}") from error
    finally:
        logging.root.removeHandler(handler)


class Network:
    """A model whose inputs are only those that a caller feeds. A new one is tidy: sorted, and with no dead nodes.

    The large weights may be views of a mapped file, so they are replaced, and never changed in place.
    """

    def __init__(self, proto: onnx.ModelProto, weights: Arrays) -> None:
        """`weights` are initializers that `proto` lacks. `proto` is spoilt by this."""
        stored = weights.keys() | {tensor.name for tensor in proto.graph.initializer}
        fed = [info for info in proto.graph.input if info.name not in stored]
        replace_all(proto.graph.input, [*fed, *as_inputs(weights)])
        del proto.graph.value_info[:]
        self._is_packed = pack(proto)
        with using_library():
            # A message frees what was deleted from it only when it is freed itself, so a copy of it is kept.
            self.model = ir.serde.deserialize_model(copy.deepcopy(proto))
        self.graph = graph = self.model.graph
        weakref.finalize(self, _release_weights, graph)
        values = list(graph.inputs)
        graph.inputs.clear()
        for value, info in zip(values, proto.graph.input, strict=True):
            if info.name in weights:
                value.const_value = ir.Tensor(weights[info.name])
                graph.register_initializer(value)
            else:  # an input that is an output too has been given the output's shape
                graph.inputs.append(ir.serde.deserialize_value_info_proto(info, value))
        if "ai.onnx" in graph.opset_imports:  # the nodes call it "" by now
            graph.opset_imports.setdefault("", graph.opset_imports.pop("ai.onnx"))
        self.tidy()

    @classmethod
    def of(cls, proto: onnx.ModelProto, weights: Arrays) -> Network:
        """For a message that may still hold large weights or Constant nodes."""
        return cls(proto, weights | take_weights(proto.graph))

    @classmethod
    def read(cls, file: OnnxFile) -> Network:
        try:
            return cls.of(*map_weights(file))
        except RewriteFailed as error:
            message = f"its graph cannot be read ({error})."
            raise InvalidError("does_not_load", message, advice="Run `onnxport check` on it.") from None

    def copy(self) -> Network:
        return Network(self.proto(), self.weights)

    def rebuilt(self, rewritten: onnx.ModelProto, weights: Arrays | None = None) -> Network:
        """The nodes and weights of a library's result, under this network's inputs, outputs and metadata."""
        weights, proto = (weights or {}) | take_weights(rewritten.graph), self.proto()
        for part in ("node", "initializer", "sparse_initializer"):
            replace_all(getattr(proto.graph, part), getattr(rewritten.graph, part))
        return Network(proto, weights)

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 0)

    @property
    def inputs(self) -> list[TensorSpec]:
        return [spec_of(ir.serde.serialize_value(value)) for value in self.graph.inputs]

    @property
    def outputs(self) -> list[TensorSpec]:
        return [spec_of(ir.serde.serialize_value(value)) for value in self.graph.outputs]

    @property
    def weights(self) -> Arrays:
        """The main graph's large initializers."""
        return {name: array for name, value in self.graph.initializers.items() if (array := weight(value)) is not None}

    @property
    def size(self) -> int:
        return self.proto().ByteSize() + sum(array.nbytes for array in self.weights.values())

    @property
    def metadata(self) -> Metadata:
        return read_metadata(self._only_metadata())

    @metadata.setter
    def metadata(self, metadata: Metadata) -> None:
        proto = self._only_metadata()
        write_metadata(proto, metadata)
        self.model.metadata_props.clear()
        self.model.metadata_props.update((entry.key, entry.value) for entry in proto.metadata_props)

    def _only_metadata(self) -> onnx.ModelProto:
        proto = onnx.ModelProto()
        helper.set_model_props(proto, self.model.metadata_props)
        return proto

    @functools.cached_property
    def _names(self) -> Names:
        names = Names()
        for name in {name for graph in self.model.graphs() for name in ir.convenience.create_value_mapping(graph)}:
            names.claim(name)
        return names

    def new_value(self, wish: str) -> ir.Value:
        """A value with a name that no other has."""
        return ir.Value(name=self._names.claim(wish))

    def add_constant(self, name: str, array: Array) -> ir.Value:
        value = self.new_value(name)
        value.const_value = ir.Tensor(array)
        self.graph.register_initializer(value)
        return value

    def add_sizes(self, sizes: Sequence[int]) -> ir.Value:
        return self.add_constant("sizes", np.array(sizes, np.int64))

    def add(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        name: str,
        outputs: int = 1,
        *,
        beside: ir.Node | None = None,
        domain: str = "",
        attributes: Mapping[str, Attribute] | None = None,
    ) -> ir.Node:
        """Append a node to the main graph, or to that of the node `beside`. Call `tidy` afterwards."""
        made = [self.new_value(name) for _ in range(outputs)]
        node = ir.node(op_type, inputs, attributes, domain=domain, outputs=made, name="")
        (self.graph if beside is None or beside.graph is None else beside.graph).append(node)
        if domain:
            self.model.opset_imports.setdefault(domain, 1)
        return node

    def add_node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        name: str,
        *,
        beside: ir.Node | None = None,
        **attributes: Attribute,
    ) -> ir.Value:
        """The same for a standard operator with one output, which it returns."""
        return self.add(op_type, inputs, name, beside=beside, attributes=attributes).outputs[0]

    def substitute(self, old: ir.Value, new: ir.Value) -> None:
        """Let a new node's output take the place and the name of a tensor. Call `tidy` afterwards."""
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        new.name, new.type, new.shape, new.doc_string = old.name, old.type, old.shape, old.doc_string
        if old.producer():  # it stays if another of its outputs is used
            old.name = self._names.claim(f"{old.name}_unused")

    def replace(self, old: ir.Value, op_type: str, inputs: Sequence[ir.Value | None], **attributes: Attribute) -> None:
        """Let a new node of the main graph make a tensor. Call `tidy` afterwards."""
        self.substitute(old, self.add(op_type, inputs, str(old.name), attributes=attributes).outputs[0])

    def name_nodes(self) -> None:
        """Give each node a name of its own, since ONNX Runtime's tools tell nodes apart by name."""
        names = Names()
        for node in (node for graph in self.model.graphs() for node in graph):
            node.name = names.claim(node.name or next(iter(names_of(node.outputs)), node.op_type))

    def tidy(self) -> None:
        """Put each node after those that it reads, and drop the nodes and weights that no output needs.

        onnx_ir's `RemoveUnusedNodesPass` would also drop unused optional outputs, which `--output` may name, and
        would keep whatever the branches of a dropped node read.
        """
        with using_library():
            self.graph.sort()
        _drop_unused(self.graph)

    def proto(self) -> onnx.ModelProto:
        """The model without its large weights."""
        model, graph = copy.copy(self.model), self.graph
        small = [value for value in graph.initializers.values() if weight(value) is None]
        view = ir.GraphView(graph.inputs, graph.outputs, nodes=graph, initializers=small, name=graph.name)
        view.opset_imports, view.doc_string = graph.opset_imports, graph.doc_string
        view.metadata_props.update(graph.metadata_props)
        model.graph = cast(ir.Graph, view)
        proto = ir.serde.serialize_model(model)
        del proto.graph.value_info[:]
        if self._is_packed:
            unpack(proto)
        return proto

    def shell(self) -> onnx.ModelProto:
        """The model with its large weights as inputs, for tools that need only their types."""
        proto = self.proto()
        proto.ir_version = max(proto.ir_version, 4)
        proto.graph.input.extend(as_inputs(self.weights))
        return proto

    def inferred(self) -> onnx.ModelProto:
        """The shell, with the types and shapes that onnx can infer."""
        proto = self.shell()
        if not any(array.dtype == np.float16 for array in self.weights.values()):
            fused = (node for node in self.graph if node.domain == ORT_DOMAIN and node.op_type in _FUSED)
            made = names_of([value for node in fused for value in node.outputs if not value.is_graph_output()])
            proto.graph.value_info.extend(helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, None) for x in made)
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
        return proto

    def types(self) -> dict[str | None, TensorSpec]:
        """What is known of each tensor of the main graph, by name."""
        graph = self.inferred().graph
        stored = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
        return {info.name: spec_of(info) for info in (*graph.value_info, *graph.output, *graph.input, *stored)}

    def whole(self, hidden: Collection[str] = ()) -> onnx.ModelProto:
        """An ordinary model with inferred types. The `hidden` weights are inputs of it."""
        proto = self.inferred()
        shown = {name: array for name, array in self.weights.items() if name not in hidden}
        replace_all(proto.graph.input, [info for info in proto.graph.input if info.name not in shown])
        for name, array in shown.items():  # appending a finished tensor would copy it once more
            data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            proto.graph.initializer.add(name=name, dims=array.shape, data_type=data_type).raw_data = array.tobytes()
        return proto

    def write(self, path: Path, *, external: bool = False) -> OnnxFile:
        data_path(path).unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        write_model(self.proto(), self.weights, path, external=external)
        return read_onnx(path)


def delete(file: OnnxFile | None) -> None:
    """The disk need not hold every attempt at a large model. What Windows will not delete yet goes at the end."""
    for path in (file.path, data_path(file.path)) if file else ():
        with contextlib.suppress(OSError):
            path.unlink()


def constant(value: ir.Value | None) -> Array | None:
    """The contents of an initializer."""
    return value.const_value.numpy() if value and value.const_value is not None else None


def weight(value: ir.Value | None) -> Array | None:
    """The contents of a large initializer of the main graph."""
    tensor = value.const_value if value else None
    return tensor.numpy() if isinstance(tensor, ir.Tensor) and tensor.nbytes >= LARGE else None


def names_of(values: Sequence[ir.Value | None]) -> list[str]:
    """The names of a node's inputs or outputs, without the optional ones that are left out."""
    return [value.name for value in values if value and value.name]


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def _drop_unused(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if any(map(is_used, node.outputs)):
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
                    _drop_unused(attribute.as_graph())
            continue
        for reader in ir.traversal.RecursiveGraphIterator(ir.GraphView([], [], nodes=[node])):
            reader.resize_inputs(0)
        graph.remove(node)
    for name in [name for name, value in graph.initializers.items() if not (is_used(value) or value.is_graph_input())]:
        del graph.initializers[name]


def _release_weights(graph: ir.Graph) -> None:
    """A graph has reference cycles, so its memory and mapped files would otherwise wait for the garbage collector."""
    for value in graph.initializers.values():
        value.const_value = None
