"""Fake quantisation, as quantisation-aware training leaves it in a model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.ao.quantization import FakeQuantize, FixedQParamsFakeQuantize, FusedMovingAvgObsFakeQuantize

from onnxport.plugin import UnsupportedError
from onnxport_pytorch.libraries import patched


def refuse_live_observers(model: torch.nn.Module) -> None:
    """An observer ignores evaluation mode."""
    for path, part in model.named_modules():
        if (
            isinstance(part, FakeQuantize)
            and part.observer_enabled[0]
            and not isinstance(part, FixedQParamsFakeQuantize)
        ):
            message = (
                f"the observer of {path or 'the model'} is enabled, so each call changes the quantisation's scale."
            )
            advice = "Call model.apply(torch.ao.quantization.disable_observer) after training or calibration."
            raise UnsupportedError("live_observer", message, advice=advice, where=path or None)


@contextmanager
def settled(model: torch.nn.Module) -> Iterator[None]:
    """Turn each quantiser's switches into constants, since `torch.export` cannot branch on a buffer."""
    with ExitStack() as undo:
        for part in (part for part in model.modules() if isinstance(part, FakeQuantize)):
            if isinstance(part, FusedMovingAvgObsFakeQuantize):
                part(torch.zeros(part.activation_post_process.min_val.numel(), 1))  # a call derives the scale anew
            vars(part).update(observer_enabled=[0], fake_quant_enabled=part.fake_quant_enabled.tolist())
            undo.callback(vars(part).pop, "observer_enabled")
            undo.callback(vars(part).pop, "fake_quant_enabled")
        undo.enter_context(patched(FusedMovingAvgObsFakeQuantize, "forward", FakeQuantize.forward))
        yield


def per_tensor(
    input: Tensor, scale: Tensor | float, zero_point: Tensor | int, quant_min: int, quant_max: int
) -> Tensor:
    step, zero = (torch.as_tensor(number).reshape(()) for number in (scale, zero_point))
    return per_channel(input, step, zero, 0, quant_min, quant_max)


def per_channel(input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int) -> Tensor:
    """PyTorch's own arithmetic, and then a pair of nodes that changes nothing but tells runtimes of the grid.

    QuantizeLinear alone would round some ties the other way, and the largest of symmetric weights lies on one. The
    bytes are unsigned, since ONNX Runtime's sums of signed weights overflow on many processors.
    """
    along = [-1] + [1] * (input.dim() - 1 - axis) if scale.dim() else []
    step, zero = scale.float().view(along), zero_point.float().view(along)
    scaled, is_whole = input.float() * step.reciprocal(), not (scale.dim() and zero_point.is_floating_point())
    levels = scaled.round() + zero if is_whole else (scaled + zero).round()
    values = (levels.clamp(quant_min, quant_max) - zero) * step
    shift = 128 if quant_min < 0 else 0
    if is_whole and quant_min + shift >= 0 and quant_max + shift <= 255:
        grid = scale.float(), (zero_point + shift).byte()
        options: dict[str, Any] = {"axis": axis} if scale.dim() else {}
        for name, dtype in ("QuantizeLinear", torch.uint8), ("DequantizeLinear", torch.float32):
            values = torch.onnx.ops.symbolic(name, (values, *grid), options, dtype=dtype, shape=values.shape)
    return values.to(input.dtype)
