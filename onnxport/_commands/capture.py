"""The `capture` command: run a script, and export the model that it calls."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnxport._base import registry
from onnxport._base.arguments import takes_fields_of
from onnxport._base.job import Job, Script
from onnxport._base.options import NOT_FOR_CAPTURE, CaptureOptions, options_of
from onnxport._base.problems import Progress, UsageError, log, no_progress, raise_together, reporting, unused_option
from onnxport._base.shell import shell_words
from onnxport._base.specs import TensorSpec, spell_input
from onnxport._base.staging import staging
from onnxport._capture.calls import Calls
from onnxport._capture.choice import chosen_model
from onnxport._capture.export import CapturedExporter, CaptureExport, CaptureReport
from onnxport._capture.inputs import job_for
from onnxport._capture.scripts import framework_of, main_file
from onnxport._commands.export import check_options, fuser, target_of
from onnxport._exporting.contract import Exporter
from onnxport._exporting.jobs import make_job
from onnxport._exporting.renaming import new_names
from onnxport._formats.ownership import refuse_model_overwrite
from onnxport._formats.sniff import head
from onnxport._pages.writing import writes_page

__all__ = ["CaptureReport", "capture"]
_LOADS_WEIGHTS = re.compile(rb"load_(state_dict|npz|hdf5)\(")


@dataclass(kw_only=True)
class _Arguments(CaptureOptions):
    progress: Progress = no_progress
    on_output: Callable[[str], None] = log.debug


@writes_page
@takes_fields_of(_Arguments)
def capture(options: _Arguments) -> CaptureReport:
    """Run a script, and convert the model that it calls. The arguments are the options of `onnxport capture`.

    `source` is the script's path, or a list of the words that would follow `python` on a command line. The script
    really runs, in a child process, and can do whatever it does under Python. `on_output` gets what it prints.
    """
    report = CaptureReport()
    with reporting(report):
        words = _words(options.source)
        file = main_file(words)
        _check_options(options)
        script = Script(
            words=words,
            module=options.module,
            calls=options.calls,
            evaluation_mode=options.evaluation_mode,
            untrained=options.untrained,
            may_load=bool(file and _LOADS_WEIGHTS.search(head(file, 1 << 18))),
            on_output=options.on_output,
        )
        job = make_job(replace(options, source=words[words[0] == "-m"]), options.progress, report.warnings, script)
        target = target_of(job, options.output)
        refuse_model_overwrite(target, [part for word in words for part in (word, word.partition("=")[2])])
        with staging(target):  # before the script does anything
            pass
        report.framework = options.framework or framework_of(file)
        _capture(job, script, options, report, target, file)
    return report


def _words(source: object) -> list[str]:
    words: Sequence[Any] = [] if source is None else source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(word, str | os.PathLike) for word in words):
        raise UsageError(
            "bad_argument", "`source` takes a script's path, or a list of that and its arguments as strings."
        )
    return [os.fspath(word) for word in words]


def _check_options(options: CaptureOptions) -> None:
    given = {name: o for name, o in options_of(options).items() if name in NOT_FOR_CAPTURE and getattr(options, name)}
    raise_together(unused_option(option.flag, "the script builds the model and feeds it") for option in given.values())
    if options.calls < 1:
        raise UsageError("bad_option", f"--calls takes a positive number, not {options.calls}.")
    if options.evaluation_mode and options.batch_statistics:
        raise UsageError("bad_option", "--eval and --batch-statistics contradict each other. Leave out one of them.")
    check_options(options)


def _capture(
    job: Job, script: Script, options: CaptureOptions, report: CaptureReport, target: Path, file: Path | None
) -> None:
    exporter: Exporter = registry.load("exporters", str(report.framework))()
    job.progress(
        f"Running {shell_words(script.words)}, which can write files and do all else that it does under Python"
    )
    with closing(exporter.capture(job, script)) as captured:
        observed = captured.observed
        report.candidates = [candidate["name"] for candidate in observed["candidates"]] + observed["methods"]
        model = chosen_model(job, script, observed, captured.how_to_install(observed["ending"].get("package", "")))
        report.module = report.candidates[0]
        job.progress(f"Looking at the calls of {report.module}")
        (calls := Calls(captured, replace(job, outputs=list(new_names(job.outputs))))).settle(model["calls"])
        job, batch_may_be_fixed = job_for(calls, job)
        report.calls, report.options = len(job.data), _options(job.inputs, calls)
        exporter, is_untrained = (
            CapturedExporter(calls, batch_may_be_fixed),
            script.untrained and bool(model["untrained"]),
        )
        CaptureExport(job, options, report, target, None, None, exporter, file, is_untrained).run(fuser(job, options))
        names = [spec.name for spec in job.inputs]
        report.options = _options([spec for spec in report.inputs if spec.name in names], calls)


def _options(inputs: Sequence[TensorSpec], calls: Calls) -> list[str]:
    plain = [replace(spec, dtype=None if spec.dtype == "float32" else spec.dtype) for spec in inputs]
    literals = {key: text for key, text in calls.constants.items() if "<" not in text}
    words = [word for spec in plain for word in ("--input", spell_input(spec))]
    return words + [word for key, text in literals.items() for word in ("--call", f"{key}={text}")]
