"""Answering on a photo for a model that does not say how to prepare one: only if every way gives the same answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from onnxport._answers.detections import Box
from onnxport._base.problems import Problem, UsageError, listing
from onnxport._base.specs import Array

if TYPE_CHECKING:
    from onnxport._answers.reading import RunReport

_LEAST_OVERLAP, _TOLERANCE = 0.8, 1e-4


def require_agreement(reports: Mapping[str, RunReport]) -> Problem:
    """`reports` has the answer under each set of options. Returns the note for the first, which is the one shown."""
    flags, shown = next(iter(reports.items()))
    if all(_agree(shown, other) for other in reports.values()):
        message = "the model does not say how to prepare a photo, but every usual way gives this answer."
        return Problem("preprocessing_assumed", f"{message} The scores are those of {flags}.")
    width = max(map(len, reports))
    raise UsageError(
        "missing_preprocessing",
        "the model does not say how to prepare a photo, and its answer depends on that.",
        advice="Add the way that it was trained with, or give your own --scale, --mean and --std:",
        details=[f"{flags:{width}}  {_answer(report)}" for flags, report in reports.items()],
        file=shown.model,
    )


def _agree(first: RunReport, second: RunReport) -> bool:
    if first.detections is not None and second.detections is not None:
        return len(first.detections) == len(second.detections) and all(
            any(a.index == b.index and _overlap(a.box, b.box) >= _LEAST_OVERLAP for b in second.detections)
            for a in first.detections
        )
    if first.top and second.top:
        return first.top[0].index == second.top[0].index
    return all(_are_close(array, second.arrays[name]) for name, array in first.arrays.items())


def _are_close(one: Array, other: Array) -> bool:
    slack = _TOLERANCE * np.abs(one[np.isfinite(one)].astype(float)).max(initial=0)
    return one.shape == other.shape and np.allclose(one, other, rtol=0, atol=slack, equal_nan=True)


def _overlap(a: Box, b: Box) -> float:
    """The area that two boxes share, as a part of the area that they cover."""
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    covered = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / covered if covered > 0 else float(np.allclose(a, b))


def _answer(report: RunReport) -> str:
    if report.detections is not None:
        found = (f"{x} ({x.score:.0%}) at {[round(edge) for edge in x.box]}" for x in report.detections)
        return listing(found, 3) or "nothing is detected"
    if report.top:
        return f"{report.top[0]} ({report.top[0].probability:.0%})"
    figures = (f"{x.name} from {x.min:.4g} to {x.max:.4g}" for x in report.outputs if x.mean is not None)
    return listing(figures, 2) or "no finite values"
