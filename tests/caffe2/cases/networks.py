"""Patterns that span several operators."""

import numpy as np

from tests.caffe2.case import case, positive
from tests.caffe2.nets import op


def size_of(source, axis, name):
    """`source.size(axis)`, as it comes out of PyTorch."""
    return [
        op("GivenTensorInt64Fill", "", f"{name}_axis", values=[axis], shape=[]),
        op("Shape", source, f"{name}_shape"),
        op("Gather", f"{name}_shape {name}_axis", name),
    ]


def constant(name, value):
    return op("GivenTensorInt64Fill", "", name, values=[value], shape=[])


def view(source, sizes, name):
    unsqueezed = [op("ExpandDims", size, f"{name}_{index}", dims=[0]) for index, size in enumerate(sizes.split())]
    return [
        *unsqueezed,
        op("Concat", " ".join(node.outputs[0] for node in unsqueezed), f"{name}_sizes {name}_info", axis=0),
        op("Reshape", f"{source} {name}_sizes", f"{name} {name}_old"),
    ]


NHWC_BLOCK = case(
    "NHWC block",
    op("Conv", "x w b", "a", kernel=3, pad=1, order="NHWC"),
    op("SpatialBN", "a b b b var", "c", is_test=1, order="NHWC"),
    op("Relu", "c", "c"),
    op("Conv", "c w", "d", kernel=3, pad=1, order="NHWC"),
    op("Sum", "d c", "d"),
    op("Concat", "c d", "e info", order="NHWC"),
    op("MaxPool", "e", "y", kernel=2, stride=2, order="NHWC"),
    x=("batch", 4, 4, 2),
    w=(2, 3, 3, 2),
    b=(2,),
    var=(positive, (2,)),
)
PYTORCH_SHUFFLE = case(
    "PyTorch's channel shuffle and flatten",
    *(node for axis, name in enumerate("nchw") for node in size_of("x", axis, name)),
    constant("two", 2),
    constant("rest", -1),
    op("Div", "c two", "quotient"),
    op("Cast", "quotient", "half", to=10),
    *view("x", "n two half h w", "grouped"),
    op("Transpose", "grouped", "turned", axes=[0, 2, 1, 3, 4]),
    *view("turned", "n rest h w", "shuffled"),
    *view("shuffled", "n rest", "flat"),
    op("FC", "flat weight bias"),
    x=("batch", 4, 1, 2),
    weight=(2, 8),
    bias=(2,),
)

CASES = [
    NHWC_BLOCK,
    PYTORCH_SHUFFLE,
    case(
        "sizes from older PyTorch",
        op("Shape", "x", "1"),
        op("Slice", "1", "2", starts=[0], ends=[1]),
        op("Squeeze", "2", "3", dims=[0]),
        constant("4", 3),
        op("Mul", "3 4", "5"),
        constant("6", -1),
        *view("x", "5 6", "y"),
        *size_of("x", 1, "7"),
        *view("x", "5 7", "y2"),
        outputs=["y", "y2"],
        x=("batch", 2, 3),
    ),
    case(
        "a slice imported from ONNX",
        op("Shape", "x", "shape"),
        op("ConstantFill", "shape", "starts", value=0, dtype=10),
        op("ScatterAssign", "starts axes first", "starts"),
        op("ConstantFill", "shape", "ends", value=-1, dtype=10),
        op("ScatterAssign", "ends axes last", "ends"),
        op("Slice", "x starts ends"),
        x=("batch", 2, 5),
        axes=np.int32([2]),
        first=np.int64([1]),
        last=np.int64([-2]),
    ),
    case(
        "blobs are variables",
        op("Scale", "x", "x", scale=2.0),
        op("Relu", "x", "y"),
        op("Flatten", "y", "b"),
        op("Scale", "w", "w", scale=0.5),
        op("MatMul", "b w", "y"),
        op("Sigmoid", "y", "y2"),
        op("Tanh", "y", "y"),
        x=("batch", 2, 2),
        w=(4, 3),
        state="reset",
    ),
    case(
        "text classifier",
        op("Gather", "table x", "words"),
        op("Transpose", "words", "channels", axes=[0, 2, 1]),
        op("Conv", "channels w b", "features", kernels=[2]),
        op("ReduceBackMax", "features", "pooled"),
        op("Softmax", "pooled"),
        x=(lambda rng, shape: rng.integers(0, 5, shape, np.int64), ("batch", "width")),
        table=(5, 3),
        w=(2, 3, 2),
        b=(2,),
    ),
]
