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


def write_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))


def edit_json(path, **changes):
    write_json(path, json.loads(Path(path).read_text()) | changes)


def save_recipe(*kinds):
    steps = [{"path": f"{i}_{kind}", "type": f"sentence_transformers.models.{kind}"} for i, kind in enumerate(kinds, 1)]
    write_json("model/modules.json", [{"path": "", "type": "sentence_transformers.models.Transformer"}, *steps])
    write_json("model/1_Pooling/config.json", {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True})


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
