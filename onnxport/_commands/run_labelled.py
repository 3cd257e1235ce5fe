"""`run --truth`: a model's accuracy on labelled samples."""

from __future__ import annotations

from onnxport._answers.accuracy import Scoring
from onnxport._answers.classes import labels_to_store
from onnxport._answers.reading import RunReport
from onnxport._base.problems import Progress, add_new
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs, output_specs
from onnxport._inputs.data import samples_in
from onnxport._inputs.dataset import Dataset
from onnxport._inputs.feeding import InputOptions
from onnxport._inputs.labels import labels_from
from onnxport._inputs.own_scaling import with_own_scaling
from onnxport._runtime.execution import Loaded, RuntimeFailed, TimeLimits, blamed, numeric_outputs


def measure_accuracy(
    file: OnnxFile, report: RunReport, options: InputOptions, truth: str, seconds: float, progress: Progress
) -> None:
    """The time limit is for each batch."""
    metadata, given = read_metadata(file.model), samples_in(options, truth, None, report.warnings)
    specs = input_specs(file.model, [name for sample in given.data for name in sample.arrays])
    dataset = Dataset(specs, metadata, given, with_own_scaling(file, options), report.warnings)
    labels = labels_from(options.get("labels"))
    scoring = Scoring(dataset, labels_to_store(labels, output_specs(file.model)) if labels else metadata.labels)
    report.input = dataset.origin
    try:
        with Loaded(report.runtime, file.path, report.device, outputs=numeric_outputs(file, report.warnings)) as loaded:
            for batch in dataset.batches(progress):
                done = loaded.run(batch.feed, TimeLimits(seconds))
                scoring.add(batch, done.outputs)
                report.version, report.cpu_nodes = done.version, done.cpu_nodes
                add_new(report.warnings, done.warnings)
    except RuntimeFailed as error:
        raise blamed(error, report.runtime) from None
    report.accuracy = scoring.accuracy()
