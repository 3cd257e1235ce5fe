"""Loading a model for a task, with the inputs and the files that the task needs."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from onnxport._exporting import contract
from onnxport._inputs.matching import feed_from
from onnxport._inputs.photo import open_photo
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport._verify.runs import Run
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
from onnxport_pytorch.hub import examples, processors, sentences, table
from onnxport_pytorch.hub.examples import Examples
from onnxport_pytorch.hub.one_call import OneCall, Picked
from onnxport_pytorch.hub.own_code import refuse_own_code
from onnxport_pytorch.hub.repository import published_file, published_folder, read_json
from onnxport_pytorch.hub.table import Task
from onnxport_pytorch.hub.task_model import TaskModel
from onnxport_pytorch.libraries import cause_of, require
from onnxport_pytorch.loading import hugging_face
from onnxport_pytorch.loading.loaded_model import LoadedModel, seeded
from onnxport_pytorch.loading.recognition import is_hf_folder

_GRAPH_FAULTS = ("mismatch", "does_not_run", "checker_failed")


class HubTask(contract.Task):
    def __init__(self, job: Job) -> None:
        name, asked = _model_name(job), table.canonical(str(job.task))
        job.progress("Loading the model")
        transformers = require("transformers")
        from onnxport_pytorch.hub.generation import STEPS, Causal, EncoderDecoder  # these import Transformers

        config = hugging_face.read_config(job, name)
        saved_by = table.saved_by(config)
        may_pool = asked in ("auto", table.SENTENCES.name, table.TEXT_FEATURES.name)
        task, architecture = table.choose(
            asked, config, saved_by, pools=may_pool and sentences.has_pooling(job, name, saved_by)
        )
        refuse_own_code(job, name, config, processors.settings_files(name, task.medium))
        pooling = sentences.read_pooling(job, name) if task is table.SENTENCES else None
        if pooling is None:
            sentences.refuse_settings(job)
        folder = _folder(name, task)
        with seeded():
            loaded = hugging_face.load_as(
                job, architecture, config, name, pools=pooling is not None, needs_pooler=task.family is not None
            )
        files = processors.companions(folder) | _changed_files(job, name, folder, config)
        processor = _processor(job, folder, task)
        if task.medium == "text" and hasattr(processor, "backend_tokenizer"):  # clients outside Python read only this
            files.setdefault("tokenizer.json", processor.backend_tokenizer.to_str().encode())
        task_model = TaskModel(job, loaded, _examples(loaded, task, processor, STEPS if task.generates else 0))
        _add_users_inputs(task_model, task, processor)
        if task.generates:
            kind: OneCall | Causal | EncoderDecoder = (Causal if task.family == "CAUSAL_LM" else EncoderDecoder)(
                task_model
            )
        elif pooling is not None:
            kind = OneCall(task_model, sentences.SentenceModel(loaded.module, pooling))
        else:
            kind = OneCall(task_model, Picked(loaded.module, task.outputs))
        self._task_model, self._kind = task_model, kind
        reference = f"Transformers {transformers.__version__} on PyTorch {torch.__version__}"
        super().__init__(name=task.name, graphs=list(kind.graphs), companions=files, reference=reference)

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
        with closing(FolderGraphs(folder, frugal=True)) as graphs:
            for run in self._kind.runs(graphs):
                got = {name: run.got[name] for name in run.want}
                yield replace(run, feed=graphs.feed_for(str(run.graph), run.feed), got=got)


def _model_name(job: Job) -> str:
    source = job.source or ""
    if not (source.startswith("hf:") or (os.path.isdir(source) and is_hf_folder(source))):
        raise UsageError("bad_option", "--task is for hf:NAME and hf:FOLDER. Leave it out.", file=job.source)
    return os.path.expanduser(source.removeprefix("hf:"))


def _folder(name: str, task: Task) -> Path:
    """Offline, the cache must know whether the model has each of the files that decide the task's answers."""
    folder = published_folder(name, processors.COMPANIONS)
    if task.generates:
        published_file(name, "generation_config.json")
    if task is table.SENTENCES and (folder / "modules.json").exists():
        published_file(name, "sentence_bert_config.json")
    return folder


def _changed_files(job: Job, name: str, folder: Path, config: Any) -> dict[str, bytes]:
    """Clients read the configuration, so it must say what `--arg` changed. generation_config.json repeats a part."""
    if not job.args:
        return {}
    before = hugging_face.published_config(job, name).to_dict()
    changes = {key: value for key, value in config.to_dict().items() if value != before.get(key)}
    changes |= {key: value for key, value in job.args.items() if key.endswith("dtype")}
    files = {"config.json": read_json(folder / "config.json") | changes}
    rules = vars(require("transformers").GenerationConfig()).keys() & changes.keys()
    if rules and (path := folder / "generation_config.json").exists():
        files[path.name] = read_json(path) | {key: changes[key] for key in sorted(rules)}
    return {file: json.dumps(content, indent=2, default=str).encode() for file, content in files.items()}


def _processor(job: Job, folder: Path, task: Task) -> Any:
    try:
        return processors.load_processor(folder, task.medium)
    except InvalidError as error:
        job.warn("no_processor", f"{error.cause}, so inputs were made up, and `onnxport run` cannot use the folder.")
        return None


def _examples(loaded: LoadedModel, task: Task, processor: Any, room: int) -> Examples:
    model: Any = loaded.module
    if task.medium == "text":
        segments = not task.generates and task is not table.SENTENCES
        return examples.text_examples(model, processor, segments=segments, room=room)
    main = [spec for spec in loaded.inputs if spec.name != "decoder_input_ids"]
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


def _add_users_inputs(task_model: TaskModel, task: Task, processor: Any) -> None:
    job, found = task_model.job, task_model.examples
    if job.images and (task.medium != "image" or processor is None):
        raise UsageError("bad_option", "--image needs a model with an image processor. Leave it out.")
    for image in job.images:
        arrays = processors.process_images(processor, [open_photo(image)])
        found.feeds[image] = {str(spec.name): arrays[str(spec.name)] for spec in found.specs}
    specs = [TensorSpec(spec.name, spec.shape, spec.dtype or task_model.dtype) for spec in found.specs]
    for sample in job.data:
        found.feeds[sample.name] = feed_from(sample.arrays, specs, sample.name)
