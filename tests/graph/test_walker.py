import pytest

from onnxport.graph import Registry, SourceNode, Unsupported, needed
from onnxport.plugin import InvalidError, Job, SourceGraph, SourceInput, UnsupportedError, UsageError

ops = Registry(harmless=["engine"])


@ops.register("Relu")
def relu(b, op):
    return b.op("Relu", *op.take(1))


@ops.register("Softmax")
def softmax(b, op):
    if op.flag("sparse", False):
        raise Unsupported("sparse input")
    return b.softmax(op.inputs[0], op.integer("axis", 1))


def node(op_type, name, source, target=None, **attributes):
    return SourceNode(op_type, name, [source], [target or name], attributes)


@ops.register("Flip")
def flip(b, op):
    """It needs a shape before it reads its attribute."""
    return b.move_axis(op.inputs[0], op.inputs[0].rank - 1, op.integer("to"))


def walk(nodes, outputs, shape=("batch", 3)):
    inputs = [SourceInput("x", shape)]
    graph = SourceGraph(job=Job(), format="test", files=[], registry=ops, nodes=nodes, inputs=inputs, outputs=outputs)
    return graph.convert().model


def test_every_problem_is_listed_once_with_no_follow_on_noise():
    nodes = [
        node("Relu", "a", "x", engine="cudnn"),
        node("Warp", "b", "a"),
        node("Softmax", "c", "b"),
        node("Warp", "d", "c"),
        node("Softmax", "e", "d", sparse=1),
        node("Relu", "f", "e", slope=0.1),
    ]
    with pytest.raises(UnsupportedError) as caught:
        walk(nodes, ["f"])
    *problems, cut = caught.value.problems
    assert [(p.op, p.count, p.where, p.message) for p in problems] == [
        ("Warp", 2, "b", "no converter"),
        ("Softmax", 1, "e", "sparse input"),
        ("Relu", 1, "f", "no conversion for the attribute slope"),
    ]
    assert cut.message.endswith("add --output a")
    assert [n.op_type for n in walk(nodes, ["a"]).graph.node] == ["Relu"]


def test_an_open_question_stops_an_export_and_is_a_warning_in_an_inspection():
    class Doubtful(SourceGraph):
        def questions(self, walker):
            return [self.job.ask("doubt", "which way?", {"Up": ["--arg", "way=up"]})]

    nodes, inputs = [node("Warp", "y", "x")], [SourceInput("x", (1, 3))]
    graph = Doubtful(job=Job(), format="test", files=[], registry=ops, nodes=nodes, inputs=inputs, outputs=["y"])
    graph.inspect()
    assert [warning.code for warning in graph.job.warnings] == ["doubt"]
    with pytest.raises(UnsupportedError) as caught:
        graph.convert()
    assert [problem.code for problem in caught.value.problems] == ["unsupported_operator", "doubt"]


def test_the_last_write_to_a_name_keeps_it():
    nodes = [node("Relu", "first", "x", "t"), node("Softmax", "second", "t", "t"), node("Relu", "third", "t", "y")]
    model = walk(nodes, ["y"])
    assert [(n.name, *n.output) for n in model.graph.node] == [("first", "t_1"), ("second", "t"), ("third", "y")]
    assert needed(nodes, ["t"]) == ([0, 1], ["x"])


def test_an_output_that_a_converter_leaves_off_matters_only_when_read():
    first = SourceNode("Relu", "a", ["x"], ["a", "mask"])
    assert walk([first], ["a"])
    with pytest.raises(UnsupportedError, match="output 2 is used"):
        walk([first, node("Relu", "b", "mask")], ["b"])


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        (node("Relu", "a", "ghost"), "reads 'ghost'"),
        (node("Softmax", "a", "x", axis=5), "axis 5 does not exist"),
        (node("Softmax", "a", "x", axis="left"), "'axis' cannot be 'left'"),
    ],
)
def test_a_faulty_node_is_named(faulty, cause):
    with pytest.raises(InvalidError, match=cause) as caught:
        walk([faulty], ["a"])
    assert caught.value.problems[0].where == "a"


@pytest.mark.slow
def test_a_long_chain_needs_no_recursion():
    nodes = [node("Relu", "same", "x", "x") for _ in range(20_000)]
    graph = walk([*nodes, node("Relu", "y", "x")], ["y"]).graph
    assert len({n.name for n in graph.node}) == len({n.output[0] for n in graph.node}) == 20_001
    assert graph.input[0].name == "x"


def test_every_kind_of_obstacle_is_reported_in_one_run():
    nodes = [
        node("Warp", "a", "x"),
        node("Flip", "b", "a", to=0, mirrored=1),
        node("Flip", "c", "a", to=0),
        node("Softmax", "d", "x", axis=5),
        node("Softmax", "e", "x", axis=6),
        node("Relu", "f", "ghost"),
        node("Relu", "g", "phantom"),
    ]
    with pytest.raises(InvalidError) as caught:
        walk(nodes, list("bcdefg"))
    assert [(problem.code, problem.where) for problem in caught.value.problems] == [
        ("does_not_fit", "d"),
        ("does_not_fit", "e"),
        ("undefined_tensor", "f"),
        ("undefined_tensor", "g"),
        ("unsupported_operator", "a"),
        ("unsupported_attribute", "b"),
    ]


def test_a_missing_shape_is_reported_with_what_is_unsupported():
    with pytest.raises(UnsupportedError) as caught:
        walk([node("Warp", "a", "x")], ["a"], shape=None)
    assert [problem.code for problem in caught.value.problems] == ["unsupported_operator", "missing_input"]
    with pytest.raises(UsageError, match="--input x="):
        walk([node("Relu", "a", "x")], ["a"], shape=None)


def test_a_stored_batch_becomes_dynamic():
    (x,) = walk([node("Relu", "a", "x")], ["a"], shape=(10, 3)).graph.input
    assert x.type.tensor_type.shape.dim[0].dim_param == "batch"
