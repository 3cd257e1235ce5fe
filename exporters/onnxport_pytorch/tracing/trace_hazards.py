"""Refusing a trace that holds for the example alone. Whatever Python decided on the example stays decided in it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from onnxport._base.conditions import SizeCondition
from onnxport._inputs.sizes import sizes_in
from onnxport.graph import listing
from onnxport.plugin import UnsupportedError
from onnxport_pytorch.libraries import patched
from onnxport_pytorch.tracing.faults import Line, calling_lines, frozen_axis, only_checks, show_line, users_line
from onnxport_pytorch.tracing.internals import real_values_beside_symbols
from onnxport_pytorch.tracing.size_branches import TracedReadings
from onnxport_pytorch.tracing.symbolic_sizes import run_on_symbols

_READS = ("__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy", "equal", "allclose")
_SELECTS = re.compile("nonzero|argwhere|masked_select|unique|bincount|nms")
_SHAPE_ONLY = ("zeros_like", "ones_like", "empty_like", "full_like", "new_zeros", "new_ones", "new_full", "new_tensor")


def refuse_value_reads(readings: TracedReadings) -> None:
    if not (readings.frozen or readings.counts):
        return
    with readings.flat.left_unchanged(), _ValueReads(tensors := readings.flat.tensors(readings.feed)) as reads:
        readings.flat(*tensors)
    lines = [*readings.frozen, *(line for line in readings.counts if not only_checks(line))]
    reading = reads.lines | (_count_reads(readings, {file for file, _ in lines}) if lines and reads.selects else set())
    if by_value := [show_line(line) for line in dict.fromkeys(lines) if line in reading]:
        message = (
            f"Python reads a value that depends on the input at {listing(by_value)}, so the file would hold only what "
            "happened for one example. Keep it a tensor there, with torch.where or torch.cond for a branch."
        )
        raise UnsupportedError("data_dependent", message, where=by_value[0])


def _count_reads(readings: TracedReadings, files: Collection[str]) -> set[Line]:
    """The lines at which Python reads a size that values have decided, as in `if len(x[x > 0]) > 20`."""
    lines: set[Line] = set()

    def watched(original: Callable[[Any], object]) -> Callable[[Any], object]:
        def read(number: Any) -> object:
            if free_unbacked_symbols(number) and (line := users_line(calling_lines())):
                lines.add(line)
            return original(number)

        return read

    with ExitStack() as undo:
        undo.enter_context(real_values_beside_symbols())
        for kind, name in (torch.SymBool, "__bool__"), (torch.SymInt, "__int__"), (torch.SymInt, "__index__"):
            undo.enter_context(patched(kind, name, watched(getattr(kind, name))))
        run_on_symbols(readings.flat, readings.feed, files)
    return lines


def refuse_frozen_sizes(readings: TracedReadings, conditions: Sequence[SizeCondition]) -> None:
    """For an export that will not be verified."""
    signature, counted = readings.flat.signature, set(map(show_line, readings.counts))
    sizes = sizes_in(readings.feed, signature.specs)
    places = [show_line(line) for line, text in readings.frozen.items() if "boolean" not in text]
    places += [str(c.where) for c in conditions if c.where in counted and any(c.freezes(a, sizes) for a in sizes)]
    if signature.axes and places:
        cause = f"tracing made a size a constant at {listing(places)}, and only verification can show it harmless"
        raise frozen_axis(signature.axes[0], cause)


class _ValueReads(TorchFunctionMode):
    """Notes where Python reads a tensor computed from the inputs. The tracer warns of sizes in the same words."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._derived = WeakIdKeyDictionary(dict.fromkeys(inputs))
        self.lines: set[Line] = set()
        self.selects = False
        """Whether some tensor's size may depend on the values of the inputs."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if name in _SHAPE_ONLY or not any(tensor in self._derived for tensor in _tensors((args, kwargs))):
            return result
        self.selects |= _selects(name, args, kwargs or {})
        if name in _READS:
            self.lines.update(calling_lines())
        self._derived.update(dict.fromkeys(_tensors(args[0] if name == "__setitem__" else result)))
        return result


def _selects(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    """Whether the size of this call's result depends on values."""
    if name == "__getitem__":
        return any(index.dtype == torch.bool for index in _tensors(args[1]))
    if name == "where":
        return len(args) + len(kwargs) == 1
    if name == "repeat_interleave":  # of a lone tensor, or by one
        return len(args) + len(kwargs) == 1 or len(_tensors((args, kwargs))) > 1
    return bool(_SELECTS.search(name))


def _tensors(item: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(item) if isinstance(leaf, torch.Tensor)]
