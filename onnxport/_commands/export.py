"""The `export` command: its arguments, and the job that they describe."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from onnxport._base.arguments import checks_types
from onnxport._base.job import Job, Sample
from onnxport._base.problems import (
    Progress,
    StrPath,
    UsageError,
    no_progress,
    reporting,
)
from onnxport._base.specs import TensorSpec
from onnxport._exporting.jobs import make_job
from onnxport._exporting.pipeline import ExportReport, Pipeline
from onnxport._formats.onnx_file import (
    require_utf8,
)
from onnxport._formats.ownership import refuse_stranger
from onnxport._formats.recording import read_recording
from onnxport._inputs.data import require_values
from onnxport._verify.measure import check_tolerance

__all__ = ["ExportReport", "export"]


@checks_types
def export(
    source: object = None,
    output: StrPath | None = None,
    *,
    framework: str | None = None,
    weights: StrPath | None = None,
    predict: StrPath | None = None,
    init: StrPath | None = None,
    inputs: str | Iterable[str | TensorSpec] = (),
    dims: Mapping[str, int] | None = None,
    outputs: str | Iterable[str] = (),
    args: Mapping[str, object] | None = None,
    opset: int | None = None,
    portable: bool = False,
    verify: Literal["auto", "require", "off"] = "auto",
    expect: StrPath | None = None,
    tolerance: float | None = None,
    keep_failed: bool = False,
    external_data: bool = False,
    trust_pickle: bool = False,
    python: StrPath | None = None,
    converters: StrPath | Iterable[StrPath] = (),
    data: object = None,
    images: StrPath | Iterable[StrPath] = (),
    call: Mapping[str, object] | None = None,
    batch_statistics: bool = False,
    state: Literal["carry", "reset"] | None = None,
    task: str | None = None,
    progress: Progress = no_progress,
) -> ExportReport:
    """Convert `source` to the ONNX file `output`. The arguments are the options of `onnxport export`.

    `source` is a path, a model's name or a live model. `data` is a file, an array or tensor, a tuple or dictionary
    of those, or a list of such samples. `output` may be a folder to put the file in; with a `task`, the folder is
    the result. Unless the report is ok, `output` is as it was before.
    """
    report = ExportReport()
    with reporting(report):
        _check_options(verify, expect, tolerance, dims or {})
        if state not in (None, "carry", "reset"):
            raise UsageError("bad_option", f"--state takes carry or reset, not {state!r}.")
        if task is not None and expect is not None:
            raise UsageError("bad_option", "--task verifies against the framework alone. Leave out --expect.")
        job = make_job(
            source,
            paths={"weights": weights, "predict": predict, "init": init, "python": python},
            inputs=inputs,
            outputs=outputs,
            opset=opset,
            portable=portable,
            others={
                "--from": framework,
                "--task": task,
                "-o": output,
                "--verify": None if verify == "auto" else verify,
                "--expect": expect,
                "--tolerance": tolerance,
                "--keep-failed": keep_failed,
                "--external-data": external_data,
            },
            converters=converters,
            dims=dims or {},
            args=args or {},
            data=data,
            images=images,
            call=call or {},
            batch_statistics=batch_statistics,
            state=state,
            task=task,
            wants_reference=verify != "off",
            trust_pickle=trust_pickle,
            progress=progress,
            warnings=report.warnings,
        )
        target = _target(job, output)
        require_utf8(target)
        if task is None and (output is None or target != Path(output)):
            refuse_stranger(target)
        recording = None if expect is None else (read_recording(expect), Path(expect))
        if recording:
            require_values(recording[0].inputs, recording[1])
            job = replace(job, data=[*job.data, Sample(os.fspath(recording[1]), recording[0].inputs, is_file=True)])
        if task is None:
            Pipeline(job, report, target, verify, recording, tolerance, keep_failed, external_data).start(framework)
        else:
            from onnxport._exporting.task import TaskExport

            TaskExport(job, report, target, tolerance, keep_failed, external_data).start(framework)
    if report.status == "invalid" and isinstance(named := predict or source, str | os.PathLike):
        report.problems = [replace(problem, file=problem.file or os.fspath(named)) for problem in report.problems]
    return report


def _check_options(verify: str, expect: StrPath | None, tolerance: float | None, dims: Mapping[str, int]) -> None:
    if verify not in ("auto", "require", "off"):
        raise UsageError("bad_option", f"--verify takes auto, require or off, not {verify!r}.")
    if verify == "off" and expect is not None:
        raise UsageError("bad_option", "--verify off would ignore --expect. Leave out one of them.")
    check_tolerance(tolerance)
    if any(size < 1 for size in dims.values()):
        raise UsageError("bad_dim", "--dim takes positive sizes, like --dim batch=4.")


def _target(job: Job, output: StrPath | None) -> Path:
    """The file to write, or the folder for a task."""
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
