"""The entry point of the Keras exporter. It is imported to recognise any source, so it loads little."""

from onnxport.graph import head
from onnxport.plugin import FileKind, GraphExporter, Job, SourceGraph
from onnxport_keras.recognition import kind_of


class KerasExporter(GraphExporter):
    uses = ("weights", "python", "converters", "state")

    def recognises(self, job: Job) -> bool:
        return kind_of(str(job.source), head(job.source)) is not None

    def identify(self, path: str, start: bytes) -> FileKind | None:
        return kind_of(path, start)

    def read(self, job: Job) -> SourceGraph:
        from onnxport_keras.graph import KerasGraph

        return KerasGraph(job)
