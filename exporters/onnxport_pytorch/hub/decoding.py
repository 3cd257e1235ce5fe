"""Stepping a folder's decoder through its cache, as any client does."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxport._formats.clients import BRANCH, DECODER, MODEL, is_past
from onnxport._inputs.texts import carried, completed
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport.graph import Array, Arrays
from onnxport_pytorch.hub.examples import rope_of


class Decoder:
    """`context` has an encoder's `encoder_hidden_states` and its mask. It is None for a model with no encoder."""

    def __init__(self, graphs: FolderGraphs, config: Any, rows: int, context: Arrays | None = None) -> None:
        self._graphs, self._context, self._restart = graphs, context or {}, restart_length(config)
        self.graph = DECODER if context else MODEL
        self._ids: Array = np.zeros((rows, 0), np.int64)
        self._mask: Array = np.zeros((rows, 0), np.int64)
        self.past: Arrays = {}

    def keep(self, rows: list[int]) -> None:
        """Go on from these rows, as beam search does. A row may be named several times."""
        if rows != list(range(len(self._mask))):
            self._ids, self._mask = self._ids[rows], self._mask[rows]
            self.past, self._context = ({n: a[rows] for n, a in held.items()} for held in (self.past, self._context))

    def skip(self, count: int, past: Arrays) -> None:
        """Go on as if `count` more tokens had been fed, and had given this past."""
        self._ids, self._mask = (np.pad(x, ((0, 0), (0, count)), constant_values=1) for x in (self._ids, self._mask))
        self.past = past

    def step(self, ids: Array, mask: Array | None = None) -> tuple[Arrays, Arrays]:
        """Append these tokens. Returns what the graph was fed, and what it gave."""
        before = self._ids.shape[1]
        self._ids = np.hstack([self._ids, ids])
        self._mask = np.hstack([self._mask, np.ones_like(ids) if mask is None else mask])
        if self._restart and before <= self._restart < self._ids.shape[1]:
            ids, self.past = self._ids, {}
        feed = {"input_ids": ids, "attention_mask": self._mask, BRANCH: np.array([bool(self.past)])}
        feed = completed(feed | self._context | self.past, self._graphs.inputs(self.graph))
        outputs = self._graphs.run(self.graph, feed)
        self.past = carried({name: array for name, array in feed.items() if is_past(name)}, outputs)
        return feed, outputs


def restart_length(config: Any) -> int | None:
    """Past this many tokens a long-rope model turns its keys by other angles, so `generate()` starts a new cache."""
    text = config.get_text_config(decoder=True)
    is_long = rope_of(text).get("rope_type") == "longrope"
    return getattr(text, "original_max_position_embeddings", None) if is_long else None


def context_of(feed: Arrays, encoded: Arrays) -> Arrays:
    mask = {"encoder_attention_mask": feed["attention_mask"]} if "input_ids" in feed else {}
    return {"encoder_hidden_states": encoded["last_hidden_state"], **mask}


def start_token(*configs: Any) -> int:
    """The token that an encoder-decoder model's text begins with."""
    keys = ("decoder_start_token_id", "bos_token_id", "pad_token_id")
    found = (getattr(config, key, None) for key in keys for config in configs)
    return next((token for token in found if isinstance(token, int)), 0)
