"""An MXNet model as the shared driver takes it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from onnxport.graph import Arrays, Value, Walker, listing, needed, require_outputs
from onnxport.plugin import (
    Conversion,
    Inspection,
    InvalidError,
    Job,
    OnnxportError,
    Probe,
    Reference,
    Role,
    SourceGraph,
    TensorSpec,
    UsageError,
    unused_option,
)
from onnxport_mxnet.inputs import describe_input, find_role
from onnxport_mxnet.nodes import name_nodes
from onnxport_mxnet.noise import Noise
from onnxport_mxnet.ops import ops
from onnxport_mxnet.outputs import choose_outputs, descendants, find_labels
from onnxport_mxnet.params import read_params
from onnxport_mxnet.reference import mxnet_reference
from onnxport_mxnet.rounding import Rounding
from onnxport_mxnet.sources import HOW_TO_EXPORT, find_source
from onnxport_mxnet.symbol import read_symbol
from onnxport_mxnet.untrained import Untrained
from onnxport_mxnet.upgrades import upgrade
from onnxport_mxnet.walking import Walk
from onnxport_mxnet.weights import expected_weights, packed_weights


class MxnetGraph(SourceGraph):
    def __init__(self, job: Job) -> None:
        self._source = source = find_source(job)
        self._symbol = symbol = read_symbol(source.symbol.read(), source.symbol.path)
        params = source.params
        self._stored = stored = read_params(params.read(), params.path, params.archive) if params else {}
        self._widen = any(array.dtype == np.float16 for array in stored.values())
        self._changes = upgrade(symbol, widen=self._widen)
        self._graph = graph = name_nodes(symbol, source.symbol.path)
        self._rounding = Rounding(symbol, graph.nodes, self._changes, job)
        self._is_inspection = False
        self._packed = packed_weights(graph, stored)
        self._made: Arrays = self._packed
        """Weights that are not in the file as they are. The reference is given them."""

        # Some checkpoints also hold the last batch of training data, under the input's name.
        declared = {spec.name for spec in job.inputs} | source.shapes.keys() | {"data"}
        weights = {n: a for n, a in (stored | self._made).items() if n in graph.variables and n not in declared}
        self._missing = expected_weights(graph) - weights.keys() - declared
        if job.weights and stored and not self._missing and graph.variables.keys().isdisjoint(stored | self._made):
            reason = f"the graph has none of the weights in {job.weights}"
            raise unused_option("--weights", reason, "Leave it out, or check the graph.")
        names = [name for name in graph.variables if name not in weights and name not in self._missing]
        if all(re.fullmatch(r"data[0-9]", name) for name in names):  # Gluon numbers the arguments of `forward`
            names.sort()
        outputs, dropped = choose_outputs(graph, names, find_labels(graph, names))
        if self._widen:
            weights = {n: a.astype(np.float32) if a.dtype == np.float16 else a for n, a in weights.items()}
            message = "the float16 weights were widened to float32. `onnxport optimize --precision fp16` narrows them."
            job.warn("widened", message)
        super().__init__(
            job=job,
            format=f"MXNet {symbol.release}",
            files=source.files,
            registry=ops,
            nodes=graph.nodes,
            inputs=[describe_input(graph.variables[n], graph.nodes, source.shapes.get(n), self._widen) for n in names],
            outputs=outputs,
            weights=weights,
            dropped_heads=dropped,
            tries_sizes=True,
            name=source.symbol.path.stem.removesuffix("-symbol"),
            trained="untrained" if job.weights == "none" else "trained",
        )

    def convert(self) -> Conversion:
        self._rounding.settle_by_shapes(lambda: self._walk(self.input_specs(False))[0])
        conversion = super().convert()
        for distribution in dict.fromkeys(item.distribution for item in self._noise.inputs.values()):
            names = ", ".join(item.name for item in self._noise.inputs.values() if item.distribution == distribution)
            message = f"the model takes its random numbers as inputs. Feed {names} from {distribution}."
            self.job.warn("noise_input", message)
        return conversion

    def inspect(self) -> Inspection:
        self._is_inspection = True
        self._rounding.settle_by_shapes(lambda: self._walk(self.input_specs(False))[0])
        found = super().inspect()
        noise = [TensorSpec(item.name, item.value.shape, "float32") for item in self._noise.inputs.values()]
        return replace(found, inputs=[*found.inputs, *noise])

    def chosen_outputs(self) -> dict[str, str]:
        """`--output` also takes a name as MXNet spells it, with `_output`."""
        known = [name for node in self.nodes for name in node.outputs] + [item.name for item in self.inputs]
        spellings = {f"{name}_output": name for name in known}
        spellings |= {name.removesuffix("_output0"): name for name in known} | {name: name for name in known}
        require_outputs([name for name in self.job.outputs if name not in spellings], known, self.files[0])
        return {name: spellings.get(name, name) for name in self.job.outputs or self.outputs}

    def walk(self, walker: Walker, outputs: Mapping[str, str]) -> dict[str, Value]:
        """Weights that are not at hand are unknown values, unless the user asked for untrained ones."""
        positions, sources = needed(self.nodes, outputs.values())
        self._used = [self._graph.nodes[position] for position in positions]
        lacking = [name for name in sources if name in self._missing]
        walker.values |= {name: walker.b.unknown() for name in lacking}
        specs = [TensorSpec(x.name, x.shape if x.known else None, x.dtype.name) for x in walker.b.inputs]
        self._noise = Noise(walker.b, [*walker.values, *self._graph.ports], lambda sizes: self._noise_at(specs, sizes))
        untrained = Untrained(walker, self._graph, lacking if self.trained == "untrained" else ())
        walk = Walk(walker, self._used, untrained, self._noise, is_numpy=self._symbol.is_numpy)
        for position, node in zip(positions, self._used, strict=True):
            walk.convert(node, position)
        untrained.give_up(outputs.values())
        walker.walk([], list(outputs.values()))  # reports an output that was left unconverted
        self._made = self._packed | untrained.drawn
        self._lacking = [name for name in lacking if name not in untrained.drawn]
        return {name: walker.values[tensor] for name, tensor in outputs.items()}

    def _noise_at(self, specs: list[TensorSpec], sizes: Mapping[str, int]) -> Noise:
        trial = copy(self)
        trial._walk([replace(s, shape=s.shape and tuple(sizes.get(str(n), n) for n in s.shape)) for s in specs])
        return trial._noise

    def obstacles(self, walker: Walker) -> list[OnnxportError]:
        if not self._lacking:
            return []
        names, params = listing(self._lacking, 3), self._source.params
        if self.trained == "untrained":
            if walker.faults() or walker.unsupported() or not all(value.known for value in walker.b.inputs):
                return []
            cause = f"the graph does not say what shape these weights have: {names}."
            return [UsageError("no_weights", cause, advice="Pass the trained ones with --weights.", file=self.files[0])]
        if params is None:
            advice = "Pass its .params file with --weights, or ask for untrained ones with --weights none."
            return [UsageError("no_weights", f"the graph needs weights ({names}).", advice=advice, file=self.files[0])]
        cause, advice = f"it lacks weights that the graph needs: {names}.", "Check that the files belong together."
        if not self.weights and any(re.search(r"\.(weight|bias|gamma)$", name) for name in self._stored):
            cause = "Gluon's `save_parameters` wrote these weights, so their names match nothing in the graph."
            advice = HOW_TO_EXPORT
        return [InvalidError("missing_weights", cause, advice=advice, file=params.path)]

    def questions(self, walker: Walker) -> list[UsageError]:
        return self._rounding.questions(walker, at_any_size=self._is_inspection)

    def roles(self, walker: Walker) -> dict[str, Role]:
        inputs = walker.b.inputs
        found = {str(x.name): find_role(str(x.name), self._used, walker.values, inputs) for x in inputs}
        return {name: role for name, role in found.items() if role}

    def count_parameters(self, walker: Walker) -> int | None:
        return None if self._lacking else sum(array.size for array in {**self.weights, **self._made}.values())

    def reference(self, walker: Walker, inputs: Mapping[str, Value]) -> Reference:
        random = [node for node in self._used if node.index in self._noise.inputs]
        ports, computed = self._graph.ports, descendants(self._used, [*inputs, *(node.outputs[0] for node in random)])
        probes = {
            name: Probe(ports[tensor], str(origin))
            for name, origin in walker.origins.items()
            if (tensor := origin.node.outputs[origin.index]) in computed
        }
        for name, tensor in self.chosen_outputs().items():
            probes[name] = Probe(ports[tensor], probes[name].description if name in probes else None)
        model = {
            "symbol": self._symbol.text,
            "changes": list(self._changes.items()),
            "used": [node.index for node in self._used],
            "made": self._made,
            "widen": self._widen,
            "is_numpy": self._symbol.is_numpy,
            "noise": [
                (x.index, (self._noise.inputs[x.index].name, [ports[name] for name in x.inputs])) for x in random
            ],
        }
        return mxnet_reference(self.job, model, self._source.params, inputs, probes)
