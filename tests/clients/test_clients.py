"""Each real client loads a task folder with no edit, and gives what Transformers gives on PyTorch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import onnxport
from tests.clients.client import TOKENS

transformers = pytest.importorskip("transformers")
from tests.pytorch.hub.tiny import (  # noqa: E402
    BYTE_TEXT,
    HYBRIDS,
    VIT,
    byte_tokenizer,
    edit_json,
    exported,
    save,
    save_recipe,
    write_json,
)

HERE = Path(__file__).parent
TEXTS = ["The capital of France is", "A cat"]
JS = {"layout": "transformers.js"}

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_folder")]


def ask(*words, needs):
    if not (HERE / needs).exists():
        (pytest.fail if os.environ.get("ONNXPORT_TEST_LIVE") else pytest.skip)("needs `scripts/install_clients.py`")
    variables = {**os.environ, "PYTHONPATH": str(HERE / "site"), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(words, input=json.dumps(TEXTS), env=variables, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def python(client, *folders):
    return ask(sys.executable, "-P", HERE / "client.py", client, *folders, needs="site")


def javascript(task, *words):
    return ask("node", HERE / "client.mjs", task, *words, needs="node_modules")


def continuations(model):
    results = (model.generate(**byte_tokenizer()(text, return_tensors="pt"), max_new_tokens=TOKENS) for text in TEXTS)
    found = [tokens[0, -TOKENS:].tolist() for tokens in results]
    assert found[0] != found[1]
    return found


def llama():
    return save("llama", "LlamaForCausalLM", byte_tokenizer(), **BYTE_TEXT, num_key_value_heads=1)


def gpt2():
    """With as few settings as the published one has."""
    model = save("gpt2", "GPT2LMHeadModel", byte_tokenizer(), **BYTE_TEXT)
    write_json("gpt2/tokenizer_config.json", {"model_max_length": 64})
    return model


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2, "initializer_factor": 3.0}
    ids = {"vocab_size": BYTE_TEXT["vocab_size"], "decoder_start_token_id": 0}
    model = save("t5", "T5ForConditionalGeneration", byte_tokenizer(), **sizes, **ids)
    edit_json("t5/config.json", num_decoder_layers=None)
    return model


def embeddings():
    model = save("bert", "BertModel", words := byte_tokenizer(segments=True), **BYTE_TEXT)
    save_recipe("Pooling", folder="bert")
    write_json("bert/1_Pooling/config.json", {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": True})
    return [model(**words(text, return_tensors="pt"))[0][0].mean(0).tolist() for text in TEXTS]


def test_optimum_generates_from_a_decoder_and_from_two_graphs():
    want = [continuations(llama()), continuations(t5())]
    exported("llama", "llama-onnx", external_data=True)
    exported("t5", "t5-onnx")
    assert python("optimum", "llama-onnx", "t5-onnx") == want


def test_sentence_transformers_pools_the_tokens():
    want = embeddings()
    exported("bert")
    np.testing.assert_allclose(python("sentence_transformers", "out")[0], want, atol=1e-5)


def test_genai_generates_with_its_own_tokenizer_and_from_a_fused_folder():
    want = [continuations(llama()), continuations(gpt2())]
    exported("llama", "llama-onnx", external_data=True)
    exported("gpt2", "gpt2-onnx", **JS)
    onnxport.optimize("llama-onnx", "fused", fuse=True).raise_for_status()
    assert python("genai", "llama-onnx", "gpt2-onnx", "fused") == [*want, want[0]]


def test_transformers_js_embeds():
    want = embeddings()
    exported("bert", **JS)
    np.testing.assert_allclose(javascript("feature-extraction", "out"), want, atol=1e-5)


def test_transformers_js_generates_from_external_weights_and_finds_a_lower_precision():
    want = continuations(llama())
    exported("llama", external_data=True, fuse=True, **JS)
    assert javascript("text-generation", "out") == want
    onnxport.optimize("out", precision="fp16", external_data=True).raise_for_status()
    assert javascript("text-generation", "out", "fp16") == want


def test_transformers_js_translates_though_the_configuration_left_a_size_out():
    want = continuations(t5())
    exported("t5", **JS)
    assert javascript("text2text-generation", "out") == want


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("Lfm2ForCausalLM", HYBRIDS["Lfm2ForCausalLM"]),
        ("Qwen3_5ForCausalLM", HYBRIDS["Qwen3NextForCausalLM"] | {"head_dim": 32}),
        ("GPTBigCodeForCausalLM", {}),
    ],
)
def test_transformers_js_carries_each_kind_of_cache(architecture, options):
    want = continuations(save("model", architecture, byte_tokenizer(), **BYTE_TEXT | options))
    exported("model", **JS)
    assert javascript("text-generation", "out") == want


def test_transformers_js_scores_labels_for_a_photo():
    pixels = transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size={"height": 8, "width": 8})
    model = save("model", "CLIPModel", pixels, text_config=BYTE_TEXT | {"eos_token_id": 2}, vision_config=VIT)
    (words := byte_tokenizer()).save_pretrained("model")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)).save("photo.png")
    exported("model", **JS)
    with torch.no_grad():
        pipeline = transformers.ZeroShotImageClassificationPipeline(
            model=model, tokenizer=words, image_processor=pixels
        )
        want = pipeline("photo.png", candidate_labels=TEXTS)
    got = javascript("zero-shot-image-classification", "out")
    assert got == [{"label": x["label"], "score": pytest.approx(x["score"], abs=1e-4)} for x in want]
