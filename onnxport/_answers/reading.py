"""Running a model on one input after another, and reading its outputs as classes or detections."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from onnxport._answers.accuracy import Accuracy
from onnxport._answers.agreement import require_agreement
from onnxport._answers.classes import Prediction, class_output, labels_misfit, top_classes, unnamed_class
from onnxport._answers.detections import Detection, find_detections, on_photo
from onnxport._answers.queries import query_classes
from onnxport._answers.tasks import Answer, Question, embedding_in
from onnxport._base.problems import Problem, Report, UsageError, listing, unused_option
from onnxport._base.specs import Array, Arrays
from onnxport._formats.metadata import Preprocessing
from onnxport._formats.onnx_file import OnnxFile, graphs
from onnxport._inputs.feeding import Feed, InputOptions, as_flags, files_read, load_feed
from onnxport._inputs.own_scaling import own_readings
from onnxport._inputs.photo_files import Photo
from onnxport._runtime.execution import BUILT_IN, Execution, Loaded, RuntimeFailed, TimeLimits, blamed, numeric_outputs

if TYPE_CHECKING:
    from PIL.Image import Image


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
    photo: str | None = None
    photos: list[RunReport] = field(default_factory=list)
    """With several photos, the answer for each."""
    preprocessing: Preprocessing | None = None
    inputs: list[Summary] = field(default_factory=list)
    outputs: list[Summary] = field(default_factory=list)
    top: list[Prediction] = field(default_factory=list)
    """The likeliest classes of the first sample, given a photo, or data and labels."""
    top_output: str | None = None
    """The output from which `top` was read."""
    detections: list[Detection] | None = None
    """For a detector, what it found in the first sample, best first."""
    answer: Answer | None = None
    """For a task folder, the answer to the text, photo or sound. For a file, only an embedding."""
    accuracy: Accuracy | None = None
    saved: Path | None = None
    drawn: Path | None = None
    _arrays: Arrays = field(default_factory=dict, repr=False, compare=False)
    _feed: Arrays = field(default_factory=dict, repr=False, compare=False)
    _picture: Image | None = field(default=None, repr=False, compare=False)

    @property
    def arrays(self) -> Arrays:
        """The outputs in full, by name."""
        return self._arrays


class Reader:
    """Answers for one ONNX file, which is loaded once. The time limit is for each run."""

    def __init__(self, file: OnnxFile, options: InputOptions, question: Question, time_limit: float) -> None:
        self._file, self._options, self._question, self._time_limit = file, options, question, time_limit
        self._loaded: Loaded | None = None
        nodes = (node for graph in graphs(file.model.graph) for node in graph.node)
        self._suppresses = any(node.op_type == "NonMaxSuppression" for node in nodes)
        self.files = files_read(file, {})

    def close(self) -> None:
        if self._loaded:
            self._loaded.close()

    def answer(self, report: RunReport, photo: Photo | None) -> None:
        """Fill in the report. If it is not known how to prepare the photo, every usual way must give one answer."""
        image = None
        if photo is not None:
            from onnxport._inputs.photo_reading import open_photo  # Pillow is slow to import

            image = open_photo(photo)
        options: InputOptions = {**self._options, "image": image}
        feed = load_feed(self._file, options)
        feeds = self._each_way(options, feed.assumed_preset) if feed.assumed_preset else {"": feed}
        answers = {flags: self._read(report, each, image) for flags, each in feeds.items()}
        found, feed = next(iter(answers.values())), next(iter(feeds.values()))
        found.warnings += [require_agreement(answers)] if len(answers) > 1 else []
        if found.top:
            found.top = replace(self._question, warnings=found.warnings).likely(found.top, lambda x: x.probability)
        elif found.detections is None:
            self._question.refuse_min_score("the answer has no classes and no detections")
        vars(report).update(vars(found))
        if image is not None and self._question.draws:
            from onnxport._answers.drawing import picture_of

            steps = feed.preprocessing or Preprocessing()
            report._picture = picture_of(report.arrays, report.detections, image, steps, feed.labels)

    def _each_way(self, options: InputOptions, usual: str) -> dict[str, Feed]:
        from onnxport._inputs.presets import PRESETS

        ways = own_readings(self._file, options) or [{"preprocess": name} for name in dict.fromkeys([usual, *PRESETS])]
        return {as_flags(way): load_feed(self._file, cast(InputOptions, {**options, **way})) for way in ways}

    def _run(self, report: RunReport, feed: Arrays) -> Execution:
        wanted = numeric_outputs(self._file, report.warnings)
        try:
            self._loaded = self._loaded or Loaded(report.runtime, self._file.path, report.device, outputs=wanted)
            return self._loaded.run(feed, TimeLimits(self._time_limit))
        except RuntimeFailed as error:
            raise blamed(error, report.runtime) from None

    def _read(self, blank: RunReport, feed: Feed, image: Image | None) -> RunReport:
        report = replace(blank, input=feed.origin, preprocessing=feed.preprocessing, _feed=feed.arrays)
        report.inputs = [_summary(name, array) for name, array in feed.arrays.items()]
        report.warnings = [*blank.warnings, *feed.warnings]
        done = self._run(report, feed.arrays)
        report.version, report.cpu_nodes = done.version, done.cpu_nodes
        report.warnings += done.warnings
        _read_outputs(report, done.outputs)
        if feed.origin == "random":
            return report
        found = find_detections(done.outputs, feed.labels, suppresses=self._suppresses)
        if classes := query_classes(done.outputs):
            self._check_queries(report, feed, classes, are_read=found is not None)
        if found is None:
            self._read_classes(report, feed)
            return report
        if self._question.top != Question.top:
            raise unused_option("--top", "the answer has detections", "Use --min-score.")
        if self._options.get("labels") and "" in (feed.labels or ()):
            raise unnamed_class()
        question = replace(self._question, warnings=report.warnings)
        report.detections = question.likely(found, lambda x: x.score, are_boxes=True)
        if image is not None:
            from onnxport._inputs.photo import placement, seen_region

            steps = feed.preprocessing or Preprocessing()
            report.detections = on_photo(report.detections, placement(image, steps).size, seen_region(image, steps))
        return report

    def _check_queries(self, report: RunReport, feed: Feed, classes: int, *, are_read: bool) -> None:
        if self._options.get("labels") and len(feed.labels or ()) not in (classes, classes - 1):
            raise labels_misfit(feed.labels or (), classes)
        if not are_read:
            cause = "the boxes are not listed, because their scores may be a softmax or a sigmoid."
            advice = "The number of classes would tell: pass their names with --labels."
            if self._question.draws or self._question.min_score is not None:
                raise UsageError("labels_needed", cause, advice=advice)
            report.warnings.append(Problem("labels_needed", f"{cause} {advice}"))

    def _read_classes(self, report: RunReport, feed: Feed) -> None:
        if not feed.labels and "logits" not in report.arrays and (embedding := embedding_in(report.arrays)):
            report.answer = embedding
        elif feed.origin == "image" or (feed.origin == "data" and feed.labels):
            report.top = top_classes(self._file.model, report.arrays, feed.labels, self._question.top)
            report.top_output = class_output(report.arrays, feed.labels) if report.top else None
        if feed.labels and report.top_output and report.top[0].label is None:
            scores = report.arrays[report.top_output]
            classes = scores[0].size if scores.ndim > 1 else scores.size
            misfit = labels_misfit(feed.labels, classes)
            if self._options.get("labels"):
                raise misfit
            advice = "The classes are shown by number. Pass the right list with --labels."
            report.warnings.append(Problem("labels_do_not_fit", f"{misfit.cause}. {advice}"))


def _read_outputs(report: RunReport, outputs: Arrays) -> None:
    report._arrays = {name: np.array(array) for name, array in outputs.items()}
    report.outputs = [_summary(name, array) for name, array in outputs.items()]
    if spoilt := [name for name, array in outputs.items() if np.isnan(array).any() or np.isposinf(array).any()]:
        message = f"{listing(spoilt)} holds NaN or infinity. Check the input, and run `onnxport check` on the model."
        report.warnings.append(Problem("non_finite_output", message, report.model))


def _summary(name: str, array: Array) -> Summary:
    finite = array[np.isfinite(array)]
    figures = (finite.min(), finite.mean(dtype=np.float64), finite.max()) if finite.size else ()
    return Summary(name, array.shape, array.dtype.name, *map(float, figures))
