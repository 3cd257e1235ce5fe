"""Random small nets, run in the real Caffe2 and converted: python -m tests.caffe2.random_networks --count 300"""

import math
import random

from tests.caffe2.case import Case, positive, run_in_caffe2, signed
from tests.caffe2.nets import op
from tests.support.fixtures import survey_main

ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "Elu", "Selu", "LeakyRelu", "Softsign", "Swish", "Abs", "Gelu", "ReluN")


class Network:
    """Grows a net layer by layer. `channels` and `sizes` describe the latest blob, whatever its order."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.order = rng.choice(["NCHW", "NCHW", "NHWC"])
        self.channels, self.sizes = rng.randint(1, 6), [rng.randint(3, 11) for _ in range(rng.choice([1, 2, 2, 2, 3]))]
        self.nodes, self.blob = [], "x"
        self.tensors = {"x": self.shape(rng.choice(["batch", "batch", 2]), self.channels, self.sizes)}
        layers = [self.convolve, self.convolve, self.pool, self.pool, self.normalise, self.activate, self.broadcast]
        layers += [self.branch, self.cut, self.shuffle, self.reorder]
        if len(self.sizes) == 2:
            layers += [self.deconvolve, self.pad, self.resize]
        for _ in range(rng.randint(2, 7)):
            rng.choice(layers)()
        rng.choice([self.classify, self.reduce, self.activate])()
        self.nodes.append(op("Copy", self.blob, "y"))

    def shape(self, first, channels, sizes):
        return (first, channels, *sizes) if self.order == "NCHW" else (first, *sizes, channels)

    @property
    def channel_axis(self):
        return 1 if self.order == "NCHW" else len(self.sizes) + 1

    def weight(self, *shape, fan_in=1, draw=signed):
        name = f"w{len(self.tensors)}"
        self.tensors[name] = (lambda rng, shape: draw(rng, shape) / math.sqrt(fan_in), shape)
        return name

    def add(self, kind, *others, in_place=False, extra="", **arguments):
        name = self.blob if in_place and self.rng.random() < 0.5 else f"b{len(self.nodes)}"
        self.nodes.append(op(kind, " ".join([self.blob, *others]), f"{name} {extra}", **arguments))
        self.blob = name

    def each_axis(self, low, high):
        return [self.rng.randint(low, high) for _ in self.sizes]

    def groups(self):
        return self.rng.choice([count for count in range(1, self.channels + 1) if self.channels % count == 0])

    def window(self, dilations=None):
        """Arguments of a window that fits, and the new sizes."""
        rng, rank, mode = self.rng, len(self.sizes), self.rng.choice([0, 0, 1, 2, 3, 3])
        kernel, strides = [rng.randint(1, min(size, 4)) for size in self.sizes], self.each_axis(1, 3)
        pads = [rng.randrange(size) if mode in (0, 3) else 0 for size in kernel * 2]
        arguments = {"kernels": kernel, "strides": strides, "legacy_pad": mode, "order": self.order}
        if mode in (0, 3):
            arguments["pads"] = pads
        if dilations and mode == 0:
            steps = [
                2 if 2 * k - 1 <= size and rng.random() < 0.3 else 1 for k, size in zip(kernel, self.sizes, strict=True)
            ]
            arguments["dilations"], kernel = steps, [(k - 1) * step + 1 for k, step in zip(kernel, steps, strict=True)]
        for axis, (size, span, stride) in enumerate(zip(self.sizes, kernel, strides, strict=True)):
            last = (size + pads[axis] + pads[axis + rank] - span) // stride
            if mode == 2:
                last = (size - 1) // stride
            elif mode == 3:
                last = math.ceil((size + 2 * pads[axis] - span) / stride)
                last -= pads[axis] > 0 and last * stride >= size + pads[axis]
            self.sizes[axis] = last + 1
        return arguments

    def convolve(self):
        groups, window = self.groups(), self.window(dilations=True)
        takes, self.channels = self.channels // groups, groups * self.rng.randint(1, 3)
        fan_in = takes * math.prod(window["kernels"])
        weight = self.weight(*self.shape(self.channels, takes, window["kernels"]), fan_in=fan_in)
        bias = [self.weight(self.channels)] if self.rng.random() < 0.7 else []
        self.add("Conv", weight, *bias, group=groups, **window)

    def deconvolve(self):
        groups, kernel, strides = self.groups(), self.each_axis(1, 4), self.each_axis(1, 2)
        pads, adjs = [self.rng.randint(0, (k - 1) // 2) for k in kernel * 2], [self.rng.randrange(s) for s in strides]
        gives = self.rng.randint(1, 2)
        weight = self.weight(*self.shape(self.channels, gives, kernel), fan_in=self.channels)
        self.channels = gives * groups
        window = {"kernels": kernel, "strides": strides, "pads": pads, "adjs": adjs, "order": self.order}
        self.add("ConvTranspose", weight, self.weight(self.channels), group=groups, **window)
        for axis, size in enumerate(self.sizes):
            self.sizes[axis] = (size - 1) * strides[axis] + kernel[axis] + adjs[axis] - pads[axis] - pads[axis + 2]

    def pool(self):
        kind, arguments = self.rng.choice(
            [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
        )
        self.add(kind, **self.window(), **arguments)

    def normalise(self):
        kinds = ["SpatialBN", "AffineChannel", "PRelu", *(["LRN"] if len(self.sizes) == 2 else [])]
        kind = self.rng.choice(kinds + (["InstanceNorm", "GroupNorm"] if math.prod(self.sizes) > 3 else []))
        count = {"SpatialBN": 4, "PRelu": 1, "LRN": 0}.get(kind, 2)
        arguments = {
            "SpatialBN": {"is_test": 1, "epsilon": 0.01},
            "LRN": {"size": self.rng.choice([1, 3, 5]), "alpha": 0.3, "beta": 0.75},
            "InstanceNorm": {"epsilon": 0.1},
            "GroupNorm": {"epsilon": 0.1, "group": self.groups()},
        }.get(kind, {})
        self.add(
            kind, *(self.weight(self.channels, draw=positive) for _ in range(count)), order=self.order, **arguments
        )

    def activate(self):
        kind = self.rng.choice(ACTIVATIONS)
        self.add(kind, in_place=kind in ("Relu", "Sigmoid", "Tanh", "Elu"))

    def broadcast(self):
        shape = self.shape(None, self.channels, self.sizes)
        start = self.rng.randrange(1, len(shape))
        other = self.weight(*shape[start : self.rng.randint(start + 1, len(shape))], draw=positive)
        self.add(self.rng.choice(["Add", "Sub", "Mul", "Div"]), other, broadcast=1, axis=start, in_place=True)

    def branch(self):
        trunk = self.blob
        self.add(self.rng.choice(ACTIVATIONS))
        if self.rng.random() < 0.5:
            self.add(self.rng.choice(["Sum", "Max", "Mul", "Mean"]), trunk)
        else:
            self.add("Concat", trunk, extra="info", axis=self.channel_axis)
            self.channels *= 2

    def cut(self):
        axis, rank = self.rng.randrange(len(self.sizes)), len(self.sizes) + 2
        start = self.rng.randrange(self.sizes[axis])
        end = self.rng.randint(start + 1, self.sizes[axis])
        starts, ends, position = [0] * rank, [-1] * rank, axis + (2 if self.order == "NCHW" else 1)
        starts[position], ends[position] = (self.rng.choice([i, i - self.sizes[axis] - 1]) for i in (start, end))
        self.add("Slice", starts=starts, ends=ends)
        self.sizes[axis] = end - start

    def shuffle(self):
        self.add("ChannelShuffle", group=self.groups(), order=self.order)

    def reorder(self):
        other = "NHWC" if self.order == "NCHW" else "NCHW"
        self.add(f"{self.order}2{other}")
        self.order = other

    def pad(self):
        pads = [self.rng.randrange(min(size, 3)) for size in self.sizes * 2]
        self.add("PadImage", pads=pads, mode=self.rng.choice(["constant", "reflect", "edge"]), order=self.order)
        self.sizes = [size + pads[axis] + pads[axis + 2] for axis, size in enumerate(self.sizes)]

    def resize(self):
        scales = [self.rng.choice([1.0, 1.25, 1.5, 2.0, 0.75 if size > 1 else 3.0]) for size in self.sizes]
        kind = self.rng.choice(["ResizeNearest", "UpsampleBilinear"]) if self.order == "NCHW" else "ResizeNearest"
        self.add(kind, height_scale=scales[0], width_scale=scales[1], order=self.order)
        self.sizes = [int(size * scale) for size, scale in zip(self.sizes, scales, strict=True)]

    def classify(self):
        shape = self.shape(None, self.channels, self.sizes)
        axis = self.rng.randrange(1, len(shape))
        count = math.prod(shape[axis:])
        self.add("FC", self.weight(3, count, fan_in=count), self.weight(3), axis=axis)
        self.add("Softmax", axis=self.rng.randint(1, axis))

    def reduce(self):
        axes = self.rng.sample(range(1, len(self.sizes) + 2), self.rng.randint(1, 2))
        self.add(self.rng.choice(["ReduceMax", "ReduceL1", "ReduceL2"]), axes=axes, keepdims=self.rng.randint(0, 1))


def make_fixtures(seeds):
    networks = {seed: Network(seed) for seed in seeds}
    cases = [Case(f"seed {seed}", net.nodes, net.tensors, tolerance=1e-4) for seed, net in networks.items()]
    results = run_in_caffe2(cases)
    for item, result in zip(cases, results, strict=True):
        if isinstance(result, str):
            print(f"Caffe2 rejects {item.name}: {result.splitlines()[0]}")
    return [result for result in results if not isinstance(result, str)]


if __name__ == "__main__":
    survey_main(make_fixtures)
