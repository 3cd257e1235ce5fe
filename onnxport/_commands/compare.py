"""`compare`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Unpack

from onnxport._base.arguments import checks_types
from onnxport._base.problems import Progress, StrPath, UsageError, listing, no_progress, reporting
from onnxport._commands.each_graph import for_each, graphs_of
from onnxport._inputs.feeding import InputOptions
from onnxport._pages.writing import writes_page
from onnxport._runtime.execution import BUILT_IN, TIME_LIMIT, TimeLimits, parse_runtimes
from onnxport._verify.criteria import Criteria
from onnxport._verify.measure import check_tolerance
from onnxport._verify.results import CompareReport
from onnxport._verify.runtimes import compare_runtimes
from onnxport._verify.two_files import Limits, compare_files

__all__ = ["CompareReport", "compare"]


@writes_page
@checks_types
def compare(
    model: StrPath,
    other: StrPath | None = None,
    *,
    runtimes: str | Iterable[str] | None = None,
    tolerance: float | None = None,
    min_similarity: float | None = None,
    min_agreement: float | None = None,
    max_perplexity: float | None = None,
    text_file: StrPath | None = None,
    truth: str | None = None,
    max_accuracy_drop: float | None = None,
    device: str = "cpu",
    time_limit: float = TIME_LIMIT,
    report: StrPath | None = None,
    progress: Progress = no_progress,
    **inputs: Unpack[InputOptions],
) -> CompareReport:
    """Run `model` in each runtime, and compare the outputs. The arguments are the options of `onnxport compare`.

    With no `runtimes`, all are tried, and only a wrong answer is a failure. One that is named must also load.
    With `other`, the two files are compared with each other instead, in ONNX Runtime.
    """
    with_layers = report is not None

    def blank(paths: Sequence[StrPath]) -> CompareReport:
        return CompareReport(model=str(paths[0]), device=device, other=str(paths[1]) if paths[1:] else None)

    def compared(paths: Sequence[StrPath]) -> CompareReport:
        report = blank(paths)
        with reporting(report):
            check_tolerance(tolerance)
            named = parse_runtimes(runtimes)
            criteria = Criteria(None, min_similarity, min_agreement, max_perplexity)
            time_limits = TimeLimits(time_limit)
            if other is not None:
                if named not in ([], [BUILT_IN]) or device != "cpu":
                    message = "two files are compared in ONNX Runtime on the CPU. Leave out --runtime and --device."
                    raise UsageError("bad_option", message)
                progress("Running both models")
                limits = Limits(tolerance, criteria, text_file, truth, max_accuracy_drop, with_layers)
                return compare_files(report, inputs, limits, time_limit, progress)
            if truth is not None or max_accuracy_drop is not None:
                message = "--truth and --max-accuracy-drop apply to two files."
                raise UsageError("bad_option", message, advice="For one, use `onnxport run --runtime NAME --truth`.")
            for flag in [*criteria.given, *["--text-file"] * (text_file is not None)]:
                raise UsageError("bad_option", f"{flag} applies to two files. Name a second, or leave it out.")
            compare_runtimes(report, inputs, named, tolerance, time_limits, progress, with_layers=with_layers)
        return report

    whole = blank(given := [model] if other is None else [model, other])
    with reporting(whole):
        if len(pairs := _paired(given)) == 1:
            return compared(pairs[0])
        whole.graphs = for_each(pairs, compared, whole)
        verdicts = {part.verification.verdict for part in whole.graphs}
        whole.verification.verdict = (
            "agrees" if verdicts == {"agrees"} else "differs" if "differs" in verdicts else "unproven"
        )
    return whole


def _paired(paths: Sequence[StrPath]) -> list[tuple[StrPath, ...]]:
    """Each graph of the first path, with its counterpart in the second if there is one."""
    sides = [graphs_of(path) for path in paths]
    if len(sides[0]) != len(sides[-1]):
        names = listing(str(graph) for side in sides if len(side) > 1 for graph in side)
        raise UsageError("bad_option", f"the two have different numbers of graphs. Name one of {names}.")
    return list(zip(*sides, strict=True))
