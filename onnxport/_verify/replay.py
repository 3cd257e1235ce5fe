"""A recording as the reference."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnxport._base.problems import Problem, StrPath, UsageError, counted, listing
from onnxport._base.specs import Arrays
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._formats.recording import ONNX_FILE, Recording, read_recording
from onnxport._inputs.dataset import Batch
from onnxport._inputs.matching import by_name, feed_from
from onnxport._verify.cases import Case
from onnxport._verify.comparison import Verification
from onnxport._verify.suppression import require_same_inner_tensors


@dataclass(frozen=True)
class Replay:
    recording: Recording
    path: Path

    @classmethod
    def of(cls, path: StrPath) -> Replay:
        return cls(read_recording(path), Path(path))

    def cases(self, file: OnnxFile, warnings: list[Problem]) -> list[Case]:
        """One for each run. A made-up run may be at a size that this file does not take, if another fits."""
        found, misfits = [], []
        for run in self.recording.runs:
            specs, states = input_specs(file.model, run.inputs), read_metadata(file.model).states
            try:
                feed = feed_from(run.inputs, specs, self.path, states)
            except UsageError as error:
                if not run.is_made_up:
                    raise
                misfits.append(error)
                continue
            found.append(
                Case(feed, self._outputs_for(file, run.outputs), [run.label or self.path.name], jumps=run.jumps)
            )
        if not found:
            raise misfits[0]
        if misfits:
            message = (
                f"{counted(len(misfits), 'recorded run')} did not count, because {misfits[0].cause.split('.')[0]}."
            )
            warnings.append(Problem("runs_left_out", message, os.fspath(self.path), count=len(misfits)))
        return found

    def _outputs_for(self, file: OnnxFile, recorded: Arrays) -> Arrays:
        names = [info.name for info in file.model.graph.output]
        if found := by_name(recorded, names):
            return found
        message = f"records none of the model's outputs{f', only {listing(recorded)}' if recorded else ''}."
        advice = f"Add arrays named {listing(f'out/{name}' for name in names)}."
        raise UsageError("data_does_not_fit", message, advice=advice, file=self.path)

    def describe(self, result: Verification, warnings: list[Problem]) -> None:
        """Name the recording in the report, and say where it came from."""
        result.reference, result.name, result.origin = "recorded", self.path.name, self.recording.origin
        if self.recording.source == ONNX_FILE and not result.framework:
            message = f"it was {result.origin}, so it shows only that the results have not changed since then."
            advice = "To know that they are right, record the source framework with `onnxport export --record`."
            warnings.append(Problem("recorded_from_onnx", f"{message} {advice}", os.fspath(self.path)))

    def require_same_inner_tensors(self, file: OnnxFile, tolerance: float) -> None:
        for run in (run for run in self.recording.runs if run.inner):
            with suppress(UsageError):  # `cases` reports a run that does not fit
                feed = feed_from(run.inputs, input_specs(file.model), self.path)
                require_same_inner_tensors(file, feed, run.inner, tolerance, self.path.name)

    def outputs_on(self, batch: Batch) -> Arrays:
        """The results for a batch of the first run's own samples."""
        rows = slice(batch.indices.start, batch.indices.stop)
        return {name: array[rows] for name, array in self.recording.runs[0].outputs.items() if array.ndim}
