"""Judging a result by its answers: on the samples that are held in memory, or on all of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from onnxport._answers.accuracy import Scoring
from onnxport._answers.changes import changed_photos
from onnxport._base.problems import InvalidError, UsageError
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile
from onnxport._inputs.dataset import Batch
from onnxport._inputs.samples import Samples
from onnxport._optimize.original import Original
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._runtime.half import real_half_session
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify.purpose import Purpose
from onnxport._verify.similarity import Similarity, Tally

Results = Mapping[str, Any]
_MOST_MISSES = 32


def judging_session(file: OnnxFile, precision: str | None) -> Session:
    """Raises `OrtError`."""
    return (real_half_session(file) if precision == "fp16" else None) or Session(file.path)


def similarity_on(session: Session, runs: Iterable[tuple[Batch, Results]], purpose: Purpose) -> Similarity:
    """`runs` have the original's results. Raises `OrtError`."""
    tally = Tally(purpose)
    for batch, want in runs:
        tally.add(session.run(batch.feed), want, batch.rows, batch.feed)
    return tally.result()


@dataclass
class Judging:
    """On every sample, a batch at a time. `wanted` has the original's results on those that are held."""

    original: Original
    samples: Samples
    wanted: Sequence[Results]
    request: Request

    def measure(self, file: OnnxFile, report: OptimizeReport) -> Similarity | None:
        """The figures also go into the report. None without finite values, as verification has reported."""
        labels, dataset = read_metadata(file.model).labels, self.samples.dataset
        scoring = Scoring(dataset, labels, self.original.labels) if dataset and dataset.truth else None
        tally, report.changed = Tally(Purpose.of(file.model, labels)), []
        for batch, got, want in self._runs(file, "Measuring"):
            tally.add(got, want, batch.rows, batch.feed)
            report.changed += changed_photos(dataset, batch, got, want, labels)
            if scoring:
                scoring.add(batch, got, self.original.on_own_photo(batch) or want)
        report.accuracy = scoring.accuracy() if scoring else None
        with suppress(UsageError):
            self.request.criteria.describe(found := tally.result(), report)
            return found
        return None

    def misses(self, file: OnnxFile) -> list[Batch]:
        """The batches that fall shortest by themselves, of those that are not held."""
        purpose, held = (
            Purpose.of(file.model, read_metadata(file.model).labels),
            {x.indices for x in self.samples.batches},
        )
        misses: list[tuple[float, Batch]] = []
        for batch, got, want in self._runs(file, "Looking for the samples that it fails on"):
            with suppress(UsageError):
                own = self.request.criteria.shortfalls(Tally(purpose).add(got, want, batch.rows, batch.feed).result())
                misses += [(max(x.excess for x in own), batch)] if own and batch.indices not in held else []
            misses = sorted(misses, key=lambda miss: -miss[0])[:_MOST_MISSES]
        return [batch for _, batch in misses]

    def _runs(self, file: OnnxFile, stage: str) -> Iterator[tuple[Batch, Results, Results]]:
        session = judging_session(file, self.request.precision)
        for batch, want in self.original.on_every_sample(self.samples, self.wanted, self.request.progress, stage):
            try:
                yield batch, session.run(batch.feed), want
            except OrtError as error:
                raise InvalidError("does_not_run", f"ONNX Runtime cannot run the result: {error}.") from None
