"""`check`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxport import _check
from onnxport._base.arguments import checks_types
from onnxport._base.limits import check_time_limit
from onnxport._base.problems import (
    InvalidError,
    Problem,
    Progress,
    Report,
    Status,
    StrPath,
    UsageError,
    counted,
    no_progress,
    reporting,
)
from onnxport._base.specs import dynamic_axes, unused_dim
from onnxport._check.findings import FileCheck
from onnxport._formats.task_folder import is_task_folder, read_folder, require_complete
from onnxport._process import workers

TIME_LIMIT = 120.0
_SEVERITY: tuple[Status, ...] = ("ok", "unsupported", "unavailable", "mismatch", "usage", "invalid")


@dataclass(kw_only=True)
class CheckReport(Report):
    """The problems and warnings of all the files, and the worst of their statuses."""

    files: list[FileCheck] = field(default_factory=list)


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
        for path in (file for given in paths for file in _files_in(given, report)):
            progress(f"Checking {path}")
            result = _examine_apart(path, run, dict(dims or {}), time_limit)
            if named and result.ok:
                _try_runtimes(result, named, time_limit, progress)
            if strict and result.ok and result.warnings:
                message = f"it has {counted(len(result.warnings), 'warning')}, and --strict allows none."
                result.status, result.problems = "invalid", [Problem("strict", message, path)]
            _add(report, result)
        _require_used(dims or {}, report.files)
    return report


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
            require_complete(read_folder(path))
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


def _examine_apart(path: str, run: bool, dims: dict[str, int], time_limit: float) -> FileCheck:
    """Examine the file in another process, since a damaged model can crash or hang onnx and ONNX Runtime.

    The process reports before it runs the model, so those faults are listed whatever happens afterwards.
    """
    result, in_runtime = FileCheck(file=path), False
    with workers.Worker(
        workers.own_interpreter(), Path(_check.__file__).with_name("examine.py"), time_limit=time_limit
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


def _try_runtimes(result: FileCheck, names: list[str], time_limit: float, progress: Progress) -> None:
    """Compare at sizes that are known to work."""
    from onnxport._commands.compare import compare

    sizes = {axis: tried[0] for axis, tried in result.sizes.items()}
    found = compare(result.file, runtimes=names, dims=sizes, time_limit=time_limit, progress=progress)
    result.status, result.runtimes = found.status, found.runtimes
    result.problems += [replace(problem, file=result.file) for problem in found.problems]
    result.warnings += [replace(warning, file=result.file) for warning in found.warnings]
