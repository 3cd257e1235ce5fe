"""Tracing the complex numbers in which some models turn their queries and keys. ONNX has no arithmetic on those."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from onnxport_pytorch.libraries import patched


@contextmanager
def as_pairs() -> Iterator[None]:
    """Within the block, a complex tensor that is made from real ones stays two real tensors."""
    usual = torch.view_as_real

    def as_real(number: Any) -> Tensor:
        return torch.stack([number.real, number.imag], -1) if isinstance(number, _Pair) else usual(number)

    with (
        patched(torch, "polar", lambda size, angle: _Pair(size * angle.cos(), size * angle.sin())),
        patched(torch, "view_as_complex", lambda x: _Pair(x[..., 0], x[..., 1])),
        patched(torch, "view_as_real", as_real),
    ):
        yield


@dataclass
class _Pair:
    real: Tensor
    imag: Tensor

    @property
    def device(self) -> torch.device:
        return self.real.device

    def to(self, device: torch.device) -> _Pair:
        return _Pair(self.real.to(device=device), self.imag.to(device=device))

    def unsqueeze(self, axis: int) -> _Pair:
        return _Pair(self.real.unsqueeze(axis), self.imag.unsqueeze(axis))

    def __getitem__(self, index: Any) -> _Pair:
        return _Pair(self.real[index], self.imag[index])

    def __mul__(self, other: _Pair | float) -> _Pair:
        if not isinstance(other, _Pair):
            return _Pair(self.real * other, self.imag * other)
        return _Pair(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)
