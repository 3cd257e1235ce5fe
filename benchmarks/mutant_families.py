"""Families of small models for `mutants.py`. Each has a source, right rewrites, and a converter's mistakes.

A family is ONNX text. A variant replaces one piece of that text, and the `real` inputs show whether it is right.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx

FAMILIES = {}
DENSE = "m = MatMul(x, W)"
REVERSED = "xr = Gather<axis=-1>(x, back)  Wr = Gather<axis=0>(W, back)  m = MatMul(xr, Wr)"
"""The same sums in another order, so that only rounding differs."""
REORDERED = {"another order of summation": (DENSE, REVERSED)}
NO_BIAS = {"no bias": ("Add(m, B)", "Identity(m)")}


@dataclass
class Family:
    text: str
    weights: dict
    real: dict
    right: dict
    wrong: dict = field(default_factory=dict)

    def save(self, path, variant=None):
        old, new = (self.right | self.wrong)[variant] if variant else ("", "")
        assert old in self.text, variant
        text = self.text.replace(old, new) if old else self.text
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> g {text}')
        read = {name for node in model.graph.node for name in node.input}
        for name in sorted(read & self.weights.keys()):
            array = np.asarray(self.weights[name])
            array = array.astype(np.float32) if array.dtype == np.float64 else array
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        onnx.save(model, path)
        return path


def family(build):
    FAMILIES[build.__name__] = lambda seed: build(np.random.default_rng([seed, *build.__name__.encode()]))
    return build


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def dense(rng, width, gain=1.0, size=12):
    weights = normal(rng, size, width) * gain / size**0.5
    return {"W": weights.astype(np.float32), "B": normal(rng, width) * gain / 3, "back": np.arange(size)[::-1]}


def rows(output, body, size=12):
    return f"(float[batch, {size}] x) => ({output}) {{ {DENSE}  h = Add(m, B)  {body} }}"


@family
def best_five(rng):
    text = rows("int64[batch, 5] y", "r = Identity(h)  v, y = TopK(r, k)")
    wrong = {"the worst five": ("TopK(", "TopK<largest=0>("), "ranked after a clamp": ("Identity(h)", "Min(h, one)")}
    return Family(text, dense(rng, 30) | {"k": [5], "one": 1.0}, {"x": normal(rng, 64, 12)}, REORDERED, wrong | NO_BIAS)


@family
def order_of_counts(rng):
    """Made-up whole numbers tie, and a sort may put equal values in any order."""
    text = "(float[batch, 12] x) => (int64[batch, 4] y) { v, y = TopK(x, k) }"
    from_the_end = "r = Gather<axis=1>(x, back)  v, i = TopK(r, k)  y = Sub(last, i)"
    return Family(
        text,
        {"k": [4], "back": np.arange(12)[::-1], "last": 11},
        {"x": normal(rng, 64, 12)},
        {"ties broken from the end": ("v, y = TopK(x, k)", from_the_end)},
        {"by magnitude": ("v, y = TopK(x, k)", "a = Abs(x)  v, y = TopK(a, k)")},
    )


@family
def segmentation(rng):
    text = """(float[batch, 3, 24, 24] x) => (int64[batch, 24, 24] y) {
        s = Div(x, top)  m = Conv<pads=[1, 1, 1, 1]>(s, K)  h = Add(m, B)  y = ArgMax<axis=1, keepdims=0>(h) }"""
    weights = {"K": normal(rng, 5, 3, 3, 3), "B": normal(rng, 5, 1, 1) / 3, "top": 255.0, "inverse": 1 / 255}
    wrong = NO_BIAS | {"padded on one side": ("[1, 1, 1, 1]", "[2, 1, 0, 1]")}
    real = {"x": np.float32(rng.integers(0, 256, (4, 3, 24, 24)))}
    return Family(text, weights, real, {"a reciprocal": ("Div(x, top)", "Mul(x, inverse)")}, wrong)


@family
def halved_pixels(rng):
    text = "(float[batch, 3, 16, 16] x) => (float[batch, 3, 16, 16] y) { h = Mul(x, half)  y = Round(h) }"
    wrong = {"halves rounded up": ("y = Round(h)", "u = Add(h, half)  y = Floor(u)")}
    real = {"x": np.float32(rng.integers(0, 256, (2, 3, 16, 16)))}
    return Family(text, {"half": 0.5, "two": 2.0}, real, {"a division": ("Mul(x, half)", "Div(x, two)")}, wrong)


@family
def capped_amounts(rng):
    text = rows("float[batch, 4] y", "y = Identity(h)").replace(DENSE, "c = Min(x, cap)  m = MatMul(c, W)")
    right = {"a clip": ("Min(x, cap)", "Clip(x, lowest, cap)")}
    wrong = {"no cap": ("Min(x, cap)", "Identity(x)"), "a higher cap": ("Min(x, cap)", "Min(x, other)")}
    weights = dense(rng, 4) | {"cap": 500.0, "other": 512.0, "lowest": -3e38}
    return Family(text, weights, {"x": 300 * np.abs(normal(rng, 64, 12))}, right, wrong)


@family
def over_the_limit(rng):
    text = "(float[batch, 6] x) => (float[batch, 1] y) { o = Greater(x, limit)  f = Cast<to=1>(o)  y = MatMul(f, W) }"
    real = {"x": np.float32(rng.integers(30, 50, (64, 6)))}
    right, wrong = (
        {"turned round": ("Greater(x, limit)", "Less(limit, x)")},
        {"or equal": ("Greater", "GreaterOrEqual")},
    )
    return Family(text, dense(rng, 1, size=6) | {"limit": 40.0}, real, right, wrong)


@family
def from_the_end(rng):
    text = "(int64[batch, 3] x) => (float[batch, 3, 4] y) { y = Gather(W, x) }"
    right = {"a remainder": ("y = Gather(W, x)", "i = Mod(x, count)  y = Gather(W, i)")}
    wrong = {"clamped to 0": ("y = Gather(W, x)", "i = Max(x, zero)  y = Gather(W, i)")}
    return Family(text, dense(rng, 4) | {"count": 12, "zero": 0}, {"x": rng.integers(-12, 12, (16, 3))}, right, wrong)


@family
def quiet_signal(rng):
    text = "(float[batch, 32] x) => (float[batch, 32] y) { y = LayerNormalization<epsilon=1e-6>(x, ones) }"
    spelt_out = """m = ReduceMean(x, last)  c = Sub(x, m)  q = Mul(c, c)  v = ReduceMean(q, last)  e = Add(v, epsilon)
        s = Sqrt(e)  y = Div(c, s)"""
    right = {"spelt out": ("y = LayerNormalization<epsilon=1e-6>(x, ones)", spelt_out)}
    weights = {"ones": np.ones(32), "last": [-1], "epsilon": 1e-6}
    return Family(text, weights, {"x": normal(rng, 16, 32) / 300}, right, {"another epsilon": ("1e-6", "1e-5")})


@family
def air_pressure(rng):
    """The forecasts vary by a ten-thousandth of their size."""
    text = rows("float[batch, 3] y", "y = Add(h, usual)")
    return Family(text, dense(rng, 3, 12) | {"usual": 101325.0}, {"x": normal(rng, 64, 12)}, REORDERED, NO_BIAS)


@family
def sensors(rng):
    """Each feature has its own range, and made-up inputs saturate the result."""
    centres, spreads = np.float32(rng.uniform(200, 9000, 12)), np.float32(rng.uniform(5, 20, 12))
    text = f"""(float[batch, 12] raw) => (bool[batch, 1] y) {{
        c = Sub(raw, centres)  x = Div(c, spreads)  {DENSE}  h = Add(m, B)  y = Greater(h, zero) }}"""
    weights = dense(rng, 1) | {"centres": centres, "spreads": spreads, "zero": 0.0, "B": [0.4]}
    return Family(text, weights, {"raw": centres + spreads * normal(rng, 64, 12)}, REORDERED, NO_BIAS)


@family
def angle_and_weight(rng):
    """One input must lie between -1 and 1."""
    text = """(float[batch, 8] cosine, float[batch, 8] x) => (float[batch, 8] y) {
        a = Acos(cosine)  r = Relu(x)  y = Mul(a, r) }"""
    wrong = {
        "clamped at 6": ("Relu(x)", "Clip(x, zero, six)"),
        "no sign": ("a = Acos(cosine)", "p = Abs(cosine)  a = Acos(p)"),
    }
    real = {"cosine": np.tanh(normal(rng, 32, 8)), "x": 5 * normal(rng, 32, 8)}
    return Family(text, {"zero": 0.0, "six": 6.0}, real, {"a maximum": ("Relu(x)", "Max(x, zero)")}, wrong)


@family
def half_beside_full(rng):
    text = rows("float16[batch, 6] short, float[batch, 6] y", "short = Cast<to=10>(h)  y = Mul(h, one)")
    wrong = {"0.4% larger": ("Mul(h, one)", "Mul(h, more)")}
    return Family(text, dense(rng, 6) | {"one": 1.0, "more": 1.004}, {"x": normal(rng, 64, 12)}, REORDERED, wrong)


@family
def masked_scores(rng):
    text = rows("float[batch, 8] y", "s = Mul(h, one)  y = Add(s, mask)")
    weights = dense(rng, 8) | {"one": 1.0, "more": 1.01, "mask": [0.0] * 6 + [-1e9] * 2}
    return Family(text, weights, {"x": normal(rng, 64, 12)}, REORDERED, {"1% larger": ("h, one", "h, more")} | NO_BIAS)


@family
def quantised_layers(rng):
    """The least float error moves a value by a step, and the next layer spreads that."""
    body = "q = QuantizeLinear(h, step, zero)  d = DequantizeLinear(q, step, zero)  y = MatMul(d, V)"
    weights = dense(rng, 300) | {"step": 0.05, "zero": np.int8(0), "V": normal(rng, 300, 6)}
    wrong = {"not quantised": ("MatMul(d, V)", "MatMul(h, V)")}
    return Family(rows("float[batch, 6] y", body), weights, {"x": normal(rng, 8, 12)}, REORDERED, wrong)


@family
def experts(rng):
    body = "e = ArgMax<axis=1, keepdims=0>(h)  gains = Gather(V, e)  y = Mul(x, gains)"
    weights = dense(rng, 4) | {"V": normal(rng, 4, 12)}
    wrong = NO_BIAS | {"the worst expert": ("ArgMax", "ArgMin")}
    return Family(rows("float[batch, 12] y", body), weights, {"x": normal(rng, 64, 12)}, REORDERED, wrong)


@family
def faces(rng):
    """Rows of boxes and landmarks, beside a map that is no detection."""
    text = """(float[1, 12] x) => (float[n, 4] boxes, float[n, 3, 2] marks, float[1, 6, 2] map) {
        m = MatMul(x, W)  table = Reshape(m, shape)  corner, score, points = Split<axis=1>(table, widths)
        far = Add(corner, side)  all = Concat<axis=1>(corner, far)  batched = Unsqueeze(all, first)
        scores = Reshape(score, line)  found = NonMaxSuppression(batched, scores, most, overlap)
        kept = Gather<axis=1>(found, two)  boxes = Gather(all, kept)  flat = Gather(points, kept)
        marks = Reshape(flat, pairs)  map = Reshape(x, grid) }"""
    weights = dense(rng, 30 * 9) | {"shape": [30, 9], "widths": [2, 1, 6], "side": 0.5, "first": [0], "two": 2}
    weights |= {"line": [1, 1, 30], "most": [6], "overlap": [0.3], "pairs": [-1, 3, 2], "grid": [1, 6, 2]}
    weights |= {"shuffled": [2, 0, 1, 5, 3, 4], "mirrored": [1, 0, 2], "end": [-1], "start": [-99]}
    right = {
        "another order": (
            "kept = Gather<axis=1>(found, two)",
            "k = Gather<axis=1>(found, two)  kept = Slice(k, end, start, first, end)",
        )
    }
    wrong = {
        "landmarks mirrored": (
            "marks = Reshape(flat, pairs)",
            "p = Reshape(flat, pairs)  marks = Gather<axis=1>(p, mirrored)",
        ),
        "landmarks of other faces": (
            "flat = Gather(points, kept)",
            "o = Slice(kept, end, start, first, end)  flat = Gather(points, o)",
        ),
        "the map shuffled": ("map = Reshape(x, grid)", "g = Reshape(x, grid)  map = Gather<axis=1>(g, shuffled)"),
    }
    return Family(text, weights, {"x": normal(rng, 1, 12)}, right | REORDERED, wrong)


@family
def long_recording(rng):
    text = "(float[batch, steps, 2] x) => (float[batch, 1, 2] y) { y = ReduceMax(x, along) }"
    window = "s = Slice(x, start, {}, along)  y = ReduceMax(s, along)"
    right, wrong = ({name: ("y = ReduceMax(x, along)", window.format(name))} for name in ("endless", "window"))
    weights = {"along": [1], "start": [0], "window": [128], "endless": [2**62]}
    return Family(text, weights, {"x": normal(rng, 8, 400, 2)}, right, wrong)


@family
def sharp_attention(rng):
    """Large scores make float32 itself noisy."""
    text = f"""(float[batch, 10, 12] x) => (float[batch, 10, 12] y) {{
        {DENSE}  t = Transpose<perm=[0, 2, 1]>(x)  s = MatMul(m, t)  p = Softmax(s)  y = MatMul(p, x) }}"""
    wrong = {"over the other axis": ("Softmax", "Softmax<axis=1>")}
    return Family(text, dense(rng, 12, 3), {"x": normal(rng, 8, 10, 12)}, REORDERED, wrong)


@family
def padded_words(rng):
    """The token that ends a text is one of 5,000."""
    text = """(int64[batch, steps] ids) => (float[batch, steps, 4] y) {
        rows = Gather(W, ids)  ends = Equal(ids, end)  wide = Unsqueeze(ends, last)  y = Where(wide, zero, rows) }"""
    weights = {"W": normal(rng, 5000, 4), "end": 102, "other": 101, "last": [-1], "zero": 0.0}
    wrong = {"another token": ("ids, end", "ids, other"), "no mask": ("Where(wide, zero, rows)", "Identity(rows)")}
    real = {"ids": np.hstack([rng.integers(200, 5000, (8, 6)), np.full((8, 1), 102)])}
    return Family(text, weights, real, {"turned round": ("Equal(ids, end)", "Equal(end, ids)")}, wrong)


@family
def missing_values(rng):
    text = rows("float[batch, 4] y", "y = Identity(h)")
    text = text.replace(DENSE, "gone = IsNaN(x)  filled = Where(gone, usual, x)  m = MatMul(filled, W)")
    right = {"turned round": ("filled = Where(gone, usual, x)", "there = Not(gone)  filled = Where(there, x, usual)")}
    real = {"x": np.where(rng.random((64, 12)) < 0.1, np.nan, normal(rng, 64, 12))}
    weights = dense(rng, 4) | {"usual": 0.7, "zero": 0.0}
    return Family(text, weights, real, right, {"filled with zeros": ("gone, usual", "gone, zero")})


@family
def likeliest_tag(rng):
    """On large made-up values the sigmoids all reach 1, and the first of them wins."""
    text = rows("int64[batch] y", "p = Sigmoid(h)  y = ArgMax<axis=1, keepdims=0>(p)")
    return Family(text, dense(rng, 8), {"x": normal(rng, 64, 12)}, REORDERED, NO_BIAS)
