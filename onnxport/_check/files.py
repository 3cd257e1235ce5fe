"""Checking several files and folders, each in a process of its own."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxport._base.problems import InvalidError, Problem, Progress, Report, Status, counted, reporting
from onnxport._base.specs import dynamic_axes, unused_dim
from onnxport._check.findings import FileCheck
from onnxport._formats.task_folder import is_task_folder, read_folder, require_complete
from onnxport._process import workers

_SEVERITY: tuple[Status, ...] = ("ok", "unsupported", "unavailable", "mismatch", "usage", "invalid")


@dataclass(kw_only=True)
class CheckReport(Report):
    """The problems and warnings of all the files, and the worst of their statuses."""

    files: list[FileCheck] = field(default_factory=list)


def check_files(
    report: CheckReport,
    paths: Sequence[str],
    *,
    run: bool,
    strict: bool,
    dims: Mapping[str, int],
    runtimes: Sequence[str],
    time_limit: float,
    progress: Progress,
) -> None:
    for path in (file for given in paths for file in _files_in(given, report)):
        progress(f"Checking {path}")
        result = _examine_apart(path, run, dict(dims), time_limit)
        if runtimes and result.ok:
            _try_runtimes(result, runtimes, time_limit, progress)
        if strict and result.ok and result.warnings:
            message = f"it has {counted(len(result.warnings), 'warning')}, and --strict allows none."
            result.status, result.problems = "invalid", [Problem("strict", message, path)]
        _add(report, result)
    _require_used(dims, report.files)


def _require_used(dims: Mapping[str, int], files: list[FileCheck]) -> None:
    """Among several files, an axis need belong to only one."""
    axes = [axis.removeprefix("?") for file in files for axis in dynamic_axes(file.inputs)]
    if (unused := [name for name in dims if name not in axes]) and all(file.ok for file in files):
        raise unused_dim(unused[0], axes)


def _files_in(path: str, report: CheckReport) -> list[str]:
    """A folder stands for its ONNX files. What is wrong with the folder itself goes into the report."""
    if not os.path.isdir(path):
        return [path]
    files, result = sorted(Path(path).glob("[!.]*.onnx")), FileCheck(file=path)
    with reporting(result):
        if is_task_folder(path):
            require_complete(folder := read_folder(path))
            files = sorted(folder.graph_folder.glob("[!.]*.onnx"))
        elif not files:
            raise InvalidError("not_a_file", "the folder holds no .onnx file. Name a model.", file=path)
    if not result.ok:
        _add(report, result)
    return [str(file) for file in files]


def _add(report: CheckReport, result: FileCheck) -> None:
    report.files.append(result)
    report.status = max(report.status, result.status, key=_SEVERITY.index)
    report.problems += result.problems
    report.warnings += result.warnings


def _examine_apart(path: str, run: bool, dims: dict[str, int], time_limit: float) -> FileCheck:
    """Examine the file in another process, since a damaged model can crash or hang onnx and ONNX Runtime.

    The process reports before it runs the model, so those faults are listed whatever happens afterwards.
    """
    result, in_runtime = FileCheck(file=path), False
    with workers.Worker(
        workers.own_interpreter(), Path(__file__).with_name("examine.py"), time_limit=time_limit
    ) as worker:
        try:
            result = FileCheck.from_dict(worker.call("begin", {"path": path, "run": run, "dims": dims}))
            if in_runtime := run:
                result = FileCheck.from_dict(worker.call("finish", None))
        except workers.WorkerError as error:
            result.problems.append(_stopped(error, path, in_runtime=in_runtime))
            result.status = "invalid"
    return result


def _stopped(error: workers.WorkerError, path: str, *, in_runtime: bool) -> Problem:
    who, prefix = ("ONNX Runtime", "runtime") if in_runtime else ("onnx's checker", "checker")
    if error.kind == "timeout":
        message = f"{who} gave {error}. The model may loop for ever; if it is only slow, raise --time-limit."
        return Problem(f"{prefix}_timed_out", message, path)
    message = f"{who} crashed on it: {error}. The model is damaged, or needs more memory than there is."
    return Problem(f"{prefix}_crashed", message, path)


def _try_runtimes(result: FileCheck, names: Sequence[str], time_limit: float, progress: Progress) -> None:
    """Compare at sizes that are known to work."""
    from onnxport._runtime.execution import TimeLimits  # most checks need none of these, and they are slow to import
    from onnxport._verify.results import CompareReport
    from onnxport._verify.runtimes import compare_runtimes

    sizes = {axis: tried[0] for axis, tried in result.sizes.items()}
    with reporting(found := CompareReport(model=result.file)):
        compare_runtimes(found, {"dims": sizes}, names, None, TimeLimits(time_limit), progress)
    if [problem.code for problem in found.problems] == ["unproven"]:  # `check` takes no data, and asks less
        found = replace(found, status="ok", problems=[], warnings=found.warnings + found.problems)
    elif not result.runs and [problem.code for problem in found.problems] == ["reference_failed"]:
        message = "no runtime was tried, since no made-up input ran. Give --dim, or use `onnxport compare --data`."
        found = replace(found, status="usage", problems=[Problem("unproven", message)])
    result.status, result.runtimes = found.status, found.runtimes
    result.problems += [replace(problem, file=result.file) for problem in found.problems]
    result.warnings += [replace(warning, file=result.file) for warning in found.warnings]
