import numpy as np

from tests.caffe2.case import case, positive, signed
from tests.caffe2.nets import op

IMAGE = ("batch", 3, 2, 3)


def each(kinds, inputs="x", **arguments):
    return [op(kind, inputs, f"y{kind}", **arguments) for kind in kinds.split()]


def flags(rng, shape):
    return rng.random(shape) < 0.5


def whole(rng, shape):
    return rng.integers(1, 9, shape, np.int32) * rng.choice(np.int32([-1, 1]), shape)


def within_one(rng, shape):
    return signed(rng, shape) / 2.5


CASES = [
    case(
        "activations",
        *each("Relu Sigmoid Tanh Softplus Softsign Swish Mish Gelu LeakyRelu Elu Selu HardSigmoid ThresholdedRelu"),
        *each("Abs Sign Floor Ceil Exp Erf Negative Sqr Cube Cbrt Sin Cos Atan Sinh Cosh ReluN Clip"),
        x=("batch", 7),
    ),
    case("positive functions", *each("Log Sqrt Rsqrt Reciprocal"), x=(positive, (2, 5))),
    case("bounded functions", *each("Asin Acos Tan"), op("Logit", eps=0.01), x=(within_one, (2, 5))),
    case(
        "activation arguments",
        *each("LeakyRelu Elu ThresholdedRelu", alpha=0.3),
        op("Selu", "x", "y1", alpha=1.5, scale=1.25),
        op("HardSigmoid", "x", "y2", alpha=0.4, beta=0.25),
        op("ReluN", "x", "y3", n=1.5),
        op("Clip", "x", "y4", min=-0.5, max=1.0),
        op("Clip", "x", "y5", max=1.0),
        op("Gelu", "x", "y6", fast_gelu=1),
        op("Scale", "x", "y7", scale=-0.75),
        op("Pow", "x", "y8", exponent=3.0),
        op("Glu", "x", "y9"),
        op("Glu", "x", "y10", dim=1),
        x=("batch", 4, 2),
    ),
    case("not a number", op("IsNaN"), op("ReplaceNaN", "x", "y2", value=3.0), x=np.float32([1, np.nan, -2])),
    case(
        "softmax",
        op("Softmax"),
        *(op("Softmax", "x", f"y{axis}", axis=axis) for axis in (0, 2, 3, -1)),
        x=IMAGE,
    ),
    case(
        "prelu",
        op("PRelu", "x slope"),
        op("PRelu", "x slope", "y2", order="NHWC"),
        op("PRelu", "x shared", "y3"),
        op("PRelu", "x2 slope", "y4"),
        x=IMAGE,
        x2=("batch", 3),
        slope=(3,),
        shared=(1,),
    ),
    case("numpy broadcast", *each("Add Sub Mul Div", "x x2"), op("Pow", "x2 x2"), x=IMAGE, x2=(positive, (3, 1, 3))),
    case(
        "legacy broadcast",
        *each("Add Sub Mul Div", "x channels", broadcast=1, axis=1),
        op("Add", "x channels", "y1", broadcast=1),
        op("Mul", "x channels", "y2", broadcast=1, axis_str="C"),
        op("Mul", "x channels", "y3", broadcast=1, axis_str="C", order="NHWC"),
        op("Add", "x plane", "y4", broadcast=1, axis=1),
        op("Add", "x one", "y5", broadcast=1, axis=3),
        op("Add", "x padded", "y6", broadcast=1, axis=0),
        op("Add", "x channels", "y7", axis=1),
        op("Abs", "x", "size"),
        op("Pow", "size channels", "y8", broadcast=1, axis=1),
        x=IMAGE,
        channels=(positive, (3,)),
        plane=(3, 2),
        one=(1, 1, 1, 1, 1),
        padded=(1, 3, 1, 1),
    ),
    case("integer arithmetic", *each("Add Sub Mul Div SumInt", "x x2"), x=(whole, (2, 6)), x2=(whole, (2, 6))),
    case(
        "comparisons",
        *each("LT LE GT GE", "x x2", broadcast=1),
        x=np.float32([[1, 2, 3], [3, 2, 1]]),
        x2=np.float32([2, 2, 2]),
    ),
    case("integer comparisons", *each("EQ NE LT LE GT GE", "x x2"), x=np.int32([1, 2, 3]), x2=np.int32([2])),
    case("logic", *each("And Or Xor", "x x2"), op("Not"), x=(flags, (3, 4)), x2=(flags, (3, 4))),
    case(
        "selection",
        op("Where", "xc x x2"),
        op("Where", "xr x x2", "y2", broadcast_on_rows=1),
        op("Conditional", "xr x x2", "y3"),
        xc=(flags, (3, 3)),
        xr=np.array([True, False, True]),
        x=(3, 3),
        x2=(3, 3),
    ),
    case(
        "several inputs",
        *each("Sum SumRelu Max Min Mean", "x x2 x3"),
        op("Sum"),
        op("WeightedSum", "x a x2 b", "y2"),
        x=("batch", 3),
        x2=("batch", 3),
        x3=("batch", 3),
        a=(1,),
        b=(1,),
    ),
    case(
        "by rows",
        op("RowMul", "x rows"),
        op("ElementwiseLinear", "x w b", "y2"),
        x=(2, 3, 2),
        rows=(2,),
        w=(6,),
        b=(6,),
    ),
    case(
        "casts",
        *(op("Cast", "x", f"y{to}", to=to) for to in (2, 5, 7, 9, 10, 13, "INT32", "double")),
        op("Cast", "x2", "y", to=1),
        op("FloatToHalf", "x", "half"),
        op("HalfToFloat", "half", "yhalf"),
        x=(2, 5),
        x2=np.uint8([0, 7, 255]),
    ),
    case(
        "no-ops",
        *each("Copy Alias StopGradient EnsureDense EnsureCPUOutput CopyCPUToGPU CopyGPUToCPU CopyFromCPUInput"),
        op("CopyOnDeviceLike", "x x"),
        op("AliasWithName", "x", "y2", name="other"),
        op("Dropout", "x", "y3 mask", is_test=1, ratio=0.3),
        op("Dropout", "x", "y4 mask", is_test=0, ratio=0.0),
        x=(2, 2),
    ),
]
