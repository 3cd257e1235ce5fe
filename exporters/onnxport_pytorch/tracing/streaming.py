"""A model whose result depends on its earlier calls. What it keeps between them becomes inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from onnxport._base.specs import concrete
from onnxport._exporting.questions import about_state
from onnxport._inputs.sizes import sizes_in
from onnxport._verify.measure import relative_error
from onnxport.graph import Array, Arrays, Dim
from onnxport.plugin import Job, OnnxportError, TensorSpec
from onnxport_pytorch.loading.loaded_model import LoadedModel, seeded
from onnxport_pytorch.loading.random_weights import digest, is_lazy
from onnxport_pytorch.loading.state import Snapshot
from onnxport_pytorch.tracing.faults import frozen_axis
from onnxport_pytorch.tracing.inputs import Signature
from onnxport_pytorch.tracing.io_wrapper import FlatIO, Slot, to_array
from onnxport_pytorch.tracing.perturbation import WINDOWS, Disturbance

_NOISE = 1e-5
_OF_EVERY_MODULE = set(vars(torch.nn.Module()))
_Results = list[list[Array]]
_Attribute = tuple[str, str]
"""A module's path, and the name of something that it holds."""


class Stream:
    """Looks for state in a model that runs on `feed`."""

    def __init__(self, job: Job, loaded: LoadedModel, flat: FlatIO, feed: Arrays) -> None:
        self._job, self._loaded, self._flat, self._feed = job, loaded, flat, feed
        self._awkward_axes: dict[_Attribute, str] = {}
        rng = np.random.default_rng(1)
        other = {name: _another(array, rng) for name, array in feed.items()}
        self._feeds = [feed, other, {name: _another(array, rng) for name, array in other.items()}, feed]

    def with_state(self) -> tuple[FlatIO, Arrays, dict[str, str]] | None:
        """The model with its state as inputs and outputs, its example, and `Conversion.states`. None if it has none."""
        if not (self._changes_as_it_runs() and self._remembers()):
            return None
        truth, attributes = self._calls(self._flat), self._changed()
        slots = [slot for attribute in attributes if (slot := self._slot(attribute))]
        if self._loaded.is_scripted or not slots:
            raise self._question(attributes, can_carry=False)
        is_zero = self._reproduces(slots, truth, from_zeros=True)
        if not (is_zero or self._reproduces(slots, truth, from_zeros=False)) or self._reads_more_than(slots):
            raise self._question(attributes, can_carry=False)
        for slot in list(slots):  # some are only written
            fewer = [other for other in slots if other is not slot]
            if fewer and self._reproduces(fewer, truth, from_zeros=is_zero) and not self._reads_more_than(fewer):
                slots = fewer
        for slot in slots:
            if axis := self._awkward_axes.get((slot.path, slot.attribute)):
                raise frozen_axis(axis, f"the state {slot.specs[0].name} has a size that is computed from it")
        if not is_zero and self._job.state != "carry":
            raise self._question([(slot.path, slot.attribute) for slot in slots], can_carry=True)
        flat = self._flat_with(slots)
        return flat, self._feed | self._start(slots, is_zero), flat.states if is_zero else {}

    def _call(self, flat: FlatIO, feed: Arrays) -> list[Array]:
        with seeded():  # noise is no state
            return [to_array(tensor).copy() for tensor in flat(*(tensor.clone() for tensor in flat.tensors(feed)))]

    def _calls(self, flat: FlatIO) -> _Results:
        with self._loaded.evaluating():
            return [self._call(flat, feed) for feed in self._feeds]

    def _changes_as_it_runs(self) -> bool:
        module = self._loaded.module
        if self._loaded.is_scripted and "prim::SetAttr" in str(getattr(module, "inlined_graph", "")):
            return True
        tensors = [t for t in (*module.parameters(), *module.buffers()) if not is_lazy(t)]
        versions = [tensor._version for tensor in tensors if not tensor.is_inference()]
        with self._loaded.evaluating() as snapshot:
            self._call(self._flat, self._feed)
            return snapshot.restore() or versions != [t._version for t in tensors if not t.is_inference()]

    def _remembers(self) -> bool:
        """A cache changes the model too, but not its results."""
        with self._loaded.evaluating():
            afresh = self._call(self._flat, self._feeds[1])
        first, second, _, last = self._calls(self._flat)
        return not _same([first, afresh], [last, second]) or self._reads_more_than([])

    def _reads_more_than(self, slots: Sequence[Slot]) -> bool:
        """Whether a call reads anything that changes from call to call, apart from the slots."""
        flat = self._flat_with(slots) if slots else self._flat
        with self._loaded.evaluating():
            self._call(self._flat, self._feeds[0])
            after_one = Snapshot(self._loaded.module)
            self._call(self._flat, self._feeds[1])
            if not (places := list(after_one.moved())):
                return False
            growing = list(after_one.grown())
            feed, after_two = self._feeds[2] | self._start(slots, from_zeros=False), Snapshot(self._loaded.module)
            want = self._call(flat, feed)
            for length in WINDOWS if growing else [0]:
                after_two.restore()
                disturbance = Disturbance(places, growing, length)
                try:
                    if not _same([want], [self._call(flat, feed)]) or disturbance.has_asked_a_counter:
                        return True
                except (RuntimeError, ValueError, LookupError):  # as when a counter is an index
                    return True
            return False

    def _attributes(self) -> dict[_Attribute, Any]:
        found: dict[_Attribute, Any] = {}
        for path, part in self._loaded.module.named_modules():
            own = {name: item for name, item in vars(part).items() if name not in _OF_EVERY_MODULE}
            every = {**own, **dict(part.named_buffers(recurse=False)), **dict(part.named_parameters(recurse=False))}
            found |= {(path, name): item for name, item in every.items()}
        return found

    def _changed(self) -> list[_Attribute]:
        with self._loaded.evaluating():
            before = {key: _fingerprint(item) for key, item in self._attributes().items()}
            changed = []
            for feed in self._feeds[:2]:
                self._call(self._flat, feed)
                changed += [key for key, item in self._attributes().items() if before.get(key) != _fingerprint(item)]
            return list(dict.fromkeys(changed))

    def _after_a_call(self, attribute: _Attribute, feed: Arrays) -> tuple[list[Any], pytree.TreeSpec]:
        with self._loaded.evaluating():
            self._call(self._flat, feed)
            leaves, layout = pytree.tree_flatten(self._attributes().get(attribute))
            return [leaf.clone() if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves], layout

    def _slot(self, attribute: _Attribute) -> Slot | None:
        """None unless it holds only tensors. Each of their axes should be fixed, or be a dynamic axis of the inputs."""
        leaves, layout = self._after_a_call(attribute, self._feed)
        if not leaves or not all(isinstance(leaf, torch.Tensor) for leaf in leaves):
            return None
        shapes = [list[Dim](leaf.shape) for leaf in leaves]
        for axis, size in sizes_in(self._feed, self._flat.signature.specs).items():
            larger = self._flat.signature.doubled(self._feed, axis)
            try:
                others = self._after_a_call(attribute, larger)[0]
            except (RuntimeError, ValueError, IndexError):
                continue  # the export finds out that this axis cannot be dynamic
            for shape, other in zip(shapes, others, strict=False):
                pairs = zip(shape, other.shape, strict=False)
                if any(isinstance(a, int) and a != b and (a, b) != (size, 2 * size) for a, b in pairs):
                    self._awkward_axes[attribute] = axis
                shape[:] = [axis if (a, b) == (size, 2 * size) else a for a, b in zip(shape, other.shape, strict=False)]
        name = ".".join(filter(None, attribute))
        name = f"self.{name}" if name in self._flat.signature.names else name
        names = [name] if layout.is_leaf() else [f"{name}.{index}" for index in range(len(leaves))]
        types = [str(leaf.dtype).removeprefix("torch.") for leaf in leaves]
        return Slot(*attribute, layout, [*map(TensorSpec, names, map(tuple, shapes), types)])

    def _flat_with(self, slots: Sequence[Slot]) -> FlatIO:
        own: Signature = self._flat.signature
        signature = replace(own, specs=[*own.specs, *(spec for slot in slots for spec in slot.specs)])
        return FlatIO(self._job, self._loaded.module, signature, slots)

    def _start(self, slots: Sequence[Slot], from_zeros: bool) -> Arrays:
        sizes, own = sizes_in(self._feed, self._flat.signature.specs), self._attributes()
        start = {}
        for slot in slots:
            first = None if from_zeros else own.get((slot.path, slot.attribute))
            leaves = [0] * len(slot.specs) if first is None else pytree.tree_leaves(first)
            for spec, leaf in zip(slot.specs, leaves, strict=True):
                values = to_array(leaf) if isinstance(leaf, torch.Tensor) else leaf
                start[str(spec.name)] = np.full(concrete(spec, sizes), values, spec.dtype)
        return start

    def _reproduces(self, slots: Sequence[Slot], truth: _Results, *, from_zeros: bool) -> bool:
        """Whether separate calls, with only these slots passed from one to the next, give what the model gives."""
        flat, results = self._flat_with(slots), []
        try:
            state = self._start(slots, from_zeros)
            for feed in self._feeds:
                with self._loaded.evaluating():
                    found = self._call(flat, feed | state)
                results.append(found[: -len(state)])
                following = dict(zip(state, found[-len(state) :], strict=True))
                if any(array.shape != state[name].shape for name, array in following.items()):
                    return False
                state = following
        except (OnnxportError, MemoryError):
            raise
        except Exception:  # the model does not take such a state, or started with none
            return False
        return _same(truth, results)

    def _question(self, attributes: Sequence[_Attribute], *, can_carry: bool) -> OnnxportError:
        return about_state(self._job, [".".join(filter(None, parts)) for parts in attributes], can_carry=can_carry)


def _another(array: Array, rng: np.random.Generator) -> Array:
    """Other values that are as valid: smaller floats, or the same integers in another order along the last axis."""
    if array.dtype.kind == "f":
        return np.asarray(array * rng.uniform(0.3, 0.9, array.shape), array.dtype)
    is_ids = array.ndim > 1 and array.dtype.kind != "b" and array.max(initial=0) > 1
    return rng.permuted(array, axis=-1) if is_ids else array


def _fingerprint(item: object) -> list[object]:
    leaves = pytree.tree_leaves(item)
    return [
        (id(x), digest(x)) if isinstance(x, torch.Tensor) else x if isinstance(x, int | float) else id(x)
        for x in leaves
    ]


def _same(first: _Results, second: _Results) -> bool:
    pairs = (pair for results in zip(first, second, strict=True) for pair in zip(*results, strict=True))
    return all(a.shape == b.shape and relative_error(b, a) <= _NOISE for a, b in pairs)
