"""Naming a model, and calling it."""

import http.server
import threading

import numpy as np
import pytest

import onnxport
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import read_onnx
from onnxport._runtime.ort import Session
from onnxport.plugin import Job
from onnxport_chainer.exporter import ChainerExporter
from tests.chainer.models import FIRST_LINE, IMPORTS, model_code
from tests.chainer.zoo import export_seeded
from tests.support.running import cli_json, codes

live = pytest.mark.live("chainer")
LINEAR = model_code("return self.a(x)", a="L.Linear(4, 3)")


def names(specs):
    return [spec.name for spec in specs]


@pytest.mark.parametrize(
    ("source", "code", "expected"),
    [
        ("googlenet", "", True),
        ("chainercv2:resnet10", "", True),
        ("vgg16_bn", "", False),
        ("net.py:Net", "\ufeffimport chainer.links as L", True),
        ("net.py:Net", "import numpy as np, chainer\r\n", True),
        ("net:Net", '"""Text."""\nfrom chainer import Chain', True),
        ("net.py:Net", "import torch  # ported: import chainer", False),
        ("missing.py:Net", "", False),
    ],
)
def test_recognises(source, code, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(code, encoding="utf-8")
    assert ChainerExporter().recognises(Job(source=source)) is expected


@pytest.mark.parametrize("source", ["resnet15", "net.py", "weights.npz", "a b:c"])
def test_a_source_that_names_no_code_is_explained(source, tmp_path):
    report = onnxport.export(source, tmp_path / "model.onnx", framework="chainer")
    assert (report.status, codes(report.problems)) == ("usage", ["bad_source"])


@pytest.mark.slow
@pytest.mark.usefixtures("no_environments")
def test_without_chainer_the_command_is_given(tmp_path):
    code, report = cli_json("export", "googlenet", "--from", "chainer", cwd=tmp_path)
    assert code == 5
    assert "onnxport env install chainer" in report["problems"][0]["message"]


@pytest.mark.slow
@live
def test_from_the_command_line(tmp_path):
    folder = tmp_path / "my modèles"
    folder.mkdir()
    (folder / "layers.py").write_text("import chainer.links as L\ndef dense(n): return L.Linear(None, n)")
    (folder / "net.py").write_text(
        f"{IMPORTS}from layers import dense\n"
        "def make(n_out): return L.Classifier(chainer.Sequential(dense(n_out), F.relu))"
    )
    options = ["--arg", "n_out=7", "--weights", "none", "--input", "batch,2,3", "--verify", "require"]
    code, report = cli_json("export", f"{folder}/net.py:make", *options, cwd=tmp_path)
    assert code == 0, report
    assert report["outputs"][0]["shape"] == ["batch", 7]
    assert report["verification"]["reference"] == "framework"
    assert codes(report["warnings"]) == ["heads_dropped", "untrained_weights"]
    assert sorted(path.name for path in folder.iterdir()) == ["layers.py", "net.py"]


@live
@pytest.mark.parametrize("source", ["models/net.py:Net", "models.net:Net", "models.net:Net.half", "models.net:model"])
def test_packages_methods_and_instances(export, tmp_path, source):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/__init__.py").write_text("")
    (tmp_path / "models/sizes.py").write_text("OUT = 3")
    code = model_code("return self.a(x)", a="L.Linear(4, OUT)") + "    def half(self, z): return self(z) / 2\n"
    (tmp_path / "models/net.py").write_text(f"from .sizes import OUT\n{code}model = Net()")
    report = export(LINEAR, "batch,4", source).raise_for_status()
    assert names(report.inputs) == ["z" if source.endswith("half") else "x"]


@live
@pytest.mark.parametrize(
    ("code", "options", "status", "words"),
    [
        (LINEAR, {"source": "net.py:Nett"}, "usage", "Did you mean Net?"),
        (LINEAR, {"inputs": ""}, "usage", "--input x="),
        (LINEAR, {"inputs": "2,4 2,4"}, "usage", "too many --input"),
        (LINEAR, {"args": {"n": 1}}, "usage", "--arg"),
        (LINEAR, {"outputs": "aa"}, "usage", "Did you mean a?"),
        (LINEAR, {"inputs": "x=batch,5"}, "invalid", f"net.py:{FIRST_LINE}"),
        (model_code("return x", "x, mask"), {}, "usage", "--input mask="),
        (model_code("return x[:, 0] * F.cast(t, 'f')", "x, t"), {}, "usage", "--input t="),
        (model_code("return self.a(x)", a="L.EmbedID(3, 3)"), {}, "invalid", ":int32"),
        (model_code("return undefined"), {}, "invalid", f"net.py:{FIRST_LINE}: NameError"),
        (model_code("print x"), {}, "invalid", f"net.py:{FIRST_LINE} (SyntaxError"),
        (LINEAR, {"call": {"scale": 2}}, "usage", "the model takes x"),
        (LINEAR, {"call": {"x": 2}}, "usage", "both --call and --input"),
        (LINEAR, {"inputs": "x=2,4 x.a=2,4"}, "usage", "both x and a part"),
        (model_code("self.a(x)", a="L.Linear(4, 3)"), {}, "usage", "--output: a"),
        (model_code("self.a.W.array[0] = 0", a="L.Linear(4, 3)"), {}, "invalid", "writes into a parameter"),
        (f"import cupy_extras\n{model_code('return cupy_extras.f(x)')}", {}, "unavailable", "--with cupy_extras"),
        (model_code("raise SystemExit(0)"), {}, "invalid", f"net.py:{FIRST_LINE}"),
        (model_code("import os; os._exit(0)"), {}, "invalid", "Chainer stopped"),
        (f"{IMPORTS}def Net(): return 3", {}, "usage", "not a model"),
        (f"{IMPORTS}class Net(chainer.Chain): pass", {}, "usage", "Name the method"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_mistakes_are_explained(export, code, options, status, words):
    report = export(code, **options)
    assert report.status == status, report.problems
    assert words in report.problems[0].message


@live
@pytest.mark.parametrize("inputs", ["x=batch,4", "x=batch,4 t=batch:int32"])
def test_the_loss_gives_way_to_the_prediction(export, inputs):
    body = """
    side, h = self.side(x), self.main(x)
    loss = 0.3 * F.softmax_cross_entropy(side, t) + F.softmax_cross_entropy(h, t)
    chainer.report({'loss': loss, 'accuracy': F.accuracy(h, t)}, self)
    return loss
    """
    report = export(model_code(body, "x, t", side="L.Linear(4, 2)", main="L.Linear(4, 3)"), inputs).raise_for_status()
    assert [str(spec) for spec in report.inputs + report.outputs] == ["x [batch, 4] float32", "y [batch, 3] float32"]
    assert "heads_dropped" in codes(report.warnings)


@live
@pytest.mark.parametrize(
    ("loss", "inputs"),
    [
        ("F.mean_squared_error(t, h)", "x=batch,4"),
        ("F.mean_absolute_error(t * 2, h)", "x=batch,4 t=batch,3"),
        ("F.mean(F.sum(F.squared_error(t, h), 1))", "x=batch,4"),
        ("F.mean_squared_error(x[:, :3], h)", "x=batch,4"),
    ],
)
def test_the_label_may_be_on_either_side(export, loss, inputs):
    report = export(model_code(f"h = self.a(x)\nreturn {loss}", "x, t", a="L.Linear(4, 3)"), inputs).raise_for_status()
    assert [str(spec) for spec in report.inputs + report.outputs] == ["x [batch, 4] float32", "y [batch, 3] float32"]
    assert "Gemm" in onnxport.inspect("model.onnx").operators


@live
@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("chainer.distributions.Normal(h, log_scale=h * 2)", ["loc", "scale"]),
        ("ActionValue(h)", ["q_values", "best"]),
        ("ActionValue(h), F.sum(h, 1)", ["y0_q_values", "y0_best", "y1"]),
    ],
)
def test_a_returned_object_gives_its_variables(export, result, expected):
    code = model_code(f"h = self.a(x)\nreturn {result}", a="L.Linear(4, 3)") + (
        "class ActionValue:\n    def __init__(self, q):\n"
        "        self.q_values, self.__best, self.xp, self.bounds, self.format = q, F.max(q, 1), np, np.ones(2), F.relu"
    )
    assert names(export(code).raise_for_status().outputs) == expected


@live
def test_constants_dictionaries_lists_and_sums_of_axes(export):
    body = "h = F.concat([batch['past'], parts[1]['new'] * scale]) * batch['mask']\nreturn h + parts[0]"
    inputs = "batch.past=n,past batch.mask=n,past+seq parts.0=n,1 parts.1.new=n,seq"
    report = export(model_code(body, "batch, parts, *, scale"), inputs, call={"scale": 3}).raise_for_status()
    assert report.verification.sizes.keys() >= {"n", "past", "seq"}
    feed = {"batch.past": [[1]], "batch.mask": [[1, 1, 0]], "parts.0": [[10]], "parts.1.new": [[2, 3]]}
    result = Session("model.onnx").run({name: np.float32(values) for name, values in feed.items()})
    assert result["y"].tolist() == [[11, 16, 10]]


@live
def test_data_gives_the_shapes_and_the_sizes_to_trace_at(export):
    code = model_code("return self.a(F.sum(self.words(x), 1))", words="L.EmbedID(9, 4)", a="L.Linear(4, 3)")
    report = export(code, "", data=[np.ones((2, 5), np.int32), np.ones((3, 7), np.int32)]).raise_for_status()
    assert [str(spec) for spec in report.inputs] == ["x [batch, length] int32"]
    assert export("return F.max_pooling_2d(x, 100)", "x=batch,1,h,w", data=np.ones((1, 1, 210, 210), np.float32)).ok


@live
def test_names_of_inputs_and_outputs(export):
    body = "self.kept = self.a(self.a(x)) - z * scale\nreturn self.kept, [x * 2, None], {'score': z + 1}"
    code = model_code(body, "x, z, scale=2", a="L.Linear(4, 4)")
    report = export(code, "z=batch,1 image=batch,4").raise_for_status()
    assert (names(report.inputs), names(report.outputs)) == (["z", "image"], ["y0", "y1_0", "score"])
    report = export(code, "z=batch,1 batch,4", outputs=["a@2", "a", "self.kept"]).raise_for_status()
    assert names(report.outputs) == ["a@2", "a", "self.kept"]


@live
def test_inspect_needs_neither_weights_nor_inputs(export):
    export(model_code("return F.lgamma(self.a(x))", a="L.Linear(3)"))
    bare = onnxport.inspect("net.py:Net").raise_for_status()
    assert (bare.operators, bare.parameters, names(bare.inputs)) == ({"Linear": 1}, None, ["x"])
    traced = onnxport.inspect("net.py:Net", inputs="batch,4").raise_for_status()
    assert (traced.parameters, [problem.op for problem in traced.unsupported]) == (15, ["LGamma"])
    assert onnxport.inspect("vgg16", framework="chainer").parameters == 138_357_544


@live
@pytest.mark.usefixtures("chainer")
def test_a_chainercv2_model_verifies(tmp_path):
    report = export_seeded("chainercv2:shufflenetv2_wd2", tmp_path).raise_for_status()
    assert not report.warnings
    assert report.verification.sizes == {"batch": [1, 2, 3]}
    assert list(read_metadata(read_onnx(report.output).model).preprocessing.resize) == [256]


@live
def test_any_layer_of_a_vision_link(export):
    options = {"framework": "chainer", "outputs": ["pool1", "inception_3a"]}
    report = export(LINEAR, "x=batch,3,32,32", "googlenet", **options).raise_for_status()
    assert [spec.shape for spec in report.outputs] == [("batch", 64, 8, 8), ("batch", 256, 4, 4)]


@pytest.fixture
def refusing_proxy():
    """All downloads go to a local server that has nothing."""

    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_error(404)

        do_CONNECT = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
@live
@pytest.mark.parametrize(("source", "asks"), [("googlenet", True), ("resnet50", False), ("chainercv2:resnet10", True)])
def test_published_weights_are_never_replaced(tmp_path, refusing_proxy, source, asks):
    proxy = f"http://127.0.0.1:{refusing_proxy.server_port}"
    variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "", "CHAINER_DATASET_ROOT": str(tmp_path)}
    variables |= {name.upper(): value for name, value in variables.items()}
    store = ["--arg", f"root={tmp_path}"] if ":" in source else []
    code, report = cli_json("export", "--from", "chainer", source, *store, cwd=tmp_path, env=variables)
    assert code == 5
    assert "--weights FILE" in report["problems"][0]["message"]
    assert "--weights none" in report["problems"][0]["message"]
    assert bool(refusing_proxy.asked) is asks
