"""The process that tests one model. It saves its report at every stage, so a crash loses nothing that came before."""

from __future__ import annotations

import dataclasses
import os
import pickle
import sys
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from onnxport._base.open_files import move
from onnxport._base.options import PHOTO_OPTIONS
from onnxport._base.problems import Problem, Report, listing, reporting, start_logging
from onnxport._exporting.jobs import parse_inputs
from onnxport._formats.task_folder import read_folder
from onnxport._inputs.data import first_rows, read_samples, user_samples
from onnxport._inputs.photo_files import photo_files
from onnxport._smoke.keys import KEYS, PATH_KEYS
from onnxport._smoke.manifest import Model
from onnxport._smoke.results import ModelReport
from onnxport._smoke.shipped import guard

_EXPORT_PHOTOS = 2
"""Of the photos that `optimize` calibrates on, `export` verifies on this many."""


@dataclass(frozen=True)
class Commands:
    """The functions of the Python API. They are pickled by name, so the child process imports its own."""

    export: Callable[..., Report]
    optimize: Callable[..., Report]
    check: Callable[..., Report]
    compare: Callable[..., Report]


@dataclass(frozen=True)
class Task:
    model: Model
    commands: Commands
    home: Path
    """The manifest's folder."""
    out_dir: Path
    scratch: Path
    verbose: bool

    @property
    def report_file(self) -> Path:
        return self.scratch / "report"


class _Test:
    def __init__(self, task: Task) -> None:
        self._task, self._commands = task, task.commands
        self._report = ModelReport(name=task.model.name, source=task.model.source, xfail=task.model.xfail)
        self._is_onnx = False
        self._opset = ""
        """The prefix that names the opset in messages, if the model has several."""

    def run(self) -> None:
        model = self._task.model
        with reporting(self._report):
            os.chdir(self._task.home)
            paths = {key: _on_disk(model.options[key]) for key in PATH_KEYS.values() if key in model.options}
            options = {**model.options, **paths}
            self._is_onnx = dataclasses.replace(model, options=options).is_onnx_in(Path())
            for index, (opset, file) in enumerate(model.files().items()):
                self._opset = f"opset {opset}: " if len(model.opsets) > 1 else ""
                own = {**options, "opset": opset}
                if model.records and not index:
                    own["record"] = os.path.expanduser(own.pop("expect"))
                self._test(self._task.out_dir / file, own)
                if (self._is_onnx and model.optimize is None) or (model.records and not self._report.ok):
                    break
        self._save(None)

    def _test(self, file: Path, options: dict[str, Any]) -> None:
        self._progress("Loading")
        model = self._task.model
        if model.optimize is not None:
            document = self._optimize(file, options)
        elif self._is_onnx:
            file, document = Path(options["source"]), self._export(None, options)
        else:
            document = self._export(file, options)
        if document is None:
            return
        self._progress("Checking")
        checked = self._commands.check(file, run=options.get("verify") != "off", time_limit=model.timeout)
        if not self._record(checked) or not model.runtimes:
            return
        self._progress("Comparing")
        # A recording holds the source's results, which a lower precision or another interface no longer gives.
        data = None if model.optimize else options.get("expect") or options.get("record")
        for path in read_folder(file).models if file.is_dir() else [file]:
            compared = self._commands.compare(
                path, runtimes=model.runtimes, data=data, tolerance=options.get("tolerance"), time_limit=model.timeout
            )
            document["runtimes"] += compared.to_dict()["runtimes"]
            self._record(compared)

    def _export(self, file: Path | None, options: dict[str, Any]) -> dict[str, Any] | None:
        """The model's document, or None if this failed. A default for which the model has no use is left out.

        With no `file`, the source is ONNX already, and is only verified.
        """
        export = partial(self._commands.export, output=file) if file else guard
        exported = export(progress=self._progress, **options)
        unused = [str(problem.where) for problem in exported.problems if problem.code == "unused_option"]
        inherited = [option for option in unused if option in self._task.model.inherited]
        if inherited and (fewer := _without(options, inherited)) != options:
            message = f"[defaults] has {listing(inherited)}, for which this model has no use."
            self._report.warnings.append(Problem("unused_option", message))
            return self._export(file, fewer)
        document: dict[str, Any] = exported.to_dict() | {"runtimes": []}
        self._report.exports.append(document)
        return document if self._record(exported) else None

    def _optimize(self, file: Path, options: dict[str, Any]) -> dict[str, Any] | None:
        """Optimise a source that is ONNX already, or else what exporting it gives. Only the result is kept."""
        source, document = options.get("source"), None
        accuracy = {key: options.pop(key) for key in ("truth", "max_accuracy_drop") if key in options}
        shared = ["data", "images", "labels", "tolerance", "external_data", *PHOTO_OPTIONS]
        if self._is_onnx:
            shared += ["inputs", "outputs", "dims", "opset"]
            own = {key: value for key, value in options.items() if key in ("source", "expect", "verify", "tolerance")}
            if "expect" in options and (document := self._export(None, own)) is None:
                return None
        else:
            source = self._task.scratch / "exported" / file.name
            if (document := self._export(source, options | _for_export(options, accuracy.get("truth")))) is None:
                return None
        arguments = {key: options[key] for key in shared if key in options} | dict(self._task.model.optimize or {})
        arguments |= {key: _on_disk(arguments[key]) for key in ["text_file"] if key in arguments}
        optimized = self._commands.optimize(source, file, progress=self._progress, **arguments, **accuracy)
        found = optimized.to_dict()
        if document is None:
            verification = (found["files"] or [found])[-1]["verification"]
            self._report.exports.append(document := {"verification": verification, "runtimes": []})
        after = found["after"] or {}
        document |= {key: found[key] for key in ("output", "data_file", "accuracy")} | {"optimize": found}
        document |= {key: found[key] or document.get(key, []) for key in ("inputs", "outputs")}
        document |= {"size_bytes": after.get("size_bytes"), "opset": after.get("opset", document.get("opset"))}
        return document if self._record(optimized) else None

    def _record(self, step: Report) -> bool:
        report = self._report
        if report.ok:
            report.status = step.status
        report.problems += [self._restate(problem, self._opset) for problem in step.problems]
        known = {(warning.code, warning.op) for warning in report.warnings}
        report.warnings += [self._restate(w, "") for w in step.warnings if (w.code, w.op) not in known]
        return step.ok

    def _restate(self, problem: Problem, prefix: str) -> Problem:
        """Add the prefix, and drop the name of a temporary file, which is gone when the report is read."""
        temporary = problem.file is not None and Path(problem.file).is_relative_to(self._task.scratch)
        return dataclasses.replace(problem, message=prefix + problem.message, file=None if temporary else problem.file)

    def _progress(self, stage: str) -> None:
        self._save(self._opset + stage)

    def _save(self, stage: str | None) -> None:
        part = self._task.report_file.with_suffix(".part")
        part.write_bytes(pickle.dumps(dataclasses.replace(self._report, _stage=stage)))
        move(part, self._task.report_file)


def _for_export(options: dict[str, Any], truth: str | None) -> dict[str, Any]:
    """Of the many samples that `optimize` gets, `export` gets a few. A task prepares its own photos."""
    changes: dict[str, Any] = dict.fromkeys(PHOTO_OPTIONS if "task" in options else ())
    if truth and "data" in options:
        labelled = user_samples(read_samples(options["data"]), (), truth, None, []).data
        changes["data"] = [sample.arrays for sample in first_rows(labelled, parse_inputs(options.get("inputs", ())))]
    return changes | {"images": photo_files(options.get("images", ()), [])[:_EXPORT_PHOTOS]}


def _without(options: dict[str, Any], unwanted: list[str]) -> dict[str, Any]:
    """The arguments of `export` less some, which are spelt like `--weights` or `--arg KEY`."""
    options = dict(options)
    for flag, _, key in (option.removeprefix("--").partition(" ") for option in unwanted):
        table = options.pop("opset" if flag == "opset" else KEYS[flag].parameter, {})
        if key:
            options[KEYS[flag].parameter] = {other: value for other, value in table.items() if other != key}
    return options


def _on_disk(path: str | list[str]) -> str | list[str]:
    """The Unicode form of the path that exists: macOS stores an accent apart from its letter, and editors do not."""
    if isinstance(path, list):
        return [str(_on_disk(item)) for item in path]
    forms = [os.path.expanduser(path), unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]
    return next((form for form in forms if os.path.exists(form) or os.path.isfile(form.rpartition(":")[0])), path)


def main() -> None:
    task: Task = pickle.loads(Path(sys.argv[1]).read_bytes())
    start_logging(task.verbose)
    _Test(task).run()
    os._exit(0)  # a thread that the model's code left running must not hold up the result
