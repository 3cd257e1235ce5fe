"""Transformers models, as `hf:NAME` or `hf:FOLDER`. Code from a model's repository never runs."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from onnxport.graph import counted, did_you_mean, listing
from onnxport.plugin import (
    InvalidError,
    Job,
    OnnxportError,
    UnavailableError,
    UnsupportedError,
    UsageError,
    unused_option,
)
from onnxport_pytorch.hub import left_out, own_code, plain, sentences, table
from onnxport_pytorch.hub.pixels import preprocessing_of
from onnxport_pytorch.hub.processors import find_processor
from onnxport_pytorch.hub.repository import has_file
from onnxport_pytorch.libraries import cause_of, require
from onnxport_pytorch.loading.building import building, unpublished
from onnxport_pytorch.loading.loaded_model import LoadedModel

_FORMAT = "Transformers model"
_DTYPE_KEYS = ("dtype", "torch_dtype")
_SETTINGS = (*_DTYPE_KEYS, left_out.SETTING, own_code.SETTING, *sentences.SETTINGS)
"""The `--arg` keys that are onnxport's. All others change the configuration."""
_FIXED = {"use_cache": False, "return_dict": True, "_attn_implementation": "eager"}
"""What every export needs. Eager attention is made of plain operators, which every opset has."""


def load(job: Job, name: str) -> LoadedModel:
    """The bare `forward` of the class that saved the weights, and after its outputs a sentence model's embedding."""
    name = os.path.expanduser(name)
    config = read_config(job, name)
    own_code.refuse_own_code(job, name, config)
    architecture = table.saved_by(config)
    pools = sentences.has_pooling(job, name, architecture)
    if pools and (not job.outputs or sentences.EMBEDDING in job.outputs):
        pooling = sentences.read_pooling(job, name)
        loaded = _load_sentence_model(job, architecture, config, name)
        pooling.attach(loaded.module)
        return loaded
    sentences.refuse_settings(job)
    loaded = (_load_sentence_model if pools else load_as)(job, architecture, config, name)
    plain.free_image_size(loaded, name)
    if (task := table.own_task(config, architecture, pools=pools)) and task.generates:
        if not config.is_encoder_decoder:
            plain.count_positions_from_the_text(loaded)
        message = "the bare `forward` has no cache, so generating with it is slow."
        job.warn("task_available", f"{message} To deploy the model, export with --task {task.name} -o FOLDER/.")
    return loaded


def _load_sentence_model(job: Job, architecture: Any, config: Any, name: str) -> LoadedModel:
    """Its config.json often still names the class that it was trained from, whose head was not saved."""
    try:
        return load_as(job, architecture, config, name, pools=True)
    except InvalidError as error:
        if error.problems[0].code != "missing_weights":
            raise
    _, bare = table.choose(table.SENTENCES.name, config, architecture, pools=True)
    return load_as(job, bare, config, name, pools=True, needs_pooler=False)


def load_as(
    job: Job, architecture: Any, config: Any, name: str, *, pools: bool = False, needs_pooler: bool = True
) -> LoadedModel:
    dtype, untrained, unused = _dtype(job), list[str](), list[str]()
    if job.weights is None:
        loaded, untrained, unused = _published(job, architecture, config, name, dtype)
    else:
        loaded = unpublished(job, _FORMAT, lambda: architecture(config))
        loaded.module.to(getattr(torch, dtype))
        loaded.files = [*loaded.files, *_local_files(name)[:1]]
    loaded.vocabulary = getattr(config, "vocab_size", None)
    plain.describe_inputs(loaded, name)
    if not needs_pooler and any(key.startswith("pooler.") for key in untrained):
        loaded.module.register_module("pooler", None)
        untrained = [key for key in untrained if not key.startswith("pooler.")]
    if untrained:
        _refuse_untrained(job, loaded, untrained)
    left_out.refuse_partial(job, loaded, published_config(job, name) if job.args else config, unused, pools=pools)
    return loaded


def published_config(job: Job, name: str) -> Any:
    """The configuration without the changes of `--arg`."""
    return read_config(replace(job, args={}), name)


def read_config(job: Job, name: str) -> Any:
    transformers = require("transformers")
    if not os.path.isdir(name) and (not name or name.startswith((".", "/")) or name.count("/") > 1):
        raise InvalidError("missing_file", "no such folder. Pass one that save_pretrained wrote.", file=job.source)
    if has_file(name, "adapter_config.json"):
        message = "this model has a PEFT adapter, such as LoRA, which onnxport does not merge."
        advice = (
            "Save the result of PEFT's merge_and_unload() in a new folder, and export that. "
            "If the weights are merged already, export a copy that has no adapter_config.json."
        )
        raise UnsupportedError("adapter", message, advice=advice, file=job.source)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise _no_config(job, name, error) from error
    changes = {key: value for key, value in job.args.items() if key not in _SETTINGS}
    for key, value in changes.items():
        if not hasattr(config, key) or callable(getattr(config, key)):
            near = did_you_mean(key, [*config.to_dict(), *_SETTINGS]).strip()
            raise unused_option(f"--arg {key}", f"a {config.model_type} model has no such setting", near)
        if _FIXED.get(key, value) != value or (job.task and key in ("output_attentions", "output_hidden_states")):
            raise unused_option(f"--arg {key}", "the export decides that itself")
    with building(job):
        for key, value in (_FIXED | changes).items():
            setattr(config, key, value)
    return config


def labels_of(config: Any) -> list[str]:
    """By the classes' numbers. One that `id2label` skips is called by its number."""
    names = {int(number): str(label) for number, label in config.id2label.items()}
    return [names.get(number, str(number)) for number in range(config.num_labels)]


def _dtype(job: Job) -> str:
    asked = next((job.args[key] for key in _DTYPE_KEYS if key in job.args), "float32")
    if (dtype := str(asked).removeprefix("torch.")) not in ("float32", "float16"):
        message = f"--arg dtype takes float32 or float16, which ONNX Runtime's CPU kernels run, and not {asked!r}."
        raise UsageError("bad_arg", message)
    return dtype


def _no_config(job: Job, name: str, error: Exception) -> OnnxportError:
    if "trust_remote_code" in str(error):
        message = "this model needs code from its repository, which onnxport never runs. Load it in file.py:callable."
        return UsageError("remote_code", message, file=job.source)
    if os.path.isdir(name) or not isinstance(error, OSError):
        message = (
            f"its config.json is missing or of no use ({cause_of(error)}). Check the model, or update transformers."
        )
        return InvalidError("bad_config", message, file=job.source)
    message = (
        f"Hugging Face does not give this model ({cause_of(error)}). Check the name, your access and the network, "
        f"or fetch it elsewhere with `hf download {name} --local-dir FOLDER` and pass hf:FOLDER."
    )
    return UnavailableError("model_unavailable", message, file=job.source)


def _published(
    job: Job, architecture: Any, config: Any, name: str, dtype: str
) -> tuple[LoadedModel, list[str], list[str]]:
    """The model, the names of the weights that its files lack, and the names of those that it has no place for."""
    try:
        module, outcome = architecture.from_pretrained(
            name,
            config=config,
            dtype=dtype,
            attn_implementation="eager",
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # refused later, by name
        )
    except Exception as error:
        if isinstance(error, OSError) and not os.path.isdir(name):
            raise job.weights_unavailable(f"the weights of {name}", cause_of(error)) from error
        message = f"the weights cannot be read ({cause_of(error)}). Save them again, or pass --weights FILE."
        raise InvalidError("corrupt_file", message, file=job.source) from error
    has_labels = "Classification" in architecture.__name__ and config.id2label
    processor = find_processor(name, "image") if module.main_input_name == "pixel_values" else None
    loaded = LoadedModel(
        module=module,
        format=_FORMAT,
        files=_local_files(name) or cached_files(name),
        labels=labels_of(config) if has_labels else None,
        preprocessing=processor and preprocessing_of(processor),
    )
    misshapen = (entry if isinstance(entry, str) else entry[0] for entry in outcome["mismatched_keys"])
    return loaded, sorted({*outcome["missing_keys"], *misshapen}), sorted(outcome["unexpected_keys"])


def _refuse_untrained(job: Job, loaded: LoadedModel, names: list[str]) -> None:
    """A weight that only training reads may be missing. It becomes NaN, so that it cannot reach a graph unnoticed."""
    unread = plain.unread_weights(loaded, names)
    if needed := [name for name in names if name not in unread]:
        message = (
            f"{counted(len(needed), 'weight')} of {type(loaded.module).__name__} would be left untrained: "
            f"{listing(needed)}. Check {'--task, ' if job.task else ''}--arg and `architectures` in config.json."
        )
        raise InvalidError("missing_weights", message, file=job.source)
    for weight in unread.values():
        if weight.is_floating_point():
            weight.detach().fill_(torch.nan)


def _local_files(folder: str) -> list[Path]:
    patterns = ("config.json", "*.safetensors", "pytorch_model*.bin")
    return [path for pattern in patterns for path in sorted(Path(folder).glob(pattern))]


def cached_files(repository: str) -> list[Path]:
    names = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
    found = (require("huggingface_hub").try_to_load_from_cache(repository, name) for name in names)
    return [Path(path) for path in found if isinstance(path, str)][:1]
