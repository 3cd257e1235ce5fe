"""Turning a model, with all that is nested in it, into one list of nodes in the order in which they run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxport.graph import Names, SourceNode, require_nodes
from onnxport_keras.calls import Malformed
from onnxport_keras.layers import Call, Layer, Model, Ref, found_in, mapped

UNFOLD = "TimeDistributed (end)"
"""The type of the node that gives a TimeDistributed layer's result its two leading axes back."""
_MOST_OUTPUTS = 2**12
_Key = tuple[str, int]
"""A call: its layer, and its number among that layer's calls."""


@dataclass(frozen=True)
class Slot:
    """Stands for one of a node's inputs, within its arguments."""

    index: int


@dataclass(frozen=True)
class Tensor:
    name: str


@dataclass(kw_only=True)
class KerasNode(SourceNode):
    layer: Layer
    arguments: list[Any] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)
    is_training: bool = False
    """Whether the model calls the layer with `training=True` even when it predicts."""
    path: tuple[str, ...] = ()
    """The names of the layers from the outermost one down to this one."""


@dataclass(frozen=True)
class _Place:
    prefix: str = ""
    path: tuple[str, ...] = ()
    is_training: bool = False


class Nodes:
    def __init__(self, model: Model) -> None:
        self.nodes: list[KerasNode] = []
        self._names = Names()
        names = model.input_keys or [ref.layer for ref in model.inputs]
        self.inputs = {
            self._names.claim(name): model.layers[x.layer] for name, x in zip(names, model.inputs, strict=True)
        }
        self.of_models: dict[str, str] = {}
        """The tensor that each nested model gives, under that model's name."""
        self.outermost: dict[str, Ref] = {}
        """The tensors that the outermost layers make, which the real Keras can be asked for."""
        self.outputs = dict(zip(_output_names(model), self._expand(model, list(self.inputs), _Place()), strict=True))
        """The tensor of each output, by the name that Keras gives it."""

    def _expand(self, model: Model, inputs: Sequence[str], place: _Place) -> list[str]:
        made = {(ref.layer, 0): [name] for ref, name in zip(model.inputs, inputs, strict=True)}
        calls = {(name, index): call for name, own in model.calls.items() for index, call in enumerate(own)}
        sources = {key: found_in([call.arguments, call.keywords], Ref) for key, call in calls.items()}
        counts: Counter[_Key] = Counter()
        for ref in [*model.outputs, *(ref for refs in sources.values() for ref in refs)]:
            key = ref.layer, ref.call
            if (key not in calls and key not in made) or not 0 <= ref.output < _MOST_OUTPUTS:
                raise Malformed(f"the model reads a result of {ref.layer!r} that no call of it makes")
            counts[key] = max(counts[key], ref.output + 1)

        def tensor(ref: Ref) -> Tensor:
            if ref.output >= len(names := made[ref.layer, ref.call]):
                raise Malformed(f"the model reads output {ref.output} of {ref.layer!r}, which has {len(names)}")
            return Tensor(names[ref.output])

        for key in (key for key in _in_order(sources, model.outputs) if key not in made):
            (name, index), call = key, calls[key]
            call = Call(mapped(call.arguments, Ref, tensor), mapped(call.keywords, Ref, tensor))
            label = f"{place.prefix}{name}" + (f".call{index + 1}" if index else "")
            is_training = place.is_training if (asked := call.keywords.pop("training", None)) is None else asked is True
            here = _Place(label, (*place.path, name), is_training)
            made[key] = self._call(model.layers[name], call, here, max(counts[key], 1))
            if model.layers[name].model:
                self.of_models |= {_numbered(label, output): own for output, own in enumerate(made[key])}
            if not place.path:
                self.outermost |= {own: Ref(name, index, output) for output, own in enumerate(made[key])}
        return [tensor(ref).name for ref in model.outputs]

    def _call(self, layer: Layer, call: Call, place: _Place, count: int) -> list[str]:
        tensors = found_in(call.arguments, Tensor)
        if layer.model:
            return self._nested(layer.model, tensors, call.keywords.get("mask"), place)
        if layer.kind != "TimeDistributed":
            return self._add(layer.kind, layer, call, place, count)
        (inner,), within = layer.inner, _Place(f"{place.prefix}/steps", place.path, place.is_training)
        folded = self._add(layer.kind, layer, call, within, len(tensors))
        inside = _Place(f"{place.prefix}/{inner.name}", (*place.path, inner.name), place.is_training)
        results = self._call(inner, Call([[Tensor(name) for name in folded]]), inside, count)
        return self._add(
            UNFOLD, layer, Call([[*tensors[:1], *map(Tensor, results)]], call.keywords), place, len(results)
        )

    def _nested(self, model: Model, tensors: list[Tensor], mask: Any, place: _Place) -> list[str]:
        if len(tensors) != len(model.inputs):
            raise Malformed(f"{place.prefix!r} is given {len(tensors)} tensors, and has {len(model.inputs)} inputs")
        masks = (
            [mask[key] for key in sorted(mask)]
            if isinstance(mask, dict)
            else mask
            if isinstance(mask, list)
            else [mask]
        )
        inputs = []
        for index, (ref, x) in enumerate(zip(model.inputs, tensors, strict=True)):
            keywords = {"mask": masks[index]} if index < len(masks) and masks[index] else {}
            here = _Place(f"{place.prefix}/{ref.layer}", (*place.path, ref.layer))
            inputs += self._add("InputLayer", model.layers[ref.layer], Call([x], keywords), here, 1)
        return self._expand(model, inputs, _Place(f"{place.prefix}/", place.path, place.is_training))

    def _add(self, kind: str, layer: Layer, call: Call, place: _Place, count: int) -> list[str]:
        require_nodes(len(self.nodes) + count)
        inputs: list[str] = []

        def slot(tensor: Tensor) -> Slot:
            inputs.append(tensor.name)
            return Slot(len(inputs) - 1)

        arguments, keywords = mapped([call.arguments, call.keywords], Tensor, slot)
        name = place.prefix
        outputs = [self._names.claim(_numbered(name, index)) for index in range(count)]
        settings = {key: value for key, value in (layer.config | keywords).items() if value is not None}
        node = KerasNode(kind, name, inputs, outputs, settings, layer=layer, arguments=arguments, keywords=keywords)
        node.is_training, node.path = place.is_training, place.path
        self.nodes.append(node)
        return outputs


def _numbered(name: str, output: int) -> str:
    return f"{name}.{output}" if output else name


def _in_order(sources: dict[_Key, list[Ref]], outputs: Sequence[Ref]) -> list[_Key]:
    """As Keras runs them, those furthest from an output first. That matters where a layer removes its input's mask."""
    parents = {key: [(ref.layer, ref.call) for ref in refs] for key, refs in sources.items()}
    finished: dict[_Key, bool] = {}
    pending = [(key, False) for key in reversed([*((ref.layer, ref.call) for ref in outputs), *parents])]
    order = []
    while pending:
        key, is_done = pending.pop()
        if is_done:
            finished[key] = True
            order.append(key)
        elif key not in finished:
            finished[key] = False
            pending += [(key, True), *((parent, False) for parent in reversed(parents.get(key, ())))]
        elif not finished[key]:
            raise Malformed(f"the layer {key[0]!r} depends on its own result")
    depths: dict[_Key, int] = {}
    of_layers: dict[str, int] = {}
    for key in reversed(order):
        depths[key] = of_layers[key[0]] = max(depths.get(key, 0), of_layers.get(key[0], 0))
        for parent in parents.get(key, ()):
            depths[parent] = max(depths.get(parent, 0), depths[key] + 1)
    return sorted(depths, key=lambda key: -depths[key])


def _output_names(model: Model) -> list[str]:
    """Their keys, or else their layers' names. A layer's further outputs get `_1`, `_2` and so on."""
    names = Names()
    return model.output_keys or [names.claim(ref.layer) for ref in model.outputs]
