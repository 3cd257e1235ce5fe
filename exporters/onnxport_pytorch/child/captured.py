"""The child's side of `capture`: running the script, and preparing the model that it has called for export."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from onnxport._user_code.script import Observation
from onnxport.graph import Arrays
from onnxport.plugin import Job, TensorSpec
from onnxport_pytorch.loading.loaded_model import Arguments, LoadedModel
from onnxport_pytorch.loading.script import PyTorch
from onnxport_pytorch.reference import Eager
from onnxport_pytorch.tracing.faults import calling_lines, is_branch, show_line, users_line
from onnxport_pytorch.tracing.inputs import Signature
from onnxport_pytorch.tracing.io_wrapper import FlatIO

_LONGEST_PLAIN_ATTENTION = 2048


class ScriptRun:
    loaded: LoadedModel

    def __init__(self, request: dict[str, Any]) -> None:
        self.observation = Observation(PyTorch(), request)

    def finish(self) -> dict[str, Any]:
        observed = self.observation.finish()
        if "torch._dynamo" in sys.modules:
            torch.compiler.set_stance("default")
        torch.set_default_device(None)
        if (module := self.observation.model) is not None:
            _move_to_cpu(module)
            self.loaded = LoadedModel(module=module, format="PyTorch module", trained="unknown", may_keep_state=True)
            self.loaded.needs_tracing = type(module).__module__.startswith("torchvision.models.detection.")
        return observed

    def signature(
        self, call: int, specs: Sequence[TensorSpec], job: Job, batch_may_be_fixed: bool = False
    ) -> Signature:
        seen, names = self.observation.calls[call], [str(spec.name) for spec in specs]

        def arrange(tensors: Sequence[torch.Tensor]) -> Arguments:
            return seen.arguments({**job.call, **dict(zip(names, tensors, strict=True))})

        written = [name for name in self.observation.written_state() if name in names]
        return Signature(specs, arrange, batch_may_be_fixed, seen.entry, written)

    def run(self, call: int, feed: Arrays, job: Job) -> Arrays:
        specs = [TensorSpec(name, array.shape, array.dtype.name) for name, array in feed.items()]
        signature, numbers = self.signature(call, specs, job), self.observation.calls[call].constants

        def arrange(tensors: Sequence[torch.Tensor]) -> Arguments:
            pairs = zip(feed, tensors, strict=True)
            return signature.arrange([t.as_subclass(_Number) if name in numbers else t for name, t in pairs])

        flat = FlatIO(job, self.loaded.module, replace(signature, arrange=arrange))
        with sdpa_kernel(SDPBackend.MATH) if _is_cheap(feed) else nullcontext():
            return Eager(job, self.loaded, flat).answer(feed)


def _is_cheap(feed: Arrays) -> bool:
    """The fused attention does not check that keys and values are equally many. The plain one takes more memory."""
    return all(max(array.shape, default=0) <= _LONGEST_PLAIN_ATTENTION for array in feed.values())


class _Number(torch.Tensor):
    """A tensor in place of a plain number. Python would find it in no set, and a file would not follow its branches."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in ("__bool__", "__int__", "__float__", "__index__", "item"):
            _refuse_reading(args[0])
        return super().__torch_function__(function, types, args, kwargs)  # type: ignore[no-untyped-call]

    def __hash__(self) -> int:
        _refuse_reading(self)
        return id(self)


def _refuse_reading(number: torch.Tensor) -> None:
    line = users_line(calling_lines())
    if number.dim() == 0 and line and is_branch(line):
        raise TypeError(f"the code at {show_line(line)} needs a plain number")


def _move_to_cpu(module: torch.nn.Module) -> None:
    """Also the tensors that are plain attributes. bfloat16, which ONNX Runtime's CPU kernels lack, becomes float32."""

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu()

    module._apply(moved)
    for part in module.modules():
        own: Mapping[str, Any] = {
            name: item for name, item in vars(part).items() if not name.startswith(("_param", "_buf"))
        }
        for name, item in own.items():
            if isinstance(item, torch.device):
                vars(part)[name] = torch.device("cpu")
            elif any(torch.is_tensor(leaf) and moved(leaf) is not leaf for leaf in pytree.tree_leaves(item)):
                vars(part)[name] = pytree.tree_map_only(torch.Tensor, moved, item)
