"""Writing v1 files of any model version, which no CNTK that still runs can do."""

import struct
import sys

import numpy as np


def text(value):
    return f"{value}\0".encode("utf-16-le")


def pack(codes, *values):
    return struct.pack(f"<{codes}", *values)


def shape(*sizes):
    return pack(f"I{len(sizes)}I", len(sizes), *sizes)


def flags(*values):
    return pack(f"Q{len(values)}?", len(values), *values)


class Writer:
    """Each method adds a node and returns its name. Shapes are in CNTK's order."""

    def __init__(self, version, dtype=np.float32):
        self.version, self.dtype = version, np.dtype(dtype)
        self.rng = np.random.default_rng(0)
        self.nodes, self.inputs, self.values = {}, {}, {}

    def since(self, version, payload):
        return payload if self.version >= version else b""

    def node(self, kind, *inputs, payload=b"", name=None):
        name = name or f"{kind}{len(self.nodes)}"
        self.nodes[name] = (kind, payload, inputs)
        return name

    def encode(self, **groups):
        nodes = sorted(self.nodes.items())
        precision = self.since(7, text("double" if self.dtype == np.float64 else "float"))
        parts = [text("BCN"), self.since(2, text("BVersion") + pack("Q", self.version) + text("EVersion"))]
        parts += [pack("Q", len(nodes)), text("BNodeList")]
        parts += [precision + text(kind) + text(name) + payload for name, (kind, payload, _) in nodes]
        parts += [text("ENodeList"), text("BRelation")]
        parts += [text(name) + self._names(inputs) for name, (_, _, inputs) in nodes]
        parts += [text("ERelation"), text("BRootNodes")]
        for group in ("FeatureNodes", "LabelNodes", "CriterionNodes", "EvalNodes", "OutputNodes"):
            parts += [text(f"B{group}"), self._names(groups.get(group, ())), text(f"E{group}")]
        return b"".join([*parts, text("ERootNodes"), text("ECN")])

    def _names(self, names):
        return pack("Q", len(names)) + b"".join(map(text, names))

    def matrix(self, values, rows):
        header = (
            b"d" + text("BMAT") + pack("Q", self.dtype.itemsize) + text("") + pack("iQQ", 0, rows, values.size // rows)
        )
        return header + values.astype(self.dtype).tobytes() + text("EMAT")

    def draw(self, *sizes, positive=False):
        values = np.round(self.rng.standard_normal(sizes) * 8) / 16
        return (np.abs(values) + 0.5 if positive else values).astype(self.dtype)

    def input(self, name, *sizes):
        self.inputs[name] = sizes[::-1]
        payload = pack("QQ", np.prod(sizes), 0) + shape(*sizes)
        payload += self.since(8, pack("I", 1) + text("")) + self.since(10, pack("f", 0))
        return self.node("InputValue", payload=payload, name=name)

    def parameter(self, *sizes, positive=False, value=None):
        values = self.draw(*sizes[::-1], positive=positive) if value is None else np.full(sizes[::-1], value)
        old = pack("?QQ", True, 0, 0) + shape(*sizes)
        header = pack("f", 1) + shape(*sizes) if self.version >= 3 else old
        name = self.node("LearnableParameter", payload=header + self.matrix(values, sizes[0]))
        self.values[name] = values
        return name

    def statistic(self, kind, x, size):
        values = self.draw(size, positive=True)
        name = self.node(kind, x, payload=pack("?", True) + self.matrix(values, size))
        self.values[name] = values
        return name

    def times(self, weight, x, kind="Times"):
        return self.node(kind, weight, x, payload=self.since(3, pack("Q", 1)) + self.since(12, pack("i", -1)))

    def window(self, kernel, maps, strides, padded, pooling=0, lower=(0,), upper=(0,), layout=1, shared=True):
        payload = shape(*kernel) + shape(maps) + shape(*strides) + flags(shared) + flags(*padded)
        payload += shape(*lower) + shape(*upper) + pack("iiQ", pooling, layout, 0) + self.since(9, pack("?", False))
        return payload + self.since(20, shape(0)) + self.since(21, pack("?", False)) + self.since(23, pack("?", False))

    def convolution(self, x, kernel, maps, stride, **window):
        weight = self.parameter(maps, np.prod(kernel))
        if self.version < 5:
            payload = pack("QQQQII?Q", *kernel[:2], stride, stride, maps, 1, True, 0)
        else:
            window.setdefault("padded", (True, True, False))
            payload = self.window(kernel, maps, (stride, stride, kernel[2]), **window)
            payload += pack("?", False) + self.since(18, shape(1))
        return self.node("Convolution", weight, x, payload=payload)

    def pooling(self, x, kind, size, stride, **window):
        if self.version < 5:
            return self.node(f"{kind}Pooling", x, payload=pack("IIQQQ", size, 1, size, stride, stride))
        code = 1 if kind == "Max" else 2
        return self.node(
            "Pooling", x, payload=self.window((size, size, 1), 1, (stride, stride, 1), (False,), code, **window)
        )

    def batch_norm(self, x, channels):
        statistics = [self.parameter(channels, 1, positive=True) for _ in range(4)]
        if self.version >= 6:
            payload = pack("?ddi", True, 0, 0, 1) + pack("?" if self.version == 19 else "Q", 1) + pack("d?", 0.01, True)
        else:
            payload = pack("ii??diQd?", 0x10003, 0x10003, True, True, 0, 1, 1, 0.01, True)
        count = [self.parameter(1, value=1)] if self.version >= 19 else []
        return self.node("BatchNormalization", x, *statistics, *count, payload=payload)

    def dropout(self, x, seed="Q"):
        return self.node("Dropout", x, payload=self.since(16, pack(f"{seed}Q", 7, 0)))

    def delay(self, kind, x, size, initial, name=None):
        payload = pack("i", 1) + (shape(size) if self.version >= 4 else pack("QQ", size, 0))
        return self.node(kind, x, payload=payload + self.since(2, self.dtype.type(initial).tobytes()), name=name)

    def slice(self, x, begin, end):
        payload = self.since(22, pack("i", 1)) + pack("qq", begin, end - begin) + self.since(3, pack("i", 1))
        return self.node(
            "Slice" if self.version >= 3 else "RowSlice", x, payload=payload + self.since(27, pack("i", 1))
        )

    def reduce(self, x, operation, axis):
        payload = self.since(27, pack("i", 1)) + pack("i", axis) + text(operation) + self.since(24, pack("?", axis > 0))
        return self.node("ReduceElements", x, payload=payload)

    def rnn_stack(self, x, weights, cell, hidden):
        payload = pack("QQQ", 0, 1, hidden) + text(cell) + self.since(14, pack("i", -1))
        if self.version >= 14:
            return self.node("OptimizedRNNStack", weights, x, payload=payload)
        return self.node("RNN", x, weights, payload=payload)


def classifier(w):
    """An image classifier with its training heads, which uses most payloads that changed between versions."""
    features, labels = w.input("features", 6, 5, 2), w.input("labels", 3)
    x = w.node("RectifiedLinear", w.batch_norm(w.convolution(features, (3, 3, 2), 2, 1), 2))
    x = w.dropout(w.pooling(w.pooling(x, "Max", 2, 1), "Average", 2, 2))
    x = w.node("TransposeDimensions", x, payload=w.since(3, pack("ii", 1, 2)))
    x = w.node("Reshape", x, payload=pack("ii", 0, 0) + shape(0))
    x = w.node("RowStack", w.slice(x, 1, 4), w.node("Sigmoid", w.slice(x, 5, 7)), payload=w.since(3, pack("i", 1)))
    z = w.node("Plus", w.times(w.parameter(3, 5), w.node("Pass", x)), w.parameter(3), name="z")
    heads = {"CriterionNodes": [w.node("CrossEntropyWithSoftmax", labels, z, name="ce")]}
    heads["EvalNodes"] = [w.node("ErrorPrediction", labels, z, name="errs")]
    return w.encode(FeatureNodes=[features], LabelNodes=[labels], OutputNodes=[z], **heads)


def tagger(w):
    """A recurrent layer on normalised features, and its last step as BrainScript spells that."""
    features = w.input("features", 3)
    statistics = w.statistic("Mean", features, 3), w.statistic("InvStdDev", features, 3)
    x = w.times(w.parameter(2, 3), w.node("PerDimMeanVarNormalization", features, *statistics))
    before = w.delay("PastValue", "state", 2, 0.1)
    state = w.node("Tanh", w.node("Plus", x, w.times(w.parameter(2, 2), before, "TransposeTimes")), name="state")
    zeros = w.node("SumColumnElements", w.node("ElementTimes", w.slice(state, 0, 1), w.parameter(1, value=0)))
    where = w.node("Where", w.delay("FutureValue", zeros, 1, 1), payload=w.since(11, text("last")))
    last = w.node("GatherPacked", w.node("PackedIndex", state, where), state)
    outputs = [w.node("LogSoftmax", state, name="tags"), w.node("Minus", last, w.reduce(last, "Max", 1), name="last")]
    return w.encode(FeatureNodes=[features], OutputNodes=outputs)


def padded(w):
    """Explicit pads, which only BrainScript could ask for; an automatic crop; and a sum over the batch."""
    features = w.input("features", 6, 5, 2)
    pads = {"lower": (1, 1, 0), "upper": (1, 0, 0)}
    x = w.convolution(features, (3, 3, 2), 2, 1, padded=(False,), **pads)
    inner = w.convolution(features, (3, 3, 2), 1, 1, padded=(False,))
    outputs = [
        w.node("Pass", w.pooling(x, "Average", 3, 2, **pads), name="pooled"),
        w.node("Crop", features, inner, payload=pack("dd", *[sys.float_info.max] * 2), name="cropped"),
        w.node("Minus", x, w.node("SumElements", x), name="centred"),
    ]
    return w.encode(FeatureNodes=[features], OutputNodes=outputs)
