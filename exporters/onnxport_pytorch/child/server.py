"""What the child does on request. It holds one model from `load` until it is ended."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxport._base.problems import Report, log, reporting
from onnxport._exporting.contract import Task
from onnxport._process.envs.store import pip_command
from onnxport._user_code.failures import missing_package
from onnxport.graph import Arrays
from onnxport.plugin import Conversion, Inspection, Job, OnnxportError, Reference, ReferenceFailed, UnavailableError
from onnxport_pytorch.child.messages import Message, pack, unpack
from onnxport_pytorch.libraries import require_torch
from onnxport_pytorch.loading.recognition import extra_for

if TYPE_CHECKING:
    from onnxport._verify.nudging import Nudge
    from onnxport._verify.restart import Stretches
    from onnxport._verify.runs import Run
    from onnxport_pytorch.child.captured import ScriptRun
    from onnxport_pytorch.loading.loaded_model import LoadedModel
    from onnxport_pytorch.tracing.inputs import Signature


class _Server:
    job: Job
    _loaded: LoadedModel
    _conversion: Conversion
    _reference: Reference
    """That of the conversion, or of a task's latest run."""
    _signature: Signature | None = None
    script: ScriptRun
    _task: Task
    _runs: Generator[Run, None, None] | None = None

    def begin(self, job: Job, verbose: bool) -> None:
        self.job = job
        if verbose:
            log.addHandler(logging.StreamHandler(sys.stderr))
            log.setLevel(logging.DEBUG)
        require_torch(extra_for(job))

    def inspect(self) -> Inspection:
        from onnxport_pytorch.tracing.inspection import describe

        return describe(self.job, own_process=True)

    def load(self) -> None:
        from onnxport_pytorch.loading.sources import load

        self._loaded = load(self.job, own_process=True)

    def convert(self, error: OnnxportError | None) -> tuple[Conversion, str]:
        """The first conversion, or the one after `error`, and the name of its reference."""
        from onnxport_pytorch.tracing.attempts import Attempts

        if error is None:
            conversion = Attempts(self.job, self._loaded, self._signature).next()
        else:
            assert self._conversion.fallback
            conversion = self._conversion.fallback(error)
        assert conversion.reference
        self._conversion, self._reference = replace(conversion, weights={}), conversion.reference
        return replace(conversion, reference=None, fallback=None), self._reference.name

    def run(self, feed: Arrays, names: Sequence[str]) -> Arrays | ReferenceFailed:
        try:
            return self._reference.run([feed], names)[0]
        except ReferenceFailed as error:
            return error

    def nudged(self, feed: Arrays, names: Sequence[str], nudge: Nudge) -> Arrays | ReferenceFailed:
        try:
            return self._reference.with_nudged_weights(feed, names, nudge)
        except ReferenceFailed as error:
            return error

    def restart(self, model: Path, feed: Arrays, tolerance: float) -> Stretches:
        return self._reference.restart(model, feed, tolerance)

    def wait_for_script(self) -> None:
        self.script.observation.wait()

    def finish_script(self) -> object:
        return self.script.finish()

    def repeat_call(self, call: int, feed: Arrays, job: Job) -> Arrays | ReferenceFailed:
        try:
            return self.script.run(call, feed, job)
        except ReferenceFailed as error:
            return error

    def adopt_call(self, call: int, job: Job, batch_may_be_fixed: bool) -> None:
        """In place of `load`."""
        self.job, self._loaded = job, self.script.loaded
        self._signature = self.script.signature(call, job.inputs, job, batch_may_be_fixed)

    def load_task(self) -> dict[str, object]:
        from onnxport_pytorch.hub.converting import HubTask

        self._task = HubTask(self.job)
        return {field.name: getattr(self._task, field.name) for field in fields(Task)}

    def convert_task(self, failure: OnnxportError | None) -> Mapping[str, Conversion]:
        if self._runs:
            self._runs.close()  # which lets go of the files that are about to be replaced
        self._runs = None
        return self._task.convert(failure)

    def next_run(self, folder: Path) -> Run | None:
        self._runs = self._runs or self._task.runs(folder)
        if (run := next(self._runs, None)) is None:
            return None
        assert run.reference
        self._reference = run.reference
        return replace(run, reference=None)


_server = _Server()


def run_script(request: dict[str, Any]) -> Callable[[], None]:
    from onnxport_pytorch.child.captured import ScriptRun

    _server.script = ScriptRun(request)
    return _server.script.observation.start()


def answer(request: Message) -> Message:
    """The result, a report of any failure, and the job's warnings so far."""
    action, arguments = unpack(request)
    result = None
    with reporting(report := Report()):
        try:
            result = getattr(_server, action)(*arguments)
        except ModuleNotFoundError as error:  # the user's own interpreter may lack one of onnxport's libraries
            missing = missing_package(str(error.name), None)
            message = (
                f"this export needs {error.name}, which is not installed. Run: {pip_command(str(missing.package))}"
            )
            raise UnavailableError("not_installed", message) from error
    return pack((result, report, _server.job.warnings))
