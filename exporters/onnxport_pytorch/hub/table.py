"""The tasks, and which of Transformers' classes does each."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from onnxport.graph import did_you_mean, listing
from onnxport.plugin import InvalidError, UnsupportedError, UsageError
from onnxport_pytorch.libraries import require

Medium = Literal["text", "image", "audio"]
OWN_CLASSES: dict[str, Any] = {}
"""The classes of a trusted repository, by their names in `auto_map`. Nothing else ever imports one."""


@dataclass(frozen=True)
class Task:
    name: str
    medium: Medium
    family: str | None
    """Transformers lists the task's classes in `MODEL_FOR_<family>_MAPPING_NAMES`. None means a model with no head."""
    outputs: Sequence[str] = ("logits",)
    generates: bool = False

    @property
    def media(self) -> Sequence[Medium]:
        """All that it reads. A task that generates also needs a tokenizer, but only to spell its answer."""
        return ("image", "text") if self is ZERO_SHOT else (self.medium,)


_FEATURES = ("last_hidden_state",)
SENTENCES = Task("sentence-similarity", "text", None, ("token_embeddings", "sentence_embedding", *_FEATURES))
TEXT_FEATURES = Task("feature-extraction", "text", None, ("text_embeds", *_FEATURES))
IMAGE_FEATURES = Task("image-feature-extraction", "image", None, ("image_embeds", *_FEATURES, "pooler_output"))
ZERO_SHOT = Task(
    "zero-shot-image-classification",
    "image",
    "ZERO_SHOT_IMAGE_CLASSIFICATION",
    ("logits_per_image", "logits_per_text", "text_embeds", "image_embeds"),
)
_FEATURES_BY_INPUT = {"input_ids": TEXT_FEATURES, "pixel_values": IMAGE_FEATURES}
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
    Task("depth-estimation", "image", "DEPTH_ESTIMATION", ("predicted_depth",)),
    ZERO_SHOT,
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
    """The class that config.json names, or None if there is none of that name."""
    transformers, own = require("transformers"), _own_classes(config)
    named = (_own_class(name, own) if own else getattr(transformers, name, None) for name in config.architectures or ())
    return next(
        (kind for kind in named if inspect.isclass(kind) and issubclass(kind, transformers.PreTrainedModel)), None
    )


def _own_class(name: str, own: Mapping[str, Any]) -> Any:
    """config.json may still name one of Transformers' classes, which the own one with the same head replaces."""
    same = (kind for kind in own.values() if kind.__name__ == name)
    heads = (kind for loader, kind in own.items() if name.endswith(loader.removeprefix("AutoModel") or "Model"))
    return next(same, None) or next(heads, None)


def saved_by(config: Any) -> Any:
    """The class that saved the weights, head included; else the bare model."""
    if found := named_class(config) or next(iter(classes_of(config, [None])), None):
        return found
    message = f"config.json names no architecture for {config.model_type}. Load the model in file.py:callable."
    raise InvalidError("bad_config", message)


def classes_of(config: Any, families: Iterable[str | None]) -> list[Any]:
    """The classes for this type of model in each family, as `Task.family` names them."""
    return [kind for family in families for kind in _classes_in(family, config)]


def _classes_in(family: str | None, config: Any) -> list[Any]:
    transformers, auto = require("transformers"), require("transformers.models.auto.modeling_auto")
    table = f"MODEL_FOR_{family}_MAPPING" if family else "MODEL_MAPPING"
    if own := _own_classes(config):
        loaders = (name for name in own if hasattr(auto, name))
        return [own[name] for name in loaders if getattr(auto, name)._model_mapping is getattr(auto, table)]
    names = getattr(auto, f"{table}_NAMES").get(config.model_type, ())
    return [getattr(transformers, name) for name in ([names] if isinstance(names, str) else names)]


def _own_classes(config: Any) -> dict[str, Any]:
    """By the name of the class of Transformers that would load each, such as `AutoModel`."""
    named = (getattr(config, "auto_map", None) or {}).items()
    return {loader: OWN_CLASSES[name] for loader, name in named if isinstance(name, str) and name in OWN_CLASSES}


def own_task(config: Any, architecture: Any, *, pools: bool) -> Task | None:
    """What the saved class does. `pools` says that the model was published with a recipe for sentence embeddings."""
    if pools:
        return SENTENCES
    with_head = next((task for task in TASKS if architecture in _task_classes(task, config)), None)
    if with_head or config.is_encoder_decoder or hasattr(config, "vision_config"):
        return with_head
    is_bare = architecture.__name__.endswith(("Model", "ForPreTraining", "WithProjection"))
    return (
        _FEATURES_BY_INPUT.get(main_input(architecture))
        if is_bare or architecture in _classes_in(None, config)
        else None
    )


def main_input(architecture: Any) -> str:
    """Some classes for images leave `main_input_name` at its default."""
    takes = inspect.signature(architecture.forward).parameters
    named: str = architecture.main_input_name
    return "pixel_values" if named not in takes and "pixel_values" in takes else named


def has_two_sides(config: Any) -> bool:
    """Whether the model embeds a text and a photo each by itself, as CLIP does."""
    return any(hasattr(kind, "get_text_features") for kind in _classes_in(ZERO_SHOT.family, config))


def choose(name: str, config: Any, saved_by: Any, *, pools: bool) -> tuple[Task, Any]:
    """The task, and the class that does it for this configuration."""
    own = own_task(config, saved_by, pools=pools)
    if name == "auto" and own is None:
        message = f"no task is known for {saved_by.__name__}."
        raise UnsupportedError("no_task", message, advice="Name one with --task, or leave it out to export `forward`.")
    if name == TEXT_FEATURES.name and pools:
        name = SENTENCES.name
    elif name == TEXT_FEATURES.name and main_input(saved_by) == "pixel_values":
        name = IMAGE_FEATURES.name
    for task in [own] if own and name in ("auto", own.name) else [task for task in TASKS if task.name == name]:
        if architecture := _class_for(task, config, saved_by):
            return task, architecture
    possible = dict.fromkeys(task.name for task in TASKS if _class_for(task, config, saved_by))
    advice = f"It can do {listing(possible)}." if possible else "Leave out --task."
    raise UsageError("wrong_task", f"a {config.model_type} model cannot do {name}.", advice=advice)


def _task_classes(task: Task, config: Any) -> list[Any]:
    """Models that take an image and text together are listed with those that describe an image, but differ."""
    if task.family is None or (task.generates and task.medium != "text" and not config.is_encoder_decoder):
        return []
    return _classes_in(task.family, config)


def _class_for(task: Task, config: Any, saved_by: Any) -> Any:
    if task.family:
        classes = _task_classes(task, config)
        return saved_by if saved_by in classes else next(iter(classes), None)
    if task is not SENTENCES and has_two_sides(config):
        return _class_for(ZERO_SHOT, config, saved_by)
    if hasattr(config, "vision_config"):
        return None
    is_encoder = config.is_encoder_decoder or saved_by.__name__.endswith("EncoderModel")
    classes = _classes_in("TEXT_ENCODING" if is_encoder else None, config)
    if saved_by.__name__.endswith("WithProjection") or (not classes and saved_by.__name__.endswith("Model")):
        classes = [] if config.is_encoder_decoder else [saved_by]
    wanted = {"text": "input_ids", "image": "pixel_values"}[task.medium]
    return next((kind for kind in classes[:1] if main_input(kind) == wanted), None)
