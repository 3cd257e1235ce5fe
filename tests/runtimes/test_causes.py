import numpy as np
import pytest

from onnxport._formats.onnx_file import opset_of
from onnxport._runtime.execution import runtime_of
from tests.portable.rewrites import CASES, WINDOW, floats, ints
from tests.runtimes.batch import faults
from tests.runtimes.networks import network, save

CEIL_MODE = network(f"y = MaxPool <{WINDOW}, ceil_mode = 1> (x)", opset=10)
ONE_AXIS_SOFTMAX = network("y = Softmax <axis = 1> (x)", opset=13)
SCALAR_GATHER = network("y = Gather <axis = 1> (x, i)", i=np.array(1))
WRONG_LAST_NODE = {
    "mxnet": {
        "ignores ceil_mode": CEIL_MODE,
        "ignores auto_pad": CASES["auto_pad pool"],
        "ignores output_padding": CASES["output padding"],
        "counts the padding": CASES["padded average"],
        "adds the pads": CASES["padded deconv"],
        "along one axis": network("y = Softmax <axis = 1> (x)"),
        "compares the end": CASES["slice past the input's size"],
        "negative indices": network("y = Gather <axis = 1> (x, i)", i=ints(-1)),
        "scalar one": SCALAR_GATHER,
        "for epsilon": CASES["batch norm defaults"],
        "for bias": CASES["lrn defaults"],
        "for keepdims": network("y = ReduceMean <axes = [1]> (x)"),
    },
    "caffe2": {
        "ignores ceil_mode": CEIL_MODE,
        "ignores auto_pad": CASES["auto_pad pool"],
        "flattens": ONE_AXIS_SOFTMAX,
        "does not broadcast": network("y = Max (x, c)", "float[1,4,2,2] x", c=(4, 1, 1)),
        "linearly": network('y = Upsample <mode = "linear"> (x, s)', s=floats(1, 1, 2, 2)),
    },
    "tensorflow": {
        "wrong axes": network(
            "y = MaxPool <kernel_shape = [3, 1], strides = [2, 1], pads = [1, 0, 1, 0]> (x)", "float[1,5,6,1] x"
        ),
    },
    "cntk": {
        "flattens": ONE_AXIS_SOFTMAX,
        "auto_pad": network(f'y = Conv <{WINDOW}, auto_pad = "SAME_UPPER"> (x, w)', w=(3, 4, 3, 3)),
        "32-bit": network("y = Slice <starts = [1], ends = [9223372036854775807], axes = [2]> (x)"),
        "scalar": SCALAR_GATHER,
        "keepdims": CASES["argmax"],
        "does not round": network("y = Cast <to = 6> (x)"),
        "sequence and batch": network(
            "y = LSTM <hidden_size = 5> (x, w, r, b)", "float[3,2,4] x", w=(1, 20, 4), r=(1, 20, 5), b=(1, 40)
        ),
    },
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.live(name)) for name in WRONG_LAST_NODE])
def test_each_known_cause_is_a_real_silent_fault(name, tmp_path):
    cases = WRONG_LAST_NODE[name]
    paths = [save(model, tmp_path / f"{index}.onnx") for index, model in enumerate(cases.values())]
    found = dict(zip(cases, faults(name, paths, tmp_path), strict=True))
    assert {words: fault for words, fault in found.items() if not str(fault).startswith("wrong")} == {}
    for words, model in cases.items():
        assert words in runtime_of(name).known_cause(model.graph.node[-1], opset_of(model))


@pytest.mark.parametrize("name", WRONG_LAST_NODE)
def test_no_cause_is_offered_for_a_plain_node(name):
    node = network(f"y = AveragePool <{WINDOW}, pads = [0, 0, 0, 0]> (x)").graph.node[0]
    assert runtime_of(name).known_cause(node, 9) is None
