"""The detection forks' layers, written in NumPy. See numpy_layers.py."""

from typing import Any, List

import numpy as np

from .numpy_layers import Layer, four_axes, implements, sigmoid


def _suppress(boxes: Any, order: Any, overlaps: Any, most: int = -1, pixel: float = 0) -> List[int]:
    """Keep each box of `order` unless `overlaps` holds for its intersection over union with one that was kept."""
    areas = np.maximum(boxes[:, 2:] - boxes[:, :2] + pixel, 0).prod(1)
    kept: List[int] = []
    while len(order) and len(kept) != most:
        best, order = order[0], order[1:]
        kept.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[order, 2:]) - np.maximum(boxes[best, :2], boxes[order, :2]) + pixel
        shared = np.maximum(sides, 0).prod(1)
        order = order[~overlaps(shared / (areas[best] + areas[order] - shared))]
    return kept


def _best_first(scores: Any, allowed: Any, most: int = -1) -> Any:
    order = np.argsort(-scores, kind="mergesort")
    return order[allowed[order]][: most if most > 0 else None]


def _rows(rows: List[Any], images: int, width: int = 7) -> Any:
    return np.array(rows or [[image] + [-1] * (width - 1) for image in range(images)])[None, None]


@implements("PriorBox", "PriorBoxClustered")
def prior_box(layer: Layer, features: Any, picture: Any) -> Any:
    cells, canvas, steps = four_axes(features).shape[2:], layer.pair("img", 0, "img_size"), layer.pair("step", 0)
    canvas = canvas if all(canvas) else four_axes(picture).shape[2:]
    steps = steps if all(steps) else np.divide(canvas, cells)
    ys, xs = ((index + layer.one("offset", 0.5)) * step for index, step in zip(np.indices(cells), steps))
    levels = [ys, (np.indices(cells)[0] + 1) * steps[0]] if layer.one("denser_prior_boxes") else [ys]
    boxes = [
        np.stack([xs + x - width / 2, level + y - height / 2, xs + x + width / 2, level + y + height / 2], 2)
        for x, y, width, height in _prior_shapes(layer)
        for level in levels
    ]
    corners = np.stack(boxes, 2) / np.tile(canvas[::-1], 2)
    if layer.all("fixed_size"):
        corners = np.concatenate([np.maximum(corners[..., :2], 0), np.minimum(corners[..., 2:], 1)], 3)
    corners = corners.clip(0, 1) if layer.one("clip") else corners
    return np.array([[corners.ravel(), np.resize(layer.all("variance", [0.1]), corners.size)]])


def _prior_shapes(layer: Layer) -> List[Any]:
    """Each box's shift from the cell's centre, its width and its height."""
    shapes: List[Any] = [(0, 0, width, height) for width, height in zip(layer.all("width"), layer.all("height"))]
    number: Any = float if layer.reading.get("fractional") else int
    ratios: List[float] = []
    for ratio in layer.all("aspect_ratio"):
        if not any(abs(ratio - other) < 1e-6 for other in [1, *ratios]):
            ratios += [ratio, 1 / ratio][: 1 + layer.one("flip", True)]
    for size, density in zip(layer.all("fixed_size"), map(int, layer.all("density"))):
        shift, first = int(size / density), -(int(size) // 2)
        sides = [(size * ratio**0.5, size / ratio**0.5) for ratio in layer.all("fixed_ratio", ratios)]
        for width, height in sides if layer.all("fixed_ratio") else [(int(size), int(size)), *sides]:
            grid = np.ndindex(density, density)
            shapes += [(first + shift / 2 + c * shift, first + shift / 2 + r * shift, width, height) for r, c in grid]
    for index, size in enumerate(map(number, layer.all("min_size"))):
        if layer.reading.get("dense"):
            reach = {32: 2, 64: 1}.get(size, 0)
            shifts = [step * size / 4 for step in range(-reach, reach)] or [0]
            shapes += [(x, y, size - 1, size - 1) for y in shifts for x in shifts]
        else:
            shapes.append((0, 0, size, size))
        if layer.all("max_size"):
            side = (size * number(layer.all("max_size")[index])) ** 0.5
            shapes.append((0, 0, side, side))
        shapes += [(0, 0, size * ratio**0.5, size / ratio**0.5) for ratio in ratios]
    return shapes


def _decode(layer: Layer, offsets: Any, priors: Any, variances: Any) -> Any:
    offsets = offsets if layer.one("variance_encoded_in_target") else offsets * variances
    extent, code = priors[:, 2:] - priors[:, :2], layer.one("code_type", "CORNER")
    if code not in ("CENTER_SIZE", 2):
        return priors + offsets * (1 if code in ("CORNER", 1) else np.tile(extent, 2))
    centre, size = offsets[:, :2] * extent + (priors[:, :2] + priors[:, 2:]) / 2, np.exp(offsets[:, 2:]) * extent
    return np.hstack([centre - size / 2, centre + size / 2])


def _points(offsets: Any, priors: Any, variances: Any) -> List[Any]:
    starts = [priors[:, pair] for pair in ([0, 1], [2, 1], [2, 3], [0, 3])]
    moves = np.split(offsets, 4, 1)
    return [start + variances[:, :2] * move * (priors[:, 2:] - priors[:, :2]) for start, move in zip(starts, moves)]


@implements("DetectionOutput")
def detection_output(layer: Layer, loc: Any, conf: Any, priors: Any, presence: Any = None, refining: Any = None) -> Any:
    corners, variances = priors[0].reshape(2, -1, 4)
    keep, overlap = layer.one("keep_top_k", -1), np.float32(layer.one("nms_param.nms_threshold", 0.3))
    width = 12 if layer.one("use_polygon", layer.reading.get("polygons")) else 4
    rows = []
    for image in range(len(conf)):
        offsets, scores = loc[image].reshape(len(corners), -1, width), conf[image].reshape(len(corners), -1).copy()
        if presence is not None:
            is_absent = presence[image].reshape(-1, 2)[:, 1] < layer.one("objectness_score", 0.01)
            scores[is_absent] = np.arange(scores.shape[1]) == 0
        start = corners if refining is None else _decode(layer, refining[image].reshape(-1, 4), corners, variances)
        sets = [_decode(layer, offsets[:, index, :4], start, variances) for index in range(offsets.shape[1])]
        if width > 4:
            sets = [
                np.hstack([box, *_points(offsets[:, index, 4:], corners, variances)]) for index, box in enumerate(sets)
            ]
        found = []
        for label, column in enumerate(scores.T):
            if label != layer.one("background_label_id", 0):
                boxes = sets[0 if layer.one("share_location", True) else label]
                boxes = boxes.clip(0, 1) if layer.one("clip") else boxes
                allowed = column > np.float32(layer.one("confidence_threshold", -np.inf))
                order = _best_first(column, allowed, layer.one("nms_param.top_k", -1))
                kept = _suppress(boxes[:, :4], order, lambda share: share > overlap, keep)
                found += [[image, label, column[index], *boxes[index]] for index in kept]
        rows += sorted(found, key=lambda row: -row[2])[: keep if keep > 0 else None]
    return _rows(rows, len(conf), 3 + width)


@implements("YoloDetectionOutput", "Yolov3DetectionOutput")
def yolo(layer: Layer, *bottoms: Any) -> Any:
    """The fork lists a box once for each class. Its NMS ignores classes, so only the best of those can survive."""
    is_v2, biases, mask = layer.kind == "YoloDetectionOutput", layer.all("biases"), layer.all("mask")
    count, found = layer.one("num_box", 5 if is_v2 else 3), []
    for scale, bottom in enumerate(bottoms):
        height, width = bottom.shape[2:]
        rows, columns = np.indices((height, width))
        per_box = []
        for box, cell in enumerate(np.split(bottom[0], count)):
            anchor = box if is_v2 else mask[box + scale * (len(mask) // len(bottoms))]
            stride = 1 if is_v2 else layer.all("anchors_scale")[scale]
            x, y = (columns + sigmoid(cell[0])) / width, (rows + sigmoid(cell[1])) / height
            w = np.exp(cell[2]) * biases[2 * anchor] / (width * stride)
            h = np.exp(cell[3]) * biases[2 * anchor + 1] / (height * stride)
            best = 1 / np.exp(cell[5:] - cell[5:].max(0)).sum(0) if is_v2 else sigmoid(cell[5:]).max(0)
            label, score = cell[5:].argmax(0) + 1, best * sigmoid(cell[4])
            per_box.append(np.stack([0 * label, label, score, x - w / 2, y - h / 2, x + w / 2, y + h / 2], 2))
        found.append(np.stack(per_box, 2).reshape(-1, 7))
    table, least = np.concatenate(found).astype(np.float32), np.float32(layer.one("confidence_threshold", 0.01))
    order = _best_first(table[:, 2], table[:, 2] >= least if is_v2 else table[:, 2] > least)
    return _rows(
        list(table[_suppress(table[:, 3:], order, lambda share: share >= layer.one("nms_threshold", 0.45))]), 1
    )


@implements("ProposalLayer", "Proposal")
def proposal(layer: Layer, scores: Any, deltas: Any, info: Any) -> Any:
    given, info = layer.reading, info[0].ravel()
    is_native, middle = given["is_native"], (given["base_size"] - 1) / 2
    anchors = []
    for ratio in np.array(given["ratios"], np.float32 if is_native else np.float64):
        whole = (lambda x: int(x + 0.5)) if is_native else np.round
        width = whole(np.sqrt(given["base_size"] ** 2 / ratio))
        height = whole(ratio.dtype.type(width) * ratio)
        for scale in given["scales"]:
            across, down = (width * scale - 1) / 2, (height * scale - 1) / 2
            if given.get("in_pixels"):
                across, down = (whole(side - 1) / 2 for side in (scale / np.sqrt(ratio), scale * np.sqrt(ratio)))
            anchors.append([middle - across, middle - down, middle + across, middle + down])
    ys, xs = np.indices(scores.shape[2:]) * given["feat_stride"]
    boxes = (np.stack([xs, ys, xs, ys], 2)[:, :, None] + anchors).reshape(-1, 4).astype(np.float32)
    deltas = deltas[0].transpose(1, 2, 0).reshape(-1, 4)
    scores = scores[0, len(anchors) :].transpose(1, 2, 0).ravel()
    sides = boxes[:, 2:] - boxes[:, :2] + 1
    centre, sides = deltas[:, :2] * sides + (boxes[:, :2] + sides / 2), np.exp(deltas[:, 2:]) * sides
    boxes = np.maximum(np.minimum(np.hstack([centre - sides / 2, centre + sides / 2]), info[[1, 0, 1, 0]] - 1), 0)
    zoom = info[[3, 2]] if is_native and len(info) > 3 else info[2]
    is_large = (boxes[:, 2:] - boxes[:, :2] + 1 >= given["min_size"] * zoom).all(1)
    scores = scores * is_large if is_native else scores
    kept = _best_first(scores, is_large | is_native, given["pre_nms_topn"])
    if given["nms_thresh"] is not None:
        kept = _suppress(boxes, kept, lambda share: share > given["nms_thresh"], given["post_nms_topn"] or -1, 1)
    return [np.insert(boxes[kept], 0, 0, 1), scores[kept] if is_native else scores[kept, None]]


def _round(x: Any) -> Any:
    """As C does it: halves go away from zero."""
    return np.trunc(x.astype(np.float64) + np.copysign(0.5, x)).astype(np.float32)


def _bins(start: Any, step: Any, count: int, size: int, shift: int = 0) -> List[slice]:
    edges = np.arange(count + 1, dtype=np.float32) * np.float32(step) + np.float32(start)
    lows, highs = ((ends + shift).clip(0, size).astype(int) for ends in (np.floor(edges[:-1]), np.ceil(edges[1:])))
    return list(map(slice, lows, highs))


@implements("ScaleRoute")
def scale_route(layer: Layer, *bottoms: Any) -> Any:
    boxes, low, high = bottoms[0].reshape(-1, 5)[:, 1:], layer.one("low_scale"), layer.one("high_scale")
    scales = np.sqrt((boxes[:, 2:] - boxes[:, :2] + 1).prod(1) * (boxes[:, 2:] >= boxes[:, :2]).all(1))
    chosen = np.flatnonzero((scales >= (low or 0)) & (scales < (high or np.inf)))
    middle = (low * high) ** 0.5 if low and high else low or high or 256
    return [
        four_axes(x)[chosen if len(chosen) else [np.argmin(abs(np.log2(scales.clip(1e-30) / middle)))]] for x in bottoms
    ]


@implements("ROIPooling")
def roi_pooling(layer: Layer, x: Any, regions: Any) -> Any:
    counts = layer.one("pooled_h"), layer.one("pooled_w")
    y = np.zeros((len(regions), x.shape[1], *counts), np.float32)
    x = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    for index, region in enumerate(regions.reshape(-1, 5)):
        extra = (region[3:] - region[1:3] + 1) * np.float32(layer.one("pad_ratio", 0))
        corners = np.concatenate([region[1:3] - extra, region[3:] + extra])
        left, top, right, bottom = _round(corners * np.float32(layer.one("spatial_scale", 1)))
        rows, columns = (
            _bins(0, np.float32(max(last - first + 1, 1)) / np.float32(count), count, size, first)
            for first, last, count, size in zip((top, left), (bottom, right), counts, x.shape[1:])
        )
        for row, column in np.ndindex(*counts):
            cells = x[int(region[0]), rows[row], columns[column]]
            y[index, :, row, column] = cells.max((0, 1)) if cells.size else 0
    return y


@implements("PSROIPooling")
def position_sensitive_pooling(layer: Layer, x: Any, regions: Any) -> Any:
    count, scale = layer.one("group_size"), np.float32(layer.one("spatial_scale"))
    y = np.zeros((len(regions), layer.one("output_dim"), count, count), np.float32)
    for index, region in enumerate(regions.reshape(-1, 5)):
        left, top, right, bottom = (_round(region[1:]) + np.array([0, 0, 1, 1], np.float32)) * scale
        rows, columns = (
            _bins(first, np.float32(max(last - first, 0.1)) / np.float32(count), count, size)
            for first, last, size in zip((top, left), (bottom, right), x.shape[2:])
        )
        for row, column in np.ndindex(count, count):
            cells = x[int(region[0]), row * count + column :: count * count, rows[row], columns[column]]
            y[index, :, row, column] = cells.mean((1, 2), np.float64) if cells.size else 0
    return y


def _restored(layer: Layer, deltas: Any) -> Any:
    """The first axis holds the four deltas."""
    if not (layer.all("bbox_mean") and layer.all("bbox_std")):
        return deltas
    return [delta * std + mean for delta, std, mean in zip(deltas, layer.all("bbox_std"), layer.all("bbox_mean"))]


@implements("DecodeBBox")
def decode_boxes(layer: Layer, deltas: Any, regions: Any) -> Any:
    dx, dy, dw, dh = _restored(layer, deltas.reshape(-1, 8).T[4:])
    image, left, top, right, bottom = regions.reshape(-1, 5).T
    width, height = (right - left + 1) * np.exp(dw), (bottom - top + 1) * np.exp(dh)
    x = dx * (right - left + 1) + (left + right) / 2 - (width - 1) / 2
    y = dy * (bottom - top + 1) + (top + bottom) / 2 - (height - 1) / 2
    return four_axes(np.stack([image, x, y, x + width - 1, y + height - 1], 1))


@implements("BoxGroupOutput")
def group_proposals(layer: Layer, *bottoms: Any) -> Any:
    reach, ratio, found = 1 / layer.one("field_xyr", 2), np.log(layer.one("field_whr", 2)), []
    for group, chances, deltas in zip(layer.all("box_group_param"), bottoms[::2], bottoms[1::2]):
        (stride,), (height, width) = group["stride"], deltas.shape[2:]
        ys, xs = (np.indices((height, width), np.float32) + 0.5) * stride
        for anchor, (across, down) in enumerate(zip(group["field_w"], group["field_h"])):
            dx, dy, dw, dh = _restored(layer, deltas[anchor])
            w, h = across * np.exp(dw.clip(-ratio, ratio)), down * np.exp(dh.clip(-ratio, ratio))
            x, y = dx.clip(-reach, reach) * across + xs - w / 2, dy.clip(-reach, reach) * down + ys - h / 2
            right, bottom = np.minimum(x + w - 1, width * stride), np.minimum(y + h - 1, height * stride)
            columns = [0 * x, np.maximum(x, 0), np.maximum(y, 0), right, bottom, 1 - chances[anchor, 0]]
            found.append(np.stack(columns, 2).reshape(-1, 6))
    table = np.concatenate(found).astype(np.float32)
    is_large = (table[:, 3:5] - table[:, 1:3] + 1 >= layer.one("min_size", 15)).all(1)
    order = _best_first(table[:, 5], is_large & (table[:, 5] >= layer.one("fg_thr", 0)), layer.one("max_nms_num", 0))
    overlap, most = layer.one("iou_thr", 0.5), layer.one("max_post_nms_num") or -1
    table = table[_suppress(table[:, 1:5], order, lambda share: share > overlap, most, 1)]
    tops = [table[:, :5], table] if len(table) else [np.array([[0, 1, 1, 10, 10]]), np.zeros((1, 6))]
    return [four_axes(top) for top in tops]
