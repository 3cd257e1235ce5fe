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
from onnxport._optimize.request import INT4_OPSET, OptimizeReport, Request
from onnxport._pages.writing import writes_page
from onnxport._verify.criteria import PRECISIONS, Criteria
from onnxport._verify.measure import check_tolerance

__all__ = ["OptimizeReport", "optimize"]


@writes_page
@checks_types
def optimize(
    model: StrPath,
    output: StrPath | None = None,
    *,
    precision: Literal["fp16", "int8", "int4"] | None = None,
    fuse: bool = False,
    prefer: Literal["speed", "size", "accuracy"] | None = None,
    min_similarity: float | None = None,
    min_agreement: float | None = None,
    max_perplexity: float | None = None,
    text_file: StrPath | None = None,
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
    report: StrPath | None = None,
    progress: Progress = no_progress,
) -> OptimizeReport:
    """Rewrite an ONNX file or a task folder as `output`. The arguments are the options of `onnxport optimize`.

    `data` is what `export` takes. Unless the report is ok, `output` is as it was before. `model` is never changed,
    except that a folder for Transformers.js gets a lower precision beside its graphs.
    """
    from onnxport._optimize.file import optimize_file  # onnx_ir is slow to import, and `smoke` imports this module
    from onnxport._optimize.folder import adds_to, optimize_folder

    result = OptimizeReport(model=os.fspath(model))
    with reporting(result):
        check_tolerance(tolerance)
        photo_options: dict[str, object] = {"preprocess": preprocess, "size": size, "resize": resize}
        photo_options |= {"interpolation": interpolation, "channels": channels}
        photo_options |= {"scale": scale, "mean": mean, "std": std}
        request = Request(
            criteria=Criteria(precision, min_similarity, min_agreement, max_perplexity),
            prefer=prefer,
            fuse=fuse,
            text_file=text_file,
            samples=user_samples(read_samples(data), path_list(images), truth, max_accuracy_drop, result.warnings),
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
        _check_request(request)
        default = Path(model) if adds_to(Path(model), request) else _default_output(Path(model), precision)
        target = default if output is None else Path(output)
        require_utf8(target)
        if os.path.isdir(model):
            optimize_folder(Path(model), target, request, result)
        else:
            if output is None:
                refuse_stranger(target)
            optimize_file(Path(model), target, request, result)
    if result.status != "usage":
        result.problems = [replace(problem, file=problem.file or result.model) for problem in result.problems]
    return result


def _check_request(request: Request) -> None:
    precision = request.precision
    if precision not in (None, *PRECISIONS):
        raise UsageError("bad_option", f"--precision takes fp16, int8 or int4, not {precision!r}.")
    if request.prefer not in (None, "speed", "size", "accuracy"):
        raise UsageError("bad_option", f"--prefer takes speed, size or accuracy, not {request.prefer!r}.")
    if not precision and (flags := [*request.criteria.given, *["--prefer"] * bool(request.prefer)]):
        raise UsageError("bad_option", f"{flags[0]} applies to a lower precision. Add --precision, or leave it out.")
    if precision == "int4" and not request.fuse and (request.opset or INT4_OPSET) < INT4_OPSET:
        message = f"standard operators take 4-bit weights from opset {INT4_OPSET} on."
        raise UsageError("bad_opset", message, advice="Leave out --opset, or add --fuse.")
    if precision in ("int8", "int4") and not request.samples and request.text_file is None:
        message = f"{precision} needs real samples, to calibrate on and to be judged by."
        advice = "Pass --data FILE.npz, --image with photos or a folder, or --text-file with a text on each line."
        raise UsageError("no_samples", message, advice=advice)


def _default_output(model: Path, precision: str | None) -> Path:
    """In the current folder."""
    word = precision or "optimized"
    return Path(f"{model.resolve().name}-{word}" if model.is_dir() else f"{model.stem}.{word}.onnx")
