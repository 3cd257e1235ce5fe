"""Sentence embeddings: the pooling, dense layers and normalisation that `modules.json` lists after the model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from onnxport.plugin import InvalidError, Job, UnsupportedError, unused_option
from onnxport_pytorch.hub.examples import taken_by
from onnxport_pytorch.hub.repository import Repository, read_json
from onnxport_pytorch.libraries import cause_of, require

SENTENCE_FILES = (
    *("modules.json", "sentence_*_config.json", "config_sentence_transformers.json"),
    *("[1-9]_*/config.json", "[1-9]_*/model.safetensors", "[1-9]_*/pytorch_model.bin"),
)
EMBEDDING = "sentence_embedding"
SETTINGS = _MODE, _PROMPT = "pooling_mode", "include_prompt"
"""The `--arg` keys that answer what a model leaves open. A pooling's own config.json has the same names."""
_STANDARD_FEATURE = (None, EMBEDDING)
_BODIES = ("Transformer", "CLIPModel")


def _weighted_mean(tokens: Tensor, weights: Tensor) -> Tensor:
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda tokens, mask: (tokens * mask * (mask.cumsum(1) == 1)).sum(1),
    "max": lambda tokens, mask: tokens.masked_fill(mask == 0, torch.finfo(tokens.dtype).min).amax(1),
    "mean": _weighted_mean,
    "mean_sqrt_len_tokens": lambda tokens, mask: (tokens * mask).sum(1) / mask.sum(1).clamp(min=1e-9).sqrt(),
    "weightedmean": lambda tokens, mask: _weighted_mean(tokens, mask * mask.cumsum(1)),
    "lasttoken": lambda tokens, mask: (tokens * mask * (mask.cumsum(1) == mask.sum(1, keepdim=True))).sum(1),
}
"""The mask has the shape [batch, sequence, 1]. Several poolings are joined, by default in this order."""
_FLAGS = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens", "weightedmean": "weightedmean_tokens"}
"""Older files have a flag for each pooling, which some spell differently."""


class Normalize(torch.nn.Module):
    def forward(self, embedding: Tensor) -> Tensor:
        return torch.nn.functional.normalize(embedding, dim=1)


class Pooling(torch.nn.Module):
    """From the tokens' embeddings to the sentence's. `width` keeps only that many of its first values."""

    def __init__(self, modes: Sequence[str], layers: Sequence[torch.nn.Module] = (), width: int | None = None) -> None:
        super().__init__()
        self.modes, self.head, self.width = modes, torch.nn.Sequential(*layers), width
        self._tokens: list[Tensor] = []

    def forward(self, tokens: Tensor, mask: Tensor | None) -> Tensor:
        mask = torch.ones_like(tokens[..., :1]) if mask is None else mask.unsqueeze(-1).to(tokens.dtype)
        embedding: Tensor = self.head(torch.cat([_POOLINGS[name](tokens, mask) for name in self.modes], 1))
        return embedding[:, : self.width] if self.width else embedding

    def attach(self, model: Any) -> None:
        """Add the embedding to the model's outputs. Unlike a wrapper, hooks keep its parameters and modules' names."""
        body = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
        model.sentence_pooling = self.to(model.dtype)
        body.register_forward_hook(self._keep_tokens)
        model.register_forward_hook(self._add_embedding, with_kwargs=True)

    def _keep_tokens(self, _body: object, _arguments: object, result: Any) -> None:
        self._tokens[:] = [result[0]]

    def _add_embedding(self, _model: object, _arguments: object, keywords: dict[str, Any], result: Any) -> Any:
        return {**result, EMBEDDING: self(self._tokens.pop(), keywords.get("attention_mask"))}


class SentenceModel(torch.nn.Module):
    def __init__(self, model: Any, pooling: Pooling) -> None:
        super().__init__()
        self.transformer, self.pooling = model, pooling.to(model.dtype)

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        """sentence-transformers reads the tokens' embeddings as `last_hidden_state`, and pools them itself."""
        tokens = self.transformer(**taken_by(self.transformer, inputs))[0]
        embedding = self.pooling(tokens, inputs["attention_mask"])
        return {"token_embeddings": tokens, EMBEDDING: embedding, "last_hidden_state": tokens.clone()}


def has_pooling(job: Job, repository: Repository, architecture: Any) -> bool:
    """Whether anything follows the model: a step in modules.json, or a pooling that the user names."""
    is_fine_tuned = architecture.__name__.endswith(("Classification", "QuestionAnswering"))
    is_likely = architecture.main_input_name == "input_ids" and not is_fine_tuned
    return _MODE in job.args or ((is_likely or repository.has("modules.json")) and _has_steps(repository))


def _has_steps(repository: Repository) -> bool:
    file = repository.file("modules.json")
    return file is not None and any(kind not in _BODIES for kind, _ in _steps(file.parent))


def refuse_settings(job: Job) -> None:
    """For an export that has no sentence embedding."""
    if keys := [key for key in SETTINGS if key in job.args]:
        raise unused_option(f"--arg {keys[0]}", "this export has no sentence embedding")


def read_pooling(job: Job, repository: Repository) -> Pooling:
    if not _has_steps(repository):
        if _MODE in job.args:
            return Pooling(_modes(job, {_MODE: job.setting(_MODE, "mean", list(_POOLINGS))}))
        usual = {"mean": "the mean of the tokens", "cls": "the first token", "lasttoken": "the last token"}
        readings = {f"To take {meaning}": ["--arg", f"{_MODE}={mode}"] for mode, meaning in usual.items()}
        raise job.ask("pooling_unknown", "no modules.json says how this model pools. Its card may say.", readings)
    if _MODE in job.args:
        raise unused_option(f"--arg {_MODE}", "modules.json decides this model's pooling")
    folder = repository.folder(SENTENCE_FILES)
    modes: list[str] = []
    layers = []
    for kind, place in _steps(folder):
        try:
            if kind == "Pooling" and not modes:
                modes = _modes(job, read_json(place / "config.json"))
            elif kind == "Transformer" and place != folder:
                raise _unsupported(f"the model in {place.name}/")
            elif kind not in ("Transformer", "Dropout"):
                layers += _layers(kind if modes else f"{kind} with no pooling before it", place)
        except (LookupError, TypeError, AttributeError, OSError, RuntimeError) as error:
            message = f"the {kind} step cannot be read ({cause_of(error)}). Download or save the model again."
            raise InvalidError("bad_config", message, file=place) from error
    settings = repository.file("config_sentence_transformers.json")
    return Pooling(modes, layers, read_json(settings).get("truncate_dim") if settings else None)


def _steps(folder: Path) -> list[tuple[str, Path]]:
    file = folder / "modules.json"
    try:
        steps = [(str(entry["type"]), folder / entry["path"]) for entry in read_json(file, [])]
    except (LookupError, TypeError) as error:
        message = f"it is not a list of modules ({cause_of(error)}). Download it again."
        raise InvalidError("bad_config", message, file=file) from None
    return [(kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, at) for kind, at in steps]


def _modes(job: Job, settings: dict[str, Any]) -> list[str]:
    named = settings.get(_MODE)
    flagged = [name for name in _POOLINGS if settings.get(f"pooling_mode_{_FLAGS.get(name, name)}", name == "mean")]
    names = [named] if isinstance(named, str) else list(named or flagged)
    if not names or not _POOLINGS.keys() >= set(names):
        raise _unsupported(f"the pooling {names}")
    skips_prompt = not settings.get(_PROMPT, True) and names != ["lasttoken"]
    if skips_prompt and not job.setting(_PROMPT, False):
        question = "the model leaves a prompt's tokens out of its pooling, and a graph cannot tell where a prompt ends."
        meaning = "To pool all tokens, which is right for texts with no prompt (for others, pool the tokens yourself)"
        raise job.ask("prompt_is_pooled", question, {meaning: ["--arg", f"{_PROMPT}=True"]})
    if _PROMPT in job.args and not skips_prompt:
        raise unused_option(f"--arg {_PROMPT}", "a prompt makes no difference to this pooling")
    return names


def _layers(kind: str, place: Path) -> list[torch.nn.Module]:
    if kind not in ("Normalize", "LayerNorm", "Dense"):
        raise _unsupported(kind)
    settings = read_json(place / "config.json", {})
    if any(settings.get(key) not in _STANDARD_FEATURE for key in ("module_input_name", "module_output_name")):
        raise _unsupported(f"{kind} of another tensor than the embedding")
    if kind == "Normalize":
        return [Normalize()]
    if kind == "LayerNorm":
        return [_with_weights(torch.nn.LayerNorm(settings["dimension"]), place, "norm.")]
    activation = settings.get("activation_function", "torch.nn.Tanh") or "torch.nn.Identity"
    if not activation.startswith("torch.nn.") or settings.get("use_residual"):
        raise _unsupported(f"a Dense layer with a residual or the activation {activation}")
    linear = torch.nn.Linear(settings["in_features"], settings["out_features"], settings.get("bias", True))
    return [_with_weights(linear, place, "linear."), getattr(torch.nn, activation.rpartition(".")[2])()]


def _with_weights(layer: torch.nn.Module, place: Path, prefix: str) -> torch.nn.Module:
    if (place / "model.safetensors").exists():
        saved = require("safetensors.torch").load_file(place / "model.safetensors")
    else:
        saved = torch.load(place / "pytorch_model.bin", map_location="cpu", weights_only=True)
    layer.load_state_dict({key.removeprefix(prefix): tensor for key, tensor in saved.items()})
    return layer


def _unsupported(what: str) -> UnsupportedError:
    advice = (
        "Wrap the SentenceTransformer in a module, and export that as file.py:callable. "
        "For the model without its steps, leave out --task and pick its outputs, as with --output last_hidden_state."
    )
    return UnsupportedError("unsupported_module", f"modules.json asks for {what}, which is not known.", advice=advice)
