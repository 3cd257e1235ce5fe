"""The forks' layers that read an image between its cells, written in NumPy. See numpy_layers.py."""

from typing import Any

import numpy as np

from .numpy_layers import Layer, implements


def _between(image: Any, ys: Any, xs: Any) -> Any:
    """The channels at these places, by bilinear interpolation. A place off the image takes the nearest edge."""
    ys, xs = np.broadcast_arrays(ys.clip(0, image.shape[1] - 1), xs.clip(0, image.shape[2] - 1))
    top, left = np.nan_to_num(ys).astype(int), np.nan_to_num(xs).astype(int)
    bottom, right = np.minimum(top + 1, image.shape[1] - 1), np.minimum(left + 1, image.shape[2] - 1)
    down, across = ys - top, xs - left
    upper, lower = (image[:, row, left] * (1 - across) + image[:, row, right] * across for row in (top, bottom))
    return upper * (1 - down) + lower * down


@implements("DeformableConvolution")
def deformable_convolution(layer: Layer, x: Any, offsets: Any) -> Any:
    def pair(name: str, default: int) -> Any:
        return [layer.one(name + side, n) for side, n in zip(("_h", "_w"), np.resize(layer.all(name, [default]), 2))]

    weight, strides, pads, dilations = layer.blobs[0], pair("stride", 1), pair("pad", 0), pair("dilation", 1)
    parts, groups = layer.one("deformable_group", 4), layer.one("group", 1)
    rows, columns = np.indices(offsets.shape[2:]).astype(np.float32)
    moves = offsets.reshape(len(x), parts, *weight.shape[2:], 2, *rows.shape)
    taps = np.zeros((len(x), parts, x.shape[1] // parts, *weight.shape[2:], *rows.shape), np.float32)
    for image, part, i, j in np.ndindex(*moves.shape[:4]):
        ys = rows * int(strides[0]) + int(i * dilations[0] - pads[0]) + moves[image, part, i, j, 0]
        xs = columns * int(strides[1]) + int(j * dilations[1] - pads[1]) + moves[image, part, i, j, 1]
        inside = (ys >= 0) & (xs >= 0) & (ys < x.shape[2]) & (xs < x.shape[3])
        taps[image, part, :, i, j] = _between(np.split(x[image], parts)[part], ys, xs) * inside
    y = np.matmul(weight.reshape(groups, len(weight) // groups, -1), taps.reshape(len(x), groups, -1, rows.size))
    return y.reshape(len(x), -1, *rows.shape) + (layer.blobs[1][:, None, None] if len(layer.blobs) > 1 else 0)


@implements("ROIAlign", "RoIAlign")
def roi_align(layer: Layer, x: Any, regions: Any) -> Any:
    one = _at_corners if layer.reading["style"] == "cascade" else _bin_averages
    bins, scale = np.array([layer.one("pooled_h"), layer.one("pooled_w")]), np.float32(layer.one("spatial_scale", 1))
    return np.array(
        [one(layer, x[int(row[0])], row[[2, 1]], row[[4, 3]], bins, scale) for row in regions.reshape(-1, 5)]
    )


def _at_corners(layer: Layer, image: Any, low: Any, high: Any, bins: Any, scale: Any) -> Any:
    extra = (high - low + 1) * np.float32(layer.one("pad_ratio", 0))
    low, high = (low - extra) * scale - 0.5, (high + extra) * scale - 0.5
    steps = (high - low) / bins.astype(np.float32)
    ys, xs = np.ix_(*(low[axis] + np.arange(bins[axis] + 1, dtype=np.float32) * steps[axis] for axis in (0, 1)))
    inside = (ys >= -0.5) & (ys <= image.shape[1] - 0.5) & (xs >= -0.5) & (xs <= image.shape[2] - 0.5)
    return _between(image, ys, xs) * inside * (high > low).all()


def _bin_averages(layer: Layer, image: Any, low: Any, high: Any, bins: Any, scale: Any) -> Any:
    low, extent = low * scale, np.maximum(high * scale - low * scale, 1)
    given = layer.one("sampling_ratio", 0)
    samples = np.ceil(extent / bins.astype(np.float32)).astype(int) if given <= 0 else np.array([given, given])
    counts = bins * samples
    ys, xs = np.ix_(*(low[axis] + (np.arange(counts[axis]) + 0.5) * extent[axis] / counts[axis] for axis in (0, 1)))
    inside = (ys >= -1) & (ys <= image.shape[1]) & (xs >= -1) & (xs <= image.shape[2])
    return (_between(image, ys, xs) * inside).reshape(-1, bins[0], samples[0], bins[1], samples[1]).mean((2, 4))
