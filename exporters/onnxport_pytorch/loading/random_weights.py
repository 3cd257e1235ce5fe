"""Refusing a model whose code has left weights that nothing trained: random ones, or those of a skipped training."""

from __future__ import annotations

import hashlib
import inspect
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from onnxport._exporting.questions import about_weights
from onnxport.graph import Array
from onnxport.plugin import Job, UsageError
from onnxport_pytorch.libraries import patched

Held = dict[str, torch.Tensor | Array]


@dataclass
class Doubt:
    """Values that are not known to be trained."""

    names: Sequence[str]
    twin: torch.nn.Module | None = None
    """A second build, in which they differ. If it gives the same results, they do not matter."""
    was_training_skipped: bool = False

    def question(self, job: Job) -> UsageError:
        return about_weights(job, self.names, was_training_skipped=self.was_training_skipped)


@contextmanager
def noting_unloaded() -> Iterator[dict[torch.Tensor, bytes]]:
    """The learned tensors that the user's `load_state_dict` passes over, each with its digest at that time."""
    unloaded, load = dict[torch.Tensor, bytes](), torch.nn.Module.load_state_dict

    def noting(module: torch.nn.Module, *arguments: Any, **keywords: Any) -> Any:
        result = load(module, *arguments, **keywords)
        parameters, missing = learned(module), set(result.missing_keys)
        if "-packages" not in sys._getframe(1).f_code.co_filename:
            fresh = (t for name, t in parameters.items() if name in missing and t not in loaded)
            unloaded.update({tensor: digest(tensor) for tensor in fresh if tensor not in unloaded})
        loaded.update(tensor for name, tensor in parameters.items() if name not in missing)
        for tensor in loaded & unloaded.keys():
            del unloaded[tensor]
        return result

    loaded: set[torch.Tensor] = set()
    with patched(torch.nn.Module, "load_state_dict", noting):
        yield unloaded


def trainable(module: torch.nn.Module, *, remove_duplicate: bool = True) -> dict[str, torch.Tensor]:
    named = module.named_parameters(remove_duplicate=remove_duplicate)
    return {name: tensor for name, tensor in named if tensor.requires_grad}


def learned(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """What training changes: the trainable parameters, and the running statistics of normalisations."""
    statistics = {n: t for n, t in module.named_buffers() if n.endswith(("running_mean", "running_var"))}
    return trainable(module, remove_duplicate=False) | statistics


def held_arrays(module: torch.nn.Module) -> Held:
    """Its parameters and buffers, and the tensors and arrays that its parts hold or that their methods name."""
    found: Held = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    known = set(map(id, found.values()))
    for path, part in module.named_modules():
        own = {f"{path}.{name}".lstrip("."): item for name, item in vars(part).items() if name != "_modules"}
        for name, item in (*own.items(), *_globals_of(type(part))):
            found |= {key: array for key, array in _arrays_in(name, item) if id(array) not in known}
    return found


def _globals_of(kind: type) -> Iterator[tuple[str, object]]:
    for base in (base for base in kind.__mro__ if not base.__module__.startswith(("torch.", "builtins"))):
        for name, item in vars(base).items():
            if inspect.isfunction(item):
                yield from ((key, item.__globals__[key]) for key in item.__code__.co_names if key in item.__globals__)
            else:
                yield name, item


def _arrays_in(name: str, item: object, depth: int = 0) -> Iterator[tuple[str, torch.Tensor | Array]]:
    if isinstance(item, torch.Tensor) or (isinstance(item, np.ndarray) and item.dtype.kind in "biuf"):
        yield name, item
    elif isinstance(item, torch.nn.Module):
        yield from ((f"{name}.{key}", tensor) for key, tensor in item.state_dict(keep_vars=True).items())
    elif isinstance(item, dict | list | tuple) and depth < 2:
        for key, part in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _arrays_in(f"{name}.{key}", part, depth + 1)


def still_untrained(parameters: Mapping[str, torch.Tensor], digests: Collection[bytes]) -> list[str]:
    """Those that are as they were when their training was skipped. A few constant ones may be so by chance."""
    same = {name: tensor for name, tensor in parameters.items() if digests and digest(tensor) in digests}
    return [name for name, t in same.items() if len(same) == len(parameters) or t.unique().numel() > 1]


def differing(first: Held, second: Held) -> list[str]:
    """A lazy parameter is drawn at the first call, so it always differs."""
    return [
        name
        for name, array in first.items()
        if is_lazy(array) or name not in second or digest(array) != digest(second[name])
    ]


def is_lazy(item: object) -> bool:
    """Whether it is a parameter or buffer that gets its shape and values at the model's first call."""
    return isinstance(item, torch.Tensor) and torch.nn.parameter.is_lazy(item)


def digest(array: torch.Tensor | Array) -> bytes:
    if isinstance(array, torch.Tensor):
        if is_lazy(array) or array.is_meta or array.is_quantized:
            return b""
        array = array.detach().to_dense().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
    return hashlib.sha1(np.ascontiguousarray(array).data, usedforsecurity=False).digest()
