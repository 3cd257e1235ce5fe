"""The CNTK exporter. This package is private: use it through `onnxport export` or `onnxport.export`."""

from onnxport._formats.sniff import head
from onnxport.plugin import Conversion, Exporter, Inspection, Job
from onnxport_cntk.signatures import kind_of


class CntkExporter(Exporter):
    def recognises(self, job: Job) -> bool:
        return kind_of(head(job.source)) is not None

    def convert(self, job: Job) -> Conversion:
        from onnxport_cntk.convert import convert

        return convert(job)

    def inspect(self, job: Job) -> Inspection:
        from onnxport_cntk.convert import inspect

        return inspect(job)
