"""`run`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from onnxport._answers.reading import Reader, RunReport
from onnxport._base.arguments import checks_types
from onnxport._base.problems import Progress, StrPath, UsageError, no_progress, reporting
from onnxport._base.staging import replacing
from onnxport._commands.run_folder import answer
from onnxport._commands.run_labelled import measure_accuracy
from onnxport._formats.metadata import Preprocessing, read_metadata
from onnxport._formats.opening import open_model
from onnxport._formats.ownership import refuse_other_kind, refuse_overwrite
from onnxport._formats.recording import ONNX_FILE, RecordedRun, Recording, write_recording
from onnxport._inputs.feeding import Feed, InputOptions, files_read, load_feed
from onnxport._runtime.execution import BUILT_IN, TIME_LIMIT, TimeLimits
from onnxport._verify.presets import require_agreement

if TYPE_CHECKING:
    from PIL.Image import Image

__all__ = ["RunReport", "run"]

_PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


@checks_types
def run(
    model: StrPath,
    *,
    runtime: str = BUILT_IN,
    top: int = 5,
    save: StrPath | None = None,
    draw: StrPath | None = None,
    min_score: float = 0.3,
    truth: str | None = None,
    text: str | Iterable[str] = (),
    audio: StrPath | None = None,
    max_tokens: int | None = None,
    trust_remote_code: bool = False,
    device: str = "cpu",
    time_limit: float = TIME_LIMIT,
    progress: Progress = no_progress,
    **inputs: Unpack[InputOptions],
) -> RunReport:
    """Run `model` once or, with `truth`, on every sample. The arguments are the options of `onnxport run`."""
    report = RunReport(model=str(model), runtime=runtime, device=device)
    with reporting(report):
        if top < 1:
            raise UsageError("bad_option", f"--top takes a positive number of classes, not {top}.")
        time_limits = TimeLimits(time_limit)
        if draw is not None and (inputs.get("image") is None or Path(draw).suffix.lower() not in _PICTURE_FORMATS):
            raise UsageError("bad_option", "--draw needs --image PHOTO, and a name that ends in .png or .jpg.")
        if os.path.isdir(model):
            image, unusable = inputs.pop("image", None), {"runtime": runtime != BUILT_IN, "device": device != "cpu"}
            if draw is not None:
                refuse_overwrite(Path(draw), [image])
            report.answer = answer(
                model,
                text=text,
                audio=audio,
                image=image,
                top=top,
                min_score=min_score,
                max_tokens=max_tokens,
                draws=draw is not None,
                trust_remote_code=trust_remote_code,
                time_limit=time_limit,
                progress=progress,
                warnings=report.warnings,
                others={**unusable, "save": save, "truth": truth, **inputs},
            )
            report._arrays = report.answer._arrays
            if draw is not None and report.answer._picture:
                _save_picture(report, report.answer._picture, draw)
            return report
        if os.path.exists(model) and (text or audio or max_tokens or trust_remote_code):
            message = (
                "--text, --audio, --max-tokens and --trust-remote-code need a folder from `onnxport export --task`."
            )
            raise UsageError("bad_option", message, advice="Pass the folder.")
        if save is not None and draw is not None and os.path.realpath(save) == os.path.realpath(draw):
            raise UsageError("bad_option", "--save and --draw name the same file. Give each its own.")
        if truth is not None and (save is not None or draw is not None):
            raise UsageError("bad_option", "--save and --draw are for one input. Leave them out, or --truth.")
        file = open_model(model)
        report.warnings += read_metadata(file.model).untrained_warnings(str(model))
        if truth is not None:
            measure_accuracy(file, report, inputs, truth, time_limit, progress)
            return report
        if os.path.isdir(inputs.get("image") or ""):
            message = "this is a folder. Name one photo, or add --truth folders to measure the accuracy on all."
            raise UsageError("bad_option", message, file=inputs.get("image"))
        for target in filter(None, (save, draw)):
            refuse_overwrite(Path(target), files_read(file, inputs))
        if save is not None:
            refuse_other_kind(Path(save), "a recording", [".npz"], rb"PK.{28}(in|out)/")
        feed, image = load_feed(file, inputs), inputs.get("image")
        progress(f"Running {runtime}")
        reader = Reader(file, report, image, top, min_score, time_limits, has_own_labels=bool(inputs.get("labels")))
        found = reader.answer(feed)
        if usual := feed.assumed_preset:
            from onnxport._inputs.presets import PRESETS  # Pillow is slow to import

            feeds = {name: load_feed(file, {**inputs, "preprocess": name}) for name in PRESETS if name != usual}
            others = {name: reader.answer(other) for name, other in feeds.items()}
            found.warnings.append(require_agreement({usual: found, **others}, usual))
        vars(report).update(vars(found))
        if image is not None and draw is not None:
            _draw(report, image, feed, draw)
        if save is not None:
            with replacing(save) as path:
                write_recording(path, Recording([RecordedRun(feed.arrays, report.arrays)], ONNX_FILE))
            report.saved = Path(save)
    return report


def _draw(report: RunReport, image: StrPath, feed: Feed, target: StrPath) -> None:
    from onnxport._answers.drawing import picture_of  # Pillow is slow to import
    from onnxport._inputs.photo import open_photo, seen_region

    photo, steps = open_photo(image), feed.preprocessing or Preprocessing()
    picture = picture_of(report.arrays, report.detections, photo, seen_region(photo, steps), steps, feed.labels)
    _save_picture(report, picture, target)


def _save_picture(report: RunReport, picture: Image, target: StrPath) -> None:
    with replacing(target) as path:
        picture.save(path, _PICTURE_FORMATS[Path(target).suffix.lower()])
    report.drawn = Path(target)
