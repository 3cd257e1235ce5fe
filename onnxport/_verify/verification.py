"""Running a written model against the source framework and the user's recording, and saying what was covered."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from onnxport._base.job import Job
from onnxport._base.problems import (
    MismatchError,
    OnnxportError,
    UnavailableError,
    UsageError,
    listing,
)
from onnxport._base.specs import Array, Arrays, example_sizes
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs, output_specs
from onnxport._formats.recording import Recording, by_name, feed_from, with_zeros
from onnxport._inputs.data import real_feeds, sizes_in
from onnxport._inputs.trials import Plan, Trial
from onnxport._inputs.values import resized
from onnxport._runtime.ort import OrtError
from onnxport._verify.cases import Case, Source, has_nan
from onnxport._verify.hints import Hints
from onnxport._verify.judge import Judge, Verdict
from onnxport._verify.measure import Difference
from onnxport._verify.reference import ReferenceFailed
from onnxport._verify.running import Runner, axis_fails, does_not_run

_CALLS = 3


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
        self._judge = Judge(file, tolerance, images=images, rounded=hints.rounded)
        self.runner = Runner(file.path)
        self._cheapest: Case | None = None
        """The smallest case that the framework answered. It is run again with the optimiser off."""
        self._undecided: dict[str, Difference] = {}
        self._decided: set[str] = set()
        """The outputs that agreed on some input, in more than zeros."""
        self._fingerprints: list[Array] = []
        self.result = Verification(limits=dict(metadata.limits))

    def verify(self, recording: tuple[Recording, Path] | None, *, required: bool) -> None:
        self.runner.load()  # while the framework starts in the background
        recorded = self._recorded_case(*recording) if recording else None
        reference, advice = self._hints.reference, self._hints.reference_hint
        graph = self._file.model.graph
        source = Source(reference, graph, self._plan, self._valid, self.runner.start) if reference else None
        if source:
            try:
                with self.runner.background:
                    self._against_framework(source)
            except ReferenceFailed as error:
                source, advice = None, f"the source framework could not run the model ({error})."
                if recorded:
                    self._job.warn("framework_failed", f"only the recording was compared, because {advice}")
                advice += " Pass --expect IO.npz instead."
        if recorded:
            self._check(recorded, None)
        advice = advice[:1].upper() + advice[1:]
        if required and not (source or recorded):
            raise UnavailableError("no_reference", f"--verify require has nothing to compare with. {advice}")
        for feed in () if source else self.runner.run_alone(self._plan, self._real, self._valid):
            self.result.runs += 1
            if not recorded:
                self._note_sizes(feed)
        if case := self._cheapest or recorded:
            # The optimiser can hide a fault, such as a live Dropout, that other runtimes would show.
            self.runner.load(optimise=False, expose=source.logits if source else ())
            self._check(case, source, again=True)
            self._note_coverage(required)
        else:
            self._job.warn("not_verified", f"the model ran, but its results were not verified. {advice}")

    def _recorded_case(self, recording: Recording, path: Path) -> Case:
        want = by_name(recording.outputs, self._outputs)
        if not want:
            advice = f"Add arrays named {listing(f'out/{name}' for name in self._outputs)}."
            raise UsageError("data_does_not_fit", "records none of the model's outputs.", advice=advice, file=path)
        self.result.reference, self.result.name, self.result.tolerance = "recorded", path.name, self._judge.tolerance
        self._real.pop(os.fspath(path), None)
        if not any(np.isfinite(array).any() and np.any(array) for array in want.values()):
            self._job.warn("weak_reference", "the recorded outputs are all zero or NaN, so agreeing proves little.")
        return Case(feed_from(recording.inputs, self._plan.specs, path, self._hints.states), want, [path.name])

    def _against_framework(self, source: Source) -> None:
        """Raises `ReferenceFailed` if the source accepts no input at all."""
        trials = self._plan.trials()
        self._check(self._first_case(source, next(trials)), source)
        self._try_the_rest(source, trials)
        if self._hints.states:
            self._try_several_calls(source)
        for name, feed in self._real.items():
            try:
                self._check(Case(feed, source.ask(feed), [Path(name).name]), source)
            except ReferenceFailed as error:
                message = f"the source model itself fails on this input ({error}). Pass data that it takes."
                raise UsageError("data_does_not_fit", message, file=name) from None
        if len(self._fingerprints) > 1 and all(_alike(self._fingerprints[0], other) for other in self._fingerprints):
            message = "the source model gave the same outputs for different inputs, so agreeing with it proves little."
            self._job.warn("weak_reference", f"{message} Pass realistic inputs with --data or --image.")

    def _try_several_calls(self, source: Source) -> None:
        """Start from zeros, and give each side the state that it made itself at the call before."""
        states, trial = self._hints.states, Trial(self._plan.sizes, ["normal", "unit"])
        ours = theirs = None
        for number in range(1, _CALLS + 1):
            made_up = source.case(trial).feed
            feed = with_zeros({name: a for name, a in made_up.items() if name not in states}, self._plan.specs)
            case = Case(feed | (ours or {}), source.ask(feed | (theirs or {})), [f"call {number} of a stream"])
            self._check(case, source)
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
        self.result.framework, self.result.tolerance = source.reference.name, self._judge.tolerance
        if self.result.reference == "none":
            self.result.reference, self.result.name = "framework", source.reference.name
        return case

    def _try_the_rest(self, source: Source, trials: Iterable[Trial]) -> None:
        """The source may refuse a size, but it must take one other size of each dynamic axis."""
        refusals: dict[str, MismatchError] = {}
        accepted, was_refused = set(), False
        for trial in trials:
            if trial.is_spare and not was_refused:
                continue
            try:
                self._check(source.case(trial), source)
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

    def _check(self, case: Case, source: Source | None, *, again: bool = False) -> None:
        """Compare one case and note what it covered, or raise the error that explains its failure best."""
        verdict, result = self._compare(case, source), self.result
        result.runs += not again
        result.max_error = max(result.max_error or 0.0, verdict.error)
        if verdict.failure:
            raise (source and not again and self._axis_at_fault(case, source, verdict)) or self._mismatch(
                case, source, verdict.failure
            )
        self._decided |= {name for name in verdict.compared if np.any(case.want[name])}
        self._undecided |= {fault.name: fault for fault in verdict.undecided}
        for note in verdict.notes:
            self._job.warn(note.code, note.message, where=note.where)
        result.outputs = [name for name in self._outputs if name in verdict.compared or name in result.outputs]
        if verdict.compared:
            result.inputs = list(dict.fromkeys([*result.inputs, *case.labels]))
            self._note_sizes(case.feed)
        if source and not again:
            if self._cheapest is None or (verdict.compared and case.size < self._cheapest.size):
                self._cheapest = case
            self._fingerprints.append(
                np.concatenate([np.asarray(a).flat[:16].astype(float) for a in case.want.values()])
            )

    def _compare(self, case: Case, source: Source | None) -> Verdict:
        """A run that fails is a failure with no output's name."""
        started, case.running = case.running, None
        try:
            got = self.runner.run(case.feed, started)
        except OrtError as error:
            return Verdict(failure=Difference("", math.inf, f"ONNX Runtime fails ({error})"))
        want = {name: array for name, array in case.want.items() if name in got}
        for name, array in want.items():  # where the source gives NaN for a made-up input, any result will do
            if case.trial and has_nan(array) and np.shape(got[name]) == array.shape:
                got[name] = np.where(np.isnan(array), array, got[name])
        rerun = source.answer if source else None
        return self._judge(case.feed, got, want, recorded=not source, rerun=rerun, is_made_up=bool(case.trial))

    def _cause(self, failure: Difference) -> str:
        return failure.description + (f" (tolerance {self._judge.tolerance:g})" if failure.name else "")

    def _mismatch(self, case: Case, source: Source | None, failure: Difference) -> OnnxportError:
        if not failure.name:
            return does_not_run(failure.description)
        layer = source and source.reference.locate(self._file.path, case.feed, self._judge.tolerance)
        is_usual = not source or (case.trial and case.trial.kinds[0] == "normal")
        other = source.reference.name if source else self.result.name
        cause = f"the result differs from {other}{'' if is_usual else ' on ' + ' and '.join(case.labels)}"
        cause += f": {self._cause(failure)}." + (f" It first diverges at {layer}." if layer else "")
        if self.result.framework and not source:
            cause += f" It agrees with {self.result.framework} on other inputs, so check the recording too."
        advice = "Use --keep-failed to examine the file, or --tolerance if this error is acceptable."
        return MismatchError("mismatch", cause, advice=advice, where=layer or failure.name)

    def _axis_at_fault(self, case: Case, source: Source, verdict: Verdict) -> MismatchError | None:
        """An axis is blamed only if the same values pass at the example sizes, and that axis alone brings a failure."""
        changed, usual = self._plan.changed_axes(case.feed), self._plan.shapes(Trial(self._plan.sizes, []))
        if not changed or not all(array.size for array in case.feed.values()):
            return None
        for feed in (resized(case.feed, usual, window) for window in range(2)):
            if (want := source.answer(feed)) and self._compare(Case(feed, want, []), source).failure:
                return None
        for axis, size in changed.items():
            with suppress(ReferenceFailed):
                alone = Trial(self._plan.sizes | {axis: size}, ["normal", "unit"], axis)
                if failure := (verdict if case.trial else self._compare(source.case(alone), source)).failure:
                    return axis_fails(axis, size, self._cause(failure))
        return None

    def _note_sizes(self, feed: Arrays) -> None:
        for axis, size in sizes_in(feed, self._plan.specs).items():
            self.result.sizes[axis] = sorted({*self.result.sizes.get(axis, ()), size})

    def _note_coverage(self, required: bool) -> None:
        if fault := next((fault for name, fault in self._undecided.items() if name not in self._decided), None):
            cause = f"the result differs from {self.result.framework} on every telling input: {self._cause(fault)}."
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


def _alike(one: Array, other: Array) -> bool:
    return one.shape == other.shape and bool(np.allclose(one, other, rtol=1e-4, atol=0, equal_nan=True))
