"""Operators that a model calls on tensors: as TFOpLambda, as TensorFlowOpLayer, and in Keras 3."""

from tests.keras.real import KERAS_3, TF_KERAS, Case

TF, OPS = (TF_KERAS,), (KERAS_3, "newest")
PAIR, IMAGE = "x=batch,4,3 positive=batch,4,3", "x=batch,4,6,4"
UNARY = "exp log sqrt tanh sigmoid sin cos erf floor ceil sign softplus abs negative reciprocal square rsqrt"
BINARY = "add subtract multiply divide maximum minimum equal not_equal less less_equal greater greater_equal"
RAW_UNARY = "Exp Log Sqrt Tanh Sigmoid Sin Cos Erf Floor Ceil Sign Softplus Abs Neg Reciprocal Square Rsqrt"
RAW_BINARY = (
    "Add AddV2 Sub Mul RealDiv FloorDiv Pow Maximum Minimum SquaredDifference Equal NotEqual Less LessEqual Greater "
    "GreaterEqual"
)
REDUCTIONS = "for name in ('sum', 'mean', 'max', 'min', 'prod')"

CASES = [
    Case(
        "functions",
        f"[getattr(tf.math, name)(positive) for name in {UNARY.split()}] + "
        "[getattr(tf.nn, name)(x) for name in ('relu', 'relu6', 'selu', 'elu', 'silu', 'gelu', 'leaky_relu', "
        "'softmax', 'log_softmax')] + [tf.identity(x), tf.stop_gradient(x), tf.nn.gelu(x, True), "
        "tf.nn.softmax(x, 1), tf.math.l2_normalize(x, 1)]",
        PAIR,
        TF,
    ),
    Case(
        "functions",
        f"[getattr(ops, name)(positive) for name in {UNARY.split()}] + "
        "[getattr(ops, name)(x) for name in ('relu', 'relu6', 'selu', 'silu', 'gelu', 'hard_silu', 'leaky_relu', "
        "'softmax', 'log_softmax', 'stop_gradient')] + [abs(x), ops.gelu(x, False)]",
        PAIR,
        OPS,
    ),
    Case(
        "raw functions",
        f"[raw(lambda t: getattr(tf.raw_ops, name)(**{{'features' if name == 'Softplus' else 'x': t}}), positive) "
        f"for name in {RAW_UNARY.split()}] + [raw(getattr(tf.nn, name), x) "
        "for name in ('relu', 'relu6', 'selu', 'elu', 'leaky_relu', 'softmax', 'log_softmax')] + "
        "[raw(tf.identity, x), raw(tf.stop_gradient, x)]",
        PAIR,
        TF,
    ),
    Case(
        "arithmetic",
        f"[getattr(tf.math, name)(x, positive) for name in {BINARY.split()}] + "
        "[x + 1, 2 - x, x / 3, x // 0.5, positive ** x, x * [1.0, 2.0, 3.0], tf.math.floordiv(x, positive), "
        "tf.math.squared_difference(x, 1), tf.add_n([x, x, positive]), tf.nn.bias_add(x, [1.0, 2.0, 3.0]), "
        "tf.clip_by_value(x, -0.5, 1), tf.where(x > 0, x, positive), tf.cast(x * 3, 'int32'), "
        "tf.convert_to_tensor(x), tf.math.logical_not(tf.math.logical_or(tf.math.logical_and(x > 0, x < 1), x < -1))]",
        PAIR,
        TF,
    ),
    Case(
        "arithmetic",
        f"[getattr(ops, name)(x, positive) for name in {BINARY.split()}] + "
        "[x + 1, 2 - x, x / 3, x // 0.5, positive ** x, x * np.float32([1, 2, 3]), ops.clip(x, -0.5, 1), "
        "ops.where(x > 0, x, 0.5), ops.cast(x * 3, 'int32'), ops.convert_to_tensor(x), "
        "ops.logical_not(ops.logical_or(ops.logical_and(x > 0, x < 1), x < -1))]",
        PAIR,
        OPS,
    ),
    Case(
        "raw arithmetic",
        f"[raw(lambda a, b: getattr(tf.raw_ops, name)(x=a, y=b), positive, x) for name in {RAW_BINARY.split()}] + "
        "[raw(lambda t: 2 - t, x), raw(lambda a, b: tf.add_n([a, b]), x, positive), "
        "raw(lambda t: tf.nn.bias_add(t, [1.0, 2.0, 3.0]), x), raw(tf.where, x > 0, x, positive), "
        "raw(lambda t: tf.cast(t, 'int32'), x), raw(tf.logical_not, x > 0), raw(tf.logical_and, x > 0, x < 1), "
        "raw(tf.logical_or, x > 1, x < 0)]",
        PAIR,
        TF,
    ),
    Case(
        "reductions",
        f"[getattr(tf, 'reduce_' + name)(x, *s) for s in ((1,), ([1, -1], True)) {REDUCTIONS}] + "
        "[tf.reduce_any(x > 1, 1), tf.reduce_all(x > -1, 2), tf.argmax(x, -1), tf.argmin(x, 1, 'int32'), "
        "tf.reduce_mean(Conv1D(2, 2)(x), 1)]",
        targets=TF,
    ),
    Case(
        "reductions",
        f"[getattr(ops, name)(x, axis=1, keepdims=keep) for keep in (False, True) {REDUCTIONS}] + "
        "[ops.any(x > 1, 1), ops.all(x > -1, 2), ops.argmax(x, -1), ops.argmin(x, 1)]",
        targets=OPS,
    ),
    Case(
        "raw reductions",
        f"[raw(lambda t: getattr(tf, 'reduce_' + name)(t, [1], True), x) {REDUCTIONS}] + "
        "[raw(lambda t: tf.reduce_any(t, 1), x > 1), raw(lambda t: tf.reduce_all(t, 1), x > -1), "
        "raw(lambda t: tf.argmax(t, 1), x), raw(lambda t: tf.argmin(t, 2), x)]",
        targets=TF,
    ),
    Case(
        "products",
        "[tf.matmul(x, positive, transpose_b=True), raw(lambda a, b: tf.matmul(a, b, adjoint_a=True), x, positive), "
        "raw(lambda t: tf.matmul(t, tf.ones((12, 2))), Flatten()(x))]",
        PAIR,
        TF,
    ),
    Case("products", "ops.matmul(x, ops.transpose(positive, (0, 2, 1)))", PAIR, OPS),
    Case("Einsum", "raw(lambda a, b: tf.einsum('abc,adc->abd', a, b), x, positive)", PAIR, TF, 12),
    Case("spread", "[tf.math.reduce_variance(x, 1), tf.math.reduce_std(x, [1, 2], True)]", targets=TF),
    Case("spread", "[ops.var(x, 1), ops.std(x, -1, True)]", targets=OPS),
    Case("broadcasting", "ops.broadcast_to(x[:, :1], (2, 4, 3))", "x=2,4,3", OPS),
    Case("Einsum", "ops.einsum('abc,adc->abd', x, positive)", PAIR, OPS, 12),
    Case(
        "moving data",
        "[x[:, 1], x[..., ::-1], x[:, None, 1:-1, -1], Conv2D(3, 1)(x)[..., :2], tf.reshape(x, (-1, 8, 12)), "
        "tf.transpose(x, (0, 3, 1, 2)), tf.squeeze(tf.expand_dims(x, 1), 1), tf.concat([x, x * 2], -1), "
        "tf.stack([x, x * 2], 2), tf.split(Conv2D(4, 1)(x), 2, -1), tf.split(x, [1, -1], 2), tf.unstack(x, axis=1), "
        "tf.tile(x, [1, 2, 1, 1]), tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], constant_values=2), "
        "tf.pad(Conv2D(1, 1)(x), [[0, 0], [1, 2], [2, 1], [0, 0]], 'REFLECT'), tf.reverse(x, [1]), "
        "tf.gather(x, [2, 0], axis=3), tf.ones_like(x), x + tf.zeros_like(x), tf.one_hot(tf.argmax(x, -1), 4)]",
        IMAGE,
        TF,
    ),
    Case(
        "moving data",
        "[x[:, 1], x[..., ::-1], x[:, None, 1:-1, -1], ops.reshape(x, (-1, 8, 12)), ops.transpose(x, (0, 3, 1, 2)), "
        "ops.squeeze(ops.expand_dims(x, 1), 1), ops.concatenate([x, x * 2], -1), ops.stack([x, x * 2], 2), "
        "ops.split(x, 2, -1), ops.split(x, [1, 4], 2), ops.unstack(x, axis=1), ops.tile(x, [1, 2, 1, 1]), "
        "ops.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]]), ops.flip(x, 1), ops.take(x, [2, 0], axis=3), "
        "ops.ones_like(x), x + ops.zeros_like(x), ops.one_hot(ops.argmax(x, -1), 4), ops.image.resize(x, (3, 7))]",
        IMAGE,
        OPS,
    ),
    Case(
        "raw moves",
        "[raw(f, x) for f in (lambda t: t[:, None, 1:-1, -1], lambda t: t[..., ::2], "
        "lambda t: tf.reshape(t, (-1, 8, 12)), lambda t: tf.transpose(t, (0, 3, 1, 2)), "
        "lambda t: tf.expand_dims(t, 1), lambda t: tf.split(t, 2, -1), lambda t: tf.split(t, [1, -1], 2), "
        "lambda t: tf.unstack(t, axis=1), lambda t: tf.tile(t, [1, 2, 1, 1]), "
        "lambda t: tf.pad(t, [[0, 0], [1, 2], [0, 1], [0, 0]]), "
        "lambda t: tf.pad(t, [[0, 0], [1, 2], [0, 1], [0, 0]], constant_values=2.0), "
        "lambda t: tf.pad(t, [[0, 0], [1, 2], [0, 1], [0, 0]], 'SYMMETRIC'), lambda t: tf.reverse(t, [1]), "
        "lambda t: tf.gather(t, [2, 0], axis=3), lambda t: tf.raw_ops.OnesLike(x=t))] + "
        "[x + raw(lambda t: tf.raw_ops.ZerosLike(x=t), x), raw(lambda t: tf.squeeze(t, 1), x[:, :1]), "
        "raw(lambda a, b: tf.concat([a, b], 2), x, x * 2), raw(lambda a, b: tf.stack([a, b], 1), x, x * 2), "
        "raw(tf.broadcast_to, x[:, :1], raw(tf.shape, x))]",
        IMAGE,
        TF,
    ),
    Case(
        "computed shapes",
        "(lambda s: [tf.reshape(x, (s[0], s[1] * s[2], 2)), tf.reshape(x, tf.stack([s[0], -1, s[3]])), "
        "tf.broadcast_to(x[:, :1], s), tf.tile(x[:1], [s[0], 1, 1, 1]), tf.image.resize(x[:, :3, :3], s[1:3]), "
        "x / tf.cast(s[1], 'float32')])(tf.shape(x))",
        "x=batch,h,w,2",
        TF,
        11,
    ),
    Case(
        "images",
        "[tf.image.resize(x, (3, 7), method) for method in ('bilinear', 'nearest')] + "
        "[tf.compat.v1.image.resize_bilinear(x, (6, 5), corners) for corners in (False, True)] + "
        "[f(x, 2) for f in (tf.nn.depth_to_space, tf.nn.space_to_depth, tf.compat.v1.depth_to_space, "
        "tf.compat.v1.space_to_depth)] + [raw(f, x) for f in (lambda t: tf.image.resize(t, (3, 7)), "
        "lambda t: tf.image.resize(t, (3, 7), 'nearest'), lambda t: tf.nn.depth_to_space(t, 2), "
        "lambda t: tf.nn.space_to_depth(t, 2))]",
        IMAGE,
        TF,
    ),
]
