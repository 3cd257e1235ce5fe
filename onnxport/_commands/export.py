"""The `export` command: its arguments, and the job that they describe."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from onnxport._base.arguments import takes_fields_of
from onnxport._base.job import Job
from onnxport._base.options import ExportOptions
from onnxport._base.problems import Progress, StrPath, UsageError, no_progress, reporting
from onnxport._exporting.choosing import refuse_onnx
from onnxport._exporting.folder import FolderExport
from onnxport._exporting.jobs import make_job, with_samples
from onnxport._exporting.pipeline import ExportReport, Fuser
from onnxport._exporting.single_file import FileExport
from onnxport._formats.onnx_file import require_utf8
from onnxport._formats.ownership import refuse_stranger
from onnxport._pages.writing import writes_page
from onnxport._verify.measure import check_tolerance
from onnxport._verify.replay import Replay

__all__ = ["ExportReport", "export"]


@dataclass(kw_only=True)
class _Arguments(ExportOptions):
    progress: Progress = no_progress


@writes_page
@takes_fields_of(_Arguments)
def export(options: _Arguments) -> ExportReport:
    """Convert `source` to the ONNX file `output`. The arguments are the options of `onnxport export`.

    `source` is a path, a model's name or a live model. `data` is a file, an array or tensor, a tuple or dictionary
    of those, or a list of such samples. `output` may be a folder to put the file in; with a `task`, the folder is
    the result. Unless the report is ok, `output` is as it was before.
    """
    report = ExportReport()
    with reporting(report):
        check_options(options)
        job = make_job(options, options.progress, report.warnings)
        refuse_onnx(job, options.framework)  # before the output, whose default name would be that file's
        target = target_of(job, options.output)
        replay = None if options.expect is None else Replay.of(options.expect)
        job, samples = with_samples(job, options, replay)
        (FileExport if job.task is None else FolderExport)(job, options, report, target, replay, samples).run(
            fuser(job, options)
        )
    if report.status == "invalid" and isinstance(named := options.predict or options.source, str | os.PathLike):
        report.problems = [replace(problem, file=problem.file or os.fspath(named)) for problem in report.problems]
    return report


def fuser(job: Job, options: ExportOptions) -> Fuser | None:
    if not options.fuse:
        return None
    from onnxport._optimize.after_export import fuse_in_place  # onnx_ir is slow to import

    return functools.partial(fuse_in_place, options=options, progress=job.progress)


def check_options(options: ExportOptions) -> None:
    if options.fuse and options.portable:
        raise UsageError("bad_option", "--portable allows only old standard operators. Leave out --fuse.")
    if options.layout and options.task is None:
        raise UsageError("bad_option", "--layout arranges a task's folder. Add --task auto, or leave it out.")
    for name in (name for name in ("expect", "record", "truth") if getattr(options, name) is not None):
        if options.verify == "off":
            raise UsageError("bad_option", f"--verify off would ignore --{name}. Leave out one of them.")
        if options.task is not None:
            raise UsageError("bad_option", f"--task verifies against the framework alone. Leave out --{name}.")
    check_tolerance(options.tolerance)
    if any(size < 1 for size in (options.dims or {}).values()):
        raise UsageError("bad_dim", "--dim takes positive sizes, like --dim batch=4.")


def target_of(job: Job, output: StrPath | None) -> Path:
    """The file to write, or the folder for a task."""
    require_utf8(target := _target(job, output))
    if job.task is None and (output is None or target != Path(output)):
        refuse_stranger(target)
    return target


def _target(job: Job, output: StrPath | None) -> Path:
    if output is None:
        return Path(_default_name(job) + (".onnx" if job.task is None else "-onnx"))
    text = os.fspath(output)
    if text in ("", "-"):
        message = "a model cannot go to standard output or an empty path. Name a file or a folder with -o."
        raise UsageError("bad_output_path", message)
    is_folder = text.endswith(("/", os.sep)) or os.path.isdir(text)
    if job.task is None:
        return Path(text, f"{_default_name(job)}.onnx") if is_folder else Path(text)
    if text.lower().endswith(".onnx") and not is_folder:
        message = f"--task writes a folder, not one file. Name a folder, like -o {text[:-5]}/."
        raise UsageError("bad_output_path", message, file=text)
    return Path(text)


def _default_name(job: Job) -> str:
    """The source's last word."""
    source = job.source or job.predict or "model"
    stem = Path(source).resolve().stem if os.path.exists(source) else re.split(r"[:/\\]", source.rstrip("/\\"))[-1]
    return stem if stem.strip(".") else "model"
