"""Running a model once, and reading its outputs as classes or detections."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from onnxport._answers.accuracy import Accuracy
from onnxport._answers.classes import Prediction, class_output, labels_misfit, top_classes, unnamed_class
from onnxport._answers.detections import Detection, find_detections, on_photo
from onnxport._answers.tasks import Answer
from onnxport._base.problems import Problem, Report, StrPath, listing
from onnxport._base.specs import Array, Arrays
from onnxport._formats.metadata import Preprocessing
from onnxport._formats.onnx_file import OnnxFile
from onnxport._inputs.feeding import Feed
from onnxport._runtime.execution import BUILT_IN, RuntimeFailed, TimeLimits, blamed, numeric_outputs, run_model


@dataclass(frozen=True)
class Summary:
    """An array in brief. The figures are of its finite values, and None if it has none."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    min: float | None = None
    mean: float | None = None
    max: float | None = None


@dataclass(kw_only=True)
class RunReport(Report):
    model: str | None = None
    runtime: str = BUILT_IN
    version: str | None = None
    device: str = "cpu"
    cpu_nodes: list[str] = field(default_factory=list)
    """The nodes that ran on the CPU although another device was asked for."""
    input: str | None = None
    """`image`, `data` or `random`."""
    preprocessing: Preprocessing | None = None
    inputs: list[Summary] = field(default_factory=list)
    outputs: list[Summary] = field(default_factory=list)
    top: list[Prediction] = field(default_factory=list)
    """The likeliest classes of the first sample, given a photo, or data and labels."""
    detections: list[Detection] | None = None
    """For a detector, what it found in the first sample, best first."""
    answer: Answer | None = None
    """For a task folder, the answer to the text, photo or sound."""
    accuracy: Accuracy | None = None
    saved: Path | None = None
    drawn: Path | None = None
    _arrays: Arrays = field(default_factory=dict, repr=False, compare=False)

    @property
    def arrays(self) -> Arrays:
        """The outputs in full, by name."""
        return self._arrays


@dataclass
class Reader:
    """Answers for one model, on one feed or several. `blank` is the report that each answer starts from."""

    file: OnnxFile
    blank: RunReport
    image: StrPath | None
    top: int
    min_score: float
    time_limits: TimeLimits
    has_own_labels: bool

    def answer(self, feed: Feed) -> RunReport:
        report = replace(self.blank, input=feed.origin, preprocessing=feed.preprocessing)
        report.inputs = [_summary(name, array) for name, array in feed.arrays.items()]
        report.warnings = [*self.blank.warnings, *feed.warnings]
        wanted = numeric_outputs(self.file, report.warnings)
        try:
            done = run_model(
                report.runtime,
                self.file.path,
                feed.arrays,
                device=report.device,
                outputs=wanted,
                time_limits=self.time_limits,
            )
        except RuntimeFailed as error:
            raise blamed(error, report.runtime) from None
        report.version, report.cpu_nodes = done.version, done.cpu_nodes
        report.warnings += done.warnings
        _read_outputs(report, done.outputs)
        if feed.origin != "random":
            report.detections = _likely(find_detections(done.outputs, feed.labels), self.min_score, report)
        if report.detections is None:
            self._read_classes(report, feed)
        elif self.has_own_labels and "" in (feed.labels or ()):
            raise unnamed_class()
        if self.image is not None and report.detections:
            from onnxport._inputs.photo import open_photo, placement, seen_region  # Pillow is slow to import

            photo, steps = open_photo(self.image), feed.preprocessing or Preprocessing()
            report.detections = on_photo(report.detections, placement(photo, steps).size, seen_region(photo, steps))
        return report

    def _read_classes(self, report: RunReport, feed: Feed) -> None:
        if feed.origin == "image" or (feed.origin == "data" and feed.labels):
            report.top = top_classes(self.file.model, report.arrays, feed.labels, self.top)
        if feed.labels and report.top and report.top[0].label is None:
            scores = report.arrays[str(class_output(report.arrays, feed.labels))]
            classes = scores[0].size if scores.ndim > 1 else scores.size
            misfit = labels_misfit(feed.labels, classes)
            if self.has_own_labels:
                raise misfit
            advice = "The classes are shown by number. Pass the right list with --labels."
            report.warnings.append(Problem("labels_do_not_fit", f"{misfit.cause}. {advice}"))


def _read_outputs(report: RunReport, outputs: Arrays) -> None:
    report._arrays = {name: np.array(array) for name, array in outputs.items()}
    report.outputs = [_summary(name, array) for name, array in outputs.items()]
    if spoilt := [name for name, array in outputs.items() if np.isnan(array).any() or np.isposinf(array).any()]:
        message = f"{listing(spoilt)} holds NaN or infinity. Check the input, and run `onnxport check` on the model."
        report.warnings.append(Problem("non_finite_output", message, report.model))


def _likely(found: list[Detection] | None, min_score: float, report: RunReport) -> list[Detection] | None:
    if not found:
        return found
    if found[0].score < min_score:
        message = f"no detection reaches --min-score {min_score:g}, so only the best one is shown."
        report.warnings.append(Problem("low_scores", message))
    return [detection for detection in found if detection.score >= min_score] or found[:1]


def _summary(name: str, array: Array) -> Summary:
    finite = array[np.isfinite(array)]
    figures = (finite.min(), finite.mean(dtype=np.float64), finite.max()) if finite.size else ()
    return Summary(name, array.shape, array.dtype.name, *map(float, figures))
