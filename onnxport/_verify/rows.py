"""Outputs whose rows a ranking has chosen: matching detections as a set, and finding the rows that are tied."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from onnxport._base.specs import Array, Arrays
from onnxport._verify.outputs import Outputs

_MOST_ROWS = 5000
_MOST_FEATURES = 16


def in_order_of(want: Arrays, got: Arrays, outputs: Outputs, batch: int) -> Arrays:
    """`got` with its detections in the order of `want`. Outputs with as many rows move together."""
    groups: dict[tuple[int, ...], dict[str, tuple[Array, Array]]] = defaultdict(dict)
    result = dict(got)
    for name, array in want.items():
        axis = _row_axis(array.shape, outputs[name].free_axis, batch) if outputs[name].is_detection else None
        if axis is not None and array.size and name in got and got[name].shape == array.shape:
            result[name] = got[name].copy()
            tables = _table(result[name], axis, batch), _table(array, axis, batch)
            groups[tables[1].shape[:2]][name] = tables
    for (samples, rows), tables_by_name in groups.items():
        for sample in range(samples if rows <= _MOST_ROWS else 0):
            order = _matching([(ours[sample], theirs[sample]) for ours, theirs in tables_by_name.values()])
            for ours, _ in tables_by_name.values():
                ours[sample] = ours[sample][order]
    return result


def _row_axis(shape: tuple[int, ...], free_axis: int | None, batch: int) -> int | None:
    """The axis whose size the suppression decides or, if all are fixed, the first one after the batch."""
    if free_axis is not None and free_axis < len(shape):
        return free_axis
    return next((axis for axis, size in enumerate(shape) if size > 1 and (axis or size != batch)), None)


def _table(array: Array, axis: int, batch: int) -> Array:
    """A view whose axes are the samples, the rows, and then the others."""
    return np.moveaxis(array, axis, 1) if axis and len(array) == batch else np.moveaxis(array, axis, 0)[None]


def _matching(tables: list[tuple[Array, Array]]) -> Array:
    """For each wanted row, the nearest row that is still free. The best matches choose first."""
    ours, theirs = [], []
    for pair in tables:
        mine, other = (np.nan_to_num(x.reshape(len(x), -1)[:, :_MOST_FEATURES].astype(np.float64)) for x in pair)
        scale = np.abs(other).max(axis=0, initial=0) + 1e-12
        ours.append(mine / scale)
        theirs.append(other / scale)
    rows, wanted = np.hstack(ours), np.hstack(theirs)
    taken, order = np.zeros(len(rows)), np.zeros(len(rows), np.int64)
    for index in np.argsort([np.abs(rows - row).sum(axis=1).min() for row in wanted], kind="stable"):
        order[index] = np.argmin(np.abs(rows - wanted[index]).sum(axis=1) + taken)
        taken[order[index]] = np.inf
    return order


def tied_places(name: str, want: Arrays, outputs: Outputs) -> Array:
    """A mask of the places of one output whose rows have equal or adjacent floats as scores in the reference.

    The last row counts too, since it may tie with one that was cut off. Where a quarter of the detections tie, all
    count, because each suppresses others.
    """
    shape = np.atleast_1d(want[name]).shape
    found = [
        scores for other in want if outputs[other].is_ranked for scores in _rankings(want[other], outputs[other].maker)
    ]
    scores = max(found, key=lambda array: len(np.unique(array)), default=None)
    if scores is None or not outputs[name].is_ranked:
        return np.zeros(shape, bool)
    equal = np.nextafter(scores[..., 1:], scores[..., :-1]) == scores[..., :-1]
    if outputs[name].is_detection and (equal & (scores[..., 1:] > 0)).sum() > (scores > 0).sum() / 4:
        return np.ones(shape, bool)
    tied = np.zeros(scores.shape, bool)
    tied[..., 1:], tied[..., -1] = equal, not outputs[name].is_detection
    tied[..., :-1] |= equal
    if scores is want[name] or shape[: tied.ndim] != tied.shape or outputs[name].is_detection:
        return np.zeros(shape, bool)
    return np.broadcast_to(tied.reshape(tied.shape + (1,) * (len(shape) - tied.ndim)), shape)


def tied_share(want: Arrays, outputs: Outputs) -> float:
    """The share of the detections that repeat another's score. Any column within 0 to 1 may hold the scores."""
    shares = []
    for array in (array for name, array in want.items() if outputs[name].is_detection and array.dtype.kind == "f"):
        for column in _columns(array) or [array]:
            fractions = column[column != np.round(column)]  # whole numbers are labels or padding
            if fractions.size and ((fractions > 0) & (fractions < 1)).all():
                shares.append((fractions.size - np.unique(fractions).size) / column.size)
    return min(shares, default=0)


def _columns(array: Array) -> list[Array]:
    """There are none unless the array is a table with a few features in each row."""
    return list(np.moveaxis(array, -1, 0)) if array.ndim > 1 and array.shape[-1] <= _MOST_FEATURES else []


def _rankings(array: Array, maker: str) -> Iterator[Array]:
    """The array itself and its columns, if they are sorted scores. Whole numbers are likelier to be labels."""
    if array.dtype.kind != "f" or not array.size:
        return
    for scores in (array, *_columns(array)):
        is_sorted = scores.ndim and scores.shape[-1] > 1 and any((s * np.diff(scores) <= 0).all() for s in (1, -1))
        is_sure = scores is array and (maker == "TopK" or (scores == 1).all())  # a sigmoid saturates at 1
        if is_sorted and (is_sure or (scores != np.round(scores)).any()):
            yield scores
