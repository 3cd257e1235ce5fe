"""What all exporters do alike: unused options, folders as sources, and the user's own converters."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import onnxport
from onnxport.plugin import Job, UsageError

EXAMPLES = Path(__file__).parents[2] / "examples"
HEADER = "from onnxport.graph import Registry\nops = Registry()\n"
SCALING = HEADER + "@ops.register({!r})\ndef scale(b, op):\n    return b.mul(op.inputs[0], {})\n"
X = np.array([[1, -2, 3]], np.float32)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def result_of(report):
    session = onnxruntime.InferenceSession(report.raise_for_status().output)
    return session.run(None, {session.get_inputs()[0].name: X})[0]


@pytest.mark.parametrize("framework", ["caffe", "caffe2", "cntk"])
def test_a_folder_is_a_source_and_stray_options_are_named(framework):
    for option, stray in {
        "--trust-pickle": {"trust_pickle": True},
        "--arg colour": {"args": {"colour": 3}},
        "--dim bach": {"dims": {"bach": 3}},
    }.items():
        report = onnxport.export(EXAMPLES / framework, "out.onnx", verify="off", **stray)
        assert (report.status, report.output) == ("usage", None)
        assert [(problem.code, problem.where) for problem in report.problems] == [("unused_option", option)]
    assert onnxport.export(EXAMPLES / framework, "out.onnx", verify="off").raise_for_status().framework == framework


@pytest.mark.slow
def test_a_manifests_defaults_need_not_suit_every_model():
    model = f"[[model]]\nsource = '{EXAMPLES / 'cntk'}'\nverify = 'off'\n"
    defaults = "[defaults]\ntrust-pickle = true\narg = { colour = 3 }\ndim = { seq = 4 }\n"
    Path("models.toml").write_text(f"{defaults}{model}name = 'plain'\n{model}name = 'own'\narg = {{ shade = 1 }}")
    plain, own = onnxport.smoke("models.toml", jobs=2).models
    assert plain.outcome == "passed"
    assert [(problem.code, problem.where) for problem in own.problems] == [("unused_option", "--arg shade")]


def test_a_folder_with_two_models_is_refused():
    shutil.copytree(EXAMPLES / "caffe", "models")
    shutil.copy("models/deploy.prototxt", "models/deploy_large.prototxt")
    (problem,) = onnxport.export("models").problems
    assert problem.code == "ambiguous_source"
    assert "deploy.prototxt, deploy_large.prototxt" in problem.message


def test_a_setting_has_its_defaults_type():
    job = Job(args={"stage": 2, "scale": 1, "crop": "middle"})
    assert (job.setting("stage", ""), job.setting("scale", 0.5), job.setting("other", 7)) == ("2", 1.0, 7)
    with pytest.raises(UsageError, match="takes aligned or corner"):
        job.setting("crop", "corner", ["aligned", "corner"])


def test_a_users_caffe_layer_gets_the_saved_blobs():
    text = (EXAMPLES / "caffe" / "deploy.prototxt").read_text()
    Path("net.prototxt").write_text(
        text.replace('"InnerProduct"', '"Dense"').replace("inner_product_param", "dense_param")
    )
    Path("mine.py").write_text(
        HEADER + "@ops.register('Dense')\ndef dense(b, op):\n    op.ignore(*op.unread())\n"
        "    return b.dense(*op.take(3), 1, transposed=True)\n"
    )
    weights, recording = (next((EXAMPLES / "caffe").glob(pattern)) for pattern in ("*.caffemodel", "*.npz"))
    report = onnxport.export("net.prototxt", weights=weights, expect=recording, converters="mine.py")
    assert report.raise_for_status().verification.reference == "recorded"


def test_a_users_caffe2_operator():
    Path("net.pbtxt").write_text(
        'op { input: "x" output: "y" type: "Times" arg { name: "by" f: 3 } } external_output: "y"'
    )
    Path("mine.py").write_text(SCALING.format("Times", "op.number('by')"))
    assert (
        result_of(onnxport.export("net.pbtxt", inputs="x=1,3", converters=["mine.py"], verify="off")) == 3 * X
    ).all()


@pytest.mark.live("chainer")
def test_a_users_chainer_function():
    Path("net.py").write_text(
        "import chainer\nimport numpy as np\n"
        "class Times(chainer.FunctionNode):\n"
        "    def __init__(self, by):\n        self.by = by\n"
        "    def forward(self, inputs):\n        return np.einsum('ij,->ij', inputs[0], np.float32(self.by)),\n"
        "class Net(chainer.Chain):\n    def forward(self, x):\n        return Times(3.0).apply((x,))[0]\n"
    )
    Path("mine.py").write_text(SCALING.format("Times", "op.number('by')"))
    report = onnxport.export("net.py:Net", inputs="x=batch,3", converters="mine.py", verify="require")
    assert (result_of(report) == 3 * X).all()


@pytest.mark.parametrize(
    ("code", "problem", "words"),
    [
        ("x = (", "converter_failed", "line 1"),
        ("x = 1", "no_converters", "registers no converter"),
        (SCALING.format("Times", "missing"), "converter_failed", "Times fails at line 5 (NameError"),
        (HEADER + "ops.register('Times')(lambda b, op: None)", "converter_failed", "not a Value"),
        (SCALING.format("Times", "b.compare('Greater', op.inputs[0], 0)"), "converter_failed", "line 5 (ValueError"),
        (
            SCALING.format("Times", "b.pad(op.inputs[0], [0], [0], 'zeros')"),
            "converter_failed",
            "not one of 'constant'",
        ),
        (SCALING.format("Times", "'two'"), "converter_failed", "line 5 (TypeError: numbers are needed"),
        (SCALING.format("Times", "b.ints([2])"), "converter_failed", "line 5: Mul cannot take"),
        (SCALING.format("Times", "b.softmax(op.inputs[0], 5)"), "converter_failed", "line 5: axis 5 does not exist"),
    ],
)
def test_a_mistake_in_a_converters_file_is_located(code, problem, words):
    Path("net.pbtxt").write_text('op { input: "x" output: "y" type: "Times" } external_output: "y"')
    Path("mine.py").write_text(code)
    (found,) = onnxport.export("net.pbtxt", inputs="x=1,3", converters="mine.py").problems
    assert (found.code, found.file) == (problem, "mine.py")
    assert words in found.message


@pytest.mark.parametrize(
    "factor",
    [
        "b.op('Relu', op.inputs[0], shape=[3, 3])",
        "b.op('Pad', op.inputs[0], b.ints([0] * 4), mode='replicate')",
        "b.gather(op.inputs[0], b.ints([9]), 1)",
        "op.number('sharpness')",
    ],
)
def test_a_mistake_that_shows_later_names_the_converters_file(factor):
    Path("net.pbtxt").write_text('op { input: "x" output: "y" type: "Times" } external_output: "y"')
    Path("mine.py").write_text(SCALING.format("Times", factor))
    report = onnxport.export("net.pbtxt", inputs="x=1,3", converters="mine.py")
    assert any("mine.py" in f"{problem.file} {problem.message}" for problem in report.problems)
