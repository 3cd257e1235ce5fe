"""The entry point of the Chainer exporter. It is imported to recognise any source, so it loads little."""

from __future__ import annotations

from onnxport.plugin import Conversion, Exporter, Inspection, Job
from onnxport_chainer.loading.sources import is_chainer_source


class ChainerExporter(Exporter):
    uses = ("weights", "weights_key", "state", "args", "call", "python", "converters", "batch_statistics")

    def recognises(self, job: Job) -> bool:
        return is_chainer_source(job)

    def convert(self, job: Job) -> Conversion:
        from onnxport_chainer.tracing.attempts import convert

        return convert(job)

    def inspect(self, job: Job) -> Inspection:
        from onnxport_chainer.tracing.attempts import inspect

        return inspect(job)
