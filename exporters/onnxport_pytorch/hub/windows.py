"""How much of a text or a sound a model reads at once, and reading a longer one in parts."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from onnxport._formats.clients import MODEL
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport.graph import Array, Arrays
from onnxport.plugin import UsageError
from onnxport_pytorch.hub.examples import longest_text
from onnxport_pytorch.hub.processors import process_sounds
from onnxport_pytorch.hub.table import saved_by

_OVERLAP = 128
"""How many tokens two windows share, as in Transformers' pipelines."""
_LEAST_ROOM = 4


def token_limit(config: Any, tokenizer: Any, count: int) -> int:
    """The most tokens that the model reads. It is exact if a text of `count` tokens comes near it."""
    limit = min(int(tokenizer.model_max_length), longest_text(config) + 2)
    if min(count, limit) <= longest_text(config) or not config.model_type:  # a repository's own class is not at hand
        return limit
    with torch.device("meta"):
        model = saved_by(config)(config).base_model
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)  # RoBERTa and its kin begin to count after this position
    return limit if padding is None else min(limit, longest_text(config) + 1 - int(padding))


def run_in_windows(graphs: FolderGraphs, feed: Arrays, body: Array, limit: int) -> Arrays:
    """For outputs with a value for each token. The tokens at the places `body` are shared out among the windows.

    Each window also has all other tokens, such as a question. A token's values come from the window in which it is
    farthest from an edge.
    """
    count = feed["input_ids"].shape[1]
    if count <= limit:
        return graphs.run(MODEL, feed)
    room = limit - (count - len(body))
    if room < _LEAST_ROOM:
        message = f"the question leaves no room for its context, since the model reads at most {limit:,} tokens."
        raise UsageError("text_too_long", message, advice="Shorten the question.")
    merged: dict[str, Array] = {}
    others, margins = np.setdiff1d(np.arange(count), body), np.full(count, -1)
    for start in [*range(0, len(body) - room, room - min(_OVERLAP, room // 2)), len(body) - room]:
        part = body[start : start + room]
        places = np.union1d(others, part)
        margin = np.maximum(np.minimum(places - part[0], part[-1] - places), 0)
        is_better = margin > margins[places]
        margins[places[is_better]] = margin[is_better]
        for name, array in graphs.run(MODEL, {name: array[:, places] for name, array in feed.items()}).items():
            whole = merged.setdefault(name, np.zeros((1, count, *array.shape[2:]), array.dtype))
            whole[:, places[is_better]] = array[:, is_better]
    return merged


def samples_heard(extractor: Any, count: int) -> int:
    """How many of a sound's `count` samples the extractor takes. Some drop the rest in silence, so it is measured."""
    if hasattr(extractor, "n_samples"):
        return min(count, int(extractor.n_samples))
    noise, frame = np.random.default_rng(0).uniform(-1, 1, count).astype(np.float32), extractor.sampling_rate // 20
    whole = process_sounds(extractor, [noise])

    def is_dropped(start: int) -> bool:
        changed = process_sounds(extractor, [np.concatenate([noise[:start], noise[start:][::-1]])])
        return all(np.allclose(changed[name], array, atol=1e-4) for name, array in whole.items())

    if count <= frame or not is_dropped(count - frame):  # less than a frame may be left over at the end
        return count
    return bisect_left(range(count - frame), True, key=is_dropped)


def pieces(sound: Array, size: int) -> Iterator[Array]:
    """A piece ends in a pause, if its last sixth has one, since a word that is cut in two is heard in neither."""
    step = max(1, size // 300)
    while len(sound) > size:
        loudness = np.square(sound[size - 50 * step : size]).reshape(50, step).mean(axis=1)
        has_pause = loudness.min() < 0.1 * np.square(sound[:size]).mean()
        end = size - int(loudness[::-1].argmin()) * step - step // 2 if has_pause else size
        yield sound[:end]
        sound = sound[end:]
    yield sound
