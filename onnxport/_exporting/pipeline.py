"""Convert, write beside the output, check what was written, verify it, and rename it into place.

A single file and a task folder both take this way. `single_file` and `folder` fill in the steps in which they differ.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx

from onnxport._answers.accuracy import Accuracy
from onnxport._base.job import Job
from onnxport._base.open_files import discard
from onnxport._base.options import ExportOptions
from onnxport._base.problems import InvalidError, OnnxportError, Problem, Report, StrPath, add_new, listing
from onnxport._base.specs import TensorSpec, dynamic_axes
from onnxport._base.staging import writing
from onnxport._exporting.choosing import choose_exporter, refuse_unused_settings
from onnxport._exporting.contract import Conversion, Exporter
from onnxport._exporting.converters import blame_converters
from onnxport._exporting.settings_files import settings_files
from onnxport._exporting.watching import Watch
from onnxport._formats.metadata import Metadata, write_metadata
from onnxport._formats.onnx_file import OnnxFile, checker_complaint, input_specs, output_specs, read_onnx
from onnxport._formats.writer import data_path, write_model
from onnxport._inputs.data import UserSamples
from onnxport._verify.comparison import Verification
from onnxport._verify.replay import Replay
from onnxport._verify.weights import unsound_weights_in
from onnxport._version import __version__


@dataclass(kw_only=True)
class ExportReport(Report):
    output: Path | None = None
    """The model, if one was written."""
    data_file: Path | None = None
    kept: Path | None = None
    """Where `keep_failed` put a model that failed verification."""
    task: str | None = None
    files: list[Path] = field(default_factory=list)
    """For a task, every file in the folder `output`."""
    source: dict[str, object] = field(default_factory=dict)
    """For a task from Hugging Face, the `repository` and its `commit`, as the folder records them."""
    framework: str | None = None
    method: str | None = None
    fused: list[str] = field(default_factory=list)
    """With `fuse`, what was fused in each graph that had anything."""
    opset: int | None = None
    size_bytes: int | None = None
    inputs: list[TensorSpec] = field(default_factory=list)
    outputs: list[TensorSpec] = field(default_factory=list)
    verification: Verification = field(default_factory=Verification)
    accuracy: Accuracy | None = None
    recording: Path | None = None
    """Where `record` saved the framework's results."""


Graphs = Mapping[str, Conversion]
"""The models of one attempt, by the names of their files."""
Fuser = Callable[[Path, Path], tuple[Sequence[str], Sequence[Problem]]]
"""Rewrites a verified file on its way to the target, and gives what it fused and the warnings."""
_NOT_THE_MODELS_FAULT = ("cannot_write", "limit_exceeded", "out_of_memory", "nan_weights", "infinite_weights")


@dataclass
class Pipeline(ABC):
    """One export to `target`.

    An attempt that is given up must leave no warnings behind, so each has a job with a list of its own. The report gets
    those of the last attempt.
    """

    job: Job
    options: ExportOptions
    report: ExportReport
    target: Path
    replay: Replay | None
    """That of `--expect`."""
    samples: UserSamples | None
    """All of the user's, if the job holds only a few."""

    def __post_init__(self) -> None:
        self.exporters_job = self.attempts_job = self.job
        self._watch = Watch()

    def run(self, fuse: Fuser | None = None) -> None:
        job = self.job
        named = [job.source, job.weights, job.predict, job.init, self.options.labels, self.options.mean]
        named += settings_files(job.args).values()
        samples = UserSamples(job.data, job.images).files + (self.samples.files if self.samples else [])
        self.protect([*(path for path in named if isinstance(path, str | os.PathLike)), *job.converters, *samples])
        exporter = self.choose_exporter()
        graphs: Graphs = {}
        try:
            with self._watch, self.publishing(exporter) as stage:
                job.progress("Converting")
                graphs = self.convert(exporter, stage)
                refuse_unused_settings(self.job, exporter)
                while failure := self._failure_of(graphs, stage):
                    graphs = self._next_attempt(graphs, failure, stage)
                for fused, warnings in (fuse(stage / name, self.target) for name in graphs) if fuse else ():
                    self.report.fused += fused
                    add_new(self.attempts_job.warnings, warnings)
                self._watch.require_unchanged()
        finally:
            written = graphs.values() if self.report.output or self.report.kept else ()
            about_them = [warning for conversion in written for warning in _warnings_about(conversion)]
            add_new(job.warnings, [*self.exporters_job.warnings, *about_them, *self.attempts_job.warnings])

    def choose_exporter(self) -> Exporter:
        self.report.framework, exporter, self.job = choose_exporter(self.job, self.options.framework)
        return exporter

    @abstractmethod
    def refuse_overwrite(self, inputs: Sequence[StrPath | None]) -> None:
        """Raise if the export could write over one of these."""

    @abstractmethod
    def publishing(self, exporter: Exporter) -> AbstractContextManager[Path]:
        """An empty private folder. If the block ends well, what it holds becomes the output."""

    @abstractmethod
    def convert(self, exporter: Exporter, stage: Path) -> Graphs:
        """The first attempt. The exporter gets its job from `job_for_exporter`."""

    @abstractmethod
    def attempt(self, graphs: Graphs, stage: Path) -> None:
        """Finish the graphs with `stamp`, and pass them to `examine`."""

    @abstractmethod
    def verify(self, graphs: Graphs, files: Sequence[OnnxFile], unsound: Sequence[Problem]) -> None:
        """Compare the written files with the source, unless that is off. `unsound` lists their NaN weights."""

    @abstractmethod
    def fall_back(self, graphs: Graphs, failure: OnnxportError) -> Graphs:
        """The exporter's next attempt. Raises if it has none."""

    @abstractmethod
    def keep(self, graphs: Graphs, failure: OnnxportError, stage: Path) -> None:
        """`--keep-failed`: publish the last attempt under another name, if it is worth examining."""

    def protect(self, inputs: Sequence[StrPath | None]) -> None:
        """No file that the export may write is one of these, and none of these may change while it runs."""
        self.refuse_overwrite(inputs)
        self._watch.add(inputs)

    def job_for_exporter(self, **changes: Any) -> Job:
        self.exporters_job = replace(self.job, warnings=[], **changes)
        return self.exporters_job

    def _failure_of(self, graphs: Graphs, stage: Path) -> OnnxportError | None:
        self.attempts_job = replace(self.job, warnings=[])
        try:
            self.attempt(graphs, stage)
        except OnnxportError as error:
            blame_converters(error, self.job.converters)
            return error
        return None

    def _next_attempt(self, graphs: Graphs, failure: OnnxportError, stage: Path) -> Graphs:
        if failure.status in ("usage", "unavailable") or failure.problems[0].code in _NOT_THE_MODELS_FAULT:
            raise failure
        try:
            return self.fall_back(graphs, failure)
        except OnnxportError:
            if self.options.keep_failed:
                self.keep(graphs, failure, stage)
            raise

    def stamp(self, conversion: Conversion, sizes: Mapping[str, int], limits: Mapping[str, int]) -> None:
        """Write the metadata. `sizes` has an example size for each dynamic axis, and perhaps for others."""
        model = conversion.model
        model.producer_name, model.producer_version = "onnxport", __version__
        metadata = Metadata(
            framework=self.report.framework,
            sources=[path.name for path in conversion.files],
            weights=conversion.trained,
            method=conversion.method,
            labels=conversion.labels,
            preprocessing=conversion.preprocessing,
            sizes={axis: sizes[axis] for axis in dynamic_axes(input_specs(model))},
            limits=limits,
            states=conversion.states,
        )
        write_metadata(model, self.with_users_metadata(metadata, model))

    def with_users_metadata(self, metadata: Metadata, model: onnx.ModelProto) -> Metadata:
        return metadata

    def examine(self, graphs: Graphs, stage: Path) -> None:
        """Write the graphs into `stage`, check the files and verify them."""
        files = self.write_checked(graphs, stage)
        self.verify(graphs, files, [problem for file in files for problem in unsound_weights_in(file)])

    def write_checked(self, graphs: Graphs, stage: Path) -> list[OnnxFile]:
        job, report, last = self.attempts_job, self.report, list(graphs.values())[-1]
        job.progress("Writing")
        files = [self.write(conversion, stage / name) for name, conversion in graphs.items()]
        job.progress("Checking")
        for file in files:
            if complaint := checker_complaint(file):
                what = "the converted model" if job.task is None else file.path.name
                raise InvalidError("checker_failed", f"onnx's checker rejects {what}: {complaint}")
        report.method, report.opset = last.method, job.opset
        report.inputs, report.outputs = input_specs(files[0].model), output_specs(files[-1].model)
        return files

    def write(self, conversion: Conversion, path: Path) -> OnnxFile:
        with writing(self.target):
            for stale in (path, data_path(path)):
                discard(stale)
            write_model(conversion.model, conversion.weights, path, external=self.options.external_data)
        return read_onnx(path)


def _warnings_about(conversion: Conversion) -> Iterator[Problem]:
    """Those that describe a written model."""
    yield from conversion.warnings
    if conversion.states:
        pairs = listing(f"{output} as {name}" for name, output in conversion.states.items())
        message = f"the model keeps state between calls. Feed zeros at the first call, and afterwards {pairs}."
        yield Problem("state_carried", message)
    if conversion.trained == "untrained":
        yield Problem("untrained_weights", "the weights are untrained, as asked, and the file's metadata says so.")
