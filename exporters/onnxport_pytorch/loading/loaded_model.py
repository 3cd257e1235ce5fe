"""A loaded model, with all that its source knows about it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch

from onnxport.plugin import InvalidError, OnnxportError, Preprocessing, TensorSpec
from onnxport_pytorch.libraries import TORCH_LOCK, importable, patched
from onnxport_pytorch.loading.random_weights import Doubt
from onnxport_pytorch.loading.state import Snapshot

Arguments = tuple[Sequence[object], Mapping[str, object]]
Arranger = Callable[[Sequence[torch.Tensor]], Arguments]


@dataclass(kw_only=True)
class LoadedModel:
    module: torch.nn.Module
    format: str
    inputs: Sequence[TensorSpec] = ()
    """The inputs that the source knows, named after the parameters of `forward`."""
    arrange: Arranger | None = None
    """For an exported program, which holds for the shapes in `inputs` alone: how their tensors become arguments."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    ranges: Mapping[str, range] = field(default_factory=dict)
    """For an exported program, the sizes that it allows on each axis of `inputs` that it limits."""
    files: Sequence[Path] = ()
    folders: Sequence[Path] = ()
    """Where the model's code imports from, also in the middle of `forward`."""
    trained: Literal["trained", "untrained", "unknown"] = "trained"
    labels: Sequence[str] | None = None
    preprocessing: Preprocessing | None = None
    vocabulary: int | None = None
    """How many token ids there are."""
    needs_tracing: bool = False
    """The model is written for TorchScript's tracer, and dynamo takes long to fail on it."""
    borrowed: bool = False
    """The module is the caller's, so it must be left as it was found."""
    may_keep_state: bool = False
    """The model is the user's own, so its result may depend on its earlier calls. No zoo has such a model."""
    doubt: Doubt | None = None
    """Weights that the user's code has left untrained."""
    explain: Callable[[BaseException], OnnxportError | None] = lambda _error: None
    """The real cause of an exception from the model's code, where its loader knows one."""

    @property
    def is_scripted(self) -> bool:
        return isinstance(self.module, torch.jit.ScriptModule)

    @contextmanager
    def evaluating(self, *, changes_values: bool = False) -> Iterator[Snapshot]:
        """Evaluation mode without gradients, and without the fused attention that no exporter converts.

        What the block leaves in the module is undone, except for its tensors' values with `changes_values`.
        """
        unchecked = patched(torch.distributions.Distribution, "_validate_args", False)  # the checks branch on values
        with TORCH_LOCK, torch.no_grad(), importable(self.folders), unchecked:
            modes = [(module, module.training) for module in self.module.modules()] if self.borrowed else []
            fused = torch.backends.mha.get_fastpath_enabled()
            self.module.eval()
            snapshot = Snapshot(self.module, values=not changes_values)
            try:
                torch.backends.mha.set_fastpath_enabled(False)
                yield snapshot
            except SystemExit as error:
                message = f"the model calls sys.exit({error.code!r}) as it runs."
                raise InvalidError("model_exits", message, advice="Remove that call, or check --input.") from error
            finally:
                torch.backends.mha.set_fastpath_enabled(fused)
                snapshot.restore()
                for module, training in modes:  # parents come first, and `train` also sets a module's children
                    if module.training != training:
                        module.train(training)


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """The model inside DataParallel and `torch.compile` wrappers, which the TorchScript exporter refuses."""
    while True:
        if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            module = module.module
        elif not isinstance(module, torch.jit.ScriptModule) and "_orig_mod" in module._modules:
            module = module.get_submodule("_orig_mod")
        else:
            return module


@contextmanager
def seeded() -> Iterator[None]:
    """The same random numbers every time, with the caller's generator left as it was."""
    with TORCH_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
