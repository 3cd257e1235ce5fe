"""Models that between them use every converter. Inputs named `x` are standard normal."""

from tests.chainer.models import Case

IMAGE = "x=batch,4,7,6"
ANY_IMAGE = "x=batch,4,h,w"
EVEN = ({"batch": 2, "h": 12, "w": 8}, {"batch": 3, "h": 4, "w": 20})
REGIONS = [[0, 1.2, 0.4, 9.1, 7.3], [1, 3, 5, 7, 11], [1, 0, 0, 2.2, 1.1], [0, -3, -1, 14, 16]]


def each(template, *values):
    return [template.format(value) for value in values]


ELEMENTWISE = [
    Case(
        "activations",
        IMAGE,
        [
            *each(
                "F.{}(x)", "relu", "sigmoid", "tanh", "selu", "hard_sigmoid", "leaky_relu", "rrelu", "crelu", "relu6"
            ),
            *("F.clipped_relu(x, 0.7)", "F.elu(x, 0.4)", "F.leaky_relu(x, -0.3)", "F.crelu(x, -1)", "F.dropout(x) + 1"),
            *each("F.softplus(x * 30, {})", 1, 2, 0.3),
            *each("F.softmax(x, {})", 0, 1, 2, -1),
            *("F.log_softmax(x)", "F.maxout(x, 2)", "self.a(x)", "self.b(x)", "self.c(x)", "self.d(x)"),
        ],
        {"a": "L.PReLU()", "b": "L.PReLU((4,))", "c": "L.PReLU((4, 7))", "d": "L.Swish(None)"},
    ),
    Case(
        "dropout in training mode",
        "x=batch,4",
        ["a", "b"],
        before="""
        with chainer.using_config('train', True):
            a, b = F.dropout(x, 0.0), F.dropout(x, 0.5, mask=np.array([2, 0, 0, 2], 'f'))
        """,
    ),
    Case(
        "maths",
        "x=batch,9 z=batch,9",
        [
            *each(
                "F.{}(x)", "absolute", "exp", "sin", "cos", "sinh", "cosh", "arctan", "square", "erf", "erfc", "ndtr"
            ),
            *each("F.{}(positive)", "log", "log2", "log10", "sqrt", "rsqrt", "log1p"),
            *each("F.{}(F.tanh(x) * 0.9)", "tan", "arcsin", "arccos", "arctanh"),
            *each("F.{}(x * 3)", "sign", "floor", "ceil", "fix", "expm1"),
            *each("F.{}(x * 1e-6)", "log1p", "expm1"),
            *each("F.{}(x, z)", "maximum", "minimum", "arctan2", "absolute_error", "squared_error"),
            *("-x", "x + z", "x - z", "x * z", "x / positive", "positive ** z", "F.add(x, z, x)", "x // 0.7"),
            *("x + 2", "2 - x", "x * 3", "x / 4", "2 / positive", "x ** 2", "positive ** -0.5", "1.5 ** x"),
            *("F.clip(x, -0.5, 0.2)", "F.clip(x, None, 0.2)", "F.linear_interpolate(F.sigmoid(x), x, z)"),
            *("x * np.arange(9)", "np.ones(9, 'f') - x", "x + z[:, :1]", "F.identity(x)", "F.copy(x, -1)"),
            "F.forget(lambda a, b: a * b + 1, x, z)",
        ],
        before="positive = abs(z) + 0.5",
    ),
    Case("fmod", "x=batch,9 z=batch,9", ["F.fmod(x * 3, abs(z) + 0.5)"], least_opset=10),
    Case(
        "masks",
        "x=batch,5 n=batch,5:int32 flag=batch,5:bool",
        [
            *each("F.where(x.array {} 0.2, x, -x * 2)", "<", "<=", ">", ">="),
            *each("x * (n.array {} 1).astype('f')", "==", "!=", ">", "< 0.5 +"),
            *("F.where(flag, x, x * 2)", "F.where(~flag.array | (n.array > 1) & (x.array < 0), x, x * 2)"),
            *("x * (x.array > 0)", "(n.array == 0) * x", "F.cast(n, 'f') + x", "F.cast(x * 4, np.int32) + n"),
            "F.where(np.broadcast_to((n.array > 1)[:, :, None], (len(x), 5, 2)), wide, -wide)",
        ],
        before="wide = F.stack([x, x * 2], 2)",
    ),
    Case(
        "reductions",
        "x=batch,3,4",
        [
            *each("F.{}(x, axis=(0, 2))", "sum", "mean", "max", "min", "prod", "logsumexp"),
            *each("F.{}(x, axis=-1, keepdims=True)", "sum", "mean", "max", "min", "prod"),
            *each("F.{}(x)", "sum", "max", "logsumexp", "argmax", "batch_l2_norm_squared"),
            *("F.argmax(x, 1)", "F.argmin(x, -1)", "F.sum_to(x, (3, 1))", "F.average(x, 1, np.array([1, 2, 3], 'f'))"),
        ],
    ),
    Case("cumsum", "x=batch,3,4", each("F.cumsum(x, {})", 0, -1, None), least_opset=11),
]

ARRAYS = [
    Case(
        "reshaping",
        "x=batch,4,1,6",
        [
            *each("F.reshape(x, {})", "(len(x), -1)", "(-1, 24)", "(x.shape[0] * 4, 2, 3)", "(2, len(x), -1)", "(-1,)"),
            *("F.flatten(x)", "F.expand_dims(x, -2)", "F.squeeze(x, 2)", "F.transpose(x)", "x.transpose(2, 0, -1, 1)"),
            *("F.swapaxes(x, 0, -1)", "F.moveaxis(x, (0, 1), (-1, 0))", "F.rollaxis(x, 3, 1)", "F.rollaxis(x, 0, 3)"),
            *("F.broadcast_to(x, (3, len(x), 4, 5, 6))", "F.broadcast(x, x.transpose(0, 1, 3, 2))[0]"),
            *("F.depth2space(x, 2)", "F.space2depth(F.tile(x, (4, 1)), 2)", "F.tile(x, (2, 1, 2, 1, 3))"),
            *("F.repeat(x, 2, 1)", "F.repeat(x, 3, 0)", "F.repeat(x, 2)", "F.repeat(x, (1, 0, 2, 3), 1)"),
        ],
    ),
    Case("squeeze", "x=batch,1,3", ["F.squeeze(x)"], sizes=EVEN),
    Case(
        "joining",
        "x=batch,4,6",
        [
            *each("F.concat([x, x * 2], {})", 0, 1, -1),
            *each("F.stack([x, x * 2], {})", 0, 2, -1),
            *[f"F.{kind}stack([{part}, -{part}])" for kind in "hvd" for part in ("x", "x[:, 0]", "x[0, 0]")],
            *("F.split_axis(x, 3, 2)[1]", "F.split_axis(x, [1, 3], 1)[2]", "F.separate(x, 1)[2]"),
            *each("F.transpose_sequence([x[0], x[0, :3] * 2, x[0, :1]])[{}]", 0, 1, 3),
            *each("F.pad_sequence([x[0, :2], x[0]], {}, -1)", None, 6),
            "F.pad_sequence([F.argmax(x[0], 1), F.argmax(x[0, :1], 1)], padding=-1)",
        ],
    ),
    Case(
        "padding",
        "x=batch,3,4",
        [
            *each("F.pad(x, ((0, 0), (1, 2), (3, 1)), '{}')", "constant", "edge", "reflect", "symmetric", "wrap"),
            *each("F.pad(x, {}, 'constant', constant_values=1.5)", 1, (1, 2), "np.array([[0, 1]] * 3)"),
            "F.pad(x, 1, 'constant', constant_values=((1, 2), (3, 4), (5, 6)))",
        ],
    ),
    Case(
        "subscripts",
        "x=batch,4,5,6 n=batch:int32",
        [
            *each("x[{}]", "0", "-1", ":, 1", "..., -2", ":, 1:3, None, ::2", "None, ..., 2, ::-1", ":, -3:, 4:1:-2"),
            *each("x[{}]", "len(x) - 1", ":len(x)", ":, [0, -1, 2]", ":, [[0, 1], [2, 3]], 1", ":, [0, 1], :, [2, 3]"),
            *each("x[{}]", ":, np.array([True, False, True, True])", "0, :, np.array([1, 3])", ":, :, (n - 2).array"),
            *each("x[{}]", ":, :, [1, 2], ..., [0, 3]", ":, n.array, n.array", ":, np.int64(2)"),
            *("F.flip(x, 2)", "F.fliplr(x)", "F.permutate(x, np.array([2, 0, 3, 1]), 1)"),
            *("F.permutate(x, np.array([2, 0, 3, 1]), 1, inv=True)", "F.select_item(x[:, :, 0, 0], n)"),
            *each("chainer.Variable(np.take(x.array, [[2], [0]], {}))", -2, None),
            *("F.diagonal(x, 1, 1, 3)", "F.diagonal(x, -1, -1, 2)"),
        ],
    ),
    Case("flip of a fixed batch", "x=3,4", ["F.flipud(x)"]),
    Case("flip of a dynamic batch", "x=batch,4", ["F.flipud(x)"], least_opset=10),
    Case(
        "embedding",
        "n=batch,seq:int32",
        ["self.a(n)", "self.b(n - 1)", "self.c(n)"],
        {"a": "L.EmbedID(4, 3)", "b": "L.EmbedID(4, 3, ignore_label=-1)", "c": "L.EmbedID(4, 3, ignore_label=0)"},
    ),
]

PRODUCTS = [
    Case(
        "linear",
        "x=batch,3,4",
        ["self.a(x)", "self.b(x, n_batch_axes=2)", "self.c(x, x[:, 0])", "self.d(x, x)", "self.e(x)", "self.f(x)"],
        {
            "a": "L.Linear(5)",
            "b": "L.Linear(4, 2, nobias=True)",
            "c": "L.Bilinear(12, 4, 3)",
            "d": "L.Bilinear(12, 12, 2, nobias=True)",
            "e": "L.Scale(1, (3,), bias_term=True)",
            "f": "L.Maxout(12, 3, 2)",
        },
    ),
    Case(
        "products",
        "x=batch,3,4 z=batch,4,4",
        [
            *("F.matmul(x, z)", "F.matmul(z, x, True, True)", "x[0] @ z[0]", "F.matmul(x[0, 0], z[0, 1])"),
            *("F.batch_matmul(x, z, transb=True)", "F.batch_matmul(x, z[:, 0])", "F.batch_matmul(z[:, 0], z, True)"),
            *("F.tensordot(x, z[0], 1)", "F.tensordot(z, z[0])", "F.tensordot(x, z, ([0, 2], [0, 1]))"),
            *("F.tensordot(x, z, (2, 1))", "F.tensordot(x, z[0, 0], 0)"),
        ],
    ),
    Case("determinant", "x=batch,3,3", ["F.batch_det(x)", "F.det(x[0])"], least_opset=11),
    Case(
        "einsum",
        "x=batch,3,4 z=batch,4,4",
        each("F.einsum('{}', x, z)", "bij,bjk->bki", "...ij,...jk", "BiI,BIk->Bi", "bij,bjj->bi"),
        least_opset=12,
    ),
]

WINDOWS = [
    Case(
        "convolution",
        ANY_IMAGE,
        [*each("self.{}(x)", *"abcd"), *each("F.convolution_2d(x, self.a.W, None, {}, 1, True)", 2, (3, 2))],
        {
            "a": "L.Convolution2D(None, 3, 3, pad=1)",
            "b": "L.Convolution2D(4, 6, (2, 3), (2, 1), (0, 2), nobias=True, groups=2)",
            "c": "L.DilatedConvolution2D(4, 2, 3, pad=2, dilate=2)",
            "d": "L.DepthwiseConvolution2D(4, 2, 3, stride=2)",
        },
    ),
    Case(
        "convolution in one and three dimensions",
        "x=batch,2,5,6,7",
        ["self.a(x)", "self.b(x[:, :, 0, 0])", "self.c(x)", "self.d(x[:, :, 0, 0])"],
        {
            "a": "L.Convolution3D(2, 4, 2, 2, cover_all=True, groups=2)",
            "b": "L.Convolution1D(2, 3, 3, pad=1, dilate=2)",
            "c": "L.Deconvolution3D(2, 3, 2, 2, outsize=(11, 12, 15))",
            "d": "L.Deconvolution1D(2, 4, 3, 2, 1, groups=2)",
        },
    ),
    Case(
        "deconvolution",
        ANY_IMAGE,
        [
            *each("self.{}(x)", *"ab"),
            *each("F.deconvolution_2d(x, self.a.W, self.a.b, 2, 1, (2 * h + {0}, 2 * w + {0}))", -1, 0, 1),
        ],
        {"a": "L.Deconvolution2D(4, 3, 4, 2, 1)", "b": "L.Deconvolution2D(4, 2, 3, (1, 2), dilate=2, groups=2)"},
        before="h, w = x.shape[2:]",
    ),
    Case(
        "patches",
        IMAGE,
        [
            "F.im2col(x, 3, 2, 1)",
            "F.im2col(x, (2, 3), 2, cover_all=True, dilate=(2, 1))",
            "self.a(x)",
            "F.local_convolution_2d(x, self.a.W[:, :3, :3], stride=2)",
        ],
        {"a": "L.LocalConvolution2D(4, 3, ksize=(3, 2))"},
    ),
    Case(
        "pooling",
        ANY_IMAGE,
        [
            *each("F.max_pooling_2d(x, {})", "2", "3, 2", "3, 2, 1", "3, 2, 1, False", "(3, 2), (1, 2)", "x.shape[2:]"),
            *each("F.average_pooling_2d(x, {})", "2", "3, 2, 1", "x.shape[2:]"),
            *("F.average_pooling_nd(x, 3, 2, 1, pad_value=None)", "F.max_pooling_1d(x[:, :, 0], 3, 2)"),
            *("F.average_pooling_3d(x[:, None], 2, 1, 1)", "F.max_pooling_3d(x[:, None], 2)"),
        ],
    ),
    Case("pyramid", "x=batch,2,8,8", ["F.spatial_pyramid_pooling_2d(x, 3, 'max')"]),
    Case(
        "unpooling",
        ANY_IMAGE,
        [
            *each("F.unpooling_2d(x, {})", "2", "2, cover_all=False", "3, 2, 1", "2, 2, 2, cover_all=False", "2, 3"),
            *("F.unpooling_2d(x, 2, outsize=(x.shape[2] * 2, x.shape[3] * 2))", "F.unpooling_1d(x[:, :, 0], 3, 2)"),
            "F.unpooling_3d(x[:, None], 2)",
        ],
    ),
    Case(
        "upsampling",
        IMAGE,
        ["F.upsampling_2d(a, i, 2, outsize=(7, 6))", "F.upsampling_2d(b, j, 3, 2, 1, (7, 6))", "chainer.Variable(j)"],
        before="""
        a, i = F.max_pooling_2d(x, 2, return_indices=True)
        b, j = F.max_pooling_2d(F.relu(x), 3, 2, 1, return_indices=True)
        """,
    ),
    Case(
        "resizing",
        IMAGE,
        [
            f"F.resize_images(x, {size}, {how})"
            for size in ((14, 12), (21, 18), (10, 13), (3, 4), (1, 6))
            for how in ("align_corners=True", "align_corners=False", "mode='nearest'")
        ],
    ),
    Case(
        "region pooling",
        "x=2,3,7,6 regions=4,5",
        ["F.roi_pooling_2d(x, regions, 2, 3, 0.5)"],
        values={"regions": REGIONS},
        least_opset=11,
    ),
    Case(
        "region alignment",
        "x=2,3,7,6 regions=4,4 images=4:int32",
        each("F.roi_average_align_2d(x, regions, images, (2, 3), 0.5, {})", None, 2),
        values={"regions": [row[1:] for row in REGIONS], "images": [row[0] for row in REGIONS]},
        least_opset=10,
    ),
    Case(
        "spatial transformer",
        IMAGE + " theta=batch,2,3",
        ["F.spatial_transformer_sampler(x, F.spatial_transformer_grid(theta, (4, 5)))"],
        least_opset=16,
    ),
    Case(
        "normalisation",
        IMAGE,
        [
            *each("self.{}(x)", *"abcdeg"),
            *("self.a(self.a(x))", "self.a(x[:, :, 0, 0])", "self.f(x[:, 0, 0])"),
            *each("F.local_response_normalization(x, {}, 2, 0.3, 0.6)", 5, 4, 1),
            *(
                "F.local_response_normalization(x[:, :, 0], alpha=0.2)",
                "F.normalize(x, 0.1)",
                "F.normalize(x, axis=(1, 3))",
            ),
            "F.batch_normalization(x, self.a.gamma, self.a.beta)",
        ],
        {
            "a": "L.BatchNormalization(4)",
            "b": "L.BatchNormalization((4, 7), eps=0.1)",
            "c": "L.BatchNormalization(axis=(0, 1, 2))",
            "d": "L.BatchNormalization(4, use_gamma=False, use_beta=False)",
            "e": "L.GroupNormalization(2)",
            "f": "L.LayerNormalization()",
            "g": "L.BatchRenormalization(4)",
        },
    ),
]

RECURRENT = [
    Case(
        "cells",
        "x=batch,3,4",
        [*each("F.stack([self.{}(step) for step in steps])", *"abcd"), *each("F.slstm(c, -c, g, g * g)[{}]", 0, 1)],
        {"a": "L.LSTM(4, 3)", "b": "L.GRU(4, 3)", "c": "L.StatefulPeepholeLSTM(4, 2)", "d": "L.StatefulMGU(4, 2)"},
        before="steps, c, g = F.separate(x, 1), x[:, :, 0], x.reshape(-1, 12)",
    ),
    *(
        Case(
            kind,
            "x=batch,seq,4",
            ["F.stack(results[-1])", "results[0]", "results[-2][-1]", "F.concat([y[-1:] for y in results[-1]], 0)"],
            {"rnn": f"L.{kind}(2, 4, 3, 0.5)"},
            before=f"results = self.rnn({'None, ' * (1 + ('LSTM' in kind))}F.separate(x))",
        )
        for kind in [f"NStep{way}{cell}" for way in ("", "Bi") for cell in ("LSTM", "GRU", "RNNTanh", "RNNReLU")]
    ),
    Case(
        "given states",
        "x=batch,seq,4 h=2,batch,3",
        ["hy", "cy", "F.pad_sequence(ys)"],
        {"rnn": "L.NStepBiLSTM(1, 4, 3, 0)"},
        before="hy, cy, ys = self.rnn(h, None, [x[i] for i in range(len(x))])",
    ),
    Case(
        "time steps",
        "x=seq,batch,4 h=1,batch,3",
        ["hy", "F.stack(ys)", "ys[-1]"],
        {"rnn": "L.NStepGRU(1, 4, 3, 0)"},
        before="hy, ys = F.n_step_gru(1, 0.0, h, self.rnn.ws, self.rnn.bs, list(x))",
    ),
    Case(
        "sentences",
        "n=batch,seq:int32",
        ["self.out(F.concat(ys, 0))", "F.stack([F.max(self.out(y), 0) for y in zs])", "F.vstack([y[-1] for y in zs])"],
        {"embed": "L.EmbedID(4, 3)", "rnn": "L.NStepLSTM(1, 3, 5, 0)", "out": "L.Linear(5, 2)"},
        before="""
        sentences = list(n)
        words = self.embed(F.concat(sentences, 0))
        ys = self.rnn(None, None, F.split_axis(words, np.cumsum([len(s) for s in sentences[:-1]]), 0))[2]
        zs = self.rnn(None, None, [F.tanh(self.embed(s)) for s in sentences])[2]
        """,
    ),
    Case(
        "unequal lengths",
        "x=2,4 z=5,4",
        ["hy", "cy", "ys[0]", "ys[1]", "F.lstm(z[:, :1], x)[0]"],
        {"rnn": "L.NStepBiLSTM(2, 4, 3, 0)"},
        before="hy, cy, ys = self.rnn(None, None, [x, z])",
    ),
]

SIZES = [
    Case(
        "instance normalisation by hand",
        ANY_IMAGE,
        ["F.batch_normalization(x.reshape(1, n * c, h, w), gamma, beta).reshape(x.shape)"],
        {"a": "L.BatchNormalization(4)"},
        before="n, c, h, w = x.shape\ngamma, beta = F.tile(self.a.gamma, n), np.hstack([self.a.beta.array] * n)",
    ),
    Case(
        "spectral normalisation",
        "x=batch,4",
        ["self.a(x)"],
        {"a": "L.Linear(4, 3).add_hook(chainer.link_hooks.SpectralNormalization(use_gamma=True))"},
    ),
    Case(
        "constants that follow the batch",
        "x=batch,3",
        [
            *("x + np.ones(x.shape, 'f')", "F.concat([x, self.xp.zeros((len(x), 2), 'f')])", "x / len(x)"),
            *("x * np.tile(np.arange(3), (len(x), 1))", "x + F.tile(self.a.b, (len(x), 1))", "x * len(x) ** -0.5"),
            *("x - self.xp.ones_like(x.array)", "F.tile(x[:1], (len(x), 2))", "F.repeat(x[:1], len(x), 0)"),
            *("chainer.Variable(x.array) + 1", "x @ (self.a.W.array * 2)", "self.a(self.a(x))"),
        ],
        {"a": "L.Linear(3, 3)"},
    ),
    Case(
        "sizes in formulas",
        ANY_IMAGE,
        [
            "F.batch_matmul(flat, flat, transb=True) / np.float32(c * h * w)",
            "x.reshape(n, 1, 2, 2, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, 1, h * 2, w * 2)",
            "x.reshape(n, c, h // 2, 2, w // 2, 2)",
            "x * F.broadcast_to(F.mean(x, (2, 3), keepdims=True), x.shape)",
            "x[:, :, 1 : h - 1, : w - 2]",
        ],
        before="n, c, h, w = x.shape\nflat = x.reshape(n, c, h * w)",
        sizes=EVEN,
    ),
    Case(
        "sizes of another tensor",
        ANY_IMAGE,
        [
            *("F.unpooling_2d(small, 2, outsize=x.shape[2:])", "x[:, :, : small.shape[2], small.shape[3] :]"),
            "F.deconvolution_2d(small, self.a.W, stride=2, outsize=x.shape[2:])",
            "F.split_axis(x, [x.shape[2] // 2], 2)[1]",
        ],
        {"a": "L.Deconvolution2D(4, 2, 2)"},
        before="small = F.max_pooling_2d(x, 2)",
        least_opset=10,
    ),
    Case(
        "resizing a dynamic image",
        ANY_IMAGE,
        [
            *each("F.resize_images(x, {})", "(h * 2, w * 2)", "(5, 6)", "(h // 2, w + 3)"),
            *("F.resize_images(F.max_pooling_2d(x, 2), (h, w))", "F.resize_images(x, (h * 2, w * 4), mode='nearest')"),
        ],
        before="h, w = x.shape[2:]",
        least_opset=11,
    ),
]

CASES = ELEMENTWISE + ARRAYS + PRODUCTS + WINDOWS + RECURRENT + SIZES
