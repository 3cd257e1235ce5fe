"""The real Keras, in the release that matches the file, running the source model in its own interpreter."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxport.graph import Value, listing
from onnxport.plugin import Probe, Reference, ReferenceFailed, WorkerReference
from onnxport_keras.calls import function_name
from onnxport_keras.cleaning import Cleaner, without
from onnxport_keras.layers import Layer, Model, Ref, found_in
from onnxport_keras.nodes import KerasNode, Nodes
from onnxport_keras.ops.table import Context
from onnxport_keras.sources import Source
from onnxport_keras.walking import users_name
from onnxport_keras.writer import Version

WORKER = Path(__file__).parent / "worker" / "reference.py"
_RECORD = "Pass --expect IO.npz with inputs and outputs recorded from the model."
_RELEASES: dict[str, list[tuple[Version, str]]] = {
    "keras1": [((1, 0, 6), "1.0.6"), ((1, 99, 0), "1.2.2")],
    "keras2": [((2, 1, 4), "2.1.4"), ((2, 99, 0), "2.2.4")],
    "tf_keras": [((2, 999, 0), "tf_keras")],
    "keras3": [
        *(((3, 3, 99), "3.3.3"), ((3, 7, 99), "3.7.0"), ((3, 9, 99), "3.9.2"), ((3, 15, 99), "3.15.1")),
        ((999, 999, 999), "newest"),
    ],
}
"""For each generation: the last version that computes every layer as a release does, and that release."""


@dataclass(frozen=True)
class Converted:
    root: Layer
    model: Model
    nodes: Nodes
    used: Sequence[KerasNode]
    context: Context
    values: Mapping[str, Value]
    inputs: Mapping[str, Value]


def keras_reference(
    source: Source, converted: Converted, outputs: Mapping[str, str], states: Mapping[str, str], is_by_name: bool
) -> Reference:
    """`outputs` has the tensor of each ONNX output, and `states` the output of each state."""
    model, context = converted.model, converted.context
    wanted = {name: ref for name, tensor in outputs.items() if (ref := converted.nodes.outermost.get(tensor))}
    if len(wanted) < len(outputs):
        raise ReferenceFailed(f"Keras does not give out the tensors within a nested model. {_RECORD}")
    kept = _needed_layers(model, wanted.values())
    _require_safe(source, converted, kept)
    document, inputs = source.document, {n: layer for n, layer in converted.nodes.inputs.items() if layer.name in kept}
    if left_out := [layer for name, layer in model.layers.items() if name not in kept]:
        if not is_by_name and _shifts_weights(source, model, kept):
            raise ReferenceFailed(f"Keras cannot load these weights into a part of the model. {_RECORD}")
        ends = [layer.name for layer in inputs.values()], [_history(model, ref) for ref in wanted.values()]
        document = without(document, left_out, *ends)
    values = {layer: converted.values[name] for name, layer in inputs.items()}
    cleaner = Cleaner(converted.root, [node.layer for node in converted.used], context, values)
    request = _settings(source, context) | {
        "architecture": json.dumps(cleaner.cleaned(document)),
        "by_name": is_by_name and (bool(left_out) or context.writer.generation != "keras1"),
        "inputs": [(name, *_filler(values[layer])) for name, layer in inputs.items()],
    }
    probes = _inner_probes(converted, kept)
    for index, (name, ref) in enumerate(wanted.items()):
        key = _key(model, ref) if context.job.outputs or left_out else {"output": index}
        probes[name] = Probe(key, probes[name].description if name in probes else None)
    probes |= {output: Probe({"state": name}) for name, output in states.items()}
    names = {str(value.name): name for name, value in converted.inputs.items()}
    return WorkerReference(context.job, "keras", WORKER, request, names, probes)


def _settings(source: Source, context: Context) -> dict[str, object]:
    writer, stored = context.writer, source.weights
    release = next(name for last, name in _RELEASES[writer.generation] if writer.versions[1] <= last)
    return {
        "release": "1.2.2" if release == "1.0.6" and writer.backend != "theano" else release,  # that needs TensorFlow 0
        "backend": writer.backend,
        "version": writer.versions[1],
        "ordering": min(writer.orderings) if len(writer.orderings) == 1 else context.job.args.get("dim_ordering", "tf"),
        "weights": stored and str(stored.path.absolute()),
        "are_weights_lists": stored is not None and stored.lists is not None,
        "moved": stored.moved if stored else {},
        "states": [(state.name, state.path, state.place) for state in context.states],
    }


def _filler(x: Value) -> tuple[list[int], str]:
    """The shape and type of zeros for an input that the ONNX model does not need."""
    return [size if isinstance(size, int) else 1 for size in x.shape], x.dtype.name


def _shifts_weights(source: Source, model: Model, kept: set[str]) -> bool:
    """Whether Keras would give a layer another's weights, since it counts the layers: all, or those of each class."""
    is_by_class, gone = source.weights is None or source.weights.lists is None, set()
    for name, layer in model.layers.items():
        has_weights = any(inner.arrays or inner.sublayers for inner in layer.with_inner())
        if has_weights and (layer.entry["class_name"] in gone if name in kept else not is_by_class):
            return True
        gone |= set() if name in kept or layer.is_operator else {layer.entry["class_name"]}
    return False


def _needed_layers(model: Model, outputs: Iterable[Ref]) -> set[str]:
    kept, pending = set(), [ref.layer for ref in outputs]
    while pending:
        if (name := pending.pop()) not in kept:
            kept.add(name)
            calls = [[call.arguments, call.keywords] for call in model.calls[name]]
            pending += [ref.layer for ref in found_in(calls, Ref)]
    return kept


def _require_safe(source: Source, converted: Converted, kept: set[str]) -> None:
    """Keras is given only layers that our own converters have read whole."""
    context, used = converted.context, {node.name for node in converted.used}
    nodes = [node for node in converted.nodes.nodes if node.path[0] in kept]
    if own := [node.name for node in nodes if users_name(node, context) or _has_users_activation(node, context)]:
        raise ReferenceFailed(f"Keras is not given the code of {listing(own, 3)}. {_RECORD}")
    if unread := [node.name for node in nodes if node.name not in used]:
        raise ReferenceFailed(f"Keras would also have to load {listing(unread, 3)}, which was not converted. {_RECORD}")
    if source.weights is None and context.weights:
        raise ReferenceFailed("Keras is not given untrained weights. Pass the trained ones with --weights.")
    writer = context.writer
    is_earliest = writer.generation == "keras1" and writer.versions[1] < (1, 0, 6) and writer.backend != "theano"
    if is_earliest and any(node.type == "BatchNormalization" for node in nodes):
        raise ReferenceFailed(f"the Keras that normalises as this one did does not run on TensorFlow 2. {_RECORD}")


def _has_users_activation(node: KerasNode, context: Context) -> bool:
    saved = (
        layer.config.get(key) for layer in node.layer.with_inner() for key in ("activation", "recurrent_activation")
    )
    return any(function_name(item) in context.users.converters for item in saved)


def _history(model: Model, ref: Ref) -> list[Any]:
    return [ref.layer, ref.call + model.first_calls.get(ref.layer, 0), ref.output]


def _key(model: Model, ref: Ref) -> dict[str, Any]:
    """Calls are counted from the last, since Keras calls some layers as it builds them."""
    return {"layer": ref.layer, "call": ref.call - len(model.calls[ref.layer]), "index": ref.output}


def _inner_probes(converted: Converted, kept: set[str]) -> dict[str, Probe]:
    """Where a layer's last transpose was dropped, the ONNX model has its result with the channels first."""
    probes: dict[str, Probe] = {}
    model = converted.model
    for node in converted.used:
        for name in node.outputs:
            ref, value, order = converted.nodes.outermost.get(name), converted.values[name], []
            if value.name is None and (maker := value.made_by("Transpose")):
                value, places = maker.inputs[0], maker.attributes["perm"]
                order = [places.index(axis) for axis in range(len(places))]
            if ref and ref.layer in kept and value.name and value.is_computed and not node.layer.is_operator:
                kind = node.layer.kind if len(node.path) == 1 else model.layers[ref.layer].kind
                probes.setdefault(value.name, Probe(_key(model, ref), f"{ref.layer!r}, made by {kind}", order))
    return probes
