"""Generation through a cache gives the tokens of Transformers' own `generate()`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers

import onnxport
from onnxport._runtime.ort import Session
from onnxport_pytorch.hub import caching
from tests.pytorch.hub.tiny import (
    TEXT,
    WORDS,
    answered,
    edit_json,
    exported,
    names,
    refused,
    save,
    tokenizer,
    unanswered,
    write_json,
    write_sound,
)

pytestmark = pytest.mark.slow

PROMPT = "the capital of France is"
ENDLESS = {"bos_token_id": None, "eos_token_id": None}
GPT2 = {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": len(WORDS), "initializer_range": 0.5} | ENDLESS


def tables(path, shape):
    return [t.name for t in onnx.load(path).graph.initializer if sorted(t.dims) == sorted(shape)]


def test_a_decoder_continues_a_prompt_and_stores_its_tied_table_once():
    words = tokenizer(marks=False)
    model = save("model", "GPT2LMHeadModel", words, **GPT2 | {"vocab_size": 20_000})
    model.generation_config.repetition_penalty = 1.5
    model.generation_config.save_pretrained("model")
    report = exported("model")
    assert (report.task, report.warnings) == ("text-generation", [])
    cache = ["0.key", "0.value"]
    assert names(report.inputs) == ["input_ids", "attention_mask", "position_ids"] + [
        f"past_key_values.{part}" for part in cache
    ]
    assert names(report.outputs) == ["logits"] + [f"present.{part}" for part in cache]
    assert len(tables("out/model.onnx", (20_000, 16))) == 1
    assert Path("out/tokenizer.json").read_bytes() == Path("model/tokenizer.json").read_bytes()
    want = model.generate(**words(PROMPT, return_tensors="pt"), max_new_tokens=12)[0, 5:]
    assert answered(text=PROMPT, max_tokens=12).arrays["tokens"].tolist() == want.tolist()
    assert "holds 1,024" in unanswered("text_too_long", text="we " * 1024)
    checked = onnxport.check("out", strict=True)
    assert (checked.problems, checked.warnings, len(checked.files)) == ([], [], 1)


def test_grouped_heads_and_a_sliding_window_need_no_tokenizer():
    save("model", "MistralForCausalLM", **TEXT | ENDLESS, num_key_value_heads=1, sliding_window=4)
    report = exported("model")
    assert [warning.code for warning in report.warnings] == ["no_processor"]
    assert report.inputs[3].shape == ("batch", 1, "past", 4)
    assert max(report.verification.sizes["past"]) > 4


def test_a_graph_that_ignores_positions_is_refused_and_the_old_folder_stays(monkeypatch):
    right = caching.CausalDecoder.forward

    def counting_the_padding(self, position_ids, **inputs):
        places = torch.ones_like(inputs["attention_mask"]).cumsum(1) - 1
        return right(self, position_ids=places[:, -position_ids.shape[1] :], **inputs)

    monkeypatch.setattr(caching.CausalDecoder, "forward", counting_the_padding)
    save("model", "GPT2LMHeadModel", tokenizer(marks=False), **GPT2)
    Path("out").mkdir()
    assert "padded on the left" in refused("mismatch", "mismatch", "hf:model", keep_failed=True, opset=17)
    assert list(Path("out").iterdir()) == []
    assert Path("out.failed/model.onnx").exists()


def test_a_text_encoder_and_decoder_are_two_graphs():
    words = tokenizer()
    sizes = {"d_model": 8, "d_kv": 6, "d_ff": 8, "num_layers": 1, "num_heads": 2, "vocab_size": len(WORDS)}
    model = save(
        "model", "T5ForConditionalGeneration", words, **sizes, decoder_start_token_id=0, initializer_factor=3.0
    )
    report = exported("model")
    assert [path.name for path in report.files if path.suffix == ".onnx"] == [
        "decoder_model_merged.onnx",
        "encoder_model.onnx",
    ]
    want = model.generate(**words(PROMPT, return_tensors="pt"), max_new_tokens=10)[0, 1:]
    assert answered(text=PROMPT, max_tokens=10).arrays["tokens"].tolist() == want.tolist()
    assert onnxport.check("out", strict=True).problems == []

    # The first step ignores whatever past it is fed, and later steps do not project the encoder's states again.
    decoder, states = Session("out/decoder_model_merged.onnx"), np.ones((1, 3, 8), np.float32)
    feed = {"input_ids": np.array([[0]]), "encoder_attention_mask": np.ones((1, 3), np.int64)}
    junk = {n.replace("present", "past_key_values"): np.ones((1, 2, 1, 6), np.float32) for n in decoder.outputs[1:]}
    first = decoder.run(feed | junk | {"encoder_hidden_states": states, "use_cache_branch": np.array([False])})
    feed |= {name.replace("present", "past_key_values"): first[name] for name in decoder.outputs[1:]}
    later = decoder.run(feed | {"encoder_hidden_states": states * np.nan, "use_cache_branch": np.array([True])})
    with torch.no_grad():
        logits = model(encoder_outputs=(torch.tensor(states),), decoder_input_ids=torch.tensor([[0, 0]])).logits
    np.testing.assert_allclose(np.hstack([first["logits"], later["logits"]]), logits, rtol=1e-4, atol=1e-4)


def test_generation_follows_the_model_s_rules_and_is_cut_only_on_request():
    sizes = {"d_model": 8, "vocab_size": len(WORDS), "max_position_embeddings": 24, "init_std": 0.5}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 8}
    model = save("model", "BartForConditionalGeneration", words := tokenizer(), **sizes)
    exported("model", verify="off")
    marks, texts = {"decoder_start_token_id": 2, "eos_token_id": 3, "pad_token_id": 0, "suppress_tokens": [3]}, set()
    for rules in ({}, {"num_beams": 3, "no_repeat_ngram_size": 2}, {"sequence_bias": [[[7], 50.0]]}):
        write_json("out/generation_config.json", marks | rules)
        model.generation_config = transformers.GenerationConfig(**marks, **rules)
        want = model.generate(**words(PROMPT, return_tensors="pt"), max_new_tokens=10)[0, 1:].tolist()
        report = answered(text=PROMPT, max_tokens=10)
        assert report.arrays["tokens"].tolist() == want
        assert [warning.code for warning in report.warnings] == ["token_limit"]
        texts.add(tuple(want))
    assert len(texts) == 3
    assert "after 23 tokens" in unanswered("answer_too_long", text=PROMPT)


def test_whisper_detects_its_language_and_reads_a_sound_longer_than_its_window():
    extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
    options = {"d_model": 8, "num_mel_bins": 8, "max_source_positions": 50, "vocab_size": len(WORDS), "init_std": 0.5}
    for side in ("encoder", "decoder"):
        options |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 8}
    ids = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0, "decoder_start_token_id": 15}
    model = save("model", "WhisperForConditionalGeneration", extractor, **options, **ids, begin_suppress_tokens=None)
    tokenizer().save_pretrained("model")
    model.generation_config = transformers.GenerationConfig(
        **ids,
        is_multilingual=True,
        lang_to_id={"<|en|>": 16, "<|fr|>": 17},
        task_to_id={"transcribe": 18},
        no_timestamps_token_id=19,
        suppress_tokens=[0, 15, 16, 17, 18, 19],
    )
    model.generation_config.save_pretrained("model")
    assert names(exported("model").inputs) == ["input_features"]
    sound, want = write_sound("sound.wav", 1.5), []
    for part in (sound[:16000], sound[16000:]):
        features = extractor(part, sampling_rate=16000, return_tensors="pt")
        want += model.generate(**features, task="transcribe", max_new_tokens=5)[0, -5:].tolist()
    assert answered(audio="sound.wav", max_tokens=5).arrays["tokens"].tolist() == want
    saved = {"language": "french", "task": "translate", "task_to_id": {"transcribe": 18, "translate": 14}}
    edit_json("out/generation_config.json", **saved, sequence_bias=[[[17, 14, 19, 7], 100.0]])  # 7 follows that opening
    assert answered(audio="sound.wav", max_tokens=1).arrays["tokens"].tolist() == [7, 7] != [want[0], want[5]]


@pytest.mark.hub
def test_the_smallest_published_decoder_continues_as_transformers_does():
    name = "distilbert/distilgpt2"
    assert exported(name).size_bytes < 340e6
    prompt = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    want = transformers.AutoModelForCausalLM.from_pretrained(name).generate(**prompt, max_new_tokens=16)[0, -16:]
    assert answered(text=PROMPT, max_tokens=16).arrays["tokens"].tolist() == want.tolist()
