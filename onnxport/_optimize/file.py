"""Optimising one ONNX file, and replacing the output only if that succeeds."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import cast

from onnxport._base.staging import staging, writing
from onnxport._formats.opening import open_model
from onnxport._formats.ownership import refuse_foreign_data, refuse_model_overwrite
from onnxport._formats.publish import publish
from onnxport._formats.writer import data_path
from onnxport._inputs.feeding import InputOptions, files_read
from onnxport._inputs.own_scaling import with_own_scaling
from onnxport._optimize.pipeline import Pipeline
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._optimize.sampling import with_texts


def optimize_file(model: Path, target: Path, request: Request, report: OptimizeReport) -> None:
    file = open_model(model)
    request = with_texts(request, file, model.parent)
    if request.samples.photos:
        request = replace(request, photo_options=with_own_scaling(file, request.photo_options))
    options = cast(InputOptions, {**request.photo_options, "labels": request.label_file})
    read = [*files_read(file, options), *request.samples.files]
    refuse_model_overwrite(target, read)
    if request.external_data and target.name:  # before the slow part
        refuse_foreign_data(data_path(target), target)
    with staging(target) as stage, writing(target):
        scratch, staged = stage / "work", stage / "result" / target.name
        scratch.mkdir()
        staged.parent.mkdir()
        Pipeline(file, request, report, scratch).write(staged)
        has_data = data_path(staged).exists()
        publish(staged, target)
    report.output, report.data_file = target, data_path(target) if has_data else None
