"""Eager PyTorch, as the reference for verification and as the baseline of `bench`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

from onnxport._formats.onnx_file import read_onnx
from onnxport._runtime.ort import OrtError
from onnxport._verify.divergence import first_divergence, in_onnx_runtime
from onnxport._verify.measure import relative_error
from onnxport.graph import Array, Arrays
from onnxport.plugin import Job, OnnxportError, Reference, ReferenceFailed, TensorSpec, UnavailableError, UsageError
from onnxport_pytorch.libraries import TORCH_LOCK, cause_of
from onnxport_pytorch.loading.loaded_model import LoadedModel
from onnxport_pytorch.tracing.inputs import bind
from onnxport_pytorch.tracing.io_wrapper import FlatIO, to_array, watching


class Eager(Reference):
    name = f"PyTorch {torch.__version__}"

    def __init__(
        self, job: Job, loaded: LoadedModel, flat: FlatIO | None = None, results: Mapping[str, str] | None = None
    ) -> None:
        """`results` names the ONNX tensor that each submodule makes last. Without `flat`, the first feed shapes one."""
        self._job, self._loaded, self._flat, self._results = job, loaded, flat, results or {}

    def run(self, feeds: Sequence[Arrays], names: Sequence[str]) -> list[Arrays]:
        return [{name: array for name, array in self._answer(feed).items() if name in names} for feed in feeds]

    def _answer(self, feed: Arrays) -> Arrays:
        flat = self._flat_for(feed)
        try:
            with self._loaded.evaluating():
                arrays = [to_array(tensor).copy() for tensor in flat(*flat.tensors(feed))]
        except OnnxportError:
            raise
        except Exception as error:
            raise self._loaded.explain(error) or ReferenceFailed(cause_of(error)) from error
        return dict(zip(flat.outputs.sources, arrays, strict=True))

    def _flat_for(self, feed: Arrays) -> FlatIO:
        if self._flat is None:
            given = [TensorSpec(name, array.shape, array.dtype.name) for name, array in feed.items()]
            signature = bind(self._loaded, given, self._job.call)
            if missing := [name for name in signature.names if name not in feed]:
                message = f"the source model needs {missing[0]!r}, which the ONNX model lacks. Pass its own source."
                raise UsageError("unknown_input", message)
            self._flat = FlatIO(self._job, self._loaded.module, signature)
        return self._flat

    def locate(self, model: Path, feed: Arrays, tolerance: float) -> str | None:
        wrong: list[str] = []

        def differs(tensor: str, got: Array, _: Array) -> bool:
            for path, rights in modules[tensor].items():
                if np.shape(got) == rights[0].shape and all(relative_error(got, right) > tolerance for right in rights):
                    wrong.append(path)
            return bool(wrong)

        with suppress(OrtError, ReferenceFailed):
            modules, graph = self._inner_results(feed), read_onnx(model).model.graph
            innermost = {tensor: next(iter(results.values()))[0] for tensor, results in modules.items()}
            first_divergence(graph, modules, in_onnx_runtime(model, feed), lambda _: innermost, differs)
        return f"{wrong[0]} ({type(self._loaded.module.get_submodule(wrong[0])).__name__})" if wrong else None

    def _inner_results(self, feed: Arrays) -> dict[str, dict[str, list[Array]]]:
        """For each ONNX tensor, the submodules that end in it, innermost first, with the results that it may equal.

        Those are a module's own and the next module's, since a convolution's node may also do the normalisation.
        """
        module, calls = self._loaded.module, list[tuple[str, Array]]()
        hookable = {path for path, part in module.named_modules() if not isinstance(part, torch.jit.ScriptModule)}
        with TORCH_LOCK, watching(module, hookable - {""}, lambda path, t: calls.append((path, to_array(t)))):
            self._answer(feed)
        last_call = {path: index for index, (path, _) in enumerate(calls)}
        found: dict[str, dict[str, list[Array]]] = {}
        for index, (path, _) in enumerate(calls):
            if last_call[path] == index and path in self._results:
                found.setdefault(self._results[path], {})[path] = [result for _, result in calls[index : index + 2]]
        return found

    def timed(self, feed: Arrays, *, threads: int | None, device: str) -> Callable[[], object]:
        on_gpu = device.startswith("cuda")
        if on_gpu and not torch.cuda.is_available():
            message = "this PyTorch sees no CUDA device. Time it on the CPU, or install PyTorch's CUDA build."
            raise UnavailableError("no_device", message)
        if threads:
            torch.set_num_threads(threads)
        self._answer(feed)
        flat = self._flat_for(feed)
        module = copy.deepcopy(flat.model) if self._loaded.borrowed or on_gpu else flat.model
        module = module.eval().to(device)
        arguments, keywords = flat.signature.arrange([tensor.to(device) for tensor in flat.tensors(feed)])
        if on_gpu:
            mark_modules(module)

        def forward() -> object:
            with torch.inference_mode():
                result = module(*arguments, **keywords)
            if on_gpu:
                torch.cuda.synchronize()
            return result

        return forward


def mark_modules(module: torch.nn.Module) -> None:
    """Wrap each submodule's call in an NVTX range of its path, if `nvtx` is installed, for Nsight to show."""
    try:
        nvtx = import_module("nvtx")
    except ImportError:
        return

    def mark(part: torch.nn.Module, path: str) -> None:
        def enter(*_: object) -> None:
            nvtx.push_range(path)

        def leave(*_: object) -> None:
            nvtx.pop_range()

        part.register_forward_pre_hook(enter)
        part.register_forward_hook(leave, always_call=True)

    for path, part in module.named_modules():
        if not isinstance(part, torch.jit.ScriptModule):
            mark(part, path or type(part).__name__)
