"""Deciding what to convert: the outputs, the inputs, and the operators of both nets that lie between them."""

from __future__ import annotations

from dataclasses import dataclass

from onnxport.graph import BATCH, SourceNode, counted, listing, match_inputs, needed, require_size
from onnxport.plugin import InvalidError, Job, TensorSpec, UsageError
from onnxport_caffe2 import untrained
from onnxport_caffe2.inputs import Input, fed_from_outside, find_inputs
from onnxport_caffe2.outputs import changed_blobs, choose_outputs, without_losses
from onnxport_caffe2.sources import Source

Steps = dict[int, SourceNode]
"""Operators by their position in the file, in order. One may differ from the file's: see `without_losses`."""


@dataclass
class Plan:
    source: Source
    init: Steps
    predict: Steps
    inputs: dict[str, Input]
    given: dict[str, TensorSpec]
    """The user's `--input`s."""
    outputs: list[str]
    missing: list[str]
    """Weights that no init net makes."""
    states: list[str]
    """Stored blobs that the net reads and then changes, so that each call in Caffe2 depends on the last."""

    @property
    def shapes_are_the_models(self) -> bool:
        """Whether an input has its shape from the files, so that its batch may be made dynamic unasked."""
        unnamed = [name for name, found in self.inputs.items() if name not in self.given and found.role != "image_info"]
        return bool(unnamed) and all(self.spec(name, dynamic_batch=False).shape for name in unnamed)

    def spec(self, name: str, *, dynamic_batch: bool) -> TensorSpec:
        """What the user says of an input, else `value_info.json`, else the nets."""
        known = self.source.declared.get(name, self.inputs[name].spec)
        if name in self.given and self.given[name].shape is not None:
            return TensorSpec(name, self.given[name].shape, self.given[name].dtype or known.dtype)
        batched = dynamic_batch and known.shape and self.inputs[name].role not in ("index", "regions")
        return TensorSpec(name, (BATCH, *known.shape[1:]), known.dtype) if batched and known.shape else known


def make_plan(source: Source, job: Job) -> Plan:
    nodes, lost = without_losses(source.predict)
    named = {spec.name for spec in job.inputs if spec.name}
    nodes = fed_from_outside(nodes, named)
    outputs = choose_outputs(source.predict, nodes, lost, job)
    positions, outside = needed(nodes, outputs)

    init_nodes = source.init.nodes if source.init else []
    fills = {name: node for node in init_nodes for name in node.outputs}
    every_input = find_inputs(nodes, fills, named, source.declared)
    wanted = set(outside)
    given = match_inputs(job.inputs, sorted(every_input, key=lambda name: name not in wanted))
    inputs = {name: found for name, found in every_input.items() if name in wanted}

    read = {name for position in positions for name in nodes[position].inputs}
    if unknown := [name for name in outputs if name in wanted and name not in read and name not in fills]:
        message = f"the net declares the output {unknown[0]!r}, which no operator writes. Choose others with --output."
        raise InvalidError("undefined_tensor", message, file=source.predict.path)
    weights = [name for name in outside if name not in inputs]
    init = {position: init_nodes[position] for position in needed(init_nodes, weights)[0]}
    predict = {position: nodes[position] for position in positions}
    _require_modest_fills([*init.values(), *predict.values()])
    missing = [name for name in weights if name not in fills]
    if missing:  # a Load that names no outputs may bring any blob
        loads = {at: node for at, node in enumerate(init_nodes) if node.type == "Load" and not node.outputs}
        init |= loads
        if source.init and not loads and job.weights != "none":
            raise _foreign_weights(source, missing, len(weights))
    if job.weights == "none":
        init = _draw_weights(source, init, missing)
    changed = changed_blobs(nodes)
    states = [name for name in weights if name in fills and name in changed]
    return Plan(source, init, predict, inputs, given, outputs, missing, states)


def _require_modest_fills(nodes: list[SourceNode]) -> None:
    """Many fills, each within the limit, could still ask for any amount of memory or disk."""
    shapes = [n.attributes.get("shape") for n in nodes if n.type.endswith("Fill") and "values" not in n.attributes]
    lists = [shape for shape in shapes if isinstance(shape, list) and all(isinstance(size, int) for size in shape)]
    require_size([sum(require_size(shape, "a fill") for shape in lists)], "all fills together")


def _foreign_weights(source: Source, missing: list[str], count: int) -> InvalidError:
    message = (
        f"it lacks {len(missing)} of the {counted(count, 'weight')} that {source.predict.path.name} needs"
        f" ({listing(missing, 4)}). It belongs to another network, or is cut short: pass this network's init net."
    )
    return InvalidError("missing_weights", message, file=source.init.path if source.init else None)


def _draw_weights(source: Source, init: Steps, missing: list[str]) -> Steps:
    if source.init is None or missing:
        message = (
            "--weights none needs the shapes of the weights, and a predict net does not store them."
            " Add --init with the net that initialises them for training, or pass trained weights."
        )
        raise UsageError("no_weights", message, file=source.predict.path)
    if not any(map(untrained.is_random, init.values())):
        message = "--weights none draws the random fills of an init net, and this one has none. Leave out the option."
        raise UsageError("bad_option", message, file=source.init.path)
    path = source.init.path
    return {at: untrained.drawn(node, at, path) if untrained.is_random(node) else node for at, node in init.items()}
