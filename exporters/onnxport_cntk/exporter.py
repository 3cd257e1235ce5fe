"""The entry point of the CNTK exporter. It is imported to recognise any source, so it loads little."""

from onnxport.graph import head
from onnxport.plugin import FileKind, GraphExporter, Job, SourceGraph
from onnxport_cntk.recognition import kind_of


class CntkExporter(GraphExporter):
    uses = ("python", "converters")

    def recognises(self, job: Job) -> bool:
        return kind_of(head(job.source)) is not None

    def identify(self, path: str, start: bytes) -> FileKind | None:
        """A trainer's checkpoint has a `.ckp` file beside the model, in the same format."""
        is_model = start.startswith((b"B", b"k", b"\x08")) and kind_of(start) in ("v1", "v2", "v2 large")
        return "model" if is_model and not path.endswith(".ckp") else None

    def read(self, job: Job) -> SourceGraph:
        from onnxport_cntk.graph import CntkGraph

        return CntkGraph(job)
