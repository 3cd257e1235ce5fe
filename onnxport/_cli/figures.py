"""Showing the figures that `export`, `optimize` and `compare` share."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxport._answers.accuracy import Accuracy
    from onnxport._runtime.figures import Figures
    from onnxport._verify.comparison import Verification
    from onnxport._verify.criteria import LoweredReport

SAMPLES = {"image": "photo", "data": "sample", "random": "made-up sample"}
_MOST_CHANGES = 10


def show_milliseconds(time: float | None) -> str:
    return "-" if time is None else f"{time:.0f} ms" if time >= 100 else f"{time:.3g} ms"


def show_sizes(found: Verification) -> str:
    def shown(tried: list[int]) -> str:
        return (
            f"{len(tried)} sizes from {min(tried)} to {max(tried)}" if len(tried) > 10 else ", ".join(map(str, tried))
        )

    sizes = (f"{axis.removeprefix('?')} {shown(tried)}" for axis, tried in found.sizes.items())
    return f" ({'; '.join(sizes)})" if found.sizes else ""


def show_verdict(found: Verification, against: str) -> str:
    """`against` says what the model was compared with, and on what."""
    from onnxport._base.problems import counted

    if found.verdict == "unproven":
        return f"no: it ran {against}, but see the warning"
    parts = [f"{against}: error {found.max_error:.1e}, tolerance {found.tolerance:g}"]
    if left_out := sum(found.left_out.values()):
        parts.append(f"{left_out:,} of {found.values:,} values left out, for the reason in the warning")
    if found.set_aside:
        parts.append(f"{counted(found.set_aside, 'made-up input')} set aside as inconclusive")
    return "; ".join(parts)


def accuracy_rows(found: Accuracy | None) -> list[tuple[str, str]]:
    from onnxport._answers.accuracy import show_accuracy
    from onnxport._base.problems import counted

    if found is None:
        return []
    rows = [("accuracy", f"{show_accuracy(found.original, found.result, found.samples)}, by {found.truth}")]
    if found.original is not None:
        rows.append(("changed", counted(len(found.changed), "answer")))
    shown, more = found.changed[:_MOST_CHANGES], len(found.changed) - _MOST_CHANGES
    rows += [("", f"{x.sample}: {x.original} -> {x.result} (truly {x.truth})") for x in shown]
    return rows + [("", f"and {more:,} more, which --json lists")] * (more > 0)


def figure_rows(before: Figures, after: Figures) -> list[tuple[str, str]]:
    from onnxport._base.problems import show_size

    sizes = f"{show_size(before.size_bytes)} -> {show_size(after.size_bytes)}"
    rows = [("size", f"{sizes} ({after.size_bytes / before.size_bytes:.2f} times)")]
    rows.append(("nodes", f"{before.nodes:,} -> {after.nodes:,}"))
    if before.latency_ms and after.latency_ms:
        speed = before.latency_ms / after.latency_ms
        verdict = f"{speed:.2f} times as fast" if speed >= 1 else f"SLOWER: {1 / speed:.2f} times as long"
        verdict = "about the same" if 1 / 1.05 <= speed <= 1.05 else verdict
        times = f"{show_milliseconds(before.latency_ms)} -> {show_milliseconds(after.latency_ms)}"
        rows.append(("latency", f"{times} on one thread ({verdict})"))
    return rows


def similarity_rows(report: LoweredReport, samples: int, origin: str) -> list[tuple[str, str]]:
    from onnxport._base.problems import counted
    from onnxport._verify.criteria import show_agreement, show_growth
    from onnxport._verify.similarity import show_similarity

    rows = []
    if report.agreement is not None:
        answers = f"{report.decisive_answers:,} decisive {report.answer_kind}"
        rows.append(("answers", f"{show_agreement(report.agreement)} of {answers} kept"))
    if report.top_class_agreement is not None:
        rows.append(("top class", f"the same for {show_agreement(report.top_class_agreement)}, near ties included"))
    if found := report.perplexity:
        growth = f"{show_growth(found.ratio)} times, over {counted(found.tokens, 'token')}"
        rows.append(("perplexity", f"{found.original:.4g} -> {found.result:.4g} ({growth})"))
    if report.similarity is not None:
        over = counted(samples, SAMPLES[origin])
        rows.append(("similarity", f"{show_similarity(report.similarity)}, the least cosine over {over}"))
    return rows
