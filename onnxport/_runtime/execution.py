"""Running one model on one feed in one runtime."""

from __future__ import annotations

import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict

import onnx

from onnxport._base.limits import check_time_limit
from onnxport._base.problems import (
    MEMORY_ADVICE,
    InvalidError,
    OnnxportError,
    Problem,
    StrPath,
    UnavailableError,
    UnsupportedError,
    UsageError,
    counted,
    lacks_memory,
    listing,
)
from onnxport._base.registry import load, names
from onnxport._base.specs import DTYPES, Array, Arrays
from onnxport._formats.onnx_file import OnnxFile, read_onnx, spec_of
from onnxport._process import workers
from onnxport._process.envs import store
from onnxport._runtime import copies
from onnxport._runtime.ort import is_too_new
from onnxport._runtime.runtime import Runtime

BUILT_IN = "onnxruntime"
DEVICES = ("cpu", "cuda")
TIME_LIMIT = 600.0
_HARNESS = Path(__file__).with_name("harness_worker.py")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

Failure = Literal["cannot_load", "crashed", "timed_out"]


class RuntimeFailed(UnsupportedError):
    """The runtime gave no result. `reason` is the runtime's own error message."""

    def __init__(self, name: str, kind: Failure, reason: str, file: StrPath) -> None:
        what, advice = {
            "cannot_load": ("cannot load or run it", "Try another runtime, or export with --portable."),
            "crashed": ("crashed on it", "Try another runtime, or export with --portable."),
            "timed_out": ("did not finish", "Raise --time-limit, or use a smaller input."),
        }[kind]
        if name == BUILT_IN and kind != "timed_out":
            advice = "Run `onnxport check` on it. If it passes, give one of the sizes that it lists with --dim."
        if is_too_new(reason):
            what, advice = "is too old for it", "Upgrade it, or export at an older opset."
        if lacks_memory(reason):
            what, advice = "ran out of memory", MEMORY_ADVICE
        elif "signal 9 " in reason:
            what, advice = "was killed, as happens when the machine runs out of memory", MEMORY_ADVICE
        super().__init__(kind, f"{name} {what}: {reason.rstrip('.')}. {advice}", file=file)
        self.kind, self.reason = kind, reason


@dataclass(frozen=True)
class NodeRun:
    """One execution of one node. `start` and `duration` are microseconds."""

    name: str
    op: str
    device: str
    start: float
    duration: float
    run: int = 0
    """Which of the profiled runs it belongs to, or -1 for one that was not recorded to its end."""
    shape: Sequence[int] | None = None
    """Of its first result."""


class _Reply(TypedDict, total=False):
    """What harness_worker.py returns: either the `obstacle` to using the device, or the rest."""

    obstacle: str
    version: str
    outputs: list[Array]
    seconds: list[float]
    profile: list[dict[str, Any]]
    """The fields of each `NodeRun`."""


@dataclass(frozen=True, kw_only=True)
class Execution:
    outputs: Arrays
    version: str
    seconds: list[float]
    """One entry for each timed run."""
    profile: list[NodeRun] | None
    """None unless it was asked for, or needed as proof of the device, and the runtime can give one."""
    cpu_nodes: list[str] = field(default_factory=list)
    """The nodes that ran on the CPU although another device was asked for."""
    warnings: list[Problem] = field(default_factory=list)


class TimeLimits:
    """`--time-limit`, which each runtime has for all its runs of one command together."""

    def __init__(self, seconds: float = TIME_LIMIT) -> None:
        check_time_limit(seconds)
        self.seconds = seconds
        self._spent: dict[str, float] = defaultdict(float)

    @contextmanager
    def spending(self, runtime: str) -> Iterator[float]:
        """Gives the seconds that the runtime has left, and charges it for the block."""
        started = time.monotonic()
        try:
            yield self.seconds - self._spent[runtime]
        finally:
            self._spent[runtime] += time.monotonic() - started


def runtime_of(name: str) -> Runtime:
    runtime: Runtime = load("runtimes", name)
    return runtime


def all_runtimes() -> list[str]:
    return sorted(names("runtimes"), key=lambda name: name != BUILT_IN)


def parse_runtimes(given: str | Iterable[str] | None) -> list[str]:
    """The names in `"a,b"` or `["a", "b,c"]`, once each. An unknown one is a `UsageError`."""
    parts = [given] if isinstance(given, str) else given or ()
    chosen = list(dict.fromkeys(filter(None, (name.strip() for part in parts for name in part.split(",")))))
    for name in chosen:
        runtime_of(name)
    return chosen


def run_model(
    name: str,
    model: StrPath,
    feed: Arrays,
    *,
    device: str = "cpu",
    threads: int | None = None,
    warmup: int = 0,
    repeats: int = 0,
    profile: bool = False,
    optimise: bool = True,
    outputs: Sequence[onnx.ValueInfoProto] | None = None,
    time_limits: TimeLimits | None = None,
) -> Execution:
    """Run once for the outputs, then `warmup` times, then `repeats` times against the clock.

    `outputs` replaces the model's own. Raises `UnavailableError` if the runtime or the device is missing, and
    `RuntimeFailed` if the runtime gives no result.
    """
    with Loaded(name, model, device, threads, optimise, outputs) as loaded:
        return loaded.run(feed, time_limits or TimeLimits(), warmup=warmup, repeats=repeats, profile=profile)


class Loaded(ExitStack):
    """A model in a runtime's process, for any number of feeds. The arguments and errors are those of `run_model`."""

    def __init__(
        self,
        name: str,
        model: StrPath,
        device: str = "cpu",
        threads: int | None = None,
        optimise: bool = True,
        outputs: Sequence[onnx.ValueInfoProto] | None = None,
    ) -> None:
        super().__init__()
        if device not in DEVICES:
            raise UsageError("bad_option", f"--device takes {' or '.join(DEVICES)}, not {device!r}.")
        self._name, self._model, self._runtime = name, model, runtime_of(name)
        if device not in self._runtime.devices:
            message = f"{name} cannot use {device}: it runs only on {listing(self._runtime.devices)}."
            raise UnavailableError("no_device", message, advice="Leave out --device.")
        interpreter = _interpreter_for(self._runtime, device)
        if threads:
            limits = dict.fromkeys(_THREAD_VARIABLES, str(threads))
            interpreter = workers.Interpreter(interpreter.python, {**interpreter.variables, **limits})
        with ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="onnxport-"))
            path, names, self._warnings = _prepare(name, model, outputs, Path(scratch, "model.onnx"))
            self._task: dict[str, Any] = {"model": str(path), "outputs": names, "scratch": scratch}
            self._task |= {"device": device, "threads": threads, "optimise": optimise}
            self._worker = stack.enter_context(workers.Worker(interpreter, _HARNESS))
            self.enter_context(stack.pop_all())

    def run(
        self, feed: Arrays, limits: TimeLimits, *, warmup: int = 0, repeats: int = 0, profile: bool = False
    ) -> Execution:
        name, device, names = self._name, self._task["device"], self._task["outputs"]
        request = {"worker": str(self._runtime.worker), "task": self._task | {"feed": feed}}
        reply = self._call(request | {"warmup": warmup, "repeats": repeats, "profile": profile}, limits)
        if "obstacle" in reply:
            raise UnavailableError("no_device", f"{name} cannot use {device}: {reply['obstacle']}")
        if len(reply["outputs"]) != len(names):
            reason = f"it gave {counted(len(reply['outputs']), 'output')}, not {len(names)}"
            raise RuntimeFailed(name, "cannot_load", reason, self._model)
        nodes = [NodeRun(**node) for node in reply["profile"]] if "profile" in reply else None
        cpu_nodes, warnings = [] if device == "cpu" else _fallen_back(name, device, nodes or []), [*self._warnings]
        if cpu_nodes:
            message = f"{name} ran {counted(len(cpu_nodes), 'node')} on the CPU, not on {device}: {listing(cpu_nodes)}."
            warnings.append(Problem("cpu_fallback", message, count=len(cpu_nodes), where=cpu_nodes[0]))
        return Execution(
            outputs=dict(zip(names, reply["outputs"], strict=True)),
            version=reply["version"],
            seconds=reply["seconds"],
            profile=nodes,
            cpu_nodes=cpu_nodes,
            warnings=warnings,
        )

    def _call(self, request: Any, limits: TimeLimits) -> _Reply:
        name = self._name
        try:
            with limits.spending(name) as left:
                self._worker.renew(left)
                reply: _Reply = self._worker.call("main", request)
        except workers.WorkerError as error:
            if error.kind == "missing_module":
                command = store.command_for(self._runtime.environment, force=True)
                message = f"{name} is not completely installed ({error}). Run: {command}"
                raise UnavailableError("not_installed", message) from None
            kinds: dict[str, Failure] = {"crash": "crashed", "timeout": "timed_out", "error": "cannot_load"}
            reason = f"no answer within {limits.seconds:g} s" if error.kind == "timeout" else str(error)
            raise RuntimeFailed(name, kinds[error.kind], reason, self._model) from None
        return reply


def _interpreter_for(runtime: Runtime, device: str) -> workers.Interpreter:
    """A device can have an environment of its own, such as `onnxruntime-cuda`, which is used once it is installed."""
    own = f"{runtime.environment}-{device}"
    return (store.find(own) if own in names("environments") else None) or store.require(runtime.environment)


def _prepare(
    name: str, model: StrPath, outputs: Sequence[onnx.ValueInfoProto] | None, copy: Path
) -> tuple[Path, list[str], list[Problem]]:
    """The file to run, the names of its outputs, and a warning if the runtime refuses the original."""
    runtime, file = runtime_of(name), read_onnx(model)
    graph, changes = file.model.graph, copies.adaptations(file.model, runtime)
    if outputs is not None:
        del graph.output[:]
        graph.output.extend(outputs)
    if changes or outputs is not None:
        copies.adapt(file.model, runtime)
        copies.write_copy(file, copy)
    message = (
        f"{name} refuses this file as it is, so it was given a copy that {' and '.join(changes)}."
        " To deploy there, export with --portable."
    )
    warnings = [Problem("adapted_copy", message, str(model))] if changes else []
    return copy if copy.exists() else Path(model).absolute(), [info.name for info in graph.output], warnings


def _fallen_back(name: str, device: str, nodes: Sequence[NodeRun]) -> list[str]:
    """The nodes that ran on the CPU. Raises if the profile shows that none ran on the requested device."""
    if not any(node.device == device for node in nodes):
        raise UnavailableError("no_device", f"{name} ran no node of this model on {device}. Leave out --device.")
    return list(dict.fromkeys(node.name for node in nodes if node.device != device))


def blamed(error: OnnxportError, runtime: str) -> OnnxportError:
    """A model that ONNX Runtime cannot run is invalid. One that another runtime cannot run is only unsupported."""
    return InvalidError.of(error.problems) if isinstance(error, RuntimeFailed) and runtime == BUILT_IN else error


def numeric_outputs(file: OnnxFile, warnings: list[Problem]) -> Sequence[onnx.ValueInfoProto] | None:
    """The outputs that a runtime's process can hand back, or None if that is all of them."""
    outputs = file.model.graph.output
    others = [info.name for info in outputs if spec_of(info).dtype not in DTYPES and info.HasField("type")]
    if not others:
        return None
    if len(others) == len(outputs):
        message = "none of its outputs is a tensor of plain numbers. `onnxport check` can run such a model."
        raise UsageError("unsupported_output", message, file=file.path)
    message = f"{listing(others)} was left out, because it is not a tensor of plain numbers."
    warnings.append(Problem("output_left_out", message, str(file.path)))
    return [info for info in outputs if info.name not in others]
