"""Turning the user's options into a job."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from onnxport._base.job import DEFAULT_OPSET, Job
from onnxport._base.problems import StrPath, UsageError
from onnxport._base.shell import shell_words
from onnxport._base.specs import TensorSpec, parse_input, spell_input
from onnxport._inputs.data import read_samples
from onnxport._portable import PORTABLE_OPSET
from onnxport._runtime.ort import KNOWN_OPSET, OLDEST_OPSET, newest_opset


def make_job(
    source: object,
    *,
    paths: Mapping[str, StrPath | None],
    inputs: str | Iterable[str | TensorSpec],
    outputs: str | Iterable[str],
    opset: int | None,
    portable: bool,
    others: Mapping[str, object],
    converters: StrPath | Iterable[StrPath] = (),
    data: object = None,
    images: StrPath | Iterable[StrPath] = (),
    **rest: Any,
) -> Job:
    """`paths` holds the options that name a file, and `others` the flags that only `Job.command` repeats."""
    if source is None and paths["predict"] is None:
        raise UsageError("no_source", "no model was named. Pass a SOURCE: see `onnxport export --help`.")
    specs = parse_inputs(inputs)
    rest |= {key: None if path is None else os.fspath(path) for key, path in paths.items()}
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    job = Job(
        source=text,
        model=source if text is None else None,
        inputs=specs,
        outputs=list(dict.fromkeys([outputs] if isinstance(outputs, str) else outputs)),
        opset=choose_opset(opset, portable),
        portable=portable,
        converters=path_list(converters),
        data=read_samples(data),
        images=path_list(images),
        **rest,
    )
    return replace(job, command=_command(job, others))


def parse_inputs(inputs: str | Iterable[str | TensorSpec]) -> list[TensorSpec]:
    specs = [parse_input(s) if isinstance(s, str) else s for s in ([inputs] if isinstance(inputs, str) else inputs)]
    named = [spec.name for spec in specs if spec.name]
    if twice := {name for name in named if named.count(name) > 1}:
        raise UsageError("bad_input", f"--input names {min(twice)!r} twice. Give each input once.")
    return specs


def path_list(files: StrPath | Iterable[StrPath]) -> list[str]:
    return [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]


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
        *(("--converters", file) for file in job.converters),
        *(("--data", sample.name) for sample in job.data if sample.is_file),
        *(("--image", file) for file in job.images),
        *(("--call", f"{key}={value!r}") for key, value in job.call.items()),
        ("--batch-statistics", job.batch_statistics),
        ("--state", job.state),
    ]
    words = ["onnxport", "export"]
    for flag, value in options:
        if value is not None and value is not False:
            words += filter(None, [flag] if value is True else [flag, str(value)])
    return shell_words(words)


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
