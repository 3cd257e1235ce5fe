"""Small models, sound and faulty, written in ONNX's text syntax."""

import re

import numpy as np
import onnx

from onnxport._check.examine import examine
from onnxport._formats.opening import parts_of
from tests.support.running import codes

RELU = "g (float[batch, 4] x) => (float[batch, 4] y) { [relu] y = Relu(x) }"
DENSE = "g (float[batch, 32] x) => (float[batch, 32] y) { [dense] y = MatMul(x, w) }"
BAKED = """g (float[batch, 4] x) => (float[1, 2, 2] y) {
    shape = Constant <value_ints = [1, 2, 2]> ()
    [baked] y = Reshape(x, shape)
}"""
FIVE_FAULTS = """g (float[2, 3] x, int64[2, 3] i, float[4, 5] w) => (float[2, 3] a, float[2, 3] b, float[2, 3] c,
                                                                    float[2, 3] d, float[2, 5] e) {
    [unknown] a0 = Frobnicate(x)
    a = Relu(a0)
    [dangling] b0 = Add(x, ghost)
    b = Relu(b0)
    [attribute] c0 = Relu <slope = 2.0> (x)
    c = Relu(c0)
    [mixed] d0 = Add(x, i)
    d = Relu(d0)
    [shapes] e0 = MatMul(x, w)
    e = Relu(e0)
}"""
WEIGHTS = np.random.default_rng(0).standard_normal((32, 32), np.float32)


def parse(text):
    """onnx 1.17 reads neither a node's `[name]` nor an omitted input, so both pass through its parser in disguise."""
    text = re.sub(r"(?<!\w)\[(\w+)\] (?=[\w, ]+ = )", r"NAME_\1, ", text)
    model = onnx.parser.parse_model(re.sub(r'""(?=, \w)', "OMITTED", text))
    for node in (part for part in parts_of(model) if isinstance(part, onnx.NodeProto)):
        node.input[:] = ["" if name == "OMITTED" else name for name in node.input]
        if node.output and node.output[0].startswith("NAME_"):
            node.name = node.output.pop(0).removeprefix("NAME_")
    return model


def build(text, *, opset=18, ir=10, domains=(), **weights):
    imports = ", ".join([f'"" : {opset}', *(f'"{domain}" : 1' for domain in domains)])
    model = parse(f"<ir_version: {ir}, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items())
    return model


def save(path, text, **options):
    path.write_bytes((build(text, **options) if isinstance(text, str) else text).SerializeToString())
    return path


def examined(folder, text, *, run=True, **options):
    """The result for a model, worked out in this process."""
    return examine(str(save(folder / "model.onnx", text, **options)), run=run)


def assert_clean(result):
    assert (result.status, result.problems, result.warnings) == ("ok", [], [])
    assert result.runs


def only_fault(result, code):
    assert (result.status, codes(result.problems), result.warnings) == ("invalid", [code], [])
    return result.problems[0]


def only_warning(result, code):
    assert (result.status, result.problems, codes(result.warnings)) == ("ok", [], [code])
    return result.warnings[0]
