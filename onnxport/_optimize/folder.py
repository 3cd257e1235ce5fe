"""Optimising each model of a task folder, and writing a new folder only if all succeed."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxport._base.dims import size_of
from onnxport._base.job import Sample
from onnxport._base.problems import UsageError, reporting
from onnxport._base.specs import Array, Arrays, TensorSpec, dynamic_axes
from onnxport._base.staging import private_folder, writing
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._formats.opening import open_model
from onnxport._formats.ownership import refuse_overwrite
from onnxport._formats.task_folder import TaskFolder, read_folder, refuse_foreign, replacing_folder, require_complete
from onnxport._inputs.data import UserSamples
from onnxport._inputs.dataset import Dataset
from onnxport._optimize.pipeline import MOST_HELD, Pipeline
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._runtime.figures import Figures
from onnxport._runtime.ort import Session

_ENCODER = "encoder_model.onnx"


def optimize_folder(source: Path, target: Path, request: Request, report: OptimizeReport) -> None:
    folder = read_folder(source)
    require_complete(folder)
    refuse_overwrite(target, [source])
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
    data, photos = request.samples.data, request.samples.photos
    if any(spec.name == "encoder_hidden_states" for spec in specs) and request.samples:
        data, photos, request = _encoded(request, folder), (), replace(request, photo_options={})
    completed = [replace(sample, arrays=_completed(sample.arrays, specs)) for sample in data]
    return replace(request, samples=UserSamples(completed, photos))


def _encoded(request: Request, folder: TaskFolder) -> list[Sample]:
    """The decoder's inputs for each feed of the encoder: `decoder_input_ids` if given, or else the start token."""
    encoder = open_model(folder.path / _ENCODER)
    specs, metadata, session = input_specs(encoder.model), read_metadata(encoder.model), Session(encoder.path)
    start = json.loads((folder.path / "config.json").read_bytes()).get("decoder_start_token_id") or 0
    sources: list[tuple[list[Sample], list[str]]] = [([sample], []) for sample in request.samples.data]
    found = []
    for data, photos in [*sources, ([], list(request.samples.photos))]:
        tokens = data[0].arrays.get("decoder_input_ids") if data else None
        data = [replace(sample, arrays=_completed(sample.arrays, specs)) for sample in data]
        dataset = Dataset(specs, metadata, UserSamples(data, photos), request.photo_options, [])
        for batch in dataset.spread(MOST_HELD):
            feed, done = batch.feed, batch.indices[0]
            states = next(iter(session.run(feed).values()))
            ids = np.full((len(states), 1), start) if tokens is None else tokens[done : done + len(states)]
            arrays = {"input_ids": ids, "encoder_hidden_states": states}
            arrays |= {"encoder_attention_mask": feed["attention_mask"]} if "attention_mask" in feed else {}
            found.append(Sample(data[0].name if data else "the photos", arrays))
    return found


def _completed(arrays: Arrays, specs: list[TensorSpec]) -> Arrays:
    """Add what the first step of a text model implies: an empty cache, a full mask and the positions."""
    if (ids := arrays.get("input_ids")) is None or ids.ndim != 2:
        return arrays
    mask = arrays.get("attention_mask", np.ones_like(ids))
    implied: dict[str, Callable[[TensorSpec], Array]] = {
        "attention_mask": lambda spec: mask,
        "token_type_ids": lambda spec: np.zeros_like(ids),
        "position_ids": lambda spec: np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :],
        "use_cache_branch": lambda spec: np.zeros(1, bool),
        "past_key_values": lambda spec: np.zeros(
            [size_of(dim, {"batch": len(ids)}, default=0) for dim in spec.shape or ()], spec.dtype
        ),
    }
    makers = {str(spec.name): (implied.get(str(spec.name).partition(".")[0]), spec) for spec in specs}
    return {name: make(spec) for name, (make, spec) in makers.items() if make} | arrays
