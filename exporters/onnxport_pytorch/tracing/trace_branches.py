"""The sizes at which Python would take another branch than it did in a trace.

While tracing, a size is a tensor, so each comparison of sizes can be watched. A second trace with one axis doubled
shows how fast the two sides approach each other, and so where they meet.
"""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from onnxport._base.conditions import SizeCondition
from onnxport._base.specs import concrete
from onnxport._inputs.sizes import resized, sizes_in
from onnxport.graph import Arrays
from onnxport_pytorch.tracing.assumptions import LARGEST_PLAUSIBLE
from onnxport_pytorch.tracing.faults import Line, is_users, only_checks, show_line
from onnxport_pytorch.tracing.io_wrapper import FlatIO

_COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")
_Gaps = dict[tuple[Line, int], tuple[str, float]]
"""For each comparison, by its line and its number there: its kind, and its left side less its right side."""


def branching_sizes(flat: FlatIO, feed: Arrays) -> tuple[dict[str, list[int]], list[SizeCondition]]:
    """For each axis, the nearest size on the other side of each branch; and the branches that bound an axis."""
    specs = flat.signature.specs
    sizes, gaps = sizes_in(feed, specs), _gaps(flat, feed)
    found, bounds = dict[str, list[int]](), []
    for axis, size in sizes.items() if gaps else ():
        shapes = {str(spec.name): concrete(spec, sizes | {axis: 2 * size}) for spec in specs}
        doubled = _gaps(flat, resized(feed, shapes))
        others = set()
        for key, (kind, gap) in gaps.items():
            slope = (doubled.get(key, (kind, gap))[1] - gap) / size
            if slope:
                other = _other_side(kind, size, gap, slope)
                if other > size and kind not in ("eq", "ne"):
                    bounds.append(SizeCondition(("Less", axis, other), show_line(key[0])))
                else:
                    others.add(other)
            elif kind in ("eq", "ne") and gap == 0:  # such as a remainder, which doubling leaves at zero
                others.add(size + 1)
        if plausible := sorted(other for other in others if 0 < other <= LARGEST_PLAUSIBLE and other != size):
            found[axis] = plausible
    return found, bounds


def _other_side(kind: str, size: int, gap: float, slope: float) -> int:
    """The nearest size at which a comparison that changes by `slope` with each step gives the other answer."""
    meeting = size - gap / slope
    near = sorted({math.floor(meeting) + step for step in (-1, 0, 1, 2)}, key=lambda other: (abs(other - size), -other))
    stride = math.ceil(1 / abs(slope)) - 1  # after a floor division, a side moves only every few steps

    def answer(other: int) -> bool:
        return bool(getattr(float(gap + slope * (other - size)), f"__{kind}__")(0.0))

    other = next((other for other in near if answer(other) != answer(size)), size)
    return other + stride if other > size and kind not in ("eq", "ne") else other


def _gaps(flat: FlatIO, feed: Arrays) -> _Gaps:
    watcher = _Comparisons()

    def run(*tensors: torch.Tensor) -> Any:
        with watcher:
            return flat(*tensors)

    try:
        with warnings.catch_warnings(action="ignore"), flat.left_unchanged():
            torch.jit._get_trace_graph(run, flat.tensors(feed))
    except Exception:  # the model refuses this size, but the comparisons before that point still count
        pass
    return watcher.gaps


class _Comparisons(TorchFunctionMode):
    """Notes the comparisons of two numbers whose truth the model's own code asks for, other than in its checks."""

    def __init__(self) -> None:
        super().__init__()
        self._made = WeakIdKeyDictionary()
        self.gaps: _Gaps = {}

    def __torch_function__(
        self, function: Callable[..., Any], _types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kind = getattr(function, "__name__", "").strip("_")
        result = function(*args, **(kwargs or {}))
        if kind in _COMPARISONS and len(args) == 2 and all(map(_is_number, args)):
            self._made[result] = (kind, float(args[0]) - float(args[1]))
        elif kind == "bool" and args[0] in self._made:
            frame = sys._getframe(1)
            if is_users(frame.f_code.co_filename) and not only_checks(
                line := (frame.f_code.co_filename, frame.f_lineno)
            ):
                self.gaps[line, sum(place == line for place, _ in self.gaps)] = self._made[args[0]]
        return result


def _is_number(item: object) -> bool:
    return item.dim() == 0 if isinstance(item, torch.Tensor) else isinstance(item, int | float)
