"""`optimize`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from onnxport._base.arguments import checks_types
from onnxport._base.problems import Progress, StrPath, UsageError, no_progress, reporting
from onnxport._base.specs import TensorSpec
from onnxport._exporting.jobs import choose_opset, parse_inputs, path_list
from onnxport._formats.onnx_file import require_utf8
from onnxport._formats.ownership import refuse_stranger
from onnxport._inputs.data import read_samples, user_samples
from onnxport._inputs.labels import labels_from
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._verify.measure import check_tolerance
from onnxport._verify.similarity import MIN_SIMILARITY, check_similarity

__all__ = ["OptimizeReport", "optimize"]


@checks_types
def optimize(
    model: StrPath,
    output: StrPath | None = None,
    *,
    precision: Literal["fp16", "int8"] | None = None,
    min_similarity: float | None = None,
    data: object = None,
    images: StrPath | Iterable[StrPath] = (),
    truth: str | None = None,
    max_accuracy_drop: float | None = None,
    labels: StrPath | Sequence[str] | None = None,
    inputs: str | Iterable[str | TensorSpec] = (),
    outputs: str | Iterable[str] = (),
    dims: Mapping[str, int] | None = None,
    opset: int | None = None,
    embed_preprocessing: bool = False,
    preprocess: str | None = None,
    size: int | str | Sequence[int] | None = None,
    resize: int | str | Sequence[int] | None = None,
    interpolation: str | None = None,
    channels: str | None = None,
    scale: float | str | None = None,
    mean: float | StrPath | Sequence[float] | None = None,
    std: float | str | Sequence[float] | None = None,
    tolerance: float | None = None,
    external_data: bool = False,
    progress: Progress = no_progress,
) -> OptimizeReport:
    """Rewrite an ONNX file or a task folder as `output`. The arguments are the options of `onnxport optimize`.

    `data` is what `export` takes. Unless the report is ok, `output` is as it was before. `model` is never changed.
    """
    from onnxport._optimize.file import optimize_file  # onnx_ir is slow to import, and `smoke` imports this module
    from onnxport._optimize.folder import optimize_folder

    report = OptimizeReport(model=os.fspath(model))
    with reporting(report):
        check_tolerance(tolerance)
        check_similarity(min_similarity)
        photo_options: dict[str, object] = {"preprocess": preprocess, "size": size, "resize": resize}
        photo_options |= {"interpolation": interpolation, "channels": channels}
        photo_options |= {"scale": scale, "mean": mean, "std": std}
        request = Request(
            precision=precision,
            min_similarity=min_similarity or MIN_SIMILARITY.get(str(precision), 1.0),
            samples=user_samples(read_samples(data), path_list(images), truth, max_accuracy_drop, report.warnings),
            labels=labels_from(labels),
            label_file=labels if isinstance(labels, str | os.PathLike) else None,
            photo_options={key: value for key, value in photo_options.items() if value is not None},
            inputs=parse_inputs(inputs),
            outputs=list(dict.fromkeys([outputs] if isinstance(outputs, str) else outputs)),
            dims=dims or {},
            opset=None if opset is None else choose_opset(opset, False),
            embed_preprocessing=embed_preprocessing,
            tolerance=tolerance,
            external_data=external_data,
            progress=progress,
        )
        _check_request(request, has_limit=min_similarity is not None)
        target = _default_output(Path(model), precision) if output is None else Path(output)
        require_utf8(target)
        if os.path.isdir(model):
            optimize_folder(Path(model), target, request, report)
        else:
            if output is None:
                refuse_stranger(target)
            optimize_file(Path(model), target, request, report)
    if report.status != "usage":
        report.problems = [replace(problem, file=problem.file or report.model) for problem in report.problems]
    return report


def _check_request(request: Request, *, has_limit: bool) -> None:
    if request.precision not in (None, *MIN_SIMILARITY):
        raise UsageError("bad_option", f"--precision takes fp16 or int8, not {request.precision!r}.")
    if has_limit and not request.precision:
        message = "--min-similarity applies to a lower precision. Add --precision, or use --tolerance."
        raise UsageError("bad_option", message)
    if request.precision == "int8" and not request.samples:
        message = "int8 needs real samples, to calibrate on and to be judged by."
        raise UsageError("no_samples", message, advice="Pass --data FILE.npz, or --image with photos or a folder.")


def _default_output(model: Path, precision: str | None) -> Path:
    """In the current folder."""
    word = precision or "optimized"
    return Path(f"{model.resolve().name}-{word}" if model.is_dir() else f"{model.stem}.{word}.onnx")
