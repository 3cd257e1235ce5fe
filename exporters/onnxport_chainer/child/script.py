"""The caller's side of `capture`. One worker runs the script, and then serves every export of its model."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

from onnxport import _user_code
from onnxport._base.job import Script
from onnxport._base.specs import with_axes_fixed
from onnxport._exporting.batch import prefer_dynamic_batch
from onnxport._exporting.captured import Captured, Observed
from onnxport._inputs.sizes import sizes_in
from onnxport._process.workers import closing_on_error
from onnxport.graph import BATCH, Arrays
from onnxport.plugin import Conversion, Job, ReferenceFailed
from onnxport_chainer.child.client import Session
from onnxport_chainer.loading.sources import Source
from onnxport_chainer.tracing.attempts import convert_with_inputs

_TIME_LIMIT = 6 * 3600.0


class _ScriptsSession(Session):
    """Its copies share the worker, which is never started again, since the script would run twice."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, captured=Source("code", "the script's model"))
        self.call: dict[str, Any] = {}
        """The script's call that is exported, and the names of its arrays."""
        self._latest: list[Session] = []
        """The copy that the worker is set up for."""

    def observe(self, script: Script) -> Observed:
        self._worker.renew(_TIME_LIMIT)
        with closing_on_error(self._worker):
            with self._worker.showing_output(script.on_output):
                self._call("run_script", {**script.request(self.job), "loader": _user_code.__file__})
                self._call("wait_for_script", {})
            observed: Observed = self._call("finish_script", {})
            return observed

    def repeat(self, position: int, feed: Arrays) -> Arrays:
        request = {"position": position, "names": list(feed), "feed": list(feed.values()), "constants": self._constants}
        if "refusal" in (reply := self._call("repeat_call", request)):
            raise ReferenceFailed(reply["refusal"])
        return dict(reply["results"])

    def for_job(self, job: Job) -> _ScriptsSession:
        other = copy.copy(self)
        other.job = job
        return other

    def _ask(self, action: str, details: dict[str, Any]) -> Any:
        if self._latest != [self]:
            request = {**self._model(), **self.call, "call": {}, "constants": self._constants}
            self.version, self._latest[:] = self._call("load", request)["version"], [self]
        return self._call(action, details)

    def close(self) -> None:
        pass

    def end(self) -> None:
        super().close()


class ChainerScript(Captured):
    def __init__(self, job: Job, script: Script) -> None:
        self._session = _ScriptsSession(job)
        self.observed = self._session.observe(script)

    def run(self, call: int, feed: Arrays, job: Job) -> Arrays:
        return self._session.repeat(call, feed)

    def convert(self, call: int, job: Job, *, batch_may_be_fixed: bool) -> Conversion:
        self._session.call = {"position": call, "names": [spec.name for spec in job.inputs]}

        def convert(dynamic_batch: bool) -> Conversion:
            fixed = {} if dynamic_batch else {BATCH: sizes_in(job.data[0].arrays, job.inputs)[BATCH]}
            inputs = [with_axes_fixed(spec, fixed) for spec in job.inputs]
            return convert_with_inputs(self._session.for_job(replace(job, inputs=inputs)))

        return prefer_dynamic_batch(convert) if batch_may_be_fixed else convert(True)

    def how_to_install(self, package: str) -> str:
        return self._session.how_to_install(package)

    def close(self) -> None:
        self._session.end()
