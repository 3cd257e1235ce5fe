"""The entry point of the PyTorch exporter. It is imported to recognise any source, so it loads little."""

from __future__ import annotations

import ast
import sys
from typing import TYPE_CHECKING

from onnxport.plugin import Conversion, Exporter, FileKind, Inspection, Job, Reference, UsageError, unused_option
from onnxport_pytorch.libraries import require_torch
from onnxport_pytorch.loading.checksums import require_intact
from onnxport_pytorch.loading.recognition import extra_for, identify, is_pytorch, is_transformers, is_zoo_model

if TYPE_CHECKING:
    from onnxport._answers.tasks import Answer, Question
    from onnxport._base.job import Script
    from onnxport._exporting.captured import Captured
    from onnxport._exporting.contract import Task
    from onnxport._formats.task_folder import TaskFolder
    from onnxport._runtime.task_graphs import FolderGraphs


class PyTorchExporter(Exporter):
    uses = (
        *("weights", "weights_key", "args", "call", "python", "converters", "state"),
        *("trust_pickle", "trust_remote_code", "revision"),
    )

    def recognises(self, job: Job) -> bool:
        return is_pytorch(job)

    def identify(self, path: str, start: bytes) -> FileKind | None:
        return identify(path, start)

    def convert(self, job: Job) -> Conversion:
        if needs_child(job):
            from onnxport_pytorch.child.client import ChildModel

            return ChildModel(job).convert()
        _prepare(job)
        from onnxport_pytorch.loading.sources import load
        from onnxport_pytorch.tracing.attempts import Attempts

        return Attempts(job, load(job)).next()

    def capture(self, job: Job, script: Script) -> Captured:
        from onnxport_pytorch.child.client import ChildScript

        return ChildScript(job, script)

    def load_reference(self, job: Job) -> Reference:
        """In this process, since the time of a message to a child would be part of every timing."""
        _prepare(job)
        from onnxport_pytorch.loading.sources import load
        from onnxport_pytorch.reference import Eager

        return Eager(job, load(job))

    def inspect(self, job: Job) -> Inspection:
        if needs_child(job):
            from onnxport_pytorch.child.client import inspect

            return inspect(job)
        _prepare(job)
        from onnxport_pytorch.tracing.inspection import describe

        return describe(job)

    def load_task(self, job: Job) -> Task:
        if job.python:
            raise unused_option("--python", "a task is exported with onnxport's own interpreter")
        if needs_child(job):
            from onnxport_pytorch.child.client import ChildTask

            return ChildTask(job)
        _prepare(job)
        from onnxport_pytorch.hub.converting import HubTask

        return HubTask(job)

    def answer_task(self, folder: TaskFolder, graphs: FolderGraphs, question: Question) -> Answer:
        require_torch("hf")
        from onnxport_pytorch.hub.answers import answer

        return answer(folder, graphs, question)


def needs_child(job: Job) -> bool:
    """Live objects cannot leave this process. A zoo's model need not, once PyTorch has been paid for here."""
    for flag, value in {"--trust-remote-code": job.trust_remote_code, "--revision": job.revision}.items():
        if value and not is_transformers(job):
            raise unused_option(flag, "it is for hf: models")
    if job.model is not None or not all(map(_is_literal, (*job.args.values(), *job.call.values()))):
        return False
    if job.python or job.trust_remote_code:
        return True
    if "torch" not in sys.modules:
        return True
    return sys.modules["torch"] is not None and (job.trust_pickle or not is_zoo_model(job))


def _is_literal(value: object) -> bool:
    try:
        return type(ast.literal_eval(repr(value))) is type(value)
    except (ValueError, SyntaxError):
        return isinstance(value, float)  # infinity has no literal


def _prepare(job: Job) -> None:
    if job.python:
        message = "a live model or argument, or a source that is timed, must run in this interpreter."
        raise UsageError("bad_option", message, advice="Leave out --python.")
    if job.trust_remote_code:
        message = "a repository's code runs in a process of its own, which cannot be given a live argument."
        raise UsageError("bad_option", message, advice="Pass only numbers, strings, lists and dictionaries.")
    require_intact(job)
    require_torch(extra_for(job))
