"""Inputs that the model's own tokenizer or processor makes, and the shapes that those show the model must take."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from onnxport._base.specs import example_sizes
from onnxport._inputs.made_up import made_up_feed
from onnxport._inputs.sizes import sizes_in
from onnxport.graph import BATCH, Array, Arrays, Dim
from onnxport.plugin import TensorSpec
from onnxport_pytorch.hub.processors import process_images, process_sounds

T = TypeVar("T")
SEQUENCE, TEXT_BATCH, IMAGE_BATCH = "sequence", "text_batch", "image_batch"
SIDES = {"height": 224, "width": 256}
"""Where a photo's size is dynamic, it is traced small."""
_LONG_TEXT = 160
"""Tokens. It is past the distances that relative position tables tell apart."""
TEXTS = (
    "The capital of France is",
    "When the ferry reached Lisbon in 1987, Maria Okafor wrote to her brother: 'We are safe, but it rains!'",
    "Water boils at a lower temperature on a mountain because",
)
_SECOND_TEXTS = ("Paris lies on the Seine.", "Who wrote the letter?", "The air presses less on it at that height.")


@dataclass
class Examples:
    specs: Sequence[TensorSpec]
    feeds: dict[str, Arrays]
    """By their descriptions. The first is a padded batch, and the second is one sample."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Sizes of the dynamic axes to trace at."""


def longest_text(config: Any) -> int:
    """Two tokens less than the table of positions holds, since RoBERTa and its kin begin at 2."""
    text = config.get_text_config(decoder=True)
    found = (getattr(text, key, None) for key in ("max_target_positions", "max_position_embeddings"))
    size = next((size for size in found if isinstance(size, int) and size > 2), 1 << 30)
    if (rope := rope_of(text)).get("rope_type") in ("linear", "dynamic", "yarn"):  # they stretch what was trained
        size = max(size, int(rope.get("original_max_position_embeddings", size) * (rope.get("factor") or 1)))
    return size - 2


def rope_of(config: Any) -> dict[str, Any]:
    """The settings of its rotary positions, under the names that Transformers 5 uses."""
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None)
    return {"rope_type": rope.get("type")} | rope if isinstance(rope, dict) else {}


def taken_by(model: Any, inputs: Mapping[str, T]) -> dict[str, T]:
    """A graph takes all that its tokenizer gives, though the model may have no use for some of it."""
    takes = inspect.signature(model.forward).parameters
    return {name: item for name, item in inputs.items() if name in takes or "input_ids" not in takes}


def text_examples(model: Any, tokenizer: Any, *, needs_mask: bool = False, room: int = 0) -> Examples:
    """`room` is how many tokens will be generated after each text. Clients give such a model only ids and a mask."""
    config, names = model.config.get_text_config(), _token_inputs(model, tokenizer)
    names = ["input_ids", "attention_mask"] if room else list(dict.fromkeys(names + ["attention_mask"] * needs_mask))
    has_pairs = "token_type_ids" in taken_by(model, dict.fromkeys(names)) and getattr(config, "type_vocab_size", 2) > 1
    vocabulary, limit = config.vocab_size, max(2, longest_text(config) - room)
    rows = [_tokens(tokenizer, names, index, vocabulary, pair=has_pairs) for index in range(len(TEXTS))]
    rows = [_with_length(row, min(row.shape[1], limit - index)) for index, row in enumerate(rows)]
    padding = getattr(config, "pad_token_id", None)
    padding = padding if isinstance(padding, int) and 0 <= padding < vocabulary else 0
    batches = {
        "texts padded on the left": _padded(rows, padding, left=True),
        "one text": _padded(rows[:1], padding),
        "texts padded on the right": _padded(rows[1:], padding),
        "a long text": _padded([_with_length(rows[1], min(_LONG_TEXT, limit))], padding),
    }
    feeds = {label: dict(zip(names, batch, strict=True)) for label, batch in batches.items()}
    return Examples([TensorSpec(name, (BATCH, SEQUENCE), "int64") for name in names], feeds, {SEQUENCE: min(7, limit)})


def _token_inputs(model: Any, tokenizer: Any) -> list[str]:
    """Those of the tokenizer's results that have a number for each token, in the usual order."""
    usual = ["input_ids", "attention_mask", "token_type_ids"]
    if tokenizer is None:
        has_segments = getattr(model.config, "type_vocab_size", 0) > 1
        return list(taken_by(model, dict.fromkeys(usual[: 2 + has_segments])))
    encoded = tokenizer(TEXTS[0])
    given = [name for name, values in encoded.items() if np.shape(values) == np.shape(encoded["input_ids"])]
    return [name for name in dict.fromkeys(usual + given) if name in given]


def _tokens(tokenizer: Any, names: Sequence[str], index: int, vocabulary: int, *, pair: bool) -> Array:
    """One text, with a row for each input. Its tokens are made up if there is no tokenizer, or if that finds none."""
    encoded = {} if tokenizer is None else dict(tokenizer(TEXTS[index], _SECOND_TEXTS[index] if pair else None))
    if len(encoded.get("input_ids", ())) < 2:
        ids = np.random.default_rng(index).integers(min(4, vocabulary - 1), vocabulary, (5, 19, 11)[index])
        encoded = {"input_ids": ids, "token_type_ids": pair * (np.arange(len(ids)) > 2)}
    ids = np.array(encoded["input_ids"]) % vocabulary
    encoded |= {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return np.array([encoded.get(name, np.zeros_like(ids)) for name in names], np.int64)


def _with_length(row: Array, length: int) -> Array:
    """Cut or repeat the middle, so that the marks at both ends stay."""
    if length < 3 or row.shape[1] < 3:
        return row[:, np.arange(max(1, length)) % row.shape[1]]
    return row[:, [0, *(1 + np.arange(length - 2) % (row.shape[1] - 2)), -1]]


def _padded(rows: Sequence[Array], padding: int, *, left: bool = False) -> Array:
    """Tokenizers of the GPT family refuse to pad, so it is done here."""
    longest = max(row.shape[1] for row in rows)
    batch = np.zeros((len(rows[0]), len(rows), longest), np.int64)
    batch[0] = padding
    for index, row in enumerate(rows):
        start = longest - row.shape[1] if left else 0
        batch[:, index, start : start + row.shape[1]] = row
    return batch


def image_examples(processor: Any) -> Examples:
    wide, tall, square = made_up_photo(480, 360), made_up_photo(300, 375), made_up_photo(256, 256)
    try:
        batch = process_images(processor, [wide, square])
    except (ValueError, RuntimeError):  # it keeps each photo's shape, and does not pad
        batch = process_images(processor, [wide, wide.transpose(Image.Transpose.ROTATE_180)])
    strips = [process_images(processor, [wide.resize(size)]) for size in ((640, 200), (200, 640))]
    return _measured({"a batch of photos": batch, "one photo": process_images(processor, [tall])}, strips)


def paired_examples(photos: Examples, texts: Examples) -> Examples:
    """For a model that scores any number of photos against any number of texts."""
    sides = ((texts, TEXT_BATCH), (photos, IMAGE_BATCH))
    specs = [replace(spec, shape=(axis, *(spec.shape or ())[1:])) for side, axis in sides for spec in side.specs]
    pictures = list(photos.feeds.items())
    feeds = {}
    for index, (label, feed) in enumerate(texts.feeds.items()):
        about, pixels = pictures[index in (1, 2)]
        feeds[f"{label} with {about}"] = feed | pixels
    return Examples(specs, feeds, photos.sizes | texts.sizes | {TEXT_BATCH: 3, IMAGE_BATCH: 2})


def audio_examples(extractor: Any) -> Examples:
    sounds = [_voice(seconds, extractor.sampling_rate) for seconds in (1.5, 0.9, 2.37)]
    batch, single = process_sounds(extractor, sounds[:2]), process_sounds(extractor, sounds[2:])
    return _measured({"a padded batch of sounds": batch, "one sound": single})


def made_up_examples(specs: Sequence[TensorSpec], sizes: dict[str, int]) -> Examples:
    """For a model that has no processor."""
    rng, feeds = np.random.default_rng(0), {}
    for label, batch, growth in (("a batch of normal values", 3, 1.0), ("normal values", 1, 1.5)):
        chosen = {axis: int(size * growth) for axis, size in example_sizes(specs, sizes).items()} | {BATCH: batch}
        feeds[label] = made_up_feed([replace(spec, dtype=None) for spec in specs], chosen, rng)
    return Examples(specs, feeds, sizes)


def _measured(feeds: dict[str, Arrays], others: Sequence[Arrays] = ()) -> Examples:
    """An axis is dynamic if the processor gave it two sizes, in the feeds or in `others`."""
    batch, single = feeds.values()
    specs = []
    for name, array in batch.items():
        shape: list[Dim] = [BATCH, *array.shape[1:]]
        seen = [feed[name].shape for feed in (batch, single, *others)]
        varies = [axis for axis in range(1, array.ndim) if len({each[axis] for each in seen}) > 1]
        if name.startswith("pixel") and varies:
            shape[-2:] = "height", "width"
        elif varies:
            shape[varies[0]] = "frames" if any(other.ndim > 2 for other in batch.values()) else "samples"
        specs.append(TensorSpec(name, tuple(shape), None if array.dtype.kind == "f" else "int64"))
    sizes = {axis: SIDES.get(axis, size) for axis, size in sizes_in(single, specs).items()}
    return Examples(specs, feeds, sizes | {BATCH: 2})


def made_up_photo(width: int, height: int) -> Image.Image:
    """Soft patches of colour with sharp-edged boxes and grain, which excite a trained network as a photo does."""
    rng = np.random.default_rng(width)
    patches = Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8))
    pixels = np.array(patches.resize((width, height), Image.Resampling.BICUBIC), np.float32)
    for top, left in rng.integers(0, min(width, height) - 40, (6, 2)):
        pixels[top : top + 90, left : left + 60] = rng.integers(0, 256, 3)
    return Image.fromarray(np.clip(pixels + rng.normal(0, 8, pixels.shape), 0, 255).astype(np.uint8))


def _voice(seconds: float, rate: int) -> Array:
    """A gliding pitch with overtones, in bursts like syllables."""
    time = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(5 * time + seconds)) / rate
    tone = sum(np.sin(step * phase) * (1 + np.sin(step + 9 * time)) / step for step in range(1, 20))
    noise = np.random.default_rng(0).normal(0, 0.005, len(time))
    return np.asarray(0.1 * tone * np.sin(11 * time) ** 2 + noise, np.float32)
