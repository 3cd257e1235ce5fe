"""Convert, write beside the output, check the written file, verify it, and rename it into place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxport._base.job import Job
from onnxport._base.open_files import discard
from onnxport._base.problems import (
    InvalidError,
    OnnxportError,
    Report,
    StrPath,
    UnsupportedError,
    UsageError,
    listing,
    raise_together,
)
from onnxport._base.specs import BATCH, TensorSpec, dynamic_axes, example_sizes, unused_dim
from onnxport._base.staging import staging, writing
from onnxport._exporting.batch import prefer_dynamic_batch
from onnxport._exporting.bounds import limit_sizes, past_the_bounds
from onnxport._exporting.choosing import choose_exporter, refuse_unused_settings
from onnxport._exporting.contract import Conversion, Exporter
from onnxport._exporting.watching import Watch
from onnxport._formats.metadata import Metadata, write_metadata
from onnxport._formats.onnx_file import (
    OnnxFile,
    checker_complaint,
    input_specs,
    opset_of,
    output_specs,
    read_onnx,
)
from onnxport._formats.ownership import refuse_foreign_data, refuse_model_overwrite, refuse_stranger
from onnxport._formats.publish import publish
from onnxport._formats.recording import Recording
from onnxport._formats.writer import data_path, write_model
from onnxport._inputs.data import real_feeds, sizes_in, specs_from_data
from onnxport._portable import make_portable
from onnxport._verify.verification import Verification, Verifier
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
    framework: str | None = None
    method: str | None = None
    opset: int | None = None
    size_bytes: int | None = None
    inputs: list[TensorSpec] = field(default_factory=list)
    outputs: list[TensorSpec] = field(default_factory=list)
    verification: Verification = field(default_factory=Verification)


@dataclass
class Pipeline:
    job: Job
    report: ExportReport
    target: Path
    verify: str
    recording: tuple[Recording, Path] | None
    tolerance: float | None
    keep_failed: bool
    external_data: bool
    _watch: Watch = field(default_factory=Watch)

    def start(self, framework: str | None) -> None:
        job = self.job
        samples = [sample.name for sample in job.data if sample.is_file]
        self._protect([job.source, job.weights, job.predict, job.init, *job.converters, *job.images, *samples])
        if self.keep_failed and self.target.name:
            refuse_stranger(self._failed_path)
        self.report.framework, exporter, self.job = choose_exporter(job, framework)
        job = self.job
        with self._watch, staging(self.target) as stage:
            job.progress("Converting")
            staged = stage / self.target.name
            self._attempt_in_turn(self._convert(exporter), exporter, staged)
            has_data = data_path(staged).exists()
            self.report.size_bytes = sum(path.stat().st_size for path in stage.iterdir())
            self._watch.require_unchanged()
            publish(staged, self.target)
        self.report.output, self.report.data_file = self.target, data_path(self.target) if has_data else None

    def _attempt_in_turn(self, conversion: Conversion, exporter: Exporter, staged: Path) -> None:
        """Try the conversion and then its fallbacks. A reference that they share stays loaded."""
        try:
            refuse_unused_settings(self.job, exporter)
            while True:
                try:
                    self._attempt(conversion, staged)
                    return
                except OnnxportError as error:
                    failure = error
                earlier, conversion = conversion.reference, self._next_attempt(conversion, failure, staged.parent)
                if earlier and earlier is not conversion.reference:
                    earlier.close()
        finally:
            if conversion.reference:
                conversion.reference.close()

    def _convert(self, exporter: Exporter) -> Conversion:
        """Without `--input`, the user's data gives the shapes if the source knows none, or none that the data fits."""
        job = self.job
        if job.inputs or not (job.data or job.images):
            return exporter.convert(job)
        notes = list(job.warnings)
        try:
            conversion = exporter.convert(job)
            real_feeds(replace(job, images=()), input_specs(conversion.model), Metadata(states=conversion.states))
            return conversion
        except UsageError as error:
            if not {problem.code for problem in error.problems} & {"missing_input", "data_does_not_fit"}:
                raise
            misfit = error if error.problems[0].code == "data_does_not_fit" else None

        def convert(dynamic_batch: bool) -> Conversion:
            job.warnings[:] = notes
            return exporter.convert(replace(job, inputs=specs_from_data(job, dynamic_batch=dynamic_batch)))

        try:
            is_choice = specs_from_data(job, dynamic_batch=True) != specs_from_data(job, dynamic_batch=False)
            return prefer_dynamic_batch(job, convert) if is_choice else convert(False)
        except OnnxportError as error:
            raise misfit or error from None

    @property
    def _failed_path(self) -> Path:
        return self.target.with_name(f"{self.target.stem}.failed{self.target.suffix}")

    def _protect(self, inputs: Iterable[StrPath | None]) -> None:
        """No file that the export may write is one of these, and none of these may change while it runs."""
        paths = list(inputs)
        for model in [self.target, self._failed_path] if self.keep_failed and self.target.name else [self.target]:
            refuse_model_overwrite(model, paths)
        self._watch.add(paths)

    def _attempt(self, conversion: Conversion, staged: Path) -> None:
        """An axis that is shown to be wrong past a bound cannot be dynamic. Past any other bound, the file fails."""
        job = self.job
        self._protect(conversion.files)
        if conversion.reference and job.wants_reference:
            conversion.reference.start()
        sizes = self._example_sizes(conversion)
        if job.portable:
            conversion.weights, obstacles = make_portable(conversion.model, conversion.weights)
            job.warnings.extend(obstacle for obstacle in obstacles if obstacle not in job.warnings)
        if job.wants_reference and (unguarded := past_the_bounds(conversion, sizes)):
            self._stamp(unguarded, sizes, {})
            self._examine(unguarded, staged)
        self._stamp(conversion, sizes, limit_sizes(conversion, sizes, job))
        self._examine(conversion, staged)

    def _examine(self, conversion: Conversion, staged: Path) -> None:
        job, report = self.job, self.report
        job.progress("Writing")
        file = self._write(conversion, staged)
        job.progress("Checking")
        if complaint := checker_complaint(file):
            raise InvalidError("checker_failed", f"onnx's checker rejects the converted model: {complaint}")
        report.method, report.opset = conversion.method, job.opset
        report.inputs, report.outputs = input_specs(file.model), output_specs(file.model)
        if conversion.trained == "untrained":
            job.warn("untrained_weights", "the weights are untrained, as asked, and the file's metadata says so.")
        unsound = unsound_weights_in(file)
        if self.verify != "off":
            job.progress("Verifying")
            verifier = Verifier(file, conversion, job, self.tolerance)
            try:
                verifier.verify(self.recording, required=self.verify == "require")
            finally:
                report.verification = verifier.result
                if unsound and verifier.runner.saw_nan:
                    raise InvalidError.of(unsound)
        job.warnings.extend(problem for problem in unsound if problem not in job.warnings)

    def _example_sizes(self, conversion: Conversion) -> dict[str, int]:
        job, model = self.job, conversion.model
        if opset_of(model) != job.opset:
            message = f"the exporter made opset {opset_of(model)}, not {job.opset}. Try --opset {opset_of(model)}."
            raise UnsupportedError("wrong_opset", message)
        specs = input_specs(model)
        axes = dynamic_axes(specs)
        asked = {*axes, *dynamic_axes(job.inputs), *(BATCH for note in job.warnings if note.code == "batch_fixed")}
        raise_together(unused_dim(name, axes) for name in job.dims if name not in asked)
        sizes = example_sizes(specs, {**conversion.sizes, **self._sizes_of_data(specs, conversion), **job.dims})
        return {axis: sizes[axis] for axis in axes}

    def _stamp(self, conversion: Conversion, sizes: Mapping[str, int], limits: Mapping[str, int]) -> None:
        job, model = self.job, conversion.model
        if states := conversion.states:
            pairs = listing(f"{output} as {name}" for name, output in states.items())
            message = f"the model keeps state between calls. Feed zeros at the first call, and afterwards {pairs}."
            job.warn("state_carried", message)
        model.producer_name, model.producer_version = "onnxport", __version__
        metadata = Metadata(
            framework=self.report.framework,
            sources=[path.name for path in conversion.files],
            weights=conversion.trained,
            method=conversion.method,
            labels=conversion.labels,
            preprocessing=conversion.preprocessing,
            sizes=sizes,
            limits=limits,
            states=conversion.states,
        )
        write_metadata(model, metadata)

    def _sizes_of_data(self, specs: Sequence[TensorSpec], conversion: Conversion) -> dict[str, int]:
        """Those of the first sample. The batch is not among them, and nor is a size of 1, which hides too much."""
        first = real_feeds(
            replace(self.job, data=self.job.data[:1], images=()), specs, Metadata(states=conversion.states)
        )
        found = {axis: size for feed in first.values() for axis, size in sizes_in(feed, specs).items()}
        return {axis: size for axis, size in found.items() if size > 1 and axis != BATCH}

    def _write(self, conversion: Conversion, path: Path) -> OnnxFile:
        with writing(self.target):
            for stale in (path, data_path(path)):
                discard(stale)
            write_model(conversion.model, conversion.weights, path, external=self.external_data)
        if data_path(path).exists():  # before the slow verification
            refuse_foreign_data(data_path(self.target.with_name(path.name)), self.target.with_name(path.name))
        return read_onnx(path)

    def _next_attempt(self, conversion: Conversion, error: OnnxportError, stage: Path) -> Conversion:
        """The exporter's fallback, if the model itself was at fault. Raises when there is none."""
        code = error.problems[0].code
        if error.status in ("usage", "unavailable") or code in (
            "cannot_write",
            "limit_exceeded",
            "out_of_memory",
            "nan_weights",
            "infinite_weights",
        ):
            raise error
        try:
            if conversion.fallback is None:
                raise error
            return conversion.fallback(error)
        except OnnxportError:
            if self.keep_failed and code not in ("wrong_opset", "checker_failed"):
                kept = self._failed_path
                publish(self._write(conversion, stage / kept.name).path, kept)
                self.report.kept = kept
            raise
