"""The entry point of the Caffe exporter. It is imported to recognise any source, so it loads little."""

from onnxport.plugin import FileKind, GraphExporter, Inspection, Job, SourceGraph


class CaffeExporter(GraphExporter):
    uses = ("weights", "python", "converters", "state")

    def recognises(self, job: Job) -> bool:
        from onnxport_caffe.sources import kind_of

        return kind_of(job.source) is not None

    def identify(self, path: str, start: bytes) -> FileKind | None:
        from onnxport_caffe.sources import identify

        return identify(path, start)

    def read(self, job: Job) -> SourceGraph:
        from onnxport_caffe.graph import CaffeGraph

        return CaffeGraph(job)

    def inspect(self, job: Job) -> Inspection:
        """Weights that merely lie beside the prototxt may be another network's, so they are not fitted to it."""
        from onnxport_caffe.graph import CaffeGraph

        return CaffeGraph(job, fits_weights=job.weights is not None).inspect()
