"""The exporter as a whole: heads, names, options, and files that are not what they should be."""

import random
import re

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._formats.wire import field_header
from onnxport._runtime.ort import Session
from tests.cntk.large_container import to_large_container
from tests.cntk.recorded import MODELS, UNUSUAL
from tests.support.running import assert_computes, cli, cli_json, codes

DOUBLER = "UserDefinedFunction onnxport_worker.unusual.Doubler"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    UNUSUAL.unpack(tmp_path)
    monkeypatch.chdir(tmp_path)


def export(source, **options):
    return onnxport.export(source, "model.onnx", **{"verify": "off", **options})


def export_bytes(content, tmp_path):
    (tmp_path / "given").write_bytes(content)
    return export("given", framework="cntk")


def names(specs):
    return [spec.name for spec in specs]


@pytest.mark.parametrize("source", ["trained", "only_heads", "own_loss", "saved_as_v1", "checkpoint", "own_checkpoint"])
def test_heads_are_dropped_by_what_they_compute(source):
    report = export(source).raise_for_status()
    assert (names(report.inputs), names(report.outputs)) == (["features"], ["loss"])
    assert codes(report.warnings) == ["heads_dropped"]
    assert "truth" in report.warnings[0].message
    assert_computes("model.onnx", UNUSUAL.runs)


def test_an_input_that_only_masks_is_no_label():
    report = export("masked").raise_for_status()
    assert (sorted(names(report.inputs)), names(report.outputs), report.warnings) == (
        ["mask", "x"],
        ["z", "masked"],
        [],
    )


def test_repeated_and_missing_names_give_way_to_uids():
    report = export("same_names").raise_for_status()
    assert re.fullmatch(r"x Input\d+", " ".join(names(report.inputs)))
    assert re.fullmatch(r"Plus\d+_Output_0 z Times\d+_Output_0 Abs\d+_Output_0", " ".join(names(report.outputs)))


def test_output_takes_a_name_or_a_uid():
    (problem,) = export("same_names", outputs="y").problems
    assert problem.code == "ambiguous_output"
    uid = re.search(r"Tanh\d+_Output_0", problem.message)[0]
    for word in (uid, uid.removesuffix("_Output_0")):
        (spec,) = export("same_names", outputs=word).raise_for_status().inputs
        data = np.float32([[0, 1, -2]])
        assert_computes("model.onnx", [{"inputs": {spec.name: data}, "outputs": {word: np.tanh(data)}}])


def test_output_can_ask_for_a_head():
    report = export("trained", outputs=["z", "loss"]).raise_for_status()
    assert not report.warnings
    run, truth = UNUSUAL.runs[0], np.eye(3, dtype=np.float32)[:2]
    logits = run["outputs"]["loss"]
    entropy = np.log(np.exp(logits).sum(1)) - (logits * truth).sum(1)
    got = Session("model.onnx").run(run["inputs"] | {"truth": truth})["z"]
    np.testing.assert_allclose(got.ravel(), entropy, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"outputs": "hiden"}, "unknown_output", "Did you mean hidden?"),
        ({"outputs": "features"}, "bad_output", "is an input"),
        ({"inputs": "features=batch,5"}, "bad_input", "[batch, 4]"),
        ({"inputs": "4"}, "bad_input", "[batch, 4]"),
    ],
)
def test_wrong_options(options, code, words):
    report = export("trained", **options)
    assert (report.status, codes(report.problems)) == ("usage", [code])
    assert words in report.problems[0].message


def test_weights_are_refused_since_the_file_holds_its_own():
    (problem,) = export("trained", weights="none").problems
    assert (problem.code, problem.where) == ("unused_option", "--weights")


@pytest.mark.slow
def test_every_refusal_is_listed_and_no_user_code_is_imported(tmp_path):
    (tmp_path / "onnxport_worker.py").write_text("open('imported', 'w')")
    code, document = cli_json("export", "refused", "-o", "model.onnx", cwd=tmp_path)
    assert code == 3
    found = {problem.get("op"): problem["message"] for problem in document["problems"]}
    assert found.keys() >= {"RandomDistribution", "Reshape", "Convolution", "Pooling"}
    assert found[DOUBLER] == "its code is not in the file"
    assert "--output" in found[None]
    assert not (tmp_path / "imported").exists()
    assert not (tmp_path / "model.onnx").exists()
    assert export("refused", outputs="before").ok


def test_a_suggested_cut_holds_weights_and_goes_by_name():
    assert export("refused").problems[-1].message.endswith("add --output before")
    assert codes(export("nothing_to_cut").problems) == ["unsupported_operator"]


def test_cntk_is_never_asked_to_load_a_user_function():
    report = export("refused", outputs="before", verify="require")
    assert report.status == "unavailable"
    assert "would import" in report.problems[0].message


def test_inspect():
    report = onnxport.inspect("trained").raise_for_status()
    assert (report.framework, report.format, report.parameters) == ("cntk", "CNTK v2", 38)
    assert report.operators == {"Times": 2, "Plus": 1, "Tanh": 1}
    assert list(map(str, report.inputs + report.outputs)) == ["features [batch, 4] float32", "loss [batch, 3] float32"]
    assert DOUBLER in [problem.op for problem in onnxport.inspect("refused").unsupported]


@pytest.mark.slow
def test_the_learners_file_points_to_the_model():
    done = cli("export", "checkpoint.ckp")
    assert done.returncode == 1
    assert "Pass 'checkpoint'" in " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_brainscript_points_to_the_model(encoding, tmp_path):
    script = 'command = Train\r\nTrain = {\r\n  action = "train"\r\n  BrainScriptNetworkBuilder = {}\r\n}\r\n'
    (tmp_path / "net.cntk").write_text(script, encoding)
    (problem,) = export("net.cntk").problems
    assert problem.code == "not_a_model"
    assert "modelPath" in problem.message


@pytest.mark.parametrize("name", ["lstm", "double_dense", "half_precision"])
def test_the_large_container_gives_the_same_model(name, tmp_path):
    content = MODELS[name].files["model.cntk"]
    export_bytes(content, tmp_path).raise_for_status()
    plain = (tmp_path / "model.onnx").read_bytes()
    export_bytes(to_large_container(content), tmp_path).raise_for_status()
    assert (tmp_path / "model.onnx").read_bytes() == plain


SAMPLES = {
    "v1": MODELS["v1_classifier_18"].files["model.cntk"],
    "v1 loop": MODELS["v1_tagger_12"].files["model.cntk"],
    "v2": MODELS["crops"].files["model.cntk"],
    "v2 loop": MODELS["cells_by_hand"].files["model.cntk"],
    "large": to_large_container(UNUSUAL.files["own_loss"]),
    "decoder": MODELS["decoder_as_long_as_its_input"].files["model.cntk"],
}


@pytest.mark.parametrize("kind", ["v1", "v2", "large"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.999])
def test_a_truncated_file_is_reported_with_an_offset(kind, share, tmp_path):
    (problem,) = export_bytes(SAMPLES[kind][: int(len(SAMPLES[kind]) * share)], tmp_path).problems
    assert problem.code == "truncated_file"
    assert re.fullmatch(r"byte \d+", problem.where)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SAMPLES)
def test_damaged_files_end_in_a_result_or_a_clear_error(kind, tmp_path):
    rng = random.Random(0)
    for _ in range(100):
        content = bytearray(SAMPLES[kind])
        content[rng.randrange(len(content))] = rng.choice([0, 1, 2, 3, 127, 255, rng.randrange(256)])
        report = export_bytes(content, tmp_path)
        assert {"internal_error", "checker_failed", "out_of_memory"}.isdisjoint(codes(report.problems)), report.problems


@pytest.mark.corpus
def test_published_lstms_become_onnx_lstms(corpus):
    for name in ("v1_14_slu_forward", "v2_atis_lstm", "v2_ann_airq_lstm"):
        export(corpus / "cntk" / name / "model.cntk").raise_for_status()
        kinds = {node.op_type for node in onnx.load("model.onnx").graph.node}
        assert kinds & {"LSTM", "Scan"} == {"LSTM"}


def test_a_users_converter_stands_in_for_a_user_function(tmp_path):
    code = "from onnxport.graph import Registry\nops = Registry()\n"
    code += "ops.register('Doubler')(lambda b, op: b.mul(op.inputs[0], 2))"
    (tmp_path / "mine.py").write_text(code)
    assert DOUBLER in [problem.op for problem in onnxport.inspect("refused").unsupported]
    left = [problem.op for problem in onnxport.inspect("refused", converters="mine.py").unsupported]
    assert "RandomDistribution" in left
    assert DOUBLER not in left


@pytest.mark.slow
def test_a_graph_past_the_node_limit_is_refused_before_it_is_decoded(tmp_path):
    def field(number, payload):
        return field_header(number, len(payload)) + payload

    undecodable = field(1, field(15, b""))
    entry = field(1, b"primitive_functions") + field(2, field(11, undecodable * 500_001))
    assert codes(export_bytes(b"\x08\x01" + field(2, entry), tmp_path).problems) == ["limit_exceeded"]
