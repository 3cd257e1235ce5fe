"""Watching one model's process, and all that it starts, under a time limit and a memory limit."""

from __future__ import annotations

import logging
import os
import pickle
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from onnxport._base.open_files import patiently
from onnxport._base.problems import OnnxportError, log
from onnxport._base.staging import staging
from onnxport._process.supervisor import Child, describe_exit
from onnxport._smoke.child import Commands, Task
from onnxport._smoke.manifest import Model
from onnxport._smoke.results import ModelReport, stage_of

_FOLDER_VARIABLES = ("PYTHONPATH", "ONNXPORT_HOME", "HF_HOME", "TORCH_HOME", "XDG_CACHE_HOME")


class ModelProcess:
    """Starts at once. Call `poll` until it gives a report, or `interrupt`."""

    def __init__(self, model: Model, commands: Commands, home: Path, out_dir: Path | None) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="onnxport-", ignore_cleanup_errors=True)
        scratch = Path(self._folder.name).absolute()
        self._task = Task(model, commands, home, out_dir or scratch / "out", scratch, log.isEnabledFor(logging.DEBUG))
        (scratch / "task").write_bytes(pickle.dumps(self._task))
        self._started = time.monotonic()
        self._peak = 0
        command = [sys.executable, "-Puc", "from onnxport._smoke.child import main; main()"]
        self._child = Child([*command, scratch / "task"], scratch, _variables(scratch))

    def so_far(self) -> ModelReport:
        """The report of a model that still runs. Its stage is "Finishing" while the process exits."""
        report = self._saved()
        report._stage = stage_of(report) or "Finishing"
        return report

    def _saved(self) -> ModelReport:
        try:
            report: ModelReport = pickle.loads(patiently(self._task.report_file.read_bytes))
        except FileNotFoundError:
            report = ModelReport(
                name=self._task.model.name,
                source=self._task.model.source,
                xfail=self._task.model.xfail,
                _stage="Starting",
            )
        report.seconds, report.peak_memory_bytes = round(time.monotonic() - self._started, 2), self._peak
        return report

    def poll(self) -> ModelReport | None:
        """The report, if the process has ended or has just been stopped for passing a limit."""
        model = self._task.model
        if (code := self._child.wait()) is not None:
            hint = " The system may have run out of memory." if code == -9 else ""
            ending = describe_exit(code, self._read_log()).rstrip(".")
            return self._end("crashed", f"{ending}.{hint} Run it again with -v to see its log.")
        self._peak = max(self._peak, self._resident_memory())
        if model.memory and self._peak > model.memory:
            used = f"it used {self._peak / 1e6:,.0f} MB, over the limit of {model.memory / 1e6:,.0f} MB"
            return self._end("out_of_memory", f"{used}. Raise `memory`, or use smaller inputs.")
        if time.monotonic() - self._started > model.timeout:
            return self._end(
                "timeout", f"it passed the limit of {model.timeout:g} s. Raise `timeout` if it needs longer."
            )
        return None

    def interrupt(self) -> ModelReport:
        return self._end("interrupted", "it was interrupted.")

    def _resident_memory(self) -> int:
        """The whole family's resident memory. Address space would mislead: PyTorch reserves far more than it uses."""
        total = 0
        with suppress(psutil.Error):
            root = psutil.Process(self._child.root_pid)
            for member in (root, *root.children(recursive=True)):
                with suppress(psutil.Error):
                    total += member.memory_info().rss
        return total

    def _end(self, code: str, cause: str) -> ModelReport:
        """Stop the process and remove its files. If the model had not finished, it fails with this code and cause."""
        self._child.stop()
        report = self._saved()
        if stage := stage_of(report):
            report.fail(code, f"at the stage {stage!r}, {cause}", "interrupted" if code == "interrupted" else "invalid")
            report._stage = None
            # Entering `staging` removes the partial files that a killed export left in the folder.
            with suppress(OnnxportError), staging(self._task.out_dir / "sweep.onnx"):
                pass
        if self._task.out_dir.is_relative_to(self._task.scratch):
            for export in report.exports:
                export.update(output=None, data_file=None, kept=None)
                (export.get("optimize") or {}).update(output=None, data_file=None)
        self._read_log()
        self._folder.cleanup()
        return report

    def _read_log(self) -> str:
        if said := self._child.said():
            log.debug("%r said:\n%s", self._task.model.name, said)
        return said


def _variables(scratch: Path) -> dict[str, str]:
    """Put temporary files in `scratch`, and make folders absolute, since the child changes its working folder."""
    variables = {"TMPDIR": str(scratch), "PYTHONIOENCODING": "utf-8:backslashreplace"}
    if sys.getfilesystemencoding() == "ascii":  # a manifest's names and paths are UTF-8, whatever the locale
        variables["PYTHONUTF8"] = "1"
    if sys.platform == "win32":
        variables |= {"TEMP": str(scratch), "TMP": str(scratch)}
    for name in _FOLDER_VARIABLES:
        if folders := os.environ.get(name):
            absolute = (os.path.abspath(os.path.expanduser(folder)) for folder in folders.split(os.pathsep))
            variables[name] = os.pathsep.join(absolute)
    return variables
