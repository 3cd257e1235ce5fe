"""The folder has all that its tokenizer needs, and the graph takes what that gives."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

import onnxport
from onnxport._formats.task_folder import read_folder
from onnxport._runtime.ort import Session
from tests.pytorch.hub.tiny import (
    SPEECH,
    TEXT,
    WORDS,
    answered,
    edit_json,
    exported,
    names,
    refused,
    save,
    tokenizer,
    write_json,
)

pytestmark = pytest.mark.slow

SENTENCE = "the capital of france"


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def test_a_tokenizer_s_further_files_and_inputs_are_kept():
    Path("words.txt").write_text("\n".join(WORDS))
    write_json("table.json", {word: index for index, word in enumerate(WORDS)})
    words = transformers.RoCBertTokenizer("words.txt", "table.json", "table.json")
    tables = {
        "shape_vocab_size": 20,
        "pronunciation_vocab_size": 20,
        "shape_embed_dim": 4,
        "pronunciation_embed_dim": 4,
    }
    model = save("model", "RoCBertForSequenceClassification", words, **TEXT, **tables)
    feed = words(SENTENCE, return_tensors="pt")
    assert set(names(exported("model").inputs)) == set(feed)
    np.testing.assert_allclose(answered(text=SENTENCE).arrays["logits"], model(**feed).logits.detach(), atol=1e-5)


def test_the_graph_takes_segments_that_its_model_does_not_read():
    model = save("model", "DistilBertModel", tokenizer(segments=True), **TEXT, hidden_dim=8)
    exported("model")
    feed = dict(transformers.AutoTokenizer.from_pretrained("out")([SENTENCE], return_tensors="np"))
    want = model(torch.tensor(feed["input_ids"]))[0].detach()
    np.testing.assert_allclose(Session("out/model.onnx").run(feed)["last_hidden_state"], want, atol=1e-5)
    assert onnxport.check("out").problems == []


def test_a_tokenizer_that_finds_no_tokens_does_not_stop_the_export():
    save("model", "Qwen2ForCausalLM", tokenizer(marks=False), **TEXT, num_key_value_heads=1)
    exported("model")


def test_a_damaged_tokenizer_is_an_error():
    save("model", "BertModel", tokenizer(), **TEXT)
    Path("model/tokenizer.json").write_text("{")
    refused("invalid", "bad_processor", "hf:model")


def test_a_folder_whose_tokenizer_differs_is_not_published(monkeypatch):
    save("model", "BertModel", tokenizer(), **TEXT)
    changed = lambda saved, _: saved | {"model_input_names": ["input_ids"]}  # noqa: E731
    monkeypatch.setattr("onnxport_pytorch.hub.companions._tokenizer_settings", changed)
    assert "other tokens" in refused("invalid", "bad_processor", "hf:model")


def test_a_missing_library_is_named_and_the_files_are_not_blamed(monkeypatch):
    save("model", "BertModel", **TEXT)
    write_json("model/tokenizer_config.json", {"tokenizer_class": "XLMTokenizer"})
    monkeypatch.setitem(sys.modules, "sacremoses", None)
    assert "pip install sacremoses" in refused("unavailable", "not_installed", "hf:model")


def test_the_configuration_has_its_defaults_and_none_of_the_export_s_own_settings():
    save("model", "LlamaForCausalLM", tokenizer(), **TEXT)
    edit_json("model/config.json", head_dim=None, **{"transformers.js_config": {"dtype": "q4"}})
    exported("model", verify="off", args={"rms_norm_eps": 0.5})
    written = json.loads(Path("out/config.json").read_text())
    assert (written["head_dim"], written["use_cache"], written["rms_norm_eps"]) == (4, True, 0.5)
    assert "transformers.js_config" not in written


def test_lower_precisions_are_added_beside_the_graphs_and_leave_with_them():
    save("model", "BertModel", tokenizer(), **TEXT | {"hidden_size": 64, "initializer_range": 0.05})
    exported("model", layout="transformers.js", external_data=True)
    Path("out/notes.txt").write_text("mine")
    Path("texts.txt").write_text("\n".join(f"{SENTENCE} {word}" for word in WORDS))
    before = contents("out")
    assert {"onnx/model.onnx", "onnx/model.onnx_data"} <= before.keys()
    onnxport.optimize("out", precision="fp16", external_data=True).raise_for_status()
    onnxport.optimize("out", precision="fp16").raise_for_status()
    onnxport.optimize("out", precision="int8", text_file="texts.txt").raise_for_status()
    after = contents("out")
    assert after.keys() - before.keys() == {"onnx/model_fp16.onnx", "onnx/model_quantized.onnx"}
    assert [name for name in before if before[name] != after[name]] == ["onnxport.json"]
    assert len(onnxport.check("out").raise_for_status().files) == 3
    onnxport.optimize("out", "copy", precision="fp16").raise_for_status()
    assert read_folder("copy").files.keys() == read_folder("out").files.keys()
    assert answered("copy", text=SENTENCE).answer == answered(text=SENTENCE).answer

    Path("out/onnx/model_fp16.onnx").write_bytes(b"edited")
    assert onnxport.optimize("out", precision="fp16").problems[0].code == "output_not_ours"
    exported("model", verify="off")
    assert {name for name in contents("out") if "/" in name or name == "notes.txt"} == {
        "onnx/model_fp16.onnx",
        "notes.txt",
    }


def test_transformers_js_gets_a_tokenizer_that_it_can_read_or_the_export_stops():
    save("model", "Wav2Vec2ForCTC", transformers.Wav2Vec2FeatureExtractor(), **SPEECH, initializer_range=0.5)
    write_json("vocab.json", {letter: index for index, letter in enumerate(["<pad>", "<s>", "</s>", "|", "A", "B"])})
    (letters := transformers.Wav2Vec2CTCTokenizer("vocab.json", unk_token="<s>")).save_pretrained("model")
    exported("model", layout="transformers.js")
    ids = [4, 4, 0, 4, 3, 3, 5]
    assert Tokenizer.from_file("out/tokenizer.json").decode(ids) == letters.decode(ids) == "AA B"
    save("bytes", "BertModel", transformers.ByT5Tokenizer(), **TEXT)
    refused("unsupported", "unsupported_tokenizer", "hf:bytes", layout="transformers.js")


def test_a_layout_needs_a_task():
    refused("usage", "bad_option", "hf:model", "out.onnx", None, layout="transformers.js")
