"""Convolution and pooling over every small combination of size, kernel, stride and padding."""

import itertools

from tests.caffe2.case import case
from tests.caffe2.nets import op

PADDINGS = [
    *({"pad": pad, "legacy_pad": mode} for pad in (0, 1, 2) for mode in (0, 3)),
    *({"legacy_pad": mode} for mode in (1, 2)),
    {"pads": [0, 1, 1, 0]},
    {"pads": [1, 0, 0, 1], "legacy_pad": 3},
]


def widest(padding):
    return max(padding.get("pads", [padding.get("pad", 0)]))


def numbered(kind, inputs, settings):
    return [op(kind, inputs, f"y{kind}{index}", **setting) for index, setting in enumerate(settings)]


def sweep(kernel, stride, order):
    """The height and width differ, so each net tries two sizes."""
    window = {"kernel": kernel, "stride": stride, "order": order}
    # Rounding up can then make an empty window, in which Caffe2's result means nothing.
    pools = [p for p in PADDINGS if widest(p) < kernel and not (kernel < stride and p.get("legacy_pad") == 3)]
    convolutions = [p for p in PADDINGS if widest(p) < kernel or p.get("legacy_pad") != 3] + [{"pad": 2, "dilation": 2}]
    transposed = [{"pad": pad, "adj": adj} for pad in (0, 1) for adj in range(stride)]
    transposed += [{"legacy_pad": 2}, {"pads": [0, 1, 2, 0], "adjs": [stride - 1, 0], "dilation": 2}]
    height, width = (5, 6) if order == "NCHW" else (7, 4)
    return case(
        f"kernel {kernel}, stride {stride}, {order}",
        *numbered("MaxPool", "x", [window | p for p in pools]),
        *numbered("AveragePool", "x", [window | p | {"count_include_pad": n} for p in pools for n in (0, 1)]),
        *numbered("Conv", "x w b", [window | p for p in convolutions]),
        *numbered("ConvTranspose", "xt w b", [window | p for p in transposed]),
        x=(1, 1, height, width) if order == "NCHW" else (1, height, width, 1),
        xt=(1, 1, 3, 3) if order == "NCHW" else (1, 3, 3, 1),
        w=(1, 1, kernel, kernel) if order == "NCHW" else (1, kernel, kernel, 1),
        b=(1,),
    )


def grouped(order):
    def shape(first, channels, height, width):
        return (first, channels, height, width) if order == "NCHW" else (first, height, width, channels)

    window = {"kernels": [2, 3], "strides": [2, 1], "group": 2, "order": order}
    return case(
        f"groups, {order}",
        op("Conv", "x w b", **window),
        op("ConvTranspose", "x wt b", "y2", **window),
        x=shape("batch", 4, 3, 3),
        w=shape(6, 2, 2, 3),
        wt=shape(4, 3, 2, 3),
        b=(6,),
    )


ORDERS = ("NCHW", "NHWC")
CASES = [*itertools.starmap(sweep, itertools.product((1, 2, 3, 4), (1, 2, 3), ORDERS)), *map(grouped, ORDERS)]
