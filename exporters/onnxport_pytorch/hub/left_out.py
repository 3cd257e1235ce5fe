"""Stopping where an export would leave out a part of the model: a kind of input, its class, or saved weights."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from onnxport._base.problems import log
from onnxport.graph import counted, listing
from onnxport.plugin import Job, unused_option
from onnxport_pytorch.hub import plain, table
from onnxport_pytorch.loading.loaded_model import LoadedModel

SETTING = "partial"
_MEDIA = {
    "text": "input_ids",
    "images": r"\w*pixel_values\w*|image|(image|flattened)_patches|visual_(embeds|feats)",
    "sound": r"\w*input_(features|values)",
    "the places of words on a page": "bbox",
}
"""The parameters of `forward` that take each kind of input."""
_NOT_FOR_INFERENCE = re.compile(
    r"(num_batches_tracked|_ids|_index|inv_freq|_float_tensor|version|mask|mask_token|masked_spec_embed|masked_bias"
    r"|(attn|attention)\.bias|embed_positions\.weights)$"
)
"""Counters, tables that a model now computes for itself, and the vectors that mask an input in training."""
_PRE_TRAINING = ("PRETRAINING", "MASKED_LM", "MASKED_IMAGE_MODELING")


def refuse_partial(
    job: Job, loaded: LoadedModel, published: Any, unused: Sequence[str], *, pools: bool, has_adapter: bool
) -> None:
    """`published` is the configuration without `--arg`, and `unused` the saved weights that the model did not take.

    `pools` says that the model is a sentence model, which is its body and its pooling whatever class saved it.
    """
    model: Any = loaded.module
    kind, asked = type(model).__name__, job.task and table.canonical(job.task)
    inputs = {} if asked and asked.startswith("text") else _unfed_inputs(job, loaded)
    weights = _lost_weights(model, published, unused, "adapter" if has_adapter else asked, pools=pools)
    losses = [f"it also reads {medium}, through {parameter}" for medium, parameter in inputs.items()]
    if model.config.architectures and not table.named_class(model.config) and not pools:
        losses.append(f"it was saved by {model.config.architectures[0]}, which Transformers does not have")
    if weights:
        losses.append(f"{kind} has no place for {counted(len(weights), 'saved weight')} ({listing(weights, 4)})")
    if job.setting(SETTING, False):
        if not losses:
            raise unused_option(f"--arg {SETTING}", "the export leaves nothing out")
        return
    if not losses:
        return
    task = ["--task", asked] if asked else []
    readings = {f"To export {kind} without that": [*task, "--arg", f"{SETTING}=True"]}
    own = table.own_task(model.config, type(model), pools=pools)
    if inputs and not plain.results(loaded, loaded.inputs, dict(loaded.sizes)):
        readings = {}
    elif len(losses) == len(inputs) and asked and own and own.name.startswith("text"):
        readings = {"To export only the text model": ["--task", own.name]}
    elif not inputs and asked in (None, "auto"):
        fitting = _fitting_classes(model, weights, unused)
        readings = {f"If it is a {name}": [*task, "--arg", f'architectures=["{name}"]'] for name in fitting} | readings
    whole = "load it in file.py:callable"
    if inputs:
        whole = "add those inputs with --input, give real values with --data, and use no --task"
    elif table.named_class(model.config) not in (None, type(model)):
        whole = "leave out --task"
    question = f"a part of the model would be left out: {'; '.join(losses)}. To try the whole model, {whole}."
    raise replace(job, command=job.command.replace(f" --task {job.task}", "")).ask("partial_model", question, readings)


def _unfed_inputs(job: Job, loaded: LoadedModel) -> dict[str, str]:
    """For each kind of input that the model takes and the export would not, a parameter that takes it."""
    if not loaded.inputs:  # the user describes them all
        return {}
    given = [*(spec.name for spec in (*loaded.inputs, *job.inputs)), *job.call]
    takes = plain.parameters_of(loaded.module)
    found = {medium: [name for name in takes if re.fullmatch(pattern, name)] for medium, pattern in _MEDIA.items()}
    return {medium: names[0] for medium, names in found.items() if names and not any(n in given for n in names)}


def _lost_weights(model: Any, published: Any, unused: Sequence[str], asked: str | None, *, pools: bool) -> list[str]:
    """Nothing is lost with a head for pre-training, or with what an adapter, the task or `--arg` replaces."""
    lost = [key for key in unused if not _NOT_FOR_INFERENCE.search(key)]
    if model.base_model is model and (pools or asked not in (None, "auto")):  # only the body is wanted
        lost = [key for key in lost if _in_body(model, key).partition(".")[0] in dict(model.named_children())]
    families = [None, *_PRE_TRAINING, *(["CAUSAL_LM"] if published.architectures else [])]
    spare = [type(model), *table.classes_of(published, families)]
    if asked != "auto":
        spare.append(table.saved_by(published))
    for architecture in dict.fromkeys(spare):
        places = _weight_names(model, architecture, published) if lost else set()
        lost = [key for key in lost if _in_body(model, key) not in places]
    return sorted(lost)


def _fitting_classes(model: Any, lost: Sequence[str], unused: Sequence[str]) -> list[str]:
    """The classes that have a place for the lost weights, and need none that was not saved."""
    wanted, saved = ({_in_body(model, key) for key in keys} for keys in (lost, [*model.state_dict(), *unused]))
    classes = table.classes_of(model.config, [task.family for task in table.TASKS if task.family])
    names = {kind.__name__: _weight_names(model, kind, model.config) for kind in classes}
    return [name for name, weights in names.items() if weights and wanted <= weights <= saved]


def _weight_names(model: Any, architecture: Any, config: Any) -> set[str]:
    try:
        with torch.device("meta"):
            return {_in_body(model, key) for key in architecture(copy.deepcopy(config)).state_dict()}
    except Exception:
        log.debug("%s cannot be built", architecture.__name__, exc_info=True)
        return set()


def _in_body(model: Any, key: str) -> str:
    """A class with a head puts a prefix before the weights of the body, and a bare one does not."""
    return key.removeprefix(f"{model.base_model_prefix}.")
