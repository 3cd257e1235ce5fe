"""Eager PyTorch, as the reference for verification and as the baseline of `bench`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from onnxport._runtime.ort import OrtError
from onnxport._verify.nudging import Nudge, weights_to_nudge
from onnxport._verify.restart import Stretches, restart
from onnxport.graph import Array, Arrays
from onnxport.plugin import (
    Job,
    MismatchError,
    OnnxportError,
    Reference,
    ReferenceFailed,
    TensorSpec,
    UnavailableError,
    UsageError,
)
from onnxport_pytorch.gpu_timing import timed_on_gpu
from onnxport_pytorch.libraries import TORCH_LOCK, cause_of
from onnxport_pytorch.loading.loaded_model import LoadedModel
from onnxport_pytorch.tracing.inputs import bind
from onnxport_pytorch.tracing.io_wrapper import ENTRY, FlatIO, to_array, watching
from onnxport_pytorch.tracing.steps import Steps


class Eager(Reference):
    name = f"PyTorch {torch.__version__}"

    def __init__(
        self,
        job: Job,
        loaded: LoadedModel,
        flat: FlatIO | None = None,
        results: Mapping[str, str] | None = None,
        steps: Steps | None = None,
        accepted: Arrays | None = None,
    ) -> None:
        """`results` names the ONNX tensor that each submodule makes last. Without `flat`, the first feed shapes one.

        `accepted` is an input on which the model ran before it was traced.
        """
        self._job, self._loaded, self._flat, self._results, self._steps = job, loaded, flat, results or {}, steps
        self._accepted = accepted

    def run(self, feeds: Sequence[Arrays], names: Sequence[str]) -> list[Arrays]:
        return [{name: array for name, array in self.answer(feed).items() if name in names} for feed in feeds]

    def answer(self, feed: Arrays) -> Arrays:
        flat = self._flat_for(feed)
        try:
            with self._loaded.evaluating():
                arrays = [to_array(tensor).copy() for tensor in flat(*flat.tensors(feed))]
        except OnnxportError:
            raise
        except Exception as error:
            if cause := self._loaded.explain(error):
                raise cause from error
            self._require_unspoilt()
            raise ReferenceFailed(cause_of(error)) from error
        return dict(zip(flat.outputs.sources, arrays, strict=True))

    def _require_unspoilt(self) -> None:
        """What a trace has left where no snapshot reaches, earlier runs have left there for the trace to freeze."""
        feed, self._accepted = self._accepted, None
        try:
            if feed is not None:
                self.answer(feed)
        except ReferenceFailed as error:
            message = f"after it has been traced, the model fails on an input that it took before ({error})."
            advice = "It may keep results in a library's variables. Turn that cache off, or export a part of the model."
            raise MismatchError("call_not_repeatable", message, advice=advice, file=self._job.source) from None

    def _flat_for(self, feed: Arrays) -> FlatIO:
        if self._flat is None:
            given = [TensorSpec(name, array.shape, array.dtype.name) for name, array in feed.items()]
            signature = bind(self._loaded, given, self._job.call)
            if missing := [name for name in signature.names if name not in feed]:
                message = f"the source model needs {missing[0]!r}, which the ONNX model lacks. Pass its own source."
                raise UsageError("unknown_input", message)
            self._flat = FlatIO(self._job, self._loaded.module, signature)
        return self._flat

    def with_nudged_weights(self, feed: Arrays, names: Sequence[str], nudge: Nudge) -> Arrays:
        with nudged_weights(self._loaded.module, nudge):
            return self.run([feed], names)[0]

    def restart(self, model: Path, feed: Arrays, tolerance: float) -> Stretches:
        try:
            modules, outputs = self._inner_results(feed)
            inner = {tensor: [a for arrays in paths.values() for a in arrays] for tensor, paths in modules.items()}
            found = restart(model, feed, inner | {name: [array] for name, array in outputs.items()}, tolerance)
        except (OrtError, ReferenceFailed):
            return Stretches()
        path = next(iter(modules.get(found.layer or "", ())), "").removesuffix(ENTRY) or None
        layer = path and f"{path} ({type(self._loaded.module.get_submodule(path)).__name__})"
        if found.layer and self._steps and self._flat:
            with self._loaded.evaluating():
                step = self._steps.first_wrong(model, feed, self._flat.tensors(feed), tolerance)
            layer = ", ".join(filter(None, (layer, step))) or None
        return replace(found, layer=layer)

    def _inner_results(self, feed: Arrays) -> tuple[dict[str, dict[str, list[Array]]], Arrays]:
        """For each ONNX tensor, the submodules that end in it, innermost first, with the results that it may equal.

        Those are a module's own and the next module's, since a convolution's node may also do the normalisation.
        The model's outputs come second.
        """
        module, calls = self._loaded.module, list[tuple[str, Array]]()
        hookable = {path for path, part in module.named_modules() if not isinstance(part, torch.jit.ScriptModule)}

        def see(path: str, tensor: torch.Tensor) -> None:
            calls.append((path, to_array(tensor)))

        def see_input(path: str, _part: object, inputs: tuple[torch.Tensor, ...]) -> None:
            see(path + ENTRY, inputs[0].clone())

        with TORCH_LOCK, watching(module, hookable - {""}, see), ExitStack() as hooks:
            for path, part in module.named_modules():  # a layer and its quantiser must be judged apart
                if isinstance(part, torch.ao.quantization.FakeQuantizeBase):
                    hooks.enter_context(part.register_forward_pre_hook(partial(see_input, path)))
            outputs = self.answer(feed)
        last_call = {path: index for index, (path, _) in enumerate(calls)}
        found: dict[str, dict[str, list[Array]]] = {}
        for index, (path, _) in enumerate(calls):
            if last_call[path] == index and path in self._results:
                found.setdefault(self._results[path], {})[path] = [result for _, result in calls[index : index + 2]]
        return found, outputs

    def timed(self, feed: Arrays, *, threads: int | None, device: str) -> Callable[[], object]:
        on_gpu = device.startswith("cuda")
        if on_gpu and not torch.cuda.is_available():
            message = "this PyTorch sees no CUDA device. Time it on the CPU, or install PyTorch's CUDA build."
            raise UnavailableError("no_device", message)
        if threads:
            torch.set_num_threads(threads)
        self.answer(feed)
        flat = self._flat_for(feed)
        module = copy.deepcopy(flat.model) if self._loaded.borrowed or on_gpu else flat.model
        module = module.eval().to(device)
        tensors = flat.tensors(feed)
        if on_gpu:
            return timed_on_gpu(module, lambda: flat.signature.arrange([tensor.to(device) for tensor in tensors]))
        arguments, keywords = flat.signature.arrange(tensors)

        def forward() -> object:
            with torch.inference_mode():
                return module(*arguments, **keywords)

        return forward


class Repeatable(Reference):
    """One call of a module within a task, whose inputs are not the graph's. Only its weights can be nudged."""

    def __init__(self, module: torch.nn.Module, call: Callable[[], Arrays]) -> None:
        self._module, self._call = module, call

    def run(self, feeds: Sequence[Arrays], names: Sequence[str]) -> list[Arrays]:
        return [self._call() for _ in feeds]

    def with_nudged_weights(self, feed: Arrays, names: Sequence[str], nudge: Nudge) -> Arrays:
        with nudged_weights(self._module, nudge):
            return self._call()


@contextmanager
def nudged_weights(module: torch.nn.Module, nudge: Nudge) -> Iterator[None]:
    """Within the block, the module has nudged copies of its weights. The weights themselves are never written to."""
    floats = {name: p for name, p in module.named_parameters() if p.dtype in (torch.float32, torch.float16)}
    kept = {name: floats[name].data for name in weights_to_nudge({name: p.shape for name, p in floats.items()})}
    with TORCH_LOCK:
        try:
            for name, data in kept.items():
                floats[name].data = torch.from_numpy(nudge.of(to_array(data), name)).to(data.device)
            yield
        finally:
            for name, data in kept.items():
                floats[name].data = data
