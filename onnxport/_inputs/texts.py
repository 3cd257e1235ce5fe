"""The inputs of text models under optimum's names: from lines of text, from token ids alone, and step by step."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxport._base.dims import size_of
from onnxport._base.job import Sample
from onnxport._base.problems import InvalidError, StrPath, UnavailableError, UsageError, listing
from onnxport._base.shell import shell_words
from onnxport._base.specs import Array, Arrays, TensorSpec
from onnxport._formats.clients import BRANCH, PAST, SUBFOLDER, is_past, present_of
from onnxport._formats.sniff import require_file
from onnxport._formats.text import as_utf8
from onnxport._runtime.ort import OrtError

if TYPE_CHECKING:
    from tokenizers import Tokenizer

IDS, MASK = "input_ids", "attention_mask"
_TOKENIZER = "tokenizer.json"
_WINDOW = 256
"""The most tokens in a sample. A longer line gives several."""
_LARGEST = 2**26
_HARD_SIZES = {"a batch padded on the right": (3, 7), "a batch padded on the left": (3, 7)}
_HARD_SIZES |= {"a text of 30 tokens": (1, 30), "a text of 300 tokens": (1, 300)}


def text_samples(path: StrPath, folder: Path, specs: Sequence[TensorSpec]) -> list[Sample]:
    """A sample for each line, by the tokenizer in the model's folder."""
    shape = next((spec.shape or (None, None) for spec in specs if spec.name == IDS), None)
    if shape is None or len(shape) != 2:
        message = (
            f"--text-file is for a model that takes {IDS}, and this one takes {listing(str(s.name) for s in specs)}."
        )
        raise UsageError("bad_option", message, advice="Pass --data or --image.")
    lines, home = _lines(path), folder.absolute().parent if folder.absolute().name == SUBFOLDER else folder
    tokenizer = _tokenizer(folder if (folder / _TOKENIZER).exists() else home)
    fixed = shape[1] if isinstance(shape[1], int) else None
    tokenizer.enable_truncation(fixed or _window(home))
    if fixed:
        tokenizer.enable_padding(**(tokenizer.padding or {}) | {"length": fixed})
    else:
        tokenizer.no_padding()
    samples = []
    for number, whole in zip(lines, tokenizer.encode_batch(list(lines.values())), strict=True):
        for part in (part for part in (whole, *whole.overflowing) if part.ids):
            arrays = {IDS: np.array([part.ids]), MASK: np.array([part.attention_mask])}
            arrays = {name: array for name, array in arrays.items() if any(spec.name == name for spec in specs)}
            samples.append(Sample(f"{os.fspath(path)}, line {number}", arrays, os.fspath(path)))
    if not samples:
        raise UsageError("empty_data", "it holds no text. Put one sample on each line.", file=path)
    return samples


def _lines(path: StrPath) -> dict[int, str]:
    """Those that are not blank, by their numbers."""
    with open(require_file(path), "rb") as file:
        data = file.read(_LARGEST + 1)
    if len(data) > _LARGEST:
        raise InvalidError("limit_exceeded", "it is larger than 64 MB. A few hundred lines are enough.", file=path)
    try:
        text = as_utf8(data).decode()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InvalidError("bad_text", "this is not text in UTF-8 or UTF-16. Save it as UTF-8.", file=path)
    return {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}


def _window(folder: Path) -> int:
    """The most tokens in a sample. RoBERTa's first two positions are not for tokens."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        return max(4, min(_WINDOW, int(config.get("max_position_embeddings") or config["n_positions"]) - 2))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):  # many models have no such limit
        return _WINDOW


def _tokenizer(folder: Path) -> Tokenizer:
    if not (path := folder / _TOKENIZER).is_file():
        message = f"--text-file needs the model's {_TOKENIZER}, which is not in {folder}."
        raise UsageError("no_tokenizer", message, advice="Copy it there, or pass token ids with --data.")
    try:
        from tokenizers import Tokenizer
    except ImportError:
        command = shell_words([sys.executable, "-m", "pip", "install", "tokenizers"])
        raise UnavailableError("not_installed", "--text-file needs tokenizers.", advice=f"Run: {command}") from None
    try:
        return Tokenizer.from_file(os.fspath(path))
    except Exception as error:  # it has no error class of its own
        message = f"the tokenizer cannot be read ({error}). Download or export it again."
        raise InvalidError("corrupt_file", message, file=path) from None


def with_implied_inputs(samples: Sequence[Sample], specs: Sequence[TensorSpec]) -> list[Sample]:
    return [replace(sample, arrays=completed(sample.arrays, specs)) for sample in samples]


def completed(arrays: Arrays, specs: Sequence[TensorSpec]) -> Arrays:
    """Add what the first step of a text model implies: an empty cache, a full mask and the positions."""
    if (ids := arrays.get(IDS)) is None or ids.ndim != 2:
        return arrays
    mask = arrays.get(MASK, np.ones_like(ids))
    implied: dict[str, Callable[[TensorSpec], Array]] = {
        MASK: lambda spec: mask,
        "token_type_ids": lambda spec: np.zeros_like(ids),
        "position_ids": lambda spec: positions(mask)[:, -ids.shape[1] :],
        BRANCH: lambda spec: np.zeros(1, bool),
        PAST: lambda spec: np.zeros(
            [len(ids), *(size_of(dim, {}, default=0) for dim in (spec.shape or ())[1:])], spec.dtype
        ),
    }
    makers = {str(spec.name): (implied.get(PAST if is_past(spec.name) else str(spec.name)), spec) for spec in specs}
    return {name: make(spec) for name, (make, spec) in makers.items() if make and name not in arrays} | arrays


def positions(mask: Array) -> Array:
    return np.asarray(np.maximum(mask.cumsum(1) - 1, 0))


def carried(feed: Arrays, results: Mapping[str, Any]) -> Arrays:
    """The cache for the step after this one. Only the first step makes the part that comes from an encoder."""
    pasts = filter(is_past, feed)
    return {
        name: feed[name] if ".encoder." in name and feed[name].size else results[present_of(name)] for name in pasts
    }


def next_step(feed: Arrays, results: Mapping[str, Any], count: int) -> Arrays | None:
    """The feed that goes on from this one with `count` more tokens. None if the model has no cache."""
    needed = {present_of(name) for name in feed if is_past(name)}
    if not needed or IDS not in feed or not results.keys() >= needed:
        return None
    step = feed | {IDS: feed[IDS].take(range(-count, 0), 1, mode="wrap")} | carried(feed, results)
    if MASK in feed:
        step[MASK] = np.pad(feed[MASK], ((0, 0), (0, count)), constant_values=1)
    if (places := feed.get("position_ids")) is not None:
        step["position_ids"] = places[:, -1:] + np.arange(1, count + 1, dtype=places.dtype)
    return step | ({BRANCH: np.ones(1, bool)} if BRANCH in feed else {})


def timed_feed(first: Arrays, run: Callable[[Arrays], Mapping[str, Any]]) -> Arrays:
    """The first sample or, for a model with a cache, the token after it, since that is where its time goes."""
    with suppress(OrtError):
        if any(map(is_past, first)) and (step := next_step(first, run(first), 1)):
            run(step)
            return step
    return first


def has_cache(specs: Sequence[TensorSpec]) -> bool:
    return any(spec.name == IDS for spec in specs) and any(is_past(spec.name) for spec in specs)


def first_step(feed: Arrays, specs: Sequence[TensorSpec]) -> Arrays:
    """The feed's tokens and its encoder's states, with an empty cache."""
    implied = completed({name: x for name, x in feed.items() if name == IDS or name.startswith("encoder_")}, specs)
    arrays = feed | implied
    return {str(spec.name): arrays[str(spec.name)].astype(spec.dtype) for spec in specs if spec.name in arrays}


def hard_first_steps(like: Arrays, specs: Sequence[TensorSpec]) -> Iterator[tuple[str, Arrays]]:
    """Batches that are padded on either side, and long texts, with their names. The tokens are those of `like`."""
    shapes = {spec.name: spec.shape or (None, None) for spec in specs}
    if IDS not in like or like[IDS].ndim != 2 or not like[IDS].size:
        return
    for label, usual in _HARD_SIZES.items():
        rows, length = (dim if isinstance(dim, int) else size for dim, size in zip(shapes[IDS], usual, strict=True))
        arrays = {IDS: np.resize(like[IDS], (rows, length))}
        arrays |= {name: np.resize(x, (rows, *x.shape[1:])) for name, x in like.items() if name.startswith("encoder_")}
        for name in (name for name in (MASK, "encoder_attention_mask") if name in like and "padded" in label):
            width = length if name == MASK else like[name].shape[1]
            mask = np.arange(width) < np.maximum(1, width - (2 * np.arange(rows) + 2) % 6)[:, None]
            arrays[name] = (mask[:, ::-1] if "left" in label else mask).astype(np.int64)
        if (arrays := completed(arrays, specs)).keys() >= like.keys():
            yield label, {name: arrays[name].astype(x.dtype) for name, x in like.items()}
