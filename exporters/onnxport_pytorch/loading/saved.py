"""Whole models: TorchScript files, exported programs, pickled modules and live ones."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch

from onnxport._base.problems import raise_together, unused_option
from onnxport.graph import require_file, shell_words
from onnxport.plugin import InvalidError, Job, UsageError
from onnxport_pytorch.libraries import cause_of, importable, require
from onnxport_pytorch.loading.building import UNTRAINED, read_weights
from onnxport_pytorch.loading.checkpoints import read_checkpoint
from onnxport_pytorch.loading.loaded_model import LoadedModel, unwrapped
from onnxport_pytorch.loading.program import from_program, read_program
from onnxport_pytorch.loading.recognition import kind_of
from onnxport_pytorch.loading.weights import choose_weights, load_weights


def load_live(job: Job) -> LoadedModel:
    if isinstance(job.model, torch.export.ExportedProgram):
        return _with_options(job, from_program(copy.deepcopy(job.model) if job.weights else job.model))
    if not isinstance(job.model, torch.nn.Module):
        raise UsageError("not_a_module", f"a {type(job.model).__name__} is no torch.nn.Module. Pass the model itself.")
    module = unwrapped(job.model)
    devices = {tensor.device.type for tensor in chain(module.parameters(), module.buffers())}
    if "meta" in devices and not job.weights:
        raise UsageError("no_weights", "the model is on the meta device, so it has no weights. Pass them as weights=.")
    borrowed = not job.weights and devices <= {"cpu"}
    if not borrowed:
        module = copy.deepcopy(module) if "meta" in devices else copy.deepcopy(module).cpu()
    return _with_options(job, LoadedModel(module=module, format="PyTorch module", trained="unknown", borrowed=borrowed))


def load_file(job: Job, path: str) -> LoadedModel:
    kind = kind_of(path)
    require_file(path, allow_archive=kind is not None)
    if kind == "python" or (kind is None and path.endswith(".py")):
        message = f"name the class or function that makes the model, like {path}:Net."
        raise UsageError("no_callable", message, file=path)
    if kind is None and not job.trust_pickle:
        message = "this is no TorchScript file, .pt2 file or pickled module. Check the file, and --from."
        raise InvalidError("unknown_format", message, file=path)
    if kind == "torchscript":
        loaded = LoadedModel(module=_read_script(path), format="TorchScript")
    elif kind == "program":
        loaded = from_program(read_program(job, path))
    else:
        loaded = LoadedModel(module=_read_module(job, path), format="pickled PyTorch module")
    loaded.files = [Path(path)]
    return _with_options(job, loaded)


def _with_options(job: Job, loaded: LoadedModel) -> LoadedModel:
    loaded.may_keep_state = True
    raise_together(unused_option(f"--arg {key}", "the model is built already") for key in job.args)
    if job.weights == UNTRAINED:
        raise UsageError("bad_option", "this model comes with its weights. Leave out --weights none.", file=job.source)
    if job.weights:
        load_weights(job, loaded.module, read_weights(job))
        loaded.files, loaded.trained = [*loaded.files, Path(job.weights)], "trained"
    return loaded


def _read_script(path: str) -> torch.jit.ScriptModule:
    read: Callable[[], torch.jit.ScriptModule] = partial(torch.jit.load, path, map_location="cpu")
    try:
        try:
            return read()
        except RuntimeError as error:
            if "torchvision::" not in str(error):
                raise
        require("torchvision")  # registers its operators
        return read()
    except (RuntimeError, ValueError, IndexError, torch.jit.Error) as error:
        message = f"the TorchScript file cannot be loaded ({cause_of(error)}). Download or save it again."
        raise InvalidError("corrupt_file", message, file=path) from error


def _read_module(job: Job, path: str) -> torch.nn.Module:
    with importable([Path.cwd()]):
        saved = read_checkpoint(path, trust_pickle=job.trust_pickle)
    if isinstance(saved, Mapping):
        if isinstance(saved.get("model"), torch.nn.Module) and not job.weights:  # it may hold averaged weights too
            choose_weights(replace(job, weights=path), unwrapped(saved["model"]), saved)
        saved = saved.get("model")
    if not isinstance(saved, torch.nn.Module):
        message = "this checkpoint holds weights, but not the model. Name the architecture as SOURCE:"
        commands = [
            shell_words(["onnxport", "export", "resnet18", "--weights", path]),
            shell_words(["onnxport", "export", "net.py:Net", "--weights", path, "--input", "batch,3,224,224"]),
        ]
        raise UsageError("weights_only", message, details=commands, file=path)
    return unwrapped(saved)
