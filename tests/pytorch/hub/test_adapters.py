"""An adapter is merged into its base, and gives what PEFT gives with the two apart."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import onnxport
from tests.pytorch.hub.tiny import TEXT, WORDS, answered, edit_json, exported, refused, save, tokenizer

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.slow

SENTENCE = "who wrote a letter"


def tune(model, config, **options):
    adapted = peft.get_peft_model(model, config)
    with torch.no_grad():
        for weight in (weight for weight in adapted.parameters() if weight.requires_grad):
            weight += torch.randn_like(weight) / 4
    adapted.save_pretrained("tuned", **options)
    return adapted.eval()


def classifier(**options):
    save("base", "BertForMaskedLM", tokenizer(), **TEXT)
    model = transformers.BertForSequenceClassification.from_pretrained("base", num_labels=3)
    return tune(model, peft.LoraConfig(task_type="SEQ_CLS", r=2, modules_to_save=["pooler"], **options))


def decoder(**options):
    save("base", "LlamaForCausalLM", tokenizer(marks=False), **TEXT, eos_token_id=None, **options)
    return transformers.LlamaForCausalLM.from_pretrained("base")


@pytest.mark.parametrize("options", [{}, {"use_dora": True}])
def test_the_adapter_brings_a_head_that_its_base_lacks(options):
    want = classifier(**options)(**tokenizer()(SENTENCE, return_tensors="pt")).logits.detach()
    before = {path: path.read_bytes() for path in Path("base").iterdir()}
    labels = {0: "no", 1: "yes", 2: "maybe"}
    assert exported("tuned", args={"id2label": labels} if options else {}).task == "text-classification"
    assert (answered(text=SENTENCE).answer.labels[0].label in labels.values()) == bool(options)
    np.testing.assert_allclose(answered(text=SENTENCE).arrays["logits"], want, atol=1e-4)
    assert len(json.loads(Path("out/config.json").read_text())["id2label"]) == 3
    assert before == {path: path.read_bytes() for path in Path("base").iterdir()}


@pytest.mark.parametrize(
    ("is_tied", "options"),
    [
        (False, {}),
        (False, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (True, {"trainable_token_indices": [len(WORDS)]}),
        (True, {"target_modules": ["lm_head", "q_proj"]}),
    ],
)
def test_added_tokens_and_their_tokenizer_come_from_the_adapter(is_tied, options):
    model, words = decoder(tie_word_embeddings=is_tied), tokenizer(marks=False)
    words.add_tokens(["zebra"])
    model.resize_token_embeddings(len(WORDS) + 1, mean_resizing=False)
    model = tune(model, peft.LoraConfig(task_type="CAUSAL_LM", r=2, **options), save_embedding_layers=True)
    words.save_pretrained("tuned")
    exported("tuned")
    want = model.generate(**words("the zebra is", return_tensors="pt"), max_new_tokens=8)[0, 3:].tolist()
    assert answered(text="the zebra is", max_tokens=8).arrays["tokens"].tolist() == want


def test_a_token_that_the_adapter_saved_only_half_of_is_not_made_up():
    model = decoder()
    model.resize_token_embeddings(len(WORDS) + 1, mean_resizing=False)
    tune(model, peft.LoraConfig(task_type="CAUSAL_LM", modules_to_save=["embed_tokens"]), save_embedding_layers=False)
    refused("invalid", "nan_weights", "hf:tuned")


def test_a_base_that_has_moved_is_found_beside_the_adapter_or_asked_for():
    classifier()
    for name in ("base", "tuned"):
        shutil.move(name, Path("moved", name))
    exported("moved/tuned", verify="off")
    edit_json("moved/tuned/adapter_config.json", base_model_name_or_path="/elsewhere/base")
    assert "--arg base_model=" in refused("usage", "adapter", "hf:moved/tuned")
    exported("moved/tuned", verify="off", args={"base_model": "moved/base"})


def test_a_head_that_peft_does_not_load_is_not_left_random():
    classifier()
    weights = load_file(file := "tuned/adapter_model.safetensors")
    save_file({key.replace("classifier.", "classifier.original_module."): x for key, x in weights.items()}, file)
    edit_json("tuned/adapter_config.json", modules_to_save=["pooler"])
    assert "classifier" in refused("invalid", "adapter", "hf:tuned")


def test_another_base_is_refused():
    classifier()
    save("base", "BertForMaskedLM", tokenizer(), **TEXT | {"num_hidden_layers": 2})
    assert "does not fit" in refused("invalid", "adapter", "hf:tuned")


def test_an_adapter_beside_whole_weights_is_neither_applied_twice_nor_passed_over():
    classifier().merge_and_unload().save_pretrained("tuned")
    assert "may or may not" in refused("usage", "adapter", "hf:tuned")


def test_a_learnt_prompt_cannot_be_merged():
    tune(decoder(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    refused("unsupported", "adapter", "hf:tuned")


def test_neither_the_adapter_nor_its_base_is_an_output():
    classifier()
    for folder in ("tuned", "base"):
        before = {path: path.read_bytes() for path in Path(folder).iterdir()}
        assert not onnxport.export("hf:tuned", folder, task="auto").ok
        assert before == {path: path.read_bytes() for path in Path(folder).iterdir()}
