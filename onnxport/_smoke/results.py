"""What became of each model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from onnxport._answers.accuracy import show_accuracy
from onnxport._base.problems import Problem, Report, Status
from onnxport._verify.comparison import Verification
from onnxport._verify.criteria import show_agreement, show_growth

Outcome = Literal["passed", "failed", "xfailed", "skipped"]
Evidence = Literal["verified", "unchanged", "unverified"]
"""A model is `unchanged` if it agrees only with a recording that was made from an ONNX file."""
WORDS: dict[str, str] = {
    "verified": "verified",
    "unchanged": "unchanged",
    "unverified": "not verified",
    "failed": "failed",
    "xfailed": "failed as expected",
    "skipped": "not finished",
}
WAITING = "Waiting"
"""The stage of a model that has not started."""


@dataclass(kw_only=True)
class ModelReport(Report):
    """`status` is the model's result, and `outcome` is the verdict once `xfail` is taken into account."""

    name: str
    source: str | None = None
    outcome: Outcome = "skipped"
    evidence: Evidence | None = None
    """For a model that passed."""
    xfail: str | None = None
    """Why the model is expected to fail."""
    seconds: float = 0.0
    peak_memory_bytes: int = 0
    """The most resident memory that a sample saw in the model's processes together."""
    exports: list[dict[str, Any]] = field(default_factory=list)
    """For each opset, the document of `export --json`, with `runtimes` as `compare --json` gives it.

    A model that is optimised also has `optimize`, the document of `optimize --json`.
    """
    _stage: str | None = None

    def fail(self, code: str, message: str, status: Status = "invalid") -> None:
        self.status = status
        self.problems.append(Problem(code, message))


@dataclass(kw_only=True)
class SmokeReport(Report):
    models: list[ModelReport] = field(default_factory=list)
    """The selected models, in the manifest's order."""
    seconds: float = 0.0


def stage_of(model: ModelReport) -> str | None:
    """What the model is doing, until it has ended."""
    return model._stage


def evidence_of(model: ModelReport) -> Evidence:
    found = [Verification(**export["verification"]) for export in model.exports]
    if any(verification.verdict != "agrees" for verification in found):
        return "unverified"
    return "unchanged" if any(verification.shows_only_no_change for verification in found) else "verified"


def tally(report: SmokeReport) -> str:
    counts = Counter[str](model.evidence or model.outcome for model in report.models)
    return ", ".join(f"{counts[key]} {word}" for key, word in WORDS.items() if counts[key]) or "no models"


def describe(problem: Problem) -> list[str]:
    place = f"{problem.op} at {problem.where}" if problem.op and problem.where else problem.op
    first, *rest = problem.lines()
    return [": ".join(filter(None, (problem.file, place, first))), *rest]


def verdict(model: ModelReport) -> str:
    """One line on why the model passed or failed."""
    if model.outcome == "xfailed":
        return str(model.xfail)
    if model.problems:
        operators = dict.fromkeys(problem.op for problem in model.problems if problem.op)
        if model.status == "unsupported" and operators:
            return f"cannot export {', '.join(operators)}"
        return describe(model.problems[0])[0]
    opsets = ", ".join(str(export["opset"]) for export in model.exports)
    compared = (
        "not verified" if model.evidence == "unverified" else f"error {error_of(model)} against {reference_of(model)}"
    )
    return "; ".join([f"opset {opsets}", compared, *remarks(model)])


def reference_of(model: ModelReport) -> str:
    return "".join(Verification(**export["verification"]).against for export in model.exports[:1])


def error_of(model: ModelReport) -> str:
    errors = [error for export in model.exports if (error := export["verification"]["max_error"]) is not None]
    return f"{max(errors):.1e}" if errors else ""


def _lowered_figures(reports: list[dict[str, Any]]) -> Iterator[str]:
    """The worst of each figure."""
    if answering := [found for found in reports if found["agreement"] is not None]:
        worst = min(answering, key=lambda found: found["agreement"])
        answers = f"{worst['decisive_answers']:,} decisive {worst['answer_kind']}"
        yield f"{show_agreement(worst['agreement'])} of {answers} kept"
    if ratios := [found["perplexity"]["ratio"] for found in reports if found["perplexity"]]:
        yield f"perplexity {show_growth(max(ratios))} times"
    yield f"similarity {math.floor(min(found['similarity'] for found in reports) * 1e4) / 1e4:.4f}"


def remarks(model: ModelReport) -> list[str]:
    """What else was measured on a model that passed."""
    parts = []
    if lowered := [found for export in model.exports if (found := export.get("optimize")) and found["precision"]]:
        parts.append(f"{lowered[0]['precision']} with {', '.join(_lowered_figures(lowered))}")
    if accuracies := [found for export in model.exports if (found := export.get("accuracy"))]:
        worst = min(accuracies, key=lambda found: found["result"])
        parts.append(f"accuracy {show_accuracy(worst['original'], worst['result'], worst['samples'])}")
    if runtimes := dict.fromkeys(runtime["name"] for export in model.exports for runtime in export["runtimes"]):
        parts.append(f"agrees in {', '.join(runtimes)}")
    return parts + [f"recorded in {export['recording']}" for export in model.exports if export.get("recording")]
