"""Measuring a result against the original on every sample, a batch at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from onnxport._answers.accuracy import Scoring
from onnxport._base.problems import UsageError
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile
from onnxport._inputs.dataset import Batch
from onnxport._inputs.samples import Samples
from onnxport._optimize.original import Original
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._runtime.ort import Session
from onnxport._verify.similarity import Similarity, Tally, similarity_of

_MOST_MISSES = 32


@dataclass
class Measurement:
    similarity: Similarity | None = None
    """None without finite values, as verification has reported."""
    misses: list[tuple[Batch, Mapping[str, Any]]] = field(default_factory=list)
    """The batches that are least similar, if they fall short, each with the original's results."""


def measure(
    file: OnnxFile,
    original: Original,
    samples: Samples,
    wanted: Sequence[Mapping[str, Any]],
    request: Request,
    report: OptimizeReport,
) -> Measurement:
    """The figures also go into the report."""
    labels, session, dataset = read_metadata(file.model).labels, Session(file.path), samples.dataset
    scoring = Scoring(dataset, labels, original.labels) if dataset and dataset.truth else None
    tally, found = Tally(labels), Measurement()
    misses: list[tuple[float, Batch, Mapping[str, Any]]] = []
    for batch, want in original.on_every_sample(samples, wanted, request.progress, "Measuring"):
        got = session.run(batch.feed)
        tally.add(got, want, batch.rows)
        if scoring:
            scoring.add(batch, got, original.on_own_photo(batch) or want)
        with suppress(UsageError):
            own = similarity_of([got], [want], [batch.rows]) if request.precision else None
            if own and not own.meets(request.min_similarity):
                misses = sorted([*misses, (own.similarity, batch, want)], key=lambda miss: miss[0])[:_MOST_MISSES]
    found.misses = [(batch, want) for _, batch, want in misses]
    with suppress(UsageError):
        found.similarity = whole = tally.result()
        report.similarity, report.max_error = whole.similarity, whole.max_error
        report.top_class_agreement = whole.top_class_agreement
    report.accuracy = scoring.accuracy() if scoring else None
    return found
