"""Optimising each model of a task folder, and writing a new folder only if all succeed."""

from __future__ import annotations

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxport._base.job import Sample
from onnxport._base.problems import UsageError, reporting
from onnxport._base.specs import Array, Arrays, dynamic_axes
from onnxport._base.staging import private_folder, writing
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._formats.opening import open_model
from onnxport._formats.ownership import refuse_overwrite
from onnxport._formats.task_folder import TaskFolder, read_folder, refuse_foreign, replacing_folder, require_complete
from onnxport._inputs.data import UserSamples
from onnxport._inputs.dataset import Dataset
from onnxport._inputs.texts import IDS, MASK, completed, next_step
from onnxport._optimize.original import fails_on_samples
from onnxport._optimize.pipeline import Pipeline
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._optimize.sampling import MOST_HELD, with_texts
from onnxport._runtime.figures import Figures
from onnxport._runtime.ort import OrtError, Session

_ENCODER = "encoder_model.onnx"
_ANSWER_FIGURES = (
    *("top_class_agreement", "agreement", "min_agreement", "decisive_answers", "answer_kind"),
    *("perplexity", "max_perplexity", "samples", "input"),
)
_DECODED = 12
"""On how many tokens of each sample a decoder is judged, if the user gives none."""


def optimize_folder(source: Path, target: Path, request: Request, report: OptimizeReport) -> None:
    folder = read_folder(source)
    require_complete(folder)
    refuse_overwrite(target, [source, request.text_file])
    if request.inputs or request.outputs or request.embed_preprocessing:
        message = "clients of a task folder rely on its inputs and outputs, so those cannot be changed."
        raise UsageError("bad_option", message, advice="Name one ONNX file in the folder instead.")
    if request.labels or request.samples.truth or (request.photo_options and not request.samples.photos):
        message = "a task folder has its own labels and processor, and its accuracy cannot be measured."
        raise UsageError("bad_option", message, advice="Name one ONNX file in the folder instead.")
    if target.suffix == ".onnx":
        raise UsageError("bad_output_path", "a task folder gives a folder. Name one, like small/.", file=target)
    refuse_foreign(target, folder.files)
    with replacing_folder(target, folder.task, folder.framework) as new, writing(target):
        for name in folder.companions:
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, new / name)
        for model in folder.models:
            _optimize_one(folder, model, new, target, request, report)
    report.output, report.precision = target, request.precision
    for part, model in zip(report.files, folder.models, strict=True):
        part.output = target / model.relative_to(source)
    report.before, report.after = _total([p.before for p in report.files]), _total([p.after for p in report.files])
    report.similarity = min((part.similarity for part in report.files if part.similarity is not None), default=None)
    report.max_error = max((part.max_error for part in report.files if part.max_error is not None), default=None)
    answering = report.files[-1]  # of an encoder and a decoder, the decoder
    for name in _ANSWER_FIGURES:
        setattr(report, name, getattr(answering, name))


def _optimize_one(
    folder: TaskFolder, model: Path, new: Path, target: Path, request: Request, report: OptimizeReport
) -> None:
    """Write the result into the private folder `new`, which will become `target`."""
    part, path = OptimizeReport(model=str(model)), new / model.relative_to(folder.path)
    report.files.append(part)
    with reporting(part), private_folder(path.parent, target) as scratch, writing(target):
        file = open_model(model)
        own = replace(_fitted(request, folder, file), progress=lambda stage: request.progress(f"{model.name}: {stage}"))
        Pipeline(file, own, part, scratch, stores_preparation=False).write(path)
    report.warnings += [replace(warning, file=warning.file or part.model) for warning in part.warnings]
    part.problems = [replace(problem, file=problem.file or part.model) for problem in part.problems]
    part.raise_for_status()


def _total(parts: list[Figures | None]) -> Figures:
    known = [part for part in parts if part]
    size, nodes = sum(part.size_bytes for part in known), sum(part.nodes for part in known)
    return Figures(size_bytes=size, nodes=nodes, opset=max((part.opset or 0 for part in known), default=None))


def _fitted(request: Request, folder: TaskFolder, file: OnnxFile) -> Request:
    """The samples are what a user gives the task. A decoder needs more inputs than those, which are derived."""
    specs = input_specs(file.model)
    axes = dynamic_axes(specs)
    request = replace(request, dims={axis: size for axis, size in request.dims.items() if axis in axes})
    if file.path.name == _ENCODER and len(folder.models) > 1:  # the decoder has the perplexity
        request = replace(request, criteria=replace(request.criteria, max_perplexity=None))
    if any(spec.name == "encoder_hidden_states" for spec in specs) and (request.samples or request.text_file):
        try:
            data = _encoded(request, folder, file)
        except OrtError as error:
            raise fails_on_samples(error) from None
        request = replace(request, samples=UserSamples(data), photo_options={}, text_file=None)
    return with_texts(request, file, folder.path)


def _encoded(request: Request, folder: TaskFolder, decoder: OnnxFile) -> list[Sample]:
    """The decoder's inputs for each feed of the encoder: `decoder_input_ids`, or else the tokens that it chooses."""
    encoder = open_model(folder.path / _ENCODER)
    specs, metadata, session = input_specs(encoder.model), read_metadata(encoder.model), Session(encoder.path)
    start = json.loads((folder.path / "config.json").read_bytes()).get("decoder_start_token_id") or 0
    given, decoding = with_texts(request, encoder, folder.path).samples, Session(decoder.path)
    sources = [UserSamples([sample]) for sample in given.data] + [UserSamples((), given.photos)] * bool(given.photos)
    found = []
    for source in sources:
        tokens = source.data[0].arrays.get("decoder_input_ids") if source.data else None
        for batch in Dataset(specs, metadata, source, request.photo_options, []).spread(MOST_HELD):
            feed, done = batch.feed, batch.indices[0]
            states = next(iter(session.run(feed).values()))
            arrays = {"encoder_hidden_states": states} | (
                {"encoder_attention_mask": feed[MASK]} if MASK in feed else {}
            )
            ids = _greedy(decoder, decoding, arrays, start) if tokens is None else tokens[done : done + len(states)]
            found.append(Sample(source.data[0].name if source.data else "the photos", arrays | {IDS: ids}))
    return found


def _greedy(decoder: OnnxFile, session: Session, context: Arrays, start: int) -> Array:
    specs, ids = input_specs(decoder.model), np.full((len(context["encoder_hidden_states"]), 1), start, np.int64)
    feed = completed(context | {IDS: ids}, specs)
    feed = {str(spec.name): feed[str(spec.name)] for spec in specs if spec.name in feed}
    while ids.shape[1] < _DECODED:
        results = session.run(feed)
        chosen = next(iter(results.values()))[:, -1].argmax(-1)[:, None]
        ids, step = np.hstack([ids, chosen]), next_step(feed, results, 1)
        feed = step | {IDS: chosen} if step else feed | {IDS: ids}
    return ids
