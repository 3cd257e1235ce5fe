"""A PEFT adapter, such as LoRA: finding its base, and merging it into that."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from onnxport.graph import counted, listing
from onnxport.plugin import InvalidError, Job, OnnxportError, UnsupportedError, unused_option
from onnxport_pytorch.hub import plain, table
from onnxport_pytorch.hub.repository import ADAPTER, Repository, read_json
from onnxport_pytorch.libraries import cause_of, require
from onnxport_pytorch.loading.loaded_model import LoadedModel

SETTING = "base_model"
_FILES = (ADAPTER, "adapter_model.safetensors", "adapter_model.bin")
_FAMILIES = {
    "CAUSAL_LM": "CAUSAL_LM",
    "SEQ_2_SEQ_LM": "SEQ_TO_SEQ_CAUSAL_LM",
    "SEQ_CLS": "SEQUENCE_CLASSIFICATION",
    "TOKEN_CLS": "TOKEN_CLASSIFICATION",
    "QUESTION_ANS": "QUESTION_ANSWERING",
    "FEATURE_EXTRACTION": None,
}
"""Transformers' word for each of PEFT's task types."""
_LONGEST_DETAIL = 400
_WRAPPERS = re.compile(r"^base_model\.model\.|(base_layer|token_adapter|modules_to_save|original_module)\.")
_MERGING_ERROR = 1e-3
"""As a share of the largest output. Merging changes only the order of sums."""


def with_base(job: Job, repository: Repository) -> Repository:
    """As it is, unless it is an adapter."""
    chosen = job.setting(SETTING, "")
    if not repository.has(ADAPTER):
        if chosen:
            raise unused_option(f"--arg {SETTING}", "the model is not an adapter")
        return repository
    if job.weights is not None:
        raise unused_option("--weights", "an adapter takes the weights of its base", f"Use --arg {SETTING}=FOLDER.")
    settings, other = _settings(repository), {"To name its base": ["--arg", f"{SETTING}=NAME_OR_FOLDER"]}
    if not chosen and repository.has("config.json") and repository.has_weights():
        message = (
            "this model has both an adapter and whole weights, which may or may not hold the adapter already. "
            f"If they do, export a copy that has no {ADAPTER}."
        )
        raise job.ask("adapter", message, other)
    name = os.path.expanduser(chosen or str(settings.get("base_model_name_or_path") or ""))
    beside = Path(repository.name).absolute().parent / name
    if not (chosen or repository.commit or os.path.isdir(name)) and name and beside.is_dir():
        name = str(beside)
    try:
        revision = None if chosen or os.path.isdir(name) else settings.get("revision")
        base = Repository.open(name, revision, trusted=repository.trusted)
    except InvalidError:
        lack = f"{name} is not here" if name else "is not named"
        raise job.ask("adapter", f"this is an adapter, and its base {lack}.", other) from None
    if base.has(ADAPTER):
        raise job.ask("adapter", f"the base {name} has an adapter too. Name a model that has none.", other)
    return replace(repository, base=base)


class Adapter:
    def __init__(self, repository: Repository) -> None:
        self._peft, self._settings = require("peft"), _settings(repository)
        self._folder = str(replace(repository, base=None).folder(_FILES))
        try:
            if not any(Path(self._folder, name).is_file() for name in _FILES[1:]):  # PEFT would look on the Hub
                raise FileNotFoundError(f"there is no {_FILES[1]}")
            self._config = self._peft.PeftConfig.from_pretrained(self._folder)
            saved = self._peft.load_peft_weights(self._folder, device="cpu")
        except Exception as error:
            message = f"the adapter cannot be read ({cause_of(error)}). Save or download it again."
            raise InvalidError("corrupt_file", message, file=repository.name) from error
        self._keys = list(saved)
        self.shapes: dict[str, torch.Size] = {_WRAPPERS.sub("", key): tensor.shape for key, tensor in saved.items()}
        """Of its weights. Those that replace one of the model's have that one's name."""

    def adapt(self, config: Any) -> None:
        """Give the base's configuration the head that the adapter was trained with."""
        task = self._settings.get("task_type")
        if task in _FAMILIES and (classes := table.classes_of(config, [_FAMILIES[task]])):
            config.architectures = [classes[0].__name__]
        elif named := (self._settings.get("auto_mapping") or {}).get("base_model_class"):
            config.architectures = [named]
        other = copy.deepcopy(config)
        other.num_labels += 1
        with torch.device("meta"):
            own, wider = (table.saved_by(config)(copy.deepcopy(each)).state_dict() for each in (config, other))
        for key in (key for key in own if key in self.shapes and own[key].shape != wider[key].shape):
            config.num_labels = self.shapes[key][0]

    def merge_into(self, loaded: LoadedModel) -> None:
        try:
            self._merge(loaded)
        except (OnnxportError, MemoryError):
            raise
        except Exception as error:
            detail = " ".join(str(error).split())[:_LONGEST_DETAIL].rstrip(".")
            advice = f"Save or download the adapter again, or name another base with --arg {SETTING}=NAME."
            raise InvalidError("adapter", f"the adapter does not fit its base ({detail}).", advice=advice) from error

    def _merge(self, loaded: LoadedModel) -> None:
        model: Any = loaded.module
        config = self._config
        if config.is_prompt_learning or config.is_adaption_prompt or getattr(config, "alora_invocation_tokens", None):
            raise self._unmergeable("it is no fixed change of the weights")
        self._grow_vocabulary(model)
        config.inference_mode = True
        adapted = self._peft.PeftModel(model, config)
        outcome = adapted.load_adapter(self._folder, "default", torch_device="cpu")
        spare = self._without_copies(outcome.unexpected_keys, dict(adapted.named_modules()))
        if odd := sorted({*outcome.missing_keys, *spare}):
            raise ValueError(f"only one of the two has a place for {counted(len(odd), 'weight')}, {listing(odd, 2)}")
        results = partial(plain.results, loaded, loaded.inputs, dict(loaded.sizes))
        unmerged = results()
        with _untied(model):
            adapted.merge_and_unload()
        allowed = max(_MERGING_ERROR, 30 * torch.finfo(model.dtype).eps)
        for before, after in zip(unmerged[:1], results(), strict=False):
            if (after - before).nan_to_num().abs().max() > allowed * before.nan_to_num().abs().max():
                raise self._unmergeable("the merged weights give other results")

    def _without_copies(self, unused: Collection[str], parts: Collection[str]) -> Iterator[str]:
        """PEFT saves a replaced table under several names, and the tokens of a tied one for both its layers."""
        missed = {key.replace(".default.", ".") for key in unused}
        taken = {_WRAPPERS.sub("", key) for key in self._keys if key not in missed}
        for key in missed:
            owner, _, name = key.rpartition(".")
            if _WRAPPERS.sub("", key) not in taken and not (name == "trainable_tokens_delta" and owner in parts):
                yield key

    def _grow_vocabulary(self, model: Any) -> None:
        """Tokens are often added for fine-tuning, and the adapter then has the whole table."""
        config = model.config.get_text_config()
        before, chosen = getattr(config, "vocab_size", 0), getattr(self._config, "trainable_token_indices", None) or []
        sizes = [max(ids) + 1 for ids in (chosen.values() if isinstance(chosen, dict) else [chosen]) if ids]
        head, parts = model.get_output_embeddings(), model.named_modules()
        tables = (name for name, part in parts if part is head or getattr(part, "num_embeddings", None) == before)
        saved = [self.shapes[key][0] for name in tables if (key := f"{name}.weight") in self.shapes]
        if (size := max(saved or [before, *sizes])) != before:
            model.resize_token_embeddings(size, mean_resizing=False)
            for part in filter(None, (model.get_input_embeddings(), model.get_output_embeddings())):
                part.weight.detach()[before:] = torch.nan  # so that a row which the adapter lacks cannot go unnoticed

    def _unmergeable(self, reason: str) -> UnsupportedError:
        message = f"this {self._settings.get('peft_type')} adapter cannot be merged into its base, since {reason}."
        return UnsupportedError("adapter", message, advice="Load it with PEFT in file.py:callable, and export that.")


@contextmanager
def _untied(model: torch.nn.Module) -> Iterator[None]:
    """An adapter may change one of two layers that share a matrix. They share it afterwards if it did not."""
    first: dict[int, torch.nn.Parameter] = {}
    pairs = []
    for part in model.modules():
        weight = part._parameters.get("weight")
        if weight is not None and id(weight) in first:
            part.weight = torch.nn.Parameter(weight.detach().clone(), requires_grad=False)
            pairs.append((part, weight))
        elif weight is not None:
            first[id(weight)] = weight
    yield
    for part, weight in pairs:
        if torch.equal(part.get_parameter("weight"), weight):
            part.weight = weight


def _settings(repository: Repository) -> dict[str, Any]:
    path = repository.file(ADAPTER)
    assert path
    if not isinstance(settings := read_json(path), dict) or "peft_type" not in settings:
        raise InvalidError("bad_config", "it describes no adapter of PEFT's. Save it again, or remove it.", file=path)
    return settings
