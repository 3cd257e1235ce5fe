"""The Caffe exporter. This package is private: use `onnxport export` or `onnxport.export`."""

from onnxport.plugin import Conversion, Exporter, Inspection, Job


class CaffeExporter(Exporter):
    def recognises(self, job: Job) -> bool:
        from onnxport_caffe.files import kind_of

        return kind_of(job.source) is not None

    def convert(self, job: Job) -> Conversion:
        from onnxport_caffe.conversion import convert

        return convert(job)

    def inspect(self, job: Job) -> Inspection:
        from onnxport_caffe.conversion import inspect

        return inspect(job)
