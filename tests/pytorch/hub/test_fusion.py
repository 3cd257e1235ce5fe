"""Fused and lowered text models, against Transformers itself."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import onnxport
from tests.pytorch.hub.tiny import WORDS, exported, save, tokenizer
from tests.support.running import cli, codes

pytestmark = pytest.mark.slow

SMALL = {"vocab_size": len(WORDS), "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"intermediate_size": 64, "initializer_range": 0.1, "max_position_embeddings": 64}
SMALL |= {"bos_token_id": None, "eos_token_id": None}
GROUPED = SMALL | {"num_key_value_heads": 2, "head_dim": 16}
DECODERS = {
    "LlamaForCausalLM": (GROUPED | {"tie_word_embeddings": True}, 4),
    "MistralForCausalLM": (GROUPED | {"sliding_window": 3}, 4),
    "Qwen3ForCausalLM": (GROUPED, 4),
    "GPTNeoXForCausalLM": (SMALL, 0),  # it rotates only a part of each head
    "GPT2LMHeadModel": ({key: value for key, value in SMALL.items() if key != "intermediate_size"}, 0),
}
IDS = np.random.default_rng(0).integers(5, len(WORDS), (3, 9))
MASK = (np.arange(9) >= np.array([[0], [2], [4]])).astype(np.int64)


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def write_texts(path="texts.txt", encoding="utf-8", newline="\n"):
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(WORDS[5:], rng.integers(8, 30))) for _ in range(24)]
    Path(path).write_text("\n".join([*lines[:5], "  ", *lines[5:], "water " * 100]), encoding, newline=newline)
    return path


def logits_by_steps(path):
    """A batch that is padded on the left, as a prompt, one more token, and then two at once."""
    session, positions, parts = onnxruntime.InferenceSession(path), np.maximum(MASK.cumsum(1) - 1, 0), []
    pasts = [value for value in session.get_inputs() if value.name.startswith("past")]
    cache = {value.name: np.zeros((3, value.shape[1], 0, value.shape[3]), "f") for value in pasts}
    for start, end in ((0, 6), (6, 7), (7, 9)):
        feed = {
            "input_ids": IDS[:, start:end],
            "attention_mask": MASK[:, :end],
            "position_ids": positions[:, start:end],
        }
        logits, *present = session.run(None, feed | cache)
        cache = dict(zip(cache, present, strict=True))
        parts.append(logits)
    return np.concatenate(parts, 1)[MASK == 1]


@pytest.mark.parametrize("architecture", DECODERS)
def test_a_fused_decoder_steps_through_a_padded_batch(architecture):
    options, rotations = DECODERS[architecture]
    model = save("model", architecture, tokenizer(marks=False), **options)
    assert "not_fused" not in codes(exported("model", fuse=True).warnings)
    found = operators("out/model.onnx")
    assert (found["MultiHeadAttention"], found["RotaryEmbedding"], found["Softmax"]) == (2, rotations, 0)
    onnxport.check("out").raise_for_status()
    positions = np.maximum(MASK.cumsum(1) - 1, 0)
    arrays = {"input_ids": IDS, "attention_mask": MASK, "position_ids": positions}
    want = model(**{name: torch.tensor(array) for name, array in arrays.items()}).logits.numpy(force=True)
    np.testing.assert_allclose(logits_by_steps("out/model.onnx"), want[MASK == 1], atol=1e-4)


def test_a_fused_encoder():
    model = save("model", "BertModel", tokenizer(), **SMALL)
    exported("model", task="feature-extraction")
    report = onnxport.optimize("out", "fused", fuse=True).raise_for_status()
    assert "a batch padded on the left" in report.files[0].verification.inputs
    found = operators("fused/model.onnx")
    assert (found["MultiHeadAttention"], found["SkipLayerNormalization"], found["Softmax"]) == (2, 4, 0)
    feed = {"input_ids": IDS, "attention_mask": MASK[:, ::-1].copy()}
    want = model(**{name: torch.tensor(array) for name, array in feed.items()}).last_hidden_state.numpy(force=True)
    np.testing.assert_allclose(onnxruntime.InferenceSession("fused/model.onnx").run(None, feed)[0], want, atol=1e-4)


class Attends(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(16, 48)

    def forward(self, x, mask):
        parts = [part.unflatten(2, (2, 8)).transpose(1, 2) for part in self.project(x).chunk(3, 2)]
        return torch.nn.functional.scaled_dot_product_attention(*parts, mask[:, None, None]).transpose(1, 2).flatten(2)


def test_a_row_whose_keys_are_all_masked_stays_zero():
    torch.manual_seed(0)
    model, x, mask = Attends().eval(), torch.randn(3, 5, 16), torch.arange(5) < torch.tensor([[5], [2], [0]])
    inputs = ["x=batch,steps,16", "mask=batch,steps:bool"]
    onnxport.export(model, "a.onnx", inputs=inputs, fuse=True).raise_for_status()
    assert operators("a.onnx")["MultiHeadAttention"] == 1
    (got,) = onnxruntime.InferenceSession("a.onnx").run(None, {"x": x.numpy(), "mask": mask.numpy()})
    np.testing.assert_allclose(got, model(x, mask).numpy(force=True), atol=1e-5)


def test_a_decoder_is_lowered_on_lines_of_text():
    save("model", "LlamaForCausalLM", tokenizer(marks=False), **DECODERS["LlamaForCausalLM"][0])
    exported("model")
    want, reports = logits_by_steps("out/model.onnx"), {}
    for precision, share, least in (("int8", 0.4, 0.999), ("int4", 0.3, 0.9)):
        options = {"precision": precision, "fuse": True, "text_file": write_texts()}
        reports[precision] = report = onnxport.optimize("out", precision, **options).raise_for_status()
        assert report.after.size_bytes < share * report.before.size_bytes
        assert report.samples == 26  # the long line is two
        assert report.perplexity.ratio <= report.max_perplexity
        assert np.corrcoef(logits_by_steps(f"{precision}/model.onnx").ravel(), want.ravel())[0, 1] > least
        found = operators(f"{precision}/model.onnx")
        onnxport.check(precision, runtimes="onnxruntime").raise_for_status()
        assert (found["MatMul"], found["GatherBlockQuantized"]) == (0, 1)

    texts = write_texts("windows.txt", "utf-16", "\r\n")
    compared = onnxport.compare("out", "int4", text_file=texts).raise_for_status()
    assert (compared.max_perplexity, compared.perplexity.ratio) == (
        1.25,
        pytest.approx(reports["int4"].perplexity.ratio),
    )
    assert "perplexity" in cli("compare", "out/model.onnx", "int8/model.onnx", "--text-file", texts).stdout

    Path("m.toml").write_text(
        '[[model]]\nname = "a"\nsource = "out"\nout = "a"\nprecision = "int8"\nfuse = true\ntext-file = "texts.txt"\n'
    )
    assert onnxport.smoke("m.toml", markdown="m.md").models[0].problems == []
    assert "decisive top tokens kept, perplexity" in Path("m.md").read_text()

    for content, code in ((b"caf\xe9\n", "bad_text"), (b"\n \n", "empty_data")):
        Path("bad.txt").write_bytes(content)
        assert codes(onnxport.optimize("out", "other", precision="int8", text_file="bad.txt").problems) == [code]
    assert not Path("other").exists()
