"""`run FOLDER`: put text, a photo or a sound to a task folder, and give its answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from onnxport._answers.reading import RunReport
from onnxport._answers.tasks import Question
from onnxport._base import registry
from onnxport._base.problems import Problem, StrPath, UsageError, listing
from onnxport._exporting.contract import Exporter
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import read_onnx
from onnxport._formats.task_folder import RECORD, read_folder, require_complete
from onnxport._inputs.audio import read_sound
from onnxport._inputs.photo_files import Photo
from onnxport._runtime.task_graphs import FolderGraphs


def refuse_for_folder(options: Mapping[str, object]) -> None:
    """`options` holds those of `run` that apply only to an ONNX file."""
    given = [name for name, value in options.items() if value or type(value) in (int, float)]
    if flags := ["--dim" if name == "dims" else f"--{name}" for name in given]:
        message = f"a task folder runs in ONNX Runtime on the CPU, with its own processor. Leave out {listing(flags)}"
        raise UsageError("bad_option", f"{message}, or name one ONNX file in the folder.")


class FolderReader:
    """Answers one question, about one photo after another. The time limit is for each answer."""

    def __init__(
        self, path: StrPath, question: Question, audio: StrPath | None, time_limit: float, warnings: list[Problem]
    ) -> None:
        self._folder = folder = read_folder(path)
        require_complete(folder)
        self.files: list[StrPath] = [folder.path / name for name in (*folder.files, RECORD)]
        self._question = replace(question, audio=None if audio is None else read_sound(audio).at_rate)
        for model in folder.models[:1]:
            warnings += read_metadata(read_onnx(model).model).untrained_warnings(str(path))
        self._exporter: Exporter = registry.load("exporters", folder.framework)()
        self._graphs, self._time_limit = FolderGraphs(folder.graph_folder), time_limit

    def answer(self, report: RunReport, photo: Photo | None) -> None:
        from onnxport._inputs.photo_reading import open_photo  # Pillow is slow to import

        image = None if photo is None else open_photo(photo)
        question = replace(self._question, image=image, warnings=report.warnings)
        self._graphs.limit_time(self._time_limit)
        report.answer = found = self._exporter.answer_task(self._folder, self._graphs, question)
        found.task = self._folder.task
        report._arrays, report._feed, report._picture = found._arrays, found._feed, found._picture

    def close(self) -> None:
        self._graphs.close()
