"""Where a Crop with no offset starts.

Caffe 1.0 starts at the top left. The forks of HED and early FCN follow both bottoms back to a common blob, and cut so
that the two lie over the same part of the image. The prototxts look alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from onnxport.graph import InvalidNode, Op, listing
from onnxport.plugin import Job
from onnxport_caffe.ops.convolution import window_settings
from onnxport_caffe.reader import Layer

_SLIDING = ("Convolution", "DepthwiseConvolution", "ConvolutionDepthwise", "Pooling", "Deconvolution")
_POINTWISE = {
    *("AbsVal", "BN", "BNLL", "BatchNorm", "Bias", "Concat", "Dropout", "ELU", "Eltwise", "Exp", "LRN", "Log", "MVN"),
    *("Normalize", "PReLU", "Power", "ReLU", "Scale", "Sigmoid", "Slice", "Softmax", "Split", "TanH", "Threshold"),
}


@dataclass(frozen=True)
class _Grid:
    """Along the height and the width, cell i of a blob lies over position `step * i + start` of the blob `root`."""

    root: object
    steps: Sequence[Fraction] = (Fraction(1), Fraction(1))
    starts: Sequence[Fraction] = (Fraction(0), Fraction(0))

    def moved(self, cells: Sequence[Fraction | int]) -> _Grid:
        return replace(self, starts=[a + step * n for a, step, n in zip(self.starts, self.steps, cells, strict=True)])

    def scaled(self, factors: Sequence[Fraction | int]) -> _Grid:
        return replace(self, steps=[step * factor for step, factor in zip(self.steps, factors, strict=True)])


def align_crops(layers: Sequence[Layer], is_v1: bool, job: Job) -> None:
    """Give each Crop that is to be aligned its `offsets` in `Layer.reading`, or None if it cannot be."""
    crops = [x for x in layers if x.type == "AutoCrop" or (x.type == "Crop" and "offset" not in x.attributes)]
    if not crops:
        return
    asked = job.setting("crop", "", ("aligned", "corner")) if any(x.type == "Crop" for x in crops) else ""
    is_stock = any("crop_param" in layer.block for layer in layers)  # the forks cannot read that block
    is_guess = not (asked or is_v1)
    aligns = asked == "aligned" if asked else not is_stock and (is_v1 or any(map(_pads_past_kernel, layers)))
    shifts = []
    for layer, offsets in _offsets(layers, crops):
        if layer.type == "AutoCrop" or (aligns and layer.attributes.get("axis", [2]) == [2]):
            layer.reading["offsets"] = offsets
        if layer.type == "Crop" and offsets and any(offsets):
            shifts.append(f"{layer.name} by {offsets[0] if len(set(offsets)) == 1 else offsets}")
    if shifts and is_guess and aligns:
        message = f"Crops with no offset line their blobs up, as in HED's and early FCN's forks: {listing(shifts)}."
        job.warn("crop_offset", f"{message} For Caffe 1.0's crop at the top left, pass --arg crop=corner.")
    elif shifts and is_guess:
        message = "Crops with no offset start at the top left, as in Caffe 1.0. HED's and early FCN's forks would shift"
        job.warn("crop_offset", f"{message} {listing(shifts)}. For a model of theirs, pass --arg crop=aligned.")


def _offsets(layers: Sequence[Layer], crops: Sequence[Layer]) -> list[tuple[Layer, list[int] | None]]:
    grids: dict[str, _Grid] = {}
    found = []
    wanted = {layer.block for layer in crops}
    for layer in layers:
        first, second = (grids.get(name, _Grid(name)) for name in [*layer.inputs, "", ""][:2])
        grid = first if layer.type in _POINTWISE else _through_window(layer, first)
        if layer.block in wanted:
            found.append((layer, offsets := _shift(first, second)))
            grid = first.moved(offsets) if offsets else None
        grids |= dict.fromkeys(layer.outputs, grid or _Grid(layer.block))
    return found


def _shift(cut: _Grid, model: _Grid) -> list[int] | None:
    cells = [(want - have) / step for want, have, step in zip(model.starts, cut.starts, cut.steps, strict=True)]
    fits = cut.root == model.root and list(cut.steps) == list(model.steps)
    return [int(n) for n in cells] if fits and all(n >= 0 and n.denominator == 1 for n in cells) else None


def _window(layer: Layer) -> list[list[int]] | None:
    """The kernel, stride, pad and dilation over the height and width."""
    if layer.type not in _SLIDING:
        return None
    try:
        settings = [setting * (2 // len(setting)) for setting in window_settings(Op(layer, []))]
    except InvalidNode:  # the converter reports it
        return None
    return settings if all(settings) and min(settings[1]) > 0 else None


def _through_window(layer: Layer, grid: _Grid) -> _Grid | None:
    if (window := _window(layer)) is None:
        return None
    kernel, strides, pads, dilations = window
    centres = [Fraction((size - 1) * gap, 2) - pad for size, gap, pad in zip(kernel, dilations, pads, strict=True)]
    if layer.type == "Deconvolution":
        return grid.scaled([Fraction(1, stride) for stride in strides]).moved([-centre for centre in centres])
    return grid.moved(centres).scaled(strides)


def _pads_past_kernel(layer: Layer) -> bool:
    """Those forks' networks pad their first layer widely, so that there is always enough left to crop."""
    window = _window(layer) if layer.type == "Convolution" else None
    return window is not None and any(pad > (k - 1) * gap for k, _, pad, gap in zip(*window, strict=True))
