"""The short-time Fourier transform and its inverse, as convolutions with a bank of windowed waves."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_LONGEST_CHEAP_FRAME = 1024


def stft(
    signal: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    """ONNX Runtime's STFT loses two digits unless `n_fft` is a power of two. It is kept where it is exact and faster.

    `torch.stft` has padded the signal already.
    """
    window = _centred(window, win_length, n_fft, signal)
    is_fast = n_fft > _LONGEST_CHEAP_FRAME and n_fft.bit_count() == 1
    if is_fast or align_to_window or signal.dtype != torch.float32 or window.is_complex():
        return NotImplemented
    bins = n_fft if onesided is False else n_fft // 2 + 1
    bank = _waves(bins, n_fft, signal) * (window / math.sqrt(n_fft) if normalized else window)
    parts = functional.conv1d(
        signal.reshape(-1, 1, signal.shape[-1]), bank.view(-1, 1, n_fft), stride=hop_length or n_fft // 4
    )
    pairs = parts.unflatten(1, (bins, 2)).transpose(2, 3).contiguous()
    pairs = pairs if signal.dim() == 2 else pairs[0]
    return torch.view_as_complex(pairs) if return_complex else pairs


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Any:
    """A real signal needs only the lower half of a spectrum, so PyTorch ignores the rest, whatever `onesided` says."""
    bins, hop = n_fft // 2 + 1, hop_length or n_fft // 4
    if return_complex or input.dtype != torch.complex64 or input.shape[-2] not in (bins, n_fft):
        return NotImplemented
    pairs = torch.view_as_real(input.resolve_conj())
    pairs = (pairs if input.dim() == 3 else pairs[None])[:, :bins]
    window = _centred(window, win_length, n_fft, pairs)
    has_twin = torch.arange(bins) * 2 % n_fft != 0
    gains = (1 + has_twin.to(pairs.dtype)) / (math.sqrt(n_fft) if normalized else n_fft)
    bank = _waves(bins, n_fft, pairs) * gains[:, None, None] * window
    summed = functional.conv_transpose1d(pairs.transpose(2, 3).flatten(1, 2), bank.view(-1, 1, n_fft), stride=hop)
    overlap = functional.conv_transpose1d(
        pairs.new_ones(1, 1, pairs.shape[2]), (window * window)[None, None], stride=hop
    )
    start = n_fft // 2 if center else 0
    end = -start if length is None else start + length - summed.shape[-1]
    signal = functional.pad(summed / overlap, (-start, end))[:, 0]  # negative padding crops
    return signal if input.dim() == 3 else signal[0]


def angle(input: Tensor) -> Any:
    """The exporter's own gives -pi for a negative real number, as a spectrum's first and last bins can be."""
    return (
        torch.atan2(*torch.view_as_real(input.resolve_conj()).unbind(-1)[::-1])
        if input.is_complex()
        else NotImplemented
    )


def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Any:
    """ONNX's operator has other coefficients, and like that for Hann's window it needs opset 17."""
    if not isinstance(length := window_length, torch.SymInt) and length < 2:
        return NotImplemented
    turns = torch.arange(length, dtype=torch.float32) * (2 * math.pi / (length - (not periodic)))
    return (alpha - beta * turns.cos()).to(options.get("dtype") or torch.get_default_dtype())


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Any:
    return hamming_window(window_length, periodic, 0.5, 0.5, **options)


def _centred(window: Tensor | None, win_length: int | None, n_fft: int, like: Tensor) -> Tensor:
    window = like.new_ones(win_length or n_fft) if window is None else window
    spare = n_fft - window.shape[0]
    return functional.pad(window, (spare // 2, spare - spare // 2))


def _waves(bins: int, n_fft: int, like: Tensor) -> Tensor:
    """The real and imaginary parts of the Fourier basis, as (bins, 2, n_fft). The file holds one period of each.

    The sine must be exactly zero at half a turn, or the phase of the last bin would flip between pi and -pi.
    """
    turns = [2 * math.pi * step / n_fft for step in range(n_fft)]
    period = like.new_tensor([[math.cos(turn) for turn in turns], [round(-math.sin(turn), 12) for turn in turns]])
    steps = torch.arange(bins)[:, None] * torch.arange(n_fft) % n_fft
    return period.index_select(1, steps.flatten()).view(2, bins, n_fft).transpose(0, 1).contiguous()
