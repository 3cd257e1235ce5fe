import numpy as np
import onnx
import pytest

from onnxport._formats.onnx_file import input_specs, read_onnx
from onnxport._inputs.feeding import load_feed
from onnxport._portable import (
    arithmetic,  # noqa: F401  (they fill the table)
    layout,  # noqa: F401  (they fill the table)
    windows,  # noqa: F401  (they fill the table)
)
from onnxport._portable.call import RULES
from onnxport._runtime.ort import Session
from tests.portable.rewrites import CASES, WINDOW, floats, ints
from tests.runtimes.batch import faults
from tests.runtimes.networks import network, save, save_portable, small_caffenet, small_vgg
from tests.support.running import assert_computes

OLD = ("caffe2", "cntk", "mxnet")
ANY_IMAGE = "float[batch,4,height,width] x"


def assert_same_results(model, portable, *sizes):
    onnx.checker.check_model(portable, full_check=True)
    feeds = [load_feed(read_onnx(portable), {"dims": dims}).arrays for dims in sizes]
    original = Session(model.SerializeToString(), optimise=False)
    assert_computes(portable, [{"inputs": feed, "outputs": original.run(feed)} for feed in feeds])


@pytest.mark.parametrize("name", CASES)
def test_a_rewrite_keeps_the_results(name, tmp_path):
    model, path = CASES[name], tmp_path / "model.onnx"
    assert save_portable(model, path) == []
    dynamic = input_specs(model)[0].shape[0] == "batch"
    assert_same_results(model, path, *([{"batch": 1}, {"batch": 3}] if dynamic else [{}]))


def test_every_rule_has_a_case():
    tested = {node.op_type for model in CASES.values() for node in model.graph.node}
    alike = {"ArgMin", "ReduceL1", "ReduceL2", "ReduceMin", "ReduceSum"}  # they share a rule with a tested one
    assert RULES.keys() - tested == alike


@pytest.mark.live(*OLD)
def test_the_old_runtimes_need_each_rewrite_and_read_it(tmp_path):
    plain = [save(model, tmp_path / f"{index}.onnx") for index, model in enumerate(CASES.values())]
    portable = [path.with_suffix(".portable.onnx") for path in plain]
    for model, path in zip(CASES.values(), portable, strict=True):
        save_portable(model, path)
    needless, remaining = set(CASES), {}
    for runtime in OLD:
        found = faults(runtime, plain + portable, tmp_path)
        for name, before, after in zip(CASES, found[: len(CASES)], found[len(CASES) :], strict=True):
            if before:
                needless.discard(name)
            if after:
                remaining[runtime, name] = after
    assert remaining == {}
    assert needless == set()


def test_the_file_is_ir_3_and_lists_its_weights(tmp_path):
    save_portable(small_caffenet(), tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    assert model.ir_version == 3
    assert [info.name for info in model.graph.input] == ["x", "w1", "b1", "w2", "b2", "w3", "b3"]


def test_a_graph_that_needs_nothing_keeps_its_nodes_and_names(tmp_path):
    def outline(model):
        return [(node.name, node.op_type, node.input, node.output) for node in model.graph.node]

    save_portable(small_caffenet(), tmp_path / "model.onnx")
    assert outline(onnx.load(tmp_path / "model.onnx")) == outline(small_caffenet())


def test_shape_arithmetic_becomes_flatten(tmp_path):
    save_portable(small_vgg(), tmp_path / "model.onnx")
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    assert [node.op_type for node in nodes[4:]] == ["Flatten", "Gemm", "Relu", "Gemm"]
    assert nodes[4].output == ["flat"]


@pytest.mark.parametrize(
    ("model", "op", "reason"),
    [
        (network("a = Erf (x) y = Erf (a)"), "Erf", "2 nodes, first 'a_node'"),
        (network('y = Upsample <mode = "linear"> (x, s)', s=floats(1, 1, 2, 2)), "Upsample", "lack or misread"),
        (network("y = Reshape (x, s)", s=ints(-1, 64)), "Reshape", "dynamic batch"),
        (network("y = Slice <starts = [0], ends = [1], axes = [0]> (x)"), "Slice", "dynamic axis"),
        (network("y = Cast <to = 6> (x)"), "Cast", "round"),
        (network("y = Relu (x)", "double[batch,3] x"), "Relu", "float64"),
        (
            network("y = Conv <dilations = [99, 99], pads = [99, 99, 99, 99]> (x, w)", w=(8, 4, 3, 3)),
            "Conv",
            "dilated",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_stays_out_of_reach_is_named(model, op, reason, tmp_path):
    (warning,) = save_portable(model, tmp_path / "model.onnx")
    assert (warning.code, warning.op) == ("not_portable", op)
    assert reason in warning.message
    assert_same_results(model, tmp_path / "model.onnx", {"batch": 3})


def test_dynamic_images_stay_dynamic(tmp_path):
    model = network(
        f"""a = ConvTranspose <{WINDOW}, pads = [1, 1, 1, 1], output_padding = [1, 1]> (x, w)
        y = AveragePool <{WINDOW}, pads = [1, 1, 1, 1]> (a)""",
        ANY_IMAGE,
        w=(4, 3, 3, 3),
    )
    warnings = save_portable(model, tmp_path / "model.onnx")
    assert {warning.op for warning in warnings} == {"ConvTranspose", "AveragePool"}
    assert_same_results(model, tmp_path / "model.onnx", {"height": 5, "width": 8}, {"height": 6, "width": 3})


def test_a_graph_with_a_subgraph_is_left_as_it_is(tmp_path):
    model = network(
        """a = PRelu (x, slope) y = If (c) <
            then_branch = one () => (float[batch,4,8,8] r) { r = Relu (a) },
            else_branch = two () => (float[batch,4,8,8] n) { n = Neg (a) }>""",
        slope=(4, 1, 1),
        c=np.array(True),
    )
    (warning,) = save_portable(model, tmp_path / "model.onnx")
    assert warning.op == "If"
    assert "nothing was rewritten" in warning.message
    assert_same_results(model, tmp_path / "model.onnx", {})


def test_a_large_fill_is_not_folded_into_the_file(tmp_path):
    model = network("z = ConstantOfShape (s) y = Add (x, z)", "float[1] x", s=ints(4096, 4096))
    save_portable(model, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < 1000
