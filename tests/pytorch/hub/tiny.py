"""Tiny models built from configurations, saved with a tokenizer or a processor as a published one is."""

import json
import wave
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

import onnxport

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "the",
    "capital",
    "of",
    "france",
    "is",
    "paris",
    "who",
    "wrote",
    "letter",
    "on",
    "a",
    "when",
    "water",
    "to",
    "we",
]
BERT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TEXT = BERT | {"vocab_size": len(WORDS), "initializer_range": 0.5, "max_position_embeddings": 64}
SPEECH = BERT | {"conv_dim": (4, 4), "conv_kernel": (10, 4), "conv_stride": (40, 8), "vocab_size": 6}
SPEECH |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
BYTES = ["<pad>", "<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
BYTE_TEXT = TEXT | {
    "hidden_size": 16,
    "vocab_size": len(BYTES),
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
VIT = BERT | {"image_size": 8, "patch_size": 4, "initializer_range": 0.5}
_TWO_KINDS = {"num_hidden_layers": 2, "num_key_value_heads": 1}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8}
HYBRIDS = {
    "Lfm2ForCausalLM": _TWO_KINDS | {"layer_types": ["conv", "full_attention"]},
    "Qwen3NextForCausalLM": _TWO_KINDS
    | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16, "mlp_only_layers": [0, 1]}
    | {"linear_key_head_dim": 4, "linear_value_head_dim": 4, "linear_num_key_heads": 1, "linear_num_value_heads": 2},
    "BambaForCausalLM": _TWO_KINDS | _MAMBA | {"attn_layer_indices": [1]},
    "MambaForCausalLM": {"state_size": 2},
}


def save(folder, architecture, processor=None, **options):
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**options)).eval()
    model.save_pretrained(folder)
    if processor is not None:
        processor.save_pretrained(folder)
    return model


def tokenizer(*, marks=True, segments=False):
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[UNK]"))
    core.normalizer = tokenizers.normalizers.Lowercase()
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if marks:
        core.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = ["input_ids", "attention_mask", *["token_type_ids"] * segments]
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "mask_token": "[MASK]"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, model_input_names=names, **special)


def byte_tokenizer(*, segments=False):
    """With a token for each byte, which every client can read."""
    core = tokenizers.Tokenizer(tokenizers.models.BPE({word: n for n, word in enumerate(BYTES)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    names = ["input_ids", "attention_mask", *["token_type_ids"] * segments]
    special = dict(zip(("pad_token", "bos_token", "eos_token"), BYTES, strict=False))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, model_input_names=names, **special)


def write_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))


def edit_json(path, **changes):
    write_json(path, json.loads(Path(path).read_text()) | changes)


def save_recipe(*kinds, folder="model"):
    steps = [{"path": f"{i}_{kind}", "type": f"sentence_transformers.models.{kind}"} for i, kind in enumerate(kinds, 1)]
    steps.insert(0, {"path": "", "type": "sentence_transformers.models.Transformer"})
    write_json(f"{folder}/modules.json", [{"name": str(i), **step} for i, step in enumerate(steps)])
    write_json(f"{folder}/1_Pooling/config.json", {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True})


def write_sound(path, seconds, rate=16000):
    samples = (np.random.default_rng(0).uniform(-0.5, 0.5, int(seconds * rate)) * 2**15).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return (samples / 2**15).astype(np.float32)


def exported(source, output="out", task="auto", **options):
    report = onnxport.export(f"hf:{source}", output, task=task, **{"verify": "require"} | options)
    assert report.ok, report.problems
    return report


def refused(status, code, source, output="out", task="auto", **options):
    report = onnxport.export(source, output, task=task, **options)
    assert (report.status, report.problems[0].code if report.problems else None) == (status, code), report.problems
    return report.problems[0].message


def answered(folder="out", **question):
    report = onnxport.run(folder, **question)
    assert report.ok, report.problems
    return report


def unanswered(code, folder="out", **question):
    report = onnxport.run(folder, **question)
    assert [problem.code for problem in report.problems] == [code]
    assert report.status == "usage"
    return report.problems[0].message


def names(specs):
    return [spec.name for spec in specs]
