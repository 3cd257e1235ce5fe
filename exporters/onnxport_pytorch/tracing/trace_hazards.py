"""What a trace froze. The tracer records operators, so whatever Python decided on the example stays decided."""

from __future__ import annotations

import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from onnxport._base.conditions import SizeCondition
from onnxport._inputs.sizes import sizes_in
from onnxport.graph import Arrays, listing
from onnxport.plugin import Job, UnsupportedError
from onnxport_pytorch.tracing.faults import Line, frozen_axis, is_users, only_checks, show_line
from onnxport_pytorch.tracing.io_wrapper import FlatIO
from onnxport_pytorch.tracing.size_conditions import symbolic_conditions
from onnxport_pytorch.tracing.trace_branches import branching_sizes

_READS = ("__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy", "equal", "allclose")
_SHAPE_ONLY = ("zeros_like", "ones_like", "empty_like", "full_like", "new_zeros", "new_ones", "new_full", "new_tensor")


@contextmanager
def noting_counts() -> Iterator[set[Line]]:
    """The lines that may use a tensor as a plain count, as `range(x.shape[1])` does. The tracer gives no warning."""
    lines, index = set[Line](), torch.Tensor.__index__

    def noting(tensor: torch.Tensor) -> int:
        frame = sys._getframe(1)
        if is_users(frame.f_code.co_filename):
            lines.add((frame.f_code.co_filename, frame.f_lineno))
        return int(index(tensor))

    with mock.patch.object(torch.Tensor, "__index__", noting):
        yield lines


def judge_trace(
    job: Job, flat: FlatIO, feed: Arrays, caught: Sequence[warnings.WarningMessage], counts: Collection[Line]
) -> tuple[dict[str, list[int]], list[SizeCondition]]:
    """Refuse a trace that is known to hold for the example alone. Returns the sizes to verify, and the conditions."""
    frozen = {(w.filename, w.lineno): str(w.message) for w in caught if "registered as constants" not in str(w.message)}
    frozen = {line: text for line, text in frozen.items() if not only_checks(line)}
    if frozen or counts:
        _refuse_value_reads(flat, feed, [*frozen, *(line for line in counts if not only_checks(line))])
    axes, own = flat.signature.axes, {line: text for line, text in frozen.items() if is_users(line[0])}
    doubtful, conditions = size_findings(flat, feed, own, counts) if axes and (own or counts) else ({}, [])
    sizes, counted = sizes_in(feed, flat.signature.specs), set(map(show_line, counts))
    as_numbers = [show_line(line) for line, text in frozen.items() if "boolean" not in text]
    as_numbers += [str(c.where) for c in conditions if c.where in counted and any(c.freezes(a, sizes) for a in sizes)]
    if axes and as_numbers and not job.wants_reference:
        cause = f"tracing made a size a constant at {listing(as_numbers)}, and only verification can show it harmless"
        raise frozen_axis(axes[0], cause)
    return doubtful, conditions


def _refuse_value_reads(flat: FlatIO, feed: Arrays, lines: Sequence[Line]) -> None:
    with flat.left_unchanged(), _ValueReads(tensors := flat.tensors(feed)) as reads:
        flat(*tensors)
    if by_value := [show_line(line) for line in dict.fromkeys(lines) if line in reads.lines]:
        message = (
            f"Python reads a value that depends on the input at {listing(by_value)}, so the file would hold only what "
            "happened for one example. Use torch.where or torch.cond there."
        )
        raise UnsupportedError("data_dependent", message, where=by_value[0])


def size_findings(
    flat: FlatIO, feed: Arrays, frozen: Mapping[Line, str], counts: Collection[Line]
) -> tuple[dict[str, list[int]], list[SizeCondition]]:
    """`frozen` has the tracer's warning for each line of the model at which Python made something of a size."""
    conditions = symbolic_conditions(flat, feed, {file for file, _ in (*frozen, *counts)})
    if not frozen:  # any other question was asked by code that a trace does not reach
        counted = set(map(show_line, counts))
        return {}, [condition for condition in conditions if condition.where in counted]
    branches = any("boolean" in text for text in frozen.values())
    doubtful, bounds = branching_sizes(flat, feed) if branches else ({}, [])
    exact = {condition.where for condition in conditions}  # fake tensors do not reach every line
    return doubtful, conditions + [bound for bound in bounds if bound.where not in exact]


class _ValueReads(TorchFunctionMode):
    """Notes where Python reads a tensor computed from the inputs. The tracer warns of sizes in the same words."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._derived = WeakIdKeyDictionary(dict.fromkeys(inputs))
        self.lines: set[Line] = set()

    def __torch_function__(
        self, function: Callable[..., Any], _types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if name in _SHAPE_ONLY or not any(tensor in self._derived for tensor in _tensors((args, kwargs))):
            return result
        if name in _READS:
            self.lines.update(
                (frame.f_code.co_filename, number) for frame, number in traceback.walk_stack(inspect.currentframe())
            )
        self._derived.update(dict.fromkeys(_tensors(args[0] if name == "__setitem__" else result)))
        return result


def _tensors(item: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(item) if isinstance(leaf, torch.Tensor)]
