"""The entry point of the MXNet exporter. It is imported to recognise any source, so it loads little."""

from pathlib import Path

from onnxport.graph import head
from onnxport.plugin import FileKind, GraphExporter, Job, SourceGraph
from onnxport_mxnet.recognition import is_archive, is_params, is_symbol, may_be_tar

_MOST_SEARCHED = 1 << 24
"""Of an archive in a folder, which may as well be a large data set."""


class MxnetExporter(GraphExporter):
    def recognises(self, job: Job) -> bool:
        start = head(job.source)
        if is_archive(start):
            from onnxport_mxnet.archive import holds_a_model

            return holds_a_model(Path(str(job.source)))
        return is_symbol(start) or is_params(start)

    def identify(self, path: str, start: bytes) -> FileKind | None:
        """A file with the name of weights counts whatever it holds, so that a damaged one is reported."""
        if is_archive(start) and may_be_tar(start):
            from onnxport_mxnet.archive import holds_a_model

            return "model" if holds_a_model(Path(path), _MOST_SEARCHED) else None
        if b"nodes" in start.replace(b"\0", b"") and is_symbol(start):
            return "graph"
        return "weights" if is_params(start) or path.endswith(".params") else None

    def read(self, job: Job) -> SourceGraph:
        from onnxport_mxnet.graph import MxnetGraph

        return MxnetGraph(job)
