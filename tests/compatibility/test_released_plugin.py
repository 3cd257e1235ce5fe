"""Exporters that were written for earlier releases still work."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxport
from onnxport._base import registry
from onnxport.graph import Registry, SourceNode
from onnxport.plugin import Conversion, Exporter, GraphExporter, Reference, ReferenceFailed, SourceGraph, SourceInput
from tests.optimize.models import save


class NumPyReference(Reference):
    name = f"NumPy {np.__version__}"

    def __init__(self, matrix):
        self.matrix = matrix

    def run(self, feeds, names):
        return [{"y": feed["x"] @ self.matrix} for feed in feeds]


class LinearExporter(Exporter):
    def convert(self, job):
        matrix = np.load(job.source, mmap_mode="r")
        rows, columns = matrix.shape
        model = onnx.parser.parse_model(f"""
            <ir_version: 8, opset_import: ["" : {job.opset}]>
            linear (float[batch, {rows}] x) => (float[batch, {columns}] y) {{ y = MatMul(x, matrix) }}
        """)
        return Conversion(
            model=model, weights={"matrix": matrix}, files=[Path(job.source)], reference=NumPyReference(matrix)
        )


def test_it_converts_and_verifies(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "load", lambda group, name: LinearExporter)
    np.save(tmp_path / "matrix.npy", np.arange(6, dtype=np.float32).reshape(2, 3))
    report = onnxport.export(tmp_path / "matrix.npy", tmp_path / "model.onnx", framework="linear")
    assert report.raise_for_status().verification.reference == "framework"


class OtherFile(Reference):
    name = "the framework"

    def __init__(self, path):
        self.path = path

    def run(self, feeds, names):
        try:
            session = onnxruntime.InferenceSession(self.path)
            return [dict(zip(names, session.run(list(names), feed), strict=True)) for feed in feeds]
        except Exception as error:
            raise ReferenceFailed(str(error)) from None


class Handover(Exporter):
    """The source is an ONNX file already. `--weights` names another, which stands for the framework."""

    def convert(self, job):
        return Conversion(model=onnx.load(job.source), reference=OtherFile(job.weights) if job.weights else None)


@pytest.mark.parametrize(
    ("weights", "status"),
    [("relu.onnx", "ok"), ("abs.onnx", "mismatch"), ("bad", "unavailable"), (None, "unavailable")],
)
def test_a_conversion_needs_only_a_model_and_a_reference(empty_folder, monkeypatch, weights, status):
    monkeypatch.setattr(registry, "load", lambda group, name: Handover)
    save("relu.onnx", "g (float[batch, 4] x) => (float[batch, 4] y) { y = Relu(x) }")
    save("abs.onnx", "g (float[batch, 4] x) => (float[batch, 4] y) { y = Abs(x) }")
    Path("bad").write_text("not a model")
    report = onnxport.export("relu.onnx", "out.onnx", framework="handover", weights=weights, verify="require")
    assert report.status == status, report.problems


class SquareExporter(GraphExporter):
    def read(self, job):
        ops = Registry()
        ops.register("square")(lambda b, op: b.mul(op.inputs[0], op.inputs[0]))
        return SourceGraph(
            job=job,
            format="square",
            files=[Path(job.source)],
            registry=ops,
            nodes=[SourceNode("square", "step", ["x"], ["y"])],
            inputs=[SourceInput("x", (1, 4))],
            outputs=["y"],
        )


def test_a_graph_exporter_needs_only_to_read(empty_folder, monkeypatch):
    monkeypatch.setattr(registry, "load", lambda group, name: SquareExporter)
    Path("steps.txt").write_text("square")
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    np.savez("io.npz", **{"in/x": x, "out/y": x**2})
    report = onnxport.export("steps.txt", framework="square", expect="io.npz")
    assert report.raise_for_status().verification.reference == "recorded"
