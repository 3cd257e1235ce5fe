"""Faults that show without running the model."""

import numpy as np
import pytest

from onnxport._runtime.ort import newest_opset
from tests.check.models import (
    DENSE,
    FIVE_FAULTS,
    RELU,
    WEIGHTS,
    assert_clean,
    build,
    examined,
    only_fault,
    only_warning,
)
from tests.support.running import codes

FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]> '


def graph(nodes, inputs="float[2, 3] x", outputs="float[2, 3] y"):
    return f"g ({inputs}) => ({outputs}) {{ {nodes} }}"


def test_five_independent_faults_and_no_more(tmp_path):
    result = examined(tmp_path, FIVE_FAULTS)
    assert [(problem.code, problem.op, problem.where) for problem in result.problems] == [
        ("unknown_operator", "Frobnicate", "unknown"),
        ("undefined_input", "Add", "dangling"),
        ("unknown_attribute", "Relu", "attribute"),
        ("type_mismatch", "Add", "mixed"),
        ("shape_mismatch", "MatMul", "shapes"),
    ]
    assert all(f'"{problem.where}"' in problem.message for problem in result.problems)
    assert not result.warnings


def test_faults_of_every_kind_come_in_one_run(tmp_path):
    nodes = "a = Nope(x) b = MatMul(x, w) c = Dropout(b, ratio, on) y = Add(a, c) z = Conv(d, d)"
    text = graph(nodes, "float[2, 3] x, double[1, 1, 2, 2] d", "float[2, 3] y, double[1, 1, 1, 1] z")
    result = examined(tmp_path, text, w=np.full((3, 3), np.nan, "f"), ratio=np.float32(0.5), on=True)
    assert codes(result.problems) == ["unknown_operator", "nan_weights", "training_mode", "no_kernel"]


def test_stray_attribute_does_not_hide_a_later_fault(tmp_path):
    result = examined(tmp_path, graph("a = Relu <p = 1, q = 2> (x) y = MatMul(a, a)"))
    assert codes(result.problems) == ["unknown_attribute", "unknown_attribute", "shape_mismatch"]


@pytest.mark.parametrize(
    ("nodes", "code", "words"),
    [
        ("i = Cast <to = 7> (x) y = Add(x, i)", "type_mismatch", "x [2, 3] float32; i [2, 3] int64"),
        ("y = Rellu(x)", "unknown_operator", "Did you mean Relu"),
        ("y = mine.Warp(x)", "missing_opset", "'mine'"),
        ("y = Concat(x)", "bad_node", "'axis' is missing"),
        ("y = Relu(x, x)", "bad_node", "input size 2"),
        ("y = Relu(a) a = Relu(x)", "unsorted_nodes", "'a'"),
        ("a = Relu(y) y = Relu(a)", "unsorted_nodes", "cycle"),
        ("y = Relu(x) y = Abs(x)", "duplicate_name", "'y'"),
        ("[same] a = Relu(x) [same] y = Abs(a)", "duplicate_name", "'same'"),
        ("z = Relu(x)", "undefined_output", "'y'"),
        ("y = Transpose(x)", "wrong_annotation", "[3, 2] float32, but the model declares [2, 3]"),
        ("s = Constant <value_ints = [5]> () a = Reshape(x, s) y = Relu(x)", "shape_mismatch", "number of elements"),
        ("s = Constant <value_ints = [1000000, 1000000]> () a = ConstantOfShape(s) y = Relu(x)", "limit_exceeded", ""),
    ],
)
def test_single_fault(tmp_path, nodes, code, words):
    assert words in only_fault(examined(tmp_path, graph(nodes), run=False), code).message


def test_convolution_with_the_wrong_channels(tmp_path):
    text = graph("[conv] y = Conv(x, w)", "float[n, 3, h, w_] x", "float[n, 2, h, w_] y")
    assert only_fault(examined(tmp_path, text, w=np.ones((2, 4, 1, 1), "f")), "shape_mismatch").where == "conv"


def test_nodes_with_one_cause_are_counted_together(tmp_path):
    problem = only_fault(examined(tmp_path, graph("[p] a = Nope(x) [q] y = Nope(a)")), "unknown_operator")
    assert (problem.count, problem.where) == (2, "p")
    assert '"p", "q"' in problem.message


def test_faults_in_both_branches(tmp_path):
    nodes = """[if] y = If(c) <
        then_branch = t () => (float[2, 3] a) { [one] a = Nope(x) },
        else_branch = e () => (float[2, 3] b) { [two] b = Add(x, c) }>"""
    result = examined(tmp_path, graph(nodes, "float[2, 3] x, bool c"))
    found = [(problem.code, problem.where) for problem in result.problems]
    assert found == [("unknown_operator", "if/then_branch/one"), ("type_mismatch", "if/else_branch/two")]


def test_function_is_checked_with_its_callers_types_and_attributes(tmp_path):
    function = FUNCTION + "Mix <to> (p) => (q) { r = Cast <to: int = @to> (p) [add] q = Add(p, r) }"
    assert_clean(examined(tmp_path, graph("y = local.Mix <to = 1> (x)") + function, domains=["local"]))
    result = examined(tmp_path, graph("y = local.Mix <to = 7> (x)") + function, domains=["local"])
    assert only_fault(result, "type_mismatch").where == "Mix/add"


def test_recursive_function(tmp_path):
    text = graph("y = local.Again(x)") + FUNCTION + "Again (p) => (q) { q = local.Again(p) }"
    only_fault(examined(tmp_path, text, domains=["local"]), "recursive_function")


def test_custom_operator_is_a_fault_only_where_it_must_run(tmp_path):
    text = graph("y = mine.Warp(x)")
    assert only_fault(examined(tmp_path, text, domains=["mine"]), "custom_operator").op == "Warp"
    only_warning(examined(tmp_path, text, domains=["mine"], run=False), "custom_operator")


def test_operators_that_onnx_runtime_adds(tmp_path):
    assert_clean(examined(tmp_path, graph("y = com.microsoft.Gelu(x)"), domains=["com.microsoft"]))
    for op, opset in (("SimplifiedLayerNormalization", 18), ("LayerNormalization", 13)):
        result = examined(tmp_path, graph(f"y = {op}(x, s)"), opset=opset, s=np.ones(3, "f"))
        only_warning(result, "nonstandard_operator")
        assert result.runs


def test_every_missing_kernel_is_listed_with_its_type(tmp_path):
    text = graph(
        "[conv] a = Conv(x, x) [pool] y = LRN <size = 3> (a) [fine] z = Erf(h)",
        "double[1, 1, 2, 2] x, float16[2] h",
        "double[1, 1, 1, 1] y, float16[2] z",
    )
    result = examined(tmp_path, text)
    assert [(problem.code, problem.where) for problem in result.problems] == [
        ("no_kernel", "conv"),
        ("no_kernel", "pool"),
    ]
    assert "float64" in result.problems[0].message


@pytest.mark.parametrize("opset", [newest_opset() + 1, 99])
def test_opset_that_onnx_runtime_lacks(tmp_path, opset):
    assert f"up to {newest_opset()}" in only_fault(examined(tmp_path, RELU, opset=opset), "unsupported_opset").message


def test_ir_version_from_the_future(tmp_path):
    assert "99" in only_fault(examined(tmp_path, RELU, ir=99), "unsupported_ir_version").message


def test_rules_that_only_onnx_checker_has(tmp_path):
    only_fault(examined(tmp_path, DENSE, ir=3, opset=9, w=WEIGHTS), "checker_failed")


@pytest.mark.parametrize(
    ("value", "code"), [(np.nan, "nan_weights"), (np.inf, "infinite_weights"), (-np.inf, "infinite_weights")]
)
@pytest.mark.parametrize(("dtype", "size"), [("float32", 2), ("float32", 32), ("float16", 32)])
def test_weights_that_are_not_finite(tmp_path, value, code, dtype, size):
    weights = WEIGHTS[:size, :size].astype(dtype)
    weights[-1, -1] = value
    text = DENSE.replace("32", str(size)).replace("float", "float16" if dtype == "float16" else "float")
    problem = only_fault(examined(tmp_path, text, w=weights), code)
    assert problem.where == "dense"
    assert "'w'" in problem.message


def test_nan_in_a_constant_node_and_infinity_in_a_bias(tmp_path):
    only_fault(examined(tmp_path, graph("c = Constant <value = float[3] {1, nan, 2}> () y = Add(x, c)")), "nan_weights")
    for value in (np.inf, -np.inf):
        only_fault(examined(tmp_path, graph("y = Add(x, b)"), b=np.array([1, value, 2], "f")), "infinite_weights")


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ("a = Add(x, m) y = Softmax(a)", np.triu(np.full((2, 3), -np.inf), 1)),
        ("a = Add(x, m) y = Softmax(a)", [[-0.5, -np.inf, -np.inf], [-1, -0.5, -np.inf]]),
        ("t = Transpose(m) y = Add(x, t)", np.triu(np.full((3, 2), -np.inf), 1)),
        ("c = Less(x, x) y = Where(c, m, x)", -np.inf),
        ("c = Less(x, x) y = Where(c, m, x)", np.nan),
        ("y = Min(x, m)", [np.inf, 1, 2]),
    ],
)
def test_infinity_on_purpose(tmp_path, nodes, weights):
    assert_clean(examined(tmp_path, graph(nodes), m=np.array(weights, "f")))


@pytest.mark.parametrize(("ratio", "training", "is_live"), [(0.5, True, True), (0.5, False, False), (0, True, False)])
def test_dropout_in_training_mode(tmp_path, ratio, training, is_live):
    result = examined(tmp_path, graph("y = Dropout(x, ratio, on)"), ratio=np.float32(ratio), on=training)
    assert codes(result.problems) == ["training_mode"] * is_live


def test_batch_normalization_in_training_mode(tmp_path):
    text = graph("y, m, v = BatchNormalization <training_mode = 1> (x, p, p, p, p)")
    only_fault(examined(tmp_path, text, p=np.ones(3, "f")), "training_mode")


def test_untrained_weights_are_a_warning(tmp_path):
    model = build(RELU)
    model.metadata_props.add(key="onnxport.weights", value="untrained")
    only_warning(examined(tmp_path, model), "untrained_weights")


@pytest.mark.slow
def test_long_chain(tmp_path):
    nodes = " ".join(f"t{index + 1} = Relu(t{index})" for index in range(5000))
    result = examined(tmp_path, graph(nodes, "float[2] t0", "float[2] t5000"), run=False)
    assert (result.status, result.nodes) == ("ok", 5000)


@pytest.mark.parametrize(
    ("body", "stamped", "sound"),
    [
        ("y = Gelu(x)", 13, 20),
        ("y = ReduceMean <axes = [0]> (x)", 18, 17),
        ("y = BatchNormalization(x, v, v, v, v)", 1, 7),
    ],
)
def test_nodes_that_are_sound_in_another_opset(tmp_path, body, stamped, sound):
    text = f"g (float[1, 2] x, float[2] v) => (float[1, 2] y) {{ {body} }}"
    *_, problem = examined(tmp_path, text, opset=stamped).problems
    assert problem.code == "wrong_opset"
    assert f"says opset {stamped}, but its nodes are sound in opset {sound}," in problem.message


def test_nodes_of_two_opsets_are_not_called_wrongly_stamped(tmp_path):
    text = "g (float[1, 2] x) => (float[1, 2] y) { g = Gelu(x) y = ReduceMean <axes = [0]> (g) }"
    assert [problem.code for problem in examined(tmp_path, text, opset=17).problems] == ["unknown_operator"]


@pytest.mark.parametrize(("body", "words"), [("y = Gelu(x)", "needs opset 20"), ("y = Upsample(x, x)", "deprecated")])
def test_an_operator_of_another_opset_is_named_too(tmp_path, body, words):
    problem, _ = examined(tmp_path, f"g (float[2] x) => (float[2] y) {{ {body} }}").problems
    assert (problem.code, words in problem.message) == ("unknown_operator", True)
