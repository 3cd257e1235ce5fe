"""What became of each model."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from onnxport._base.problems import Problem, Report, Status

Outcome = Literal["passed", "failed", "xfailed", "skipped"]
WAITING = "Waiting"
"""The stage of a model that has not started."""


@dataclass(kw_only=True)
class ModelReport(Report):
    """`status` is the model's result, and `outcome` is the verdict once `xfail` is taken into account."""

    name: str
    outcome: Outcome = "skipped"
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


def tally(report: SmokeReport) -> str:
    counts = Counter(model.outcome for model in report.models)
    words: dict[Outcome, str] = {
        "passed": "passed",
        "failed": "failed",
        "xfailed": "failed as expected",
        "skipped": "not finished",
    }
    return ", ".join(f"{counts[outcome]} {word}" for outcome, word in words.items() if counts[outcome]) or "no models"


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
    runtimes = dict.fromkeys(runtime["name"] for export in model.exports for runtime in export["runtimes"])
    parts = [f"opset {opsets}", _evidence([export["verification"] for export in model.exports])]
    lowered = [found for export in model.exports if (found := export.get("optimize")) and found["precision"]]
    if lowered:
        least = min(found["similarity"] for found in lowered)
        parts.append(f"{lowered[0]['precision']} with similarity {math.floor(least * 1e4) / 1e4:.4f}")
    return "; ".join([*parts, f"agrees in {', '.join(runtimes)}"] if runtimes else parts)


def _evidence(verifications: list[dict[str, Any]]) -> str:
    if any(found["verdict"] != "agrees" for found in verifications):
        return "not verified"
    return f"error {max(found['max_error'] for found in verifications):.1e} against {verifications[0]['name']}"
