"""A model's names stay text in every stream."""

import json
import re
from pathlib import Path

import onnx
import pytest

from onnxport._base.problems import printable
from tests.optimize.models import save
from tests.support.running import cli

NAME = "a\n::error::forged\r::warning::too\u2028\x1b]0;title\x07 ##[error]x ##vso[task.complete]"
OBEYED = re.compile(r"^\s*::|##\w*\[|[\x00-\x08\x0b-\x1f\u2028]", re.MULTILINE)


@pytest.fixture
def models(empty_folder):
    model = onnx.load(save("net.onnx", "g (float[batch, 4] x) => (float[batch, 4] y) { y = Frobnicate(x) }"))
    model.graph.node[0].name, model.graph.node[0].op_type = NAME, "::error::operator"
    onnx.save(model, "net.onnx")
    nodes = [{"op": "null", "name": NAME, "inputs": []}, {"op": "relu", "name": "y", "inputs": [[0, 0, 0]]}]
    Path("net-symbol.json").write_text(json.dumps({"nodes": nodes, "arg_nodes": [0], "heads": [[1, 0, 0]]}))
    Path("models.toml").write_text('[[model]]\nname = "net"\nsource = "net-symbol.json"\nweights = "none"')


@pytest.mark.slow
@pytest.mark.usefixtures("models")
@pytest.mark.parametrize(
    "words",
    [
        ["check", "net.onnx"],
        ["check", "net.onnx", "--json"],
        ["inspect", "net.onnx"],
        ["run", "net.onnx", "-v"],
        ["export", "net-symbol.json", "--weights", "none", "-v"],
        ["smoke", "models.toml", "-v"],
        ["inspect", "net.onnx", NAME],
    ],
    ids=lambda words: " ".join(words)[:40].partition("\n")[0],
)
def test_no_command_obeys_a_name(words):
    done = cli(*words)
    shown = done.stdout + done.stderr
    assert ":error::" in shown
    assert not OBEYED.findall(shown)
    assert "--json" not in words or json.loads(done.stdout)["problems"][0]["where"] == NAME


def test_ordinary_names_are_shown_as_they_are():
    names = ["aten::conv2d", "##ing", "#3 (y)", "café", "a[0]"]
    assert [printable(name) for name in names] == names
