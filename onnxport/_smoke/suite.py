"""One run of a manifest: choosing its models, testing them and writing the reports."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from onnxport._base.problems import Problem, StrPath, UsageError, counted, listing, reporting
from onnxport._base.staging import replacing, staging
from onnxport._formats.ownership import refuse_model_overwrite, refuse_other_kind, refuse_overwrite, refuse_stranger
from onnxport._formats.task_folder import is_task_folder
from onnxport._smoke import documents
from onnxport._smoke.child import Commands
from onnxport._smoke.keys import KEYS, PATH_KEYS
from onnxport._smoke.manifest import Model, read_manifest
from onnxport._smoke.process import ModelProcess
from onnxport._smoke.recordings import with_recordings
from onnxport._smoke.results import SmokeReport
from onnxport._smoke.runner import Watcher, run_models, stop_requests
from onnxport._smoke.selection import matching, shard_of


@dataclass
class SmokeOptions:
    manifest: StrPath
    _: KW_ONLY
    select: str | Iterable[str] = ()
    shard: str | None = None
    jobs: int = 1
    timeout: float | None = None
    memory: str | None = None
    out_dir: StrPath | None = None
    record: bool = False
    junit: StrPath | None = None
    markdown: StrPath | None = None
    report: StrPath | None = None


def run_suite(options: SmokeOptions, commands: Commands, watch: Watcher) -> SmokeReport:
    report = SmokeReport()
    with reporting(report), stop_requests() as stop:
        if options.jobs < 1:
            raise UsageError("bad_option", f"--jobs takes a number from 1 up, not {options.jobs}.")
        limits = _read_limits(timeout=options.timeout, memory=options.memory)
        every = read_manifest(options.manifest, limits, report.warnings)
        models = matching(every, [options.select] if isinstance(options.select, str) else list(options.select))
        models = models if options.shard is None else shard_of(models, options.shard)
        manifest = Path(options.manifest)
        out_dir = None if options.out_dir is None else Path(options.out_dir).absolute()
        reports = [Path(path) for path in (options.junit, options.markdown) if path is not None]
        _require_writable(reports, out_dir, manifest, every, models)
        if options.junit is not None:
            refuse_other_kind(Path(options.junit), "a JUnit report", [".xml"], rb"<\?xml[^>]*>\s*<testsuites")
        if options.markdown is not None:  # the file of a CI job's summary has no extension
            refuse_other_kind(Path(options.markdown), "a Markdown report", [".md", ".markdown", ".txt", ""])
        started = time.monotonic()
        start = partial(ModelProcess, commands=commands, home=manifest.absolute().parent, out_dir=out_dir)
        models = with_recordings(models, manifest, options.record, report.warnings)
        waves = _waves(models, manifest.parent, out_dir)
        done = {found.name: found for wave in waves for found in run_models(wave, start, options.jobs, stop, watch)}
        report.models = [done[model.name] for model in models]
        report.seconds = round(time.monotonic() - started, 2)
        _conclude(report, options.record)
        if out_dir is None and any(model.file_name or model.options.get("keep_failed") for model in models):
            report.warnings.append(Problem("not_kept", "out and keep-failed keep nothing unless --out-dir is given."))
        _write(options.junit, documents.junit(report, manifest.stem))
        _write(options.markdown, documents.markdown(report))
    return report


def _waves(models: list[Model], home: Path, out_dir: Path | None) -> list[list[Model]]:
    """Recordings are made before other models read them, and files are written before they are guarded."""

    def turn(model: Model) -> int:
        return 0 if model.records else 2 if out_dir and _is_guarded(model, home) else 1

    return [[model for model in models if turn(model) == number] for number in range(3)]


def _is_guarded(model: Model, home: Path) -> bool:
    return model.optimize is None and model.is_onnx_in(home)


def _read_limits(**limits: object) -> dict[str, Any]:
    read = {}
    for name, value in limits.items():
        try:
            if value is not None:
                read[name] = KEYS[name].read(value)
        except UsageError as error:
            raise UsageError("bad_option", f"--{name} {error}") from None
    return read


def _require_writable(
    reports: list[Path], out_dir: Path | None, manifest: Path, models: list[Model], chosen: list[Model]
) -> None:
    """Check the destinations before any model runs, so that a bad path does not waste a long run."""
    if len({path.resolve() for path in reports}) < len(reports):
        raise UsageError("bad_option", "--junit and --markdown name the same file. Give each its own.")
    if out_dir and out_dir.exists() and not out_dir.is_dir():
        raise UsageError("bad_output_path", "--out-dir names a file. Name a folder.", file=out_dir)
    home = manifest.parent
    guarded = {model.name: os.path.realpath(home / str(model.source)) for model in models if _is_guarded(model, home)}
    written = [model for model in models if model.name not in guarded]
    kept = [out_dir / file for model in written for file in model.files().values()] if out_dir else []
    for path in reports:
        refuse_overwrite(path, [manifest, *_files_named(models, home)])
    inputs = [manifest, *_files_named(written, home)]  # a guarded file may be the one that another entry writes
    for path in kept:
        refuse_model_overwrite(path, inputs)
    for model in (model for model in chosen if model.name not in guarded and "task" not in model.options):
        for path in (out_dir / file for file in model.files().values()) if out_dir else ():
            if (not model.file_name or os.path.realpath(path) in guarded.values()) and not path.is_dir():
                refuse_stranger(path, "Choose another --out-dir, or another name for the model")
    for path in reports + [path / "model.onnx" if is_task_folder(path) else path for path in kept[:1]]:
        with staging(path):
            pass
    if out_dir:
        out_dir.mkdir(parents=True, exist_ok=True)


def _files_named(models: list[Model], home: Path) -> list[Path]:
    settings = [{**model.options, **(model.optimize or {})} for model in models]
    named = [own[key] for own in settings for key in PATH_KEYS.values() if key in own]
    paths = (path for item in named for path in (item if isinstance(item, list) else [item]))
    return [home / os.path.expanduser(path.removeprefix("hf:")) for path in paths]


def _conclude(report: SmokeReport, record: bool) -> None:
    total = counted(len(report.models), "model")
    if failed := [model.name for model in report.models if model.outcome == "failed"]:
        causes = {model.status for model in report.models if model.outcome == "failed"}
        report.status = "unavailable" if record and causes == {"unavailable"} else "invalid"
        report.problems.append(Problem("models_failed", f"{len(failed)} of {total} failed: {listing(failed)}."))
    if left := sum(model.outcome == "skipped" for model in report.models):
        report.status = "interrupted"
        report.problems.append(Problem("interrupted", f"interrupted with {left} of {total} not finished."))
    if not report.models:
        report.warnings.append(Problem("empty_shard", "this shard has no models. Use fewer shards."))


def _write(path: StrPath | None, text: str) -> None:
    if path is not None:
        with replacing(path) as staged:
            staged.write_text(text, encoding="utf-8", newline="\n")
