"""Random operators. MXNet's numbers cannot be drawn again, so each case gives the share of draws below some values."""

from tests.mxnet.real import Case

DRAWS = 40000
PAIR = "x=batch,2 positive=batch,2"


def drawn(name, expression, inputs=PAIR, **more):
    """The draws lie along the last axis."""
    return Case(name, f"shares_below({expression})", inputs, tolerance=0.02, **more)


def plain(kind, settings):
    return drawn(
        f"{kind} with fixed parameters",
        f"mx.sym.broadcast_add(x.expand_dims(2), op('_random_{kind}', {settings}, shape={DRAWS}))"
        f" + op('_random_{kind}_like', x.expand_dims(2).broadcast_to((0, 0, {DRAWS})), {settings})",
        "x=batch,2",
    )


CASES = [
    drawn("normal", f"mx.sym.sample_normal(x, positive, shape={DRAWS})"),
    drawn("uniform", f"mx.sym.sample_uniform(x, x + positive, shape={DRAWS})"),
    drawn("exponential", f"mx.sym.sample_exponential(positive, shape={DRAWS})", "positive=batch,2"),
    drawn("gamma", f"mx.sym.sample_gamma(positive1, positive2, shape={DRAWS})", "positive1=batch,4 positive2=batch,4"),
    drawn(
        "gamma with a large alpha",
        f"mx.sym.sample_gamma(positive * 40, positive * 0 + 0.025, shape={DRAWS})",
        "positive=batch,2",
    ),
    drawn(
        "multinomial",
        f"mx.sym.sample_multinomial(x.softmax(), shape={DRAWS}, dtype='float32') - 1.2",
        "x=batch,2,4",
        least_opset=11,
    ),
    drawn(
        "multinomial's log-probability",
        f"mx.sym.sample_multinomial(x.softmax(), shape={DRAWS}, get_prob=True)[1] + 1",
        "x=batch,4",
        least_opset=11,
    ),
    plain("normal", "loc=0.5, scale=0.7"),
    plain("uniform", "low=-1, high=0.5"),
    plain("exponential", "lam=2"),
    plain("gamma", "alpha=0.6, beta=0.8"),
    drawn(
        "noise that takes its shape from its use",
        f"x.expand_dims(2).broadcast_to((0, 0, {DRAWS})) + mx.sym.random.normal(shape=(0, 2, {DRAWS}))",
        "x=batch,2",
    ),
    drawn(
        "many draws for each row, as in GluonTS",
        f"mx.sym.sample_normal(*(y.repeat({DRAWS}, 0) for y in (x, positive)))"
        f".reshape((-1, {DRAWS}, 2)).swapaxes(1, 2)",
    ),
    drawn(
        "NumPy's random numbers",
        f"np.random.normal(np.expand_dims(x, 2) + np.zeros({DRAWS}), np.expand_dims(positive, 2))"
        f" + np.random.uniform(-1, 0.5, size={DRAWS})",
        numpy=True,
    ),
]
