"""The steps of an export that are particular to a task folder: its other files, and verifying the whole task."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from onnxport._base.problems import (
    InvalidError,
    MismatchError,
    OnnxportError,
    Problem,
    StrPath,
    UnavailableError,
    UsageError,
    listing,
)
from onnxport._base.specs import example_sizes
from onnxport._base.staging import writing
from onnxport._exporting.contract import Conversion, Exporter, Task
from onnxport._exporting.pipeline import Graphs, Pipeline
from onnxport._formats import clients
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._formats.ownership import refuse_overwrite
from onnxport._formats.task_folder import RECORD, read_folder, refuse_foreign, replacing_folder
from onnxport._verify.comparison import Comparison


class FolderExport(Pipeline):
    _task: Task

    def refuse_overwrite(self, inputs: Sequence[StrPath | None]) -> None:
        if os.path.lexists(self.target) and not self.target.is_dir():
            raise UsageError("bad_output_path", "this is a file, but --task needs a folder.", file=self.target)
        refuse_overwrite(self.target, [self.job.source])

    @contextmanager
    def publishing(self, exporter: Exporter) -> Iterator[Path]:
        """The model is loaded first, since it decides which files the folder has."""
        report = self.report
        self._refuse_options()
        self._task = task = exporter.load_task(self.job_for_exporter())
        with closing(task):
            places = {name: clients.place_of(name, self.job.layout) for name in task.graphs}
            refuse_foreign(self.target, places.values())
            report.task, report.source = task.name, dict(task.source)
            with replacing_folder(self.target, task.name, str(report.framework), task.source) as folder:
                with closing(task):  # its process ends first, since Windows cannot move a file that it has open
                    yield folder
                with writing(self.target):
                    clients.arrange(folder, places)
        report.output = self.target
        report.files = [self.target / name for name in (*read_folder(self.target).files, RECORD)]
        report.size_bytes = sum(path.stat().st_size for path in report.files)

    def _refuse_options(self) -> None:
        job = self.job
        given = {"--input": job.inputs, "--dim": job.dims, "--output": job.outputs, "--call": job.call}
        given |= {f"--{key}": "given" for key in job.photo_options}
        others = {"--portable": job.portable, "--state": job.state, "--labels": self.options.labels}
        if flags := [flag for flag, value in {**given, **others}.items() if value]:
            message = f"a task decides its own inputs, outputs and operators. Leave out {listing(flags)}, or --task."
            raise UsageError("bad_option", message)

    def convert(self, exporter: Exporter, stage: Path) -> Graphs:
        for name, content in self._task.companions.items():
            data = content if isinstance(content, bytes) else content.read_bytes()
            with writing(self.target):
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).write_bytes(data)
        refuse_foreign(self.target, self._task.companions, stage)  # before the slow part
        return self._task.convert(None)

    def fall_back(self, graphs: Graphs, failure: OnnxportError) -> Graphs:
        return self._task.convert(failure)

    def attempt(self, graphs: Graphs, stage: Path) -> None:
        for conversion in graphs.values():
            if self.job.layout:
                clients.rename_for_transformers_js(conversion.model.graph)
            self.stamp(conversion, example_sizes(input_specs(conversion.model), conversion.sizes), {})
        self.examine(graphs, stage)

    def write(self, conversion: Conversion, path: Path) -> OnnxFile:
        """The weights are let go before verification, since another attempt brings its own."""
        file = super().write(conversion, path)
        conversion.weights = {}
        return file

    def verify(self, graphs: Graphs, files: Sequence[OnnxFile], unsound: Sequence[Problem]) -> None:
        job, source = self.attempts_job, self._task.reference
        if unsound:
            raise InvalidError.of(unsound)
        if not job.wants_reference:
            return
        job.progress("Verifying")
        comparison = Comparison(files, self.options.tolerance, job.warnings)
        self.report.verification = result = comparison.result
        result.reference, result.name, result.framework = "framework", source, source
        result.tolerance = comparison.tolerance
        with closing(self._task.runs(files[0].path.parent.absolute())) as runs:
            if run := comparison.first_failure(runs):
                message = f"{run.graph} differs from {source} on {run.labels[0]}: {comparison.cause(run.failure)}."
                advice = "Use --keep-failed to examine the folder, or --tolerance if this error is acceptable."
                raise MismatchError("mismatch", message, advice=advice, where=run.failure.name)
        if not result.outputs:
            raise InvalidError(
                "nan_output", f"nothing was verified: {comparison.doubt()}.", advice="Check its weights."
            )
        if comparison.unproven:
            message, advice = f"the model is not verified: {comparison.doubt()}.", "Check its weights."
            if self.options.verify == "require":
                raise UnavailableError("output_not_verified", message, advice=advice)
            job.warn("weak_reference", f"{message} {advice}")

    def keep(self, graphs: Graphs, failure: OnnxportError, stage: Path) -> None:
        if failure.status != "mismatch":
            return
        real = self.target if self.target.name not in ("", "..") else self.target.resolve()
        kept = real.with_name(f"{real.name}.failed")
        task = self._task
        with replacing_folder(kept, task.name, str(self.report.framework), task.source) as copy, writing(kept):
            shutil.copytree(stage, copy, dirs_exist_ok=True)
            clients.arrange(copy, {name: clients.place_of(name, self.job.layout) for name in graphs})
        self.report.kept = kept
