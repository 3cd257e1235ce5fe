"""onnxport's exporter for Chainer. Everything in this package is private."""

from __future__ import annotations

from onnxport.plugin import Conversion, Exporter, Inspection, Job
from onnxport_chainer.sources import is_chainer_source


class ChainerExporter(Exporter):
    def recognises(self, job: Job) -> bool:
        return is_chainer_source(job)

    def convert(self, job: Job) -> Conversion:
        from onnxport_chainer.exporting import convert

        return convert(job)

    def inspect(self, job: Job) -> Inspection:
        from onnxport_chainer.exporting import inspect

        return inspect(job)
