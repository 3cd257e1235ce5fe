"""Turning the user's options into a job."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from itertools import chain
from typing import Any

from onnxport._base.job import DEFAULT_OPSET, Job, Script
from onnxport._base.options import PHOTO_OPTIONS, ExportOptions, Kind, Option, SourceOptions, options_of
from onnxport._base.problems import Problem, Progress, StrPath, UsageError
from onnxport._base.shell import shell_words
from onnxport._base.specs import TensorSpec, parse_input, spell_input
from onnxport._inputs.data import UserSamples, first_rows, read_samples, samples_of, user_samples
from onnxport._portable import PORTABLE_OPSET
from onnxport._runtime.ort import KNOWN_OPSET, OLDEST_OPSET, newest_opset
from onnxport._verify.replay import Replay

_MOST_PHOTOS = 8
"""More than these are not held in memory together."""


def make_job(options: SourceOptions, progress: Progress, warnings: list[Problem], script: Script | None = None) -> Job:
    """Each option goes into the job's field of the same name, if it has one. The job adds to `warnings`."""
    declared = options_of(options)
    for name, option in declared.items():
        if option.choices and (value := getattr(options, name)) not in (option.default, *option.choices):
            choices = " or ".join(filter(None, (", ".join(option.choices[:-1]), option.choices[-1])))
            raise UsageError("bad_option", f"{option.flag} takes {choices}, not {value!r}.")
    if options.source is None and options.predict is None:
        raise UsageError("no_source", "no model was named. Pass a SOURCE: see `onnxport export --help`.")
    values = {name: _normalised(name, option.kind, getattr(options, name)) for name, option in declared.items()}
    values["opset"] = choose_opset(options.opset, options.portable)
    source = os.fspath(options.source) if isinstance(options.source, str | os.PathLike) else None
    return Job(
        **{field.name: values[field.name] for field in fields(Job) if field.name in values},
        source=source,
        model=options.source if source is None else None,
        photo_options={key: values[key] for key in PHOTO_OPTIONS if values.get(key) is not None},
        wants_reference=values.get("verify", "off") != "off",
        requires_reference=values.get("verify") == "require",
        command=_command("capture" if script else "export", None if script else source, declared, values),
        command_end=f" -- {shell_words(script.words)}" if script else "",
        progress=progress,
        warnings=warnings,
    )


def with_samples(job: Job, options: ExportOptions, replay: Replay | None) -> tuple[Job, UserSamples | None]:
    """The job with the inputs that are traced and give the shapes. If those are not all, all are returned too."""
    recorded = samples_of(replay.recording, replay.path)[:1] if replay else []
    data = job.data or (recorded if options.truth and not job.images else [])
    samples = user_samples(data, job.images, options.truth, options.max_accuracy_drop, job.warnings)
    if not samples.truth and (len(samples.photos) <= _MOST_PHOTOS or job.task):
        return replace(job, data=[*data, *recorded], images=samples.photos), None
    data = first_rows(samples.data, job.inputs) if samples.truth else data
    return replace(job, data=[*data, *recorded], images=samples.photos[:_MOST_PHOTOS]), samples


def _normalised(name: str, kind: Kind, value: Any) -> Any:
    """The one form that a job holds, of the several that the API accepts."""
    match kind:
        case "path":
            return os.fspath(value) if isinstance(value, str | os.PathLike) else value
        case "paths":
            return read_samples(value) if name == "data" else path_list(value)
        case "names":
            return list(dict.fromkeys([value] if isinstance(value, str) else value))
        case "inputs":
            return parse_inputs(value)
        case "sizes" | "settings":
            return value or {}
    return value


def parse_inputs(inputs: str | Iterable[str | TensorSpec]) -> list[TensorSpec]:
    specs = [parse_input(s) if isinstance(s, str) else s for s in ([inputs] if isinstance(inputs, str) else inputs)]
    named = [spec.name for spec in specs if spec.name]
    if twice := {name for name in named if named.count(name) > 1}:
        raise UsageError("bad_input", f"--input names {min(twice)!r} twice. Give each input once.")
    return specs


def path_list(files: StrPath | Iterable[StrPath]) -> list[str]:
    return [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]


def _command(name: str, source: str | None, declared: Mapping[str, Option], values: Mapping[str, Any]) -> str:
    """The shell command that makes the same request. It lacks `--weights`, which a hint may have to replace."""
    values = {
        **values,
        "weights": None,
        "opset": None if values["portable"] or values["opset"] == DEFAULT_OPSET else values["opset"],
        "data": list(dict.fromkeys(sample.file for sample in values.get("data", ()) if sample.file)),
        "labels": values["labels"] if isinstance(values.get("labels"), str) else None,
    }
    words = {key: _words(option, values[key]) for key, option in declared.items()}
    start = ["onnxport", name, *words.pop("framework"), *filter(None, [source])]
    return shell_words(chain(start, *words.values()))


def _words(option: Option, value: Any) -> list[str]:
    flag = option.short_flag or option.flag
    match option.kind:
        case "flag":
            return [flag] if value else []
        case "inputs":
            texts = [spell_input(spec) for spec in value]
        case "sizes":
            texts = [f"{axis}={size}" for axis, size in value.items()]
        case "settings":
            texts = [f"{key}={item!r}" for key, item in value.items()]
        case "names" | "paths":
            texts = value
        case _:
            texts = [] if value == option.default else [str(value)]
    return [word for text in texts for word in (flag, text)]


def choose_opset(opset: int | None, portable: bool) -> int:
    if portable and opset not in (None, PORTABLE_OPSET):
        raise UsageError("bad_opset", f"--portable means opset {PORTABLE_OPSET}. Leave out --opset {opset}.")
    if opset is None:
        return PORTABLE_OPSET if portable else DEFAULT_OPSET
    if opset < OLDEST_OPSET or (opset > KNOWN_OPSET and opset > newest_opset()):
        message = f"--opset {opset} is out of range. Choose from {OLDEST_OPSET} to {newest_opset()}"
        later = ". A later one needs a newer onnx and onnxruntime." if opset > OLDEST_OPSET else "."
        raise UsageError("bad_opset", f"{message}, ONNX Runtime's newest{later}")
    return opset
