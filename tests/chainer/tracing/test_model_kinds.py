"""Small models of many kinds. Chainer's own exporter converts fewer than half of them correctly."""

import pytest

from tests.chainer.models import model_code

pytestmark = pytest.mark.live("chainer")

IMAGE, VECTOR, SEQUENCE, WORDS = "x=batch,4,8,8", "x=batch,6", "x=batch,5,4", "x=batch,5:int32"
KINDS = {
    "deconvolution": (IMAGE, "self.a(x)", "L.Deconvolution2D(4, 2, 4, 2, 1)"),
    "deconvolution with outsize": (IMAGE, "self.a(x)", "L.Deconvolution2D(4, 2, 3, 2, 1, outsize=(16, 16))"),
    "dilated deconvolution": (IMAGE, "self.a(x)", "L.Deconvolution2D(4, 2, 3, dilate=2)"),
    "convolution with cover_all": (
        IMAGE,
        "F.convolution_2d(x, self.a.W, None, 2, 0, True)",
        "L.Convolution2D(4, 2, 3)",
    ),
    "unpooling": (IMAGE, "F.unpooling_2d(x, 2)", None),
    "unpooling without cover_all": (IMAGE, "F.unpooling_2d(x, 2, cover_all=False)", None),
    "max pooling": (IMAGE, "F.max_pooling_2d(x, 3, 2)", None),
    "padded max pooling": (IMAGE, "F.max_pooling_2d(x, 3, 2, 1)", None),
    "padded average pooling": (IMAGE, "F.average_pooling_2d(x, 3, 2, 1)", None),
    "odd LRN": (IMAGE, "F.local_response_normalization(x, 5, alpha=0.1)", None),
    "even LRN": (IMAGE, "F.local_response_normalization(x, 4, alpha=0.1)", None),
    "4-D softmax": (IMAGE, "F.softmax(x)", None),
    "softplus": (VECTOR, "F.softplus(x, 2)", None),
    "enlarging": (IMAGE, "F.resize_images(x, (16, 16))", None),
    "shrinking": (IMAGE, "F.resize_images(x, (5, 7))", None),
    "CNN": (IMAGE, "self.a(x)", "chainer.Sequential(L.Convolution2D(4, 2, 3), F.relu, L.Linear(3))"),
    "reshape": (IMAGE, "self.a(F.reshape(x, (len(x), -1)))", "L.Linear(3)"),
    "embedding": (WORDS, "self.a(x)", "L.EmbedID(9, 3)"),
    "embedding with ignore_label": (WORDS, "self.a(x)", "L.EmbedID(9, 3, ignore_label=1)"),
    "layer normalisation": (VECTOR, "self.a(x)", "L.LayerNormalization()"),
    "batch_matmul": (SEQUENCE, "F.batch_matmul(x, x, transb=True)", None),
    "einsum": (SEQUENCE, "F.einsum('bij,bkj->bik', x, x)", None),
    "concat_examples": (WORDS, "self.a(chainer.dataset.concat_examples(x, padding=-1))", "L.EmbedID(9, 3)"),
    "LSTM": (SEQUENCE, "[self.a(x[:, step]) for step in range(5)][-1]", "L.LSTM(4, 3)"),
    "NStepLSTM": (SEQUENCE, "F.stack(self.a(None, None, F.separate(x))[2])", "L.NStepLSTM(2, 4, 3, 0.5)"),
    "NStepGRU": (SEQUENCE, "F.stack(self.a(None, list(x))[1])", "L.NStepGRU(2, 4, 3, 0.5)"),
    "NStepBiGRU": (SEQUENCE, "self.a(None, F.separate(x))[0]", "L.NStepBiGRU(1, 4, 3, 0.5)"),
    "an array that comes back": (VECTOR, "x + chainer.Variable(x.array * 2)", None),
}
QUICK = ("CNN", "embedding", "LSTM")
REFUSED = {
    "a window in the padding": ("x=batch,1,5,5", "F.max_pooling_2d(x, 2, 2, 1)", "wholly in the padding"),
    "a number that comes back": (VECTOR, "x / float(x.array.max())", "leaves Chainer's graph"),
}


@pytest.mark.parametrize(
    ("inputs", "result", "link"),
    [pytest.param(*kind, id=name, marks=pytest.mark.quick if name in QUICK else ()) for name, kind in KINDS.items()],
)
def test_converts_and_verifies(export, inputs, result, link):
    report = export(model_code(f"return {result}", a=link), inputs).raise_for_status()
    assert report.verification.reference == "framework"
    assert report.verification.sizes["batch"][:3] == [1, 2, 3]
    assert report.verification.max_error < 1e-5


@pytest.mark.quick
@pytest.mark.parametrize(("inputs", "result", "reason"), REFUSED.values(), ids=REFUSED)
def test_is_refused_with_the_reason(export, inputs, result, reason):
    report = export(f"return {result}", inputs)
    assert report.status == "unsupported"
    assert reason in report.problems[0].message


@pytest.mark.parametrize("label", ["t", "heatmaps"])
def test_where_the_call_is_a_loss_forward_is_offered(export, label):
    loss = f"    def __call__(self, x, {label}):\n        return F.sum(self.forward(x) * {label}[:, None])\n"
    code = model_code("return self.a(x)", a="L.Linear(4, 2)") + loss
    assert "export net.py:Net.forward instead" in export(code).problems[0].message
    assert export(code, source="net.py:Net.forward").ok


def test_code_that_gives_its_input_to_numpy_is_followed(export):
    code = model_code("return self.a(x) * np.broadcast_to(np.concatenate([x, x])[:1], x.shape)", a="L.Linear(4, 4)")
    assert export(code).raise_for_status().verification.verdict == "agrees"


def test_a_loss_that_needs_no_label_is_not_exported_unasked(export):
    loss = "    def __call__(self, x):\n        return F.sum((self.forward(x) - x) ** 2) / len(x)\n"
    code = model_code("return self.a(x)", a="L.Linear(4, 4)") + loss
    (problem,) = export(code).problems
    assert (problem.code, "export net.py:Net.forward instead" in problem.message) == ("output_is_loss", True)
    assert export(code, outputs=["y"]).ok
