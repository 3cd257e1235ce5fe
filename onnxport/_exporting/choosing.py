"""Choosing the exporter for a job."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnxport._base import registry
from onnxport._base.job import Job
from onnxport._base.options import ExportOptions, options_of
from onnxport._base.problems import (
    InvalidError,
    OnnxportError,
    StrPath,
    UsageError,
    did_you_mean,
    listing,
    log,
    raise_together,
    unused_option,
)
from onnxport._base.registry import recognising
from onnxport._base.shell import shell_words
from onnxport._exporting.contract import Exporter
from onnxport._exporting.settings_files import with_files_read
from onnxport._formats.ownership import split_key
from onnxport._formats.sniff import head, looks_like_onnx, require_file
from onnxport._formats.task_folder import is_task_folder


def refuse_onnx(job: Job, framework: str | None) -> None:
    """Raise for a source that needs no export, unless a plugin reads such files."""
    if job.source and is_task_folder(job.source):
        message = "this is a task folder of ONNX models already. Try `onnxport check` or `onnxport run` on it."
        raise UsageError("already_onnx", message, file=job.source)
    if job.source and framework is None and looks_like_onnx(job.source) and not recognising(job):
        raise UsageError("already_onnx", "this is an ONNX model already. Try `onnxport check` on it.", file=job.source)


def choose_exporter(job: Job, framework: str | None) -> tuple[str, Exporter, Job]:
    """The framework, its exporter, and the job, whose source is now the model's file if it was a folder."""
    refuse_onnx(job, framework)
    candidates = recognising(job) if framework is None else [framework]
    if job.source and os.path.isdir(job.source) and not set(candidates) & set(recognising(job)):
        job, candidates = _look_inside(job, Path(job.source), candidates)
    if not candidates:
        raise _unrecognised(job)
    if len(candidates) > 1:
        options = " or ".join(f"--from {name}" for name in candidates)
        raise UsageError("ambiguous_source", f"several frameworks could read this. Add {options}.", file=job.source)
    exporter: Exporter = registry.load("exporters", candidates[0])()
    if exporter.uses is not None:
        specific = {name: option.flag for name, option in options_of(ExportOptions).items() if option.exporter_specific}
        unused = (flag for name, flag in specific.items() if name not in exporter.uses and getattr(job, name))
        raise_together(unused_option(option, f"a {candidates[0]} model does not take it") for option in unused)
        if "weights_key" in exporter.uses and job.weights:
            file, key = split_key(job.weights)
            job = replace(job, weights=file, weights_key=key)
        if "args" in exporter.uses:
            job = replace(job, args=with_files_read(job.args))
    return candidates[0], exporter, job


def _look_inside(job: Job, folder: Path, candidates: list[str]) -> tuple[Job, list[str]]:
    """The one model in a folder. Code is never taken from a folder, since the user did not ask to run it."""
    files = [file for file in sorted(folder.glob("[!.]*")) if file.is_file() and file.suffix != ".py"]
    found: dict[Path, list[str]] = {}
    for name in candidates or registry.names("exporters"):
        try:
            for file in _models_among(files, registry.load("exporters", name)()):
                found.setdefault(file, []).append(name)
        except Exception:
            log.debug("the exporter %s could not look into the folder", name, exc_info=True)
    if len(found) > 1:
        names = listing(file.name for file in found)
        message = f"the folder holds several models: {names}. Name one of them, {_or_scan(folder)}"
        raise UsageError("ambiguous_source", message, file=folder)
    return next(((replace(job, source=str(file)), names) for file, names in found.items()), (job, candidates))


def _models_among(files: Sequence[Path], exporter: Exporter) -> list[Path]:
    """Weights count only where there is no graph, and a graph for training only where none is for deployment."""
    kinds = {file: exporter.identify(str(file), head(file)) for file in files}
    graphs = [file for file in files if kinds[file] == "graph"]
    whole = [file for file in files if kinds[file] in ("model", "code")]
    saved = [file for file in files if kinds[file] == "checkpoint" and exporter.recognises(Job(source=str(file)))]
    saved += [file for file in files if kinds[file] == "weights"]
    return [file for file in graphs if "deploy" in file.name.lower()] or graphs or whole or saved


def _or_scan(folder: StrPath) -> str:
    return f"or list them all with: {shell_words(['onnxport', 'scan', folder, '-o', 'models.toml'])}"


def refuse_unused_settings(job: Job, exporter: Exporter) -> None:
    """Call it after converting, when the exporter has asked for every `--arg` that it needs."""
    if exporter.uses is not None and "args" not in exporter.uses:
        reason, known = "this model has no such setting", job._settings_read
        unused = (key for key in job.args if key not in known)
        raise_together(unused_option(f"--arg {key}", reason, did_you_mean(key, known).strip()) for key in unused)


def _unrecognised(job: Job) -> OnnxportError:
    source = job.source or job.predict
    advice = f"Name its framework with --from ({', '.join(registry.names('exporters'))})."
    if source is not None and os.path.isdir(source):
        message = f"no model lies directly in this folder. If some lie below it, name one, {_or_scan(source)}"
        return UsageError("unknown_source", message, file=source)
    if source is None:
        return UsageError("unknown_source", f"no model was recognised. {advice}", file=source)
    if not os.path.lexists(source) and os.path.isfile(code := source.rpartition(":")[0]):
        require_file(code)
        return UsageError("unknown_source", f"the file imports no framework that onnxport knows. {advice}", file=code)
    if not os.path.lexists(source) and (":" in source[2:] or not any(mark in source for mark in "./\\")):
        return UsageError("unknown_source", f"no such file. Is it a model's name? {advice}", file=source)
    require_file(source)
    return InvalidError("unknown_format", f"the content is no known model format, or is damaged. {advice}", file=source)
