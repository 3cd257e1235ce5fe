"""Reading the JSON of a model, from any version of Keras."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from onnxport.graph import listing, require_nodes
from onnxport.plugin import UsageError
from onnxport_keras.calls import Malformed, decoded, read_call, read_node_def
from onnxport_keras.classes import is_custom, snake_case
from onnxport_keras.layers import Call, Layer, Model, Ref, found_in, mapped
from onnxport_keras.sources import Source
from onnxport_keras.upgrades import upgrade_config
from onnxport_keras.writer import Writer

TRAINING_ONLY = re.compile(r"\w*(initializer|regularizer|constraint)|(\w+_)?init")
_BOOKKEEPING = re.compile(r"name|trainable|autocast|dtype|input_(dtype|shape)|batch_(input_)?shape|dynamic")


def read_architecture(source: Source, writer: Writer) -> tuple[Layer, Model]:
    """The whole model as a layer, and what is in it. Raises `Malformed`."""
    if "modelTopology" in source.document:
        cause = "this is a TensorFlow.js model, which onnxport does not read."
        advice = "Pass the Keras file that it was made from, or make one with `tensorflowjs_converter`."
        raise UsageError("other_format", cause, advice=advice, file=source.path)
    if "class_name" not in source.document:
        raise Malformed(f"its JSON has the keys {listing(source.document, 4)}, and a Keras model's has `class_name`")
    root = _Reader(writer).layer(source.document)
    if root.model is None:
        cause = f"the model is a Python class, {root.kind!r:.60}, so its file does not say how its layers connect."
        advice = "Call those layers on a `keras.Input`, and save the result as `keras.Model(inputs, outputs)`."
        raise UsageError("no_graph", cause, advice=advice, file=source.path)
    return root, root.model


class _Reader:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._count = 0
        self._numbers: Counter[str] = Counter()

    def layer(self, entry: Any) -> Layer:
        self._count += 1
        require_nodes(self._count)
        saved_class, saved = _class_and_config(entry)
        if (name := entry.get("name", saved.get("name"))) is None:
            name = f"{snake_case(saved_class)}_{self._numbers[saved_class]}"
            self._numbers[saved_class] += 1
        if not _is_name(name):
            raise Malformed(f"{name!r:.60} is not the name of a layer")
        layer = Layer(saved_class, name, {}, entry, is_trainable=saved.get("trainable") is not False)
        if "input_layers" in saved:
            layer.kind, layer.model = "Functional", self._functional(saved)
            if saved_class not in ("Model", "Functional"):
                self._writer.subclasses.add(saved_class)
        elif saved_class in ("Sequential", "Pipeline"):
            layer.model = self._sequential(layer, saved)
        else:
            self._read_settings(layer, saved)
        return layer

    def _read_settings(self, layer: Layer, saved: dict[str, Any]) -> None:
        kept = (key for key in saved if not TRAINING_ONLY.fullmatch(key) and not _BOOKKEEPING.fullmatch(key))
        layer.config = {key: decoded(saved[key]) for key in kept}
        layer.is_custom = is_custom(layer.entry, self._writer)
        if layer.is_custom:
            return
        if layer.kind in ("TFOpLambda", "SlicingOpLambda"):
            layer.kind = f"tf.{layer.config.pop('function', '')}"
        elif layer.kind == "TensorFlowOpLayer" and isinstance(node := saved.get("node_def"), dict):
            layer.kind, layer.config = f"tf.raw_ops.{node.get('op')}", {}
        elif self._writer.generation == "keras3" and _is_operator(layer):
            layer.kind = f"ops.{layer.kind}"
            layer.config |= {"dtype": saved["dtype"]} if "dtype" in saved else {}
        upgrade_config(layer, self._writer)
        self._read_parts(layer, saved)

    def _read_parts(self, layer: Layer, saved: dict[str, Any]) -> None:
        if layer.kind == "Bidirectional":
            forward = self.layer(saved.get("layer"))
            backward = self.layer(saved.get("backward_layer") or saved["layer"])
            backward.config["go_backwards"] = not forward.config.get("go_backwards")
            layer.parts = {"forward_layer": forward, "backward_layer": backward}
        elif layer.kind in ("TimeDistributed", "SpectralNormalization"):
            layer.parts = {"layer": self.layer(saved.get("layer"))}
        elif layer.kind == "RNN":
            layer.parts = {"cell": self.layer(saved.get("cell"))}
        elif layer.kind == "StackedRNNCells":
            layer.parts = {f"cells/{index}": self.layer(cell) for index, cell in enumerate(_list(saved, "cells"))}
        for key in ("layer", "backward_layer", "cell", "cells") if layer.parts else ():
            layer.config.pop(key, None)

    def _functional(self, saved: dict[str, Any], model: Model | None = None) -> Model:
        """A `model` that is given gains the layers, and its inputs and outputs become these."""
        model = model or Model(is_sequential=False)
        layers = [self.layer(entry) for entry in _list(saved, "layers")]
        names = {layer.name for layer in layers}
        if len(names) < len(layers):
            raise Malformed("two layers of one model have the same name")
        for layer in layers:
            calls = [read_call(node, names) for node in _list(layer.entry, "inbound_nodes")]
            if layer.entry["class_name"] == "TensorFlowOpLayer" and layer.is_operator:
                settings = layer.saved
                tensors = (found_in(call.arguments, Ref) for call in calls)
                calls = [read_node_def(settings["node_def"], settings.get("constants") or {}, own) for own in tensors]
            model.layers[layer.name], model.calls[layer.name] = layer, calls
        inputs, outputs = (found_in(decoded(saved.get(key), names), Ref) for key in ("input_layers", "output_layers"))
        if not inputs or not outputs:
            raise Malformed("a model has no inputs or no outputs")
        model.inputs, model.outputs = [*model.inputs, *inputs], outputs
        model.input_keys = _keys(saved["input_layers"], len(model.inputs))
        model.output_keys = _keys(saved["output_layers"], len(outputs))
        _count_calls_from_zero(model, names, self._writer)
        return model

    def _sequential(self, layer: Layer, saved: dict[str, Any]) -> Model:
        model = Model(is_sequential=True)
        model.outputs = [self._chain(model, _list(saved, "layers"))]
        first = model.layers[model.inputs[0].layer]
        match saved.get("build_input_shape"), layer.entry.get("build_config"):
            case (None, {"input_shape": shape}) | (shape, _) if first.config.get("shape") is None:
                first.config["shape"] = decoded(shape)
        return model

    def _chain(self, model: Model, entries: list[Any]) -> Ref:
        """Add layers that each take the one before, and return the last one's result."""
        if not entries:
            raise Malformed("a Sequential model has no layers")
        last: Any = None
        for entry in entries:
            layer = self.layer(entry)
            if last is None and layer.kind == "InputLayer":
                model.layers[layer.name], model.calls[layer.name] = layer, []
                model.inputs.append(last := Ref(layer.name))
                continue
            if last is None and layer.kind == "Merge" and "layers" in layer.config and not layer.is_custom:
                del layer.config["layers"]
                last = [self._branch(model, branch) for branch in _list(entry["config"], "layers")]
            elif last is None:
                last = self._implied_input(model, layer)
            model.layers.setdefault(layer.name, layer)
            model.calls.setdefault(layer.name, []).append(Call([last]))
            last = Ref(layer.name, len(model.calls[layer.name]) - 1)
        return Ref(last.layer, last.call)

    def _branch(self, model: Model, entry: Any) -> Ref:
        """One of the models that an old Merge layer joins. Their layers count as the outer model's."""
        saved_class, saved = _class_and_config(entry)
        if "input_layers" in saved:
            return self._functional(saved, model).outputs[0]
        return self._chain(model, _list(saved, "layers") if saved_class == "Sequential" else [entry])

    def _implied_input(self, model: Model, first: Layer) -> Ref:
        """The input that Keras makes for a first layer, under the name that it gives it."""
        name = f"{first.name}_input"
        if self._writer.generation == "keras1":
            self._numbers[prefix := f"{first.entry['class_name'].lower()}_input_"] += 1
            name = f"{prefix}{self._numbers[prefix]}"
        if name in model.layers:  # a layer that two branches share
            name = f"{name}_{len(model.inputs)}"
        holder = first.model.layers[first.model.inputs[0].layer] if first.model else first
        layer = Layer("InputLayer", name, {"is_implied": True}, holder.entry)
        upgrade_config(layer, self._writer)
        model.layers[name], model.calls[name] = layer, []
        model.inputs.append(Ref(name))
        return Ref(name)


def _count_calls_from_zero(model: Model, names: set[str], writer: Writer) -> None:
    """Most nested models' calls are numbered from 1. Every call is read by something, so the lowest number tells.

    Keras 3 numbers a nested functional model's from 1 among the outputs, and from 0 everywhere else.
    """
    calls = [call for name in names for call in model.calls[name] if writer.generation != "keras3"]
    for ref in found_in([model.outputs, *([call.arguments, call.keywords] for call in calls)], Ref):
        if inner := model.layers[ref.layer].model:
            lowest = min(ref.call, model.first_calls.get(ref.layer, 1))
            model.first_calls[ref.layer] = int(not inner.is_sequential) if writer.generation == "keras3" else lowest

    def renumbered(item: Any) -> Any:
        return mapped(item, Ref, lambda ref: replace(ref, call=ref.call - model.first_calls.get(ref.layer, 0)))

    for call in calls:
        call.arguments, call.keywords = renumbered(call.arguments), renumbered(call.keywords)
    model.outputs = renumbered(model.outputs)


def _keys(ends: Any, count: int) -> list[str] | None:
    is_flat = isinstance(ends, dict) and len(ends) == count and "class_name" not in ends
    return sorted(ends) if is_flat and all(map(_is_name, ends)) else None


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and bool(name) and not re.search("[\0\ud800-\udfff]", name)


def _is_operator(layer: Layer) -> bool:
    """Of Keras 3, where `x + y` is the class `Add` too. In HDF5 only the lack of a layer's settings tells."""
    if "module" in layer.entry:
        return ".ops" in layer.entry["module"]
    return "trainable" not in layer.saved and not re.match("InputLayer|SpatialDropout|Random", layer.kind)


def _class_and_config(entry: Any) -> tuple[str, dict[str, Any]]:
    """Up to Keras 2.2, a Sequential model's config is the bare list of its layers."""
    match entry:
        case {"class_name": "Sequential", "config": list(layers)}:
            return "Sequential", {"layers": layers}
        case {"class_name": str(name), "config": dict(config)}:
            return name, config
    raise Malformed(f"{entry!r:.60} does not describe a Keras model or layer")


def _list(owner: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(found := owner.get(key), list):
        raise Malformed(f"{owner.get('name', 'a layer')!r:.60} has no list of {key}")
    return found
