from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._formats import writer
from onnxport._optimize import rewriting
from onnxport._optimize.passes import simplify
from onnxport._optimize.passes.network import Network
from tests.optimize.models import convnet, normal, operators, run, save
from tests.support.running import cli, cli_json, codes

ONNX_MODELS = Path(onnx.__file__).parent / "backend/test/data"


def test_folds_and_keeps_results_metadata_and_input(tmp_path):
    model = convnet(tmp_path / "a.onnx", metadata={"licence": "MIT", "onnxport.later": "kept"})
    before = model.read_bytes()
    report = onnxport.optimize(model, "b.onnx").raise_for_status()
    assert not {"BatchNormalization", "Sigmoid", "Add"} & set(operators("b.onnx"))
    x = normal(5, 3, 16, 16)
    np.testing.assert_allclose(run("b.onnx", data=x), run(model, data=x), atol=1e-5)
    assert model.read_bytes() == before
    assert report.verification.sizes["batch"][:3] == [1, 2, 3]
    onnxport.optimize("b.onnx", "c.onnx", opset=19).raise_for_status()
    stored = {entry.key: entry.value for entry in onnx.load("c.onnx").metadata_props}
    assert stored.items() >= {"licence": "MIT", "onnxport.later": "kept"}.items()
    assert stored["onnxport.optimized"] == '["simplified", "simplified", "opset 19"]'
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.onnx", "b.onnx", "c.onnx"]


def spoilt(network):
    return Network(network.proto(), network.weights | {"w3": network.weights["w3"] * np.float32(1.01)})


def test_a_wrong_simplification_is_replaced_by_a_milder_one(monkeypatch):
    def wrong_when_fusing(network, fuse, may_grow):
        return spoilt(network) if fuse else simplify.simplified(network, fuse=False)

    monkeypatch.setattr(rewriting, "simplified", wrong_when_fusing)
    report = onnxport.optimize(convnet("a.onnx"), "b.onnx").raise_for_status()
    assert "less_simplified" in codes(report.warnings)
    assert report.steps == ["folded constants"]
    assert report.max_error < 1e-5


def test_a_wrong_result_is_never_written(monkeypatch, tmp_path):
    monkeypatch.setattr(rewriting, "at_opset", lambda network, opset: spoilt(network))
    (tmp_path / "b.onnx").write_text("old")
    assert codes(onnxport.optimize(convnet("a.onnx"), "b.onnx", opset=17).problems) == ["needs_opset"]
    assert (tmp_path / "b.onnx").read_text() == "old"


def test_a_model_too_large_for_protobuf_keeps_its_weights_apart(monkeypatch):
    onnx.save(onnx.load(convnet("whole.onnx")), "a.onnx", save_as_external_data=True, location="weights")
    monkeypatch.setattr(simplify, "_MOST_SHOWN", 10_000)
    monkeypatch.setattr(writer, "SINGLE_FILE_LIMIT", 10_000)
    x = normal(16, 3, 16, 16)
    for precision in (None, "fp16", "int8"):
        report = onnxport.optimize("a.onnx", "b.onnx", precision=precision, data=x).raise_for_status()
        assert report.data_file == Path("b.onnx.data")
        assert report.before.size_bytes > 70_000
        np.testing.assert_allclose(run("b.onnx", data=x), run("whole.onnx", data=x), atol=0.1 if precision else 1e-5)
    assert codes(onnxport.optimize("a.onnx", "weights").problems) == ["output_is_input"]
    Path("weights").write_bytes(b"short")
    assert codes(onnxport.optimize("a.onnx", "b.onnx").problems) == ["external_data_short"]


def test_folding_does_not_store_a_tied_weight_twice():
    text = "g (int64[batch] ids) => (float[batch, 500] y) { e = Gather (w, ids) t = Transpose (w) y = MatMul (e, t) }"
    report = onnxport.optimize(save("a.onnx", text, w=normal(500, 100)), "b.onnx").raise_for_status()
    assert report.after.size_bytes < 1.01 * report.before.size_bytes


def test_an_unused_input_stays_and_ir_3_stays():
    text = "g (float[2, 4] x, float[1] idle, float[4] w) => (float[2, 4] y) { y = Add (x, w) }"
    onnxport.optimize(save("a.onnx", text, opset=8, ir=3, w=normal(4)), "b.onnx").raise_for_status()
    result = onnx.load("b.onnx")
    assert (result.ir_version, [info.name for info in result.graph.input]) == (3, ["x", "idle", "w"])


def test_an_axis_that_the_original_only_claims_is_dynamic():
    text = "g (float[batch, 4] x) => (float[2, 2, 2] y) { y = Reshape (x, shape) }"
    report = onnxport.optimize(save("a.onnx", text, shape=np.array([2, 2, 2])), "b.onnx").raise_for_status()
    assert "axis_not_varied" in codes(report.warnings)


def test_a_random_model_is_refused_with_the_reason():
    text = "g (float[2, 4] x) => (float[2, 4] y) { noise = RandomNormalLike (x) y = Add (x, noise) }"
    assert codes(onnxport.optimize(save("a.onnx", text), "b.onnx").problems) == ["random_model"]


@pytest.mark.parametrize(
    "folder", sorted(path for path in ONNX_MODELS.glob("simple/*") if "gradient" not in path.name), ids=lambda p: p.name
)
def test_onnx_test_models_keep_their_results(folder):
    def arrays(pattern):
        return [onnx.numpy_helper.to_array(onnx.load_tensor(p)) for p in sorted(folder.glob(f"*set_0/{pattern}*"))]

    graph = onnx.load(folder / "model.onnx").graph
    names = [info.name for info in graph.input if info.name not in {tensor.name for tensor in graph.initializer}]
    feed = dict(zip(names, arrays("input"), strict=True))
    try:
        want = run(folder / "model.onnx", **feed)
    except Exception as error:
        pytest.skip(f"ONNX Runtime cannot run the original here: {error}")
    is_numeric = all(array.dtype != object for array in feed.values())
    onnxport.optimize(folder / "model.onnx", "b.onnx", data=feed if is_numeric else None).raise_for_status()
    np.testing.assert_equal(run("b.onnx", **feed), want)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"precision": "int8"}, "no_samples"),
        ({"precision": "int2"}, "bad_option"),
        ({"precision": "int4"}, "no_samples"),
        ({"precision": "int4", "opset": 18}, "bad_opset"),
        ({"precision": "fp16", "min_agreement": 95}, "bad_option"),
        ({"precision": "fp16", "max_perplexity": 0.02}, "bad_option"),
        ({"precision": "fp16", "max_perplexity": 1.1}, "bad_option"),
        ({"prefer": "size"}, "bad_option"),
        ({"text_file": "a.onnx"}, "bad_option"),
        ({"precision": "int8", "data": normal(1, 3, 16, 16)}, "too_few_samples"),
        ({"precision": "fp16", "min_similarity": 1.5}, "bad_option"),
        ({"min_similarity": 0.9}, "bad_option"),
        ({"mean": "half"}, "bad_preprocessing"),
        ({"data": normal(4, 3, 8, 8)}, "data_does_not_fit"),
        ({"images": "."}, "no_photos"),
        ({"outputs": "feature"}, "unknown_output"),
        ({"inputs": "image=1,3,16,16"}, "unknown_input"),
        ({"inputs": "1,3,16"}, "bad_input"),
        ({"inputs": "1,3,16,16:uint8"}, "bad_input"),
        ({"inputs": "batch,3,height,width"}, "bad_input"),
        ({"dims": {"steps": 3}}, "bad_dim"),
        ({"opset": 3}, "bad_opset"),
        ({"opset": "17"}, "bad_argument"),
        ({"embed_preprocessing": True}, "bad_preprocessing"),
        ({"output": "a.onnx"}, "output_is_input"),
    ],
)
def test_a_wrong_request_writes_nothing(tmp_path, options, code):
    report = onnxport.optimize(convnet("a.onnx"), **options)
    assert (report.status, codes(report.problems)) == ("usage", [code])
    assert [path.name for path in tmp_path.iterdir()] == ["a.onnx"]


@pytest.mark.slow
def test_command_line(photos):
    files = sorted(photos.glob("*.png"))
    done = cli("optimize", convnet("a.onnx"), "--precision", "int8", "--scale", "1/255", "--image", *files)
    assert done.returncode == 0, done.stderr
    assert all(word in done.stdout for word in ("a.int8.onnx", "size", "latency", "similarity", "top class"))
    assert "Calibrating on 8 samples" in done.stderr
    code, document = cli_json("compare", "a.onnx", "a.int8.onnx", "--image", photos, "--scale", "1/255")
    assert (code, document["samples"]) == (0, 16)
    assert f"{document['similarity']:.7f}"[:7] in done.stdout
