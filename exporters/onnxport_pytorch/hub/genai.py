"""genai_config.json, from which ONNX Runtime GenAI learns a decoder's names, sizes and rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxport._formats.clients import PAST, PRESENT
from onnxport_pytorch.hub.decoding import restart_length
from onnxport_pytorch.hub.examples import longest_text

FILE = "genai_config.json"
_RULES = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty", "num_beams", "length_penalty")
_RESTART = 4096
"""GenAI starts a new cache past this length, if the type is that of a long-rope model that it knows."""
_MOST_TOKENS = 1 << 17
"""The length that is stated for a model that has no limit of its own."""


def settings(model: Any, tokenizer: Any, graph: str, inputs: Sequence[str], cache: Mapping[str, Any]) -> object | None:
    """`cache` has an example of each of its outputs. None means that GenAI cannot describe this cache."""
    config, rules = model.config.get_text_config(decoder=True), model.generation_config
    layers, sizes = len(cache) // 2, {(tensor.shape[1], tensor.shape[3]) for tensor in cache.values()}
    if len(sizes) != 1 or set(cache) != {f"{PRESENT}.{n}.{part}" for n in range(layers) for part in ("key", "value")}:
        return None
    ((heads, width),), vocabulary = sizes, model.get_output_embeddings().weight.shape[0]

    def token(key: str) -> list[int]:
        found = (getattr(owner, f"{key}_token_id", None) for owner in (rules, config, tokenizer))
        ids = np.ravel(next((ids for ids in found if ids is not None), []))
        return [int(each) for each in ids if 0 <= each < vocabulary]

    ends = token("eos") or [vocabulary - 1]  # it insists on one
    length = min(longest_text(config) + 2, _MOST_TOKENS)
    restarts = restart_length(config) == _RESTART and config.model_type in ("phi3", "phimoe")
    decoder = {
        "filename": graph,
        "session_options": {"provider_options": []},
        "hidden_size": model.get_input_embeddings().weight.shape[1],
        "head_size": width,
        "num_attention_heads": getattr(config, "num_attention_heads", heads),
        "num_key_value_heads": heads,
        "num_hidden_layers": layers,
        "inputs": {name: name for name in inputs} | _patterns("past", PAST),
        "outputs": {"logits": "logits"} | _patterns("present", PRESENT),
    }
    search = {key: value for key in _RULES if (value := getattr(rules, key, None)) is not None}
    return {
        "model": {
            "type": config.model_type if restarts else "decoder",
            "vocab_size": vocabulary,
            "context_length": length,
            "bos_token_id": (token("bos") or ends)[0],
            "eos_token_id": ends,
            "pad_token_id": (token("pad") or ends)[0],
            "decoder": decoder,
        },
        "search": search | {"max_length": length, "past_present_share_buffer": False},
    }


def _patterns(side: str, prefix: str) -> dict[str, str]:
    return {f"{side}_{part}_names": f"{prefix}.%d.{part}" for part in ("key", "value")}
