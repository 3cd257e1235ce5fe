"""Models for Chainer 1 and Python 2. `record.py` runs them in those, and stores the results in `chainer1.json.xz`."""

import hashlib
import textwrap
from dataclasses import dataclass, field

from tests.chainer.models import HERE

RECORDINGS = HERE / "chainer1.json.xz"
IMPORTS = "import chainer\nimport chainer.functions as F\nimport chainer.links as L\nimport numpy as np\n"


@dataclass
class OldModel:
    name: str
    inputs: str
    links: str
    call: str
    """The arguments of `__call__`, a colon, and its body."""
    options: dict = field(default_factory=dict)
    """For the export."""
    mode: dict = field(default_factory=dict)
    """What the real Chainer's model is given, as an argument or else as an attribute."""
    warnings: tuple = ()
    top: str = ""
    others: dict = field(default_factory=dict)
    """More files, by their path."""

    def files(self):
        arguments, _, body = self.call.partition(":")
        net = (
            f"{IMPORTS}{textwrap.dedent(self.top)}\nclass Net(chainer.Chain):\n    def __init__(self):\n"
            f"        super(Net, self).__init__({self.links})\n"
            f"{'        self.train = True' if 'self.train' in body else ''}\n"
            f"    def __call__(self, {arguments}):\n{textwrap.indent(textwrap.dedent(body).strip(), ' ' * 8)}\n"
        )
        return {"net.py": net, **self.others}

    def digest(self):
        return hashlib.sha256(repr([self.files(), self.inputs, self.options, self.mode]).encode()).hexdigest()


IMAGE = "x=batch,2,6,6"
NORMALISED = "a=L.Convolution2D(2, 3, 3), n=L.BatchNormalization(3), m=L.BatchNormalization(3)"
STYLE = "x, test=False: return self.m(F.relu(self.n(self.a(x), test=test)), test)"
STATISTICS = {"batch_statistics": True}
MODELS = [
    OldModel("stored averages", IMAGE, NORMALISED, STYLE, mode={"test": True}),
    OldModel("batch statistics", IMAGE, NORMALISED, STYLE, STATISTICS),
    OldModel(
        "batch statistics by default", IMAGE, NORMALISED, "x: return self.m(F.elu(self.n(self.a(x))))", STATISTICS
    ),
    OldModel(
        "one frozen normalisation",
        IMAGE,
        NORMALISED,
        "x, test: return self.m(F.tanh(self.n(self.a(x), test=True)), test=test)",
        {"call": {"test": False}},
        {"test": False},
    ),
    OldModel(
        "the mode as an attribute",
        IMAGE,
        "a=F.Convolution2D(2, 3, 3, wscale=2), n=F.BatchNormalization(3), b=F.Linear(12, 3)",
        """x:
        x = chainer.Variable(x.data, 'auto')
        h = F.relu(self.n(self.a(x), not self.train), use_cudnn=False)
        h = self.b(F.dropout(F.max_pooling_2d(h, 2), 0.5, self.train))
        return h if self.train else F.softmax(h, False)
        """,
        mode={"train": False},
        warnings=("test_mode",),
    ),
    OldModel(
        "positional arguments",
        IMAGE,
        "a=L.Convolution2D(2, 3, 3, 1, 1, 1.5), b=L.Deconvolution2D(3, 2, 2, 2, 0, 1, 0, True, (12, 12)),"
        " c=L.DilatedConvolution2D(2, 2, 3, 1, 0, 2, 0.5, 0.1), d=L.Linear(18, 4, 2, 0, True),"
        " e=L.Maxout(4, 3, 2, 0.5), f=L.MLPConvolution2D(2, (2, 2), 1, 1, 0, 2, F.tanh)",
        """x:
        use_cudnn = True
        h = self.f(self.c(self.b(F.sigmoid(self.a(x), use_cudnn))))
        h = F.convolution_2d(h, self.c.W, None, 2, 0, use_cudnn)
        h = F.average_pooling_2d(F.max_pooling_2d(h, 1, 1, 0, False, use_cudnn), 3, 1, 1, use_cudnn)
        return F.log_softmax(self.e(self.d(h)), use_cudnn)
        """,
    ),
    OldModel(
        "recurrent links",
        "x=batch,3,4",
        "gru=L.GRU(5, 4), same=L.GRU(5), rnn=L.NStepLSTM(1, 4, 5, 0.5, False)",
        """x:
        zeros = chainer.Variable(np.zeros((1, x.shape[0], 5), 'f'), volatile='auto')
        h = self.rnn(zeros, zeros, F.separate(x), False)[0][0]
        return self.same(h, self.gru(h, x[:, 0]))
        """,
    ),
    OldModel(
        "Python 2 syntax",
        "x=batch,2,7,7",
        "a=L.Convolution2D(2, 3, SIZE, pad=SIZE / 2)",
        """x:
        print 'running on', x.shape
        try: scale = {'a': 1}.values()[0] / 2 + 7 * 3 / 2 / 4 % 5 + round(2.5) / 2
        except KeyError, error: raise ValueError, `error`
        side = x.shape[2]
        side /= 2
        steps = map(lambda (i, j): i - j / 3, zip(range(3), xrange(-2, 1)))
        h = self.a(x)[:, :, :side] * scale / reduce(lambda i, j: i + j, steps)
        return h + float((np.arange(5) / 2).sum()) + 010
        """,
        top="SIZE = 3L",
        warnings=("python2",),
    ),
    OldModel(
        "Python 2 in a package that the file imports",
        "x=batch,4",
        "a=L.Linear(4, 3)",
        "x: return self.a(x) * (3 / 2) + parts.OFFSET + parts.exact.HALF",
        top="import parts",
        others={
            "parts/__init__.py": "import exact\nfrom sizes import OFFSET\n",
            "parts/sizes.py": "if True:\n\tprint 'sizes'\n        OFFSET = 5 / 2\n",
            "parts/exact.py": "from __future__ import division\nHALF = 1 / 2\n",
        },
        warnings=("python2",),
    ),
    OldModel(
        "Python 2 with no sign of it",
        IMAGE,
        "a=L.Convolution2D(2, 7 / 2, 3)",
        "x: return self.a(x) * (5 / 2)",
        warnings=("python2",),
    ),
]
