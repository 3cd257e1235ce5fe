"""A model is exported whole, or the export says what it would leave out and gives a command for each reading."""

import shlex
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import onnxport
from onnxport._base.specs import parse_args
from onnxport._inputs.photo import Layout, to_input
from onnxport._runtime.ort import Session
from onnxport.plugin import Job, UsageError
from onnxport_pytorch.hub.pixels import preprocessing_of
from onnxport_pytorch.loading.sources import load
from tests.pytorch.hub.tiny import (
    BERT,
    TEXT,
    edit_json,
    exported,
    names,
    refused,
    save,
    save_recipe,
    tokenizer,
    write_json,
)

pytestmark = pytest.mark.slow


def readings(code, task="auto", **options):
    """The question, and the `task` and `args` of each command that it offers."""
    message = refused("usage", code, "hf:model", "out" if task else "out.onnx", task, **options)
    question, *lines = message.splitlines()
    found = []
    for words in map(shlex.split, lines[1::2]):
        pairs = list(pairwise(words))
        (task,) = [value for flag, value in pairs if flag == "--task"] or [None]
        found.append({"task": task, "args": parse_args([value for flag, value in pairs if flag == "--arg"])})
    return question, found


def loaded(**args):
    return load(Job(source="hf:model", args=args))


def add_weights(*keys):
    weights = load_file("model/model.safetensors") | {key: torch.ones(2, 8) for key in keys}
    save_file(weights, "model/model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("file", "auto_map"),
    [
        ("config.json", {"AutoModel": "own.BertModel"}),
        ("config.json", {"AutoConfig": "someone/code--configuration_bert.BertConfig"}),
        ("tokenizer_config.json", {"AutoTokenizer": ["own.BertTokenizer", None]}),
    ],
)
def test_own_code_is_replaced_only_on_request(file, auto_map):
    save("model", "BertModel", tokenizer(), **TEXT)
    edit_json(f"model/{file}", auto_map=auto_map)
    Path("model/own.py").write_text("raise SystemExit")
    _, (_trusting, stock) = readings("remote_code")
    exported("model", verify="off", **stock)


def test_an_auto_map_whose_code_is_gone_means_the_stock_class():
    save("model", "BertModel", **TEXT)
    edit_json("model/config.json", auto_map={"AutoModel": "modeling_bert.BertModel"})
    assert type(loaded().module) is transformers.BertModel


def test_an_image_tower_is_left_out_only_on_request():
    text = TEXT | {"num_key_value_heads": 1, "head_dim": 4}
    vision = BERT | {"image_size": 8, "patch_size": 4}
    save("model", "Gemma3ForConditionalGeneration", text_config=text, vision_config=vision, mm_tokens_per_image=4)
    question, (text_half,) = readings("partial_model")
    assert "pixel_values" in question
    assert exported("model", verify="off", **text_half).task == "text-generation"
    _, (plain,) = readings("partial_model", None)
    assert names(loaded(**plain["args"]).inputs) == ["input_ids", "attention_mask"]


def test_a_head_that_the_configuration_does_not_name_is_not_dropped():
    save("model", "BertForSequenceClassification", **TEXT)
    for architecture in ("BertModel", "BertForRatings"):
        edit_json("model/config.json", architectures=[architecture])
        question, (whole, *_, body) = readings("partial_model", None)
        assert "classifier.weight" in question
        assert type(loaded(**whole["args"]).module) is transformers.BertForSequenceClassification
        assert type(loaded(**body["args"]).module) is transformers.BertModel
    assert onnxport.inspect("hf:model", opset=17).raise_for_status().warnings[0].code == "partial_model"


def test_only_weights_that_inference_does_not_need_may_go_unused():
    save("model", "BertForPreTraining", **TEXT | {"num_hidden_layers": 2})
    edit_json("model/config.json", architectures=["BertModel"])
    add_weights("bert.encoder.layer.0.attention.masked_bias")
    assert len(loaded(num_hidden_layers=1).module.encoder.layer) == 1
    add_weights("bert.encoder.layer.0.attention.self.query.lora_A.weight")
    assert "lora_A" in readings("partial_model", "feature-extraction")[0]


@pytest.mark.parametrize(
    ("saved", "named", "outputs"),
    [
        ("BertModel", "BertForMaskedLM", ["last_hidden_state", "pooler_output"]),
        ("BertForMaskedLM", "BertForMaskedLM", ["logits"]),
    ],
)
def test_without_a_task_the_sentence_embedding_follows_the_other_outputs(saved, named, outputs):
    model = save("model", saved, **TEXT).base_model
    edit_json("model/config.json", architectures=[named])
    save_recipe("Pooling")
    write_json("model/config_sentence_transformers.json", {"truncate_dim": 12})
    assert names(exported("model", "out.onnx", None, opset=17).outputs) == [*outputs, "sentence_embedding"]
    ids = np.array([[2, 7, 3, 0]])
    got = Session("out.onnx").run({"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids})
    tokens = model(torch.tensor(ids[:, :3])).last_hidden_state[0].detach()
    np.testing.assert_allclose(got["sentence_embedding"][0], torch.cat([tokens[0], tokens.mean(0)])[:12], atol=1e-5)


def test_a_pooling_is_neither_guessed_nor_dropped():
    save("model", "BertModel", tokenizer(), **TEXT)
    _, (_, first_token, _) = readings("pooling_unknown", "sentence-similarity")
    exported("model", verify="off", **first_token)
    got = onnxport.run("out", text="paris is").arrays
    np.testing.assert_array_equal(got["sentence_embedding"], got["token_embeddings"][:, 0])
    save_recipe("Pooling")
    edit_json("model/1_Pooling/config.json", include_prompt=False)
    _, (all_tokens,) = readings("prompt_is_pooled", None)
    assert loaded(**all_tokens["args"]).module.sentence_pooling.modes == ["cls", "mean"]
    save_recipe("Dense")
    refused("unsupported", "unsupported_module", "hf:model")


def test_a_bare_decoder_gives_a_left_padded_prompt_its_own_logits():
    model = save("model", "GPT2LMHeadModel", n_embd=8, n_layer=1, n_head=2, vocab_size=20, initializer_range=0.5)
    exported("model", "out.onnx", None)
    ids = np.array([[0, 0, 5, 6], [7, 8, 9, 0]])
    got = Session("out.onnx").run({"input_ids": ids, "attention_mask": np.sign(ids)})["logits"]
    for row, logits in zip(ids, got, strict=True):
        want = model(torch.tensor(row[row > 0])[None]).logits[0].detach()
        np.testing.assert_allclose(logits[row > 0], want, atol=1e-4)


def test_labels_keep_their_numbers():
    save("model", "BertForSequenceClassification", **TEXT, num_labels=3)
    edit_json("model/config.json", id2label={"2": "größer", "0": "猫", "7": "stray"}, label2id=None)
    assert loaded().labels == ["猫", "1", "größer"]


@pytest.mark.parametrize("args", [{"hiden_act": "relu"}, {"use_cache": True}, {"partial": True}, {"own_code": False}])
def test_a_setting_with_no_effect_is_refused(args):
    save("model", "BertModel", **TEXT)
    with pytest.raises(UsageError) as raised:
        loaded(**args)
    assert raised.value.problems[0].code == "unused_option"


@pytest.mark.parametrize(
    ("family", "is_described"),
    [("ViT", True), ("Bit", True), ("ConvNext", True), ("EfficientNet", True), ("Detr", False)],
)
def test_the_metadata_gives_the_processor_s_own_pixels_or_says_nothing(family, is_described):
    processor = getattr(transformers, f"{family}ImageProcessor")()
    steps = preprocessing_of(processor)
    assert (steps is not None) == is_described
    if steps:
        photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)).resize((600, 400))
        want = processor(photo, return_tensors="pt")["pixel_values"].numpy()
        got = to_input(photo, steps, Layout((1,), 3, -3, None, None), "float32")
        assert np.abs(got - want).mean() < 0.02 * want.std()
