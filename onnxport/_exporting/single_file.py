"""The steps of an export that are particular to a single ONNX file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnx

from onnxport._answers.classes import labels_to_store
from onnxport._base.job import Job
from onnxport._base.problems import (
    InvalidError,
    OnnxportError,
    Problem,
    StrPath,
    UnsupportedError,
    UsageError,
    add_new,
    raise_together,
)
from onnxport._base.specs import BATCH, divisor_of, dynamic_axes, example_sizes, unused_dim
from onnxport._base.staging import destination, replacing, staging
from onnxport._exporting.batch import prefer_dynamic_batch
from onnxport._exporting.bounds import limit_sizes, past_the_bounds
from onnxport._exporting.contract import Conversion, Exporter
from onnxport._exporting.driver import GraphExporter
from onnxport._exporting.pipeline import Graphs, Pipeline
from onnxport._exporting.renaming import new_names, rename_outputs, renamed_recording
from onnxport._formats.metadata import Metadata, read_metadata, write_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs, opset_of, output_specs
from onnxport._formats.ownership import (
    refuse_foreign_data,
    refuse_model_overwrite,
    refuse_overwrite,
    refuse_stranger,
    stranger,
)
from onnxport._formats.publish import publish
from onnxport._formats.recording import Recording, is_ours, write_recording
from onnxport._formats.sniff import head
from onnxport._formats.writer import data_path
from onnxport._inputs.data import only_inputs, real_feeds, sizes_of_data, specs_from_data
from onnxport._inputs.feeding import with_preparation
from onnxport._inputs.labels import labels_from
from onnxport._portable import make_portable
from onnxport._verify.reference import Reference
from onnxport._verify.verification import Verifier


class FileExport(Pipeline):
    _reference: Reference | None = None
    """That of the latest attempt."""
    _unguarded: Conversion | None = None
    """Its form that is tried past the bounds. That only looks for a difference, and the guarded form is reported."""

    _recording: Recording | None = None
    _new_names: Mapping[str, str]

    @cached_property
    def _labels(self) -> Sequence[str] | None:
        return labels_from(self.options.labels)

    @property
    def _failed_path(self) -> Path | None:
        if not (self.options.keep_failed and self.target.name):
            return None
        return self.target.with_name(f"{self.target.stem}.failed{self.target.suffix}")

    def refuse_overwrite(self, inputs: Sequence[StrPath | None]) -> None:
        refuse_model_overwrite(self.target, inputs)
        if self._failed_path:
            refuse_model_overwrite(self._failed_path, inputs)
            refuse_stranger(self._failed_path)
        if (record := self.options.record) is not None:
            if destination(Path(record)) in map(destination, (self.target, data_path(self.target))):
                raise UsageError("bad_option", "--record and -o name the same file. Give each its own.")
            refuse_overwrite(Path(record), inputs)
            if head(destination(Path(record))) and not is_ours(destination(Path(record))):
                raise stranger(Path(record), "Give --record another name")
            with staging(Path(record)):  # before the slow part
                pass

    @contextmanager
    def publishing(self, exporter: Exporter) -> Iterator[Path]:
        with staging(self.target) as stage:
            try:
                yield stage
            finally:
                if self._reference:
                    self._reference.close()
            has_data = data_path(stage / self.target.name).exists()
            self.report.size_bytes = sum(path.stat().st_size for path in stage.iterdir())
            if self._recording and (record := self.options.record) is not None:
                with replacing(record) as path:
                    write_recording(path, self._recording)
                    publish(stage / self.target.name, self.target)
                self.report.recording = Path(record)
            else:
                publish(stage / self.target.name, self.target)
        self.report.output, self.report.data_file = self.target, data_path(self.target) if has_data else None

    def convert(self, exporter: Exporter, stage: Path) -> Graphs:
        """A tensor that really has a name like NEW=OLD wins. A graph's names are quick to look up, unlike code's."""
        words, errors = self.job.outputs, list[UsageError]()
        readings = [new_names(words), new_names(words, words)][: 1 + any("=" in word for word in words)]
        for self._new_names in readings[::-1] if isinstance(exporter, GraphExporter) else readings:
            self.job = replace(self.job, outputs=list(self._new_names))
            try:
                conversion = self._convert(exporter)
            except UsageError as error:
                if error.problems[0].code != "unknown_output":
                    raise
                errors.insert(0 if self._new_names is readings[0] else 1, error)
            else:
                break
        else:
            raise errors[0]
        if self.replay:
            old_names = {new: old for old, new in self._new_names.items()}
            self.replay = replace(self.replay, recording=renamed_recording(self.replay.recording, old_names))
        return self.take(conversion)

    def fall_back(self, graphs: Graphs, failure: OnnxportError) -> Graphs:
        if (fallback := graphs[self.target.name].fallback) is None:
            raise failure
        return self.take(fallback(failure))

    def take(self, conversion: Conversion) -> Graphs:
        """A reference that this attempt shares with the one before stays loaded."""
        if self._reference and self._reference is not conversion.reference:
            self._reference.close()
        self._reference = conversion.reference
        return {self.target.name: conversion}

    def _convert(self, exporter: Exporter) -> Conversion:
        """Without `--input`, the user's data gives the shapes if the source knows none, or none that the data fits."""
        job = self.job
        if job.inputs or not (job.data or job.images):
            return exporter.convert(self.job_for_exporter())
        try:
            conversion = exporter.convert(self.job_for_exporter())
            real_feeds(replace(job, images=()), input_specs(conversion.model), Metadata(states=conversion.states))
            return conversion
        except UsageError as error:
            if not {problem.code for problem in error.problems} & {"missing_input", "data_does_not_fit"}:
                raise
            unknown = [p.where for p in error.problems if p.code == "missing_input" and p.where]
            is_telling = error.problems[0].code == "data_does_not_fit" or (unknown and not job.data)
            errors: list[OnnxportError] = [error] if is_telling else []
        fewer = only_inputs(job, unknown, len(unknown))
        for source in [job] if fewer is job else [job, fewer]:
            try:
                return self._convert_like(source, exporter)
            except OnnxportError as error:
                errors.insert(0 if error.status == "unsupported" else len(errors), error)
        raise errors[0]

    def _convert_like(self, job: Job, exporter: Exporter) -> Conversion:
        """With the inputs that this job's data describes."""

        def convert(dynamic_batch: bool) -> Conversion:
            return exporter.convert(self.job_for_exporter(inputs=specs_from_data(job, dynamic_batch=dynamic_batch)))

        is_choice = specs_from_data(job, dynamic_batch=True) != specs_from_data(job, dynamic_batch=False)
        return prefer_dynamic_batch(convert) if is_choice else convert(False)

    def attempt(self, graphs: Graphs, stage: Path) -> None:
        """An axis that is shown to be wrong past a bound cannot be dynamic. Past any other bound, the file fails."""
        job, (conversion,) = self.attempts_job, graphs.values()
        self.protect(conversion.files)
        if conversion.reference and job.wants_reference:
            conversion.reference.start()
        sizes = self._example_sizes(conversion)
        if job.portable:
            conversion.weights, obstacles = make_portable(conversion.model, conversion.weights)
            add_new(job.warnings, obstacles)
        job = self.with_special_sizes_settled(conversion, sizes, stage)
        if job.wants_reference and (unguarded := past_the_bounds(conversion, sizes)):
            self.stamp(unguarded, sizes, {})
            self._unguarded = unguarded
            self.examine({self.target.name: unguarded}, stage)
        self.stamp(conversion, sizes, limit_sizes(conversion, sizes, job))
        self.examine(graphs, stage)
        if any(old != new for old, new in self._new_names.items()):
            self._rename(conversion, stage)

    def with_special_sizes_settled(self, conversion: Conversion, sizes: Mapping[str, int], stage: Path) -> Job:
        """The attempt's job. The axes that the user asks for must hold at such sizes too, so nothing changes here."""
        return self.attempts_job

    def _rename(self, conversion: Conversion, stage: Path) -> None:
        model, verification = conversion.model, self.report.verification
        changes = rename_outputs(model.graph, self._new_names, conversion.weights)
        conversion.states = {name: changes.get(output, output) for name, output in conversion.states.items()}
        write_metadata(model, replace(read_metadata(model), states=conversion.states))
        self.write_checked({self.target.name: conversion}, stage)
        verification.outputs = [changes.get(name, name) for name in verification.outputs]
        self._recording = self._recording and renamed_recording(self._recording, changes)

    def with_users_metadata(self, metadata: Metadata, model: onnx.ModelProto) -> Metadata:
        if self._labels:
            metadata = replace(metadata, labels=labels_to_store(self._labels, output_specs(model)))
        return with_preparation(metadata, input_specs(model), self.job.photo_options, self.attempts_job.warnings)

    def _example_sizes(self, conversion: Conversion) -> dict[str, int]:
        job, model = self.job, conversion.model
        if opset_of(model) != job.opset:
            message = f"the exporter made opset {opset_of(model)}, not {job.opset}. Try --opset {opset_of(model)}."
            raise UnsupportedError("wrong_opset", message)
        specs = input_specs(model)
        axes = dynamic_axes(specs)
        notes = [*self.exporters_job.warnings, *conversion.warnings]
        asked = {*axes, *dynamic_axes(job.inputs), *(BATCH for note in notes if note.code == "batch_fixed")}
        raise_together(unused_dim(name, axes) for name in job.dims if name not in asked)
        for name, size in job.dims.items():
            if size % (divisor := divisor_of(name, specs)):
                raise UsageError(
                    "bad_dim", f"--dim {name} takes a multiple of {divisor}, since an input has a part of it."
                )
        own = {} if conversion.doubtful_points else sizes_of_data(job, specs, conversion.states)  # they may be special
        sizes = example_sizes(specs, {**conversion.sizes, **own, **job.dims})
        return {axis: sizes[axis] for axis in axes}

    def write(self, conversion: Conversion, path: Path) -> OnnxFile:
        file, published = super().write(conversion, path), self.target.with_name(path.name)
        if data_path(path).exists():  # before the slow verification
            refuse_foreign_data(data_path(published), published)
        return file

    def verify(self, graphs: Graphs, files: Sequence[OnnxFile], unsound: Sequence[Problem]) -> None:
        """Weights that are NaN or infinite are a fault once the model gives NaN, and otherwise a warning."""
        job, options = self.attempts_job, self.options
        if job.wants_reference:
            job.progress("Verifying")
            conversion = graphs[self.target.name]
            brief = conversion is self._unguarded
            own_job = replace(job, warnings=[]) if brief else job
            samples, records = None if brief else self.samples, options.record is not None and not brief
            verifier = Verifier(
                files[0], conversion, own_job, options.tolerance, brief=brief, samples=samples, records=records
            )
            try:
                verifier.verify(self.replay, required=options.verify == "require" and not brief)
                if options.report is not None and not brief:
                    job.progress("Measuring each layer's error")
                    verifier.measure_layers()
            finally:
                self.report.verification, self.report.accuracy = verifier.result, verifier.accuracy
                self._recording = verifier.recording
                if unsound and verifier.runner.saw_nan:
                    raise InvalidError.of(unsound)
        add_new(job.warnings, unsound)

    def keep(self, graphs: Graphs, failure: OnnxportError, stage: Path) -> None:
        if (kept := self._failed_path) and failure.problems[0].code not in ("wrong_opset", "checker_failed"):
            publish(self.write(graphs[self.target.name], stage / kept.name).path, kept)
            self.report.kept = kept
