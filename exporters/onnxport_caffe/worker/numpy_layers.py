"""The forks' layers, written in NumPy from their sources, apart from the converters, so that each checks the other.

Each function takes the layer and its bottoms, and returns the top or a list of them.
"""

import itertools
from typing import Any, Callable, Dict, List

import numpy as np

NUMPY_LAYERS: Dict[str, Callable[..., Any]] = {}


class Layer:
    """A layer's settings, each a list of values, with its blobs and what was decided of its fork."""

    def __init__(self, description: Dict[str, Any]) -> None:
        self.kind = description["kind"]
        self.settings = description["settings"]
        self.reading = description["reading"]
        self.blobs = description["blobs"]

    def one(self, name: str, default: Any = None) -> Any:
        return self.settings.get(name, [default])[0]

    def all(self, name: str, default: Any = ()) -> List[Any]:
        return list(self.settings.get(name, default))

    def pair(self, name: str, default: Any, whole: str = "") -> List[Any]:
        """A setting for the height and the width."""
        return [self.one(name + side, self.one(whole or name, default)) for side in ("_h", "_w")]


def implements(*kinds: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        NUMPY_LAYERS.update(dict.fromkeys(kinds, function))
        return function

    return add


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def four_axes(x: Any) -> Any:
    return x.reshape(x.shape + (1,) * (4 - x.ndim))


NUMPY_LAYERS.update(
    ReLU6=lambda layer, x: x.clip(0, 6),
    Clip=lambda layer, x: x.clip(layer.one("min"), layer.one("max")),
    Swish=lambda layer, x: x * sigmoid(x * layer.one("beta", 1)),
    Mish=lambda layer, x: x * np.tanh(np.logaddexp(x, 0)),
    Transpose=lambda layer, x: x.transpose(layer.all("dim")),
    Reverse=lambda layer, x: np.flip(x, layer.one("axis", 0)),
    CropCenter=lambda layer, x: x[tuple(slice(cut, n - cut) for cut, n in zip(layer.all("crop_size"), x.shape))],
)


@implements("Permute")
def permute(layer: Layer, x: Any) -> Any:
    order = layer.all("order")
    return x.transpose(order + sorted(set(range(x.ndim)) - set(order)))


@implements("ShuffleChannel")
def shuffle_channel(layer: Layer, x: Any) -> Any:
    groups = layer.one("group", 1)
    return x[:, [index % groups * (x.shape[1] // groups) + index // groups for index in range(x.shape[1])]]


@implements("Normalize")
def normalize(layer: Layer, x: Any) -> Any:
    axes = tuple(range(1, x.ndim)) if layer.blobs and layer.one("across_spatial", True) else 1
    y = x / np.sqrt(np.square(x, dtype=np.float64).sum(axes, keepdims=True) + layer.one("eps", 1e-10))
    return y * layer.blobs[0].reshape((-1,) + (1,) * (x.ndim - 2)) if layer.blobs else y


@implements("BN")
def batch_norm(layer: Layer, x: Any) -> Any:
    if len(layer.blobs) == 4:
        scale, bias, mean, spread = (blob.reshape((-1,) + (1,) * (x.ndim - 2)) for blob in layer.blobs)
        factor = spread if layer.reading["inverse_std"] else (spread + layer.one("eps", 1e-5)) ** -0.5
        return (x - mean) * factor * scale + bias
    x, (scale, bias) = four_axes(x), (blob.reshape(-1, 1, 1) for blob in layer.blobs)
    if layer.one("bn_mode") in ("INFERENCE", 1):
        return x * scale + bias
    mean, variance = (moment(x, (0, 2, 3), np.float64, keepdims=True) for moment in (np.mean, np.var))
    return [(x - mean) / np.sqrt(variance + 1e-9) * scale + bias, mean, variance]


def _cut_or_pad(x: Any, begin: int, end: int) -> Any:
    x = x[:, :, max(-begin, 0) : x.shape[2] + min(end, 0), max(-begin, 0) : x.shape[3] + min(end, 0)]
    return np.pad(x, [(0, 0)] * 2 + [(max(begin, 0), max(end, 0))] * 2, "constant")


@implements("Padding")
def padding(layer: Layer, x: Any) -> Any:
    return _cut_or_pad(x, layer.one("pad_beg", 0), layer.one("pad_end", 0))


@implements("Interp")
def interpolate(layer: Layer, x: Any, like: Any = None) -> Any:
    x = _cut_or_pad(x, layer.one("pad_beg", 0), layer.one("pad_end", 0))
    for axis, side in (2, "height"), (3, "width"):
        old = x.shape[axis]
        shrunk, zoom = (old - 1) // layer.one("shrink_factor", 1) + 1, layer.one("zoom_factor", 1)
        new = shrunk * zoom if layer.reading.get("multiplies") else shrunk + (shrunk - 1) * (zoom - 1)
        new = layer.one(side, new) if like is None else like.shape[axis]
        places = np.linspace(0, old - 1, new)
        below = places.astype(int)
        share = (places - below).astype(np.float32).reshape((-1,) + (1,) * (3 - axis))
        x = x.take(below, axis) * (1 - share) + x.take(np.minimum(below + 1, old - 1), axis) * share
    return x


@implements("Upsample", "Unpooling")
def upsample(layer: Layer, x: Any, mask: Any = None) -> Any:
    if mask is None:
        return x.repeat(int(layer.one("scale")), 2).repeat(int(layer.one("scale")), 3)
    size = layer.pair("unpool", 0, "unpool_size") if layer.kind == "Unpooling" else layer.pair("upsample", 0)
    if not all(size):
        size = [n * k - cut for n, k, cut in zip(x.shape[2:], layer.pair("scale", 2), layer.pair("pad_out", 0))]
    y = np.zeros((*x.shape[:2], size[0] * size[1]), np.float32)
    for plane in np.ndindex(*x.shape[:2]):
        y[plane][mask[plane].astype(int).ravel()] = x[plane].ravel()
    return y.reshape(*x.shape[:2], *size)


@implements("Reorg")
def reorganise(layer: Layer, x: Any) -> Any:
    """Darknet walks the input's indices, whichever way it copies."""
    step, (images, channels, height, width) = layer.one("stride"), x.shape
    c, h, w = (index.ravel() for index in np.indices(x.shape[1:]))
    offset, plane = np.divmod(c, channels // step**2)
    other = w * step + offset % step + width * step * (h * step + offset // step + height * step * plane)
    rows = x.reshape(images, -1)
    if layer.one("reverse"):
        return rows[:, np.argsort(other)].reshape(images, -1, height * step, width * step)
    return rows[:, other].reshape(images, -1, height // step, width // step)


@implements("Pooling", "Pooling3D", "NdPooling")
def pooling(layer: Layer, x: Any) -> Any:
    rounds_up = layer.one("ceil_mode", True) and layer.one("round_mode") not in ("FLOOR", 1)
    if layer.one("global_pooling"):
        kernel, strides, pads = x.shape[2:], [1] * (x.ndim - 2), [0] * (x.ndim - 2)
    elif layer.kind == "NdPooling":
        kernel = layer.one("kernel_shape")
        strides, pads = layer.one("stride_shape", [1] * len(kernel)), layer.one("pad_shape", [0] * len(kernel))
    elif layer.reading.get("per_axis"):
        given = layer.all("kernel_size"), layer.all("stride", [1]), layer.all("pad", [0])
        kernel, strides, pads = (np.resize(setting, x.ndim - 2).tolist() for setting in given)
    else:
        kernel, strides, pads = layer.pair("kernel", 0, "kernel_size"), layer.pair("stride", 1), layer.pair("pad", 0)
    if layer.kind == "Pooling3D":
        kernel, strides = [layer.one("kernel_depth"), *kernel], [layer.one("temporal_stride", 1), *strides]
        pads = [0, *pads]
    is_mean = layer.one("pool") in ("AVE", 1)
    cells = np.arange(np.prod(x.shape[2:]), dtype=np.float32).reshape(x.shape[2:])
    starts = []
    for size, extent, stride, pad in zip(x.shape[2:], kernel, strides, pads):
        count = int((np.ceil if rounds_up else np.floor)((size + 2 * pad - extent) / stride)) + 1
        count -= bool(pad if layer.kind == "NdPooling" else any(pads)) and (count - 1) * stride >= size + pad
        count += bool(layer.reading.get("keeps_size"))
        starts.append(np.arange(count) * stride - pad)
    y = np.full(x.shape[:2] + tuple(map(len, starts)), 0 if is_mean else -np.inf, np.float32)
    divisor, mask = np.zeros(y.shape[2:]), np.zeros_like(y)
    for offsets in itertools.product(*map(range, kernel)):
        places = [start + offset for start, offset in zip(starts, offsets)]
        divisor[np.ix_(*(at < size + pad for at, size, pad in zip(places, x.shape[2:], pads)))] += 1
        inside = [(at >= 0) & (at < size) for at, size in zip(places, x.shape[2:])]
        target, source = (..., *np.ix_(*inside)), (..., *np.ix_(*(at[ok] for at, ok in zip(places, inside))))
        old, new = y[target], x[source]
        mask[target] = np.where(new > old, cells[source], mask[target])
        y[target] = old + new if is_mean else np.maximum(old, new)
    return y / divisor if is_mean else [y, mask]


@implements("Lstm")
def lstm(layer: Layer, x: Any) -> Any:
    weight, recurrence, bias = (blob.astype(np.float64) for blob in layer.blobs)
    hidden = cell = np.zeros((x.shape[1], layer.one("num_output")))
    outputs = []
    for step in x.reshape(*x.shape[:2], -1):
        admit, forget, emit, candidate = np.split(step @ weight.T + hidden @ recurrence.T + bias, 4, 1)
        cell = sigmoid(forget) * cell + sigmoid(admit) * np.tanh(candidate)
        hidden = sigmoid(emit) * np.tanh(cell)
        outputs.append(hidden)
    return np.array(outputs)


@implements("CTCGreedyDecoder")
def greedy_decoder(layer: Layer, x: Any, markers: Any = None) -> Any:
    blank = layer.reading["blank"] if layer.reading["blank"] >= 0 else x.shape[2] - 1
    y = np.full((x.shape[1], len(x), 1, 1), -1.0)
    for sample in range(x.shape[1]):
        labels, previous = [], -1
        for step in range(len(x)):
            if step and markers is not None and markers[step, sample] == 0:
                break
            label = x[step, sample].argmax()
            if label != blank and not (layer.one("ctc_merge_repeated", True) and label == previous):
                labels.append(label)
            previous = label
        y[sample, : len(labels), 0, 0] = labels
    return y


@implements("Eltwise")
def scaled(layer: Layer, x: Any) -> Any:
    """FlowNet's takes a single bottom."""
    return x * layer.one("coeff", 1)


@implements("DenseBlock")
def dense_block(layer: Layer, x: Any) -> Any:
    count, total = layer.one("numTransition"), layer.blobs[-1].item()

    def activate(x: Any, blobs: List[Any]) -> Any:
        scale, bias, mean, variance = (blob.reshape(-1, 1, 1) for blob in blobs)
        share = 1 / total if total else 0
        return np.maximum(scale * (x - mean * share) / np.sqrt(variance * share + 1e-5) + bias, 0)

    def mix(x: Any, weight: Any) -> Any:
        return np.moveaxis(np.tensordot(weight, x, (1, 1)), 0, 1)

    for step in range(count):
        blobs = layer.blobs[step:-1:count]
        y = activate(x, blobs[1:5])
        y = _cut_or_pad(activate(mix(y, blobs[5][:, :, 0, 0]), blobs[6:]) if layer.one("use_BC") else y, 1, 1)
        height, width = x.shape[2:]
        taps = (
            mix(y[:, :, 2 - i :, 2 - j :][:, :, :height, :width], blobs[0][:, :, i, j]) for i, j in np.ndindex(3, 3)
        )
        x = np.concatenate([x, sum(taps)], 1)
    return x


@implements("Correlation")
def correlation(layer: Layer, first: Any, second: Any) -> Any:
    reach, pad, step = layer.one("max_displacement"), layer.one("pad", 0), layer.one("stride_2", 1)
    first, second = _cut_or_pad(first, pad, pad), _cut_or_pad(second, pad, pad)
    rows, columns = np.ix_(*(np.arange(reach, size - reach, layer.one("stride_1", 1)) for size in first.shape[2:]))
    shifts, first = np.arange(-(reach // step), reach // step + 1) * step, first[:, :, rows, columns]
    return np.stack([(first * second[:, :, rows + y, columns + x]).mean(1) for y in shifts for x in shifts], 1)


@implements("Warp", "FlowWarp")
def warp(layer: Layer, x: Any, flow: Any) -> Any:
    y, (height, width) = np.zeros_like(x), x.shape[2:]
    for image in range(len(x)):
        v, u = np.indices((height, width), np.float32) + flow[image, ::-1]
        inside = (u <= width - 1) & (v <= height - 1) if layer.kind == "Warp" else (u < width) & (v < height)
        inside &= (u >= 0) & (v >= 0)
        u, v = u[inside], v[inside]
        for row, down in (np.floor(v), 1 - v % 1), (np.minimum(np.ceil(v), height - 1), v % 1):
            for column, across in (np.floor(u), 1 - u % 1), (np.minimum(np.ceil(u), width - 1), u % 1):
                y[image][:, inside] += x[image][:, row.astype(int), column.astype(int)] * down * across
    return y
