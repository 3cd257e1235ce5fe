"""Walking every graph and function, and going on past each fault.

A faulty node's outputs exist but have unknown types, so the nodes after it report only faults of their own.
"""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx

from onnxport._base.limits import MAX_ELEMENTS, MAX_UNSTORED_ELEMENTS, require_nesting, require_nodes
from onnxport._base.problems import did_you_mean, listing
from onnxport._check import nodes
from onnxport._check.findings import Findings, Place
from onnxport._check.nodes import Visit, label_of, plain_domain, subgraphs
from onnxport._check.types import conflict, fixed_shape, is_known, more_exact, spec_for
from onnxport._formats.onnx_file import LARGE, graphs

_UNKNOWN = onnx.TypeProto()
_FILLS = ("ConstantOfShape", "Expand", "Tile", "Range", "Pad", "RandomNormal", "RandomUniform", "OneHot")
_SUGGESTIONS = 20
"""The limit on spelling suggestions. Each one searches every name, which is slow in a badly broken graph."""

_Types = dict[str, onnx.TypeProto]
_FunctionKey = tuple[str, str, str]


@dataclass
class _Scope:
    path: str
    opsets: Mapping[str, int]
    depth: int = 0
    in_branch: bool = False
    """Whether these nodes may never run, so that their shapes need not fit."""
    arguments: Mapping[str, onnx.AttributeProto] | None = None
    """In a function, the caller's attributes."""
    types: ChainMap[str, onnx.TypeProto] = field(default_factory=ChainMap)
    constants: ChainMap[str, onnx.TensorProto] = field(default_factory=ChainMap)

    def inner(self, path: str, in_branch: bool) -> _Scope:
        types, constants = self.types.new_child(), self.constants.new_child()
        return _Scope(path, self.opsets, self.depth + 1, self.in_branch or in_branch, self.arguments, types, constants)


class Walk:
    """Creating it walks the model. `visits` has every node; `sound` has the standard ones with no fault."""

    def __init__(self, model: onnx.ModelProto, findings: Findings, *, will_run: bool, opset: int | None = None) -> None:
        """`opset` replaces the version of the standard operators that the model names."""
        self._opset = {} if opset is None else {"": opset}
        self.visits: list[Visit] = []
        self.sound: list[Visit] = []
        self.oversized: Visit | None = None
        """A node that would fill more memory than a check should."""
        self._findings, self._will_run = findings, will_run
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._calls: dict[tuple[_FunctionKey, tuple[bytes, ...]], list[onnx.TypeProto]] = {}
        self._active: list[_FunctionKey] = []
        self._stale: list[tuple[Place, str]] = []
        self._suggestions = _SUGGESTIONS
        top = _Scope("", _opsets(model.opset_import) | self._opset)
        self._graph(model.graph, top)
        for key in sorted(self._functions.keys() - {key for key, _ in self._calls}):
            self._function(key, top, [], None)
        self._report_stale()

    def _graph(self, graph: onnx.GraphProto, scope: _Scope) -> None:
        stored = [(t.name, t.data_type, t.dims) for t in graph.initializer]
        stored += [(t.values.name, t.values.data_type, t.dims) for t in graph.sparse_initializer]
        for what, names in (("inputs", [i.name for i in graph.input]), ("initializers", [s[0] for s in stored])):
            for name in (name for name, count in Counter(names).items() if count > 1):
                self._findings.fault("duplicate_name", f"two {what} are called {scope.path + name!r}. Rename one.")
        scope.types.update({name: onnx.helper.make_tensor_type_proto(kind, dims) for name, kind, dims in stored})
        scope.types.update({info.name: info.type for info in graph.input if is_known(info.type)})
        scope.types.update({info.name: _UNKNOWN for info in graph.input if info.name not in scope.types.maps[0]})
        scope.constants.update({tensor.name: tensor for tensor in graph.initializer if _is_small(tensor)})
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        self._body(graph.node, [info.name for info in graph.output], declared, scope)

    def _body(self, body: Sequence[onnx.NodeProto], outputs: Iterable[str], declared: _Types, scope: _Scope) -> None:
        require_nesting(scope.depth)
        require_nodes(len(self.visits) + len(body))
        made = {name for node in body for name in node.output}
        for index, node in enumerate(body):
            place = Place(node.op_type or "nameless", scope.path + label_of(node, index))
            for name in dict.fromkeys(node.input):
                if name and name not in scope.types:
                    self._undefined(name, name in made, place, scope)
            visit = _visit(_with_arguments(node, scope.arguments), place, scope)
            self.visits.append(visit)
            self._define(visit, self._node(visit, scope), declared, scope)
        for name in outputs:
            if name not in scope.types:
                text = f"nothing computes the output {scope.path + name!r}.{self._near(name, scope)}"
                self._findings.fault("undefined_output", text)

    def _undefined(self, name: str, comes_later: bool, place: Place, scope: _Scope) -> None:
        if comes_later:
            text = f"its input {name!r} is computed only later. Sort the nodes, or break the cycle."
            self._findings.fault("unsorted_nodes", text, place)
        else:
            text = f"its input {name!r} is not an input, a weight or any node's output.{self._near(name, scope)}"
            self._findings.fault("undefined_input", text, place)

    def _near(self, name: str, scope: _Scope) -> str:
        self._suggestions -= 1
        near = did_you_mean(name[:200], scope.types) if self._suggestions >= 0 else ""
        return near or " Export the model again."

    def _node(self, visit: Visit, scope: _Scope) -> _Types:
        """Check the node, and return the types of those outputs that can be worked out."""
        node, findings = visit.node, self._findings
        key = (node.domain, node.op_type, node.overload)
        if key in self._functions:
            outputs = self._function(key, scope, [visit.types.get(name, _UNKNOWN) for name in node.input], visit)
            return dict(zip(node.output, outputs, strict=False))
        faults = findings.count
        for name, graph in subgraphs(node):
            self._graph(graph, scope.inner(f"{visit.place.where}/{name}/", in_branch=node.op_type == "If"))
        faulty_inside = findings.count > faults
        schema = nodes.find_schema(visit, findings, will_run=self._will_run)
        if schema is None or any(attribute.ref_attr_name for attribute in node.attribute):
            return {}
        cleaned = nodes.check_signature(visit, schema, findings)
        if cleaned is None or faulty_inside:
            return {}
        report_shapes = not scope.in_branch and not subgraphs(node)
        inferred = nodes.infer(visit, cleaned, schema, findings, report_shapes=report_shapes)
        if inferred is not None and findings.count == faults:
            self.sound.append(visit)
        return inferred or {}

    def _function(
        self, key: _FunctionKey, outer: _Scope, inputs: Sequence[onnx.TypeProto], call: Visit | None
    ) -> list[onnx.TypeProto]:
        """The types of a function's outputs. Its body is walked once for each kind of call."""
        function = self._functions[key]
        if key in self._active:
            text = "the function calls itself, which ONNX forbids. Export the model again."
            self._findings.fault("recursive_function", text, call.place if call else None)
            return []
        attributes = call.node.attribute if call else ()
        signature = (key, tuple(part.SerializeToString() for part in (*inputs, *attributes)))
        if signature not in self._calls:
            arguments = {a.name: a for a in (*function.attribute_proto, *attributes)} if call else None
            opsets = _opsets(function.opset_import) | self._opset
            scope = _Scope(f"{function.name}/", opsets, outer.depth + 1, outer.in_branch, arguments)
            scope.types.update(
                dict.fromkeys(function.input, _UNKNOWN) | dict(zip(function.input, inputs, strict=False))
            )
            self._active.append(key)
            self._body(function.node, function.output, {}, scope)
            self._active.pop()
            self._calls[signature] = [scope.types.get(name, _UNKNOWN) for name in function.output]
        return self._calls[signature]

    def _define(self, visit: Visit, inferred: _Types, declared: _Types, scope: _Scope) -> None:
        for name in filter(None, visit.node.output):
            said, found = declared.get(name, _UNKNOWN), inferred.get(name, _UNKNOWN)
            if name in scope.types:
                text = f"its output {name!r} already has a value. Give each tensor its own name."
                self._findings.fault("duplicate_name", text, visit.place)
                found = said = _UNKNOWN
            if not scope.depth and conflict(said, found):
                cause = f"it gives {spec_for(name, found)}, but the model declares {spec_for('', said)}"
                self._stale.append((visit.place, cause))
                said = _UNKNOWN
            scope.types[name] = more_exact(said, found)
            self._limit_size(visit, found)
        if (value := _constant_output(visit)) is not None:
            scope.constants[visit.node.output[0]] = value

    def _limit_size(self, visit: Visit, kind: onnx.TypeProto) -> None:
        count = math.prod(size or 1 for size in fixed_shape(kind))
        if count > MAX_ELEMENTS and not self._findings.has("limit_exceeded"):
            text = f"its output has {count:,} elements, past the limit of {MAX_ELEMENTS:,}. Check the model's shapes."
            self._findings.fault("limit_exceeded", text, visit.place)
        elif count > MAX_UNSTORED_ELEMENTS and visit.node.op_type in _FILLS:
            self.oversized = self.oversized or visit

    def _report_stale(self) -> None:
        """One edit can make every annotation after it wrong, so they are one fault."""
        if self._stale:
            place, cause = self._stale[0]
            others = [f'"{other.where}"' for other, _ in self._stale[1:]]
            also = f" The same goes for {listing(others, 4)}." if others else ""
            advice = "Correct the declared outputs, and clear the graph's value_info."
            self._findings.fault("wrong_annotation", f"{cause}.{also} {advice}", place)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {plain_domain(entry.domain): min(max(entry.version, 0), 2**31 - 1) for entry in imports}


def _visit(node: onnx.NodeProto, place: Place, scope: _Scope) -> Visit:
    inside = [inner for _, graph in subgraphs(node) for inner in graphs(graph)]
    used = [name for graph in inside for inner in graph.node for name in inner.input]
    used += [info.name for graph in inside for info in graph.output]
    types = {name: scope.types[name] for name in used if name in scope.types}
    types |= {name: scope.types.get(name, _UNKNOWN) for name in node.input if name}
    constants = {name: scope.constants[name] for name in node.input if name in scope.constants}
    return Visit(node, place, scope.opsets, types, constants, is_nested=scope.depth > 0)


def _with_arguments(node: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto] | None) -> onnx.NodeProto:
    """A function's node, with the caller's attributes in place of its references to them."""
    if arguments is None or not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        if value := arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            bound.attribute.append(value)
            bound.attribute[-1].name = attribute.name
    return bound


def _is_small(tensor: onnx.TensorProto) -> bool:
    """Whether shape inference may read the tensor. A damaged one is withheld, or its readers would be blamed."""
    try:
        is_inline = tensor.data_location != tensor.EXTERNAL and math.prod(tensor.dims) <= LARGE
        return is_inline and onnx.numpy_helper.to_array(tensor) is not None
    except (ValueError, TypeError, KeyError):
        return False


def _constant_output(visit: Visit) -> onnx.TensorProto | None:
    node = visit.node
    if visit.domain or not node.output:
        return None
    if node.op_type == "Identity" and node.input:
        return visit.constants.get(node.input[0])
    if node.op_type != "Constant" or len(node.attribute) != 1:
        return None
    value = node.attribute[0]
    if value.name in ("value_int", "value_ints"):
        numbers, dims = (value.ints, [len(value.ints)]) if value.name == "value_ints" else ([value.i], [])
        return onnx.TensorProto(data_type=onnx.TensorProto.INT64, dims=dims, int64_data=numbers)
    return value.t if _is_small(value.t) else None
