"""The files that lie beside a task's graphs.

They are copied as published, since an older Transformers may not read what a newer one saves. The settings also get
what Python would fill in by itself, since clients in other languages know none of its defaults.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxport._formats.clients import CONFIG, without_client_settings
from onnxport_pytorch.hub.processors import MARKS, OWN_SETTINGS, TOKENIZER_SETTINGS
from onnxport_pytorch.hub.repository import Repository, read_json
from onnxport_pytorch.hub.sentences import SENTENCE_FILES
from onnxport_pytorch.hub.table import Medium
from onnxport_pytorch.libraries import require

Files = dict[str, Path | bytes]
RULES = "generation_config.json"
_BESIDE_A_TOKENIZER = (
    *("special_tokens_map.json", "added_tokens.json", "merges.txt", "normalizer.json"),
    *("chat_template.*", "additional_chat_templates/*.jinja"),
)
_SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


def companions(
    repository: Repository, processors: Mapping[Medium, Any], published: Any, changes: Mapping[str, object]
) -> Files:
    """`published` is the model's configuration, and `changes` what `--arg` or an adapter has changed in that."""
    files: Files = {}
    for group in (MARKS["image"], SENTENCE_FILES, [RULES], *([["*.py"]] if repository.trusted else [])):
        files |= repository.files(group)
    files |= _tokenizer_files(repository.holder(MARKS["text"]), processors.get("text"))
    for processor in (processors.get("image"), processors.get("audio")):
        if processor is not None:  # Transformers 5 saves it inside a file that other clients do not read
            files.setdefault(OWN_SETTINGS, processor.to_json_string().encode())
    saved = without_client_settings(read_json(repository.folder([CONFIG]) / CONFIG))
    aliases = {name: getattr(published, name, None) for name in published.attribute_map if repository.trusted}
    files[CONFIG] = as_json({**_spelt_out(saved, published.to_diff_dict() | aliases), **changes})
    repeated = vars(require("transformers").GenerationConfig()).keys() & changes.keys()
    if repeated and isinstance(path := files.get(RULES), Path):
        files[RULES] = as_json(read_json(path) | {key: changes[key] for key in sorted(repeated)})
    return files


def as_json(content: object) -> bytes:
    return (json.dumps(content, indent=2, default=str, ensure_ascii=False) + "\n").encode()


def _spelt_out(saved: Mapping[str, Any], full: Mapping[str, Any]) -> dict[str, Any]:
    """A whole dictionary is never added: it may be a new spelling of what the file says in an older way."""
    found = dict(saved)
    for key, value in full.items():
        if isinstance(value, dict):
            if "model_type" in value and isinstance(saved.get(key), dict):
                found[key] = _spelt_out(saved[key], value)
        elif value is not None and saved.get(key) is None and not key.startswith(("_", "transformers_version")):
            found[key] = value
    return found


def _tokenizer_files(repository: Repository, tokenizer: Any) -> Files:
    named = {} if tokenizer is None else tokenizer.vocab_files_names
    files: Files = {**repository.files([*MARKS["text"], *_BESIDE_A_TOKENIZER, *named.values()])}
    if tokenizer is None:
        return files
    if hasattr(tokenizer, "backend_tokenizer") and "tokenizer.json" not in files:  # clients outside Python need it
        files["tokenizer.json"] = tokenizer.backend_tokenizer.to_str().encode()
    path = files.get(TOKENIZER_SETTINGS)
    files[TOKENIZER_SETTINGS] = as_json(
        _tokenizer_settings(read_json(path) if isinstance(path, Path) else {}, tokenizer)
    )
    return files


def _tokenizer_settings(saved: dict[str, Any], tokenizer: Any) -> dict[str, Any]:
    """In the spelling that Transformers 4 reads too. The class is the one in use, which may depend on the name."""
    kind = type(tokenizer).__name__
    kind = "PreTrainedTokenizerFast" if kind in ("TokenizersBackend", "PreTrainedTokenizerFast") else kind
    settings = {key: token for key in _SPECIAL_TOKENS if (token := tokenizer.special_tokens_map.get(key))} | saved
    if kind.removesuffix("Fast") != str(saved.get("tokenizer_class")).removesuffix("Fast"):
        settings["tokenizer_class"] = kind
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    return settings | {"model_input_names": list(tokenizer.model_input_names)}
