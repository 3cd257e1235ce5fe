"""The sentence with which a page begins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from onnxport._base.problems import counted
from onnxport._smoke.results import WORDS
from onnxport._verify.comparison import Verification

_FAILURES = {
    "invalid": "Failed: a file cannot be read, or the model is faulty",
    "usage": "Stopped: the command is wrong or incomplete",
    "unsupported": "Failed: parts of the model are not supported",
    "mismatch": "Failed: the results differ from the reference",
    "unavailable": "Stopped: a framework, a runtime or a download is missing",
    "interrupted": "Interrupted before it was done",
}


class Verdict(NamedTuple):
    tone: Literal["good", "doubtful", "bad"]
    text: str


def verdict_of(command: str, report: Mapping[str, Any]) -> Verdict:
    if models := report.get("models"):
        counts = Counter(model["evidence"] or model["outcome"] for model in models)
        text = f"{counted(len(models), 'model')}: " + ", ".join(
            f"{counts[k]} {w}" for k, w in WORDS.items() if counts[k]
        )
        return Verdict("bad" if report["status"] != "ok" else "doubtful" if counts["unverified"] else "good", text)
    if report["status"] != "ok":
        return Verdict("bad", _FAILURES[report["status"]])
    if command in ("export", "capture"):
        found = Verification(**report["verification"])
        if found.verdict != "agrees":
            return Verdict("doubtful", "Exported, but not verified")
        if found.shows_only_no_change:
            return Verdict("doubtful", "Exported, and unchanged since an earlier ONNX file was recorded")
        return Verdict("good", f"Exported, and verified against {found.against}")
    parts = report.get("graphs") or [report]
    if command == "compare":
        return _of_comparison(parts)
    if command == "optimize":
        precision = report["precision"]
        return Verdict(
            "good", f"Optimised to {precision}, within its limits" if precision else "Optimised, with the same results"
        )
    if command == "inspect" and any(part["unsupported"] for part in parts):
        return Verdict("doubtful", "The model was read, but parts of it would not convert")
    return Verdict("good", {"inspect": "The model was read", "bench": "The model was timed"}.get(command, "No models"))


def _of_comparison(parts: list[Mapping[str, Any]]) -> Verdict:
    if parts[0]["other"]:
        is_exact = all(part["min_similarity"] is None for part in parts)
        return Verdict("good", "The two models agree" if is_exact else "The second model stays within the limits")
    rows = [row for part in parts for row in part["runtimes"] if row["status"] not in ("not_installed", "no_device")]
    matched, failed = (
        {row["name"] for row in rows if (row["status"] == "matches") is wanted} for wanted in (True, False)
    )
    if matched == {parts[0]["reference"]} and parts[0]["device"] == "cpu":
        return Verdict("doubtful", "ONNX Runtime was compared only with itself, and agrees")
    text = f"The results agree in {counted(len(matched - failed), 'runtime')}"
    return Verdict("doubtful", f"{text}, and {len(failed)} gave none") if failed else Verdict("good", text)
