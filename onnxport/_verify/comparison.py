"""The loop that compares a candidate's results with a reference's, and records what it covered.

`export`, `compare`, `optimize`, `bench`, `check` and `smoke` differ only in where the runs come from.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from onnxport._base.problems import MismatchError, Problem, UsageError, listing
from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._formats.recording import ONNX_FILE
from onnxport._inputs.roles import Role
from onnxport._inputs.sizes import sizes_in
from onnxport._verify.evidence import Evidence
from onnxport._verify.judge import Judge
from onnxport._verify.measure import Difference, LayerError, flattened
from onnxport._verify.runs import LeftOut, Reason, Run, Verdict

_WARNINGS: dict[Reason, tuple[str, str]] = {
    "tie": ("tied_output", "they depend on a tie, which the least change breaks the other way"),
    "boundary": ("rounded_output", "they lie on a rounding boundary, where the least change moves them"),
    "noise": ("noisy_output", "a few rounding steps in its input move the reference as far"),
    "amplified": ("noisy_output", "the model amplifies rounding, and each of its layers agrees with the reference's"),
    "saturated": ("saturated_output", "they are nearly 0, and off only by the 1e-7 of ONNX Runtime's sigmoid"),
    "printed": ("recording_rounded", "they were recorded to {}, and agree at that precision"),
}


@dataclass
class Verification:
    """What a model was compared with, and how close it came."""

    verdict: Literal["agrees", "differs", "unproven"] = "unproven"
    """It agrees only if every output was compared on values that vary with the input."""
    reference: Literal["framework", "recorded", "model", "none"] = "none"
    """With a recording it is `recorded`, even if the framework was compared too. `compare` may have a `model`."""
    max_error: float | None = None
    """The largest error as a share of the reference's largest value, without extreme inputs and values left out."""
    name: str | None = None
    """The framework and its version, or the recording's file name."""
    origin: str | None = None
    """Where a recording says that it came from, like "recorded from Caffe 1.0.0"."""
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
    """The outputs that agree."""
    values: int = 0
    """How many values were compared."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many of those were excused, by the code of the warning that says why."""
    set_aside: int = 0
    """How many made-up inputs proved nothing about some output, because they are unstable or extreme."""
    limits: dict[str, int] = field(default_factory=dict)
    """For a dynamic axis, the size from which the source may compute something else, so that the model fails."""
    layers: list[LayerError] = field(default_factory=list)
    """On the input that differs or else, if a page is written, on the first one."""

    @property
    def against(self) -> str:
        """The references, in words."""
        recording = f"{self.name} ({self.origin})" if self.origin else self.name
        return " and ".join(dict.fromkeys(filter(None, (recording, self.framework))))

    @property
    def shows_only_no_change(self) -> bool:
        """Whether it agrees with nothing but a recording of an ONNX file, which may have been wrong too."""
        return self.verdict == "agrees" and not self.framework and str(self.origin).endswith(ONNX_FILE)


class Comparison:
    """Compares runs of these files. The reasons for leaving values out are added to `warnings`.

    With `every_output`, one that no run has is unproven.
    """

    def __init__(
        self,
        files: Sequence[OnnxFile],
        tolerance: float | None,
        warnings: list[Problem],
        *,
        roles: Mapping[str, Role] | None = None,
        every_output: bool = False,
    ) -> None:
        self._first, self._warnings = files[0].path.name, warnings
        self._judges = {file.path.name: Judge(file, tolerance, roles) for file in files}
        self._inputs = {file.path.name: input_specs(file.model) for file in files}
        self._names = list(dict.fromkeys(info.name for file in files for info in file.model.graph.output))
        self._asked, self._evidence = set(self._names if every_output else ()), Evidence()
        self._left_out: dict[tuple[str, Reason], LeftOut] = {}
        self.tolerance = max(judge.tolerance for judge in self._judges.values())
        self.result = Verification()
        self.outputs = self._judges[self._first].outputs
        """Those of the first file."""

    @property
    def unproven(self) -> list[str]:
        return [name for name in self._names if name in self._asked and not self._evidence.proves(name)]

    def first_failure(self, runs: Iterable[Run]) -> Run | None:
        """Compare each run and add it to `result`, until one fails. Later runs are then not asked for."""
        result = self.result
        for run in runs:
            run.verdict = verdict = self.judge(run)
            result.runs += not run.is_repeat
            counts = verdict.failure or run.origin != "extreme"
            result.max_error = max(result.max_error or 0.0, verdict.error if counts else 0.0)
            if verdict.failure:
                result.verdict, result.layers = "differs", list(verdict.layers)
                return run
            self._add(run)
            del run  # its arrays may be large, and the next run's are about to be made
        return None

    def judge(self, run: Run) -> Verdict:
        """The verdict on one run, which leaves `result` as it is."""
        return self._judges[run.graph or self._first](run)

    def _add(self, run: Run) -> None:
        result, verdict, outputs = self.result, run.verdict, self._judges[run.graph or self._first].outputs
        want = flattened(run.want)
        self._asked.update(run.want)
        for name, step in verdict.agreed.items():
            self._evidence.add(run.feed, name, want[name], outputs[name], is_own=run.origin == "own", step=step)
        if not run.is_repeat:
            result.values += sum(want[name].size for name in verdict.agreed)
            result.set_aside += bool(verdict.unstable)
        for item in verdict.left_out:
            if not (run.is_repeat and (item.name, item.reason) in self._left_out):
                self._note(item)
        if verdict.agreed:
            result.inputs = list(dict.fromkeys([*result.inputs, *run.labels]))
            self.note_sizes(run.feed, run.graph)
        result.outputs = [name for name in self._names if self._evidence.proves(name)]
        if result.verdict != "differs":
            result.verdict = "unproven" if self.unproven else "agrees"

    def _note(self, item: LeftOut) -> None:
        """Each output has one warning for each reason, with the total of all runs."""
        code = _WARNINGS[item.reason][0]
        self.result.left_out[code] = self.result.left_out.get(code, 0) + item.count
        if earlier := self._left_out.get((item.name, item.reason)):
            self._warnings.remove(_warning(earlier))
            item = replace(item, count=item.count + earlier.count, error=max(item.error, earlier.error))
        self._left_out[item.name, item.reason] = item
        self._warnings.append(_warning(item))

    def cause(self, failure: Difference) -> str:
        """What is wrong, as a clause for a message."""
        return failure.description + (f" (tolerance {self.tolerance:g})" if math.isfinite(failure.error) else "")

    def note_sizes(self, feed: Arrays, graph: str | None = None) -> None:
        specs = self._inputs[graph or self._first][::-1]  # the first input with an axis decides, and not an empty cache
        for axis, size in sizes_in(feed, [spec for spec in specs if spec.name in feed]).items():
            self.result.sizes[axis] = sorted({*self.result.sizes.get(axis, ()), size})

    def doubt(self) -> str:
        """Why the outputs that are unproven are so, as a clause for a message."""
        how = "constant, saturated, empty or NaN" + " or changed with the least rounding" * bool(self.result.set_aside)
        return f"the reference's values of {listing(self.unproven)} were {how} on every input, so they prove nothing"

    def require_proof(self, *, of_each: bool = True) -> None:
        """Without `of_each`, a constant output may stand beside one that varies, as a decoder's first cache does."""
        is_enough = not of_each and self.result.outputs and all(map(self._evidence.has_values, self.unproven))
        if self.unproven and not is_enough:
            raise unproven_error(self.doubt())


@contextmanager
def differing(result: Verification) -> Iterator[None]:
    """A mismatch in the block is the verdict too."""
    try:
        yield
    except MismatchError:
        result.verdict = "differs"
        raise


def unproven_error(doubt: str) -> UsageError:
    advice = "Pass real inputs, on which the results vary, with --data or --image."
    return UsageError("unproven", f"not verified: {doubt}.", advice=advice)


def _warning(item: LeftOut) -> Problem:
    code, reason = _WARNINGS[item.reason]
    has_size = math.isfinite(item.error) and item.reason != "saturated"  # whose largest value may itself be nearly 0
    size = f", by up to {item.error:.1e} of the largest value," * has_size
    message = f"{item.name!r} differs in {item.count:,} of its values{size} and those were left out"
    return Problem(code, f"{message}: {reason.format(item.precision)}.", where=item.name, count=item.count)
