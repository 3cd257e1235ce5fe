from pathlib import Path

import numpy as np
import pytest

from tests.support.running import assert_computes, codes

pytestmark = [pytest.mark.slow, pytest.mark.live("chainer")]

START = """
import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

class Net(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.mix = L.Convolution2D(3, 2, 1)

    def __call__(self, x, gain):
        return F.relu(self.mix(x)) * gain

net = Net()
"""


def test_a_demo_gives_the_weights_the_axes_and_the_constants(capture):
    rng = np.random.default_rng(0)
    weight, bias, x = (rng.standard_normal(shape, np.float32) for shape in ((2, 3), 2, (2, 3, 5, 17)))
    np.savez("net.npz", **{"mix/W": weight[..., None, None], "mix/b": bias})
    text = """
        chainer.serializers.load_npz("net.npz", net)
        with chainer.using_config("train", False):
            for sides in (8, 12), (10, 6):
                net(np.random.rand(1, 3, *sides).astype("f"), gain=3)
    """
    report = capture(START, text).raise_for_status()
    assert (report.framework, report.options[1::2]) == ("chainer", ["x=batch,3,height,width", "gain=3"])
    want = 3 * np.maximum(np.einsum("oc,nchw->nohw", weight, x) + bias[:, None, None], 0)
    assert_computes("out.onnx", [{"inputs": {"x": x}, "outputs": {report.outputs[0].name: want}}])


def test_a_script_that_trains_saves_nothing(capture):
    text = """
        F.sum(net(np.ones((1, 3, 4, 4), "f"), 1)).backward()
        chainer.serializers.save_npz("best.npz", net)
    """
    assert codes(capture(START, text).problems) == ["script_trains"]
    assert not Path("best.npz").exists()
