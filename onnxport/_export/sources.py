"""Turning the user's options into a job, and choosing the exporter for it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from onnxport import _registry
from onnxport._contract import DEFAULT_OPSET, Exporter, Job
from onnxport._formats.sniff import head, require_file
from onnxport._graph.portable import PORTABLE_OPSET
from onnxport._ort import KNOWN_OPSET, OLDEST_OPSET, newest_opset
from onnxport._problems import InvalidError, OnnxportError, StrPath, UsageError, log
from onnxport._specs import TensorSpec, parse_input, spell_input


def make_job(
    source: object,
    *,
    paths: Mapping[str, StrPath | None],
    inputs: str | Iterable[str | TensorSpec],
    outputs: str | Iterable[str],
    opset: int | None,
    portable: bool,
    others: Mapping[str, object],
    **rest: Any,
) -> Job:
    """`paths` holds the options that name a file, and `others` the flags that only `Job.command` repeats."""
    if source is None and paths["predict"] is None:
        raise UsageError("no_source", "no model was named. Pass a SOURCE: see `onnxport export --help`.")
    specs = [parse_input(s) if isinstance(s, str) else s for s in ([inputs] if isinstance(inputs, str) else inputs)]
    named = [spec.name for spec in specs if spec.name]
    if twice := {name for name in named if named.count(name) > 1}:
        raise UsageError("bad_input", f"--input names {min(twice)!r} twice. Give each input once.")
    rest |= {key: None if path is None else os.fspath(path) for key, path in paths.items()}
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    job = Job(
        source=text,
        model=source if text is None else None,
        inputs=specs,
        outputs=list(dict.fromkeys([outputs] if isinstance(outputs, str) else outputs)),
        opset=_choose_opset(opset, portable),
        portable=portable,
        **rest,
    )
    return replace(job, command=_command(job, others))


def _command(job: Job, others: Mapping[str, object]) -> str:
    options = [
        ("--from", others["--from"]),
        (None, job.source),
        *(option for option in others.items() if option[0] != "--from"),
        ("--predict", job.predict),
        ("--init", job.init),
        *(("--input", spell_input(spec)) for spec in job.inputs),
        *(("--dim", f"{axis}={size}") for axis, size in job.dims.items()),
        *(("--output", name) for name in job.outputs),
        *(("--arg", f"{key}={value!r}") for key, value in job.args.items()),
        ("--portable", True) if job.portable else ("--opset", None if job.opset == DEFAULT_OPSET else job.opset),
        ("--trust-pickle", job.trust_pickle),
        ("--python", job.python),
    ]
    words = ["onnxport", "export"]
    for flag, value in options:
        if value is not None and value is not False:
            words += filter(None, [flag] if value is True else [flag, str(value)])
    return shlex.join(words)


def _choose_opset(opset: int | None, portable: bool) -> int:
    if portable and opset not in (None, PORTABLE_OPSET):
        raise UsageError("bad_opset", f"--portable means opset {PORTABLE_OPSET}. Leave out --opset {opset}.")
    if opset is None:
        return PORTABLE_OPSET if portable else DEFAULT_OPSET
    if opset < OLDEST_OPSET or (opset > KNOWN_OPSET and opset > newest_opset()):
        message = (
            f"--opset {opset} is out of range. Choose from {OLDEST_OPSET} to {newest_opset()}, ONNX Runtime's newest."
        )
        raise UsageError("bad_opset", message)
    return opset


def recognising(job: Job) -> list[str]:
    """The exporters that take the source for theirs. A broken plugin does not stop the others."""
    names = []
    for name in _registry.names("exporters"):
        try:
            if _registry.load("exporters", name)().recognises(job):
                names.append(name)
        except Exception:
            log.debug("the exporter %s could not look at the source", name, exc_info=True)
    return names


def choose_exporter(job: Job, framework: str | None) -> tuple[str, Exporter]:
    if framework is None:
        candidates = recognising(job)
        if not candidates:
            raise _unrecognised(job)
        if len(candidates) > 1:
            options = " or ".join(f"--from {name}" for name in candidates)
            raise UsageError("ambiguous_source", f"several frameworks could read this. Add {options}.", file=job.source)
        framework = candidates[0]
    exporter: Exporter = _registry.load("exporters", framework)()
    return framework, exporter


def looks_like_onnx(path: str | None) -> bool:
    """ONNX writers start with the IR version, which has been at least 3 since 2017."""
    start = head(path, 3)
    return len(start) == 3 and start[0] == 8 and 3 <= start[1] < 128 and start[2] & 7 in (0, 2)


def _unrecognised(job: Job) -> OnnxportError:
    source = job.source or job.predict
    advice = f"Name its framework with --from ({', '.join(_registry.names('exporters'))})."
    if source is None or os.path.isdir(source):
        return UsageError("unknown_source", f"no model was recognised. {advice}", file=source)
    if not os.path.lexists(source) and os.path.isfile(code := source.rpartition(":")[0]):
        require_file(code)
        return UsageError("unknown_source", f"the file imports no framework that onnxport knows. {advice}", file=code)
    if not os.path.lexists(source) and (":" in source[2:] or not any(mark in source for mark in "./\\")):
        return UsageError("unknown_source", f"no such file. Is it a model's name? {advice}", file=source)
    require_file(source)
    if looks_like_onnx(source):
        return UsageError("already_onnx", "this is an ONNX model already. Try `onnxport check` on it.", file=source)
    return InvalidError("unknown_format", f"the content is no known model format, or is damaged. {advice}", file=source)
