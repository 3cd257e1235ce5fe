"""A Keras model as the shared driver takes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from onnxport.graph import Names, Value, Walker, listing, needed, require_outputs
from onnxport.plugin import (
    Inspection,
    InvalidError,
    Job,
    OnnxportError,
    Reference,
    SourceGraph,
    UsageError,
    unused_option,
)
from onnxport_keras import walking
from onnxport_keras.architecture import read_architecture
from onnxport_keras.axes import told_apart
from onnxport_keras.calls import Malformed
from onnxport_keras.classes import weight_names
from onnxport_keras.inputs import describe_inputs
from onnxport_keras.nodes import UNFOLD, Nodes
from onnxport_keras.ops import ops
from onnxport_keras.ops.table import Context
from onnxport_keras.reference import Converted, keras_reference
from onnxport_keras.sources import find_source
from onnxport_keras.upgrades import policy_name
from onnxport_keras.weights import Matcher
from onnxport_keras.writer import Writer


class KerasGraph(SourceGraph):
    def __init__(self, job: Job) -> None:
        self._source = source = find_source(job)
        self._writer = writer = Writer(job, source)
        try:
            self._root, self._model = read_architecture(source, writer)
            self._nodes = nodes = Nodes(self._model)
            inputs = describe_inputs(nodes.inputs, nodes.nodes)
        except Malformed as error:
            advice = "Pass a whole file from `model.save` or `model.to_json`, saved by Keras 1.0 or later."
            raise InvalidError("bad_architecture", f"{error}.", advice=advice, file=source.path) from None
        self._is_matched_by_name = source.weights is not None and Matcher(source.weights, writer).match(self._root)
        super().__init__(
            job=job,
            format=writer.name,
            files=source.files,
            registry=ops,
            nodes=nodes.nodes,
            inputs=inputs,
            outputs=list(nodes.outputs.values()),
            dropped_heads=[node.name for node in nodes.nodes if node.type in ("AddLoss", "AddMetric")],
            tries_sizes=True,
            name=source.path.stem,
            trained="untrained" if job.weights == "none" else "trained",
        )
        self.inputs = told_apart(inputs, lambda specs: not self._walk(specs)[0].faults())
        policies = {policy_name(node.layer.saved.get("dtype")) for node in nodes.nodes if not node.layer.is_operator}
        if others := sorted(policy for policy in policies if policy.endswith(("float16", "float64"))):
            message = f"Keras computes this model in {listing(others)}. The ONNX model computes it in float32."
            job.warn("made_float32", message)

    def inspect(self) -> Inspection:
        kinds = Counter(node.type for node in self.nodes if node.type not in (UNFOLD, "InputLayer"))
        return replace(super().inspect(), operators=kinds)

    def chosen_outputs(self) -> dict[str, str]:
        known = {name: name for node in self.nodes for name in node.outputs} | {x.name: x.name for x in self.inputs}
        known |= self._nodes.of_models | self._nodes.outputs
        require_outputs(self.job.outputs, known, self.files[0])
        return {name: known[name] for name in self.job.outputs} or self._nodes.outputs

    def walk(self, walker: Walker, outputs: Mapping[str, str]) -> dict[str, Value]:
        """The states of stateful layers follow the model's own inputs and outputs."""
        self._context = context = Context(self.job, self._writer, self.users_converters)
        self._writer.questions.clear()
        self._used = [self._nodes.nodes[position] for position in needed(self.nodes, outputs.values())[0]]
        for position, node in enumerate(self._used):
            walking.convert(walker, node, position, context)
        walker.walk([], list(outputs.values()))  # reports an output that was left unconverted
        names = Names()
        values = {names.claim(name): walker.values[tensor] for name, tensor in outputs.items()}
        self.states = {state.name: names.claim(f"{state.name}_out") for state in context.states}
        return values | {self.states[state.name]: state.following for state in context.states}

    def obstacles(self, walker: Walker) -> list[OnnxportError]:
        errors: list[OnnxportError] = []
        layers = [layer for node in self._used for layer in node.layer.with_inner()]
        if self.job.state and not any(layer.config.get("stateful") for layer in layers):
            errors.append(unused_option("--state", "the model has no stateful layer"))
        if self._source.weights is None and self.trained == "trained" and any(weight_names(x) != [] for x in layers):
            advice = "Pass its weights with --weights FILE.h5, or ask for untrained ones with --weights none."
            errors.append(UsageError("no_weights", "this is only the architecture.", advice=advice, file=self.files[0]))
        return errors

    def questions(self, walker: Walker) -> list[UsageError]:
        if self._writer.subclasses and not self.job.setting("subclass", "", ("graph",)):
            names = listing(sorted(self._writer.subclasses))
            question = f"the class {names} is not in the file, and it may compute more than the graph that is."
            self._writer.ask("subclass", question, {"If it does not define its own `call`": "graph"})
        return list(self._writer.questions.values())

    def count_parameters(self, walker: Walker) -> int | None:
        if self._source.weights is None:
            return None
        return sum(
            x.size for layer in self._root.with_inner() for x in (*(layer.arrays or ()), *layer.sublayers.values())
        )

    def reference(self, walker: Walker, inputs: Mapping[str, Value]) -> Reference:
        converted = Converted(self._root, self._model, self._nodes, self._used, self._context, walker.values, inputs)
        return keras_reference(self._source, converted, self.chosen_outputs(), self.states, self._is_matched_by_name)
