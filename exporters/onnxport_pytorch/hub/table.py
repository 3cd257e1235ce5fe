"""The tasks, and which of Transformers' classes does each."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from onnxport.graph import did_you_mean, listing
from onnxport.plugin import InvalidError, UnsupportedError, UsageError
from onnxport_pytorch.libraries import require

Medium = Literal["text", "image", "audio"]
MODEL, ENCODER, DECODER = "model.onnx", "encoder_model.onnx", "decoder_model_merged.onnx"


@dataclass(frozen=True)
class Task:
    name: str
    medium: Medium
    family: str | None
    """Transformers lists the task's classes in `MODEL_FOR_<family>_MAPPING_NAMES`. None means a model with no head."""
    outputs: Sequence[str] = ("logits",)
    generates: bool = False


_FEATURES = ("last_hidden_state",)
SENTENCES = Task("sentence-similarity", "text", None, ("token_embeddings", "sentence_embedding"))
TEXT_FEATURES = Task("feature-extraction", "text", None, _FEATURES)
IMAGE_FEATURES = Task("image-feature-extraction", "image", None, (*_FEATURES, "pooler_output"))
TASKS = (
    # Some classes are in two families, and `auto` takes the first: BART generates, though it also fills masks.
    Task("automatic-speech-recognition", "audio", "SPEECH_SEQ_2_SEQ", generates=True),
    Task("automatic-speech-recognition", "audio", "CTC"),
    Task("text2text-generation", "text", "SEQ_TO_SEQ_CAUSAL_LM", generates=True),
    Task("fill-mask", "text", "MASKED_LM"),
    Task("text-generation", "text", "CAUSAL_LM", generates=True),
    Task("image-to-text", "image", "IMAGE_TEXT_TO_TEXT", generates=True),
    Task("text-classification", "text", "SEQUENCE_CLASSIFICATION"),
    Task("token-classification", "text", "TOKEN_CLASSIFICATION"),
    Task("question-answering", "text", "QUESTION_ANSWERING", ("start_logits", "end_logits")),
    Task("image-classification", "image", "IMAGE_CLASSIFICATION"),
    Task("object-detection", "image", "OBJECT_DETECTION", ("logits", "pred_boxes")),
    Task("semantic-segmentation", "image", "SEMANTIC_SEGMENTATION"),
    Task("audio-classification", "audio", "AUDIO_CLASSIFICATION"),
    SENTENCES,
    TEXT_FEATURES,
    IMAGE_FEATURES,
)
NAMES = list(dict.fromkeys(task.name for task in TASKS))
_SYNONYMS = {
    "sentence-embedding": "sentence-similarity",
    "sentence-embeddings": "sentence-similarity",
    "sentiment-analysis": "text-classification",
    "text-ranking": "text-classification",
    "zero-shot-classification": "text-classification",
    "ner": "token-classification",
    "summarization": "text2text-generation",
    "translation": "text2text-generation",
}


def canonical(name: str) -> str:
    """Other spellings are those of the Hub, of Transformers' pipelines and of optimum."""
    name = name.strip().lower().replace("_", "-").removesuffix("-with-past")
    name = _SYNONYMS.get(name, name)
    if name not in ("auto", *NAMES):
        message = f"--task takes auto or one of {', '.join(NAMES)}; not {name!r}.{did_you_mean(name, NAMES)}"
        raise UsageError("unknown_task", message)
    return name


def named_class(config: Any) -> Any:
    """The class that config.json names, or None if Transformers has none of that name."""
    transformers = require("transformers")
    named = (getattr(transformers, name, None) for name in config.architectures or ())
    return next(
        (kind for kind in named if inspect.isclass(kind) and issubclass(kind, transformers.PreTrainedModel)), None
    )


def saved_by(config: Any) -> Any:
    """The class that saved the weights, head included; else the bare model."""
    if found := named_class(config) or next(iter(classes_of(config, [None])), None):
        return found
    message = f"config.json names no architecture for {config.model_type}. Load the model in file.py:callable."
    raise InvalidError("bad_config", message)


def classes_of(config: Any, families: Iterable[str | None]) -> list[Any]:
    """Transformers' classes for this type of model in each family, as `Task.family` names them."""
    return [getattr(require("transformers"), name) for family in families for name in _names_in(family, config)]


def _names_in(family: str | None, config: Any) -> Sequence[str]:
    table = f"MODEL_FOR_{family}_MAPPING_NAMES" if family else "MODEL_MAPPING_NAMES"
    names = getattr(require("transformers.models.auto.modeling_auto"), table).get(config.model_type, ())
    return [names] if isinstance(names, str) else names


def own_task(config: Any, architecture: Any, *, pools: bool) -> Task | None:
    """What the saved class does. `pools` says that the model was published with a recipe for sentence embeddings."""
    if pools:
        return SENTENCES
    with_head = next((task for task in TASKS if architecture.__name__ in _class_names(task, config)), None)
    is_bare = architecture.__name__.endswith(("Model", "ForPreTraining"))
    if with_head or not is_bare or config.is_encoder_decoder or hasattr(config, "vision_config"):
        return with_head
    return {"input_ids": TEXT_FEATURES, "pixel_values": IMAGE_FEATURES}.get(architecture.main_input_name)


def choose(name: str, config: Any, saved_by: Any, *, pools: bool) -> tuple[Task, Any]:
    """The task, and the class that does it for this configuration."""
    own = own_task(config, saved_by, pools=pools)
    if name == "auto" and own is None:
        message = f"no task is known for {saved_by.__name__}."
        raise UnsupportedError("no_task", message, advice="Name one with --task, or leave it out to export `forward`.")
    if name == TEXT_FEATURES.name and pools:
        name = SENTENCES.name
    elif name == TEXT_FEATURES.name and saved_by.main_input_name == "pixel_values":
        name = IMAGE_FEATURES.name
    for task in [own] if own and name in ("auto", own.name) else [task for task in TASKS if task.name == name]:
        if architecture := _class_for(task, config, saved_by):
            return task, architecture
    possible = dict.fromkeys(task.name for task in TASKS if _class_for(task, config, saved_by))
    advice = f"It can do {listing(possible)}." if possible else "Leave out --task."
    raise UsageError("wrong_task", f"a {config.model_type} model cannot do {name}.", advice=advice)


def _class_names(task: Task, config: Any) -> Sequence[str]:
    """Models that take an image and text together are listed with those that describe an image, but differ."""
    if task.family is None or (task.generates and task.medium != "text" and not config.is_encoder_decoder):
        return ()
    return _names_in(task.family, config)


def _class_for(task: Task, config: Any, saved_by: Any) -> Any:
    transformers = require("transformers")
    if task.family:
        names = _class_names(task, config)
        return saved_by if saved_by.__name__ in names else getattr(transformers, names[0]) if names else None
    mapping = transformers.MODEL_MAPPING
    if config.is_encoder_decoder or saved_by.__name__.endswith("EncoderModel"):
        mapping = transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    if type(config) not in mapping or hasattr(config, "vision_config"):
        return None
    found = mapping[type(config)]
    bare = found[0] if isinstance(found, tuple) else found
    return bare if bare.main_input_name == {"text": "input_ids", "image": "pixel_values"}[task.medium] else None
