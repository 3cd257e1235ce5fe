"""Finding an input shape to suggest, from a model's weights and by running it."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress

import torch

from onnxport._base.specs import USUAL_SIDES

_LAYERS_TRIED = 3
"""A model need not define its layers in the order in which they run."""


def shape_that_runs(module: torch.nn.Module, call: Mapping[str, object]) -> str | None:
    """As `--input` spells it. A call may change a model, which may be the user's live one, so a copy runs."""
    try:
        module = copy.deepcopy(module, {id(weight): weight for weight in module.parameters()}).eval()
    except Exception:  # some models cannot be copied
        return None
    weights = (weight for weight in module.parameters() if not torch.nn.parameter.is_lazy(weight) and weight.ndim > 1)
    has_table = any(isinstance(part, torch.nn.Embedding) for part in itertools.islice(module.modules(), 4))
    shapes = [shape for weight in itertools.islice(weights, _LAYERS_TRIED) for shape in _shapes_for(weight)]
    for shape, is_ids in [((16,), True)] * has_table + [(shape, False) for shape in dict.fromkeys(shapes)]:
        with suppress(Exception), torch.no_grad():  # the model's own code may raise anything
            results = [module(torch.ones(n, *shape, dtype=torch.int64 if is_ids else None), **call) for n in (1, 2)]
            # `view(-1, 400)` lets a wrong size through, as more rows.
            if all(len(y) == n for n, y in enumerate(results, 1) if isinstance(y, torch.Tensor) and y.ndim > 1):
                return ",".join(["batch", *map(str, shape)]) + ":int64" * is_ids
    return None


def _shapes_for(weight: torch.Tensor) -> Iterator[tuple[int, ...]]:
    """Those of one sample, if this is the first layer's weight."""
    width = weight.shape[1]
    if weight.ndim == 2:
        yield from ((width,), (16, width))
    elif weight.ndim <= 4 and width <= 16:
        yield from ((width, *[side] * (weight.ndim - 2)) for side in USUAL_SIDES)
