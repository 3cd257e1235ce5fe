"""The real Caffe as the reference. It parses the layers as the user wrote them, and reads the .caffemodel itself.

For a fork's layer it gets a stand-in instead, and then it is handed all the weights.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from onnxport.graph import Array, Message, Origin, Value, listing
from onnxport.plugin import Job, Probe, Reference, ReferenceFailed, WorkerReference
from onnxport_caffe.hdf5 import is_hdf5
from onnxport_caffe.reader import Layer, Net
from onnxport_caffe.stand_ins import Step, is_foreign, restated, stand_in

WORKER = Path(__file__).parent / "worker" / "reference.py"


@dataclass
class Model:
    net: Net
    layers: Sequence[Layer]
    arrays: Mapping[Message, list[Array]]
    """The blobs of each layer, by its block."""
    file: Path | None
    """The file that holds those blobs, if Caffe can read it."""
    users_layers: Sequence[Layer]
    """Those that `--converters` describes."""


def caffe_reference(
    job: Job, model: Model, inputs: Mapping[str, Value], outputs: Sequence[str], origins: Mapping[str, Origin]
) -> Reference:
    layers = model.layers
    imported = _imported(job, model)
    foreign = [layer for layer in layers if is_foreign(layer) and job.python is None and layer.block not in imported]
    groups = _with_stand_ins(model, imported) if foreign else [[_as_written(model, layer)] for layer in layers]
    steps = [step for group in groups for step in group]
    ends = list(accumulate(map(len, groups)))
    last = {name: (ends[at] - 1, index) for at, x in enumerate(layers) for index, name in enumerate(x.outputs)}
    probes = {name: Probe(last[name]) for name in outputs}
    probes |= {name: Probe((ends[x.position] - 1, x.index), str(x)) for name, x in origins.items()}
    file = None if foreign else model.file
    request = {
        "inputs": {name: value.shape for name, value in inputs.items()},
        "layers": " ".join(step.text for step in steps),
        "names": [step.name for step in steps],
        "v0": model.net.version == "V0",
        "stateful": any(layer.type in ("LSTM", "RNN") for layer in layers),
        "caffemodel": str(file.absolute()) if file else None,
        "hdf5": bool(file and is_hdf5(file)),
        "arrays": None if file else [step.arrays for step in steps],
        "stand_ins": {step.name: step.numpy_layer for step in steps if step.numpy_layer},
        "modules": sorted(set(imported.values())),
        "folder": str(model.net.path.absolute().parent),
        "has_stand_ins": bool(foreign),
    }
    reference = WorkerReference(job, "caffe", WORKER, request, {str(v.name): n for n, v in inputs.items()}, probes)
    if foreign:
        kinds = dict.fromkeys(layer.aliases[0] if layer.aliases else layer.type for layer in foreign)
        names = listing(layer.name for layer in foreign)
        message = f"Caffe 1.0 ran stand-ins for a fork's {', '.join(kinds)} ({names}). They restate the fork's source."
        job.warn("stand_ins", f"{message} To compare with the fork itself, pass --python or --expect.")
    return reference


def _as_written(model: Model, layer: Layer) -> Step:
    arrays = model.arrays.get(layer.block, [])
    if layer.reading.get("off"):  # the user asked for this layer to do nothing
        return Step(layer.name, model.net.as_written(layer, without=("dropout_param", "phase")), arrays)
    return Step(layer.name, model.net.as_written(layer), arrays)


def _imported(job: Job, model: Model) -> dict[Message, str]:
    """The module of each Python layer that Caffe is to run, by the layer's block.

    That is code which the prototxt names, so the user must have asked for it: by `--python`, or by describing the layer
    in `--converters` and requiring the comparison.
    """
    asked = model.layers if job.python else model.users_layers if job.requires_reference else []
    return {x.block: x.block.message("python_param").text("module") for x in asked if x.type == "Python"}


def _with_stand_ins(model: Model, imported: Collection[Message]) -> list[list[Step]]:
    users = {layer.block for layer in model.users_layers}
    groups, lacking = [], []
    for position, layer in enumerate(model.layers):
        name, arrays = f"{position}:{layer.name}", model.arrays.get(layer.block, [])
        if not is_foreign(layer) or layer.block in imported:
            groups.append([restated(layer, name, arrays)])
        elif layer.block in users or model.net.version == "V0":
            lacking.append(layer)
        else:
            groups.append(stand_in(layer, name, arrays))
    if lacking:
        kinds = listing(dict.fromkeys(layer.aliases[0] if layer.aliases else layer.type for layer in lacking))
        remedy = "Pass --python with an interpreter that has the model's own Caffe"
        if all(layer.type == "Python" for layer in lacking):
            remedy = (
                "If you trust that code and it lies beside the prototxt, pass --verify require to have Caffe run it"
            )
        raise ReferenceFailed(f"Caffe 1.0 lacks {kinds}. {remedy}, or pass --expect IO.npz with recorded results.")
    return groups
