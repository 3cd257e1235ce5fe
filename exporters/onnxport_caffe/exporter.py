"""The entry point of the Caffe exporter. It is imported to recognise any source, so it loads little."""

from collections.abc import Sequence
from pathlib import Path

from onnxport.plugin import GraphExporter, Inspection, Job, SourceGraph


class CaffeExporter(GraphExporter):
    uses = ("weights", "python", "converters", "state")

    def recognises(self, job: Job) -> bool:
        from onnxport_caffe.sources import kind_of

        return kind_of(job.source) is not None

    def models_among(self, files: Sequence[Path], job: Job) -> list[Path]:
        from onnxport_caffe.sources import kind_of

        nets = [file for file in files if kind_of(file) == "prototxt"]
        lone = [file for file in files if file.suffix == ".caffemodel"]
        return [net for net in nets if "deploy" in net.name.lower()] or nets or lone

    def read(self, job: Job) -> SourceGraph:
        from onnxport_caffe.graph import CaffeGraph

        return CaffeGraph(job)

    def inspect(self, job: Job) -> Inspection:
        """Weights that merely lie beside the prototxt may be another network's, so they are not fitted to it."""
        from onnxport_caffe.graph import CaffeGraph

        return CaffeGraph(job, fits_weights=job.weights is not None).inspect()
