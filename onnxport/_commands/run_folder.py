"""`run FOLDER`: put text, a photo or a sound to a task folder, and give its answer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import closing

from onnxport._answers.tasks import Answer, Question
from onnxport._base import registry
from onnxport._base.problems import Problem, Progress, StrPath, UsageError, listing, no_progress
from onnxport._exporting.contract import Exporter
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import read_onnx
from onnxport._formats.task_folder import read_folder, require_complete
from onnxport._inputs.audio import read_sound
from onnxport._runtime.task_graphs import FolderGraphs


def answer(
    path: StrPath,
    *,
    text: str | Iterable[str] = (),
    image: StrPath | None = None,
    audio: StrPath | None = None,
    top: int = Question.top,
    min_score: float = Question.min_score,
    max_tokens: int | None = None,
    draws: bool = False,
    trust_remote_code: bool = False,
    time_limit: float | None = None,
    others: Mapping[str, object] | None = None,
    warnings: list[Problem] | None = None,
    progress: Progress = no_progress,
) -> Answer:
    """`others` holds the remaining options of `run`, none of which applies to a folder."""
    from onnxport._inputs.photo import open_photo  # Pillow is slow to import

    folder = read_folder(path)
    require_complete(folder)
    given = [name for name, value in (others or {}).items() if value or type(value) in (int, float)]
    if flags := ["--dim" if name == "dims" else f"--{name}" for name in given]:
        message = f"a task folder runs in ONNX Runtime on the CPU, with its own processor. Leave out {listing(flags)}"
        raise UsageError("bad_option", f"{message}, or name one ONNX file in the folder.")
    if max_tokens is not None and max_tokens < 1:
        raise UsageError("bad_option", f"--max-tokens takes a positive number, not {max_tokens}.")
    question = Question(
        texts=[text] if isinstance(text, str) else list(text),
        image=None if image is None else open_photo(image),
        audio=None if audio is None else read_sound(audio).at_rate,
        top=top,
        min_score=min_score,
        max_tokens=max_tokens,
        draws=draws,
        trust_remote_code=trust_remote_code,
        warnings=[] if warnings is None else warnings,
    )
    for model in folder.models[:1]:
        question.warnings.extend(read_metadata(read_onnx(model).model).untrained_warnings(str(path)))
    progress("Running")
    exporter: Exporter = registry.load("exporters", folder.framework)()
    with closing(FolderGraphs(folder.graph_folder, time_limit=time_limit)) as graphs:
        found = exporter.answer_task(folder, graphs, question)
    found.task = folder.task
    return found
