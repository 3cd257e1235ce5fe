"""A source model with its weights, and the requests that the worker answers about it."""

from __future__ import annotations

import ast
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from onnxport import _user_code
from onnxport._base.limits import most_unpacked
from onnxport._base.problems import ERRORS, unused_option
from onnxport._base.shell import shell_words
from onnxport._exporting.converters import users_registry
from onnxport._process import workers
from onnxport._process.envs import store
from onnxport._process.workers import closing_on_error
from onnxport.graph import head, listing, require_file, require_unpacked
from onnxport.plugin import InvalidError, Job, OnnxportError, UnavailableError, UsageError
from onnxport_chainer.child.replies import Failure
from onnxport_chainer.loading.npz import read_npz
from onnxport_chainer.loading.sources import Source, parse_source
from onnxport_chainer.loading.weights import Weights

WORKER = Path(__file__).parents[1] / "worker"


class _IsPython2(Exception):
    """Some of the user's files ran as Python 3, and should not have."""


class Session:
    """One process loads the model, traces it, and then serves as the reference. It starts again if it was closed."""

    def __init__(self, job: Job, *, needs_values: bool = True, captured: Source | None = None) -> None:
        self.job = job
        self.source = captured or parse_source(job)
        self.weights: Weights | None = None
        self.start: Literal["none", "own", "blank"] = "none" if job.weights == "none" else "own"
        """Where the parameters come from when there is no file: seeded, as the code builds them, or zeros."""
        self.version = ""
        self.followed: list[str] | None = None
        """The lines at which work on constants is traced. With an empty list, a trace only seeks such lines."""
        self._args = {key: _literal(key, value) for key, value in job.args.items()}
        self._constants = {key: _literal(key, value) for key, value in job.call.items()}
        self._is_python2 = False
        self._files = {path.absolute(): _fingerprint(path) for path in filter(None, [self.source.path])}
        """The input files, which the user's code must not change."""
        self._interpreter = _with_half_the_cores(store.require("chainer", job.python))
        # The worker starts while the weights are read.
        self._worker = workers.Worker(self._interpreter, WORKER / "main.py", runs_a_script=bool(captured))
        self._is_loaded = False
        with closing_on_error(self):
            if job.weights not in (None, "none"):
                self.weights = self._read(job.weights)
            elif not needs_values:
                self.start = "blank"
            elif job.weights is None and self.source.kind != "code":
                job.progress("Fetching the published weights")
                self.weights = self._read(
                    self._call("fetch", {"source": vars(self.source), "args": self._args})["path"]
                )
            if self.weights:
                self.weights.check()

    def for_job(self, job: Job) -> Session:
        """Another one for the same model."""
        return Session(job)

    def ask(self, action: Literal["trace", "run", "stream"], **details: Any) -> Any:
        details["followed"] = self.followed
        try:
            return self._ask(action, details)
        except _IsPython2:
            self._is_python2 = True
            self.close()
            return self._ask(action, details)

    def _ask(self, action: str, details: dict[str, Any]) -> Any:
        if not self._worker.alive:
            self._worker.restart()
            self._is_loaded = False
        if not self._is_loaded:
            self.version = self._call("load", self._model())["version"]
            self._is_loaded = True
        return self._call(action, details)

    def close(self) -> None:
        self._worker.close()

    def _model(self) -> dict[str, Any]:
        return {
            "source": vars(self.source),
            "loader": _user_code.__file__,
            "python2": self._is_python2,
            "protected": [str(path) for path in self._files],
            "args": self._args,
            "call": self._constants,
            "batch_statistics": self.job.batch_statistics,
            "converted": list(users_registry(self.job.converters).converters),
            "weights": self.weights.table() if self.weights else self.start,
            "inputs": [vars(spec) | {"dtype": spec.dtype or "float32"} for spec in self.job.inputs],
            "outputs": list(self.job.outputs),
        }

    def _call(self, action: str, request: dict[str, Any]) -> Any:
        try:
            reply = self._worker.call(action, request)
        except workers.WorkerError as error:
            raise self._stopped(error) from None
        finally:
            self._require_unchanged()
        if reply.get("python2") == "again" and action not in ("run", "stream") and not self._is_python2:
            raise _IsPython2
        if reply.get("python2") == "no_translator":
            cause = "the code is not Python 3, and the translator for Python 2 is not installed."
            raise UnavailableError("missing_package", cause, advice=self.how_to_install("fissix"), file=self.job.source)
        if "too_old" in reply:
            raise self._too_old(reply["too_old"])
        if "failure" in reply:
            raise self._error(reply["failure"])
        return reply

    def _require_unchanged(self) -> None:
        """The weights are mapped, so this also keeps the export from holding other ones than it started with."""
        for path, fingerprint in self._files.items():
            if _fingerprint(path) != fingerprint:
                cause = "this input file changed while the model's code ran, so nothing was exported."
                advice = "Restore it, and take the statement that writes it out of the model's code."
                raise InvalidError("input_changed", cause, advice=advice, file=path)

    def other_methods(self, names: Sequence[str]) -> str:
        """A sentence to add where the model wants more inputs than it was given."""
        sources = " or ".join(shell_words([f"{self.job.source}.{name}"]) for name in names)
        return f" If calling the model gives a loss for training, export {sources} instead." if names else ""

    def how_to_install(self, package: str) -> str:
        if self.job.python or not store.installed("chainer"):
            return f"Run: {shell_words([str(self._interpreter.python), '-m', 'pip', 'install', package])}"
        return f"Run: {shell_words(['onnxport', 'env', 'install', 'chainer', '--with', package])}"

    def _stopped(self, error: workers.WorkerError) -> OnnxportError:
        if error.kind == "missing_module":
            advice = "Install it there, or leave out --python and run: onnxport env install chainer"
            return UnavailableError("not_installed", f"{error}. {advice}", file=self._interpreter.python)
        if self.job.python and (version := _old_python(self._interpreter)):
            return self._too_old(version)
        message = f"Chainer stopped: {error}. Run with -v to see its output."
        return InvalidError("framework_failed", message, file=self.job.source)

    def _too_old(self, what: str) -> OnnxportError:
        cause = f"{what} cannot trace a model, which takes Chainer 3 and Python 3.6 or later."
        advice = (
            "Leave out --python and run `onnxport env install chainer`, which runs code from Chainer 1 and 2 and from"
            " Python 2. To compare with your old installation, record its results and pass them with --expect."
        )
        return UnavailableError("framework_too_old", cause, advice=advice, file=self._interpreter.python)

    def _read_hdf5(self, path: Path) -> Any:
        request = {"path": str(path), "most_bytes": most_unpacked(path)}
        try:
            reply = workers.call(self._interpreter, WORKER / "hdf5.py", request)
        except workers.WorkerError as error:
            if (stopped := self._stopped(error)).status == "unavailable":
                raise stopped from None
            message = f"this HDF5 file cannot be read ({error}). Download or save it again."
            raise InvalidError("corrupt_file", message, file=path) from None
        require_unpacked(reply["bytes"], path)
        return reply["arrays"]

    def _read(self, text: str) -> Weights:
        """`FILE:PREFIX` or `FILE#PREFIX` chooses among the models in a snapshot."""
        file, mark, prefix = text.rpartition("#")
        has_prefix = bool(mark) and not os.path.lexists(text) and os.path.lexists(file)
        if self.job.weights_key is not None:
            file, prefix, has_prefix = text, self.job.weights_key, True
        path = require_file(file if has_prefix else text, allow_archive=True)
        self._files[path.absolute()] = _fingerprint(path)
        weights = Weights(path, f"{prefix.strip('/')}/".lstrip("/") if has_prefix else None)
        start = head(path, 8)
        if start.startswith(b"PK"):
            read_npz(weights)
        elif start.startswith(b"\x89HDF"):
            weights.unpack(self._read_hdf5(path))
        elif start.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"ccopy_re", b"(dp")):
            message = (
                "this is a pickle, which could run code. Load it yourself and save it with `serializers.save_npz`."
            )
            raise InvalidError("pickle", message, file=path)
        elif self.source.kind == "vision":
            from onnxport_chainer.loading.caffemodel import read_caffemodel

            weights.unpack(read_caffemodel(path, self.source.name))
        else:
            require_file(path)
            message = (
                "this is neither a .npz nor an HDF5 file. For a .caffemodel, export its prototxt with --from caffe."
            )
            raise InvalidError("unknown_format", message, file=path)
        return weights

    def _error(self, failure: Failure) -> OnnxportError:
        code, message = failure["code"], failure["message"]
        file = self.source.path or self.job.source
        if code == "weights_unavailable":
            return self.job.weights_unavailable(f"the published weights of {self.job.source}", message)
        if code == "weights_do_not_fit" and self.weights:
            under = f" under {failure['prefix']!r}" if failure["prefix"] else ""
            faults = "; ".join(f"{fault}: {listing(names, 5)}" for fault, names in failure["faults"].items())
            message = f"the keys{under} do not fit the model ({faults}). Check --arg, and that these are its weights."
            file = self.weights.path
        if code == "ambiguous_weights" and self.weights:
            readings = {f"For {x or 'the top'}": ["--weights", f"{self.weights.path}:{x}"] for x in failure["prefixes"]}
            return self.job.ask(code, message, readings)
        if code == "unused_option":
            return unused_option(str(failure.get("where")), message)
        message += self.other_methods(failure.get("methods", ()))
        cause = failure.get("cause", message)
        if package := failure.get("package"):
            message += f" If it is your own, put it beside the model's file. {self.how_to_install(package)}"
        advice = message.removeprefix(cause).strip()
        return ERRORS[failure["status"]](code, cause, advice=advice, file=file, where=failure.get("where"))


def _with_half_the_cores(interpreter: workers.Interpreter) -> workers.Interpreter:
    """ONNX Runtime runs at the same time, and OpenBLAS slows down badly when its threads wait for a core."""
    if {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"} & os.environ.keys():
        return interpreter
    threads = {"OPENBLAS_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // 2))}
    return workers.Interpreter(interpreter.python, {**threads, **interpreter.variables})


def _fingerprint(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def _old_python(interpreter: workers.Interpreter) -> str | None:
    """Its name, if the interpreter is too old to start a worker."""
    command = [str(interpreter.python), "-c", "import sys; print('%d %d' % sys.version_info[:2])"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        said = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=30, check=True).stdout
        major, minor = map(int, said.split())
        return f"Python {major}.{minor}" if (major, minor) < (3, 6) else None
    return None


def _literal(key: str, value: object) -> str:
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        message = f"the argument {key} must be a Python literal. Build the model in a function of your own instead."
        raise UsageError("bad_arg", message) from None
    return repr(value)
