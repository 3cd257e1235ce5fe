"""The size and the speed of one ONNX file, as `optimize` and `compare` report them."""

from __future__ import annotations

from dataclasses import dataclass

from onnxport._formats.onnx_file import OnnxFile, data_locations, graphs, opset_of


@dataclass(kw_only=True)
class Figures:
    size_bytes: int
    """With its data files."""
    nodes: int
    opset: int | None
    latency_ms: float | None = None
    """The least time for the first sample, in ONNX Runtime on one thread."""


def figures_of(file: OnnxFile) -> Figures:
    paths = {file.path.resolve(), *((file.folder / name).resolve() for name in data_locations(file.model))}
    return Figures(
        size_bytes=sum(path.stat().st_size for path in paths if path.exists()),
        nodes=sum(len(graph.node) for graph in graphs(file.model.graph)),
        opset=opset_of(file.model),
    )
