"""`check`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from onnxport._base.arguments import checks_types
from onnxport._base.limits import check_time_limit
from onnxport._base.problems import Progress, StrPath, UsageError, no_progress, reporting
from onnxport._check.files import CheckReport, check_files

__all__ = ["CheckReport", "check"]

TIME_LIMIT = 120.0


@checks_types
def check(
    *models: StrPath | Iterable[StrPath],
    run: bool = True,
    strict: bool = False,
    dims: Mapping[str, int] | None = None,
    runtimes: str | Iterable[str] | None = None,
    time_limit: float = TIME_LIMIT,
    progress: Progress = no_progress,
) -> CheckReport:
    """Find everything that is wrong with each ONNX file or folder. The arguments are those of `onnxport check`."""
    report = CheckReport()
    with reporting(report):
        groups = [[model] if isinstance(model, str | os.PathLike) else model for model in models]
        paths = [os.fspath(path) for group in groups for path in group]
        named = _runtime_names(runtimes)
        _check_options(paths, run, dims or {}, named, time_limit)
        check_files(
            report,
            paths,
            run=run,
            strict=strict,
            dims=dims or {},
            runtimes=named,
            time_limit=time_limit,
            progress=progress,
        )
    return report


def _runtime_names(given: str | Iterable[str] | None) -> list[str]:
    if not given:
        return []
    from onnxport._runtime.execution import parse_runtimes

    return parse_runtimes(given)


def _check_options(paths: list[str], run: bool, dims: Mapping[str, int], runtimes: list[str], limit: float) -> None:
    if not paths:
        raise UsageError("no_source", "no model was named. Pass one or more ONNX files.")
    if runtimes and not run:
        raise UsageError("bad_option", "--runtime runs the model, which --no-run forbids. Leave out one of them.")
    if dims and not run:
        raise UsageError("bad_option", "--dim sizes the run, which --no-run forbids. Leave out one of them.")
    if any(size < 1 for size in dims.values()):
        raise UsageError("bad_dim", "--dim takes positive sizes, like --dim batch=4.")
    check_time_limit(limit)
