"""`--record`: choosing, from the runs of a verification, a few that guard the model without its framework."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnxport._base.problems import Problem, UsageError, counted, listing
from onnxport._base.specs import Array, Arrays
from onnxport._formats.onnx_file import OnnxFile
from onnxport._formats.recording import RecordedRun
from onnxport._verify.cases import has_nan
from onnxport._verify.comparison import Comparison
from onnxport._verify.measure import gaps
from onnxport._verify.runs import Run

_MADE_UP_BYTES, _OWN_BYTES = 400_000, 4_000_000
"""Compressed. The first is below the 500 kB at which commit hooks call a file large."""
_SPARE_BYTES = 1 << 27
_MOST_RUNS = 64
_PERIOD = 4099
"""A prime, so that no row or channel repeats another, and few enough values for deflate to see them repeat."""


class Recorder:
    """Offer it each run that has agreed. `ask` gives both sides' results on another feed, or None.

    `has_many` says that the user's samples are a whole data set, of which a few will do.

    A recording cannot be nudged, so a run is kept only if it agrees with no excuse but those that are stored.
    """

    def __init__(
        self, file: OnnxFile, tolerance: float | None, ask: Callable[[Run, Arrays], Run | None], *, has_many: bool
    ) -> None:
        self._own_room = _MADE_UP_BYTES if has_many else _OWN_BYTES
        self._file, self._tolerance, self._ask = file, tolerance, ask
        self._judging = Comparison([file], tolerance, [])
        self._names = [info.name for info in file.model.graph.output]
        self._own, self._made_up, self._spares = list[Run](), list[Run](), list[Run]()
        self._own_bytes = self._made_up_bytes = self._spare_bytes = self._left_out = self._too_large = 0
        self._error = 0.0
        """The largest that a run has had against the bare results."""

    def offer(self, run: Run) -> None:
        if run.is_repeat or run.origin == "extreme":
            return
        if run.origin == "own":
            self._offer_own(run)
        elif not run.verdict.unstable and (bare := self._bare(run)):
            self._offer_made_up(run, bare)

    def _offer_own(self, run: Run) -> None:
        bare = self._bare(run) if self._own_bytes < self._own_room and len(self._own) < _MOST_RUNS else None
        if bare:
            self._own.append(bare)
            self._own_bytes += _stored_size(bare)
        else:
            self._left_out += 1

    def _offer_made_up(self, run: Run, bare: Run) -> None:
        """It needs room to spare in the tolerance, since another processor rounds differently."""
        if self._spare_bytes < _SPARE_BYTES and len(self._spares) < _MOST_RUNS:
            self._spares.append(bare)
            self._spare_bytes += sum(array.nbytes for array in _arrays(bare)) * 2
        if len(self._made_up) >= _MOST_RUNS or self._too_large >= 4:
            return
        feed, small = {name: _repeating(array) for name, array in run.feed.items()}, bare
        if any(feed[name] is not array for name, array in run.feed.items()):
            if not ((again := self._ask(run, feed)) and (found := self._bare(again))):
                return
            small = found
        is_exact = all(x.name in small.jumps and small.want[x.name].dtype.kind != "f" for x in small.verdict.left_out)
        if self._made_up and self._made_up_bytes + _stored_size(small) > _MADE_UP_BYTES:
            self._too_large += 1
        elif is_exact and small.verdict.error <= self._judging.tolerance / 2:
            self._made_up.append(small)
            self._made_up_bytes += _stored_size(small)

    def _bare(self, run: Run) -> Run | None:
        """The run as it would be replayed, if it passes like that."""
        got, want = ({name: np.array(side[name]) for name in self._names} for side in (run.got, run.want))
        excused = {x.name for x in run.verdict.left_out if x.name in want and got[x.name].shape == want[x.name].shape}
        jumps = {name: gap for name in sorted(excused) if np.isfinite(gap := float(gaps(got[name], want[name]).max()))}
        jumps = {name: gap * (2 if want[name].dtype.kind == "f" else 1) for name, gap in jumps.items()}
        bare = Run(run.feed, got, want, run.labels, jumps=jumps)
        bare.verdict = verdict = self._judging.judge(bare)
        if verdict.failure and np.isfinite(verdict.error):
            self._error = max(self._error, verdict.error)
        return None if verdict.failure or (run.origin != "own" and any(map(has_nan, want.values()))) else bare

    def runs(self, proven: Sequence[str], warnings: list[Problem]) -> list[RecordedRun]:
        """The user's own first. They are to prove the outputs that the verification has `proven`."""
        made_up = list(self._made_up)
        lacking = self._unproven(made_up, proven)
        for spare in self._spares:
            if not (self._own or made_up) or (lacking and self._unproven([*made_up, spare], proven) < lacking):
                made_up.append(spare)
                lacking = self._unproven(made_up, proven)
        if (lacking and self._error) or not (self._own or made_up):
            message = f"no recording would prove {listing(sorted(lacking or self._names))}, since only the framework"
            advice = f"Add --tolerance {self._error * 3:.0e}, or pass" if self._error else "Pass"
            advice += " real inputs with --data or --image."
            raise UsageError("cannot_record", f"{message} can tell its noise or ties from a fault.", advice=advice)
        if lacking:
            message = f"the recording alone does not prove {listing(sorted(lacking))}, which hardly varies in it."
            warnings.append(Problem("weak_reference", f"{message} Pass real inputs with --data or --image."))
        if self._left_out:
            message = f"the recording lacks {counted(self._left_out, 'run')} on your own inputs"
            reason = "to stay small, or because only the framework can tell their noise or ties from a fault"
            warnings.append(Problem("not_recorded", f"{message}, {reason}.", count=self._left_out))
        sides = ((run, is_made_up) for is_made_up, runs in enumerate((self._own, made_up)) for run in runs)
        return [RecordedRun(run.feed, dict(run.want), _label(run), bool(made), run.jumps) for run, made in sides]

    def _unproven(self, made_up: Sequence[Run], names: Sequence[str]) -> set[str]:
        comparison = Comparison([self._file], self._tolerance, [], every_output=True)
        failed = comparison.first_failure(replace(run) for run in (*self._own, *made_up))
        return set(names) if failed else set(names) & set(comparison.unproven)


def _label(run: Run) -> str:
    return " and ".join(run.labels) if len(run.labels) < 3 else "made-up values of several kinds"


def _arrays(run: Run) -> list[Array]:
    return [*run.feed.values(), *run.want.values()]


def _compressed_size(array: Array) -> int:
    return len(zlib.compress(array.tobytes()))


def _stored_size(run: Run) -> int:
    return sum(_compressed_size(array) + 300 for array in _arrays(run))


def _repeating(array: Array) -> Array:
    """A large random array does not compress, so each row becomes a stretch of its own values, over and over."""
    is_dense = array.dtype.kind == "f" or array.dtype == np.uint8
    if not is_dense or array.ndim < 2 or array[:1].size < 2 * _PERIOD or _compressed_size(array) < array.nbytes / 20:
        return array
    rows = array.reshape(len(array), -1)
    return np.stack([np.resize(row[:: len(row) // _PERIOD][:_PERIOD], array.shape[1:]) for row in rows])
