"""Loading a model for a task, with the inputs and the files that the task needs."""

from __future__ import annotations

import inspect
import os
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from onnxport._exporting import contract
from onnxport._formats.clients import MODEL, place_of
from onnxport._inputs.matching import feed_from
from onnxport._inputs.photo_reading import open_photo
from onnxport._inputs.texts import completed
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport._verify.runs import Run
from onnxport.graph import BATCH
from onnxport.plugin import (
    Conversion,
    InvalidError,
    Job,
    OnnxportError,
    Problem,
    TensorSpec,
    UnsupportedError,
    UsageError,
)
from onnxport_pytorch.hub import examples, genai, own_code, processors, sentences, table
from onnxport_pytorch.hub.companions import RULES, as_json, companions, for_transformers_js
from onnxport_pytorch.hub.examples import Examples
from onnxport_pytorch.hub.one_call import OneCall, OneSide, Picked
from onnxport_pytorch.hub.repository import Repository
from onnxport_pytorch.hub.table import Medium, Task
from onnxport_pytorch.hub.task_model import TaskModel
from onnxport_pytorch.libraries import cause_of, require
from onnxport_pytorch.loading.hugging_face import Source
from onnxport_pytorch.loading.loaded_model import LoadedModel, seeded
from onnxport_pytorch.loading.recognition import is_transformers

_GRAPH_FAULTS = ("mismatch", "does_not_run", "checker_failed")


class HubTask(contract.Task):
    def __init__(self, job: Job) -> None:
        name, asked = _model_name(job), table.canonical(str(job.task))
        job.progress("Loading the model")
        transformers = require("transformers")
        from onnxport_pytorch.hub.causal import Causal  # these import Transformers
        from onnxport_pytorch.hub.encoder_decoder import EncoderDecoder
        from onnxport_pytorch.hub.generation import STEPS

        source = Source(job, name)
        repository, config, saved_by = source.repository, source.config, table.saved_by(source.config)
        may_pool = asked in ("auto", table.SENTENCES.name, table.TEXT_FEATURES.name)
        pools = may_pool and sentences.has_pooling(job, repository, saved_by)
        task, architecture = table.choose(asked, config, saved_by, pools=pools)
        media = _media_of(task)
        own_code.settle(job, repository, config, [f for m in media for f in processors.settings_files(repository, m)])
        pooling = sentences.read_pooling(job, repository) if task is table.SENTENCES else None
        if pooling is None:
            sentences.refuse_settings(job)
        _require_known_files(repository, task)
        found = {medium: _processor(job, repository, medium, config) for medium in media}
        with seeded():
            loaded = source.load(architecture, pools=pooling is not None, needs_pooler=task.family is not None)
        files = companions(repository, found, source.published, source.changes)
        if job.layout:
            files = for_transformers_js(files, found.get("text"))
        task_model = TaskModel(job, loaded, _examples(loaded, task, found, STEPS if task.generates else 0))
        _add_users_inputs(task_model, found.get("image"))
        if task.family == "CAUSAL_LM":
            kind: OneCall | Causal | EncoderDecoder = (causal := Causal(task_model))
            graph = place_of(MODEL, job.layout)
            if settings := genai.settings(loaded.module, found["text"], graph, causal.inputs, causal.wrapper.present):
                files[genai.FILE] = as_json(settings)
        else:
            kind = (
                EncoderDecoder(task_model) if task.generates else OneCall(task_model, _wrapper(loaded, task, pooling))
            )
        self._task_model, self._kind, self._processors = task_model, kind, found
        reference = f"Transformers {transformers.__version__} on PyTorch {torch.__version__}"
        super().__init__(
            name=task.name, graphs=list(kind.graphs), companions=files, reference=reference, source=repository.record
        )

    def convert(self, failure: OnnxportError | None) -> Mapping[str, Conversion]:
        """If the other exporter cannot even convert the model, the first one's failure says more."""
        if failure and not (failure.problems[0].code in _GRAPH_FAULTS and self._task_model.change_exporter()):
            raise failure
        try:
            graphs = {name: export() for name, export in self._kind.graphs.items()}
        except UnsupportedError as error:
            raise failure or error from None
        if failure:
            last = graphs[self.graphs[-1]]
            message = f"{last.method} was used after the first attempt: {failure.cause}."
            last.warnings.append(Problem("other_exporter", message))
        return graphs

    def runs(self, folder: Path) -> Generator[Run, None, None]:
        """Each has only what is compared, and not the cache that a decoder also gives."""
        self._require_same_processors(folder)
        advice = "The export does not follow the model to this size. Leave out --task, and fix the sizes with --input."
        with closing(FolderGraphs(folder, frugal=True, advice=advice)) as graphs:
            for run in self._kind.runs(graphs):
                got = {name: run.got[name] for name in run.want}
                yield replace(run, feed=graphs.feed_for(str(run.graph), run.feed), got=got)

    def _require_same_processors(self, folder: Path) -> None:
        """A client has only the folder's own files, and not the model's name."""
        written = Repository(str(folder), trusted=self._task_model.job.trust_remote_code)
        for medium, original in self._processors.items():
            copy = None if original is None else processors.load_processor(written, medium)
            if (
                medium == "text"
                and copy is not None
                and any(dict(copy(x)) != dict(original(x)) for x in examples.TEXTS)
            ):
                message = "the tokenizer gives other tokens once its files are copied."
                raise InvalidError("bad_processor", message, advice="Save it with save_pretrained, and export that.")


def _model_name(job: Job) -> str:
    source = job.source or ""
    if not is_transformers(job):
        raise UsageError("bad_option", "--task is for hf:NAME and hf:FOLDER. Leave it out.", file=job.source)
    return os.path.expanduser(source.removeprefix("hf:"))


def _media_of(task: Task) -> list[Medium]:
    """Those that it reads, and text if it spells its answer."""
    spells = task.generates or task.family == "CTC"
    return [*task.media, "text"] if spells and "text" not in task.media else list(task.media)


def _require_known_files(repository: Repository, task: Task) -> None:
    """Offline, the cache must know whether the model has each of the files that decide the task's answers."""
    if task.generates:
        repository.file(RULES)
    if task is table.SENTENCES and repository.has("modules.json"):
        repository.file("sentence_bert_config.json")


def _processor(job: Job, repository: Repository, medium: Medium, config: Any) -> Any:
    if processors.has_processor(repository, medium):
        return processors.load_processor(repository, medium, config)
    cause = processors.absence(medium).cause
    job.warn("no_processor", f"{cause}, so inputs were made up, and `onnxport run` cannot use the folder.")
    return None


def _wrapper(loaded: LoadedModel, task: Task, pooling: sentences.Pooling | None) -> torch.nn.Module:
    model: Any = loaded.module
    if pooling is not None:
        return sentences.SentenceModel(model, pooling)
    is_one_side = task.family is None and table.has_two_sides(model.config)
    return OneSide(model, task.medium) if is_one_side else Picked(model, task.outputs)


def _examples(loaded: LoadedModel, task: Task, found: Mapping[Medium, Any], room: int) -> Examples:
    if "text" not in task.media:
        return _processed_examples(loaded, task, found[task.medium])
    try:
        texts = examples.text_examples(loaded.module, found["text"], needs_mask=task is table.SENTENCES, room=room)
    except Exception as error:
        message = f"the model's tokenizer fails on a plain text ({cause_of(error)})."
        raise InvalidError("bad_processor", message, advice="Check its files, or leave out --task.") from error
    if task is table.ZERO_SHOT:
        return examples.paired_examples(_processed_examples(loaded, task, found["image"]), texts)
    return texts


def _processed_examples(loaded: LoadedModel, task: Task, processor: Any) -> Examples:
    model: Any = loaded.module
    main = [replace(x, shape=(BATCH, *(x.shape or ())[1:])) for x in loaded.inputs if x.dtype != "int64"]
    if processor is None and not main:
        raise InvalidError("no_processor", "the model has no processor that says what it takes. Save one beside it.")
    if processor is None:
        return examples.made_up_examples(main, dict(loaded.sizes))
    try:
        found = (examples.image_examples if task.medium == "image" else examples.audio_examples)(processor)
    except Exception as error:
        message = f"the model's processor fails ({cause_of(error)}). Check its preprocessor_config.json."
        raise InvalidError("bad_config", message) from error
    takes = [model.main_input_name] if task.generates else inspect.signature(model.forward).parameters
    found.specs = [spec for spec in found.specs if spec.name in takes]
    found.feeds = {label: {n: a for n, a in feed.items() if n in takes} for label, feed in found.feeds.items()}
    return found


def _add_users_inputs(task_model: TaskModel, image_processor: Any) -> None:
    job, found = task_model.job, task_model.examples
    if job.images and image_processor is None:
        raise UsageError("bad_option", "--image needs a model with an image processor. Leave it out.")
    first = next(iter(found.feeds.values()))
    for image in job.images:
        arrays = first | processors.process_images(image_processor, [open_photo(image)])
        found.feeds[image] = {str(spec.name): arrays[str(spec.name)] for spec in found.specs}
    specs = [TensorSpec(spec.name, spec.shape, spec.dtype or task_model.dtype) for spec in found.specs]
    for sample in job.data:
        found.feeds[sample.name] = feed_from(completed(sample.arrays, specs), specs, sample.name)
