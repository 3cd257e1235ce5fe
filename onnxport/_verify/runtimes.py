"""Comparing the results of one ONNX file in several runtimes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np
import onnx

from onnxport._answers.classes import Prediction, top_classes
from onnxport._base.problems import InvalidError, Problem, Progress, Status, UnavailableError, add_new, listing
from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import OnnxFile, computed_from, input_specs, opset_of, output_specs
from onnxport._formats.opening import open_model
from onnxport._inputs.feeding import Feed, InputOptions, load_feed
from onnxport._inputs.sizes import sizes_in
from onnxport._inputs.trials import InputHints, Plan
from onnxport._runtime.execution import BUILT_IN, Loaded, RuntimeFailed, TimeLimits, all_runtimes, run_model, runtime_of
from onnxport._verify.cases import Case
from onnxport._verify.comparison import Comparison
from onnxport._verify.divergence import Divergence, Test, beyond, first_divergence
from onnxport._verify.file_reference import FileReference
from onnxport._verify.replay import Replay
from onnxport._verify.results import CompareReport, RuntimeResult
from onnxport._verify.runs import Run

INPUTS = {"image": "the photo", "data": "the data", "random": "random input"}
_MOST_INPUTS = 24
_SEVERITY: tuple[Status, ...] = ("ok", "unsupported", "mismatch", "unavailable")


def compare_runtimes(
    report: CompareReport,
    inputs: InputOptions,
    named: Sequence[str],
    tolerance: float | None,
    time_limits: TimeLimits,
    progress: Progress,
    *,
    with_layers: bool = False,
) -> None:
    """Run the report's model in the `named` runtimes, or else in all, and add a row for each to the report.

    `with_layers`, a runtime that agrees gets the error of each layer too.
    """
    file, device = open_model(str(report.model)), report.device
    report.inputs, report.outputs = input_specs(file.model), output_specs(file.model)
    feed = load_feed(file, inputs)
    table = _Table(report, file, feed, Comparison([file], tolerance, report.warnings), time_limits, progress)
    report.input, report.tolerance = feed.origin, table.comparison.tolerance
    report.verification = table.comparison.result
    table.take_reference(None if (data := inputs.get("data")) is None else Replay.of(data))
    report.verification.tolerance = report.tolerance
    for name in named or all_runtimes():
        # With a device other than the CPU, a failure in a runtime that supports the device is an error.
        table.add(name, required=bool(named) or (device != "cpu" and device in runtime_of(name).devices))
    for row in (row for row in report.runtimes if with_layers and row.status == "matches"):
        table.measure_layers(row)
    if not named and report.ok:
        table.conclude()
    if report.ok:
        table.comparison.require_proof()


@dataclass
class _Table:
    report: CompareReport
    file: OnnxFile
    feed: Feed
    comparison: Comparison
    time_limits: TimeLimits
    progress: Progress

    def take_reference(self, replay: Replay | None) -> None:
        report = self.report
        if replay and replay.recording.runs[0].outputs:
            report.reference, self._cases = "recorded", replay.cases(self.file, report.warnings)
            replay.describe(report.verification, report.warnings)
            report.warnings += [warning for warning in self.feed.warnings if warning.code != "first_run"]
            self._expected = self._cases[0].want
            if missing := [info.name for info in self.file.model.graph.output if info.name not in self._expected]:
                message = f"{listing(missing)} went uncompared, because the data has no out/ array of that name."
                report.warnings.append(Problem("output_not_compared", message, str(replay.path)))
        else:
            report.reference, report.verification.reference, self._expected = BUILT_IN, "model", self._plain_outputs()
            report.warnings += self.feed.warnings
            if self.feed.origin == "random" and not self._proves(self.feed.arrays, self._expected):
                self._find_better_input()
            self._cases = [Case(self.feed.arrays, self._expected, [INPUTS[self.feed.origin]])]
        self.report.top_class = self._top_class(self._expected)
        if spoilt := [name for name, array in self._expected.items() if np.isnan(array).any()]:
            message = f"the reference has NaN in {listing(spoilt)}, so agreement means little. Use a realistic input."
            self.report.warnings.append(Problem("non_finite_output", message))

    def _proves(self, feed: Arrays, results: Arrays) -> bool:
        trial = Comparison([self.file], None, [])
        return not trial.first_failure([Run(feed, results, results)]) and not trial.unproven

    def _find_better_input(self) -> None:
        """Each runtime gets one input, so it must be one on which the results are not constant, saturated or NaN."""
        plan = Plan(self.file.model, InputHints(), sizes_in(self.feed.arrays, input_specs(self.file.model)))
        trials = (trial for trial in chain(plan.trials(), plan.further_trials()) if not trial.axis)
        for feed in islice((feed for trial in trials for _, feed in plan.feeds(trial, [])), _MOST_INPUTS):
            with suppress(RuntimeFailed):
                results = run_model(
                    BUILT_IN, self.file.path, feed, optimise=False, time_limits=self.time_limits
                ).outputs
                if self._proves(feed, results):
                    self.feed.arrays, self._expected = feed, results
                    return

    def _plain_outputs(self) -> Arrays:
        """Without optimisations each node is computed as written, so the usual ONNX Runtime is tested too."""
        self.progress("Running the reference")
        try:
            return self._outputs(BUILT_IN, None, optimise=False)
        except RuntimeFailed as error:
            message = f"there is no reference: {error.problems[0].message}"
            raise InvalidError("reference_failed", message, file=self.file.path) from None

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
        reference = None if self.report.reference == "recorded" else FileReference(self.file.path, optimise=False)
        row = RuntimeResult(name=name, status="matches")
        with Loaded(name, self.file.path, self.report.device) as loaded:
            for case in self._cases:
                done = loaded.run(case.feed, self.time_limits)
                add_new(self.report.warnings, done.warnings)
                run = Run(case.feed, done.outputs, case.want, case.labels, reference=reference, jumps=case.jumps)
                failed = self.comparison.first_failure([run])
                row.max_error = max(row.max_error or 0.0, run.verdict.error)
                row.version, row.cpu_nodes, row.top_class = done.version, done.cpu_nodes, self._top_class(done.outputs)
                if failed:
                    break
        if failed:
            self.progress(f"Finding where {name} diverges")
            row.status, row.error = "differs", failed.failure.description
            if failed.feed is not self.feed.arrays:
                self.feed.arrays = failed.feed
                vars(self).pop("_inner_tensors", None)
            self._explain(row)
        return row

    def measure_layers(self, row: RuntimeResult) -> None:
        """ONNX Runtime is the reference for the layers, so on the CPU it has none to show."""
        if row.name != BUILT_IN or self.report.device != "cpu":
            self.progress(f"Measuring each layer's error in {row.name}")
            with suppress(RuntimeFailed):
                self._first_divergence(row, lambda *_: False)

    def _explain(self, row: RuntimeResult) -> None:
        against = "the recorded outputs" if self.report.reference == "recorded" else "the reference"
        message = f"{row.name} differs from {against}: {row.error} (tolerance {self.comparison.tolerance:g})."
        try:
            row.divergence = found = self._first_divergence(row, beyond(self.comparison.tolerance))
            details = _explanation(found) if found else [self._no_node()]
        except RuntimeFailed as error:
            found = None
            details = [f"The node was not found, because the inner tensors could not be had: {error.reason}"]
        op, node = (found.op, found.node) if found else (None, None)
        self._fail(
            "mismatch", Problem.with_details("mismatch", message, details, file=self.report.model, op=op, where=node)
        )

    def _first_divergence(self, row: RuntimeResult, differs: Test) -> Divergence | None:
        """Where the runtime departs from ONNX Runtime. Raises `RuntimeFailed` if the inner tensors cannot be had."""
        runtime, model, want = row.name, self.file.model, self._inner_tensors

        def candidate(names: Sequence[str]) -> Arrays:
            types = [onnx.helper.np_dtype_to_tensor_dtype(want[name].dtype) for name in names]
            infos = [onnx.helper.make_tensor_value_info(n, t, want[n].shape) for n, t in zip(names, types, strict=True)]
            return self._outputs(runtime, infos, device=self.report.device)

        found, row.layers = first_divergence(model.graph, want, candidate, lambda _: want, differs)
        if found:
            node = next(node for node in model.graph.node if found.tensor in node.output)
            lookups = filter(None, (runtime_of(name).known_cause for name in (runtime, BUILT_IN)))
            found.cause = next(filter(None, (lookup(node, opset_of(model) or 1) for lookup in lookups)), None)
        return found

    @cached_property
    def _inner_tensors(self) -> Arrays:
        """Those that the outputs need and that depend on an input's values. Runtimes fold the others away."""
        graph = self.file.model.graph
        used = {name for node in graph.node for name in node.input} | {info.name for info in graph.output}
        names = [name for name in computed_from(self.feed.arrays, graph, ignoring=["Shape"]) if name in used]
        return self._outputs(BUILT_IN, [onnx.ValueInfoProto(name=name) for name in names], optimise=False)

    def _outputs(
        self, runtime: str, wanted: Sequence[onnx.ValueInfoProto] | None, *, device: str = "cpu", optimise: bool = True
    ) -> Arrays:
        path, feed, limits = self.file.path, self.feed.arrays, self.time_limits
        return run_model(
            runtime, path, feed, device=device, optimise=optimise, outputs=wanted, time_limits=limits
        ).outputs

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

    def conclude(self) -> None:
        """Warn about what a successful comparison leaves untested."""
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


def _explanation(found: Divergence) -> list[str]:
    attributes = ", ".join(f"{key}={value}" for key, value in found.attributes.items())
    place = f"It first diverges at node {found.node!r}, {found.op}({attributes}): {found.difference}."
    if found.cause:
        return [place, f"Known cause: {found.cause}"]
    return [place, "No cause is known. Try another opset or runtime, or --tolerance if the error is acceptable."]
