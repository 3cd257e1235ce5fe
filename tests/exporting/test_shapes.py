"""Input shapes from the weights. Each network is built for a known shape, by the layers' own arithmetic."""

import re
from itertools import pairwise
from pathlib import Path

import pytest

import onnxport
from tests.caffe.building import caffemodel, layer
from tests.caffe2 import nets
from tests.mxnet.files import params, symbol
from tests.optimize.models import normal
from tests.support.running import codes, printed_commands

POOL = ("Pooling pool conv", {"kernel": (2, 2), "stride": (2, 2), "pool_type": "max"})

pytestmark = pytest.mark.usefixtures("empty_folder", "no_environments")


def mxnet(*operators, **weights):
    Path("net-symbol.json").write_bytes(symbol(*operators))
    Path("net-0000.params").write_bytes(params({f"arg:{name}": normal(*shape) for name, shape in weights.items()}))
    return "net-symbol.json"


def conv(kernel, source="data"):
    return f"Convolution conv {source} w", {"kernel": kernel, "num_filter": 4, "no_bias": True}


def dense(source):
    return f"FullyConnected fc {source} v", {"num_hidden": 5, "no_bias": True}


def caffe2(order, channels, values):
    kernel = normal(4, channels, 3, 3) if order == "NCHW" else normal(4, 3, 3, channels)
    operators = [nets.op("Conv", "data w b", "c", kernel=3, stride=2, order=order), nets.op("FC", "c v a", "y")]
    fills = {"w": kernel, "b": normal(4), "v": normal(5, values), "a": normal(5)}
    Path("predict_net.pb").write_bytes(nets.encode(operators, ["data", *fills], ["y"]))
    Path("init_net.pb").write_bytes(nets.encode([nets.fill(name, array) for name, array in fills.items()]))
    return "predict_net.pb"


def caffe(values):
    text = layer("Data", "", "", "data") + layer("Convolution", "num_output: 4 kernel_size: 5", "data", "c", name="c")
    Path("net.prototxt").write_text(text + layer("InnerProduct", "num_output: 5", "c", "fc", name="fc"))
    Path("net.caffemodel").write_bytes(caffemodel(c=[normal(4, 2, 5, 5), normal(4)], fc=[normal(5, values), normal(5)]))
    return "net.prototxt"


def shapes(report):
    return [spec.shape for spec in report.raise_for_status().inputs]


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: mxnet(dense("data"), v=(5, 785)), (785,)),
        (lambda: mxnet(conv((3, 3)), dense("conv"), w=(4, 6, 3, 3), v=(5, 4 * 35 * 35)), (6, 37, 37)),
        (lambda: mxnet(conv((5,)), dense("conv"), w=(4, 2, 5), v=(5, 4 * 997)), (2, 1001)),
        (lambda: caffe(4 * 19 * 19), (2, 23, 23)),
    ],
)
def test_the_only_shape_is_used(build, shape):
    report = onnxport.export(build(), "a.onnx")
    assert shapes(report) == [("batch", *shape)]
    assert "shape_from_weights" in codes(report.warnings)


RESHAPE = ("Reshape image data", {"shape": (-1, 1, 6, 6)})
FIXED = ("Reshape rows conv", {"shape": (1, -1)})
TABLE = ("Embedding words data t", {"input_dim": 9, "output_dim": 6})
CELLS = ("RNN rnn data p state state_cell", {"mode": "lstm", "state_size": 5, "num_layers": 1})
SUGGESTED = {
    "a range": (lambda: mxnet(conv((5, 5)), POOL, dense("pool"), w=(4, 1, 5, 5), v=(5, 576)), "batch,1,28,28"),
    "an unusual range": (
        lambda: mxnet(conv((3, 3)), POOL, dense("pool"), w=(4, 3, 3, 3), v=(5, 1600)),
        "batch,3,42,42",
    ),
    "a large range": (
        lambda: mxnet(conv((3, 3)), POOL, dense("pool"), w=(4, 1, 3, 3), v=(5, 4 * 300**2)),
        "batch,1,602,602",
    ),
    "no square": (lambda: mxnet(conv((3, 3)), dense("conv"), w=(4, 1, 3, 3), v=(5, 4 * 7 * 31)), "batch,1,9,33"),
    "any size": (lambda: mxnet(conv((3, 3)), w=(4, 5, 3, 3)), "batch,5,224,224"),
    "a wide window": (lambda: mxnet(conv((300, 1)), w=(4, 1, 300, 1)), "batch,1,320,320"),
    "a reshape": (lambda: mxnet(RESHAPE, conv((3, 3), "image"), w=(4, 1, 3, 3)), "batch,36"),
    "a fixed batch": (
        lambda: mxnet(
            conv((3, 3)), POOL, (FIXED[0].replace("conv", "pool"), FIXED[1]), dense("rows"), w=(4, 1, 3, 3), v=(5, 36)
        ),
        "1,1,8,8",
    ),
    "slices": (
        lambda: mxnet(("SliceChannel part data", {"num_outputs": 5}), conv((3, 3), "part"), w=(4, 3, 3, 3)),
        "batch,15,224,224",
    ),
    "a volume": (lambda: mxnet(conv((3, 3, 3)), dense("conv"), w=(4, 2, 3, 3, 3), v=(5, 4 * 17 * 9)), "batch,2,19,5,5"),
    "words": (lambda: mxnet(TABLE, t=(9, 6)), "batch,8"),
    "recurrent": (lambda: mxnet(CELLS, p=(4 * 5 * (13 + 5 + 2),)), "8,batch,13"),
    "channels first": (lambda: caffe2("NCHW", 1, 4 * 36), "batch,1,13,13"),
    "channels last": (lambda: caffe2("NHWC", 1, 4 * 36), "batch,13,13,1"),
}


@pytest.mark.parametrize("case", SUGGESTED)
def test_a_suggested_command_works(case):
    build, wanted = SUGGESTED[case]
    report = onnxport.export(source := build(), "a.onnx")
    assert (report.status, set(codes(report.problems))) == ("usage", {"missing_input"})
    report.problems.reverse()
    (words,) = printed_commands(report)
    inputs = [word for flag, word in pairwise(words) if flag == "--input"]
    assert inputs[0] == f"data={wanted}"
    onnxport.export(source, "a.onnx", inputs=inputs).raise_for_status()


def test_a_wrong_input_gets_the_one_that_fits():
    report = onnxport.export(SUGGESTED["a range"][0](), inputs="batch,3,224,224")
    assert codes(report.problems)[-1] == "shape_available"
    assert report.problems[-1].message.endswith("--input data=batch,1,28,28")


@pytest.mark.parametrize("weights", [{"w": (4, 1, 3, 3), "v": (5, 7)}, {}])
def test_no_numbers_are_suggested_that_may_not_work(weights):
    source = mxnet(conv((3, 3)), dense("conv"), **weights)
    if not weights:
        Path("net-0000.params").unlink()
    message = next(problem.message for problem in onnxport.export(source).problems if problem.code == "missing_input")
    assert "data=batch,C,H,W" in message


@pytest.mark.slow
def test_pytorch_suggests_a_shape_that_it_has_run():
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = 0
            self.dense, self.conv = torch.nn.Linear(2 * 26 * 26, 3), torch.nn.Conv2d(1, 2, 3)

        def forward(self, x):
            self.calls += 1
            return self.dense(self.conv(x).view(-1, 2 * 26 * 26))

    message = onnxport.export(net := Net(), "a.onnx").problems[0].message
    assert net.calls == 0
    assert re.search(r"--input (\S+),", message)[1] == "x=batch,1,28,28"
