"""Generating from a folder: Transformers' own `generate()` follows the model's rules, and the graphs give logits."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutput

from onnxport._answers.tasks import Question
from onnxport._formats.clients import ENCODER
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport.graph import Array, Arrays
from onnxport.plugin import InvalidError, UsageError
from onnxport_pytorch.hub.decoding import Decoder, context_of, start_token
from onnxport_pytorch.hub.examples import longest_text
from onnxport_pytorch.hub.repository import read_json
from onnxport_pytorch.libraries import cause_of, require

_CONTINUATION = 64
"""How many tokens follow a prompt by default."""
_RUNAWAY = 1024
"""A text that has this many more tokens than its source, and has not ended, is probably repeating itself."""
_ONE_PLAIN_RUN = {
    **dict.fromkeys(("do_sample", "use_cache", "return_dict_in_generate", "return_timestamps"), False),
    **dict.fromkeys(("output_attentions", "output_hidden_states", "output_scores", "output_logits"), False),
    **dict.fromkeys(("cache_implementation", "prompt_lookup_num_tokens", "max_time", "max_new_tokens"), None),
    "num_return_sequences": 1,
}
"""The rules that are overridden, so that one text comes back, the same each time. The graphs keep their own cache."""


def write(
    folder: Path, config: Any, tokenizer: Any, graphs: FolderGraphs, feed: Arrays, question: Question
) -> list[int]:
    """The new tokens for one sample, with the one that ends the text."""
    context = context_of(feed, graphs.run(ENCODER, feed)) if graphs.has(ENCODER) else None
    try:
        rules = _rules(folder, config)
        if rules.do_sample:
            question.warn("not_sampled", "the model asks for sampling, and its likeliest tokens were taken instead.")
        usual = _RUNAWAY + feed.get("input_ids", np.empty(0)).size if context else rules.max_new_tokens or _CONTINUATION
        vars(rules).update(_ONE_PLAIN_RUN)
        opening = feed["input_ids"][0].tolist() if context is None else _opening(rules, config, graphs, context)
        window = longest_text(config) + 2
        if len(opening) >= window:
            message = f"the text has {len(opening):,} tokens, and the model holds {window:,} with its answer."
            raise UsageError("text_too_long", message, advice="Shorten the text.")
        most = min(window - len(opening), question.max_tokens or usual)
        rules.max_length = len(opening) + most
        tokens = _GraphModel(graphs, config, context).continuation(opening, feed, rules, tokenizer)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        message = f"the rules of generation cannot be followed ({cause_of(error)})."
        raise InvalidError("bad_config", message, advice="Edit generation_config.json.", file=folder) from error
    has_ended = tokens[-1] in np.ravel(rules.eos_token_id) and rules.forced_eos_token_id is None
    if len(tokens) == most and not has_ended:
        _report_cut(question, most, is_full=rules.max_length == window, is_continuation=context is None)
    return tokens


def _report_cut(question: Question, count: int, *, is_full: bool, is_continuation: bool) -> None:
    """Any part of a continuation is an answer. A part of a transcript or translation is one only on request."""
    message = f"the text had not ended after {count:,} tokens" + (", when the model was full." if is_full else ".")
    if is_continuation or count == question.max_tokens:
        question.warn("token_limit", message if is_full else f"{message} For more, raise --max-tokens.")
    else:
        advice = "Split the input" if is_full else "Allow more with --max-tokens"
        raise UsageError("answer_too_long", message, advice=f"{advice}, or see those with --max-tokens {count}.")


def _rules(folder: Path, config: Any) -> Any:
    """Older models keep their rules in config.json."""
    if (path := folder / "generation_config.json").exists():
        rules = GenerationConfig.from_dict(read_json(path))
    else:
        rules, saved = GenerationConfig.from_model_config(config), read_json(folder / "config.json")
        vars(rules).update({key: value for key, value in saved.items() if key in vars(rules) and value is not None})
    rules._from_model_config = False
    return rules


def _opening(rules: Any, config: Any, graphs: FolderGraphs, context: Arrays) -> list[int]:
    """Whisper is also told its language and task: those that it was saved with, or else to transcribe what it hears."""
    rules.decoder_start_token_id = start_token(rules, config)
    if config.model_type != "whisper":
        return [rules.decoder_start_token_id]

    def detect_language(**_: object) -> Array:
        languages = np.array(list(rules.lang_to_id.values()))
        logits = Decoder(graphs, config, 1, context).step(np.array([[rules.decoder_start_token_id]]))[1]["logits"]
        return np.asarray(languages[logits[:, -1, languages].argmax(-1)])

    is_told = any(getattr(owner, key, None) for owner in (rules, config) for key in ("task", "forced_decoder_ids"))
    if hasattr(rules, "task_to_id") and not is_told:
        rules.task = "transcribe"
    whisper = require("transformers.models.whisper.generation_whisper").WhisperGenerationMixin
    stand_in = SimpleNamespace(detect_language=detect_language, device="cpu")
    return list(whisper._retrieve_init_tokens(stand_in, None, 1, rules, config, 0, {})[0].tolist())


class _GraphModel(PreTrainedModel, GenerationMixin):
    """What `generate()` sees. It is given each beam's whole text, and finds that beam's past by itself."""

    def __init__(self, graphs: FolderGraphs, config: Any, context: Arrays | None) -> None:
        size = config.get_text_config(decoder=True).vocab_size
        settings = {"is_encoder_decoder": context is not None, "vocab_size": size}
        super().__init__(PretrainedConfig(**settings))
        self.placeholder = torch.nn.Parameter(torch.zeros(()))  # a model's device is that of its weights
        self._context, self._new_decoder = context, partial(Decoder, graphs, config, 1, context)
        self._decoder, self._texts = self._new_decoder(), np.zeros((1, 0), np.int64)

    def continuation(self, opening: list[int], feed: Arrays, rules: Any, tokenizer: Any) -> list[int]:
        inputs: dict[str, Any] = {"input_ids": torch.tensor([opening])}
        if self._context:
            inputs = {
                "input_ids": torch.tensor(feed.get("input_ids", [opening])),
                "decoder_input_ids": torch.tensor([opening]),
                "encoder_outputs": BaseModelOutput(last_hidden_state=torch.zeros(1, 1, 1)),
            }
        self.generation_config = rules
        return list(self.generate(**inputs, tokenizer=tokenizer)[0, len(opening) :].tolist())

    def prepare_inputs_for_generation(self, input_ids: torch.Tensor, *_: object, **kwargs: object) -> dict[str, object]:
        return {"input_ids": input_ids}

    def forward(self, input_ids: torch.Tensor, encoder_outputs: object = None, **_: object) -> Any:
        texts, earlier = input_ids.numpy().copy(), self._texts.tolist()
        starts = texts[:, :-1].tolist()
        if all(start in earlier for start in starts):
            self._decoder.keep([earlier.index(start) for start in starts])
            new = texts[:, -1:]
        else:
            self._decoder, new = self._new_decoder(), texts
            self._decoder.keep([0] * len(texts))
        self._texts = texts
        return CausalLMOutput(logits=torch.tensor(self._decoder.step(new)[1]["logits"][:, -1:]).float())
