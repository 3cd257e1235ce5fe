"""`run`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from onnxport._answers.reading import Reader, RunReport
from onnxport._answers.tasks import Question
from onnxport._base.arguments import checks_types
from onnxport._base.problems import Problem, Progress, StrPath, UsageError, no_progress, reporting
from onnxport._base.staging import replacing
from onnxport._commands.run_folder import FolderReader, refuse_for_folder
from onnxport._commands.run_labelled import measure_accuracy
from onnxport._formats.metadata import read_metadata
from onnxport._formats.opening import open_model
from onnxport._formats.ownership import refuse_other_kind, refuse_overwrite
from onnxport._formats.recording import ONNX_FILE, RecordedRun, Recording, write_recording
from onnxport._inputs.feeding import InputOptions, check_input_options, inputs_read
from onnxport._inputs.photo_files import Photo, photo_name, photos_given
from onnxport._runtime.execution import BUILT_IN, TIME_LIMIT, TimeLimits

__all__ = ["RunReport", "run"]

_PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_ABOUT_A_PHOTO = ("low_scores", "non_finite_output", "token_limit")


@checks_types
def run(
    model: StrPath,
    *,
    runtime: str = BUILT_IN,
    top: int = 5,
    save: StrPath | None = None,
    draw: StrPath | None = None,
    min_score: float | None = None,
    truth: str | None = None,
    text: str | Iterable[str] = (),
    audio: StrPath | None = None,
    max_tokens: int | None = None,
    chat_template: bool = True,
    trust_remote_code: bool = False,
    device: str = "cpu",
    time_limit: float = TIME_LIMIT,
    progress: Progress = no_progress,
    **inputs: Unpack[InputOptions],
) -> RunReport:
    """Run `model` on one input, on each photo or, with `truth`, on every sample.

    The arguments are the options of `onnxport run`. `image` may also be a PIL image, or a list of photos.
    """
    report = RunReport(model=str(model), runtime=runtime, device=device)
    with reporting(report):
        question = Question(
            texts=[text] if isinstance(text, str) else list(text),
            top=top,
            min_score=min_score,
            max_tokens=max_tokens,
            chat_template=chat_template,
            draws=draw is not None,
            trust_remote_code=trust_remote_code,
        )
        TimeLimits(time_limit)
        check_input_options(inputs)
        photos = photos_given(inputs.get("image"), report.warnings) if truth is None else []
        _check_targets(save, draw, truth, photos)
        reader: Reader | FolderReader
        if os.path.isdir(model):
            others = {"runtime": runtime != BUILT_IN, "device": device != "cpu", "truth": truth}
            refuse_for_folder({**others, **inputs, "image": None})
            reader = FolderReader(model, question, audio, time_limit, report.warnings)
        else:
            file = open_model(model)
            if question.texts or audio or max_tokens or trust_remote_code or not chat_template:
                flags = "--text, --audio, --max-tokens, --no-chat-template and --trust-remote-code"
                message = f"{flags} need a folder from `onnxport export --task`."
                raise UsageError("bad_option", message, advice="Pass the folder.")
            report.warnings += read_metadata(file.model).untrained_warnings(str(model))
            if truth is not None:
                question.refuse_min_score("--truth counts every answer")
                measure_accuracy(file, report, inputs, truth, time_limit, progress)
                return report
            reader = Reader(file, inputs, question, time_limit)
        with closing(reader):
            for target in filter(None, (save, draw)):
                refuse_overwrite(Path(target), [*reader.files, *inputs_read(inputs), audio])
            if save is not None:
                refuse_other_kind(Path(save), "a recording", [".npz"], rb"PK.{28}(in|out)/")
            _answer_each(reader, report, photos, progress, keeps_arrays=save is not None)
        if report.ok:
            _write(report, save, draw)
        elif save is not None:
            report.warnings.append(Problem("not_saved", "it was not written, since a photo failed.", os.fspath(save)))
    return report


def _check_targets(save: StrPath | None, draw: StrPath | None, truth: str | None, photos: Sequence[Photo]) -> None:
    if truth is not None and (save is not None or draw is not None):
        raise UsageError("bad_option", "--save and --draw do not go with --truth. Leave out one or the other.")
    if draw is not None and (len(photos) != 1 or Path(draw).suffix.lower() not in _PICTURE_FORMATS):
        raise UsageError("bad_option", "--draw needs one --image PHOTO, and a name that ends in .png or .jpg.")
    if save is not None and draw is not None and os.path.realpath(save) == os.path.realpath(draw):
        raise UsageError("bad_option", "--save and --draw name the same file. Give each its own.")


def _answer_each(
    reader: Reader | FolderReader, report: RunReport, photos: Sequence[Photo], progress: Progress, *, keeps_arrays: bool
) -> None:
    """One photo's answer goes into the report itself. Of several, one that cannot be read does not stop the others."""
    if len(photos) <= 1:
        progress(f"Running {report.runtime}")
        report.photo = photo_name(photos[0]) if photos else None
        reader.answer(report, photos[0] if photos else None)
        return
    from onnxport._inputs.photo_reading import open_photo  # Pillow is slow to import

    for number, photo in enumerate(photos):
        progress(f"Running photo {number + 1:,} of {len(photos):,}")
        part = RunReport(model=report.model, runtime=report.runtime, device=report.device)
        part.photo, opened = photo_name(photo, number), None
        with reporting(part):
            opened = open_photo(photo)
        if opened is not None:
            reader.answer(part, opened)
        part.warnings = [replace(x, file=part.photo) if x.code in _ABOUT_A_PHOTO else x for x in part.warnings]
        report.photos.append(part if keeps_arrays else replace(part, _arrays={}, _feed={}))
        report.absorb(part)


def _write(report: RunReport, save: StrPath | None, draw: StrPath | None) -> None:
    if draw is not None and report._picture:
        with replacing(draw) as path:
            report._picture.save(path, _PICTURE_FORMATS[Path(draw).suffix.lower()])
        report.drawn = Path(draw)
    if save is not None:
        runs = [RecordedRun(part._feed, part.arrays, part.photo) for part in report.photos]
        with replacing(save) as path:
            write_recording(path, Recording(runs or [RecordedRun(report._feed, report.arrays)], ONNX_FILE))
        report.saved = Path(save)
