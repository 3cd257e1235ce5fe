"""Layers of the forks for detection that no framework here can run, each stated cell by cell as its source has it."""

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np

from tests.caffe.building import layer, noise
from tests.caffe.cases import IMAGE, case
from tests.caffe.fork_cases import detect, detection_inputs, one

REGIONS = [[0, 1, 0.5, 9, 7], [1, 3.3, 2, 14, 12], [0, -4, -3, 4, 4], [1, 5, 5, 5, 7]]


def stated_cases():
    yield from _priors()
    yield from _regions()
    for settings, weight, moves, window in (
        ("kernel_size: 3 pad: 1", (2, 4, 3, 3), (2, 72, 5, 6), (1, 1, 1, 4)),
        ("kernel_size: 2 stride: 2 dilation: 2 group: 2 deformable_group: 1", (2, 2, 2, 2), (2, 8, 2, 2), (2, 0, 2, 1)),
    ):
        yield one(
            *("DeformableConvolution", f"num_output: 2 {settings}", "x moves"),
            weights=[noise(weight), noise(2)],
            x=IMAGE,
            moves=moves,
            least_opset=16,
            statement=partial(deform, *window),
        )
    darknet = one("Pooling", "kernel_size: 2 stride: 1", statement=pool_as_darknet)
    yield replace(darknet, options={"args": {"pooling": "darknet"}})
    settings = "num_classes: 3 code_type: CENTER_SIZE keep_top_k: 9 use_polygon: true"
    inputs = detection_inputs(2, sets=3)
    yield one("DetectionOutput", settings, "loc conf priors", least_opset=11, statement=detect_polygons, **inputs)


def _priors():
    inputs = {"x": (1, 1, 2, 3), "image": (1, 1, 20, 30)}
    for settings, sizes, ratios in (
        ("fixed_size: [8, 15] density: [4, 2]", {8: 4, 15: 2}, [1]),
        ("fixed_size: 9 density: 2 aspect_ratio: 2", {9: 2}, [1, 2, 0.5]),
        ("fixed_size: 9 density: 2 fixed_ratio: 3", {9: 2}, [3]),
    ):
        yield one("PriorBox", settings, "x image", **inputs, statement=partial(dense_priors, sizes, ratios))
    settings = "min_size: 4 max_size: 9 aspect_ratio: 4 flip: false denser_prior_boxes: true"
    yield one("PriorBox", settings, "x image", **inputs, statement=text_priors)


def _regions():
    inputs = {"x": IMAGE, "rois": REGIONS}
    settings = "pooled_h: 2 pooled_w: 3 spatial_scale: 0.5"
    for margin in 0, 0.25:
        text = layer("ROIAlign", "", "x rois", extra=f"roi_pooling_param {{ {settings} pad_ratio: {margin} }}")
        yield case(f"Cascade R-CNN's ROIAlign {margin}", text, **inputs, statement=partial(at_corners, margin))
    for kind, samples in ("ROIAlign", 2), ("RoIAlign", 0):
        text = layer(kind, "", "x rois", extra=f"roi_align_param {{ {settings} sampling_ratio: {samples} }}")
        yield case(f"Detectron's {kind}", text, **inputs, least_opset=10, statement=partial(averaged, samples))
    sides = np.array([3, 20, 8, 0, 16, 11])
    boxes = np.stack([sides * 0, sides * 0 + 2, sides * 0 + 2, sides + 1, sides + 1], 1)
    for settings, rows in ("low_scale: 8 high_scale: 16", [2, 5]), ("high_scale: 9", [0, 2, 3]), ("low_scale: 40", [1]):
        statement = partial(lambda rows, *bottoms: [x[rows][..., None, None] for x in bottoms], rows)
        yield one("ScaleRoute", settings, "rois x", tops="y z", rois=boxes, x=(6, 2), statement=statement)


def with_variances(boxes):
    corners = np.array(boxes) / [30, 20, 30, 20]
    return np.array([[corners.ravel(), np.full(corners.size, 0.1)]])


def dense_priors(sizes, ratios, x, image):
    boxes = []
    for row, column, (size, density), ratio in itertools.product(range(2), range(3), sizes.items(), ratios):
        shift, width, height = size // density, size * math.sqrt(ratio), size / math.sqrt(ratio)
        for r, c in np.ndindex(density, density):
            cx, cy = (10 * cell + 5 - size // 2 + shift / 2 + n * shift for cell, n in ((column, c), (row, r)))
            low = max(cx - width / 2, 0), max(cy - height / 2, 0)
            boxes.append([*low, min(cx + width / 2, 30), min(cy + height / 2, 20)])
    return with_variances(boxes)


def text_priors(x, image):
    cells = itertools.product(range(2), range(3), [(4, 4), (6, 6), (8, 2)], [0.5, 1])
    centres = [(10 * column + 5, 10 * (row + level), *sides) for row, column, sides, level in cells]
    return with_variances([[cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2] for cx, cy, w, h in centres])


def detect_polygons(loc, conf, priors):
    loc, corners = loc.reshape(2, -1, 12), priors.reshape(2, -1, 4)[0]
    rows = []
    for row in detect(loc[..., :4], conf, priors, code_type="CENTER_SIZE", keep_top_k=9)[0, 0]:
        image, label = int(row[0]), int(row[1])
        (prior,) = np.flatnonzero(conf[image].reshape(-1, 3)[:, label] == row[2])
        x1, y1, x2, y2 = corners[prior]
        moves = loc[image, prior, 4:] * 0.1 * np.tile([x2 - x1, y2 - y1], 4)
        rows.append([*row, *(moves + np.array([x1, y1, x2, y1, x2, y2, x1, y2]))])
    return np.array(rows)[None, None]


def pool_as_darknet(x):
    y = np.zeros_like(x)
    for row, column in np.ndindex(x.shape[2:]):
        y[..., row, column] = x[..., row : row + 2, column : column + 2].max((2, 3))
    return y


def sample(image, y, x):
    """Each cell counts by how near it is. A place off the image takes the nearest edge."""
    rows, columns = (
        np.maximum(1 - abs(np.arange(size) - np.clip(place, 0, size - 1)), 0)
        for place, size in zip((y, x), image.shape[1:], strict=True)
    )
    return np.einsum("chw,h,w->c", image, rows, columns)


def deform(stride, pad, dilation, parts, x, moves, weight, bias):
    y = np.zeros((len(x), len(weight), *moves.shape[2:])) + bias[:, None, None]
    side, width = weight.shape[2], weight.shape[1]
    for image, out, row, column, own, i, j in np.ndindex(*y.shape, *weight.shape[1:]):
        channel = out // (len(weight) * width // x.shape[1]) * width + own
        first = 2 * (channel // (x.shape[1] // parts) * side * side + i * side + j)
        down = row * stride - pad + i * dilation + moves[image, first, row, column]
        across = column * stride - pad + j * dilation + moves[image, first + 1, row, column]
        if 0 <= down < x.shape[2] and 0 <= across < x.shape[3]:
            y[image, out, row, column] += weight[out, own, i, j] * sample(x[image], down, across)[channel]
    return y


def at_corners(margin, x, regions):
    y = np.zeros((len(regions), x.shape[1], 3, 4))
    for index, (image, x1, y1, x2, y2) in enumerate(regions):
        wider, higher = (x2 - x1 + 1) * margin, (y2 - y1 + 1) * margin
        x1, y1, x2, y2 = np.array([x1 - wider, y1 - higher, x2 + wider, y2 + higher]) / 2 - 0.5
        for (row, down), (column, across) in itertools.product(
            enumerate(np.linspace(y1, y2, 3)), enumerate(np.linspace(x1, x2, 4))
        ):
            if x2 > x1 and y2 > y1 and -0.5 <= down <= x.shape[2] - 0.5 and -0.5 <= across <= x.shape[3] - 0.5:
                y[index, :, row, column] = sample(x[int(image)], down, across)
    return y


def averaged(samples, x, regions):
    y = np.zeros((len(regions), x.shape[1], 2, 3))
    for index, row, column in np.ndindex(len(regions), 2, 3):
        x1, y1, x2, y2 = regions[index, 1:] / 2
        height, width = max(y2 - y1, 1) / 2, max(x2 - x1, 1) / 3
        grid = (samples or math.ceil(height), samples or math.ceil(width))
        for i, j in np.ndindex(grid):
            down, across = y1 + (row + (i + 0.5) / grid[0]) * height, x1 + (column + (j + 0.5) / grid[1]) * width
            if -1 <= down <= x.shape[2] and -1 <= across <= x.shape[3]:
                y[index, :, row, column] += sample(x[int(regions[index, 0])], down, across) / math.prod(grid)
    return y
