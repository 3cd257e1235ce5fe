"""Stepping a folder's decoder through its cache, as any client does."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxport._runtime.task_graphs import FolderGraphs
from onnxport.graph import Array, Arrays
from onnxport_pytorch.hub.table import DECODER, MODEL

PAST, PRESENT, BRANCH = "past_key_values", "present", "use_cache_branch"


class Decoder:
    """`context` has an encoder's `encoder_hidden_states` and its mask. It is None for a model with no encoder."""

    def __init__(self, graphs: FolderGraphs, rows: int, context: Arrays | None = None) -> None:
        self._graphs, self._context = graphs, context or {}
        self.graph = DECODER if context else MODEL
        self._mask: Array = np.zeros((rows, 0), np.int64)
        self._past = {
            str(spec.name): np.zeros((rows, int(spec.shape[1]), 0, int(spec.shape[3])), spec.dtype)
            for spec in graphs.inputs(self.graph)
            if str(spec.name).startswith(PAST) and spec.shape
        }

    def keep(self, rows: list[int]) -> None:
        """Go on from these rows, as beam search does. A row may be named several times."""
        if rows != list(range(len(self._mask))):
            self._mask = self._mask[rows]
            self._past, self._context = ({n: a[rows] for n, a in held.items()} for held in (self._past, self._context))

    def step(self, ids: Array, mask: Array | None = None) -> tuple[Arrays, Arrays]:
        """Append these tokens. Returns what the graph was fed, and what it gave."""
        has_past = self._mask.shape[1] > 0
        self._mask = np.concatenate([self._mask, np.ones_like(ids) if mask is None else mask], axis=1)
        feed = {
            "input_ids": ids,
            "attention_mask": self._mask,
            "position_ids": positions(self._mask)[:, -ids.shape[1] :],
        }
        feed |= {BRANCH: np.array([has_past]), **self._context, **self._past}
        outputs = self._graphs.run(self.graph, feed)
        for name in self._past:
            if not (has_past and ".encoder." in name):
                self._past[name] = outputs[name.replace(PAST, PRESENT)]
        return feed, outputs


def positions(mask: Array) -> Array:
    return np.asarray(np.maximum(mask.cumsum(axis=1) - 1, 0))


def context_of(feed: Arrays, encoded: Arrays) -> Arrays:
    mask = {"encoder_attention_mask": feed["attention_mask"]} if "input_ids" in feed else {}
    return {"encoder_hidden_states": encoded["last_hidden_state"], **mask}


def start_token(*configs: Any) -> int:
    """The token that an encoder-decoder model's text begins with."""
    keys = ("decoder_start_token_id", "bos_token_id", "pad_token_id")
    found = (getattr(config, key, None) for key in keys for config in configs)
    return next((token for token in found if isinstance(token, int)), 0)
