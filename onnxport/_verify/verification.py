"""Running a written model against the source framework and the user's recording, and saying what was covered."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxport._base.job import Job
from onnxport._base.problems import MismatchError, OnnxportError, UnavailableError, UsageError, listing
from onnxport._base.specs import Array, example_sizes
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs, output_specs
from onnxport._formats.recording import Recording, by_name, feed_from, with_zeros
from onnxport._inputs.data import real_feeds
from onnxport._inputs.sizes import resized, shapes_at
from onnxport._inputs.trials import Plan, Trial
from onnxport._runtime.ort import OrtError
from onnxport._verify.cases import Case, Source, has_nan
from onnxport._verify.comparison import Comparison, Run
from onnxport._verify.measure import Difference
from onnxport._verify.reference import Hints, ReferenceFailed
from onnxport._verify.running import Runner, axis_fails, does_not_run

_CALLS = 3


class Verifier:
    """Verifies one written file. `result` holds what was found so far, also after `verify` has raised."""

    def __init__(self, file: OnnxFile, hints: Hints, job: Job, tolerance: float | None) -> None:
        self._file, self._hints, self._job = file, hints, job
        specs, metadata = input_specs(file.model), read_metadata(file.model)
        self._outputs = [str(spec.name) for spec in output_specs(file.model)]
        self._plan = Plan(file.model, hints, example_sizes(specs, metadata.sizes))
        self._real = real_feeds(job, specs, metadata)
        self._valid = list(self._real.values())
        images = [name for name, role in self._plan.roles.items() if role.kind == "image"]
        self._comparison = Comparison([file], tolerance, job.warnings, images=images, rounded=hints.rounded)
        self.runner = Runner(file.path)
        self._cheapest: Case | None = None
        """The smallest case that the framework answered. It is run again with the optimiser off."""
        self._undecided: dict[str, Difference] = {}
        self._decided: set[str] = set()
        """The outputs that agreed on some input, in more than zeros."""
        self._fingerprints: list[Array] = []
        self.result = self._comparison.result
        self.result.limits = dict(metadata.limits)

    def verify(self, recording: tuple[Recording, Path] | None, *, required: bool) -> None:
        self.runner.load()  # while the framework starts in the background
        recorded = self._recorded_case(*recording) if recording else None
        reference, advice = self._hints.reference, self._hints.reference_hint
        graph = self._file.model.graph
        source = Source(reference, graph, self._plan, self._valid, self.runner.start) if reference else None
        if source:
            try:
                with self.runner.background:
                    self._require_agreement(self._against_framework(source), source)
            except ReferenceFailed as error:
                source, advice = None, f"the source framework could not run the model ({error})."
                if recorded:
                    self._job.warn("framework_failed", f"only the recording was compared, because {advice}")
                advice += " Pass --expect IO.npz instead."
        if recorded:
            self._require_agreement(self._check(recorded, None), None)
        advice = advice[:1].upper() + advice[1:]
        if required and not (source or recorded):
            raise UnavailableError("no_reference", f"--verify require has nothing to compare with. {advice}")
        for feed in () if source else self.runner.run_alone(self._plan, self._real, self._valid):
            self.result.runs += 1
            if not recorded:
                self._comparison.note_sizes(feed)
        if case := self._cheapest or recorded:
            # The optimiser can hide a fault, such as a live Dropout, that other runtimes would show.
            self.runner.load(optimise=False, expose=source.logits if source else ())
            self._require_agreement(self._check(case, source, again=True), source)
            self._note_coverage(required)
        else:
            self._job.warn("not_verified", f"the model ran, but its results were not verified. {advice}")

    def _recorded_case(self, recording: Recording, path: Path) -> Case:
        want = by_name(recording.outputs, self._outputs)
        if not want:
            advice = f"Add arrays named {listing(f'out/{name}' for name in self._outputs)}."
            raise UsageError("data_does_not_fit", "records none of the model's outputs.", advice=advice, file=path)
        self.result.reference, self.result.name = "recorded", path.name
        self.result.tolerance = self._comparison.tolerance
        self._real.pop(os.fspath(path), None)
        if not any(np.isfinite(array).any() and np.any(array) for array in want.values()):
            self._job.warn("weak_reference", "the recorded outputs are all zero or NaN, so agreeing proves little.")
        return Case(feed_from(recording.inputs, self._plan.specs, path, self._hints.states), want, [path.name])

    def _require_agreement(self, runs: Iterable[Run], source: Source | None) -> None:
        """Raise the error that best explains the first run that fails."""
        if run := self._comparison.first_failure(runs):
            raise (source and not run.is_repeat and self._axis_at_fault(run, source)) or self._mismatch(run, source)

    def _against_framework(self, source: Source) -> Iterator[Run]:
        """Raises `ReferenceFailed` if the source accepts no input at all."""
        trials = self._plan.trials()
        yield from self._check(self._first_case(source, next(trials)), source)
        yield from self._try_the_rest(source, trials)
        if self._hints.states:
            yield from self._try_several_calls(source)
        for name, feed in self._real.items():
            try:
                yield from self._check(Case(feed, source.ask(feed), [Path(name).name]), source)
            except ReferenceFailed as error:
                message = f"the source model itself fails on this input ({error}). Pass data that it takes."
                raise UsageError("data_does_not_fit", message, file=name) from None
        if len(self._fingerprints) > 1 and all(_alike(self._fingerprints[0], other) for other in self._fingerprints):
            message = "the source model gave the same outputs for different inputs, so agreeing with it proves little."
            self._job.warn("weak_reference", f"{message} Pass realistic inputs with --data or --image.")

    def _try_several_calls(self, source: Source) -> Iterator[Run]:
        """Start from zeros, and give each side the state that it made itself at the call before."""
        states, trial = self._hints.states, Trial(self._plan.sizes, ["normal", "unit"])
        ours = theirs = None
        for number in range(1, _CALLS + 1):
            made_up = source.case(trial).feed
            feed = with_zeros({name: a for name, a in made_up.items() if name not in states}, self._plan.specs)
            case = Case(feed | (ours or {}), source.ask(feed | (theirs or {})), [f"call {number} of a stream"])
            yield from self._check(case, source)
            results = self.runner.run(case.feed), case.want
            ours, theirs = ({name: np.array(found[output]) for name, output in states.items()} for found in results)

    def _first_case(self, source: Source, trial: Trial) -> Case:
        try:
            case = source.case(trial)
        except ReferenceFailed as error:
            for feed in self._valid[:1]:
                if (axis := next(iter(self._plan.changed_axes(feed)), None)) and source.answer(feed):
                    raise axis_fails(axis, trial.sizes[axis], f"the source model itself fails ({error})") from None
            raise
        self.result.framework, self.result.tolerance = source.reference.name, self._comparison.tolerance
        if self.result.reference == "none":
            self.result.reference, self.result.name = "framework", source.reference.name
        return case

    def _try_the_rest(self, source: Source, trials: Iterable[Trial]) -> Iterator[Run]:
        """The source may refuse a size, but it must take one other size of each dynamic axis."""
        refusals: dict[str, MismatchError] = {}
        accepted, was_refused = set(), False
        for trial in trials:
            if trial.is_spare and not was_refused:
                continue
            try:
                yield from self._check(source.case(trial), source)
            except ReferenceFailed as error:
                was_refused = True
                if axis := trial.axis:
                    refusals.setdefault(
                        axis, axis_fails(axis, trial.sizes[axis], f"the source model itself fails ({error})")
                    )
                continue
            except MemoryError:
                if trial.axis is None:
                    raise
                message = f"{trial.axis} {trial.sizes[trial.axis]} was not verified, because it ran out of memory."
                self._job.warn("size_not_tried", message, where=trial.axis)
            accepted.add(trial.axis)
            was_refused = False
        for axis in refusals:
            if axis not in accepted:
                raise refusals[axis]

    def _check(self, case: Case, source: Source | None, *, again: bool = False) -> Iterator[Run]:
        """Yield the run of one case. If it passes, note what it showed."""
        yield (run := self._run(case, source, again=again))
        self._decided |= {name for name in run.verdict.compared if np.any(case.want[name])}
        self._undecided |= {fault.name: fault for fault in run.verdict.undecided}
        if source and not again:
            if self._cheapest is None or (run.verdict.compared and _size(case) < _size(self._cheapest)):
                self._cheapest = case
            self._fingerprints.append(
                np.concatenate([np.asarray(a).flat[:16].astype(float) for a in case.want.values()])
            )

    def _run(self, case: Case, source: Source | None, *, again: bool = False) -> Run:
        """The written model's side of a case."""
        started, case.running = case.running, None
        rerun = source.answer if source else None
        run = Run(
            case.feed, {}, {}, case.labels, trial=case.trial, rerun=rerun, is_recorded=not source, is_repeat=again
        )
        try:
            run.got = got = self.runner.run(case.feed, started)
        except OrtError as error:
            return replace(run, error=f"ONNX Runtime fails ({error})")
        run.want = {name: array for name, array in case.want.items() if name in got}
        for name, array in run.want.items():  # where the source gives NaN for a made-up input, any result will do
            if case.trial and has_nan(array) and np.shape(got[name]) == array.shape:
                got[name] = np.where(np.isnan(array), array, got[name])
        return run

    def _failure(self, case: Case, source: Source) -> Difference | None:
        return self._comparison.judge(self._run(case, source)).failure

    def _mismatch(self, run: Run, source: Source | None) -> OnnxportError:
        if run.error:
            return does_not_run(run.error)
        layer = source and source.reference.locate(self._file.path, run.feed, self._comparison.tolerance)
        is_usual = not source or (run.trial and run.trial.kinds[0] == "normal")
        other = source.reference.name if source else self.result.name
        cause = f"the result differs from {other}{'' if is_usual else ' on ' + ' and '.join(run.labels)}"
        cause += f": {self._comparison.cause(run.failure)}." + (f" It first diverges at {layer}." if layer else "")
        if self.result.framework and not source:
            cause += f" It agrees with {self.result.framework} on other inputs, so check the recording too."
        advice = "Use --keep-failed to examine the file, or --tolerance if this error is acceptable."
        return MismatchError("mismatch", cause, advice=advice, where=layer or run.failure.name)

    def _axis_at_fault(self, run: Run, source: Source) -> MismatchError | None:
        """An axis is blamed only if the same values pass at the example sizes, and that axis alone brings a failure."""
        changed, usual = self._plan.changed_axes(run.feed), shapes_at(self._plan.specs, self._plan.sizes)
        if not changed or not all(array.size for array in run.feed.values()):
            return None
        for feed in (resized(run.feed, usual, window) for window in range(2)):
            if (want := source.answer(feed)) and self._failure(Case(feed, want, []), source):
                return None
        for axis, size in changed.items():
            with suppress(ReferenceFailed):
                alone = Trial(self._plan.sizes | {axis: size}, ["normal", "unit"], axis)
                if failure := run.failure if run.trial else self._failure(source.case(alone), source):
                    return axis_fails(axis, size, self._comparison.cause(failure))
        return None

    def _note_coverage(self, required: bool) -> None:
        if fault := next((fault for name, fault in self._undecided.items() if name not in self._decided), None):
            how = self._comparison.cause(fault)
            cause = f"the result differs from {self.result.framework} on every telling input: {how}."
            advice = "Ties or rounding could explain that, so pass real inputs with --data or --image."
            raise MismatchError("mismatch", cause, advice=advice, where=fault.name)
        missing = [name for name in self._outputs if name not in self.result.outputs]
        if not missing:
            return
        advice = f"Record {listing(f'out/{name}' for name in missing)} in {self.result.name}, with some values."
        if self.result.framework:
            advice = "The source gave none that are finite and stable: pass real inputs with --data or --image."
        if not self.result.outputs:
            self.result.reference, self.result.max_error = "none", None
        cause = f"no values of {listing(missing)} were compared."
        if required:
            raise UnavailableError("output_not_verified", f"--verify require fails, because {cause}", advice=advice)
        self._job.warn("output_not_verified", f"{cause} {advice}")


def _size(case: Case) -> int:
    return sum(array.size for array in case.feed.values())


def _alike(one: Array, other: Array) -> bool:
    return one.shape == other.shape and bool(np.allclose(one, other, rtol=1e-4, atol=0, equal_nan=True))
