"""`export --task`: write each graph and the model's own files beside the output, verify the task, and swap them in."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from onnxport._base.job import Job
from onnxport._base.open_files import discard
from onnxport._base.problems import InvalidError, MismatchError, OnnxportError, UnsupportedError, UsageError, listing
from onnxport._base.specs import dynamic_axes, example_sizes
from onnxport._base.staging import writing
from onnxport._exporting.choosing import choose_exporter
from onnxport._exporting.contract import Conversion
from onnxport._exporting.pipeline import ExportReport
from onnxport._exporting.task_contract import Comparison, TaskConversion, tasks_of
from onnxport._formats.metadata import Metadata, write_metadata
from onnxport._formats.onnx_file import OnnxFile, checker_complaint, input_specs, output_specs, read_onnx
from onnxport._formats.ownership import refuse_overwrite
from onnxport._formats.task_folder import RECORD, read_folder, refuse_foreign, replacing_folder
from onnxport._formats.writer import data_path, write_model
from onnxport._inputs.data import sizes_in
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport._verify.judge import Judge
from onnxport._verify.verification import Verification
from onnxport._verify.weights import unsound_weights_in
from onnxport._version import __version__

_GRAPH_FAULTS = ("mismatch", "does_not_run", "checker_failed")


@dataclass
class TaskExport:
    job: Job
    report: ExportReport
    target: Path
    tolerance: float | None
    keep_failed: bool
    external_data: bool

    def start(self, framework: str | None) -> None:
        report = self.report
        report.framework, exporter, self.job = choose_exporter(self.job, framework)
        tasks = tasks_of(exporter, report.framework)
        self._refuse_options()
        if os.path.lexists(self.target) and not self.target.is_dir():
            raise UsageError("bad_output_path", "this is a file, but --task needs a folder.", file=self.target)
        refuse_overwrite(self.target, [self.job.source])
        conversion = tasks.convert(self.job)
        refuse_foreign(self.target, conversion.graphs)
        report.task, report.opset = conversion.task, self.job.opset
        with replacing_folder(self.target, conversion.task, report.framework) as folder:
            self._copy(conversion.companions, folder)
            refuse_foreign(self.target, conversion.companions, folder)  # before the slow part
            try:
                self._make_graphs(conversion, folder)
            except MismatchError:
                if self.keep_failed:
                    self._keep(folder)
                raise
        report.output = self.target
        report.files = [self.target / name for name in (*read_folder(self.target).files, RECORD)]
        report.size_bytes = sum(path.stat().st_size for path in report.files)

    def _make_graphs(self, conversion: TaskConversion, folder: Path) -> None:
        """If the other exporter cannot even convert the model, the first one's failure says more."""
        notes = list(self.job.warnings)
        self._write_all(conversion, folder)
        try:
            self._examine(conversion, folder)
        except OnnxportError as first:
            if first.problems[0].code not in _GRAPH_FAULTS or not conversion.change_exporter():
                raise
            self.job.warnings[:] = notes
            try:
                self._write_all(conversion, folder)
            except UnsupportedError:
                raise first from None
            self.job.warn("other_exporter", f"{self.report.method} was used after the first attempt: {first.cause}.")
            self.report.verification = Verification()
            self._examine(conversion, folder)

    def _write_all(self, conversion: TaskConversion, folder: Path) -> None:
        for name, convert in conversion.graphs.items():
            self._write(convert(), folder / name)

    def _refuse_options(self) -> None:
        job = self.job
        given = {"--input": job.inputs, "--dim": job.dims, "--output": job.outputs, "--call": job.call}
        if flags := [
            flag for flag, value in {**given, "--portable": job.portable, "--state": job.state}.items() if value
        ]:
            message = f"a task decides its own inputs, outputs and operators. Leave out {listing(flags)}, or --task."
            raise UsageError("bad_option", message)

    def _copy(self, companions: Mapping[str, Path | bytes], folder: Path) -> None:
        for name, content in companions.items():
            data = content if isinstance(content, bytes) else content.read_bytes()
            with writing(self.target):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data)

    def _write(self, conversion: Conversion, path: Path) -> None:
        self.job.progress(f"Writing {path.name}")
        model, report = conversion.model, self.report
        specs = input_specs(model)
        sizes = example_sizes(specs, conversion.sizes)
        model.producer_name, model.producer_version = "onnxport", __version__
        metadata = Metadata(
            framework=report.framework,
            sources=[file.name for file in conversion.files],
            weights=conversion.trained,
            method=conversion.method,
            labels=conversion.labels,
            preprocessing=conversion.preprocessing,
            sizes={axis: sizes[axis] for axis in dynamic_axes(specs)},
        )
        write_metadata(model, metadata)
        with writing(self.target):
            for stale in (path, data_path(path)):
                discard(stale)
            write_model(model, conversion.weights, path, external=self.external_data)
        if conversion.trained == "untrained":
            self.job.warn("untrained_weights", "the weights are untrained, as asked, and the file's metadata says so.")
        report.method = conversion.method
        report.inputs = report.inputs or specs  # the task begins at its first graph, and ends at its last
        report.outputs = output_specs(model)

    def _examine(self, conversion: TaskConversion, folder: Path) -> None:
        self.job.progress("Checking")
        files = {name: read_onnx(folder / name) for name in conversion.graphs}
        for name, file in files.items():
            if complaint := checker_complaint(file):
                raise InvalidError("checker_failed", f"onnx's checker rejects {name}: {complaint}")
            if unsound := unsound_weights_in(file):
                raise InvalidError.of(unsound)
        if self.job.wants_reference:
            self.job.progress("Verifying")
            self._verify(conversion, files, folder)

    def _verify(self, conversion: TaskConversion, files: Mapping[str, OnnxFile], folder: Path) -> None:
        judges = {name: Judge(file, self.tolerance) for name, file in files.items()}
        result = self.report.verification
        result.reference, result.name, result.framework = "framework", conversion.reference, conversion.reference
        result.tolerance = max(judge.tolerance for judge in judges.values())
        with closing(FolderGraphs(folder, frugal=True)) as graphs:
            for comparison in conversion.comparisons(graphs):
                self._judge(judges[comparison.graph], graphs, comparison)
        if not result.outputs:
            message = (
                "the source model gives no finite result on any input, so nothing was verified. Check its weights."
            )
            raise InvalidError("nan_output", message)

    def _judge(self, judge: Judge, graphs: FolderGraphs, case: Comparison) -> None:
        result, feed = self.report.verification, graphs.feed_for(case.graph, case.feed)
        verdict = judge(feed, case.got, case.want)
        result.runs += 1
        result.max_error = max(result.max_error or 0.0, verdict.error)
        if verdict.failure:
            how = f"{verdict.failure.description} (tolerance {judge.tolerance:g})"
            advice = "Use --keep-failed to examine the folder, or --tolerance if this error is acceptable."
            message = f"{case.graph} differs from {result.name} on {case.label}: {how}."
            raise MismatchError("mismatch", message, advice=advice, where=verdict.failure.name)
        for note in verdict.notes:
            self.job.warn(note.code, note.message, where=note.where)
        result.inputs = list(dict.fromkeys([*result.inputs, case.label]))
        result.outputs = list(dict.fromkeys([*result.outputs, *(n for n in case.want if n in verdict.compared)]))
        specs = graphs.inputs(case.graph)[::-1]  # the first input with an axis decides, and not an empty cache
        for axis, size in sizes_in(feed, specs).items():
            result.sizes[axis] = sorted({*result.sizes.get(axis, ()), size})

    def _keep(self, folder: Path) -> None:
        real = self.target if self.target.name not in ("", "..") else self.target.resolve()
        kept = real.with_name(f"{real.name}.failed")
        with replacing_folder(kept, str(self.report.task), str(self.report.framework)) as copy, writing(kept):
            shutil.copytree(folder, copy, dirs_exist_ok=True)
        self.report.kept = kept
