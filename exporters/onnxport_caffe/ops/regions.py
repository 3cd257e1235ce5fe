"""Faster R-CNN and R-FCN: proposing regions, and pooling over them. A region is (image, x1, y1, x2, y2) in pixels."""

from __future__ import annotations

import math
import re
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from onnxport.graph import Array, Builder, Dim, InvalidNode, Op, Unsupported, Value, listing
from onnxport.plugin import Job, UsageError
from onnxport_caffe.ops.detection import best_of, survivors
from onnxport_caffe.ops.priors import on_grid
from onnxport_caffe.ops.table import Context, counting, image, one_image, ops, reading_of, require_same

_TEST_CONFIGURATION = {"pre_nms_topn": 6000, "post_nms_topn": 300, "nms_thresh": 0.7, "min_size": 16.0}
_SSH_CONFIGURATION = {"pre_nms_topn": 1000, "min_size": 0.0}
_KEY = re.compile(r"""['"]?([A-Za-z_]\w*)['"]?\s*:""")
_PUNCTUATION = re.compile(r"!!python/(?:tuple|list)|-\s|[\s,\[\](){}]")


@dataclass(kw_only=True)
class _Proposals:
    feat_stride: float
    base_size: float
    scales: list[float]
    ratios: list[float]
    pre_nms_topn: int
    min_size: float
    post_nms_topn: int = -1
    nms_thresh: float | None = None
    """None where overlapping boxes are all kept."""
    is_native: bool = False
    in_pixels: bool = False
    """Whether the scales are sizes in pixels, and not multiples of `base_size`."""

    def __post_init__(self) -> None:
        sizes = [self.feat_stride, self.base_size, *self.scales, *self.ratios]
        if not all(0 < size < 2**31 for size in sizes) or not 0 <= (self.nms_thresh or 0) <= 1:
            raise InvalidNode("its stride, sizes, scales and ratios must be positive, and its nms_thresh from 0 to 1")

    def anchors(self) -> Array:
        """The width and height of each, by ratio and then by scale. C rounds a half up, and NumPy to even."""

        def whole(x: Array) -> Array:
            return np.asarray(np.floor(x + 0.5) if self.is_native else np.round(x))

        ratios: Array = np.array(self.ratios, np.float32 if self.is_native else np.float64)
        widths = np.sqrt(self.base_size**2 / ratios)
        if self.in_pixels:
            shares = np.stack([widths, widths * ratios], 1) / self.base_size
            return np.asarray(whole(shares[:, None] * np.array(self.scales)[:, None]), np.float32).reshape(-1, 2)
        widths = whole(widths)
        sides = np.stack([widths, whole(widths * ratios)], 1)
        return np.asarray(sides[:, None] * np.array(self.scales)[:, None], np.float32).reshape(-1, 2)


@ops.register("rpn.proposal_layer.ProposalLayer")
def python_proposal(b: Builder, op: Op) -> list[Value]:
    """Faster R-CNN's, at opset 11 or newer. Four of its numbers are not in the prototxt, and come from `--arg`."""
    return _propose(b, op, _from_python(op, _TEST_CONFIGURATION))


@ops.register("SSH.layers.proposal_layer.ProposalLayer")
def ssh_proposal(b: Builder, op: Op) -> list[Value]:
    """The SSH face detector's, which keeps the best boxes and suppresses none."""
    return _propose(b, op, _from_python(op, _SSH_CONFIGURATION))


@ops.register("Proposal")
def native_proposal(b: Builder, op: Op) -> list[Value]:
    """PVANet's or caffe-windows', at opset 11 or newer. A box that is too small gets the score 0."""
    context = op.context(Context)
    unit = context.job.setting("scales", "", ("multiples", "pixels"))
    settings = _Proposals(
        feat_stride=op.integer("feat_stride", 16),
        base_size=op.integer("base_size", 16),
        scales=op.numbers("scale"),
        ratios=op.numbers("ratio"),
        pre_nms_topn=op.integer("pre_nms_topn", 6000),
        post_nms_topn=op.integer("post_nms_topn", 300),
        nms_thresh=op.number("nms_thresh", 0.7),
        min_size=op.integer("min_size", 16),
        is_native=True,
        in_pixels=unit == "pixels",
    )
    if not unit and (min(settings.scales, default=0) >= 16 or max(settings.scales, default=0) >= 64):
        question = f"the scales of the layer {op.node.name!r} are large enough to be sizes in pixels, and forks differ."
        readings = {
            "For multiples of base_size, as in PVANet's Caffe": ["--arg", "scales=multiples"],
            "For pixels, as in happynear/caffe-windows": ["--arg", "scales=pixels"],
        }
        context.questions.append(context.job.ask("ambiguous_scales", question, readings, where=op.node.where))
    return _propose(b, op, settings)


def _from_python(op: Op, defaults: dict[str, float]) -> _Proposals:
    job, written = op.context(Context).job, _read_param_str(op.text("param_str", ""))
    if unknown := written.keys() - {"feat_stride", "base_size", "scales", "ratios"}:
        raise Unsupported(f"no conversion for {listing(sorted(unknown))} in its param_str")
    if len(op.inputs) != 3:
        raise Unsupported(f"its code is another version: the known one takes 3 bottoms, and this has {len(op.inputs)}")
    stride = _asked(job, "feat_stride") or written.get("feat_stride")
    if not stride:
        question = (
            f"the layer {op.node.name!r} has no feat_stride: how many pixels of the image a cell of its scores is."
        )
        readings = {"For 16, as with VGG16, ZF and ResNet": ["--arg", "feat_stride=16"]}
        op.context(Context).questions.append(job.ask("missing_setting", question, readings, where=op.node.where))
    numbers: dict[str, Any] = {key: job.setting(key, default) for key, default in defaults.items()}
    if assumed := " ".join(f"--arg {key}={value:g}" for key, value in defaults.items() if key not in job.args):
        message = f"the prototxt lacks some of the proposal layer's numbers, so its defaults were used: {assumed}."
        op.warn("proposal_defaults", f"{message} Compare them with TEST in the model's configuration file.")
    return _Proposals(
        feat_stride=stride[0] if stride else 16,
        base_size=written.get("base_size", [16])[0],
        scales=_asked(job, "anchor_scales") or written.get("scales", [8, 16, 32]),
        ratios=_asked(job, "anchor_ratios") or written.get("ratios", [0.5, 1, 2]),
        **numbers,
    )


def _asked(job: Job, key: str) -> list[float]:
    value = job.setting(key, None)
    try:
        return [] if value is None else _numbers(str(value), f"--arg {key}")
    except Unsupported as error:
        raise UsageError("bad_arg", f"{error}.") from None


def _read_param_str(text: str) -> dict[str, list[float]]:
    """It is YAML: a mapping, in either style, to numbers and lists of them."""
    _, *parts = _KEY.split(text)
    return {key: _numbers(value, f"{key} in its param_str") for key, value in zip(parts[::2], parts[1::2], strict=True)}


def _numbers(text: str, what: str) -> list[float]:
    try:
        return [float(word) for word in _PUNCTUATION.sub(" ", text).split() or [""]]
    except ValueError:
        raise Unsupported(f"{what} is not a number or a list of numbers") from None


def _propose(b: Builder, op: Op, settings: _Proposals) -> list[Value]:
    _, deltas, info = op.take(3)
    b.require_opset(11, "the proposal layer")
    reading_of(op).update(asdict(settings))
    scores, anchors = image(op), settings.anchors()
    one_image(scores)
    if scores.size(1) != 2 * len(anchors):
        advice = "" if settings.is_native else ": give the model's own with --arg anchor_scales=[...] or anchor_ratios"
        raise Unsupported(f"its scores are for {scores.size(1) // 2} anchors, but it has {len(anchors)}{advice}")
    require_same(deltas.shape, [1, 4 * len(anchors), *scores.shape[2:]], op)
    info = b.reshape(b.slice(info, {0: slice(1)}), [-1])
    if info.size(0) < 3:
        raise InvalidNode("its third bottom must hold the image's height, width and scale")

    low, high = _decode(b, deltas, anchors, settings)
    limit = b.sub(b.gather(info, b.ints([1, 0])), 1)
    low, high = (b.maximum(b.minimum(corner, limit), 0) for corner in (low, high))
    zoom = b.gather(info, b.ints([3, 2] if settings.is_native and info.size(0) > 3 else [2]))
    too_small = b.compare(b.add(b.sub(high, low), 1), "<", b.mul(zoom, settings.min_size))
    too_small = b.compare(b.reduce("Max", b.cast(too_small, np.float32), [1], keep=False), ">", 0)
    scores = b.reshape(b.transpose(b.slice(scores, {1: slice(len(anchors), None)}), [0, 2, 3, 1]), [-1])
    scores, places = best_of(
        b, b.where(too_small, 0 if settings.is_native else -math.inf, scores), settings.pre_nms_topn, 0
    )
    boxes = b.gather(b.concat([low, high], 1), places)

    if settings.nms_thresh is None:
        kept = b.reshape(b.op("NonZero", b.compare(scores, ">", -math.inf), shape=[1, None]), [-1])
    else:  # a box includes its last pixel
        areas = b.add(boxes, b.const([0, 0, 1, 1], np.float32))
        kept = survivors(b, areas, scores, settings.nms_thresh, most=settings.post_nms_topn)
    scores = b.gather(scores, kept)
    return [b.pad(b.gather(boxes, kept), [1], [0]), scores if settings.is_native else b.unsqueeze(scores, [1])]


def _decode(b: Builder, deltas: Value, anchors: Array, settings: _Proposals) -> list[Value]:
    """The two corners of each box, by row, column and anchor."""
    height, width = deltas.shape[2:]
    cells = b.slice(on_grid(b, counting(b, width), counting(b, height)), {3: slice(2)})
    centres = b.add(b.mul(cells, settings.feat_stride), settings.base_size / 2)
    deltas = b.reshape(b.transpose(deltas, [0, 2, 3, 1]), [height, width, len(anchors), 4])
    shift, growth = b.split(deltas, [2, 2], 3)
    centres = b.add(b.mul(shift, b.const(anchors)), centres)
    half = b.mul(b.op("Exp", growth), b.const(anchors / 2))
    return [b.reshape(corner, [-1, 2]) for corner in (b.sub(centres, half), b.add(centres, half))]


def regions_of(b: Builder, op: Op) -> Value:
    regions = b.flatten(op.take(2)[1])
    require_same(regions.shape[1:], [5], op)
    return regions


@ops.register("ROIPooling")
def roi_pooling(b: Builder, op: Op) -> Value:
    """From Fast R-CNN. Each region is (image, x1, y1, x2, y2)."""
    size, scale = [op.integer("pooled_h"), op.integer("pooled_w")], op.number("spatial_scale", 1)
    if min(size) < 1 or not scale > 0:
        raise InvalidNode("its pooled_h, pooled_w and spatial_scale must be positive")
    margin, regions = op.number("pad_ratio", 0), regions_of(b, op)
    if margin:  # Cascade R-CNN's widens each region by a share of its size
        which, low, high = b.split(regions, [1, 2, 2], 1)
        extra = b.mul(b.add(b.sub(high, low), 1), margin)
        regions = b.concat([which, b.sub(low, extra), b.add(high, extra)], 1)
    return b.op("MaxRoiPool", image(op), regions, pooled_shape=size, spatial_scale=scale)


@ops.register("PSROIPooling")
def position_sensitive_pooling(b: Builder, op: Op) -> Value:
    """From R-FCN. Each bin's average is a product with a mask of the cells in that bin."""
    outputs, bins, scale = op.integer("output_dim"), op.integer("group_size"), op.number("spatial_scale")
    regions, x = regions_of(b, op), image(op)
    if min(outputs, bins) < 1 or not scale > 0 or x.size(1) != outputs * bins * bins:
        raise InvalidNode(
            f"its input {x} must have output_dim * group_size * group_size channels, and a positive scale"
        )
    count, (images, _, height, width) = regions.shape[0], x.shape
    rounded = b.mul(b.op("Sign", regions), b.op("Floor", b.add(b.op("Abs", regions), 0.5)))
    which, left, top, right, bottom = b.split(rounded, [1] * 5, 1)
    chosen = b.cast(b.compare(which, "==", counting(b, images)), np.float32)
    rows = b.reshape(_shares(b, top, bottom, height, bins, scale), [bins, 1, count, 1, height, 1])
    columns = b.reshape(_shares(b, left, right, width, bins, scale), [bins, count, 1, 1, width])
    masks = b.mul(b.mul(rows, b.unsqueeze(chosen, [2, 3])), columns)
    masks = b.reshape(masks, [bins * bins, count, -1])
    maps = b.transpose(b.reshape(x, [images, outputs, bins * bins, -1]), [2, 0, 3, 1])
    means = b.op("MatMul", masks, b.reshape(maps, [bins * bins, -1, outputs]), shape=[bins * bins, count, outputs])
    return b.reshape(b.transpose(means, [1, 2, 0]), [count, outputs, bins, bins])


def _shares(b: Builder, first: Value, last: Value, size: Dim, bins: int, scale: float) -> Value:
    """Along one axis, the weight of each cell in each bin's average: (bin, region, cell)."""
    start = b.mul(first, scale)
    step = b.div(b.maximum(b.sub(b.mul(b.add(last, 1), scale), start), 0.1), bins)
    index, cells = b.reshape(counting(b, bins), [bins, 1, 1]), counting(b, size)
    low = b.op("Floor", b.add(b.mul(index, step), start))
    high = b.op("Ceil", b.add(b.mul(b.add(index, 1), step), start))
    inside = b.cast(b.op("And", b.compare(cells, ">", b.sub(low, 1)), b.compare(cells, "<", high)), np.float32)
    return b.div(inside, b.maximum(b.reduce("Sum", inside, [2]), 1))
