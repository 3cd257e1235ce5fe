"""Making untrained weights that verification can learn something from.

As initialised, many networks give outputs near 0 or 1e9, or the same output for every input, and then a wrong export
agrees with them too. Never apply this to real weights.
"""

from __future__ import annotations

import math
from contextlib import ExitStack

import torch

from onnxport.graph import Arrays
from onnxport_pytorch.loading.loaded_model import LoadedModel, seeded
from onnxport_pytorch.loading.random_weights import is_lazy
from onnxport_pytorch.tracing.io_wrapper import FlatIO

_Linear = torch.nn.Linear | torch.nn.modules.conv._ConvNd
_NEGLIGIBLE = 1e-3


def rescale_untrained(loaded: LoadedModel, flat: FlatIO, feed: Arrays) -> None:
    with seeded(), loaded.evaluating(changes_values=True):
        _wake(loaded.module)
        _rescale(flat, feed)


def _wake(module: torch.nn.Module) -> None:
    """Heads, last normalisations and layer scales often start at zero, which hides all that comes before them."""
    for name, parameter in module.named_parameters():
        if is_lazy(parameter) or not parameter.is_floating_point() or not parameter.numel():
            continue
        if "bias" in name.rpartition(".")[2] or max(parameter.max(), -parameter.min()) > _NEGLIGIBLE:
            continue
        if parameter.squeeze().dim() > 1:
            parameter.normal_(0, 0.02)
        else:
            parameter.uniform_(0.1, 0.3)
    for name, statistic in module.named_buffers():
        if name.endswith("running_mean") and not is_lazy(statistic):
            statistic.normal_(0, 0.1)
        elif name.endswith("running_var") and not is_lazy(statistic):
            statistic.uniform_(0.8, 1.25)


def _rescale(flat: FlatIO, feed: Arrays) -> None:
    """In one run, scale each convolution and linear layer so that its result has a size of about 1."""
    done: set[torch.Tensor] = set()

    def rescale(layer: _Linear, _arguments: object, result: object) -> torch.Tensor | None:
        weight = layer.weight
        if weight in done or not isinstance(weight, torch.nn.Parameter) or not isinstance(result, torch.Tensor):
            return None
        done.add(weight)
        bias = 0 if layer.bias is None else layer.bias.view(-1, *[1] * (weight.dim() - 2))
        size = float((result - bias).float().square().mean().sqrt())
        if not 0 < size < math.inf:
            return None
        factor = 2 ** (round(-4 * math.log2(size)) / 4)  # rounded, so that another CPU's last digits change nothing
        weight.mul_(factor)
        return (result - bias) * factor + bias

    with ExitStack() as hooks:
        for layer in (part for part in flat.modules() if isinstance(part, _Linear)):
            hooks.enter_context(layer.register_forward_hook(rescale))
        flat(*flat.tensors(feed))
