"""What a trace must notice: values that leave the graph, randomness, state, and code that depends on a size."""

import re

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._runtime.ort import Session
from onnxport_chainer.ops import ops
from tests.chainer.models import FIRST_LINE, model_code
from tests.chainer.random_networks import make_fixtures
from tests.support.fixtures import survey
from tests.support.running import codes

pytestmark = pytest.mark.live("chainer")

ESCAPES = [
    "h = chainer.Variable(np.sort(x.array))",
    "h = x - np.median(x.data)",
    "h = x / float(F.max(x).array)",
    "h = x * F.sum(x).item()",
    "h = x if x.array.sum() > 0 else -x",
    "h = x if (x.array > 0)[0, 0] else -x",
    "h = np.zeros(x.shape, 'f'); h[...] = x.array",
    "h = np.asarray(x.array.tolist(), 'f')",
    "h = np.eye(4, dtype='f')[F.argmax(x, 1).array]",
    "h = x * len(np.nonzero(x.array)[0])",
    "h = x * len(x[x.array > 0])",
    "h = x[:, : F.argmax(x[0]).array + 1]",
    "h = x * 2; h.array[F.argmax(x, 0).array, 0] = 0",
    "h = x * 2; a = h.array.reshape(-1); a += 1",
    "h = x * 2; a = np.atleast_3d(h.array); a[0] = 1",
    "h = x * 2; h.array[x.array > 0] = np.sort(x.array[x.array > 0])",
    "assert x.size; h = x if x.array.any() else -x",
    "h = x * x.array[x.array > 0].sum()",
    "h = x * 2; np.copyto(h.array, 1)",
    "h = x * 2; h.array.fill(1)",
    "h = x * 2; np.putmask(h.array, np.ones(h.shape, bool), 1)",
    "h = x * 2; np.cbrt(x.array, h.array)",
    "h = np.zeros(x.shape, 'f'); np.exp(x.array, out=h)",
    "h = np.zeros(x.shape, 'f'); np.concatenate([x.array], 0, h)",
    "h = np.full_like(x.array, x.array[0, 0])",
    "h = chainer.Variable(np.frombuffer(x.array.tobytes(), 'f').reshape(x.shape))",
    "h = x\nwhile F.max(h).array < 1: h = h * 2",
]


@pytest.mark.parametrize("code", ESCAPES)
def test_a_value_that_leaves_the_graph_is_reported_with_its_line(export, code):
    report = export(f"{code}\nreturn F.relu(h) + F.sum(x)", "x=2,4", verify="off")
    assert report.status == "unsupported"
    assert (report.problems[0].code, report.problems[0].where) == (
        "array_escape",
        f"net.py:{FIRST_LINE + code.count(chr(10))}",
    )


@pytest.mark.parametrize(
    "code",
    [
        "print(x.array.mean(), x.array[0], f'{F.sum(x).array:.2f}')",
        "self.largest = np.abs(x.array).max(axis=1)",
        "x = x.reshape(x.data.shape[0], x.array.size // len(x.array))",
        "x = chainer.Variable(self.xp.asarray(x.data))",
        "x = chainer.Variable(x).astype(np.float32) + self.xp.zeros_like(x.array)",
        "assert not np.isnan(x.array).any()\nif not np.abs(x.array).max() > -1: raise ValueError('negative')",
        "chainer.report({'mean': F.mean(x)}, self)",
    ],
)
def test_harmless_uses_of_the_array_convert(export, code):
    assert export(f"{code}\nreturn F.tanh(x)").raise_for_status().verification.sizes["batch"][:3] == [1, 2, 3]


def test_the_part_before_an_escape_can_be_exported(export):
    code = model_code("h = self.a(x)\nreturn [row.argmax().item() for row in h.array]", a="L.Linear(4, 3)")
    refused = export(code)
    assert codes(refused.problems) == ["array_escape", "cut_available"]
    assert "--output a" in refused.problems[1].message
    assert export(code, outputs="a").ok


def test_a_detector_is_offered_one_cut_with_all_its_heads(export):
    code = model_code(
        """
        h = F.relu(self.trunk(x))
        (boxes, scores), masks = self.heads(h), self.mask(h)
        keep = np.nonzero(scores.array[:, 0] > 0)[0]
        return boxes.array[keep], masks.array[keep]
        """,
        trunk="L.Linear(4, 5)",
        heads="Heads(a=L.Linear(5, 4), b=L.Linear(5, 1))",
        mask="L.Linear(5, 2)",
    )
    code += "class Heads(chainer.Chain):\n    def forward(self, h): return self.a(h), F.sigmoid(self.b(h))"
    assert export(code).problems[-1].message.endswith("add --output heads.0 --output heads.1 --output mask")
    report = export(code, outputs=["heads.0", "heads.1", "mask"]).raise_for_status()
    assert [spec.shape[1] for spec in report.outputs] == [4, 1, 2]


def test_no_run_changes_what_a_later_one_sees(export):
    body = """
    global CALLS
    CALLS += 1; Net.calls += 1; self.seen["sizes"].append(len(x)); self.total += 1; memory.append(0)
    return x * (CALLS + Net.calls + len(self.seen["sizes"]) + len(memory)) + self.total
    """
    code = model_code(body, "x, memory=[]", seen="{'sizes': []}", total="np.zeros(4, 'f')") + "CALLS = Net.calls = 0"
    assert codes(export(code).problems) == ["keeps_state"]
    export(code, state="reset").raise_for_status()
    np.testing.assert_array_equal(Session("model.onnx").run({"x": np.ones((1, 4), np.float32)})["y"], [[5] * 4])


def test_one_process_traces_and_verifies(export, caplog):
    caplog.set_level("DEBUG", "onnxport")
    body = "import os\nprint('process', os.getpid(), flush=True)\nreturn x * 2"
    report = export(body).raise_for_status()
    processes = re.findall(r"process (\d+)", caplog.text)
    assert len(processes) > report.verification.runs > 1
    assert len(set(processes)) == 1


@pytest.mark.parametrize("inputs", ["x=2,4", "x=batch,4"])
@pytest.mark.parametrize(
    "code",
    [
        "x + np.random.rand(4)",
        "x * np.random.RandomState().rand()",
        "x + np.random.randn(*x.shape)",
        "F.gaussian(x, x)",
    ],
)
def test_noise_is_not_baked_in(export, code, inputs):
    report = export(f"return {code}", inputs, verify="off")
    assert report.status == "unsupported"
    assert report.problems[0].where == f"net.py:{FIRST_LINE}"


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("return x * 2 if len(x) > 3 else x + 2", "unsupported"),
        ("return x * min(len(x), 5)", "unsupported"),
        ("return x + np.array([[i * i] for i in range(len(x))])", "unsupported"),
        ("return x.reshape(2, 2, 2)", "usage"),
    ],
)
def test_an_axis_that_cannot_be_dynamic_is_named(export, code, status):
    report = export(code, verify="off")
    assert report.status == status
    assert "'batch'" in report.problems[0].message
    assert export(code, "x=2,4").ok


def test_all_unsupported_functions_are_listed_with_their_lines(export):
    body = """
    class ReLU(chainer.Function):
        def forward(self, inputs): return np.sort(inputs[0]),
    h = F.batch_inv(F.tile(x[:, None], (4, 1)))
    h = ReLU()(ReLU()(h))
    return F.pad(h, 1, 'mean')
    """
    found = [(problem.op, problem.count, problem.where) for problem in export(model_code(body)).problems]
    assert found == [("BatchInv", 1, "net.py:12"), ("net.ReLU", 2, "net.py:13"), ("Pad", 1, "net.py:14")]


def test_state_that_zeros_do_not_start_is_a_question(export):
    body = "self.level = x if self.level is None else (self.level + x) / 2\nreturn self.level * 2"
    code = model_code(body, level="None")
    assert "through self.level" in export(code).problems[0].message
    assert [spec.name for spec in export(code, state="carry").raise_for_status().inputs] == ["x", "self.level"]


@pytest.mark.parametrize("bound", ["500", "self.longest", "30 * RATE"])
def test_a_branch_far_beyond_the_usual_sizes_is_found(export, bound):
    code = model_code(f"return F.tanh(x) if x.shape[1] > {bound} else x * 2", longest="900") + "RATE = 16000"
    (problem,) = export(code, "x=1,steps").problems
    assert "steps" in problem.message


def test_state_is_carried_over(export):
    code = model_code("return self.lstm(x)", lstm="L.LSTM(4, 3)")
    steps = np.random.default_rng(0).standard_normal((2, 1, 4), np.float32)

    report = export(code).raise_for_status()
    assert [str(spec) for spec in report.inputs[1:]] == ["lstm.c [batch, 3] float32", "lstm.h [batch, 3] float32"]
    assert "call 3 of a stream" in report.verification.inputs
    state = {"lstm.h": np.zeros((1, 3), np.float32), "lstm.c": np.zeros((1, 3), np.float32)}
    for step in steps:
        result = Session("model.onnx").run({"x": step, **state})
        state = {"lstm.h": result["lstm.h_out"], "lstm.c": result["lstm.c_out"]}

    unrolled = model_code("self.lstm.reset_state()\nreturn [self.lstm(step) for step in x][-1]", lstm="L.LSTM(4, 3)")
    assert len(export(unrolled, "x=2,batch,4").raise_for_status().inputs) == 1
    np.testing.assert_allclose(Session("model.onnx").run({"x": steps})["y"], state["lstm.h"], atol=1e-6)


def test_the_graph_reads_like_the_source(export):
    links = {"conv": "L.Convolution2D(1, 2, 3)", "bn": "L.BatchNormalization(2)", "gain": "L.Scale(1, (2,))"}
    code = model_code("return self.fc(F.relu(self.gain(self.bn(self.bn(self.conv(x))))))", fc="L.Linear(3)", **links)
    assert export(code, "x=batch,1,5,5").ok
    graph = onnx.load("model.onnx").graph
    assert [(node.name, node.op_type) for node in graph.node] == [
        *[("conv", "Conv"), ("bn", "BatchNormalization"), ("bn@2", "BatchNormalization"), ("gain", "Mul")],
        *[("ReLU", "Relu"), ("fc/Reshape", "Flatten"), ("fc", "Gemm")],
    ]
    assert {"conv/W", "bn/avg_mean", "gain/W", "fc/b"} <= {tensor.name for tensor in graph.initializer}


def test_an_rnn_link_becomes_one_node(export):
    code = model_code("return self.rnn(None, None, x)[0]", rnn="L.NStepBiLSTM(1, 4, 3, 0.5)")
    assert export(code, "x=batch,seq,4").raise_for_status().verification.sizes.keys() == {"batch", "seq"}
    assert [node.op_type for node in onnx.load("model.onnx").graph.node] == ["Transpose", "LSTM"]


def test_a_wrong_converter_is_caught_and_its_line_named(export, monkeypatch):
    monkeypatch.setitem(ops.converters, "Tanh", lambda b, op: b.op("Softsign", op.inputs[0]))
    report = export("h = F.relu(x)\nh = F.tanh(h)\nreturn h * 2")
    assert report.status == "mismatch"
    assert f"Tanh at net.py:{FIRST_LINE + 1}" in report.problems[0].message


def test_the_same_model_gives_the_same_bytes(export, tmp_path):
    files = []
    for _ in range(2):
        assert export(model_code("return self.a(x)", a="L.Linear(3)"), verify="off").ok
        files.append((tmp_path / "model.onnx").read_bytes())
    assert files[0] == files[1]


def test_a_long_chain_converts(export):
    assert export("for _ in range(3000): x = F.tanh(x)\nreturn x", verify="off").ok
    assert onnxport.inspect("model.onnx").operators == {"Tanh": 3000}


@pytest.mark.usefixtures("chainer")
def test_random_networks_match_or_are_refused():
    counts, wrong = survey(make_fixtures(range(10)))
    assert not wrong
    assert counts["matched"] >= 7


@pytest.mark.parametrize(
    "body",
    [
        "y = x + self.line[0]\nself.line = self.line[1:] + [x]\nreturn y",
        "self.calls += 1\nreturn x * (2 if self.calls > 100 else 1)",
        "self.line.append(x)\nreturn x * 2 if len(self.line) < 90 else x + self.line[-9]",
        "self.line.append(x)\nself.line = self.line[-200:]\nreturn x * 2 if len(self.line) < 200 else x + self.line[0]",
        "self.line.append(x)\nreturn x + self.line[-9] if len(self.line) == 100 else x * 2",
    ],
)
def test_state_that_shows_only_after_many_calls_is_a_question(export, body):
    assert codes(export(model_code(body, line="[np.zeros(4, 'f')] * 50", calls="0")).problems) == ["keeps_state"]


def test_a_list_that_is_only_written_is_no_state(export):
    body = "self.log.append(x)\nself.log = self.log[-10:]\nreturn x * 2"
    assert [spec.name for spec in export(model_code(body, log="[]")).raise_for_status().inputs] == ["x"]


def test_a_loop_over_pieces_is_not_frozen_at_one_piece(export):
    body = "return F.concat([F.softmax(x[i : i + 300], axis=0) for i in range(0, len(x), 300)], 0)"
    assert codes(export(body).problems) == ["size_dependent_structure"]


def test_a_keyword_that_the_model_never_reads_is_refused(export):
    assert codes(export(model_code("return x * 2", "x, **options"), call={"nrom": True}).problems) == ["bad_call"]


def test_a_branch_that_only_two_axes_reach_together_is_found(export):
    report = export("return F.relu(x) * 2 if min(x.shape) > 512 else x * 2", inputs="height,width")
    assert codes(report.problems) == ["size_dependent_structure"]
