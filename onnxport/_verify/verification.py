"""Running a written model against the source framework and the user's recording, and saying what was covered."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from onnxport._answers.accuracy import Accuracy
from onnxport._base.job import Job
from onnxport._base.problems import MismatchError, OnnxportError, UnavailableError, UsageError, add_new, listing
from onnxport._base.specs import Arrays, example_sizes
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs, output_specs
from onnxport._formats.recording import Recording
from onnxport._inputs.data import UserSamples, real_feeds
from onnxport._inputs.dataset import Dataset
from onnxport._inputs.matching import unused_arrays, with_zeros
from onnxport._inputs.own_scaling import with_own_scaling
from onnxport._inputs.sizes import batch_axes, resized, shapes_at
from onnxport._inputs.trials import Plan, Trial
from onnxport._inputs.values import KINDS
from onnxport._verify.cases import Case, Source
from onnxport._verify.comparison import Comparison, differing
from onnxport._verify.exploring import Exploration, run_of
from onnxport._verify.measure import Difference
from onnxport._verify.recorder import Recorder
from onnxport._verify.reference import Hints, Reference, ReferenceFailed, ReferenceNotLoaded
from onnxport._verify.replay import Replay
from onnxport._verify.running import Runner, axis_fails, does_not_run
from onnxport._verify.runs import Run
from onnxport._verify.sample_runs import SampleRuns
from onnxport._verify.suppression import with_inner_tensors

_CALLS = 3

_IF_THE_SOURCE_FAILS = " Give it inputs that it takes, with --input or --data, or pass --expect IO.npz instead."
_IF_IT_DOES_NOT_LOAD = " Pass --python with an interpreter that loads it, or --expect IO.npz with recorded results."


class Verifier:
    """Verifies one written file. `result` holds what was found so far, also after `verify` has raised.

    With `may_pin`, an axis that the reference itself does not let vary is a warning, and not an error. With `brief`,
    the trials that only look for rare mistakes are left out. `samples` are all of the user's, if the job holds only
    a few. With `records`, the framework's results are kept.
    """

    def __init__(
        self,
        file: OnnxFile,
        hints: Hints,
        job: Job,
        tolerance: float | None,
        *,
        may_pin: bool = False,
        brief: bool = False,
        samples: UserSamples | None = None,
        records: bool = False,
    ) -> None:
        self._file, self._tolerance, self._records = file, tolerance, records
        self._hints, self._job, self._may_pin, self._brief = hints, job, may_pin, brief
        specs, metadata = input_specs(file.model), read_metadata(file.model)
        self._outputs = [str(spec.name) for spec in output_specs(file.model)]
        self._plan = Plan(file.model, hints, example_sizes(specs, metadata.sizes))
        self._real = real_feeds(job, specs, metadata)
        self._valid = list(self._real.values())
        add_new(job.warnings, unused_arrays(job.data, specs))
        photo_options = with_own_scaling(file, job.photo_options)
        dataset = Dataset(specs, metadata, samples, photo_options, job.warnings) if samples else None
        self._samples = dataset and SampleRuns(dataset, metadata.labels, job.progress)
        self._real = {} if samples else self._real
        self.accuracy: Accuracy | None = None
        self.recording: Recording | None = None
        """With `records`, the framework's results."""
        self._comparison = Comparison([file], tolerance, job.warnings, roles=self._plan.roles, every_output=True)
        self._logits = self._logits_of(hints.reference) if hints.reference else []
        self.runner = Runner(file.path, self._logits)
        self._unoptimised: tuple[Arrays, Future[Arrays] | None] | None = None
        """The first feed, with its run without the optimiser."""
        self._first_feed: Arrays = {}
        self.result = self._comparison.result
        self.result.limits = dict(metadata.limits)

    def _logits_of(self, reference: Reference) -> list[str]:
        """The inner tensors under a final softmax or sigmoid that the framework can give too."""
        nearest = (next((x for x in out.logits if x in reference.layers), None) for out in self._comparison.outputs)
        return [name for name in dict.fromkeys(nearest) if name and name not in self._outputs]

    def verify(self, replay: Replay | None, *, required: bool) -> None:
        with self.runner:
            self._verify(replay, required)

    def measure_layers(self) -> None:
        """After `verify` has passed. A layer that the stricter test of a stretch singles out is then no divergence."""
        reference = self._hints.reference
        if reference and self.result.framework:
            feed = self._valid[0] if self._valid else self._first_feed
            with suppress(MemoryError):
                found = reference.restart(self._file.path, feed, self._comparison.tolerance)
                self.result.layers = [replace(layer, diverges=False) for layer in found.errors]

    def differs_at(self, points: Iterable[Mapping[str, int]]) -> bool:
        """In place of `verify`: whether the framework takes any of these sizes, and gives other results there."""
        source = self._hints.reference and Source(self._hints.reference, self._outputs, self._plan, self._valid)
        with self.runner:
            for sizes in points:
                with suppress(ReferenceFailed):
                    if not source or self._failure(source.case(Trial(sizes, ["normal", "unit"])), source):
                        return True
        return False

    def _verify(self, replay: Replay | None, required: bool) -> None:
        warnings = self._job.warnings
        recorded = replay.cases(self._file, warnings) if replay else []
        self._real.pop(os.fspath(replay.path) if replay else "", None)
        source, advice, remedy = self._with_framework()
        if replay:
            if self._hints.reference and not source:
                self._job.warn("framework_failed", f"only the recording was compared, because {advice}")
            replay.describe(self.result, warnings)
            self.result.tolerance = self._comparison.tolerance
            runs = (self._run(case, None) for case in recorded)
            self._require_agreement(runs if source else self._once_unoptimised(runs), None)
            with differing(self.result):
                replay.require_same_inner_tensors(self._file, self._comparison.tolerance)
        advice = advice[:1].upper() + advice[1:] + remedy
        if required and not (source or recorded):
            raise UnavailableError("no_reference", f"--verify require has nothing to compare with. {advice}")
        for feed in () if source else self.runner.run_alone(self._plan, self._real, self._valid):
            self.result.runs += 1
            if not recorded:
                self._comparison.note_sizes(feed)
        if self._samples:
            self.result.runs += 0 if source else self._samples.alone(self.runner.run, replay)
            self.accuracy = self._samples.accuracy(replay)
        if self.accuracy:
            self.accuracy.require_kept(warnings)
        if source or recorded:
            self._require_proof(required, recorded[0] if recorded else None)
        else:
            self._job.warn("not_verified", f"the model ran, but its results were not verified. {advice}")

    def _with_framework(self) -> tuple[Source | None, str, str]:
        """Compare with the source framework, and record it. If it cannot run, a reason and a remedy follow."""
        reference, advice, remedy = self._hints.reference, self._hints.reference_hint, ""
        if reference:
            source = Source(reference, self._outputs + self._logits, self._plan, self._valid, self._start)
            runs = self._once_unoptimised(self._against_framework(source))
            try:
                self._require_agreement(self._recording_of(runs, source) if self._records else runs, source)
                return source, advice, remedy
            except ReferenceNotLoaded as error:
                advice, remedy = f"the source framework could not load the model ({error}).", _IF_IT_DOES_NOT_LOAD
            except ReferenceFailed as error:
                advice, remedy = f"the source framework could not run the model ({error}).", _IF_THE_SOURCE_FAILS
        if self._records:
            reason = advice.partition(", or pass --expect")[0].rstrip(".")
            raise UnavailableError("no_reference", f"--record needs the source framework, but {reason}.")
        return None, advice, remedy

    def _recording_of(self, runs: Iterable[Run], source: Source) -> Iterator[Run]:
        def ask(run: Run, feed: Arrays) -> Run | None:
            want = source.answer(feed)
            if not (again := want and self._run(Case(feed, want, run.labels, run.origin), source)):
                return None
            again.verdict = self._comparison.judge(again)
            return None if again.verdict.failure or again.verdict.unstable else again

        recorder = Recorder(self._file, self._tolerance, ask, has_many=bool(self._samples))
        for run in runs:
            yield run
            recorder.offer(run)
        kept, reference = recorder.runs(self.result.outputs, self._job.warnings), source.reference
        with differing(self.result):
            kept = with_inner_tensors(kept, self._file, reference, self._comparison.tolerance)
        self.recording = Recording(kept, reference.name, self._samples.answers() if self._samples else {})

    def _require_agreement(self, runs: Iterable[Run], source: Source | None) -> None:
        """Raise the error that best explains the first run that fails."""
        if run := self._comparison.first_failure(runs):
            raise (source and not run.is_repeat and self._axis_at_fault(run, source)) or self._mismatch(run, source)

    def _against_framework(self, source: Source) -> Iterator[Run]:
        """Raises `ReferenceFailed` if the source accepts no input at all."""
        exploration = Exploration(source, self._results, self._comparison, self._job.warnings)
        trials = self._plan.trials(brief=self._brief)
        yield from self._first_runs(source, exploration, next(trials))
        yield from exploration.runs(trials)
        for axis, (size, error) in exploration.axes.pinned.items():
            if not self._may_pin:
                raise axis_fails(axis, size, f"the source model itself fails ({error})")
            message = f"{source.reference.name} fails with {axis.removeprefix('?')} at {size}, when the other axes stay"
            self._job.warn("axis_not_varied", f"{message} as they are, so that axis was hardly varied.")
        if self._hints.states:
            yield from self._try_several_calls(source)
        for name, feed in self._real.items():
            yield self._own_run(source, name, feed)
        if self._samples:
            for run in self._samples.beside_framework(partial(self._own_run, source), self._outputs):
                yield run
                label, named = self._samples.dataset.label, self.result.inputs  # a name for each would be too many
                named[:] = dict.fromkeys(label if name in run.labels else name for name in named)
        yield from exploration.until_proven()

    def _own_run(self, source: Source, name: str, feed: Arrays) -> Run:
        try:
            return self._run(Case(feed, source.ask(feed), [Path(name).name]), source)
        except ReferenceFailed as error:
            message = f"the source model itself fails on this input ({error}). Pass data that it takes."
            raise UsageError("data_does_not_fit", message, file=name) from None

    def _first_runs(self, source: Source, exploration: Exploration, trial: Trial) -> Iterator[Run]:
        try:
            for run in exploration.of(trial):
                self._first_feed = run.feed
                self.result.framework, self.result.tolerance = source.reference.name, self._comparison.tolerance
                if self.result.reference == "none":
                    self.result.reference, self.result.name = "framework", source.reference.name
                yield run
        except ReferenceFailed as error:
            for feed in self._valid[:1]:
                if (axis := next(iter(self._plan.changed_axes(feed)), None)) and source.answer(feed):
                    raise axis_fails(axis, trial.sizes[axis], f"the source model itself fails ({error})") from None
            raise

    def _try_several_calls(self, source: Source) -> Iterator[Run]:
        """Start from zeros, and give each side the state that it made itself at the call before."""
        states, trial = self._hints.states, Trial(self._plan.sizes, ["normal", "unit"])
        ours = theirs = None
        for number in range(1, _CALLS + 1):
            made_up = source.case(trial).feed
            feed = with_zeros({name: a for name, a in made_up.items() if name not in states}, self._plan.specs)
            want = source.ask(feed | (theirs or {}))
            case = Case(feed | (ours or {}), want, [f"call {number} of a stream"], "made up")
            yield (run := self._run(case, source))
            if run.verdict.unstable:
                return
            results = run.got, case.want
            ours, theirs = ({name: np.array(found[output]) for name, output in states.items()} for found in results)

    def _start(self, feed: Arrays) -> Future[Arrays] | None:
        started = self.runner.start(feed)
        if self._unoptimised is None:
            self._unoptimised = feed, self.runner.start(feed, optimise=False)
        return started

    def _once_unoptimised(self, runs: Iterable[Run]) -> Iterator[Run]:
        """The optimiser can hide a fault, such as a live Dropout, that other runtimes would show."""
        runs = iter(runs)
        for run in runs:
            yield run
            if not run.verdict.unstable:
                feed, started = self._unoptimised or ({}, None)
                self._unoptimised = {}, None
                started = started if feed is run.feed else None
                case = Case(run.feed, dict(run.want), run.labels, run.origin, started, run.jumps)
                yield replace(run_of(case, partial(self._results, optimise=False), run.reference), is_repeat=True)
                del run, case
                break
        yield from runs

    def _results(self, case: Case, *, optimise: bool = True) -> Arrays:
        started, case.running = case.running, None
        return self.runner.run(case.feed, started, optimise=optimise)

    def _run(self, case: Case, source: Source | None) -> Run:
        return run_of(case, self._results, source.reference if source else None)

    def _failure(self, case: Case, source: Source) -> Difference | None:
        return self._comparison.judge(self._run(case, source)).failure

    def _mismatch(self, run: Run, source: Source | None) -> OnnxportError:
        if run.error:
            return does_not_run(run.error)
        layer, is_usual = run.verdict.layer, not source or run.labels[0] == KINDS["normal"]
        other = source.reference.name if source else self.result.name
        is_usual = is_usual and (source is not None or run.labels == [other])
        cause = f"the result differs from {other}{'' if is_usual else ' on ' + ' and '.join(run.labels)}"
        cause += f": {self._comparison.cause(run.failure)}." + (f" It first diverges at {layer}." if layer else "")
        if self.result.framework and not source:
            cause += f" It agrees with {self.result.framework} on other inputs, so check the recording too."
        other_way = ", or --tolerance if this error is acceptable" * math.isfinite(run.failure.error)
        advice = f"Use --keep-failed to examine the file{other_way}."
        return MismatchError("mismatch", cause, advice=advice, where=layer or run.failure.name)

    def _axis_at_fault(self, run: Run, source: Source) -> MismatchError | None:
        """An axis is blamed only if the same values agree at the example sizes, and that axis alone fails."""
        changed, usual = self._plan.changed_axes(run.feed), shapes_at(self._plan.specs, self._plan.sizes)
        if not changed or not all(array.size for array in run.feed.values()):
            return None
        batches = (changed[axis] / self._plan.sizes[axis] for axis in batch_axes(self._plan.specs) if axis in changed)
        for window in range(max(2, math.ceil(min(256, next(batches, 0))))):
            feed = resized(run.feed, usual, window)
            case = Case(feed, source.answer(feed) or {}, [], run.origin)
            verdict = self._comparison.judge(self._run(case, source)) if case.want else None
            if verdict and (verdict.failure or verdict.unstable):
                return None
        for axis, size in changed.items():
            with suppress(ReferenceFailed):
                alone = Trial(self._plan.sizes | {axis: size}, ["normal", "unit"], axis)
                if failure := self._failure(source.case(alone), source) if run.origin == "own" else run.failure:
                    return axis_fails(axis, size, self._explained(failure, run, changed, axis))
        return None

    def _explained(self, failure: Difference, run: Run, changed: Mapping[str, int], axis: str) -> str:
        """With the other sizes of a made-up input, and the line that takes another branch or is the first to differ."""
        others = [f"{name} {size}" for name, size in changed.items() if name != axis and run.origin != "own"]
        cause = f"with {listing(others)}, " * bool(others) + self._comparison.cause(failure)
        sizes = self._plan.sizes | dict(changed)
        for place in (c.where for c in self._hints.branches if c.where and not c.holds(sizes)):
            return f"{cause}. The code at {place} depends on that size"
        return f"{cause}. It first diverges at {run.verdict.layer}" if run.verdict.layer else cause

    def _require_proof(self, required: bool, recorded: Case | None) -> None:
        if not (unproven := self._comparison.unproven):
            return
        code, cause = "weak_reference", self._comparison.doubt()
        advice = "Pass real inputs with --data or --image."
        if recorded and not self.result.framework:
            advice = "Record other inputs, with all their digits."
            if missing := [name for name in unproven if name not in recorded.want]:
                code, cause = "output_not_verified", f"no values of {listing(missing)} were compared"
                advice = f"Record {listing(f'out/{name}' for name in missing)} in {self.result.name}."
        if required:
            raise UnavailableError("output_not_verified", f"--verify require fails, because {cause}.", advice=advice)
        self._job.warn(code, f"the model is not verified: {cause}. {advice}")
