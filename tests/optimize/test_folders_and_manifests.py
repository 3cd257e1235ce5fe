from pathlib import Path

import numpy as np
import pytest

import onnxport
from onnxport._formats.task_folder import read_folder, replacing_folder
from onnxport._smoke.manifest import read_manifest
from tests.optimize.models import convnet, normal, save
from tests.support.running import codes

ENCODER = """g (int64[batch, sequence] input_ids, int64[batch, sequence] attention_mask)
    => (float[batch, sequence, 64] last_hidden_state) { e = Gather (table, input_ids) last_hidden_state = Tanh (e) }"""
DECODER = """g (int64[batch, step] input_ids, float[batch, sequence, 64] encoder_hidden_states,
        float[batch, past, 64] past_key_values, bool[1] use_cache_branch)
    => (float[batch, step, 100] logits, float[batch, ?, 64] present) {
    e = Gather (table, input_ids)
    present = Concat <axis = 1> (past_key_values, e)
    context = ReduceMean <axes = [1]> (encoder_hidden_states)
    h = Add (e, context)
    logits = MatMul (h, head)
}"""
TEXT = {"input_ids": np.random.default_rng(0).integers(0, 100, (16, 7))}


@pytest.fixture
def folder(tmp_path):
    with replacing_folder(tmp_path / "task", "translation", "pytorch") as new:
        save(new / "encoder_model.onnx", ENCODER, opset=17, table=normal(100, 64))
        save(new / "decoder_model_merged.onnx", DECODER, opset=17, table=normal(100, 64), head=normal(64, 100))
        (new / "config.json").write_text('{"decoder_start_token_id": 3}')
    return tmp_path / "task"


def test_a_task_folder_is_quantised_on_what_a_user_gives_the_task(folder):
    report = onnxport.optimize(folder, "small", precision="int8", data=TEXT).raise_for_status()
    assert read_folder("small").files.keys() == read_folder(folder).files.keys()
    assert Path("small/config.json").read_text() == (folder / "config.json").read_text()
    assert [part.samples for part in report.files] == [16, 16]
    assert report.after.size_bytes < 0.45 * report.before.size_bytes


def test_a_decoder_is_halved_without_samples(folder):
    assert (
        onnxport.optimize(folder, "half", precision="fp16").raise_for_status().files[0].verification.verdict == "agrees"
    )


def test_a_folder_is_replaced_whole_or_not_at_all(folder):
    onnxport.optimize(folder, "small").raise_for_status()
    before = {path.name: path.read_bytes() for path in Path("small").iterdir()}
    assert onnxport.optimize(folder, "small", precision="int8", data=TEXT, min_similarity=1).status == "mismatch"
    assert {path.name: path.read_bytes() for path in Path("small").iterdir()} == before
    assert codes(onnxport.optimize(folder, folder).problems) == ["output_is_input"]
    assert codes(onnxport.optimize(folder, "small", outputs="h").problems) == ["bad_option"]


@pytest.mark.slow
def test_a_manifest_optimises_onnx_files_and_folders(photos, folder):
    convnet("a.onnx")
    Path("models.toml").write_text(
        '[[model]]\nname = "small"\nsource = "a.onnx"\nprecision = "int8"\nimage = "photos"\nscale = "1/255"\n'
        '[[model]]\nname = "task"\nsource = "task"\noptimize = true\nout = "simple"\n'
    )
    report = onnxport.smoke("models.toml", out_dir="out")
    assert report.ok, [model.problems for model in report.models]
    assert report.models[0].exports[0]["optimize"]["similarity"] >= 0.99
    assert Path("out/small.onnx").stat().st_size < 0.45 * Path("a.onnx").stat().st_size
    assert read_folder("out/simple").task == "translation"


def test_manifest_keys():
    Path("m.toml").write_text(
        '[defaults]\nsource = "a.pb"\nprecision = "fp16"\n'
        '[[model]]\nname = "a"\nmean = [1, 2, 3.5]\nembed-preprocessing = true\n'
        '[[model]]\nname = "b.1"\noptimize = false\ntask = "auto"\nopsets = [17, 18]\n'
    )
    a, b = read_manifest("m.toml")
    assert a.optimize == {"precision": "fp16", "embed_preprocessing": True}
    assert a.options["mean"] == "1.0,2.0,3.5"
    assert (b.optimize, b.files()) == (None, {17: "b.1.opset17", 18: "b.1.opset18"})
    Path("m.toml").write_text('[[model]]\nname = "a"\nsource = "a.pb"\nmin-similarity = 0.9\n')
    assert codes(onnxport.smoke("m.toml").problems) == ["missing_key"]


@pytest.mark.slow
def test_an_onnx_source_is_compared_with_its_recording():
    save("model.onnx", "g (float[batch, 4] x) => (float[batch, 4] y) { y = Relu (x) }")
    Path("m.toml").write_text('[[model]]\nname = "a"\nsource = "model.onnx"\noptimize = true\nexpect = "io.npz"\n')
    x = normal(8, 4)
    for y, is_right in ((np.maximum(x, 0), True), (np.tanh(x), False)):
        np.savez("io.npz", **{"in/x": x, "out/y": y})
        assert onnxport.smoke("m.toml").ok == is_right


def test_an_encoder_and_its_decoder_are_judged_together(tmp_path):
    """The decoder reads only a faint difference between the states, which rounding the encoder's table wipes out."""
    table, head = normal(100, 64), normal(64, 100)
    table[:, 32:], head[32:] = table[:, :32] + table[:, 32:] / 400, -head[:32]
    with replacing_folder(tmp_path / "task", "translation", "pytorch") as new:
        save(new / "encoder_model.onnx", ENCODER, opset=17, table=table)
        save(new / "decoder_model_merged.onnx", DECODER, opset=17, table=table / 1e4, head=head)
        (new / "config.json").write_text("{}")
    report = onnxport.optimize("task", "small", precision="int8", data=TEXT)
    assert [part.problems for part in report.files] == [[], []]
    assert (report.exit_code, "together" in report.problems[0].message) == (4, True)
    assert not Path("small").exists()
