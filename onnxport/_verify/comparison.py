"""The loop that compares a candidate's results with a reference's, and records what it covered.

`export`, `compare`, `optimize`, `bench` and `check` differ only in where the runs come from.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from onnxport._base.problems import Problem, add_new
from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._inputs.sizes import sizes_in
from onnxport._inputs.trials import Trial
from onnxport._verify.judge import Judge, Rerun, Verdict
from onnxport._verify.measure import Difference, flattened


@dataclass
class Verification:
    """What a model was compared with, and how close it came."""

    reference: Literal["framework", "recorded", "none"] = "none"
    """With a recording it is `recorded`, even if the framework was compared too."""
    max_error: float | None = None
    """The largest error as a share of the reference's largest value."""
    name: str | None = None
    """The framework and its version, or the recording's file name."""
    tolerance: float | None = None
    runs: int = 0
    """On how many inputs the model ran."""
    sizes: dict[str, list[int]] = field(default_factory=dict)
    """The sizes at which each dynamic axis was compared or, with no reference, run."""
    framework: str | None = None
    """The framework and its version, if it was compared with."""
    inputs: list[str] = field(default_factory=list)
    """The user's files and the kinds of made-up input on which results were compared."""
    outputs: list[str] = field(default_factory=list)
    """The outputs of which some values were compared."""
    limits: dict[str, int] = field(default_factory=dict)
    """For a dynamic axis, the size from which the source may compute something else, so that the model fails."""


@dataclass
class Run:
    """One feed, with the candidate's results in `got` and the reference's in `want`. Only the latter's names count."""

    feed: Arrays
    got: Mapping[str, Any]
    want: Mapping[str, Any]
    labels: Sequence[str] = ()
    """What the input is, for the report."""
    graph: str | None = None
    """The name of the file that ran, if the candidate has several."""
    trial: Trial | None = None
    """For a made-up input that can be replaced by another, if the reference is unstable on it."""
    rerun: Rerun | None = None
    is_recorded: bool = False
    is_repeat: bool = False
    """Whether an earlier run had the same feed, so that this one is not counted."""
    error: str | None = None
    """Why the candidate gave no results."""
    notes: Sequence[Problem] = ()
    verdict: Verdict = field(default_factory=Verdict)
    """Set when the run has been compared."""

    @property
    def failure(self) -> Difference:
        """Of a run that `first_failure` has returned."""
        assert self.verdict.failure is not None
        return self.verdict.failure


class Comparison:
    """Compares runs of these files. The reasons for accepting a difference are added to `warnings`.

    `images` and `rounded` are as `Judge` takes them.
    """

    def __init__(
        self,
        files: Sequence[OnnxFile],
        tolerance: float | None,
        warnings: list[Problem],
        *,
        images: Collection[str] = (),
        rounded: Collection[str] = (),
    ) -> None:
        self._first, self._warnings = files[0].path.name, warnings
        self._judges = {file.path.name: Judge(file, tolerance, images=images, rounded=rounded) for file in files}
        self._inputs = {file.path.name: input_specs(file.model) for file in files}
        self._outputs = [info.name for file in files for info in file.model.graph.output]
        self.tolerance = max(judge.tolerance for judge in self._judges.values())
        self.result = Verification()

    def first_failure(self, runs: Iterable[Run]) -> Run | None:
        """Compare each run and add it to `result`, until one fails. Later runs are then not asked for."""
        result = self.result
        for run in runs:
            run.verdict = verdict = self.judge(run)
            result.runs += not run.is_repeat
            result.max_error = max(result.max_error or 0.0, verdict.error)
            add_new(self._warnings, verdict.notes)
            if verdict.failure:
                return run
            add_new(self._warnings, run.notes)
            compared = {*result.outputs, *verdict.compared}
            result.outputs = [name for name in dict.fromkeys(self._outputs) if name in compared]
            if verdict.compared:
                result.inputs = list(dict.fromkeys([*result.inputs, *run.labels]))
                self.note_sizes(run.feed, run.graph)
            del run  # its arrays may be large, and the next run's are about to be made
        return None

    def judge(self, run: Run) -> Verdict:
        """The verdict on one run, which leaves `result` as it is. Sequences must be equally long, and strings equal."""
        if run.error:
            return Verdict(failure=Difference("", math.inf, run.error))
        got, want = flattened(run.got), flattened(run.want)
        parts = flattened({name: run.got[name] for name in run.want}).keys()
        texts = [name for name, array in want.items() if array.dtype.kind not in "biuf"]
        if unequal := sorted(parts ^ want.keys()) or [n for n in texts if not np.array_equal(got[n], want[n])]:
            return Verdict(math.inf, Difference(unequal[0], math.inf, f"{unequal[0]!r} is not the same"))
        got, want = ({name: array for name, array in side.items() if name not in texts} for side in (got, want))
        judge = self._judges[run.graph or self._first]
        return judge(run.feed, got, want, recorded=run.is_recorded, rerun=run.rerun, is_made_up=bool(run.trial))

    def cause(self, failure: Difference) -> str:
        """What is wrong, as a clause for a message."""
        return failure.description + (f" (tolerance {self.tolerance:g})" if math.isfinite(failure.error) else "")

    def note_sizes(self, feed: Arrays, graph: str | None = None) -> None:
        specs = self._inputs[graph or self._first][::-1]  # the first input with an axis decides, and not an empty cache
        for axis, size in sizes_in(feed, specs).items():
            self.result.sizes[axis] = sorted({*self.result.sizes.get(axis, ()), size})
