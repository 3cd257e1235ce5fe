"""The real CNTK as the reference for `--verify`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnxport.graph import Origin
from onnxport.plugin import Job, Probe, Reference, ReferenceFailed, WorkerReference
from onnxport_cntk.boundary import Boundary
from onnxport_cntk.network import IDENTITIES, Network, Variable, has_relative_regions, reach
from onnxport_cntk.ops.table import Scene

WORKER = Path(__file__).parent / "worker" / "reference.py"
_SQUASHING = (*IDENTITIES, "Softmax", "Sigmoid", "StableSigmoid", "Reshape", "Squeeze", "TransposeAxes")


def cntk_reference(job: Job, scene: Scene, boundary: Boundary, origins: Mapping[str, Origin]) -> Reference:
    """CNTK imports the modules that a file names, also where `--output` leaves their functions out."""
    network, axes = scene.network, scene.axes
    if network.user_functions:
        raise ReferenceFailed(
            "CNTK would import a user-defined function's module to load this file, "
            "so pass --expect IO.npz with inputs and outputs recorded from CNTK."
        )

    def probe(variable: Variable, layer: str | None = None, *, lengths: bool = False) -> Probe:
        """Inside the graph, a sequence axis comes before the batch."""
        axis = axes.sequence(variable.tensor)
        return Probe(
            (variable.uid, axes.count(variable.tensor), axis, lengths), layer, (1, 0) if layer and axis else ()
        )

    # The padded steps of inner tensors hold anything, so those tensors cannot be compared.
    uneven = {axis for axis, span in scene.spans.items() if span.lengths} | scene.cut_short
    visible = {variable.tensor: variable for variable in network.variables.values() if not variable.hidden}
    probes = {}
    for name, origin in origins.items():
        variable = visible.get(origin.node.outputs[origin.index])
        if variable and axes.sequence(variable.tensor) not in uneven:
            probes[name] = probe(variable, f"{variable.name or variable.uid!r}, made by {origin.node.type}")
    for name, variable in boundary.outputs.items():
        probes[name] = replace(probe(variable), description=probes[name].description if name in probes else None)
    probes |= {name: probe(variable, lengths=True) for name, variable in boundary.length_outputs(scene).items()}

    noise = {name: visible.get(variable.tensor, variable) for name, variable in boundary.noise.items()}
    fed = boundary.inputs | noise
    logits = [visible[tensor].uid for tensor in _logits(network, boundary.outputs) if tensor in visible]
    model = {
        "file": str(network.file.absolute()),
        "expected": list(dict.fromkeys([*(variable.uid for variable in boundary.outputs.values()), *logits])),
        "axes": {variable.uid: axes.sequence(variable.tensor) for variable in fed.values()},
        "placeholders": {
            uid: (leaf.shape, leaf.dtype.name, axes.count(uid))
            for uid, leaf in network.inputs.items()
            if leaf.is_placeholder and leaf.shape is not None
        },
        "noise": [variable.uid for variable in noise.values()],
        "is_v1": network.format.startswith("CNTK v1"),
        "has_rnn_stack": any(node.type == "OptimizedRNNStack" for node in network.nodes),
        "has_relative_regions": any(map(has_relative_regions, network.nodes)),
    }
    uids = {name: variable.uid for name, variable in fed.items()}
    return WorkerReference(job, "cntk", WORKER, model, uids | boundary.length_inputs, probes)


def _logits(network: Network, outputs: Mapping[str, Variable]) -> list[str]:
    """Verification also asks for what lies under a final softmax or sigmoid."""

    def operands(tensor: str) -> list[str]:
        node = network.producers.get(tensor)
        return list(node.inputs) if node and node.type in _SQUASHING else []

    return sorted(reach((variable.tensor for variable in outputs.values()), operands).intersection(network.producers))
