"""The files that lie beside a task's graphs.

They are copied as published, since an older Transformers may not read what a newer one saves. The settings also get
what Python would fill in by itself, since clients in other languages know none of its defaults.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxport._formats.clients import CONFIG, without_client_settings
from onnxport.plugin import UnsupportedError
from onnxport_pytorch.hub.own_code import code_files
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
_CLASS_KEYS = {"image_processor_type", "feature_extractor_type"}
_SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


def companions(
    repository: Repository, processors: Mapping[Medium, Any], published: Any, changes: Mapping[str, object]
) -> Files:
    """`published` is the model's configuration, and `changes` what `--arg` or an adapter has changed in that."""
    files: Files = {}
    for group in (MARKS["image"], SENTENCE_FILES, [RULES]):
        files |= repository.files(group)
    files |= _tokenizer_files(repository.holder(MARKS["text"]), processors.get("text"))
    if repository.trusted:
        settings = [[CONFIG], [TOKENIZER_SETTINGS], MARKS["image"]]
        files |= code_files(repository, [path for names in settings for path in repository.files(names).values()])
    for processor in (processors.get("image"), processors.get("audio")):
        if processor is not None:  # Transformers 5 saves it inside a file that other clients do not read
            files[OWN_SETTINGS] = _processor_settings(files.get(OWN_SETTINGS), processor)
    saved = without_client_settings(read_json(repository.folder([CONFIG]) / CONFIG))
    aliases = {name: getattr(published, name, None) for name in published.attribute_map if repository.trusted}
    files[CONFIG] = as_json({**_spelt_out(saved, published.to_diff_dict() | aliases), **changes})
    repeated = vars(require("transformers").GenerationConfig()).keys() & changes.keys()
    if repeated and isinstance(path := files.get(RULES), Path):
        files[RULES] = as_json(read_json(path) | {key: changes[key] for key in sorted(repeated)})
    return files


def for_transformers_js(files: Files, tokenizer: Any) -> Files:
    """It reads no other vocabulary than tokenizer.json, and takes `multi_query` for keys and values in one tensor."""
    config = json.loads(bytes(files[CONFIG]))
    files = files | ({CONFIG: as_json(config | {"multi_query": False})} if config.get("multi_query") else {})
    if tokenizer is None or "tokenizer.json" in files:
        return files
    if hasattr(tokenizer, "word_delimiter_token"):
        return files | {"tokenizer.json": _letters(tokenizer)}
    message = f"Transformers.js needs a tokenizer.json, and this {type(tokenizer).__name__} has none."
    advice = "Copy one that was published for this tokenizer into the model's folder, or leave out --layout."
    raise UnsupportedError("unsupported_tokenizer", message, advice=advice)


def _letters(tokenizer: Any) -> bytes:
    """The vocabulary of a model that spells speech letter by letter."""
    tokenizers, gap = require("tokenizers"), tokenizer.word_delimiter_token
    core = tokenizers.Tokenizer(tokenizers.models.BPE(tokenizer.get_vocab(), [], unk_token=tokenizer.unk_token))
    core.normalizer = tokenizers.normalizers.Replace(" ", gap)
    core.decoder = tokenizers.decoders.CTC(tokenizer.pad_token, gap)
    marks = [token for token in tokenizer.all_special_tokens if token not in (gap, tokenizer.pad_token)]
    core.add_special_tokens(marks)  # which are dropped before decoding, so the blank is not among them
    return str(core.to_str()).encode()


def as_json(content: object) -> bytes:
    """Python would write `Infinity`, which no other language reads."""
    content = json.loads(json.dumps(content, default=str), parse_constant=lambda word: np.nan_to_num(float(word)))
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()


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


def _processor_settings(file: Path | bytes | None, processor: Any) -> Path | bytes:
    """An old file may not name its class."""
    if not isinstance(file, Path):
        return str(processor.to_json_string()).encode()
    saved, kinds = read_json(file), {key: kind for key, kind in processor.to_dict().items() if key in _CLASS_KEYS}
    return file if saved.keys() & _CLASS_KEYS else as_json(saved | kinds)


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
