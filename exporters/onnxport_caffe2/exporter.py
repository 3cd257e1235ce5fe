"""The entry point of the Caffe2 exporter. It is imported to recognise any source, so it loads little."""

from onnxport.plugin import GraphExporter, Job, SourceGraph


class Caffe2Exporter(GraphExporter):
    uses = ("weights", "predict", "init", "python", "converters", "state")

    def recognises(self, job: Job) -> bool:
        from onnxport_caffe2.recognition import is_caffe2

        return is_caffe2(job)

    def read(self, job: Job) -> SourceGraph:
        from onnxport_caffe2.graph import Caffe2Graph

        return Caffe2Graph(job)
