"""Small networks for `--portable`. Some runtime of 2018 refuses or misreads each as it is written here."""

import numpy as np

from tests.runtimes.networks import network

SEQUENCES = "float[batch,5,6] x"
VOLUMES = "float[batch,2,4,4,4] x"
WINDOW = "kernel_shape = [3, 3], strides = [2, 2]"


def ints(*numbers):
    return np.array(numbers, np.int64)


def floats(*numbers):
    return np.array(numbers, np.float32)


CASES = {
    "constant": network("c = Constant <value = float[1] {2}> () n = Neg (c) y = Mul (x, n)"),
    "shared weight": network("v = Identity (w) y = Conv <kernel_shape = [1, 1]> (x, v)", w=(2, 4, 1, 1)),
    "view by batch size": network(
        """s = Shape (x) n = Gather (s, i) u = Unsqueeze <axes = [0]> (n) t = Concat <axis = 0> (u, m)
        f = Reshape (x, t) d = Dropout (f) y = Gemm <transB = 1> (d, w, b)""",
        shapes={"y": ["batch", 3]},
        i=np.array(0),
        m=ints(-1),
        w=(3, 256),
        b=(3,),
    ),
    "computed sizes": network(
        """s = Shape (x) n = Slice <starts = [0], ends = [1]> (s) c = Gather (s, one) h = Div (c, two)
        t = Concat <axis = 0> (n, two, h, rest) y = Reshape (x, t)""",
        shapes={"y": ["batch", 2, 2, 64]},
        one=ints(1),
        two=ints(2),
        rest=ints(-1),
    ),
    "padded average": network(f"y = AveragePool <{WINDOW}, pads = [1, 1, 1, 1]> (x)"),
    "rounded-up average": network(f"y = AveragePool <{WINDOW}, pads = [0, 0, 1, 1]> (x)"),
    "1-D average": network("y = AveragePool <kernel_shape = [3], strides = [2], pads = [1, 1]> (x)", SEQUENCES),
    "3-D average": network("y = AveragePool <kernel_shape = [3, 3, 3], pads = [1, 1, 1, 1, 1, 1]> (x)", VOLUMES),
    "1-D global pools": network("a = GlobalAveragePool (x) b = GlobalMaxPool (x) y = Sub (a, b)", SEQUENCES),
    "names that promise a kernel": network(
        "Conv1 = Pad <pads = [0, 0, 1, 1, 0, 0, 1, 1]> (x) aPool = GlobalAveragePool (Conv1) y = Relu (aPool)"
    ),
    "auto_pad pool": network(f'y = MaxPool <{WINDOW}, auto_pad = "SAME_UPPER"> (x)'),
    "auto_pad conv": network(f'y = Conv <{WINDOW}, auto_pad = "SAME_LOWER"> (x, w)', w=(3, 4, 3, 3)),
    "conv without a window": network("y = Conv (x, w)", w=(3, 4, 3, 3)),
    "dilated conv": network("y = Conv <kernel_shape = [3, 2], dilations = [2, 3]> (x, w)", w=(3, 4, 3, 2)),
    "1-D conv": network("y = Conv <kernel_shape = [3], pads = [1, 1]> (x, w, b)", SEQUENCES, w=(3, 5, 3), b=(3,)),
    "padded deconv": network(f"y = ConvTranspose <{WINDOW}, pads = [1, 1, 1, 2]> (x, w, b)", w=(4, 3, 3, 3), b=(3,)),
    "output padding": network(
        f"y = ConvTranspose <{WINDOW}, pads = [1, 0, 1, 0], output_padding = [1, 1]> (x, w, b)", w=(4, 3, 3, 3), b=(3,)
    ),
    "grouped deconv": network(f"y = ConvTranspose <{WINDOW}, group = 2> (x, w)", w=(4, 3, 3, 3)),
    "1-D deconv": network("y = ConvTranspose <strides = [2], pads = [1, 1]> (x, w)", SEQUENCES, w=(5, 3, 3)),
    "flattening softmax": network("a = Softmax <axis = 1> (x) y = LogSoftmax <axis = 2> (a)"),
    "negative axes": network(
        "a = Concat <axis = -1> (x, x) y = ReduceMean <axes = [-1]> (a)", shapes={"y": ["batch", 4, 8, 1]}
    ),
    "reduction defaults": network("a = ReduceSumSquare <axes = [1]> (x) y = ReduceMax (a)"),
    "argmax": network("y = ArgMax <axis = 1, keepdims = 0> (x)"),
    "batch norm defaults": network("y = BatchNormalization (x, v, v, v, v)", v=floats(0.01, 0.02, 0.03, 0.04)),
    "lrn defaults": network("y = LRN <size = 3> (x)"),
    "instance norm": network("y = InstanceNormalization (x, a, b)", a=(4,), b=(4,)),
    "l2 norm": network("y = LpNormalization <axis = 1> (x)"),
    "prelu": network("y = PRelu (x, slope)", slope=(4, 1, 1)),
    "selu": network("y = Selu <alpha = 1.5, gamma = 1.2> (x)"),
    "broadcast extremes": network(
        "g = GlobalAveragePool (x) a = Max (g, x) b = Min (a, c) y = Max (b, k)", c=(4, 1, 1), k=floats(-0.1)
    ),
    "broadcast sums": network("a = Sum (x, c) y = Mean (a, c, x)", c=(4, 1, 1)),
    "powers": network("a = Pow (x, two) y = Pow (a, e)", two=floats(2), e=floats(0.75)),
    "matrix on sequences": network("y = MatMul (x, w)", SEQUENCES, w=(6, 3)),
    "matrix on images": network("y = MatMul (x, w)", w=(8, 3)),
    "two-axis slice": network("y = Slice <starts = [1, 2], ends = [7, 9223372036854775807], axes = [2, 3]> (x)"),
    "slice past the input's size": network(
        "a = Concat <axis = 1> (x, x) y = Slice <starts = [1], ends = [6], axes = [1]> (a)"
    ),
    "split": network("y, z = Split <axis = 1, split = [1, 3]> (x)", outputs="z y"),
    "gather": network("a = Gather <axis = 3> (x, i) y = Gather <axis = 1> (a, j)", i=ints(0, -1, 3), j=np.array(1)),
    "flatten late": network("y = Flatten <axis = 2> (x)", "float[2,4,8,8] x"),
    "squeeze": network("a = GlobalMaxPool (x) y = Squeeze <axes = [2, 3]> (a)"),
    "pad channels and crop": network("y = Pad <pads = [0, 1, -1, 2, 0, 2, 1, -2], value = 0.5> (x)"),
    "pad edges": network('y = Pad <mode = "edge", pads = [0, 0, 1, 2, 0, 0, 2, 0]> (x)'),
    "pad sequences": network('y = Pad <mode = "reflect", pads = [0, 0, 1, 0, 0, 2]> (x)', SEQUENCES),
    "upsample": network("y = Upsample (x, s)", s=floats(1, 1, 2, 3)),
    "tile": network("y = Tile (x, r)", r=ints(1, 2, 1, 3)),
    "expand": network("a = GlobalMaxPool (x) y = Expand (a, r)", shapes={"y": ["batch", 4, 3, 3]}, r=ints(1, 1, 3, 3)),
    "fill for each sample": network(
        """s = Shape (x) n = Slice <starts = [0], ends = [1]> (s) t = Concat <axis = 0> (n, rest)
        e = Expand (c, t) z = ConstantOfShape (t) y = Concat <axis = 1> (e, x, z)""",
        shapes={"y": ["batch", 8, 8, 8]},
        rest=ints(2, 8, 8),
        c=(2, 1, 1),
    ),
    "depth to space": network("y = DepthToSpace <blocksize = 2> (x)", "float[batch,8,3,3] x"),
    "space to depth": network("y = SpaceToDepth <blocksize = 2> (x)"),
}
