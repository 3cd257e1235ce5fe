"""The tolerance is far below one step of any grid here, so the integers must be Caffe2's."""

import numpy as np

from tests.caffe2.case import case
from tests.caffe2.nets import op

INPUT = {"Y_scale": 2 / 119, "Y_zero_point": 120}
PROBABILITY = {"Y_scale": 1 / 256, "Y_zero_point": 0}


def weights(name, *shape):
    values = np.random.default_rng(0).integers(0, 256, shape, np.uint8).tobytes()
    return op("Int8GivenTensorFill", "", name, shape=list(shape), values=values, Y_scale=0.005, Y_zero_point=131)


def int8_case(name, *nodes, **tensors):
    """Each node reads the quantised input `q`, and its result is dequantised."""
    results = [op("Int8Dequantize", node.outputs[0], f"y{node.outputs[0]}") for node in nodes]
    first = op("Int8Quantize", "x", "q", **INPUT)
    return case(name, first, *nodes, *results, least_opset=10, **tensors)


def grid(scale, zero=128):
    return {"Y_scale": scale, "Y_zero_point": zero, "order": "NHWC"}


CASES = [
    int8_case(
        "Int8 layers",
        op("Int8Conv", "q w b", "conv", kernel=3, pad=1, stride=2, **grid(0.02)),
        op("Int8ConvRelu", "q depthwise b", "relu", kernel=3, group=4, **grid(0.012, 20)),
        op("Int8ConvTranspose", "q w b", "deconv", kernel=3, stride=2, pad=1, **grid(0.02)),
        op("Int8FC", "q matrix b", "fc", **grid(0.03)),
        x=("batch", 3, 4, 4),
        w=weights("w", 4, 3, 3, 4),
        depthwise=weights("depthwise", 4, 3, 3, 1),
        matrix=weights("matrix", 4, 48),
        b=op("Int8GivenIntTensorFill", "", "b", shape=[4], values=[9000, -7000, 0, 15000], Y_scale=1.0),
    ),
    int8_case(
        "Int8 arithmetic",
        op("Int8LeakyRelu", "q", "leaky", alpha=0.25, **grid(0.011, 60)),
        *(op(f"Int8{kind}", "q leaky", kind, **grid(0.021, 100)) for kind in ("Add", "AddRelu", "Sum", "SumRelu")),
        op("Int8Sigmoid", "q", "sigmoid", **PROBABILITY),
        op("Int8AveragePool", "q", "average", kernel=3, pad=1, **grid(0.003)),
        op("Int8AveragePoolRelu", "q", "whole", kernel=2, stride=2, **grid(0.005, 9)),
        op("Int8AveragePool", "q", "halves", kernel=2, order="NHWC", **INPUT),
        op("Int8AveragePool", "q", "global", global_pooling=1, **grid(0.003)),
        x=(2, 5, 6, 2),
    ),
    int8_case(
        "Int8 double rounding",
        op("Int8Conv", "q w b", "conv", kernel=1, **grid(0.0003)),
        x=(1, 12, 12, 1),
        w=op("Int8GivenTensorFill", "", "w", shape=[2, 1, 1, 1], values=b"\x01\x04", Y_scale=0.005, Y_zero_point=2),
        b=op("Int8GivenIntTensorFill", "", "b", shape=[2], values=[3, -7], Y_scale=1.0),
    ),
    int8_case(
        "Int8 as PyTorch's exporter writes it",
        op("Int8ResizeNearest", "q", "resized", output_size=[8, 12], **INPUT),
        op("Int8ResizeNearest", "q", "scaled", height_scale=1.5, width_scale=2.0, **INPUT),
        op("Int8Slice", "q", "middle", dim=2, start_idx=1, end_idx=3, **INPUT),
        op("Int8Slice", "q", "tail", dim=1, start_idx=1, end_idx=-1, **INPUT),
        op("Int8Slice", "q", "beyond", dim=3, start_idx=1, end_idx=99, **INPUT),
        op("Int8Concat", "q q", "joined", axis=1, **INPUT),
        op("Int8Reshape", "q shape", "reshaped old", **INPUT),
        op("Int8MaxPool", "q", "most", kernel=2, strides=[2, 1], pads=[1, 0, 1, 0], order="NHWC", **INPUT),
        op("Int8AveragePool", "q", "mean", kernel=2, strides=[2, 1], pads=[1, 0, 1, 0], order="NHWC", **INPUT),
        op(
            "Int8Conv",
            "q w b",
            "conv",
            kernels=[2, 1],
            strides=[1, 2],
            pads=[1, 0, 1, 0],
            dilations=[2, 1],
            group=1,
            **grid(0.02),
        ),
        x=("batch", 4, 4, 3),
        shape=np.int64([-1, 6, 8]),
        w=weights("w", 2, 2, 1, 3),
        b=op("Int8GivenIntTensorFill", "", "b", shape=[2], values=[900, -700], Y_scale=1.0),
    ),
    int8_case("Int8 softmax", op("Int8Softmax", "q", "p", **PROBABILITY), x=(4, 3)),
    int8_case(
        "Int8 arguments with no effect",
        op("Int8Softmax", "q", "p", axis=2, **PROBABILITY),
        op("Int8Concat", "q q", "joined", axis=1, add_axis=1, **INPUT),
        x=(2, 2, 2, 2),
    ),
    int8_case(
        "Int8 moves",
        op("Int8Relu", "q", "relu", **INPUT),
        *(op(f"Int8{kind}", "q", kind, kernel=2, order="NHWC", **INPUT) for kind in ("MaxPool", "MaxPoolRelu")),
        op("Int8ResizeNearest", "q", "resized", height_scale=2.0, width_scale=2.0, order="NHWC", **INPUT),
        op("Int8ChannelShuffle", "q", "shuffled", group=2, kernel=1, order="NHWC", **INPUT),
        op("Int8Concat", "q relu", "joined info", order="NHWC", **INPUT),
        op("Int8Flatten", "q", "flat", **INPUT),
        op("Int8Reshape", "q", "reshaped old", shape=[0, 4, -1], **INPUT),
        op("Int8Slice", "q", "part", starts=[0, 1, 0, 0], ends=[-1, -1, -1, -1], **INPUT),
        op("Int8Transpose", "q", "turned", axes=[0, 3, 1, 2], **INPUT),
        x=("batch", 2, 2, 4),
    ),
]
