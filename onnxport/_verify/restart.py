"""Restarting a model from the reference's inner tensors, so that each stretch between them is judged alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from onnxport._base.specs import Array, Arrays
from onnxport._formats.onnx_file import OnnxFile, read_onnx
from onnxport._runtime.ort import Session
from onnxport._runtime.profile import layer_of
from onnxport._verify.closeness import Standard, count_apart
from onnxport._verify.measure import LayerError, relative_error
from onnxport._verify.outputs import Outputs

_PREFIX = "restarted/"
_STRICTER = 10
"""A stretch gets a tenth of the tolerance, since the errors of many add up."""
_LEVELS, _FEWEST_LEVELS = 0.3, 15
"""The optimiser's sums may tip a quantiser the other way. `explain` then allows three of the last one's levels."""
_SUMS = ("GlobalAveragePool", "AveragePool", "ReduceMean", "ReduceSum")
_DRIFT = float(np.finfo(np.float32).eps) / 16
"""For each term of a sum. Caffe, MXNet and ONNX Runtime may add them one by one, so a mean over a flat image drifts."""


@dataclass(frozen=True)
class Stretches:
    agree: bool = False
    """Whether every stretch does. Then the model is right, and only amplifies rounding."""
    layer: str | None = None
    """The end of the first stretch that is wrong."""
    error: float = 0.0
    """What the stretches' rounding adds up to in the outputs. They run without the runtime's optimiser."""
    errors: Sequence[LayerError] = ()
    """At the end of each stretch, when the model runs whole."""

    def explain(self, error: float, tolerance: float) -> bool:
        """A far larger error comes from the optimiser, with which users will run the model."""
        return self.agree and error <= 10 * max(self.error, tolerance)


def restart(path: Path, feed: Arrays, inner: Mapping[str, Sequence[Array]], tolerance: float) -> Stretches:
    """`inner` has the values that each output and inner tensor may equal. The layer that is returned is a tensor.

    Raises `OrtError`.
    """
    file = read_onnx(path)
    outputs = Outputs(file.model)
    made = [name for node in file.model.graph.node for name in node.output if name in inner]
    sums = {node.output[0]: node.input[0] for node in file.model.graph.node if node.op_type in _SUMS}
    levels = [node.output[0] for node in file.model.graph.node if node.op_type == "QuantizeLinear"][-1:]
    exposed = {*made, *sums, *sums.values(), *levels} - feed.keys()
    ours = Session(path, optimise=False, expose=list(exposed)).run(feed) | feed
    drifts = {name: _DRIFT * ours[source].size / max(1, ours[name].size) for name, source in sums.items()}
    theirs = {name: min(inner[name], key=lambda array: relative_error(ours[name], array)) for name in made}
    cuts = {n: np.asarray(theirs[n], ours[n].dtype, order="C") for n in made if np.shape(ours[n]) == theirs[n].shape}
    for node in file.model.graph.node:  # a sum's drift lasts until the next cut
        drift = max((drifts.get(name, 0) for name in node.input if name not in cuts), default=0)
        drifts |= {name: max(drift, drifts.get(name, 0)) for name in node.output}
    error = max((relative_error(ours[out.name], theirs[out.name]) for out in outputs if out.name in theirs), default=0)
    error = max([error, *(_LEVELS / max(_FEWEST_LEVELS, np.ptp(ours[n].astype(int))) for n in levels if ours[n].size)])
    misshapen = {name for name in made if name not in cuts and len(inner[name]) == 1}
    errors = {
        name: LayerError(
            layer_of(node.name, node.op_type) or name, node.op_type, relative_error(ours[name], theirs[name])
        )
        for node in file.model.graph.node
        for name in node.output
        if name in cuts or name in misshapen
    }
    ours = _from_cuts(file, feed, cuts) if cuts else {}

    for limit in (tolerance, tolerance / _STRICTER):
        for name in made:
            allowed = max(limit, drifts.get(name, 0))
            standard = Standard(tolerance=allowed, arithmetic=tolerance, maker=outputs.maker_of(name).op_type)
            if name in misshapen or (name in cuts and count_apart(ours[_PREFIX + name], cuts[name], standard)):
                errors[name].diverges = True
                return Stretches(layer=name, errors=list(errors.values()))
    return Stretches(agree=all(output.name in cuts for output in outputs), error=error, errors=list(errors.values()))


def _from_cuts(file: OnnxFile, feed: Arrays, cuts: Arrays) -> Arrays:
    """Each cut becomes an input. What its node makes becomes an output, under another name."""
    model = onnx.ModelProto.FromString(file.model.SerializeToString())
    graph = model.graph
    for node in graph.node:
        node.output[:] = [_PREFIX + name if name in cuts else name for name in node.output]
    del graph.output[:], graph.value_info[:]
    for name, array in cuts.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
        graph.output.add(name=_PREFIX + name)
    return Session(model.SerializeToString(), optimise=False, folder=file.folder).run(feed | cuts)
