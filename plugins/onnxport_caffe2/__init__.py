"""The Caffe2 exporter. This package is private: use `onnxport.export`."""

from __future__ import annotations

from onnxport.plugin import Conversion, Exporter, Inspection, Job


class Caffe2Exporter(Exporter):
    def recognises(self, job: Job) -> bool:
        from onnxport_caffe2.recognition import is_caffe2

        return is_caffe2(job)

    def convert(self, job: Job) -> Conversion:
        from onnxport_caffe2.conversion import convert

        return convert(job)

    def inspect(self, job: Job) -> Inspection:
        from onnxport_caffe2.conversion import inspect

        return inspect(job)
