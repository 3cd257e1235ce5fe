"""A model's tokenizer, image processor or feature extractor, and the files that describe each."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxport.graph import Array, Arrays
from onnxport.plugin import InvalidError, OnnxportError
from onnxport_pytorch.hub.own_code import auto_map_in
from onnxport_pytorch.hub.repository import Repository
from onnxport_pytorch.hub.table import Medium
from onnxport_pytorch.libraries import cause_of, require, require_libraries_of

TOKENIZER_SETTINGS, OWN_SETTINGS, SHARED_SETTINGS = (
    "tokenizer_config.json",
    "preprocessor_config.json",
    "processor_config.json",
)
_VOCABULARIES = ("tokenizer.json", "tekken.json", "vocab.*", "*_vocab.json", "*.model", "*.spm", "*.tiktoken")
MARKS: dict[Medium, Sequence[str]] = {
    "text": (*_VOCABULARIES, TOKENIZER_SETTINGS),
    "image": (OWN_SETTINGS, SHARED_SETTINGS),
    "audio": (OWN_SETTINGS, SHARED_SETTINGS),
}
"""A model has a processor for the medium if it has one of these files."""
_LOADERS = {
    "text": ("tokenizer", "AutoTokenizer"),
    "image": ("image processor", "AutoImageProcessor"),
    "audio": ("feature extractor", "AutoFeatureExtractor"),
}


def has_processor(repository: Repository, medium: Medium) -> bool:
    return bool(repository.files(MARKS[medium]))


def absence(medium: Medium) -> InvalidError:
    what = _LOADERS[medium][0]
    advice = f"Save the model's {what} into its folder with save_pretrained."
    return InvalidError("no_processor", f"the model has no {what}.", advice=advice)


def load_processor(repository: Repository, medium: Medium, config: Any = None) -> Any:
    """`config` is the model's, which a tokenizer's class may depend on."""
    if not has_processor(repository, medium):  # Transformers would make an empty tokenizer
        raise absence(medium)
    (what, loader), home = _LOADERS[medium], repository.holder(MARKS[medium])
    options = home.options | ({"config": config} if medium == "text" and config else {})
    try:
        return getattr(require("transformers"), loader).from_pretrained(home.name, **options)
    except Exception as error:
        require_libraries_of(error)
        message = f"its {what} cannot be loaded ({cause_of(error)})."
        raise InvalidError("bad_processor", message, advice="Save or download its files again.") from error


def settings_files(repository: Repository, medium: Medium) -> list[Path]:
    """The files that set up the tokenizer or processor. Like `Repository.file`, it does not trust a partial cache."""
    if medium == "text":
        repository.file("tokenizer.json")
        found = [repository.file(TOKENIZER_SETTINGS)]
    else:
        shared = repository.file(SHARED_SETTINGS) if repository.has(SHARED_SETTINGS) else None
        found = [repository.file(OWN_SETTINGS), shared]
    return [path for path in found if path]


def find_processor(repository: Repository, medium: Medium) -> Any:
    """An image or audio processor, or None if the model has none that loads."""
    files = settings_files(repository, medium)
    try:
        may_load = files and (repository.trusted or not any(map(auto_map_in, files)))
        return load_processor(repository, medium) if may_load else None
    except OnnxportError:
        return None


def process_images(processor: Any, photos: Sequence[Any]) -> Arrays:
    return arrays_of(processor(images=list(photos), return_tensors="pt"))


def process_sounds(extractor: Any, sounds: Sequence[Array]) -> Arrays:
    """An extractor with a window of its own, as Whisper's has, pads to that. Others pad to the longest sound."""
    options = {} if hasattr(extractor, "n_samples") else {"padding": True}
    return arrays_of(extractor(list(sounds), sampling_rate=extractor.sampling_rate, return_tensors="pt", **options))


def arrays_of(features: Any) -> Arrays:
    return {name: np.asarray(value.numpy()) for name, value in features.items() if hasattr(value, "numpy")}
