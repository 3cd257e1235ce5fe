"""Exporting a Transformers model for its task, as a folder in the layout that optimum and Transformers.js load."""

from __future__ import annotations

from onnxport._exporting.task_contract import Answer, Graphs, Question, TaskConversion
from onnxport._formats.task_folder import TaskFolder
from onnxport.plugin import Job


class HuggingFaceTasks:
    """Each half is imported when it is used, since running a folder needs none of the exporting code."""

    def convert(self, job: Job) -> TaskConversion:
        from onnxport_pytorch.hub.converting import convert

        return convert(job)

    def answer(self, folder: TaskFolder, graphs: Graphs, question: Question) -> Answer:
        from onnxport_pytorch.hub.answers import answer

        return answer(folder, graphs, question)
