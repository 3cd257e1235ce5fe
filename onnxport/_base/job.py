"""A request to convert a model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from onnxport._base.problems import Problem, Progress, UnavailableError, UsageError, add_new, no_progress
from onnxport._base.shell import shell_words
from onnxport._base.specs import Arrays, TensorSpec

DEFAULT_OPSET = 18
T = TypeVar("T")


@dataclass(frozen=True)
class Sample:
    """One set of the user's real inputs."""

    name: str
    """How the report calls it."""
    arrays: Arrays
    file: str | None = None
    others: Sequence[str] = ()
    """The names of what else its file holds, such as text."""


@dataclass(frozen=True, kw_only=True)
class Script:
    """The user's script that `capture` runs, with the options of that command."""

    words: Sequence[str]
    """What would follow `python` on a command line."""
    module: str | None
    calls: int
    evaluation_mode: bool
    untrained: bool
    may_load: bool
    """Whether it has a line that loads weights."""
    on_output: Callable[[str], None]

    def request(self, job: Job) -> dict[str, Any]:
        """For the process that runs it. That has a temporary folder of its own, and the script must have the user's."""
        variables = {name: os.environ.get(name) for name in ("TMPDIR", "TEMP", "TMP")}
        choice = {"module": self.module, "calls": self.calls, "batch_statistics": job.batch_statistics}
        return {"words": list(self.words), "variables": variables, **choice}


@dataclass(frozen=True, kw_only=True)
class Job:
    """One request to convert a model, with the options as the user gave them."""

    source: str | None = None
    model: object | None = None
    """A live model passed to the Python API in place of `source`."""
    weights: str | None = None
    weights_key: str | None = None
    """The KEY of `--weights FILE:KEY`, for an exporter that `uses` it. `weights` is then the file alone."""
    predict: str | None = None
    init: str | None = None
    inputs: Sequence[TensorSpec] = ()
    dims: Mapping[str, int] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    args: Mapping[str, object] = field(default_factory=dict)
    data: Sequence[Sample] = ()
    """Real inputs, from `--data` and from the recording in `--expect`."""
    images: Sequence[str] = ()
    photo_options: Mapping[str, Any] = field(default_factory=dict)
    """Those given of `--preprocess`, `--mean` and the others that say how a photo is prepared."""
    call: Mapping[str, object] = field(default_factory=dict)
    """Constant arguments for the model's `forward`."""
    batch_statistics: bool = False
    state: str | None = None
    """`carry` or `reset`, for a model that keeps state between calls. None carries it if that is safe, or asks."""
    task: str | None = None
    """With a task the result is a folder, and not one file."""
    layout: str | None = None
    """The client for which that folder is arranged."""
    opset: int = DEFAULT_OPSET
    portable: bool = False
    wants_reference: bool = True
    """False when nothing will be compared with the framework, so the exporter need not prepare it."""
    requires_reference: bool = False
    """Whether the user asked for the comparison, with `--verify require`."""
    trust_pickle: bool = False
    trust_remote_code: bool = False
    revision: str | None = None
    """The branch, tag or commit of a model that is downloaded."""
    python: str | None = None
    """An interpreter of the user's that has the source framework."""
    converters: Sequence[str] = ()
    """Python files that hold the user's own converters."""
    command: str = "onnxport export"
    """The same request as a shell command, without `--weights`."""
    command_end: str = ""
    """What must follow the options of that command: for `capture`, the script and its arguments."""
    progress: Progress = no_progress
    warnings: list[Problem] = field(default_factory=list)
    _settings_read: set[str] = field(default_factory=set, repr=False, compare=False)

    def setting(self, key: str, default: T, choices: Sequence[T] = ()) -> T:
        """The value of `--arg KEY`, of the default's type. A key that nothing asks for is a usage error."""
        self._settings_read.add(key)
        value: Any = self.args.get(key, default)
        if type(default) in (str, float) and type(value) in (int, float):
            value = type(default)(value)  # type: ignore[call-arg]
        if (default is not None and type(value) is not type(default)) or (choices and value not in (default, *choices)):
            wanted = " or ".join(map(str, choices)) or f"a value like {default!r}"
            raise UsageError("bad_arg", f"--arg {key} takes {wanted}, not {value!r}.")
        return cast(T, value)

    def warn(self, code: str, message: str, *, op: str | None = None, where: str | None = None) -> None:
        """Add a note to the report, once."""
        add_new(self.warnings, [Problem(code, message, op=op, where=where)])

    def ask(
        self, code: str, question: str, readings: Mapping[str, Sequence[str]], *, where: str | None = None
    ) -> UsageError:
        """The error for something that the source leaves open, and that changes the result.

        `readings` has the options that choose each meaning, like `{"To round up": ["--arg", "pooling=full"]}`. The
        message gives the whole command for each.
        """
        details, file = [], ":".join(part for part in (self.weights, self.weights_key) if part is not None)
        for meaning, options in readings.items():
            weights = [] if not file or "--weights" in options else ["--weights", file]
            details += [f"{meaning}:", f"  {self.command} {shell_words([*weights, *options])}{self.command_end}"]
        return UsageError(code, question, details=details, file=self.source or self.predict, where=where)

    def weights_unavailable(self, what: str, cause: str) -> UnavailableError:
        """The error for published weights that cannot be had. Untrained ones are offered, never substituted."""
        return UnavailableError(
            "weights_unavailable",
            f"{what} cannot be downloaded ({cause}). Use a file of your own, or untrained weights:",
            details=[f"{self.command} --weights FILE", f"{self.command} --weights none"],
        )
