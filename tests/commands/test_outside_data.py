"""No command reads external data from outside the model's folder, wherever in the model it is named."""

import numpy as np
import onnx
import pytest
from onnx import helper

import onnxport
from onnxport._base.problems import InvalidError
from onnxport._formats.onnx_file import read_onnx
from tests.support.running import codes

PLACES = ("initializer", "constant", "subgraph", "function", "function_default", "sparse", "also_embedded", "twice")


def save(folder, location, place="initializer"):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> g (float[512] x) => (float[512] y) { y = Add(x, w) }'
    )
    tensor = onnx.TensorProto(name="w", data_type=1, dims=[512], data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location)
    constant = helper.make_node("Constant", [], ["w"], value=tensor)
    if place == "also_embedded":
        tensor.raw_data = bytes(2048)
    if place == "twice":
        tensor.external_data.add(key="location", value="inside.bin")
    if place == "constant":
        model.graph.node.insert(0, constant)
    elif place == "subgraph":
        branch = helper.make_graph([], "branch", [], [], [tensor])
        model.graph.node.append(helper.make_node("If", ["x"], ["z"], then_branch=branch))
    elif place == "function":
        model.functions.add(name="f", node=[constant])
    elif place == "function_default":
        model.functions.add(name="f", attribute_proto=constant.attribute)
    elif place == "sparse":
        model.graph.sparse_initializer.add(values=tensor)
    else:
        model.graph.initializer.append(tensor)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models").mkdir()
    for name in ("private.bin", "models/inside.bin"):
        np.ones(512, np.float32).tofile(tmp_path / name)
    return tmp_path / "models"


@pytest.mark.parametrize("place", PLACES)
def test_every_place_that_holds_a_tensor_is_searched(folder, place):
    assert read_onnx(save(folder, "inside.bin", place)).outside == ()
    with pytest.raises(InvalidError, match=r"'\.\./private\.bin' is outside"):
        read_onnx(save(folder, "../private.bin", place))


@pytest.mark.parametrize("way", ["absolute", "backslash", "link", "linked_folder"])
def test_every_way_out_is_refused(folder, way):
    private = folder.parent / "private.bin"
    if way.startswith("link"):
        (folder / "link").symlink_to(private if way == "link" else private.parent)
    spelled = {"absolute": str(private), "backslash": r"..\private.bin", "link": "link"}.get(way, "link/private.bin")
    with pytest.raises(InvalidError, match="outside"):
        read_onnx(save(folder, spelled))


@pytest.mark.slow
@pytest.mark.parametrize("place", ["initializer", "also_embedded"])
@pytest.mark.parametrize("command", ["check", "run", "compare", "bench", "inspect"])
def test_every_command_refuses(folder, command, place):
    report = getattr(onnxport, command)(save(folder, "../private.bin", place))
    assert (report.status, codes(report.problems)) == ("invalid", ["external_data_outside"])
