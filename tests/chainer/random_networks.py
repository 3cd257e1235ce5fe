"""Random small networks: `python -m tests.chainer.random_networks --count 300`."""

import random

from onnxport._process.workers import WorkerError
from tests.chainer.models import Case, warm_chainer
from tests.support.fixtures import survey_main

ACTIVATIONS = ("relu", "tanh", "sigmoid", "elu", "selu", "leaky_relu", "softplus", "hard_sigmoid", "crelu", "absolute")


class Network:
    """Each method gives the code of one layer on `x`, an image with `channels` channels."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.channels = self.rng.randint(1, 4)
        self.links = {}

    def link(self, code):
        self.links[f"l{len(self.links)}"] = code
        return f"self.l{len(self.links) - 1}"

    def pair(self, low, high):
        return self.rng.choice(
            [self.rng.randint(low, high), (self.rng.randint(low, high), self.rng.randint(low, high))]
        )

    def window(self):
        return f"{self.pair(1, 4)}, {self.pair(1, 3)}, {self.pair(0, self.rng.choice([0, 1, 2]))}"

    def flag(self):
        return self.rng.random() < 0.5

    def convolution(self):
        groups = self.rng.choice([n for n in (1, 1, 2, 3) if self.channels % n == 0])
        before, self.channels = self.channels, groups * self.rng.randint(1, 3)
        kind = self.rng.choice(["Convolution2D", "Deconvolution2D", "ConvolutionND"])
        extra = f", cover_all={self.flag()}" if kind == "ConvolutionND" else ""
        sizes = f"{'2, ' if extra else ''}{before}, {self.channels}, {self.window()}"
        return self.link(f"L.{kind}({sizes}, {self.flag()}, dilate={self.pair(1, 2)}, groups={groups}{extra})") + "(x)"

    def pooling(self):
        return self.rng.choice(
            [
                f"F.max_pooling_2d(x, {self.window()}, {self.flag()})",
                f"F.average_pooling_2d(x, {self.window()})",
                f"F.average_pooling_nd(x, 3, {self.pair(1, 3)}, {self.pair(0, 2)}, None)",
                f"F.unpooling_2d(x, {self.window()}, cover_all={self.flag()})",
                f"F.unpooling_nd(x, {self.window()}, cover_all={self.flag()})",
            ]
        )

    def activation(self):
        name = self.rng.choice(ACTIVATIONS)
        self.channels *= 2 if name == "crelu" else 1
        return f"F.{name}(x)"

    def normalisation(self):
        if self.rng.random() < 0.15:  # with the batch's own statistics
            link = self.link(f"L.BatchNormalization({self.channels})")
            return f"F.batch_normalization(x, {link}.gamma, {link}.beta, eps=0.1)"
        if self.flag():
            return (
                self.link(self.rng.choice(["L.BatchNormalization({})", "L.PReLU(({},))"]).format(self.channels)) + "(x)"
            )
        return self.rng.choice(
            [
                f"F.local_response_normalization(x, {self.rng.randint(1, 6)}, 1.5, 0.2)",
                f"F.normalize(x, 0.1, {self.rng.randint(1, 3)})",
                f"F.softmax(x, {self.rng.randint(-3, 3)})",
            ]
        )

    def geometry(self):
        mode = self.rng.choice(["constant", "edge", "reflect", "symmetric", "wrap"])
        size = self.rng.choice(["(x.shape[2] * 2, x.shape[3] * 3)", (self.rng.randint(1, 12), self.rng.randint(1, 12))])
        how = self.rng.choice(["mode='nearest'", f"align_corners={self.flag()}"])
        ends = [self.rng.choice(["", "", 1, -1, 3, -4]) for _ in range(2)]
        return self.rng.choice(
            [
                f"F.pad(x, ((0, 0), (0, 0), ({self.rng.randint(0, 3)}, 1), (0, {self.rng.randint(0, 3)})), '{mode}')",
                f"F.resize_images(x, {size}, {how})",
                f"x[:, :, {ends[0]}:{ends[1]}:{self.rng.choice([1, 2, -1, -2])}]",
                "F.swapaxes(x, 2, 3)",
                "F.repeat(x, 2, 3)",
                "F.reshape(x, (len(x), x.shape[1], x.shape[3], -1))",
            ]
        )

    def branch(self):
        other = self.link(f"L.Convolution2D({self.channels}, {self.channels}, 3, 1, 1)")
        gate = "F.broadcast_to(F.sigmoid(F.mean(x, (2, 3), keepdims=True)), x.shape)"
        code = self.rng.choice([f"x + {other}({other}(x))", f"x * {gate}", f"F.concat([x, {other}(x)])"])
        self.channels *= 2 if "concat" in code else 1
        return code

    def expression(self, depth):
        """NumPy on the array `a`, with the same shape."""
        rng = self.rng
        if depth == 0:
            return rng.choice(["a", "a", "a[:, :, ::-1]", "np.flip(a, 3)"])
        one, other = self.expression(depth - 1), self.expression(rng.randrange(depth))
        axis = rng.choice([1, 2, -1, (2, 3), (1, 2, 3)])
        number = rng.choice([2, 0.5, -1.5, "a.shape[2]", "np.float32(3)"])
        return rng.choice(
            [
                f"({one} {rng.choice('+-*')} {other})",
                f"({one} {rng.choice('+-*/')} {number})",
                f"({number} - {one})",
                f"np.{rng.choice(['tanh', 'abs', 'negative', 'sin', 'nan_to_num'])}({one})",
                f"np.{rng.choice(['sqrt', 'log', 'log1p', 'reciprocal'])}(np.square({one}) + 1)",
                f"np.{rng.choice(['maximum', 'minimum'])}({one}, {rng.choice([other, 0])})",
                f"np.where(a > 0, {one} * a, {rng.choice([0, 'a'])})",
                f"np.where(np.isnan(a), 0, {one}).clip(-1, 2)",
                f"(a - {one}.{rng.choice(['mean', 'max', 'min', 'std', 'var'])}(axis={axis}, keepdims=True) / 2)",
                f"(a + {one}.sum(axis={axis}, keepdims=True) / 64)",
                f"({one} / (np.isfinite(a).sum(axis={axis}, keepdims=True) + 1))",
                f"np.concatenate([{one}[:, :, 1:], {other}[:, :, :1]], 2)",
            ]
        )

    def statements(self):
        """They leave the result in `a`, a float32 array of its own."""
        rng = self.rng
        index = rng.choice(["...", ":, 0", ":, :, 1:", "..., :-1", ":, ::2", ":, -1, 0", "a < 0"])
        # A mask is safe from rounding only where the change is continuous at its edge.
        changes = ["*= 0.25", "= 0"] + ([] if "<" in index else ["+= 1", "/= 4", f"= np.tanh(a)[{index}]"])
        writes = [f"a[{index}] {rng.choice(changes)}", f"a -= {self.expression(1)} / 2", "v = a[:, 0]; v *= 2"]
        return "; ".join(
            [f"a = {self.expression(rng.randint(1, 2))}.astype('f')", *rng.sample(writes, rng.randint(0, 2))]
        )

    def numpy(self):
        """The lines of a layer in NumPy, in the model's code or in a function of its own."""
        if self.flag():
            return f"a = x.array; {self.statements()}; x = chainer.Variable(a)"
        base, call = self.rng.choice([("Function", "(x)"), ("FunctionNode", ".apply([x])[0]")])
        body = f"a, = inputs; {self.statements()}; return a,"
        return f"class Own(chainer.{base}):\n    def forward(self, inputs): {body}\nx = Own(){call}"

    def head(self, fixed):
        rnn = self.rng.choice(["NStepGRU", "NStepBiGRU", "NStepRNNTanh", "NStepBiLSTM"])
        choice = self.rng.randrange(4)
        if choice == 0:
            start = "None, " * (2 if "LSTM" in rnn else 1)
            link = self.link(f"L.{rnn}({self.rng.randint(1, 2)}, {self.channels}, 3, 0)")
            return f"F.stack({link}({start}F.separate(F.swapaxes(F.mean(x, 2), 1, 2)))[-1])"
        return self.link("L.Linear(3)") + ("(x)" if fixed else "(F.max(x, (2, 3)))") if choice == 1 else "x"

    def case(self, seed):
        rng, fixed = self.rng, self.rng.random() < 0.6
        sizes = tuple({"batch": batch, "h": rng.randint(7, 16), "w": rng.randint(7, 16)} for batch in (2, 3))
        inputs = f"x=batch,{self.channels}," + ("{h},{w}".format(**sizes[0]) if fixed else "h,w")
        kinds = [self.convolution, self.pooling, self.activation, self.normalisation, self.geometry, self.branch]
        layers = [
            self.numpy() if rng.random() < 0.25 else f"x = {rng.choices(kinds, [3, 3, 2, 2, 3, 1])[0]()}"
            for _ in range(rng.randint(2, 5))
        ]
        # Empty results and -inf cannot be compared.
        layers.append("assert x.size")
        return Case(f"seed {seed}", inputs, [self.head(fixed)], self.links, "\n".join(layers), sizes=sizes, seed=seed)


def make_fixtures(seeds):
    """A network that Chainer itself rejects is drawn again."""
    for seed in seeds:
        for attempt in range(50):
            try:
                yield Network(f"{seed}/{attempt}").case(seed).fixture()
                break
            except WorkerError:
                continue


if __name__ == "__main__":
    with warm_chainer():
        survey_main(make_fixtures)
