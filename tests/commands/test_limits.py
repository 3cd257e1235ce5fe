"""Each stated limit holds in every command."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._base import limits
from tests.commands.test_outputs import task_folder
from tests.optimize.models import save
from tests.support.folders import EXAMPLES
from tests.support.running import codes

pytestmark = pytest.mark.usefixtures("empty_folder")

RELU = "g (float[batch, 4] x) => (float[batch, 4] y) { y = Relu(x) }"
RUNNING = {
    "run": onnxport.run,
    "bench": onnxport.bench,
    "optimize": onnxport.optimize,
    "compare": onnxport.compare,
    "compare two": lambda path, **options: onnxport.compare(path, path, **options),
}
EVERY = {**RUNNING, "inspect": onnxport.inspect, "check": onnxport.check}
ENDLESS = """g (float[1] x) => (float[1] y) <bool go = {1}> {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] z) { d = Identity(c) z = Sin(a) }>
}"""


def many_nodes(path):
    """The nodes are written as bytes, since making them one by one takes seconds."""
    node = onnx.GraphProto(node=[onnx.helper.make_node("Neg", ["x"], ["t"])]).SerializeToString()
    more = onnx.ModelProto(graph=onnx.GraphProto.FromString(node * limits.MAX_NODES)).SerializeToString()
    Path(path).write_bytes(Path(save(path, RELU)).read_bytes() + more)


def functions(count, body):
    header = '<domain: "l", opset_import: ["" : 18, "l" : 1]>'
    parts = [f"{header} f{i} (a) => (b) {{ {body.format(f'l.f{i + 1}')} }}" for i in range(count)]
    last = f"{header} f{count} (a) => (b) {{ b = Neg(a) }}"
    text = " ".join(["g (float[1] x) => (float[1] y) { y = l.f0(x) }", *parts, last])
    return lambda path: save(path, text, imports=', "l" : 1')


def nested_branches(path):
    model = onnx.load(save(path, RELU))
    graph = model.graph
    for _ in range(40):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    graph.name = "innermost"
    Path(path).write_bytes(model.SerializeToString())


OVERSIZED = {
    "nodes": many_nodes,
    "nodes behind functions": functions(26, "t = {0}(a) b = {0}(t)"),
    "nested functions": functions(70, "b = {0}(a)"),
    "nested branches": nested_branches,
    "elements": lambda path: save(path, "g (float[1000000, 1000000] x) => (float[n, m] y) { y = Relu(x) }"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", OVERSIZED)
def test_an_oversized_model_is_refused_by_every_command(kind):
    OVERSIZED[kind]("model.onnx")
    assert {name: codes(call("model.onnx").problems) for name, call in EVERY.items()} == {
        name: ["limit_exceeded"] for name in EVERY
    }


@pytest.mark.slow
def test_a_huge_fill_is_never_made():
    text = "g (float[1] x) => (float[1] y) { a = ConstantOfShape(shape) b = ReduceMax<keepdims = 0>(a) y = Add(x, b) }"
    save("model.onnx", text, shape=np.int64([50_000, 50_000]))
    for call in RUNNING.values():
        assert codes(call("model.onnx").problems) == ["limit_exceeded"]


@pytest.mark.slow
def test_an_archive_may_not_unpack_to_a_hundred_times_its_size():
    with zipfile.ZipFile("data.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("x.npy", "w") as member:
            np.save(member, np.ones((1, 4), "f"))
        with archive.open("masks.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (2**27,)})
            for _ in range(32):
                member.write(bytes(2**24))
    for call in RUNNING.values():
        assert codes(call(save("model.onnx", RELU), data="data.npz").problems) == ["limit_exceeded"]
    report = onnxport.export(EXAMPLES / "cntk/digits.model", "out.onnx", expect="data.npz")
    assert codes(report.problems) == ["limit_exceeded"]


@pytest.mark.slow
def test_the_time_limit_ends_a_comparison_of_two_files():
    report = onnxport.compare(save("a.onnx", ENDLESS), "a.onnx", time_limit=1)
    assert codes(report.problems) == ["limit_exceeded"]


@pytest.mark.slow
def test_the_time_limit_ends_the_run_of_a_task_folder():
    from onnxport._runtime.task_graphs import FolderGraphs

    save(f"{task_folder()}/model.onnx", ENDLESS)
    (graphs := FolderGraphs(Path("task"))).limit_time(0.2)
    with pytest.raises(onnxport.OnnxportError) as caught:
        graphs.run("model.onnx", {"x": np.ones(1, "f")})
    assert codes(caught.value.problems) == ["limit_exceeded"]
