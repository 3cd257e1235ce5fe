"""The private parts of PyTorch that we use, which move between its versions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import torch


def script_registry() -> Any:
    """The TorchScript exporter's table of translations."""
    try:
        return import_module("torch.onnx._internal.torchscript_exporter.registration").registry
    except ImportError:  # before 2.9
        import_module("torch.onnx.utils")
        return import_module("torch.onnx._internal.registration").registry


def _recurrence_patches() -> list[Any]:
    try:
        patches = import_module("torch.export._patches")
        return [patches.register_lstm_while_loop_decomposition, patches.register_gru_while_loop_decomposition]
    except (ImportError, AttributeError):
        return []


def has_dynamic_recurrences() -> bool:
    """Without this, dynamo fixes an LSTM's or GRU's length, and only the TorchScript exporter keeps it dynamic."""
    return bool(_recurrence_patches())


@contextmanager
def recurrences_of_any_length() -> Iterator[None]:
    """Keep an LSTM's or GRU's length symbolic, in every export of a process.

    PyTorch swaps in loops for these operators only while it captures. Its later passes unroll them, so the example's
    length gets into the shapes; and the unrolling kernel stays in the dispatch cache, where the next export finds it.
    """
    with ExitStack() as stack:
        for patch in _recurrence_patches():
            stack.enter_context(patch())
        for operator in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
            cache = getattr(operator, "_dispatch_cache", {})
            cache.clear()
            stack.callback(cache.clear)
        yield
