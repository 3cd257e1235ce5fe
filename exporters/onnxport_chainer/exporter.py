"""The entry point of the Chainer exporter. It is imported to recognise any source, so it loads little."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from onnxport.plugin import Conversion, Exporter, FileKind, Inspection, Job
from onnxport_chainer.loading.sources import is_chainer_source

if TYPE_CHECKING:
    from onnxport._base.job import Script
    from onnxport._exporting.captured import Captured

_SAVED_LINK = re.compile(
    rb"PK\x03\x04.{26}(?:(?:updater|extensions)/|[\w/:.-]*/(?:W|b|gamma|beta|avg_mean|avg_var|N)\.npy)", re.DOTALL
)
"""The first member of a `.npz` file from `save_npz`."""


class ChainerExporter(Exporter):
    uses = ("weights", "weights_key", "state", "args", "call", "python", "converters", "batch_statistics")

    def recognises(self, job: Job) -> bool:
        return is_chainer_source(job)

    def identify(self, path: str, start: bytes) -> FileKind | None:
        if path.endswith(".py"):
            may_import = b"chainer" in start or len(start) >= 4096
            return "code" if may_import and is_chainer_source(Job(source=path)) else None
        return "checkpoint" if _SAVED_LINK.match(start) else None

    def convert(self, job: Job) -> Conversion:
        from onnxport_chainer.tracing.attempts import convert

        return convert(job)

    def capture(self, job: Job, script: Script) -> Captured:
        from onnxport_chainer.child.script import ChainerScript

        return ChainerScript(job, script)

    def inspect(self, job: Job) -> Inspection:
        from onnxport_chainer.tracing.attempts import inspect

        return inspect(job)
