"""A reference that runs in the framework's own interpreter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnxport._base.job import Job
from onnxport._base.specs import Array, Arrays
from onnxport._process.envs import store
from onnxport._process.workers import Worker, WorkerError
from onnxport._verify.reference import Reference, ReferenceFailed, ReferenceNotLoaded

_HARNESS = Path(__file__).with_name("reference_worker.py")


@dataclass(frozen=True)
class Probe:
    """Where the framework holds an ONNX tensor."""

    key: object
    """What the worker is asked for. It may be any JSON value."""
    description: str | None = None
    """Of the layer that makes it. A tensor with a description can be named as the first that diverges."""
    order: Sequence[int] = ()
    """The transpose that turns the framework's array into the ONNX tensor. Later axes stay in place."""


class WorkerReference(Reference):
    """Runs `script` in the managed environment `environment`, or in the interpreter that `--python` names.

    The script defines `version()` and `load(model)`. The latter returns a function `run(feed, keys)`, which gives one
    array for each key. `model` may hold JSON values and arrays. `inputs` gives the framework's name for each ONNX
    input, and `probes` must cover every ONNX output. Raises `ReferenceFailed` if the framework is not installed.
    """

    def __init__(
        self,
        job: Job,
        environment: str,
        script: Path,
        model: Mapping[str, object],
        inputs: Mapping[str, str],
        probes: Mapping[str, Probe],
    ) -> None:
        self.name = self._title = store.recipe_of(environment).title
        interpreter = store.find(environment, job.python)
        if interpreter is None:
            install = f"Run `onnxport env install {environment}`"
            remedy = install if store.can_install(environment) else "Pass --python with an interpreter that has it"
            raise ReferenceFailed(
                f"{self.name} is not installed. {remedy}, "
                f"or pass --expect IO.npz with inputs and outputs recorded from {self.name}."
            )
        self.layers = {name: probe.description for name, probe in probes.items() if probe.description}
        self._interpreter, self._inputs, self._probes = interpreter, inputs, probes
        self._load_request = {"script": str(script.absolute()), "model": dict(model)}
        self._worker: Worker | None = None
        self._is_loaded = False

    def start(self) -> None:
        if self._worker is None:
            self._worker = Worker(self._interpreter, _HARNESS)
        elif self._worker.alive:
            return
        else:
            self._worker.restart()
        self._worker.send("load", self._load_request)
        self._is_loaded = False

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def run(self, feeds: Sequence[Arrays], names: Sequence[str]) -> list[Arrays]:
        probes = [self._probes[name] for name in names]
        results = []
        for feed in feeds:
            arrays = self._ask({self._inputs[name]: array for name, array in feed.items()}, probes)
            results.append({n: _turned(a, p.order) for n, p, a in zip(names, probes, arrays, strict=True)})
        return results

    def _ask(self, feed: Arrays, probes: Sequence[Probe]) -> list[Array]:
        """An error, a crash or a hang in the worker means that the framework cannot run the model on this feed."""
        self.start()
        assert self._worker is not None
        try:
            self._worker.send("run", {"feed": feed, "keys": [probe.key for probe in probes]})
            if not self._is_loaded:
                self.name = f"{self._title} {self._worker.receive()}".strip()
                self._is_loaded = True
            arrays: list[Array] = self._worker.receive()
            self._worker.renew()
        except WorkerError as error:
            cause = str(error).partition(" [CALL STACK]")[0]
            if self._is_loaded:
                raise ReferenceFailed(cause) from None
            self.close()
            raise ReferenceNotLoaded(cause) from None
        return arrays


def _turned(array: Array, order: Sequence[int]) -> Array:
    return array.transpose([*order, *range(len(order), array.ndim)]) if order else array
