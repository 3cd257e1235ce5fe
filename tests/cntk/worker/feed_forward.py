"""One small model for each family of operators without recurrence."""

import cntk as C
import numpy as np

from .kit import case


@case()
def unary(m):
    x = m.input(2, 3)
    small = C.tanh(x) * 0.9
    wide = (C.abs, C.cos, C.cosh, C.sin, C.sinh, C.asinh, C.atan, C.exp, C.floor, C.ceil, C.round, C.negate)
    activations = (C.sigmoid, C.relu, C.elu, C.selu, C.leaky_relu, C.softplus, C.softsign, C.square, C.stop_gradient)
    return [f(x) for f in wide + activations] + [f(small) for f in (C.asin, C.acos, C.atanh, C.tan)]


@case()
def dropout_and_straight_through(m):
    x = m.input(5, sample=lambda shape: np.round(m.values(shape)))
    return C.dropout(x, 0.5) + 1, C.cntk_py.straight_through(C.exp(x).output, ""), C.cntk_py.straight_through(x, "")


@case()
def guarded_maths(m):
    edge = np.array([0, -1, 1e-38, 1, 4, -0.25], np.float32)
    x, fixed = m.input(6, sample=lambda shape: edge * m.positive(shape)), C.constant(edge * 2)
    whole = m.input(6, sample=lambda shape: np.round(m.values(shape)))
    of_constants = [whole + f(fixed) for f in (C.log, C.sqrt, C.exp, C.negate, C.tanh)]
    divisions = [C.reciprocal(whole), 3 / whole, whole / C.constant(np.float32([0, 1, 2, 0, -4, 8]))]
    return [C.log(x), C.sqrt(x), C.pow(whole, -2), C.pow(whole, C.round(x)), *divisions, *of_constants]


@case()
def binary(m):
    x, y, row = m.input(2, 3, 4), m.input(3, 1), m.weight(4)
    a, b = (m.input(4, sample=m.indices(3)) for _ in range(2))
    compared = [f(a, b) for f in (C.equal, C.not_equal, C.less, C.less_equal, C.greater, C.greater_equal)]
    broadcast = [x + y, y - x, y * row, row - y, y + m.weight(2, 1, 1, 1), C.log_add_exp(x * 40, y), m.input() * x]
    limited = [C.clip(x, -0.5, 0.25), C.clip(x, y, row), C.element_select(a, y, row), C.element_max(x, y)]
    return compared + broadcast + limited + [C.pow(C.abs(y), row), C.param_relu(m.weight(4), a - 1)]


@case()
def products(m):
    x, v, matrix = m.input(2, 3, 4), m.input(4), m.input(4, 2)
    return [
        C.times(v, m.weight(4, 3)) + m.weight(3),
        C.times(x, m.weight(4, 2)),
        C.times(x, m.weight(3, 4, 2)),
        C.times(x, m.weight(2, 3, 4, 2)) + m.weight(1),
        C.times(x, m.weight(4, 2, 3), output_rank=2),
        C.times(v, m.weight(2, 3), output_rank=2),
        C.times(x, matrix),
        C.times(v, matrix),
        C.times(m.weight(3, 4), matrix),
        C.times_transpose(v, m.weight(3, 4)),
        C.times_transpose(v, C.tanh(v)),
        C.times_transpose(x, m.weight(2, 4)),
        C.cosine_distance(v, C.tanh(v) + 1),
    ]


@case()
def look_ups(m):
    grid, one = m.input(2, 3, sample=m.indices(4)), m.input(1, sample=m.indices(4))
    hot = m.input(5, sample=m.one_hot, is_sparse=True)
    coded = [C.one_hot(grid, 4, axis=axis) for axis in (-1, 0, 1)] + [C.one_hot(one, 3)]
    gathered = [C.gather(m.weight(4, 2), grid), C.gather(m.weight(4), one), C.gather(m.weight(2, 4, 3), one, axis=1)]
    sparse = [C.times(hot, m.weight(5, 2)), C.times(C.one_hot(one, 4, sparse_output=True), m.weight(4, 2))]
    return coded + gathered + sparse


@case()
def reductions(m):
    x, ties = m.input(2, 3, 4, sample=m.distinct), m.input(2, 3, sample=m.indices(2))
    kinds = (C.reduce_sum, C.reduce_mean, C.reduce_max, C.reduce_min, C.reduce_prod, C.reduce_log_sum_exp, C.reduce_l2)
    axes = (None, 0, -1, [0, 2], C.Axis.all_static_axes())
    outputs = [f(x, axes[(row + step) % 5]) for row, f in enumerate(kinds) for step in (0, 2)]
    outputs += [C.reduce_sum(x, 1, keepdims=False), C.reduce_max(x, [0, 1], keepdims=False)]
    outputs += [f(source, axis) for f in (C.argmax, C.argmin) for source in (x, ties) for axis in (0, -1)]
    across = [x - C.reduce_mean(x, C.Axis.default_batch_axis()), x + C.reduce_sum(x, C.Axis.all_axes())]
    return outputs + across + [C.argmax(m.input(5))] + list(C.top_k(x, 2).outputs) + list(C.top_k(x, 2, 1).outputs)


@case()
def softmaxes(m):
    x, column, ties = m.input(2, 3), m.input(4, 1, 1), m.input(2, 3, sample=m.indices(2))
    return [C.softmax(x), C.softmax(x, 0), C.softmax(column), C.log_softmax(x), C.hardmax(x), C.hardmax(ties)]


@case()
def reshaping(m):
    x, thin = m.input(2, 3, 4), m.input(1, 3, 1)
    return [
        C.reshape(x, (4, -1)),
        C.reshape(x, (2, 2), 2, 3),
        C.reshape(x, (-1,), 0, 2),
        C.reshape(x, (1,), 1, 1),
        C.expand_dims(x, 0),
        C.flatten(x, 1),
        C.squeeze(thin),
        C.squeeze(thin, 0),
        C.swapaxes(x, 0, 2),
        C.transpose(x, (1, 2, 0)),
        C.depth_to_space(m.input(4, 2, 2), 2),
        C.zeros_like(thin) + C.ones_like(thin) * 2,
        C.eye_like(m.input(4), sparse_output=False),
        C.to_batch(C.unpack_batch(thin) * 2),
    ]


@case()
def slicing(m):
    x = m.input(2, 3, 5)
    strided = [C.slice(x, 2, begin, end, step) for begin, end, step in ((0, 5, 2), (1, 4, -1), (0, 4, -2), (1, 0, 3))]
    return [x[1], x[:, 1:], x[..., -3:-1], C.slice(x, [0, 2], [0, 1], [1, 3]), *strided]


@case()
def splicing(m):
    x, y, plane = m.input(2, 3, 2), m.input(1, 3, 2), m.input(3, 2)
    return [
        C.splice(x, y, axis=0),
        C.splice(x, x, x),
        C.splice(x, y, axis=1),
        C.splice(x, plane, axis=0),
        C.splice(m.weight(2, 1, 1), x, axis=0),
        C.splice(plane, plane * 2, axis=C.Axis.new_leading_axis()),
    ]


@case()
def padding(m):
    x, pattern = m.input(2, 3, 3), [(0, 0), (1, 2), (2, 0)]
    return [C.pad(x, pattern, C.ops.CONSTANT_PAD, 1.5)] + [C.pad(x, pattern, mode) for mode in (0, 1, 2)]


def batch_norm(m, x, shape, spatial, epsilon=1e-3):
    mean, variance = C.constant(m.values(shape)), C.constant(m.positive(shape))
    count = C.constant(1, dtype=m.dtype)
    return C.batch_normalization(
        x, m.weight(*shape), m.weight(*shape), mean, variance, spatial, epsilon=epsilon, running_count=count
    )


@case()
def normalisation(m):
    x, v = m.input(4, 2, 3), m.input(4)
    return [
        batch_norm(m, x, (4,), True),
        batch_norm(m, x, (4, 2, 3), False),
        batch_norm(m, v, (4,), False, 1e-5),
        m.randomise(C.layers.LayerNormalization()(v)),
        C.local_response_normalization(x, 1, 2.0, 0.5, 0.75),
        C.per_dim_mean_variance_normalize(v, C.constant(m.values(4)), C.constant(m.positive(4))),
        C.mean_variance_normalization(x),
        spelled_lrn(x, 1, 0.5),
    ]


def spelled_lrn(x, radius, alpha):
    squares = C.reshape(C.square(x), (1, C.InferredDimension), 0, 1)
    kernel = C.constant(alpha / (2 * radius + 1), (1, 2 * radius + 1, 1, 1))
    sums = C.reshape(C.convolution(kernel, squares), C.InferredDimension, 0, 2)
    return x / C.exp(0.75 * C.log(1 + sums))


@case()
def convolutions(m):
    x, line, volume = m.input(4, 5, 4), m.input(2, 6), m.input(2, 3, 3, 3)
    layers = [
        C.layers.Convolution2D((3, 2), 2, pad=True, strides=(2, 1))(x),
        C.convolution(m.weight(4, 2, 3, 3), x, auto_padding=[False, True, True], groups=2),
        C.layers.Convolution1D(3, 2, strides=2)(line),
        C.layers.Convolution3D(2, 2, pad=True)(volume),
        C.layers.Convolution2D(2, 2, reduction_rank=0)(line),
        C.layers.ConvolutionTranspose2D(3, 2, strides=2)(x),
        C.layers.ConvolutionTranspose2D(3, 1, strides=2, pad=True, output_shape=(10, 8))(x),
    ]
    along_channels = [
        C.convolution(m.weight(2, 1, 2, 2, 2), volume, auto_padding=[False]),
    ]
    return [m.randomise(layer) for layer in layers] + along_channels


@case(stand_in=lambda model: undilated(model))
def dilated_convolution(m):
    """CNTK's CPU build does not dilate, so the results are those of a kernel stuffed with zeros."""
    x, weight = m.input(2, 7, 6), m.weight(2, 2, 3, 2)
    return [C.convolution(weight, x, (2, 1, 2), auto_padding=[False, p, p], dilation=(1, 2, 3)) for p in (False, True)]


def undilated(model):
    stuffed = np.zeros((2, 2, 5, 4), np.float32)
    stuffed[:, :, ::2, ::3] = model.parameters[0].value
    weight, x = C.constant(stuffed), model.arguments[0]
    return C.combine([C.convolution(weight, x, (2, 1, 2), auto_padding=[False, p, p]) for p in (False, True)])


@case()
def poolings(m):
    x = m.input(2, 5, 4, sample=m.distinct)
    pooled = C.pooling(x, C.MAX_POOLING, (2, 2), (2, 2))
    padded = C.pooling(x, C.MAX_POOLING, (3, 3), (2, 2), [False, True, True])
    return [
        C.layers.GlobalAveragePooling()(x),
        C.layers.GlobalMaxPooling()(x),
        C.pooling(x, C.MAX_POOLING, (2, 1, 1), (2, 1, 1)),
        C.pooling(x, C.AVG_POOLING, (2,), (2,)),
        C.pooling(m.input(6), C.MAX_POOLING, (2,), (2,)),
        C.pooling(m.input(2, 2, 2, 3), C.AVG_POOLING, (2, 2, 2)),
        C.unpooling(pooled * 2, x, C.MAX_UNPOOLING, (2, 2), (2, 2)),
        C.unpooling(padded + 1, x, C.MAX_UNPOOLING, (3, 3), (2, 2), [False, True, True]),
    ]


@case()
def region_pooling(m):
    def boxes(shape):
        return np.sort(m.indices(11)((*shape[:-1], 2, 2)), axis=-2).reshape(shape)

    return C.roipooling(m.input(2, 6, 6), m.input(3, 4, sample=boxes), C.MAX_POOLING, (2, 3), 0.5)


@case()
def crops(m):
    x, other = m.input(1, 8, 7), m.input(1, 8, 7)
    inner = C.convolution(m.weight(1, 1, 3, 5), C.relu(x), auto_padding=[False])
    down = C.pooling(x, C.MAX_POOLING, (3, 3), (2, 2), [False, True, True])
    up = C.convolution_transpose(m.weight(1, 1, 6, 4), down, (1, 2, 2), auto_padding=[False])
    return [
        C.crop_manual(x, inner, 1, 2),
        C.crop_automatic(x, inner),
        C.crop_automatic(up, x),
        C.crop_automatic(C.crop_automatic(up, x) + x, inner),
        C.crop_automatic_with_ancestors(other, inner, other, x),
    ]


@case()
def free_dimensions(m):
    x = m.input(2, C.FreeDimension, C.FreeDimension)
    y = m.randomise(C.layers.Convolution2D(3, 2, pad=True, strides=2)(x))
    up = m.randomise(C.layers.ConvolutionTranspose2D(3, 1, strides=2, pad=True)(y))
    return [y, up, C.layers.MaxPooling((2, 2), 2)(x), C.reduce_mean(y, [1, 2]), C.reshape(y, (2, -1))]


@case()
def idle_sequence_axis(m):
    x = m.input(2, 4, 4, sequence="folded")
    y = batch_norm(m, m.randomise(C.layers.Convolution2D(3, 2)(x)), (2,), True)
    return C.softmax(C.times(C.pooling(y, C.MAX_POOLING, (2, 2)), m.weight(2, 1, 1, 3)))


@case(dtype=np.float64, tolerance=1e-12)
def double_dense(m):
    x = m.sequence(3)
    weight = m.weight(3, 3)
    with C.default_options(dtype=np.float64):
        state = C.layers.Recurrence(lambda h, v: C.tanh(C.times(h, weight) + v), initial_state=m.weight(3))(x)
    return [C.softmax(C.sequence.last(state)), C.sqrt(x), C.log(x), C.reciprocal(x), C.clip(x, -x * x, x * x)]


@case(dtype=np.float64)
def double_convolution(m):
    x = m.input(2, 4, 4)
    return C.elu(C.pooling(C.convolution(m.weight(2, 2, 3, 3), x, auto_padding=[False]), C.AVG_POOLING, (2, 2)))


@case(tolerance=2e-3)
def casts(m):
    half = C.cast(m.input(4) / 3, np.float16)
    return [C.cast(half, np.float32) * 3, C.cast(m.input(2), np.float64)]


@case(dtype=np.float16, tolerance=5e-3)
def half_precision(m):
    x = m.input(4)
    return C.relu(C.times(x, m.weight(4, 3)) + m.weight(3))


@case(legacy=True)
def saved_as_v1(m):
    x, v = m.input(2, 5, 4), m.input(4)
    convolved = m.randomise(C.layers.Convolution2D(3, 2, pad=True, strides=2)(x))
    return [
        batch_norm(m, convolved, (2,), True),
        m.randomise(C.layers.ConvolutionTranspose2D(2, 1, strides=2)(x)),
        C.pooling(x, C.AVG_POOLING, (2, 2), (2, 2), ceil_out_dim=True, include_pad=True),
        C.clip(v, -0.5, 0.5) + C.element_select(C.less(v, 0), C.elu(v), C.cos(v)),
        C.splice(C.slice(x, 2, 0, 4, 2), C.slice(x, 2, 1, 0), axis=2),
        C.transpose(x, (1, 2, 0)),
        C.swapaxes(C.reshape(x, (2, 2), 2, 3), 0, 1),
        C.reduce_mean(x, [0, 2]),
        C.times_transpose(C.dropout(v, 0.5), m.weight(3, 4)),
        C.crop_manual(x, convolved, 1, 2),
    ]
