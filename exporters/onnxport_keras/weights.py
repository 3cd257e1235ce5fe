"""Giving each layer its arrays from the weight file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from onnxport.graph import Array, counted, listing
from onnxport.plugin import InvalidError
from onnxport_keras.classes import NOT_TRAINED, snake_case, weight_names
from onnxport_keras.layers import Layer
from onnxport_keras.stored import Named, Stored
from onnxport_keras.upgrades import arrays_per_weight, upgrade_arrays
from onnxport_keras.writer import Writer

_ATTENTION_PARTS = ("query_dense", "key_dense", "value_dense", "output_dense")


class Matcher:
    def __init__(self, stored: Stored, writer: Writer) -> None:
        self._stored, self._writer = stored, writer
        self._left = dict(stored.tree)
        self._folders: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """What lies directly under each path of the tree."""
        self._seen: dict[str, Layer] = {}

    def match(self, root: Layer) -> bool:
        """Fill in each layer's `arrays`, and say whether the outermost layers were found under their own names."""
        if self._stored.lists is not None:
            return self._match_lists(root, self._stored.lists)
        for path in self._left:
            while path:
                path, _, name = path.rpartition("/")
                self._folders[path][name] = None
        self._match_tree(root, "")
        if left := [path for path in self._left if "seed_generator" not in path]:
            raise self._misfit(f"no layer takes its {listing(left, 3)}")
        return False

    def _give(self, layer: Layer, arrays: list[Array]) -> None:
        arrays = [_as_float32(array) for array in arrays]
        layer.arrays = arrays if layer.is_custom else upgrade_arrays(layer, arrays, self._writer)

    def _misfit(self, cause: str) -> InvalidError:
        advice = "Check that the architecture and the weights belong together."
        return InvalidError(
            "wrong_weights", f"these weights do not fit: {cause}.", advice=advice, file=self._stored.path
        )

    def _match_lists(self, root: Layer, lists: dict[str, Named]) -> bool:
        """Keras goes by the order of the layers. Their names are surer, but differ if the model was built again."""
        layers = [layer for layer in root.inner if layer.kind != "InputLayer"]
        filled = {name: named for name, named in lists.items() if named}
        needy = [layer for layer in layers if any(weight_names(inner) for inner in layer.with_inner())]
        are_named = all("name" in layer.entry or "name" in layer.saved for layer in needy)
        is_by_name = are_named and {layer.name for layer in needy} <= filled.keys() <= {layer.name for layer in layers}
        if is_by_name:
            found = {layer: filled.get(layer.name, []) for layer in layers}
        elif len(needy) == len(filled):
            found = dict(zip(needy, filled.values(), strict=True))
        elif len(rows := [named for name, named in lists.items() if named or "input" not in name]) == len(layers):
            found = dict(zip(layers, rows, strict=True))  # custom layers may or may not have weights
        else:
            raise self._misfit(
                f"they are for {counted(len(filled), 'layer')}, and the model has {len(needy)} with weights"
            )
        for layer in layers:
            self._share_out(layer, found.get(layer, []))
        return is_by_name

    def _share_out(self, layer: Layer, named: Named) -> None:
        """A wrapper or a nested model has one list for all that is in it."""
        if not layer.inner:
            self._give(layer, [array for _, array in named])
        elif layer.kind in ("TimeDistributed", "SpectralNormalization"):
            self._share_out(layer.inner[0], [item for item in named if "vector_u" not in item[0]])
        elif layer.kind == "Bidirectional" and len(named) % 2 == 0:
            self._share_out(layer.inner[0], named[: len(named) // 2])
            self._share_out(layer.inner[1], named[len(named) // 2 :])
        else:
            owned = self._by_name(layer, named) or self._by_order(layer, named)
            for inner in layer.inner:
                self._share_out(inner, owned[inner])

    def _count(self, layer: Layer) -> int | None:
        counts = [(weight_names(inner), arrays_per_weight(inner, self._writer)) for inner in layer.with_inner()]
        return None if any(names is None for names, _ in counts) else sum(len(names or ()) * n for names, n in counts)

    def _by_name(self, layer: Layer, named: Named) -> dict[Layer, Named] | None:
        """A weight's name usually holds its layer's. It does not if Keras had to make it unique."""
        owners: defaultdict[str, set[Layer]] = defaultdict(set)
        for inner in layer.inner:
            for part in inner.with_inner():
                owners[part.name].add(inner)
        owned: dict[Layer, Named] = {inner: [] for inner in layer.inner}
        for name, array in named:
            found = {owner for word in name.split("/")[:-1] for owner in owners.get(word, ())}
            if len(found) != 1:
                return None
            owned[found.pop()].append((name, array))
        return owned if all(self._count(inner) in (None, len(own)) for inner, own in owned.items()) else None

    def _by_order(self, layer: Layer, named: Named) -> dict[Layer, Named]:
        """The weights that are trained come first, and then the others."""
        places = [(is_fixed, inner) for inner in layer.inner for is_fixed in self._fixed(inner, named)]
        places.sort(key=lambda place: place[0])
        if len(places) != len(named):
            raise self._misfit(
                f"{layer.name!r} has {counted(len(places), 'weight')}, and they hold {len(named)} for it"
            )
        owned: dict[Layer, Named] = {inner: [] for inner in layer.inner}
        for (_, inner), item in zip(places, named, strict=True):
            owned[inner].append(item)
        return owned

    def _fixed(self, layer: Layer, named: Named, is_frozen: bool = False) -> Iterator[bool]:
        """For each array in the layer, whether training leaves it alone."""
        is_frozen |= not layer.is_trainable
        if (names := weight_names(layer)) is None:
            names = [name for name, _ in named if layer.name in name.split("/")[:-1]]
        for inner in layer.inner:
            yield from self._fixed(inner, named, is_frozen)
        yield from [is_frozen or name in NOT_TRAINED for name in names] * arrays_per_weight(layer, self._writer)

    def _match_tree(self, layer: Layer, folder: str) -> None:
        inside = f"{folder}/" if folder else ""
        if layer.model or layer.kind == "StackedRNNCells":
            container = "layers" if layer.model else "cells"
            self._match_container(layer.inner, inside + container)
            for name in self._folders[folder].keys() - {container}:  # such as a compiled model's optimiser
                self._take_all(inside + name)
            return
        for key, part in layer.parts.items():
            self._match_tree(part, inside + key)
        places = ["vars"]
        if weight_names(layer) is not None:
            places += [f"{part}/vars" for part in (*_ATTENTION_PARTS, "cell")]
        self._give(layer, [array for place in places for array in self._take_all(inside + place).values()])
        if weight_names(layer) is None:
            found = self._take_all(folder).items()
            layer.sublayers = {path.removeprefix(inside).replace("/vars", ""): _as_float32(x) for path, x in found}
        twin = self._seen.setdefault(layer.name, layer)
        if not layer.arrays and (twin.kind, str(twin.config)) == (layer.kind, str(layer.config)):
            layer.arrays = twin.arrays  # a layer that two nested models share is saved only once

    def _match_container(self, layers: list[Layer], folder: str) -> None:
        """A layer's key is not its name. It is its class's, numbered in the order of the layers."""
        by_class: defaultdict[str, list[Layer]] = defaultdict(list)
        for layer in layers:
            if not layer.is_operator and layer.kind != "InputLayer":
                by_class[snake_case(layer.entry["class_name"])].append(layer)
        for key, own in by_class.items():
            for index, layer in enumerate(own):
                self._match_tree(layer, f"{folder}/{key}_{index}" if index else f"{folder}/{key}")

    def _take_all(self, path: str) -> dict[str, Array]:
        """What lies at this path or under it, with numbered arrays in their order. Random states are passed over."""
        found = {path: self._left.pop(path)} if path in self._left else {}
        for name in sorted(self._folders.get(path, ()), key=lambda name: (len(name), name)):
            within = self._take_all(f"{path}/{name}")
            found |= {} if "seed_generator" in name else within
        return found


def _as_float32(array: Array) -> Array:
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
