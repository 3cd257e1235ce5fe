"""`--output NEW=OLD`, which is the same for every framework."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from tests.caffe.building import declare, layer
from tests.support.running import assert_computes, codes

X = np.float32([[-2, 0.5, 3]])


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = layer("AbsVal", "", "data", "size") + layer("TanH", "", "size", "a=b") + layer("ReLU", "", "data", "b")
    Path("net.prototxt").write_text(declare(data=(1, 3)) + layers)
    return lambda *outputs, **options: onnxport.export("net.prototxt", "out.onnx", outputs=outputs, **options)


def assert_gives(path, **outputs):
    assert [info.name for info in onnx.load(path).graph.output] == list(outputs)
    assert_computes(path, [{"inputs": {"data": X}, "outputs": outputs}])


def test_a_new_name_may_be_that_of_an_inner_tensor(export):
    np.savez("io.npz", **{"in/data": X, "out/size": np.tanh(abs(X)), "out/kept": X.clip(0)})
    report = export("size=a=b", "kept=b", expect="io.npz").raise_for_status()
    assert report.verification.outputs == [spec.name for spec in report.outputs] == ["size", "kept"]
    assert_gives("out.onnx", size=np.tanh(abs(X)), kept=X.clip(0))
    onnxport.optimize("out.onnx", "cut.onnx", outputs=["positive=kept"]).raise_for_status()
    assert_gives("cut.onnx", positive=X.clip(0))


def test_a_tensor_that_has_the_whole_name_wins(export):
    export("a=b", verify="off").raise_for_status()
    assert_gives("out.onnx", **{"a=b": np.tanh(abs(X))})


@pytest.mark.parametrize(
    ("outputs", "code"), [(["data=b"], "bad_output"), (["x=b", "x=size"], "bad_output"), (["x=c"], "unknown_output")]
)
def test_a_name_that_cannot_be_given(export, outputs, code):
    assert codes(export(*outputs, verify="off").problems) == [code]
    assert not Path("out.onnx").exists()
