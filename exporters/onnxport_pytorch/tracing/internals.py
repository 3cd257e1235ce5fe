"""The private parts of PyTorch that we use, which move between its versions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from onnxport_pytorch.libraries import patched

FUNCTION_HOLDERS = (torch._C._nn, torch, torch.nn.functional)
"""The modules that hold the Python functions of operators. The first that has a name holds the compiled function."""


def decomposing(table: Mapping[Any, Callable[..., Any]]) -> AbstractContextManager[None]:
    """Have the dynamo exporter break these operators into others in our way. It has no option for that."""
    module = import_module("torch.onnx._internal.exporter._decomp")
    theirs = module.create_onnx_friendly_decomposition_table
    return patched(module, theirs.__name__, lambda *arguments, **options: {**theirs(*arguments, **options), **table})


def real_values_beside_symbols() -> AbstractContextManager[None]:
    """Within the block, fake tensors also compute their real values, so a run on them gets past any branch."""
    settings: Any = import_module("torch._functorch.config")
    block: AbstractContextManager[None] = settings.patch(fake_tensor_propagate_real_tensors=True)
    return block


def script_registry() -> Any:
    """The TorchScript exporter's table of translations. Those of an opset are added when its module is imported."""
    is_moved = find_spec("torch.onnx._internal.torchscript_exporter") is not None  # in 2.9
    home = "torch.onnx._internal.torchscript_exporter" if is_moved else "torch.onnx"
    for opset in range(9, 21):
        import_module(f"{home}.symbolic_opset{opset}")
    return import_module(f"{home if is_moved else 'torch.onnx._internal'}.registration").registry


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
