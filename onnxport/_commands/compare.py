"""`compare`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from onnxport._answers.classes import Prediction, top_classes
from onnxport._base.arguments import checks_types
from onnxport._base.problems import (
    InvalidError,
    Problem,
    Progress,
    Status,
    StrPath,
    UnavailableError,
    UsageError,
    listing,
    no_progress,
    reporting,
)
from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import OnnxFile
from onnxport._formats.opening import open_model
from onnxport._formats.recording import by_name, read_recording
from onnxport._inputs.feeding import Feed, InputOptions, load_feed
from onnxport._runtime.execution import (
    BUILT_IN,
    TIME_LIMIT,
    RuntimeFailed,
    TimeLimits,
    all_runtimes,
    parse_runtimes,
    run_model,
    runtime_of,
)
from onnxport._verify.judge import Judge
from onnxport._verify.measure import check_tolerance
from onnxport._verify.results import CompareReport, RuntimeResult
from onnxport._verify.similarity import check_similarity
from onnxport._verify.tracing import Tracer
from onnxport._verify.two_files import compare_files

__all__ = ["CompareReport", "RuntimeResult", "compare"]

_SEVERITY: tuple[Status, ...] = ("ok", "unsupported", "mismatch", "unavailable")


@checks_types
def compare(
    model: StrPath,
    other: StrPath | None = None,
    *,
    runtimes: str | Iterable[str] | None = None,
    tolerance: float | None = None,
    min_similarity: float | None = None,
    device: str = "cpu",
    time_limit: float = TIME_LIMIT,
    progress: Progress = no_progress,
    **inputs: Unpack[InputOptions],
) -> CompareReport:
    """Run `model` in each runtime, and compare the outputs. The arguments are the options of `onnxport compare`.

    With no `runtimes`, all are tried, and only a wrong answer is a failure. One that is named must also load.
    With `other`, the two files are compared with each other instead, in ONNX Runtime.
    """
    report = CompareReport(model=str(model), device=device, other=None if other is None else str(other))
    with reporting(report):
        check_tolerance(tolerance)
        named = parse_runtimes(runtimes)
        check_similarity(min_similarity)
        time_limits = TimeLimits(time_limit)
        if other is not None:
            if named not in ([], [BUILT_IN]) or device != "cpu":
                message = "two files are compared in ONNX Runtime on the CPU. Leave out --runtime and --device."
                raise UsageError("bad_option", message)
            progress("Running both models")
            return compare_files(report, inputs, tolerance, min_similarity, time_limit)
        if min_similarity is not None:
            raise UsageError("bad_option", "--min-similarity applies to two files. Name a second, or leave it out.")
        file = open_model(model)
        feed = load_feed(file, inputs)
        report.input = feed.origin
        judge = Judge(file, tolerance)
        report.tolerance = judge.tolerance
        comparison = _Comparison(report, file, feed, judge, time_limits, progress)
        comparison.take_reference(inputs.get("data"))
        for name in named or all_runtimes():
            # With a device other than the CPU, a failure in a runtime that supports the device is an error.
            comparison.add(name, required=bool(named) or (device != "cpu" and device in runtime_of(name).devices))
        comparison.conclude(named)
    return report


@dataclass
class _Comparison:
    report: CompareReport
    file: OnnxFile
    feed: Feed
    judge: Judge
    time_limits: TimeLimits
    progress: Progress

    def __post_init__(self) -> None:
        self._expected: Arrays = {}
        self.tolerance = self.judge.tolerance
        self._tracer = Tracer(self.file, self.feed.arrays, self.tolerance, self.time_limits)

    def take_reference(self, data: StrPath | None) -> None:
        recorded = {} if data is None else read_recording(data).outputs
        if recorded:
            self.report.reference, self._expected = "recorded", self._recorded_outputs(recorded, data)
        else:
            self.report.reference, self._expected = BUILT_IN, self._plain_outputs()
        self.report.top_class = self._top_class(self._expected)
        if spoilt := [name for name, array in self._expected.items() if np.isnan(array).any()]:
            message = f"the reference has NaN in {listing(spoilt)}, so agreement means little. Use a realistic input."
            self.report.warnings.append(Problem("non_finite_output", message))

    def _recorded_outputs(self, recorded: Arrays, data: StrPath | None) -> Arrays:
        names = [info.name for info in self.file.model.graph.output]
        found = by_name(recorded, names)
        if not found:
            message = f"it records {listing(recorded)}, but the outputs are {listing(names)}. Rename or remove those."
            raise UsageError("data_does_not_fit", message, file=data)
        if missing := [name for name in names if name not in found]:
            message = f"{listing(missing)} went uncompared, because the data has no out/ array of that name."
            self.report.warnings.append(Problem("output_not_compared", message, str(data)))
        return found

    def _plain_outputs(self) -> Arrays:
        """Without optimisations each node is computed as written, so the usual ONNX Runtime is tested too."""
        self.progress("Running the reference")
        try:
            done = run_model(BUILT_IN, self.file.path, self.feed.arrays, optimise=False, time_limits=self.time_limits)
        except RuntimeFailed as error:
            message = f"there is no reference: {error.problems[0].message} Or give --data with out/NAME arrays."
            raise InvalidError("reference_failed", message, file=self.file.path) from None
        return done.outputs

    def add(self, name: str, *, required: bool) -> None:
        """Add the runtime's row. A failure to run is only a row, unless the runtime is `required`."""
        try:
            row = self._run(name)
        except (RuntimeFailed, UnavailableError) as error:
            (problem,) = error.problems
            if isinstance(error, RuntimeFailed):
                row = RuntimeResult(name=name, status=error.kind, error=error.reason)
            elif problem.code == "no_device":
                row = RuntimeResult(name=name, status="no_device", error=problem.message)
            else:
                row = RuntimeResult(name=name, status="not_installed", error=problem.message)
            if required:
                self._fail(error.status, problem)
        self.report.runtimes.append(row)

    def _run(self, name: str) -> RuntimeResult:
        self.progress(f"Running {name}")
        device = self.report.device
        done = run_model(name, self.file.path, self.feed.arrays, device=device, time_limits=self.time_limits)
        self.report.warnings += done.warnings
        verdict = self.judge(
            self.feed.arrays, done.outputs, self._expected, recorded=self.report.reference == "recorded"
        )
        self.report.warnings += [note for note in verdict.notes if note not in self.report.warnings]
        row = RuntimeResult(
            name=name,
            status="differs" if verdict.failure else "matches",
            max_error=verdict.error,
            version=done.version,
            top_class=self._top_class(done.outputs),
            cpu_nodes=done.cpu_nodes,
        )
        if verdict.failure:
            self.progress(f"Finding where {name} diverges")
            row.error = verdict.failure.description
            self._explain(row)
        return row

    def _explain(self, row: RuntimeResult) -> None:
        against = "the recorded outputs" if self.report.reference == "recorded" else "the reference"
        message = f"{row.name} differs from {against}: {row.error} (tolerance {self.tolerance:g})."
        try:
            row.divergence = found = self._tracer.first_divergence(row.name, self.report.device)
            details = found.explanation() if found else [self._no_node()]
        except RuntimeFailed as error:
            found = None
            details = [f"The node was not found, because the inner tensors could not be had: {error.reason}"]
        op, node = (found.op, found.node) if found else (None, None)
        self._fail(
            "mismatch", Problem.with_details("mismatch", message, details, file=self.report.model, op=op, where=node)
        )

    def _no_node(self) -> str:
        if self.report.reference == "recorded":
            return "It agrees with ONNX Runtime at every node, so check that the data was recorded from this model."
        return "No single node differs when all are read out. Suspect the runtime's fusions, or raise --tolerance."

    def _top_class(self, outputs: Arrays) -> Prediction | None:
        if self.feed.origin != "image" or self.feed.assumed_preset:
            return None
        return next(iter(top_classes(self.file.model, outputs, self.feed.labels, count=1)), None)

    def _fail(self, status: Status, problem: Problem) -> None:
        self.report.status = max(self.report.status, status, key=_SEVERITY.index)
        self.report.problems.append(problem)

    def conclude(self, named: list[str]) -> None:
        """Warn about what a successful comparison leaves untested."""
        if named or not self.report.ok:
            return
        rows = self.report.runtimes
        failed = [row.name for row in rows if row.status in ("cannot_load", "crashed", "timed_out")]
        matched = [row.name for row in rows if row.status == "matches"]
        if not matched:
            raise InvalidError("no_result", "no runtime could run it. Run `onnxport check` on it.", file=self.file.path)
        if failed:
            message = f"{listing(failed)} gave no result. For the runtimes of 2018, export with --portable."
            self.report.warnings.append(Problem("runtime_failed", message, count=len(failed)))
        elif matched == [self.report.reference] and self.report.device == "cpu":
            message = "ONNX Runtime was compared only with itself. Add a second: see `onnxport env list`."
            self.report.warnings.append(Problem("single_runtime", message))
