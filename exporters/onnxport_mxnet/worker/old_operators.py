"""What some operators computed in old versions of MXNet, in the operators of MXNet 1.9.1.

Each function takes a node's inputs and settings, and returns the last of the nodes that replace it.
"""

import re
from typing import Any, Callable, Dict, List, Optional

Port = List[int]
Settings = Dict[str, Any]
Add = Callable[..., Port]
"""Adds an operator with the given inputs and settings to the graph."""


def numbers(text: str) -> List[str]:
    return re.findall(r"[-+.0-9e]+", text)


def _pooling(add: Add, x: Port, settings: Settings) -> Port:
    """Rounding up added no window that starts past the padded input. A kernel of 1 has a window for each start."""
    pooled = add("Pooling", x, **settings)
    pairs = zip(numbers(settings.get("kernel", "")), numbers(settings.get("stride", "")))
    axes = [axis for axis, (kernel, stride) in enumerate(pairs, 2) if int(stride) > int(kernel)]
    if not axes or settings["pooling_convention"] == "valid":
        return pooled
    ones = [1] * len(numbers(settings["kernel"]))
    starts = add("Pooling", x, **dict(settings, kernel=ones, pooling_convention="valid"))
    return add("slice_like", pooled, starts, axes=axes)


def _priors(add: Add, x: Port, settings: Settings) -> Port:
    """The boxes had the extents that they still have on a square map, such as one of a single cell."""
    count = len(numbers(settings.get("sizes", "1"))) + len(numbers(settings.get("ratios", "1"))) - 1
    cell = add("slice", x, begin=(0, 0, 0, 0), end=(1, 1, 1, 1))
    extents = add("_contrib_MultiBoxPrior", cell, **dict(settings, clip=False, offsets=(0, 0)))
    centres = add("_contrib_MultiBoxPrior", x, **dict(settings, clip=False, sizes=[0] * count, ratios=[1]))
    boxes = add("broadcast_add", add("Reshape", centres, shape=(-1, count, 4)), extents)
    boxes = add("Reshape", boxes, shape=(1, -1, 4))
    return add("clip", boxes, a_min=0, a_max=1) if settings.get("clip", "").lower() in ("true", "1") else boxes


def _l2_normalisation(add: Add, x: Port, settings: Settings) -> Port:
    mode = settings.get("mode", "instance")
    axis = {"instance": 0, "channel": 1, "spatial": (0, 1)}[mode]
    norm = add("sqrt", add("sum", add("square", x), axis=axis, exclude=mode != "channel", keepdims=True))
    return add("broadcast_div", x, add("_plus_scalar", norm, scalar=settings.get("eps", 1e-10)))


_BY_MARK = {
    "__windows_start_inside__": _pooling,
    "__widths_ignore_aspect__": _priors,
    "__epsilon_outside_root__": _l2_normalisation,
}


def restate(add: Add, node: Dict[str, Any]) -> Optional[Port]:
    """What replaces the node, if it has a mark."""
    for mark, replacement in _BY_MARK.items():
        if node["attrs"].pop(mark, None):
            return replacement(add, node["inputs"][0], node["attrs"])
    return None
