"""`export --fuse`: fusing a verified graph before it is published."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from onnxport._base.open_files import release
from onnxport._base.options import ExportOptions
from onnxport._base.problems import Problem, Progress
from onnxport._base.staging import writing
from onnxport._formats.onnx_file import read_onnx
from onnxport._formats.writer import data_path
from onnxport._optimize.pipeline import Pipeline
from onnxport._optimize.request import OptimizeReport, Request


def fuse_in_place(
    path: Path, target: Path, options: ExportOptions, progress: Progress
) -> tuple[list[str], list[Problem]]:
    """Returns what was fused, and the warnings. The file is in a private folder that will become `target`."""
    report = OptimizeReport(model=str(path))
    request = Request(fuse=True, tolerance=options.tolerance, external_data=options.external_data, progress=progress)
    with writing(target), tempfile.TemporaryDirectory(dir=path.parent) as name:
        scratch = Path(name)
        (unfused := scratch / "unfused").mkdir()
        for part in (part for part in (path, data_path(path)) if part.exists()):
            part.rename(unfused / part.name)
        Pipeline(read_onnx(unfused / path.name), request, report, scratch, stores_preparation=False).write(path)
        release(scratch)
    warnings = [warning for warning in report.warnings if warning.code in ("not_fused", "less_simplified")]
    fused = [step.removeprefix("fused ") for step in report.steps if step.startswith("fused ")]
    return fused, [replace(warning, file=path.name) for warning in warnings]
