"""Models that the user's own code makes: `file.py:callable` and `package.module:callable`."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from onnxport._base.problems import ERRORS, raise_together, unused_option
from onnxport._exporting.questions import note_own_weights
from onnxport._process.envs.store import pip_command
from onnxport._user_code import CodeError, Project, Stopped, follow, named_parameters
from onnxport._user_code.settings import Settings
from onnxport.graph import did_you_mean, listing, require_file
from onnxport.plugin import Job, OnnxportError, UsageError
from onnxport_pytorch.loading.building import UNTRAINED, building, read_weights
from onnxport_pytorch.loading.checkpoints import is_skipped
from onnxport_pytorch.loading.loaded_model import LoadedModel, unwrapped
from onnxport_pytorch.loading.random_weights import (
    Doubt,
    differing,
    digest,
    held_arrays,
    is_lazy,
    learned,
    noting_unloaded,
    still_untrained,
    trainable,
)
from onnxport_pytorch.loading.weights import load_weights

_TRAINING = (
    "torch:Tensor.backward",
    "torch.autograd:backward",
    "torch.optim:Optimizer.zero_grad",
    "pytorch_lightning:Trainer.fit",
    "lightning.pytorch:Trainer.fit",
    "transformers.trainer:Trainer.train",
)


def load(job: Job, place: str, attribute: str, *, own_process: bool) -> LoadedModel:
    """In a process of its own the project stays open, so that what `forward` imports is loaded with the same care."""
    if os.path.isfile(place) or place.endswith(".py") or not place.replace(".", "_").isidentifier():
        require_file(place)
    inputs = [job.weights] if job.weights not in (None, UNTRAINED) else []
    path_before = list(sys.path)
    untrained: set[bytes] = set()
    project = Project(
        place,
        dict(job.args),
        inputs=inputs,
        training=_TRAINING,
        untrained=lambda model: untrained.update(digest(tensor) for tensor in trainable(model).values()),
        own_process=own_process,
        around=_undoing_training,
    )
    try:
        loaded = _Source(job, project, place, attribute).load(untrained)
        loaded.folders = [Path(folder) for folder in sys.path if folder not in path_before]
    except CodeError as error:
        raise _reported(error, place) from error
    finally:
        if note := project.note():
            job.warn("code_skipped", note)
        if not own_process:
            project.close()
    loaded.explain = partial(_explain, project, place)
    return loaded


@dataclass
class _Source:
    job: Job
    project: Project
    place: str
    attribute: str

    def load(self, untrained: Collection[bytes]) -> LoadedModel:
        """`untrained` gets the digests of the parameters whose training the script leaves out."""
        job = self.job
        with noting_unloaded() as self._unloaded:
            maker = self._find()
            saved = None if job.weights in (None, UNTRAINED) else read_weights(job)
            module = self._make(maker, saved)
        files = [Path(file)] if (file := getattr(self.project.module, "__file__", None)) else []
        loaded = LoadedModel(module=module, format="PyTorch module", files=files, may_keep_state=True)
        if job.weights == UNTRAINED:
            loaded.trained = "untrained"
            for part in module.modules():
                getattr(part, "reset_parameters", lambda: None)()
        elif job.weights:
            loaded.files = [*files, Path(job.weights)]
            if self._is_partly_saved or held_arrays(module).keys() - module.state_dict().keys():
                loaded.doubt = self._differences(module, maker, saved)
        else:
            loaded.trained = "unknown"
            is_fresh = inspect.isclass(maker[0]) and self.project.skipped_training
            skipped = list(trainable(module)) if is_fresh else still_untrained(trainable(module), untrained)
            loaded.doubt = (
                Doubt(skipped, was_training_skipped=True) if skipped else self._differences(module, maker, saved)
            )
            if not (loaded.doubt or self.project.loads_weights) and trainable(module):
                note_own_weights(job)
        return loaded

    def _find(self) -> tuple[Any, list[str]]:
        with chdir(os.curdir):  # the code may leave the folder that the user's paths start from
            return self.project.find(self.attribute)

    def _make(self, found: tuple[Any, list[str]], saved: object) -> torch.nn.Module:
        """The checkpoint is for the first model on the source's path, and the path may lead on to a part of that."""
        maker, names = found
        with chdir(os.curdir), self._building():
            whole, names = follow(_build(self.project, self.attribute, maker, saved), names, to_the_end=False)
        module = self._as_module(whole)
        if saved is not None:
            if _is_lightning(saved) and (prepare := getattr(module, "on_load_checkpoint", None)):
                with building(self.job):
                    prepare(saved)
            self._is_partly_saved = bool(load_weights(self.job, module, saved, _submodule_at(module, names)))
        with chdir(os.curdir), self._building():
            made, method = self.project.call(partial(follow, whole, names), {}) if names else (whole, names)
        module = self._as_module(made)
        if method and method[0] not in ("forward", "__call__"):
            module.forward = getattr(module, method[0])
        return module

    @contextmanager
    def _building(self) -> Iterator[None]:
        with building(self.job):
            try:
                yield
            except Exception as error:
                raise _explain(self.project, self.place, error) or error from error.__cause__

    def _as_module(self, made: object) -> torch.nn.Module:
        if not isinstance(made, torch.nn.Module):
            advice = "Name a class or function that gives a torch.nn.Module."
            raise UsageError(
                "not_a_module", f"{self.attribute} gives a {type(made).__name__}. {advice}", file=self.place
            )
        return unwrapped(made).cpu()

    def _differences(self, module: torch.nn.Module, maker: tuple[Any, list[str]], saved: object) -> Doubt | None:
        """What comes out otherwise when the script runs again and the model is built again."""
        if not (held := held_arrays(module)):
            return None
        try:
            with self.project.afresh(saved is not None):
                twin = self._make(self._find(), saved)
        except (CodeError, OnnxportError):  # some code cannot run twice, as when it fills a library's registry
            if isinstance(maker[0], torch.nn.Module):
                return Doubt(list(held)) if saved is None else None
            twin = self._make(maker, saved)
        twins = learned(twin)
        for name, tensor in learned(module).items():  # one that starts at a constant is the same in every build
            if saved is None and tensor in self._unloaded and self._unloaded[tensor] == digest(tensor):
                twins[name].data = tensor.detach() + 0.5
        names = differing(held, held_arrays(twin))
        return Doubt(names, None if any(map(is_lazy, held.values())) else twin) if names else None


def _build(project: Project, attribute: str, maker: Any, saved: Any) -> object:
    raise_together(_unused(project, attribute, maker))
    if isinstance(maker, torch.nn.Module) or not callable(maker):
        return maker
    return project.call(maker, _hyperparameters(maker, saved) | project.arguments_for(maker))


def _submodule_at(module: torch.nn.Module, names: Sequence[str]) -> str:
    """The path of the innermost submodule that the names lead through."""
    paths = {path for path, _ in module.named_modules(remove_duplicate=False)}
    return next(path for count in range(len(names), -1, -1) if (path := ".".join(names[:count])) in paths)


def _unused(project: Project, attribute: str, maker: Any) -> Iterator[UsageError]:
    """An error for each key of `--arg` that neither the script's parser nor the callable takes."""
    if isinstance(maker, torch.nn.Module):
        for key in project.options_for(None):
            yield unused_option(f"--arg {key.rstrip('.*')}", f"{attribute} is a model already")
    elif callable(maker) and (names := named_parameters(maker)) is not None:
        for key in (key.rstrip(".*") for key in project.options_for(maker) if key.partition(".")[0] not in names):
            reason = f"{attribute} takes {listing(names) or 'no arguments'}"
            yield unused_option(f"--arg {key}", reason, did_you_mean(key.partition(".")[0], names).strip())


def _is_lightning(saved: object) -> bool:
    return isinstance(saved, dict) and "pytorch-lightning_version" in saved


def _hyperparameters(maker: Any, saved: Any) -> dict[str, Any]:
    """What `save_hyperparameters` put into a Lightning checkpoint, as far as the callable takes it."""
    values = saved.get("hyper_parameters") if isinstance(saved, Mapping) else None
    values = vars(values) if type(values).__name__ == "Namespace" else values
    if not isinstance(values, Mapping):
        return {}
    values = {key: value for key, value in values.items() if not is_skipped(value) and not key.startswith("_")}
    parameters = inspect.signature(maker).parameters
    whole = parameters.get(saved.get("hparams_name"))
    if whole and whole.kind != whole.VAR_KEYWORD:
        return {whole.name: Settings(values)}
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    return {key: value for key, value in values.items() if takes_any or key in parameters}


def _explain(project: Project, place: str, error: BaseException) -> OnnxportError | None:
    cause = error if isinstance(error, CodeError) else project.explain(error)
    return _reported(cause, place) if cause else None


def _reported(error: CodeError, place: str) -> OnnxportError:
    advice = f"Run: {pip_command(error.package)}" if error.package else ""
    code = "unknown_model" if error.code == "unknown_callable" else error.code
    return ERRORS[error.status](code, error.message, advice=advice, file=place, where=error.where)


@contextmanager
def _undoing_training() -> Iterator[None]:
    """A training step is stopped at its backward pass. By then its forward pass has moved the running statistics."""
    before: dict[torch.Tensor, torch.Tensor] = {}

    def remember(module: torch.nn.Module, _arguments: object) -> None:
        for buffer in module.buffers(recurse=False) if module.training else ():
            if buffer not in before and not is_lazy(buffer):
                before[buffer] = buffer.detach().clone()

    try:
        with torch.nn.modules.module.register_module_forward_pre_hook(remember):
            yield
    except Stopped:
        for buffer, values in before.items():
            buffer.data = values
        raise
