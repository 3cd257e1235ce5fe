"""Walking the init net and the predict net into one ONNX graph."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from onnxport.graph import BATCH, Op, Origin, Value, Walker, listing
from onnxport.plugin import (
    Conversion,
    Inspection,
    Job,
    OnnxportError,
    Probe,
    Reference,
    Role,
    SourceGraph,
    SourceInput,
    TensorSpec,
    UsageError,
)
from onnxport_caffe2.arguments import lenient_converters
from onnxport_caffe2.ops.branches import Surroundings
from onnxport_caffe2.ops.images import PREPROCESS
from onnxport_caffe2.ops.table import untransposed
from onnxport_caffe2.plan import make_plan
from onnxport_caffe2.reference import caffe2_reference
from onnxport_caffe2.sources import load

_EXAMPLES = {"pixels": "batch,H,W,4", "index": "count", "lengths": "batch", "regions": "count,5"}
_ROLES = {
    "index": Role("index", 2),
    "lengths": Role("segments"),
    "image_info": Role("image_info"),
    "regions": Role("boxes"),
}


class Caffe2Graph(SourceGraph):
    def __init__(self, job: Job) -> None:
        self._plan = plan = make_plan(load(job), job)
        super().__init__(
            job=job,
            format=f"Caffe2, {'text' if plan.source.predict.is_text else 'binary'}",
            files=plan.source.files,
            registry=lenient_converters(),
            nodes=list(plan.predict.values()),
            inputs=[
                SourceInput(name, role=_ROLES.get(found.role), example=_EXAMPLES.get(found.role, SourceInput.example))
                for name, found in plan.inputs.items()
            ],
            outputs=plan.outputs,
            name=plan.source.predict.name,
            trained="untrained" if job.weights == "none" else "trained",
        )

    def convert(self) -> Conversion:
        for node in self.nodes:
            if node.type == PREPROCESS and not np.array_equal(node.attributes.get("noise_std", 10.0), 0):
                message = "Caffe2 adds random noise to the pixels. The model does not, and is verified without it."
                self.job.warn("noise_dropped", message, op=node.type)
            if node.type == "SpatialBN" and not np.any(Op(node, []).raw("is_test", 0)):
                message = "it is in training mode, so it uses the statistics of each batch and not the stored ones."
                self.job.warn("training_mode", message, op=node.type)
        return super().convert()

    def inspect(self) -> Inspection:
        inspection = super().inspect()
        inspection.operators = Counter(node.type for node in self._plan.source.predict.nodes)
        return inspection

    def input_specs(self, dynamic_batch: bool) -> list[TensorSpec]:
        plan = self._plan
        if plan.missing or not plan.shapes_are_the_models:
            dynamic_batch = any(spec.shape and spec.shape[0] == BATCH for spec in plan.given.values())
        return [plan.spec(name, dynamic_batch=dynamic_batch) for name in plan.inputs]

    def walk(self, walker: Walker, outputs: Mapping[str, str]) -> dict[str, Value]:
        """Weights that are not at hand are unknown values. An input overrides the init net's dummy for it."""
        plan, inputs = self._plan, dict(walker.values)
        walker.file = str(plan.source.init.path) if plan.source.init else None
        for node in plan.init.values():
            walker.convert(node)
        self._stored = [walker.values[n.outputs[0]] for n in plan.init.values() if not n.inputs and n.outputs]
        self._first_states = {name: walker.values[name] for name in plan.states}
        walker.values |= {name: walker.b.unknown() for name in plan.missing} | inputs

        walker.file = str(plan.source.predict.path)
        self._turned: dict[Value, Probe] = {}
        """Results of NHWC operators, which the graph may hold only with their channels first."""
        last_read = {name: position for position, node in plan.predict.items() for name in node.inputs}
        for position, node in plan.predict.items():
            read_later = [name for name in node.outputs if name in outputs or last_read.get(name, -1) > position]
            walker.convert(node, position, Surroundings(walker, read_later))
            result, order = untransposed(walker.values[node.outputs[0]])
            if order and result.is_computed and result.name is None:
                probe = Probe((position, 0), str(Origin(position, 0, node)), np.argsort(order).tolist())
                self._turned.setdefault(result, probe)
        walker.walk([], plan.outputs)  # reports an output that was left unconverted
        return {name: walker.values[name] for name in outputs}

    def obstacles(self, walker: Walker) -> list[OnnxportError]:
        plan = self._plan
        if not plan.missing or plan.source.init:
            return []
        message = f"the net needs weights ({listing(plan.missing, 3)}). Pass the init net that holds them with --init."
        return [UsageError("no_weights", message, file=plan.source.predict.path)]

    def questions(self, walker: Walker) -> list[UsageError]:
        states = {name: value for name, value in self._first_states.items() if value.known}
        if not states or self.job.state == "reset":
            return []
        inputs = [f"{name}={','.join(map(str, x.shape)) or '()'}:{x.dtype}" for name, x in states.items()]
        outputs = [name for name in dict.fromkeys([*self.outputs, *states]) if name not in self.job.outputs]
        passing = [
            word for flag, group in (("--input", inputs), ("--output", outputs)) for x in group for word in (flag, x)
        ]
        readings = {
            "To pass them in and out, beginning with what the init net stores": passing,
            "To start every call from the stored values": ["--state", "reset"],
        }
        question = f"the net overwrites stored blobs that its next call would read: {listing(states)}."
        return [self.job.ask("keeps_state", question, readings)]

    def count_parameters(self, walker: Walker) -> int | None:
        complete = not self._plan.missing and all(value.known for value in self._stored)
        return sum(math.prod(value.sizes()) for value in self._stored) if complete else None

    def reference(self, walker: Walker, inputs: Mapping[str, Value]) -> Reference:
        probes = {value.name: probe for value, probe in self._turned.items() if value.name}
        probes |= {name: Probe((at.position, at.index), str(at)) for name, at in walker.origins.items()}
        probes |= {name: Probe(name, probes[name].description if name in probes else None) for name in self.outputs}
        return caffe2_reference(self.job, self._plan, {str(v.name): name for name, v in inputs.items()}, probes)
