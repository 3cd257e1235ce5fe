"""Finding the writes that TorchScript's exporter drops.

It turns `y.mul_(2)` into `y = y * 2`, so every other tensor that shares the memory of `y` keeps its old values. Only
a write to a slice that is taken on the same line, such as `x[:, 0] = y`, also reaches the tensor that was sliced.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from onnxport.graph import Arrays
from onnxport.plugin import UnsupportedError
from onnxport_pytorch.tracing.faults import Line, calling_lines, show_line, users_line
from onnxport_pytorch.tracing.io_wrapper import FlatIO
from onnxport_pytorch.tracing.scripted_writes import lost_in_scripts

_SLICES = ("slice", "select", "alias")
_READS_NO_VALUES = re.compile("copy_|fill_|zero_|.*_like|new_.*")
"""Of their first argument."""


def refuse_lost_writes(flat: FlatIO, feed: Arrays) -> None:
    tensors = flat.tensors(feed)
    with flat.left_unchanged(), _Writes() as writes:
        results = flat(*tensors)
    for result in results:
        writes.read(result)
    for line in [*(write.line for write in writes.lost), *(use.line for use in lost_in_scripts(flat.model))]:
        where = line and show_line(line)
        message = (
            f"the code{f' at {where}' if where else ''} changes a tensor in place, and then reads those values through"
            " another view or name, which the TorchScript exporter would leave unchanged."
        )
        advice = "Compute a new tensor there, or assign to a slice, as in x[:, :2] = x[:, :2].clamp(0, 1)."
        raise UnsupportedError("write_through_view", message, advice=advice, where=where)


class _Region(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> _Region:
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def meets(self, other: _Region) -> bool:
        ends = (r.offset + sum(n * step for n, step in zip(r.size, r.stride, strict=True)) for r in (self, other))
        marks = torch.zeros(max(ends) + 1, dtype=torch.bool)
        marks.as_strided(*self).fill_(True)
        return bool(marks.as_strided(*other).any())


@dataclass(eq=False)
class _Tensor:
    line: Line | None = None
    sliced_from: _Tensor | None = None
    is_part: bool = False


@dataclass
class _Write:
    region: _Region
    line: Line | None
    seen_by: set[_Tensor]
    """Those that will have its values in the exported graph."""


class _Writes(TorchDispatchMode):
    """It sees the operators of scripted code too. Tensors are known by their addresses."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tensors: dict[int, _Tensor] = defaultdict(_Tensor)
        self._writes: dict[StorageWeakRef, list[_Write]] = defaultdict(list)
        self.lost: list[_Write] = []

    def __torch_dispatch__(self, operator: Any, _types: object, args: Any = (), kwargs: Any = None) -> Any:
        name, given = operator.overloadpacket.__name__, list(_dense((args, kwargs)))
        parameters = zip(operator._schema.arguments, args, strict=False)
        changed = [item for parameter, item in parameters if parameter.alias_info and parameter.alias_info.is_write]
        changed = list(_dense((changed, (kwargs or {}).get("out"))))
        is_view = operator.is_view or torch.Tag.inplace_view in operator.tags or name == "_unsafe_view"
        for tensor in () if is_view else given[bool(_READS_NO_VALUES.fullmatch(name)) :]:
            self.read(tensor)
        result = operator(*args, **(kwargs or {}))
        for tensor in () if is_view else changed:
            self._write(tensor, name, is_masked=any(index.dtype == torch.bool for index in given[1:]))
        for tensor in (tensor for tensor in _dense(result) if not any(tensor is other for other in given)):
            self._note_new(tensor, given[0] if is_view and given else None, name)
        return result

    def read(self, tensor: torch.Tensor) -> None:
        known = self._tensors[tensor._cdata]
        unseen = (write for write in self._writes[_storage(tensor)] if known not in write.seen_by)
        self.lost += [write for write in unseen if not self.lost and write.region.meets(_Region.of(tensor))]

    def _write(self, tensor: torch.Tensor, name: str, *, is_masked: bool) -> None:
        own = known = self._tensors[tensor._cdata]
        write = _Write(_Region.of(tensor), users_line(calling_lines()), {known})
        is_masked &= name == "index_put_"
        while known.sliced_from and known.line == write.line and not (is_masked and known.is_part):
            write.seen_by.add(known := known.sliced_from)
        own.sliced_from = None  # in the graph, it is now the result of this operator
        writes = self._writes[_storage(tensor)]
        writes[:] = [*(other for other in writes if name != "copy_" or other.region != write.region), write]

    def _note_new(self, tensor: torch.Tensor, viewed: torch.Tensor | None, name: str) -> None:
        known = self._tensors[tensor._cdata] = _Tensor()
        if viewed is None or _storage(viewed) != _storage(tensor):
            self._writes[_storage(tensor)].clear()
            return
        origin = self._tensors[viewed._cdata]
        if name in _SLICES:
            known.line, known.sliced_from = users_line(calling_lines()), origin
            known.is_part = tensor.shape != viewed.shape
        for write in (write for write in self._writes[_storage(tensor)] if origin in write.seen_by):
            write.seen_by.add(known)


def _storage(tensor: torch.Tensor) -> StorageWeakRef:
    """An address alone would pass to a new storage, and `torch.tensor` makes one without any operator seeing it."""
    return StorageWeakRef(tensor.untyped_storage())


def _dense(nested: object) -> Iterator[torch.Tensor]:
    leaves = pytree.tree_leaves(nested)
    return (leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided)
