"""Checking one node against its operator's definition."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import onnx
from onnx.checker import ValidationError
from onnx.defs import OpSchema

from onnxport._base.problems import did_you_mean
from onnxport._check.findings import Findings, Place
from onnxport._check.types import fixed_shape, is_known, spec_for
from onnxport._runtime.ort import onnxruntime

_STANDARD_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview.training")
_AGAIN = "Fix the node, or export the model again."
_ERRORS = (ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError, IndexError)


@dataclass(frozen=True)
class Visit:
    """A node, with what is known of its inputs."""

    node: onnx.NodeProto
    place: Place
    opsets: Mapping[str, int]
    types: Mapping[str, onnx.TypeProto]
    """The types of its inputs, and of the outer tensors that its subgraphs use. An unknown type is empty."""
    constants: Mapping[str, onnx.TensorProto]
    """The inputs that are small and fixed."""
    is_nested: bool = False
    """Whether it lies in a subgraph or a function."""

    @property
    def domain(self) -> str:
        return plain_domain(self.node.domain)

    def constant(self, position: int) -> list[float] | None:
        """The values of an input, if they are fixed and can be read."""
        try:
            return [*map(float, onnx.numpy_helper.to_array(self.constants[self.node.input[position]]).flat)]
        except (LookupError, ValueError, TypeError):
            return None

    def integer(self, attribute: str, default: int) -> int:
        return next((entry.i for entry in self.node.attribute if entry.name == attribute), default)


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def label_of(node: onnx.NodeProto, index: int) -> str:
    """A nameless node is known by its index and its first output."""
    return node.name or (f"#{index} ({node.output[0]})" if node.output else f"#{index}")


def subgraphs(node: onnx.NodeProto) -> list[tuple[str, onnx.GraphProto]]:
    return [(a.name, graph) for a in node.attribute for graph in ([a.g] if a.HasField("g") else a.graphs)]


@cache
def _runtime_operators() -> frozenset[tuple[str, str]]:
    """The operators that ONNX Runtime adds to the standard, some of them in the default domain."""
    schemas = onnxruntime().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return frozenset((schema.domain, schema.name) for schema in schemas if "contrib" in schema.file)


@cache
def _lookup(op: str, version: int, domain: str) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op, max(0, min(version, 2**31 - 1)), domain)
    except onnx.defs.SchemaError:
        return None


def find_schema(visit: Visit, findings: Findings, *, will_run: bool) -> OpSchema | None:
    """The operator's definition in the standard, or None. Reports an operator that nobody defines."""
    op, domain, at = visit.node.op_type, visit.domain, visit.place
    if domain not in visit.opsets:
        if domain:  # a missing opset for the default domain is reported once for the whole model
            findings.fault("missing_opset", f"the model imports no opset of the domain {domain!r}. {_AGAIN}", at)
        return None
    version = visit.opsets[domain]
    schema = _lookup(op, version, domain)
    if schema and not schema.deprecated:
        return schema
    if (domain, op) in _runtime_operators():
        if not domain:
            text = f"ONNX Runtime has this operator, but opset {version} has not, so other tools may refuse the model."
            if later := [s.since_version for s in _history() if s.name == op and s.since_version > version]:
                text += f" The standard has it from opset {min(later)}."
            findings.warn("nonstandard_operator", text, at)
    elif domain in _STANDARD_DOMAINS:
        findings.fault("unknown_operator", _why_unknown(op, version, domain, removed=schema is not None), at)
    else:
        text = (
            f"ONNX Runtime has no such operator in the domain {domain!r}. It needs a library of custom operators,"
            " or an export with standard ones."
        )
        (findings.fault if will_run else findings.warn)("custom_operator", text, at)
    return None


@cache
def _why_unknown(op: str, version: int, domain: str, *, removed: bool) -> str:
    if removed:
        return f"this operator is deprecated in opset {version}. Export the model again, at another opset."
    history = [schema for schema in _history() if schema.domain == domain]
    if versions := [schema.since_version for schema in history if schema.name == op]:
        return f"this operator needs opset {min(versions)}, but the model has {version}. Export at that opset."
    near = did_you_mean(op, sorted({schema.name for schema in history}))
    return f"ONNX has no such operator. Export the model with standard operators.{near}"


@cache
def _history() -> Sequence[OpSchema]:
    return onnx.defs.get_all_schemas_with_history()


def check_signature(visit: Visit, schema: OpSchema, findings: Findings) -> onnx.NodeProto | None:
    """Check the attributes and the number of inputs and outputs. Returns the node without its stray attributes."""
    given, known = visit.node, schema.attributes
    node = onnx.NodeProto(op_type=given.op_type, domain=visit.domain, input=given.input, output=given.output)
    for attribute in given.attribute:
        if attribute.name in known:
            node.attribute.append(attribute)
        elif not attribute.name.startswith("__") and given.op_type != "LayerNormalization":  # onnx allows these
            advice = did_you_mean(attribute.name, known) or " Remove it, or check the model's opset."
            text = f"it has the unknown attribute {attribute.name!r}.{advice}"
            findings.fault("unknown_attribute", text, visit.place)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {visit.domain: schema.since_version}
    try:
        onnx.checker.check_node(_hollow(node), context)
    except _ERRORS as error:
        findings.fault("bad_node", f"{tidy(error)}. {_AGAIN}", visit.place)
        return None
    return node


def _hollow(node: onnx.NodeProto) -> onnx.NodeProto:
    """A copy of the node with placeholders for its graphs and tensors, which are checked on their own."""
    hollow = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=node.input, output=node.output)
    for attribute in node.attribute:
        if attribute.HasField("g"):
            hollow.attribute.add(name=attribute.name, type=attribute.type).g.name = "empty"
        elif attribute.HasField("t"):
            hollow.attribute.add(name=attribute.name, type=attribute.type, t={"data_type": 1, "dims": [0]})
        else:
            hollow.attribute.append(attribute)
    return hollow


def infer(
    visit: Visit, node: onnx.NodeProto, schema: OpSchema, findings: Findings, *, report_shapes: bool
) -> dict[str, onnx.TypeProto] | None:
    """The types of the outputs, or None if the inputs do not suit the operator."""
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in visit.opsets.items()]
    try:
        outputs = onnx.shape_inference.infer_node_outputs(
            schema, node, dict(visit.types), dict(visit.constants), opset_imports=opsets
        )
        if cause := _unchecked_by_onnx(visit, outputs):
            raise ValueError(cause)
    except _ERRORS as error:
        of_types = isinstance(error, ValidationError) or "[TypeInferenceError]" in str(error)
        certain = isinstance(error, ValidationError) or all(map(is_known, visit.types.values()))
        if certain and (of_types or report_shapes):
            inputs = "; ".join(str(spec_for(name, visit.types[name])) for name in node.input[:3] if name)
            advice = "Add a Cast, or export the model again." if of_types else _AGAIN
            text = f"{_type_cause(error)}{f' (inputs: {inputs})' if inputs else ''}. {advice}"
            findings.fault("type_mismatch" if of_types else "shape_mismatch", text, visit.place)
        return None
    return outputs


def _unchecked_by_onnx(visit: Visit, outputs: Mapping[str, onnx.TypeProto]) -> str | None:
    """Two common mismatches that shape inference lets through."""
    node = visit.node
    if node.op_type == "Conv":
        x, weight = (fixed_shape(visit.types[name]) for name in node.input[:2])
        if len(x) > 1 and len(weight) > 1 and x[1] and weight[1] and x[1] != weight[1] * visit.integer("group", 1):
            return "the input's channels do not fit the weights"
    if node.op_type in ("Reshape", "SpaceToDepth") and node.output[0] in outputs:
        before, after = fixed_shape(visit.types[node.input[0]]), fixed_shape(outputs[node.output[0]])
        counts = {math.prod(size or 0 for size in shape) for shape in (before, after)}
        if before and after and 0 not in counts and len(counts) > 1:
            return f"the new shape {after} has another number of elements"
    return None


def _type_cause(error: Exception) -> str:
    text = tidy(error)
    if "has inconsistent type" in text:
        return "its inputs must have the same data type"
    if match := re.search(r"has unsupported type: (?:tensor\()?(\w+)", text):
        return f"the operator does not take {match[1]} there"
    return text


def tidy(error: object) -> str:
    """onnx's message, without its tags."""
    text = re.sub(r"\[\w+InferenceError\]|Inference error\(s\):| with schema\(\S+\)", "", str(error))
    return " ".join(text.split())[:400].rstrip(".")
