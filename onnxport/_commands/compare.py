"""`compare`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Unpack

from onnxport._base.arguments import checks_types
from onnxport._base.problems import Progress, StrPath, UsageError, no_progress, reporting
from onnxport._inputs.feeding import InputOptions
from onnxport._runtime.execution import BUILT_IN, TIME_LIMIT, TimeLimits, parse_runtimes
from onnxport._verify.criteria import Criteria
from onnxport._verify.measure import check_tolerance
from onnxport._verify.results import CompareReport
from onnxport._verify.runtimes import compare_runtimes
from onnxport._verify.two_files import Limits, compare_files

__all__ = ["CompareReport", "compare"]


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
    progress: Progress = no_progress,
    **inputs: Unpack[InputOptions],
) -> CompareReport:
    """Run `model` in each runtime, and compare the outputs. The arguments are the options of `onnxport compare`.

    With no `runtimes`, all are tried, and only a wrong answer is a failure. One that is named must also load.
    With `other`, the two files are compared with each other instead, in ONNX Runtime.
    """
    report = CompareReport(model=str(model), device=device, other=None if other is None else str(other))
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
            limits = Limits(tolerance, criteria, text_file, truth, max_accuracy_drop)
            return compare_files(report, inputs, limits, time_limit, progress)
        if truth is not None or max_accuracy_drop is not None:
            message = "--truth and --max-accuracy-drop apply to two files."
            raise UsageError("bad_option", message, advice="For one, use `onnxport run --runtime NAME --truth`.")
        for flag in [*criteria.given, *["--text-file"] * (text_file is not None)]:
            raise UsageError("bad_option", f"{flag} applies to two files. Name a second, or leave it out.")
        compare_runtimes(report, inputs, named, tolerance, time_limits, progress)
    return report
