"""What a graph shows about its inputs: the sizes that it may need, and when their values can make it fail."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from onnxport._base.specs import TensorSpec, dynamic_axes
from onnxport._check.nodes import Visit, subgraphs
from onnxport._check.types import fixed_shape, spec_for
from onnxport._formats.onnx_file import input_specs, output_specs

_SHAPED_BY_ANY = (
    "BlackmanWindow",
    "Compress",
    "ConstantOfShape",
    "HammingWindow",
    "HannWindow",
    "ImageDecoder",
    "MelWeightMatrix",
    "NonMaxSuppression",
    "NonZero",
    "Range",
    "Unique",
)
_SHAPED_BY_OTHERS = (
    "AffineGrid",
    "CenterCropPad",
    "Col2Im",
    "CumSum",
    "DFT",
    "Expand",
    "MaxRoiPool",
    "MaxUnpool",
    "OneHot",
    "Pad",
    "Reshape",
    "Resize",
    "ReverseSequence",
    "RoiAlign",
    "STFT",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "TopK",
    "Unsqueeze",
    "Upsample",
)


def channel_sizes(specs: Sequence[TensorSpec], visits: Sequence[Visit]) -> dict[str, int]:
    """Exporters often mark the channels as dynamic, though the first convolution fixes them."""
    sizes = {axis: 3 for axis in dynamic_axes(specs) if "channel" in axis.lower()}
    shapes = {spec.name: spec.shape or () for spec in specs}
    for visit in visits:
        if visit.node.op_type == "Conv" and len(shape := shapes.get(visit.node.input[0], ())) > 1:
            weight = fixed_shape(visit.types[visit.node.input[1]])
            if isinstance(shape[1], str) and len(weight) > 1 and weight[1]:
                sizes[shape[1]] = weight[1] * visit.integer("group", 1)
    return sizes


def likely_sizes(model: onnx.ModelProto, visits: Sequence[Visit]) -> list[int]:
    """Sizes that appear in the model. The size of an axis that is baked in is likely to be among the first."""
    shapes: list[Sequence[object]] = [spec.shape or () for spec in output_specs(model)]
    shapes += [[*map(int, visit.constant(1) or ())] for visit in visits if visit.node.op_type == "Reshape"]
    ordered = [shape[axis] for axis in (0, 1, 2) for shape in shapes if axis < len(shape)]
    return [size for size in dict.fromkeys(ordered) if isinstance(size, int) and 1 < size <= 512][:6]


class Influence:
    """Which shapes and failures can depend on the values of the inputs, and not only on their shapes."""

    def __init__(self, model: onnx.ModelProto, visits: Sequence[Visit]) -> None:
        self._choosy: set[int] = set()
        """The positions of the nodes that get whole numbers, text or a shape from the inputs' values."""
        varying, shaped = {str(spec.name) for spec in input_specs(model)}, set[str]()
        for position, visit in enumerate(visits):
            node, is_shaped = visit.node, not shaped.isdisjoint(visit.types)
            if varying.isdisjoint(visit.types) or (node.op_type in ("Shape", "Size") and not is_shaped):
                continue
            varying.update(filter(None, node.output))
            dtypes = [str(spec_for(name, visit.types[name]).dtype) for name in node.input if name in varying]
            if is_shaped := is_shaped or _shaped_by_values(visit, varying):
                shaped.update(filter(None, node.output))
            if is_shaped or visit.domain or not all(dtype.startswith("float") for dtype in dtypes):
                self._choosy.add(position)
        self.on_shapes, self._shaped = bool(shaped), shaped
        self._visits = visits

    def could_fail(self, position: int) -> bool:
        """Whether other values might let this node run. One that the file lacks, at -1, may stand for any other."""
        if position < 0 or self._visits[position].is_nested:
            return bool(self._choosy)
        return position in self._choosy

    def decides_shape(self, position: int) -> bool:
        return not self._shaped.isdisjoint(self._visits[position].node.output)


def _shaped_by_values(visit: Visit, varying: set[str]) -> bool:
    op = visit.node.op_type
    if subgraphs(visit.node) or op in _SHAPED_BY_ANY or "Sequence" in op or "String" in op:
        return True
    return (op in _SHAPED_BY_OTHERS or op.startswith("Reduce")) and not varying.isdisjoint(visit.node.input[1:])
