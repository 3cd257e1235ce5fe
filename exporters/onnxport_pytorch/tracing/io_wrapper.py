"""Any model as one that takes tensors in order and returns named tensors, which is what ONNX can hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
from torch.utils import _pytree as pytree

from onnxport.graph import Array, Arrays, Names, did_you_mean, listing
from onnxport.plugin import Job, TensorSpec, UnsupportedError, UsageError
from onnxport_pytorch.loading.state import Snapshot
from onnxport_pytorch.tracing.inputs import Signature

PREFIX = "model."
"""What `FlatIO` adds to the paths of modules and weights."""
ENTRY = ":input"
"""After a submodule's path, this stands for its input."""
_NAMELESS = "output"


class Outputs:
    """Chooses and names the outputs. The model's first run settles them, be it traced or eager."""

    def __init__(self, job: Job, module: torch.nn.Module, inputs: Sequence[str]) -> None:
        self._job, self._inputs = job, inputs
        self._paths = [] if isinstance(module, torch.jit.ScriptModule) else [path for path, _ in module.named_modules()]
        self.modules = [name for name in job.outputs if name and name in self._paths]
        self.sources: dict[str, str] = {}
        """For each ONNX output, its name among the model's results."""
        self.ranks: list[int] = []
        self.left_out: list[str] = []
        """The results that are no tensors, unless `--output` has chosen among the others."""

    def pick(
        self, result: object, inner: Mapping[str, torch.Tensor], states: Mapping[str, torch.Tensor]
    ) -> tuple[torch.Tensor, ...]:
        names, leaves = Names(), list(_leaves(result, ""))
        returned = {names.claim(name or _NAMELESS): leaf for name, leaf in leaves if isinstance(leaf, torch.Tensor)}
        found = {**inner, **returned}
        chosen, found = list(found), found | dict(states)
        if not self.sources:
            self.sources = self._choose(list(returned), chosen) if self._job.outputs else self._all(returned)
            self.sources |= {name: name for name in states}
            self.ranks = [found[source].dim() for source in self.sources.values()]
            others = [name for name, leaf in leaves if not (leaf is None or isinstance(leaf, torch.Tensor))]
            self.left_out = [] if self._job.outputs else others
        if any(source not in found for source in self.sources.values()):
            raise ValueError("the number of outputs depends on the input")
        return tuple(found[source] for source in self.sources.values())

    def _all(self, returned: Iterable[str]) -> dict[str, str]:
        sources = {f"{name}_out" if name in self._inputs else name: name for name in returned}
        if not sources:
            message = "the model returns no tensor. Return tensors, alone or in tuples, lists, dicts or dataclasses."
            raise UnsupportedError("no_outputs", message)
        return sources

    def _choose(self, returned: Sequence[str], found: Sequence[str]) -> dict[str, str]:
        wanted = self._job.outputs
        if taken := [name for name in wanted if name in self._inputs]:
            raise UsageError("bad_output", f"{taken[0]!r} is an input of the model. Give the output another name.")
        unknown = [name for name in wanted if name not in found]
        if not unknown:
            return {name: name for name in wanted}
        if unknown[0] in self.modules:
            message = f"the submodule {unknown[0]!r} is not called, or returns no tensor. Name another in --output."
            raise UsageError("unknown_output", message)
        choices = [*found, *self._paths]
        is_misspelt = any("." in name or get_close_matches(name, self._paths, cutoff=0.8) for name in unknown)
        nameless = [name for name in returned if name.startswith(_NAMELESS) and name not in wanted]
        if is_misspelt or len(unknown) != len(nameless):
            message = f"--output names {unknown[0]!r}, which is no submodule. The model returns: {listing(returned)}."
            raise UsageError("unknown_output", message + did_you_mean(unknown[0], choices))
        renamed = dict(zip(unknown, nameless, strict=True))
        return {name: renamed.get(name, name) for name in wanted}


def _leaves(item: object, name: str) -> Iterator[tuple[str, object]]:
    """The tensors and other values in a result, named by their keys, fields and positions."""
    parts: Iterable[tuple[object, object]] = ()
    if isinstance(item, Mapping):
        parts = item.items()
    elif dataclasses.is_dataclass(item):
        parts = [(field.name, getattr(item, field.name)) for field in dataclasses.fields(item)]
    elif isinstance(item, torch.distributions.Distribution):
        parts = _parameters_of(item)
    elif isinstance(item, SimpleNamespace):
        parts = vars(item).items()
    elif isinstance(item, tuple) and hasattr(item, "_fields"):
        parts = zip(item._fields, item, strict=True)
    elif isinstance(item, list | tuple) and len(item) == 1:
        yield from _leaves(item[0], name)
    elif isinstance(item, list | tuple):
        name, parts = name or _NAMELESS, enumerate(item)
    else:
        yield name, item
    for key, part in parts:
        yield from _leaves(part, f"{name}_{key}" if name else str(key))


def _parameters_of(distribution: torch.distributions.Distribution) -> list[tuple[str, object]]:
    """Those that it was made with, such as a policy's `logits`, or those of the distribution that it wraps."""
    own = vars(distribution)
    if "base_dist" in own and not own.get("transforms"):
        return _parameters_of(own["base_dist"])
    names = [name for name in distribution.arg_constraints if name in own]
    return [(name, own[name]) for name in names if own.get("_param", own[name]) is own[name]]


def first_tensor(result: object) -> torch.Tensor | None:
    return next((leaf for _, leaf in _leaves(result, "") if isinstance(leaf, torch.Tensor)), None)


@contextmanager
def watching(module: torch.nn.Module, paths: Iterable[str], see: Callable[[str, torch.Tensor], None]) -> Iterator[None]:
    """Show `see` a copy of each named submodule's first result. The next layer may overwrite the original."""

    def hook(path: str, _module: object, _arguments: object, result: object) -> None:
        if (tensor := first_tensor(result)) is not None:
            see(path, tensor.clone())

    with ExitStack() as hooks:
        for path in paths:
            hooks.enter_context(module.get_submodule(path).register_forward_hook(partial(hook, path)))
        yield


@dataclasses.dataclass(frozen=True)
class Slot:
    """An attribute of a submodule that carries tensors from one call to the next."""

    path: str
    attribute: str
    layout: pytree.TreeSpec
    """How the tensors are nested in it."""
    specs: Sequence[TensorSpec]


class FlatIO(torch.nn.Module):
    """The tensors of the `slots` come last, among both the inputs and the outputs."""

    def __init__(self, job: Job, module: torch.nn.Module, signature: Signature, slots: Sequence[Slot] = ()) -> None:
        super().__init__()
        self.model, self.signature, self.slots, self.training = module, signature, slots, False
        self.outputs = Outputs(job, module, signature.names)
        self.states = {str(spec.name): f"{spec.name}_out" for slot in slots for spec in slot.specs}

    def train(self, mode: bool = True) -> Self:
        """The exporters set and restore the mode of the whole tree. `LoadedModel.evaluating` looks after it."""
        return self

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        own = len(tensors) - len(self.states)
        given = dict(zip(self.signature.names, tensors[:own], strict=False))
        written = {name: given[name].clone() for name in self.signature.written}
        arguments, keywords = self.signature.arrange(list((given | written).values()))
        inner: dict[str, torch.Tensor] = {}
        with self._holding(tensors[own:]) as following, watching(self.model, self.outputs.modules, inner.__setitem__):
            result = self.signature.entry(self.model)(*arguments, **keywords)
        states = {f"{name}_out": tensor for name, tensor in written.items()}
        return self.outputs.pick(result, inner, states | dict(zip(self.states.values(), following, strict=True)))

    @contextmanager
    def _holding(self, tensors: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
        """Put copies of the tensors in the slots. When the block ends, the list has what the model left there."""
        given, following, earlier = iter(tensors), list[torch.Tensor](), []
        for slot in self.slots:
            part = self.model.get_submodule(slot.path)
            tables: list[dict[str, Any]] = [part._buffers, part._parameters]
            table = next((table for table in tables if slot.attribute in table), vars(part))
            earlier.append((part, table, slot.attribute, table.get(slot.attribute)))
            table[slot.attribute] = pytree.tree_unflatten([next(given).clone() for _ in slot.specs], slot.layout)
        try:
            yield following
            following += [t.clone() for part, _, name, _ in earlier for t in pytree.tree_leaves(getattr(part, name))]
        finally:  # the exporters refuse a module that a run has changed
            for _, table, name, value in earlier:
                table[name] = value

    @contextmanager
    def left_unchanged(self) -> Iterator[None]:
        """For one of several runs within `LoadedModel.evaluating`."""
        snapshot = Snapshot(self.model)
        try:
            yield
        finally:
            snapshot.restore()

    def tensors(self, feed: Arrays) -> tuple[torch.Tensor, ...]:
        """Copies, since a model may write to its inputs."""
        return tuple(torch.from_numpy(np.array(feed[name])) for name in self.signature.names)


def to_array(tensor: torch.Tensor) -> Array:
    """As ONNX holds it: a complex number is a pair of reals."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
