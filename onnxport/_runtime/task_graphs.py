"""Running the graphs of a task folder in ONNX Runtime."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnxport._base.limits import out_of_time
from onnxport._base.problems import InvalidError
from onnxport._base.specs import Arrays, TensorSpec
from onnxport._formats.onnx_file import input_specs
from onnxport._formats.opening import open_model
from onnxport._runtime.ort import OrtError, Session, onnxruntime


class FolderGraphs:
    """Each graph is loaded when it is first run. `frugal` saves memory and time to start, for a few runs.

    `advice` is for a graph that fails on an input.
    """

    def __init__(self, folder: Path, *, frugal: bool = False, advice: str = "Check the input's size.") -> None:
        self._advice, self._folder, self._frugal = advice, folder, frugal
        self._options = onnxruntime().RunOptions()
        self._timer: threading.Timer | None = None
        self._inputs: dict[str, Sequence[TensorSpec]] = {}
        self._sessions: dict[str, Session] = {}

    def limit_time(self, seconds: float) -> None:
        """They count from now, for all runs together. A node that is running when they end may finish."""
        self._stop_timer()
        self._options.terminate = False
        self._timer = threading.Timer(seconds, setattr, (self._options, "terminate", True))
        self._timer.start()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def has(self, graph: str) -> bool:
        return (self._folder / graph).exists()

    def inputs(self, graph: str) -> Sequence[TensorSpec]:
        if graph not in self._inputs:
            self._inputs[graph] = input_specs(open_model(self._folder / graph).model)
        return self._inputs[graph]

    def feed_for(self, graph: str, feed: Arrays) -> Arrays:
        return {str(spec.name): np.ascontiguousarray(feed[str(spec.name)], spec.dtype) for spec in self.inputs(graph)}

    def run(self, graph: str, feed: Arrays) -> Arrays:
        feed = self.feed_for(graph, feed)
        try:
            if graph not in self._sessions:
                self._sessions[graph] = Session(self._folder / graph, frugal=self._frugal)
            return self._sessions[graph].run(feed, self._options)
        except OrtError as error:
            if self._timer and self._options.terminate:
                raise out_of_time(self._timer.interval, self._folder) from None
            advice = "Try another --opset, or float32." if error.no_kernel else self._advice
            raise InvalidError("does_not_run", f"ONNX Runtime cannot run {graph}: {error}.", advice=advice) from None

    def close(self) -> None:
        """Windows cannot move a file that a session still maps."""
        self._stop_timer()
        self._sessions.clear()
