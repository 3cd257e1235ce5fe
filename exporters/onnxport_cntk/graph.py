"""From a CNTK file to an ONNX model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from onnxport.graph import Registry, Value, Walker, listing
from onnxport.plugin import (
    Conversion,
    Inspection,
    Job,
    Reference,
    Role,
    SourceGraph,
    SourceInput,
    TensorSpec,
    UsageError,
    unused_option,
)
from onnxport_cntk import inputs, notes
from onnxport_cntk.axes import Axes
from onnxport_cntk.boundary import Boundary
from onnxport_cntk.decoders import schedule_with_stops
from onnxport_cntk.dependence import influenced, layers, sources
from onnxport_cntk.loops import convert_loop
from onnxport_cntk.network import NOISE, USER_FUNCTION
from onnxport_cntk.ops import ops
from onnxport_cntk.ops.table import Context, Scene
from onnxport_cntk.outputs import predictions
from onnxport_cntk.placeholders import with_shapes
from onnxport_cntk.reader import read_network
from onnxport_cntk.reference import cntk_reference
from onnxport_cntk.roles import role_of
from onnxport_cntk.schedule import Loop, nodes_of
from onnxport_cntk.sequence_slices import resolve_steps

_NO_FLOAT64_KERNEL = frozenset(
    {"Conv", "ConvTranspose", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxRoiPool", "MaxUnpool", "LRN"}
    | {"LSTM", "GRU", "RNN", "Hardmax", "Elu", "Softplus", "Clip"}
    | {"Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh"}
)
"""Operators that we emit and that ONNX Runtime cannot run in float64 at every opset."""
_EXAMPLES = ("SIZE", "batch,SIZE", "batch,sequence,SIZE")
"""What to suggest for a placeholder with no shape, by its number of dynamic axes."""


class CntkGraph(SourceGraph):
    """The part of the network that is converted, in order, with the names and shapes at its boundary."""

    def __init__(self, job: Job) -> None:
        if job.source is None:
            raise UsageError("no_source", "CNTK models are read from a file. Save the model, and pass its path.")
        network = resolve_steps(read_network(Path(job.source)))
        asked = {word: inputs.find_output(network, word) for word in job.outputs}
        results = list(asked.values()) or predictions(network)
        if not results:
            raise network.damaged("its only outputs are its inputs")
        self._stages = schedule_with_stops(network, [variable.tensor for variable in results])
        nodes = nodes_of(self._stages)
        self._reads = Counter(tensor for node in nodes for tensor in node.inputs)
        self._reads.update(variable.tensor for variable in results)
        leaves = [network.variables[uid] for uid in network.inputs if uid in self._reads]
        named = inputs.name_all(leaves, taken=[word for word, v in asked.items() if v not in leaves])
        if any(leaf.is_placeholder for leaf in network.inputs.values()):
            network = with_shapes(network, named, Axes(network, self._stages), job.inputs)
        self._network, self._axes = network, Axes(network, self._stages)
        self._lengths = job.setting("lengths", False)
        random = [network.variables[node.outputs[0]] for node in nodes if node.type == NOISE]
        outputs = asked or inputs.name_all(results, taken=named)
        self._boundary = Boundary(named, outputs, random, self._axes, self._lengths)
        self._dtype: np.dtype[np.floating] = np.dtype(np.float32)
        """The type in which the graph computes."""
        named_refusals = Registry()
        named_refusals.refuse(*network.user_functions, reason=ops.refusals[USER_FUNCTION])
        super().__init__(
            job=job,
            format=network.format,
            files=[network.file],
            registry=ops | named_refusals,
            nodes=nodes,
            inputs=[SourceInput(name, example=_EXAMPLES[self._axes.count(v.tensor)]) for name, v in named.items()],
            outputs=list(outputs),
            name=network.file.stem,
        )

    def convert(self) -> Conversion:
        dtypes = {self._axes.dtypes[tensor].name for tensor in self._reads if tensor in self._axes.dtypes}
        self._dtype = np.dtype(np.float64 if "float64" in dtypes else np.float32)
        conversion = super().convert()
        if "float64" in dtypes and (lacking := sorted(_operators(conversion.model.graph) & _NO_FLOAT64_KERNEL)):
            message = "the model is float64 at its inputs and outputs but computes in float32: ONNX Runtime's"
            self.job.warn("computes_in_float32", f"{message} {listing(lacking)} cannot run in float64.")
            self._dtype = np.dtype(np.float32)
            conversion = super().convert()
        elif "float16" in dtypes and "float64" not in dtypes:
            message = "the model keeps float16 at its inputs and outputs but computes in float32."
            self.job.warn("computes_in_float32", message)
        self._warn({info.name for info in conversion.model.graph.input})
        return conversion

    def inspect(self) -> Inspection:
        found = super().inspect()
        self._warn({*self._boundary.inputs, *self._noise})
        noise = [TensorSpec(name, value.shape, value.dtype.name) for name, value in self._noise.items()]
        return replace(found, inputs=[*found.inputs, *noise])

    def with_inputs(self, specs: Sequence[TensorSpec]) -> SourceGraph:
        return CntkGraph(replace(self.job, inputs=specs))

    def chosen_outputs(self) -> dict[str, str]:
        return {name: variable.tensor for name, variable in self._boundary.outputs.items()}

    def input_specs(self, dynamic_batch: bool) -> list[TensorSpec]:
        """The batch axis is always dynamic in CNTK. Inputs for lengths and noise take their shapes from the others."""
        boundary = self._boundary
        given = [spec for spec in self.job.inputs if spec.name not in (*boundary.length_inputs, *boundary.noise)]
        specs = inputs.input_specs(self._network, boundary.inputs, self._axes, given)
        return specs + boundary.length_specs(specs, self.job.inputs)

    def walk(self, walker: Walker, outputs: Mapping[str, str]) -> dict[str, Value]:
        b, network, boundary = walker.b, self._network, self._boundary
        noise = {variable.tensor: name for name, variable in boundary.noise.items()}
        in_loops = {tensor for stage in self._stages if isinstance(stage, Loop) for tensor in stage.made}
        self._scene = scene = Scene(network, self._axes, self._reads, self._dtype, noise, in_loops)
        walker.values = boundary.enter(b, scene, walker.values)
        for tensor in self._reads:
            if (array := network.constants.get(tensor)) is not None:
                leaf = network.variables.get(tensor)
                walker.values[tensor] = b.const(array, self._dtype, leaf.name if leaf and leaf.name else tensor)
        for position, stage in enumerate(self._stages):
            if isinstance(stage, Loop):
                convert_loop(walker, stage, scene)
            else:
                walker.convert(stage, position, Context([self._axes.count(tensor) for tensor in stage.inputs], scene))
        for variable in network.variables.values():
            value = walker.values.get(variable.tensor)
            if variable.name and not variable.hidden and value and value.name == variable.tensor and value.is_computed:
                value.name = variable.name
        self._noise = {str(value.name): value for value in b.inputs if value.name in boundary.noise}
        return boundary.leave(b, scene, walker.values)

    def cut(self, walker: Walker) -> list[str]:
        """Only what weights have made from the values of the inputs is worth exporting. A unique name beats a uid."""
        network = self._network
        weighted = layers(network, influenced(network, sources(network)))
        useful = influenced(network, (tensor for node in weighted for tensor in node.outputs))
        return [inputs.word_for(network, tensor) for tensor in super().cut(walker) if tensor in useful]

    def roles(self, walker: Walker) -> dict[str, Role]:
        network, boundary = self._network, self._boundary
        found = {
            name: role_of(network, v.tensor, walker.values, walker.b.inputs) for name, v in boundary.inputs.items()
        }
        found |= {name: Role("lengths", of=boundary.first_on[axis]) for name, axis in boundary.length_inputs.items()}
        for name, variable in boundary.noise.items():
            if network.producers[variable.tensor].attributes["randomDistributionType"] == "bernoulli":
                found[name] = Role("index", 2)
        return {name: role for name, role in found.items() if role}

    def count_parameters(self, walker: Walker) -> int | None:
        return sum(array.size for tensor, array in self._network.constants.items() if tensor in self._reads)

    def reference(self, walker: Walker, inputs: Mapping[str, Value]) -> Reference:
        return cntk_reference(self.job, self._scene, self._boundary, walker.origins)

    def _warn(self, used: set[str]) -> None:
        """Say what differs from the model as CNTK shows it. `used` holds the names of the inputs that remain."""
        job, network, boundary = self.job, self._network, self._boundary
        inputs, noise = ({n: v for n, v in group.items() if n in used} for group in (boundary.inputs, boundary.noise))
        if not job.outputs:
            notes.note_left_out(job, network, {v.tensor for v in [*inputs.values(), *boundary.outputs.values()]})
        notes.note_inputs(job, network, inputs, noise)
        if not self._lengths:
            notes.note_padding(job, network, self.nodes, self._axes)
            notes.note_uneven(job, boundary.uneven_outputs(self._scene))
        elif not boundary.length_inputs and not boundary.length_outputs(self._scene):
            raise unused_option("--arg lengths", "no input has a sequence axis that matters")


def _operators(graph: onnx.GraphProto) -> set[str]:
    inner = (_operators(attribute.g) for node in graph.node for attribute in node.attribute if attribute.HasField("g"))
    return {node.op_type for node in graph.node}.union(*inner)
