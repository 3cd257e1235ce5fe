"""What a hybrid model's layers keep beside keys and values: a convolution's last inputs, or a recurrence's state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class State:
    """One tensor in a layer of Transformers' cache."""

    layer: int
    kind: str
    """`conv` or `recurrent`, as the cache calls it."""
    index: int
    shape: tuple[int, ...]
    """Without the batch."""
    name: str
    """The end of the names of its input and its output."""

    def held_in(self, cache: Any) -> dict[int, torch.Tensor]:
        held: dict[int, torch.Tensor] = getattr(cache.layers[self.layer], f"{self.kind}_states")
        return held

    def put(self, cache: Any, past: torch.Tensor) -> None:
        """Zeros stand in for a past of length 0."""
        layer, last = cache.layers[self.layer], torch.nn.functional.pad(past, (0, 0, 1, 0))[:, :, -1]
        self.held_in(cache)[self.index] = last.reshape(-1, *self.shape).clone()
        getattr(layer, f"is_{self.kind}_states_initialized")[self.index] = layer.has_previous_state[self.index] = True
        if self.kind == "conv":
            layer.conv_kernel_size[self.index] = self.shape[-1]

    def take(self, cache: Any) -> torch.Tensor:
        size = torch.Size(self.shape[1:]).numel()
        return self.held_in(cache)[self.index].reshape(-1, self.shape[0], 1, size)


def states_in(cache: Any, mixers: Mapping[int, torch.nn.Module]) -> Iterator[State]:
    """`mixers` has the module that made each layer's recurrent state. Clients call that of Mamba `ssm`."""
    for number, layer in enumerate(cache.layers):
        for kind in ("conv", "recurrent"):
            word = "ssm" if kind == "recurrent" and hasattr(mixers.get(number), "ssm_state_size") else kind
            for index, tensor in getattr(layer, f"{kind}_states", {}).items():
                if tensor is not None:
                    yield State(number, kind, index, tuple(tensor.shape[1:]), f"{number}.{word}{index or ''}")
