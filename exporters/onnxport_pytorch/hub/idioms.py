"""Idioms of Transformers' models that TorchScript's tracer would freeze or refuse."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from onnxport_pytorch.hub.complex_numbers import as_pairs
from onnxport_pytorch.libraries import patched
from onnxport_pytorch.tracing.faults import is_users
from onnxport_pytorch.tracing.symbolic_sizes import integers_that_stay_traced

_OPSET_OF_CAST_LIKE = 15


@contextmanager
def following_idioms(model: torch.nn.Module) -> Iterator[None]:
    files = [file for file in {inspect.getfile(type(part)) for part in model.modules()} if is_users(file)]
    with integers_that_stay_traced(files), as_pairs(), _with_copies(), _with_traced_splits():
        yield


@contextmanager
def _with_copies() -> Iterator[None]:
    """A layer overwrites its state with `copy_`, which the exporter converts only for a slice."""

    def copy(g: Any, target: Any, source: Any, *_: object) -> Any:
        return g.op("Expand", g.op("CastLike", source, target), g.op("Shape", target))

    torch.onnx.register_custom_op_symbolic("aten::copy", copy, _OPSET_OF_CAST_LIKE)
    try:
        yield
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::copy", _OPSET_OF_CAST_LIKE)


def _with_traced_splits() -> AbstractContextManager[None]:
    """PyTorch makes a plain number of the size in `x.split(batch)`."""
    usual: Any = torch.Tensor.split

    def split(tensor: Any, split_size: Any, dim: int = 0) -> Any:
        if not (torch.jit.is_tracing() and isinstance(split_size, torch.Tensor) and split_size.dim() == 0):
            return usual(tensor, split_size, dim)
        starts: list[Any] = [split_size * index for index in range(-(-tensor.shape[dim] // split_size))]
        ends = [*starts[1:], tensor.shape[dim]]
        return tuple(tensor.narrow(dim, start, end - start) for start, end in zip(starts, ends, strict=True))

    return patched(torch.Tensor, "split", split)
