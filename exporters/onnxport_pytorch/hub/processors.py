"""The files that a model is published with, and the tokenizer or processor that they describe."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxport.graph import Array, Arrays
from onnxport.plugin import InvalidError
from onnxport_pytorch.hub.repository import has_file, published_file, read_json
from onnxport_pytorch.hub.table import Medium
from onnxport_pytorch.libraries import cause_of, require

_VOCABULARIES = ("tokenizer.json", "tekken.json", "vocab.*", "*_vocab.json", "*.model", "*.spm", "*.tiktoken")
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
SENTENCE_FILES = (
    *("modules.json", "sentence_*_config.json", "config_sentence_transformers.json"),
    *("[1-9]_*/config.json", "[1-9]_*/model.safetensors", "[1-9]_*/pytorch_model.bin"),
)
COMPANIONS = (
    *("config.json", "generation_config.json", *_PROCESSORS, *_VOCABULARIES),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt", "bpe.codes"),
    *("normalizer.json", "chat_template.*", "additional_chat_templates/*.jinja", *SENTENCE_FILES),
)
_LOADERS = {
    "text": ("tokenizer", "AutoTokenizer", (*_VOCABULARIES, "tokenizer_config.json")),
    "image": ("image processor", "AutoImageProcessor", _PROCESSORS),
    "audio": ("feature extractor", "AutoFeatureExtractor", _PROCESSORS),
}


def companions(folder: Path) -> dict[str, Path | bytes]:
    """They are copied as they are, since an older Transformers may not read what a newer one saves."""
    found = (path for pattern in COMPANIONS for path in sorted(folder.glob(pattern)) if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in found}


def load_processor(folder: Path, medium: Medium) -> Any:
    what, loader, files = _LOADERS[medium]
    advice = f"Save the model's {what} into its folder with save_pretrained."
    if not any(any(folder.glob(pattern)) for pattern in files):  # Transformers would make an empty tokenizer
        raise InvalidError("no_processor", f"the model has no {what}.", advice=advice)
    try:
        return getattr(require("transformers"), loader).from_pretrained(str(folder), trust_remote_code=False)
    except Exception as error:
        raise InvalidError(
            "no_processor", f"its {what} cannot be loaded ({cause_of(error)}).", advice=advice
        ) from error


def settings_files(name: str, medium: Medium) -> list[Path]:
    """The files that set up the tokenizer or processor. Like `published_file`, it does not trust a partial cache."""
    if medium == "text":
        published_file(name, "tokenizer.json")
        found = [published_file(name, "tokenizer_config.json")]
    else:
        own, shared = _PROCESSORS
        found = [published_file(name, own), published_file(name, shared) if has_file(name, shared) else None]
    return [path for path in found if path]


def find_processor(name: str, medium: Medium) -> Any:
    """An image or audio processor, or None if the model has none that loads without code of its own."""
    files = settings_files(name, medium)
    try:
        is_stock = files and not any(read_json(file).get("auto_map") for file in files)
        return load_processor(files[0].parent, medium) if is_stock else None
    except InvalidError:
        return None


def process_images(processor: Any, photos: Sequence[Any]) -> Arrays:
    return _arrays(processor(images=list(photos), return_tensors="pt"))


def process_sounds(extractor: Any, sounds: Sequence[Array]) -> Arrays:
    """An extractor with a window of its own, as Whisper's has, pads to that. Others pad to the longest sound."""
    options = {} if hasattr(extractor, "n_samples") else {"padding": True}
    return _arrays(extractor(list(sounds), sampling_rate=extractor.sampling_rate, return_tensors="pt", **options))


def _arrays(features: Any) -> Arrays:
    return {name: np.asarray(value.numpy()) for name, value in features.items() if hasattr(value, "numpy")}
