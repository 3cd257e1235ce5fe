"""What `capture` needs to know about PyTorch, and the model that a script has called."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from onnxport._user_code.script import Framework, Hooks
from onnxport._user_code.script.framework import Parts
from onnxport.graph import Array
from onnxport_pytorch.loading.loaded_model import unwrapped
from onnxport_pytorch.loading.random_weights import digest, is_lazy, noting_unloaded
from onnxport_pytorch.loading.state import Snapshot
from onnxport_pytorch.tracing.io_wrapper import to_array

_Function = Callable[..., Any]
_DRAWING = (
    (torch.Tensor, "uniform_"),
    (torch.Tensor, "normal_"),
    (torch.nn.init, "trunc_normal_"),
    (torch.nn.init, "orthogonal_"),
)


class _Moment:
    def __init__(self, model: torch.nn.Module) -> None:
        self.restore = Snapshot(model).restore
        self.is_training = any(getattr(part, "training", False) for part in model.modules())  # a frozen one has no mode
        self.autocast = {
            kind: torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)
        }
        self.has_gradients = torch.is_grad_enabled()
        self._noise = torch.get_rng_state(), np.random.get_state(), random.getstate()
        self._on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def repeat_noise(self) -> None:
        torch.set_rng_state(self._noise[0])
        np.random.set_state(self._noise[1])
        random.setstate(self._noise[2])
        torch.cuda.set_rng_state_all(self._on_gpus)


class PyTorch(Framework):
    base = torch.nn.Module

    def __init__(self) -> None:
        self._first_seed = torch.initial_seed()
        self._unloaded: Mapping[torch.Tensor, bytes] = {}
        self._sources: dict[torch.nn.Module, list[torch.nn.Module]] = {}

    def watch(self, hooks: Hooks) -> None:
        def drawn(result: torch.Tensor, *_: object, **__: object) -> None:
            hooks.note_drawn(result, torch.initial_seed() != self._first_seed)

        def loaded(
            _result: object, _module: object, state_dict: Mapping[str, object], *_: object, **__: object
        ) -> None:
            hooks.note_loaded(state_dict.values())

        def optimised(_result: object, _optimiser: object, param_group: Mapping[str, Any]) -> None:
            hooks.optimised.update(map(id, param_group["params"]))

        def compiled(result: object, source: object = None, *_: object, **__: object) -> None:
            if isinstance(result, torch.nn.Module) and isinstance(source, torch.nn.Module) and result is not source:
                self._sources[result] = [*self._sources.get(source, ()), source]

        for owner, name in _DRAWING:
            hooks.after(owner, name, drawn)
        hooks.after(torch.nn.Module, "load_state_dict", loaded)
        self._unloaded = hooks.enter_context(noting_unloaded())
        hooks.after(torch.optim.Optimizer, "add_param_group", optimised)
        hooks.enter_context(register_optimizer_step_pre_hook(hooks.stop_training))
        hooks.replace(torch.autograd, "backward", lambda _: hooks.stop_training)
        for name in ("script", "trace"):  # TorchScript reads the source of a module's methods
            hooks.replace(torch.jit, name, hooks.unwatched())
        for name in ("script", "freeze", "optimize_for_inference"):
            hooks.after(torch.jit, name, compiled)
        hooks.replace(torch, "compile", _running_eagerly)
        hooks.replace(torch.inference_mode, "__enter__", lambda _: _enter_without_gradients)
        hooks.replace(torch.inference_mode, "__exit__", lambda _: _leave_without_gradients)

    def earlier_forms(self, model: torch.nn.Module) -> list[torch.nn.Module]:
        forms = self._sources.get(model, [])
        return [source.train(getattr(model, "training", False)) for source in forms[:1]] + forms[1:]

    def first_values(self, array: Any, count: int) -> Array | None:
        is_plain = type(array) in (torch.Tensor, torch.nn.Parameter) and array.layout == torch.strided
        if not (is_plain and array.is_floating_point()) or array.is_meta:
            return None
        return to_array(array.detach().reshape(-1)[:count].float())

    def passed_over(self, weight: Any) -> bool:
        return weight in self._unloaded and self._unloaded[weight] == digest(weight)

    def is_array(self, item: Any) -> bool:
        return isinstance(item, torch.Tensor) or (isinstance(item, np.ndarray) and item.dtype.kind in "biuf")

    def copy_of(self, array: Any) -> Any:
        return array.detach().clone() if isinstance(array, torch.Tensor) else array.copy()

    def to_numpy(self, array: Any) -> Array:
        return to_array(array.to_dense()) if isinstance(array, torch.Tensor) else np.asarray(array)

    def parts(self, model: torch.nn.Module) -> Parts:
        return list(model.named_modules(remove_duplicate=False))

    def weights(self, model: torch.nn.Module) -> Parts:
        return [(name, weight) for name, weight in model.named_parameters() if not is_lazy(weight)]

    def is_wrapper(self, model: torch.nn.Module) -> bool:
        return unwrapped(model) is not model

    def class_name(self, model: torch.nn.Module) -> str:
        return str(model.original_name) if isinstance(model, torch.jit.RecursiveScriptModule) else type(model).__name__

    def parameter_names(self, model: torch.nn.Module, method: str) -> list[str]:
        function = getattr(model, "forward" if method == "__call__" else method)
        if schema := getattr(function, "schema", None):
            return [argument.name for argument in schema.arguments[1:]]
        return [p.name for p in inspect.signature(function).parameters.values() if p.kind < p.VAR_POSITIONAL]

    def moment(self, model: torch.nn.Module) -> _Moment:
        return _Moment(model)

    @contextmanager
    def as_it_ran(self, moment: _Moment, is_same_noise: bool = True) -> Iterator[None]:
        moment.repeat_noise() if is_same_noise else torch.seed()
        with ExitStack() as settings:
            settings.enter_context(torch.set_grad_enabled(moment.has_gradients))
            for kind, dtype in moment.autocast.items():
                settings.enter_context(torch.autocast(kind, dtype))
            yield

    def in_evaluation_mode(self, model: torch.nn.Module, moment: _Moment) -> AbstractContextManager[None]:
        model.eval()
        return self.as_it_ran(moment)

    def uses_batch_statistics(self, model: torch.nn.Module) -> bool:
        return any(_normalisations(model))

    def keep_batch_statistics(self, model: torch.nn.Module) -> None:
        for part in list(_normalisations(model)):
            part.running_mean, part.running_var, part.track_running_stats = None, None, False


def _normalisations(model: torch.nn.Module) -> Iterator[torch.nn.modules.batchnorm._NormBase]:
    every = (part for part in model.modules() if isinstance(part, torch.nn.modules.batchnorm._NormBase))
    return (part for part in every if part.training and part.running_mean is not None)


def _running_eagerly(original: _Function) -> _Function:
    """Compiling takes long, needs a C++ compiler and hides the calls. The results are the same without it."""

    @wraps(original)
    def compile(*args: Any, **kwargs: Any) -> Any:
        torch.compiler.set_stance("force_eager")
        return original(*args, **kwargs)

    return compile


def _enter_without_gradients(mode: Any) -> None:
    """Inference mode gives the same results, but a model that is loaded in it cannot be used outside it."""
    mode.was_enabled = torch.is_grad_enabled()
    torch.set_grad_enabled(not mode.mode)


def _leave_without_gradients(mode: Any, *_: object) -> None:
    torch.set_grad_enabled(mode.was_enabled)
