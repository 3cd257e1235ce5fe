"""An exporter from outside the project, for `softmax(relu(x @ w) + 1)`. Its JSON source can ask for faults."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import onnx

from onnxport.plugin import Conversion, Exporter, Problem, Reference, ReferenceFailed

GRAPH = """<ir_version: 8, opset_import: ["" : {opset}]>
toy (float[batch, 32] x) => (float[batch, 32] y) <float one = {{1}}, int64[2] rows = {{{rows}, 32}}> {{
    flat = Reshape(x, rows)  product = MatMul(flat, w)  active = {activation}(product)
    logits = Add(active, one)  y = Softmax(logits)
}}"""


class ToyReference(Reference):
    name = "Toy 1.0"

    def __init__(self, weight, source):
        self.weight, self.source = weight, source
        self.layers = {name: f"layer {name}" for name in ("product", "active", "logits")}

    def run(self, feeds, names):
        return [{name: self._forward(feed["x"])[name] for name in names} for feed in feeds]

    def _forward(self, x):
        if self.source.get("reference_fails"):
            raise ReferenceFailed("no such layer")
        product = x @ self.weight
        active = np.maximum(product, 0)
        y = np.exp(active - active.max(1, keepdims=True))
        return {"product": product, "active": active, "logits": active + 1, "y": y / y.sum(1, keepdims=True)}


class ToyExporter(Exporter):
    def recognises(self, job):
        return Path(job.source).read_bytes().startswith(b'{"toy"')

    def convert(self, job):
        source = json.loads(Path(job.source).read_text())
        print("library noise")
        os.write(2, b"native noise\n")
        if "signal" in source:
            _signal_at_call(*source["signal"])
        return self._convert(job, source)

    def _convert(self, job, source):
        weight = np.random.default_rng(source["toy"]).standard_normal((32, 32), np.float32) * source.get("scale", 0.3)
        text = GRAPH.format(**{"opset": job.opset, "activation": "Relu", "rows": -1} | source)
        return Conversion(
            model=onnx.parser.parse_model(text),
            weights={"w": weight},
            files=[Path(job.source), *map(Path, source.get("also_reads", []))],
            labels=["cat"],
            method=source.get("method"),
            trained=source.get("trained", "trained"),
            warnings=[Problem(source["warns"], "a note.")] if "warns" in source else [],
            reference=None if source.get("no_reference") else ToyReference(weight, source),
            fallback=(lambda error: self._convert(job, source["fallback"])) if "fallback" in source else None,
        )


def _signal_at_call(name, count):
    """Send ourselves a signal just before the count-th change to the file system from now."""
    left = [count]

    def hook(event, args):
        if event in ("os.rename", "os.remove", "shutil.copyfile") or (event == "open" and "w" in str(args[1])):
            left[0] -= 1
            if left[0] == 0:
                os.kill(os.getpid(), getattr(signal, name))

    sys.addaudithook(hook)
