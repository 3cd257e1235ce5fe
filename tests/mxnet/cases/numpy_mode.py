"""Graphs saved after `npx.set_np()`, written with MXNet's own NumPy functions."""

from functools import partial

from tests.mxnet import real

Case = partial(real.Case, numpy=True)
PAIR = "halves1=batch,1,6 halves2=3,6"


def functions(name, kinds, operands, inputs="x=batch,3,4", least_opset=9):
    return Case(f"NumPy's {name}", f"[getattr(np, f)({operands}) for f in {kinds!r}.split()]", inputs, least_opset)


CASES = [
    functions("exact functions", "abs ceil floor sign negative square fix trunc rint", "halves", "halves=batch,12"),
    functions("smooth functions", "exp expm1 sin cos sinh cosh tanh cbrt degrees radians copy", "x", "x=batch,6"),
    functions("angles", "arcsin arccos arctan arcsinh arctanh tan log1p", "unit", "unit=batch,6"),
    functions("roots", "sqrt reciprocal log log2 log10 arccosh", "positive + 1", "positive=batch,6"),
    functions("rounding", "around", "halves", "halves=batch,20", 11),
    functions("kinds of number", "isnan isinf isposinf isneginf isfinite logical_not", "halves1 / halves2", PAIR),
    Case("NumPy's nan_to_num", "np.nan_to_num(halves1 / halves2, nan=3, posinf=4, neginf=-5)", PAIR),
    Case("NumPy's activations", "[npx.relu(x), npx.sigmoid(x), npx.softmax(x), npx.leaky_relu(x, act_type='gelu')]"),
    functions("arithmetic", "add subtract multiply maximum minimum hypot", "halves1, halves2", PAIR),
    functions("comparisons", "equal not_equal less less_equal greater greater_equal", "halves1, halves2", PAIR),
    Case("NumPy's quotients", "[x / positive, positive ** x]", "x=batch,3,4 positive=4"),
    Case("NumPy's remainders", "[x % positive, x % 0.75, -1.25 % positive]", "x=batch,3,4 positive=batch,1,4", 10),
    Case(
        "NumPy's arithmetic with a number",
        "[positive + 1, 2 - positive, positive - 0.5, positive * 3, positive / 4, 3 / positive, positive ** 1.5,"
        " 2 ** positive]",
        "positive=batch,5",
    ),
    functions(
        "comparisons with a number",
        "equal not_equal less less_equal greater greater_equal",
        "halves, 0.5",
        "halves=batch,16",
    ),
    Case(
        "NumPy's mixed types",
        "[x * (x > 0), x + index, index / 2, index * 1.5, index / (index * index + 1), index > 0.5, x * y,"
        " (x > 0) * (y > 0), index * 3]",
        "x=batch,8 index=batch,8:int32 y=batch,8:float64",
    ),
    Case("NumPy's where", "[np.where(x > 0, *pair) for pair in ((x, y), (x, 2), (3, y), (4, 5))]", "x=batch,4 y=4"),
    functions("reductions", "sum prod max min mean var std argmax argmin", "x, axis=1"),
    functions("full reductions", "sum max min mean var std argmax argmin", "x"),
    functions("reductions that keep axes", "sum max mean var", "x, axis=(0, -1), keepdims=True"),
    Case("NumPy's unbiased variance", "[np.var(x, axis=1, ddof=1), np.std(x, axis=(0, 1), ddof=2)]", "x=batch,seq,3"),
    Case("NumPy's truth", "[np.any(x > 1, axis=1), np.all(x > -1, axis=-1), np.any(x > 1), np.sum(x > 0, axis=1)]"),
    Case("NumPy's mean of integers", "[np.mean(index, axis=1), np.sum(index, axis=1)]", "index=batch,5:int32"),
    Case(
        "NumPy's norms",
        "[np.linalg.norm(x), np.linalg.norm(x, axis=(1, 2)), np.linalg.norm(x, axis=-1, keepdims=True),"
        " np.linalg.norm(x, 1, 1), np.linalg.norm(x, 3, 2)]",
    ),
    Case("a scalar in arithmetic", "(x - x.mean()) / np.sqrt(x.var() + 1)"),
    Case(
        "NumPy's reshapes",
        "[npx.reshape(x, s) for s in ((-2, -1), (-5, -4), (-2, -2, -3, -6, 2, -1), (-4,))]"
        " + [npx.reshape(x, (-1, -2), reverse=True), x.reshape(-1)]",
        "x=batch,3,1,4",
    ),
    Case(
        "NumPy's axes",
        "[np.squeeze(x, 2), np.expand_dims(x, -1), np.transpose(x), np.moveaxis(x, (0, 3), (2, 0)),"
        " np.swapaxes(x, 1, 3), np.flip(x, 1), np.flip(x, (1, 3)), np.tile(x, (2, 1)), np.repeat(x, 2, 1)]",
        "x=batch,3,1,4",
    ),
    Case("NumPy's squeeze and flip of all axes", "[np.squeeze(x), np.flip(x), np.roll(x, 5)]", "x=2,1,4"),
    Case("NumPy's roll", "[np.roll(x, 1, 1), np.roll(x, (-1, 6), (1, 2))]"),
    Case("NumPy's roll of a dynamic axis", "np.roll(x, 2, 1)", "x=batch,seq,2", 11),
    Case("NumPy's broadcast_to", "[np.broadcast_to(x, (2, -2, 3, 4)), np.broadcast_to(y, (2, 4))]", "x=batch,1,4 y=4"),
    functions("joins", "concatenate stack vstack column_stack", "[x, x * 2]", "x=batch,3"),
    Case("NumPy's uneven split", "np.array_split(x, 3, 1)", "x=batch,7"),
    Case("NumPy's uneven split of a dynamic axis", "np.array_split(np.concatenate([x] * 4, 1), 3, 1)", "x=2,seq", 13),
    Case("NumPy's splits", "[*np.split(x, 2, 2), *np.split(x, [1], 1), *np.hsplit(x, 3)]"),
    Case("NumPy's indexing", "[x[:, 1], x[:, 1:, ::2], np.take(x, small, 2)]", "x=batch,3,4 small=5:int32"),
    Case(
        "NumPy's pad",
        "[np.pad(x, ((0, 0), (1, 2), (2, 0)), mode) for mode in ('edge', 'reflect', 'symmetric')]"
        " + [np.pad(x, ((0, 0), (1, 2), (2, 0)), constant_values=3)]",
    ),
    Case("NumPy's tril", "[np.tril(x), np.tril(x, -1), np.tril(y, 1)]", "x=batch,3,4 y=4"),
    Case("a causal mask", "np.tril(np.ones_like(x))", "x=batch,seq,seq", 11),
    Case("NumPy's diff", "[np.diff(x, axis=1), np.diff(x, 2)]", "x=batch,seq,4"),
    Case(
        "NumPy's products",
        "[np.matmul(x, y), np.dot(x, y), np.dot(x, v), np.dot(v, v), np.dot(np.transpose(y), np.swapaxes(x, 1, 2)),"
        " np.dot(x, v.sum()), np.tensordot(x, y, 1), np.tensordot(x, x, ((1, 2), (1, 2))), np.outer(v, v)]",
        "x=batch,seq,4 y=4,2 v=4",
    ),
    Case(
        "NumPy's einsum",
        "[np.einsum('bid,bjd->bij', x, x), np.einsum('...d,dk', x, y), np.einsum('dk->k', y)]",
        "x=batch,seq,4 y=4,2",
        12,
    ),
    Case(
        "NumPy's new tensors",
        "[x + np.zeros((3, 4)), x + np.ones(()), np.full_like(x, 2.5), np.zeros_like(x, dtype='int32'),"
        " x + np.arange(2, 10, 2), x + np.eye(3, 4, 1), np.dot(x, np.identity(4)), x + np.linspace(0, 1, 4),"
        " x + np.full((4,), 3.0), x + op('_eye', N=3, M=4).as_np_ndarray()]",
    ),
    Case(
        "Gluon's layers in NumPy mode",
        "mx.gluon.nn.Dense(2, 'tanh', flatten=False, in_units=4)(mx.gluon.nn.LayerNorm(in_channels=4)(x))",
    ),
    Case(
        "Gluon's LSTM in NumPy mode",
        "mx.gluon.rnn.LSTM(2, layout='NTC', input_size=4)(x, [h, c])",
        "x=batch,seq,4 h=1,batch,2 c=1,batch,2",
    ),
    Case(
        "the names of MXNet 2",
        "[op('_np_' + f, x, saved_as='_npi_' + f, **settings) for f, settings in (('all', {}), ('any', {}),"
        " ('copy', {}), ('cumsum', {}), ('max', {}), ('min', {}), ('moveaxis', dict(source=(0,), destination=(1,))),"
        " ('prod', {}), ('roll', dict(shift=1)), ('squeeze', {}), ('sum', {}), ('transpose', dict(axes=(1, 0))))]"
        " + [op('_np_dot', x, x, saved_as='_npi_dot')]",
        "x=2,2",
        11,
    ),
]
