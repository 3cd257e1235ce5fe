"""The entry point of the Caffe2 exporter. It is imported to recognise any source, so it loads little."""

from pathlib import Path

from onnxport.plugin import FileKind, GraphExporter, Job, SourceGraph
from onnxport_caffe2.recognition import is_caffe2, may_be_caffe2


class Caffe2Exporter(GraphExporter):
    uses = ("weights", "predict", "init", "python", "converters", "state")

    def recognises(self, job: Job) -> bool:
        return is_caffe2(job)

    def identify(self, path: str, start: bytes) -> FileKind | None:
        if not may_be_caffe2(path, start):
            return None
        from onnxport_caffe2.sources import identify

        return identify(Path(path))

    def read(self, job: Job) -> SourceGraph:
        from onnxport_caffe2.graph import Caffe2Graph

        return Caffe2Graph(job)
