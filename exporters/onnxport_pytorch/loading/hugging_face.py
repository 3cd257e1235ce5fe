"""Transformers models, as `hf:NAME` or `hf:FOLDER`."""

from __future__ import annotations

import copy
import os
from functools import partial
from typing import Any

import torch

from onnxport.graph import counted, did_you_mean, listing
from onnxport.plugin import InvalidError, Job, UsageError, unused_option
from onnxport_pytorch.hub import adapters, experts, left_out, own_code, plain, rotation, sentences, table
from onnxport_pytorch.hub.pixels import preprocessing_of
from onnxport_pytorch.hub.processors import find_processor
from onnxport_pytorch.hub.repository import Repository
from onnxport_pytorch.libraries import cause_of, require, require_libraries_of
from onnxport_pytorch.loading.building import building, unpublished
from onnxport_pytorch.loading.loaded_model import LoadedModel

_FORMAT = "Transformers model"
_DTYPE_KEYS = ("dtype", "torch_dtype")
_SETTINGS = (*_DTYPE_KEYS, left_out.SETTING, own_code.SETTING, adapters.SETTING, *sentences.SETTINGS)
"""The `--arg` keys that are onnxport's. All others change the configuration."""
_FIXED = {"use_cache": False, "return_dict": True, "_attn_implementation": "eager"}
"""What every export needs. Eager attention is made of plain operators, which every opset has."""


def load(job: Job, name: str) -> LoadedModel:
    """The bare `forward` of the class that saved the weights, and after its outputs a sentence model's embedding."""
    source = Source(job, os.path.expanduser(name))
    repository, config = source.repository, source.config
    own_code.settle(job, repository, config)
    architecture = table.saved_by(config)
    pools = sentences.has_pooling(job, repository, architecture)
    if pools and (not job.outputs or sentences.EMBEDDING in job.outputs):
        pooling = sentences.read_pooling(job, repository)
        loaded = _load_sentence_model(source, architecture)
        pooling.attach(loaded.module)
        return loaded
    sentences.refuse_settings(job)
    loaded = _load_sentence_model(source, architecture) if pools else source.load(architecture)
    plain.free_image_size(loaded, repository)
    if (task := table.own_task(config, architecture, pools=pools)) and task.generates:
        if not config.is_encoder_decoder:
            plain.count_positions_from_the_text(loaded)
        message = "the bare `forward` has no cache, so generating with it is slow."
        if architecture not in table.OWN_CLASSES.values():  # which may have a cache of their own kind
            job.warn("task_available", f"{message} To deploy the model, export with --task {task.name} -o FOLDER/.")
    return loaded


def _load_sentence_model(source: Source, architecture: Any) -> LoadedModel:
    """Its config.json often still names the class that it was trained from, whose head was not saved."""
    try:
        return source.load(architecture, pools=True)
    except InvalidError as error:
        if error.problems[0].code != "missing_weights":
            raise
    _, bare = table.choose(table.SENTENCES.name, source.config, architecture, pools=True)
    return source.load(bare, pools=True, needs_pooler=False)


class Source:
    """A model whose configuration has been read. `published` is that as it was saved, and `config` as it is used."""

    def __init__(self, job: Job, name: str) -> None:
        self._job = job
        require("transformers")
        self.repository = adapters.with_base(job, Repository.open(name, job.revision, trusted=job.trust_remote_code))
        self.published = self._read_config()
        self.config = copy.deepcopy(self.published)
        self._adapter = adapters.Adapter(self.repository) if self.repository.base else None
        with building(job):
            if self._adapter:
                self._adapter.adapt(self.config)
            self._apply_arguments()

    @property
    def changes(self) -> dict[str, object]:
        """What `--arg` and an adapter have changed in the configuration, which its clients must know too."""
        before, after = self.published.to_dict(), self.config.to_dict()
        changed = (key for key in after if after[key] != before.get(key) and key not in (*_FIXED, *_DTYPE_KEYS))
        dtype = {key: value for key, value in self._job.args.items() if key in _DTYPE_KEYS}
        return {key: after[key] for key in changed} | dtype

    def _read_config(self) -> Any:
        job, home = self._job, self.repository.holder(["config.json"])
        if home.trusted:
            own_code.require_files(home)
        try:
            config = require("transformers").AutoConfig.from_pretrained(home.name, **home.options)
        except Exception as error:
            require_libraries_of(error)
            if "trust_remote_code" in str(error):
                raise own_code.question(job, "this model needs code from its repository") from error
            message = f"its config.json is missing or of no use ({cause_of(error)})."
            advice = "Check the model, or update transformers."
            raise InvalidError("bad_config", message, advice=advice, file=job.source) from error
        if home.trusted:
            own_code.import_classes(home, config)
        return config

    def _apply_arguments(self) -> None:
        job, config = self._job, self.config
        changes = {key: value for key, value in job.args.items() if key not in _SETTINGS}
        for key, value in changes.items():
            if not hasattr(config, key) or callable(getattr(config, key)):
                near = did_you_mean(key, [*config.to_dict(), *_SETTINGS]).strip()
                raise unused_option(f"--arg {key}", f"a {config.model_type} model has no such setting", near)
            if _FIXED.get(key, value) != value or (job.task and key in ("output_attentions", "output_hidden_states")):
                raise unused_option(f"--arg {key}", "the export decides that itself")
        for key, value in (_FIXED | changes).items():
            setattr(config, key, value)

    def load(self, architecture: Any, *, pools: bool = False, needs_pooler: bool = True) -> LoadedModel:
        job, config = self._job, copy.deepcopy(self.config)
        dtype, untrained, unused = _dtype(job), list[str](), list[str]()
        if job.weights is None:
            loaded, untrained, unused = self._with_saved_weights(architecture, config, dtype)
        else:
            loaded = unpublished(job, _FORMAT, lambda: architecture(config))
            loaded.module.to(getattr(torch, dtype))
            loaded.files = [*loaded.files, *([] if self.repository.commit else self.repository.weight_files()[:1])]
        model: Any = loaded.module
        plain.describe_inputs(loaded, self.repository)
        if self._adapter:
            self._adapter.merge_into(loaded)
            untrained = [key for key in untrained if key not in self._adapter.shapes]
        loaded.vocabulary = getattr(model.config.get_text_config(), "vocab_size", None)
        if self._adapter and loaded.vocabulary:
            self.config.get_text_config().vocab_size = loaded.vocabulary
        if not needs_pooler and any(key.startswith("pooler.") for key in untrained):
            loaded.module.register_module("pooler", None)
            untrained = [key for key in untrained if not key.startswith("pooler.")]
        if untrained and not plain.are_spare(loaded, untrained):
            raise _missing_weights(job, loaded, untrained)
        left_out.refuse_partial(job, loaded, self.published, unused, pools=pools, has_adapter=bool(self._adapter))
        experts.make_exportable(loaded.module)
        rotation.make_exportable(loaded.module)
        return loaded

    def _with_saved_weights(
        self, architecture: Any, config: Any, dtype: str
    ) -> tuple[LoadedModel, list[str], list[str]]:
        """The model, the names of the weights that its files lack, and the names of those that it has no place for."""
        job, home = self._job, self.repository.base or self.repository
        build = partial(
            architecture.from_pretrained,
            home.name,
            config=config,
            dtype=dtype,
            attn_implementation="eager",
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # refused later, by name
            **home.options,
        )
        try:
            built = build()
            module, outcome = built if isinstance(built, tuple) else own_code.with_outcome(built, build(), dtype)
        except MemoryError:
            raise
        except Exception as error:
            require_libraries_of(error)
            if isinstance(error, OSError) and home.commit:
                raise job.weights_unavailable(f"the weights of {home.name}", cause_of(error)) from error
            if architecture in table.OWN_CLASSES.values() and not isinstance(error, OSError):
                raise own_code.failure(error) from error
            message = f"the weights cannot be read ({cause_of(error)}). Save them again, or pass --weights FILE."
            raise InvalidError("corrupt_file", message, file=job.source) from error
        has_labels = "Classification" in architecture.__name__ and config.id2label
        sees = table.main_input(architecture) == "pixel_values" or table.has_two_sides(config)
        processor = find_processor(self.repository, "image") if sees else None
        loaded = LoadedModel(
            module=module,
            format=_FORMAT,
            files=self.repository.weight_files(),
            labels=labels_of(config) if has_labels else None,
            preprocessing=processor and preprocessing_of(processor),
        )
        misshapen = (entry if isinstance(entry, str) else entry[0] for entry in outcome["mismatched_keys"])
        return loaded, sorted({*outcome["missing_keys"], *misshapen}), sorted(outcome["unexpected_keys"])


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


def _missing_weights(job: Job, loaded: LoadedModel, names: list[str]) -> InvalidError:
    message = (
        f"{counted(len(names), 'weight')} of {type(loaded.module).__name__} would be left untrained: "
        f"{listing(names)}. Check {'--task, ' if job.task else ''}--arg and `architectures` in config.json."
    )
    return InvalidError("missing_weights", message, file=job.source)
