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

    `advice` is for a graph that fails on an input. `time_limit` counts from now, for all runs together.
    A node that is running when it ends may finish.
    """

    def __init__(
        self,
        folder: Path,
        *,
        frugal: bool = False,
        time_limit: float | None = None,
        advice: str = "Check the input's size.",
    ) -> None:
        self._advice = advice
        self._folder, self._frugal, self._time_limit = folder, frugal, time_limit
        self._options = onnxruntime().RunOptions()
        self._timer = threading.Timer(time_limit or 0, setattr, (self._options, "terminate", True))
        if time_limit:
            self._timer.start()
        self._inputs: dict[str, Sequence[TensorSpec]] = {}
        self._sessions: dict[str, Session] = {}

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
            if self._time_limit and self._options.terminate:
                raise out_of_time(self._time_limit, self._folder) from None
            advice = "Try another --opset, or float32." if error.no_kernel else self._advice
            raise InvalidError("does_not_run", f"ONNX Runtime cannot run {graph}: {error}.", advice=advice) from None

    def close(self) -> None:
        """Windows cannot move a file that a session still maps."""
        self._timer.cancel()
        self._sessions.clear()
