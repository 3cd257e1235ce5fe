"""Timing eager PyTorch on a GPU on the same terms as ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any

import torch
from torch.utils._pytree import tree_map_only


def timed_on_gpu(
    module: torch.nn.Module, copy_inputs: Callable[[], tuple[Sequence[object], Mapping[str, object]]]
) -> Callable[[], object]:
    """A call in full float32 that copies its inputs to the GPU and its results back, as a session's run does."""

    def forward() -> object:
        with torch.inference_mode(), _without_tf32():
            arguments, keywords = copy_inputs()
            result = tree_map_only(torch.Tensor, torch.Tensor.cpu, module(*arguments, **keywords))
        torch.cuda.synchronize()
        return result

    forward()
    with _marked(module):  # the hooks take time, so only this one call has them
        forward()
    return forward


@contextmanager
def _without_tf32() -> Iterator[None]:
    with ExitStack() as stack:
        backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn]
        for backend in backends:
            with suppress(RuntimeError):  # PyTorch will not give this flag once `fp32_precision` contradicts it
                stack.callback(setattr, backend, "allow_tf32", backend.allow_tf32)
            backend.allow_tf32 = False
        yield


@contextmanager
def _marked(module: torch.nn.Module) -> Iterator[None]:
    """Within the block, each submodule's call is an NVTX range of its path, if `nvtx` is installed."""
    with ExitStack() as hooks:
        with suppress(ImportError):
            nvtx = import_module("nvtx")
            for path, part in module.named_modules():
                if not isinstance(part, torch.jit.ScriptModule):
                    _mark(part, path or type(part).__name__, nvtx.push_range, nvtx.pop_range, hooks)
        yield


def _mark(
    part: torch.nn.Module, path: str, push: Callable[[str], object], pop: Callable[[], object], hooks: ExitStack
) -> None:
    def enter(*_: object) -> None:
        push(path)

    def leave(*_: object) -> None:
        pop()

    hooks.enter_context(part.register_forward_pre_hook(enter))
    hooks.enter_context(part.register_forward_hook(leave, always_call=True))
