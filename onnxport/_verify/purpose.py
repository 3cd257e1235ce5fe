"""What a model's outputs are for, as far as its graph, its names and its values show."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnxport._answers.classes import fitting_labels
from onnxport._base.specs import Array, Arrays
from onnxport._formats.onnx_file import computed_from, graphs
from onnxport._inputs.texts import IDS, MASK, PAST

_EMBEDDING = re.compile("embed|hidden|feature|pool", re.IGNORECASE)
_LEAST_PIXELS = 64 * 64
_PICTURE_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Purpose:
    labels: Sequence[str] | None = None
    suppressed: Collection[str] = ()
    """The outputs that descend from a non-maximum suppression."""
    selected: Collection[str] = ()
    """Those, and the ones that descend from a ranking or a threshold."""
    has_cache: bool = False

    @classmethod
    def of(cls, model: onnx.ModelProto, labels: Sequence[str] | None) -> Purpose:
        suppressed = _outputs_after(model.graph, ["NonMaxSuppression"])
        selected = suppressed | _outputs_after(model.graph, ["TopK", "NonZero", "Compress"])
        return cls(labels, suppressed, selected, any(info.name.startswith(PAST) for info in model.graph.input))

    def class_axis(self, name: str, values: Array, *, is_first: bool) -> int | None:
        """The axis along which an output of floats scores classes. `is_first` says that `class_output` chose it."""
        axes = [axis for axis, size in enumerate(values.shape) if size > 1 and (axis or values.ndim == 1)]
        if not axes:
            return None
        ends = [axes[0], axes[-1]] if values.ndim > 3 else [axes[-1], axes[0]]
        for axis in ends:
            if fitting_labels(self.labels, values.shape[axis]) or is_distribution(values, axis):
                return axis
        if "logits" in name:
            return ends[0] if values.shape[1:2] != (1,) or len(axes) == 1 or values.ndim < 4 else None
        if _EMBEDDING.search(name):
            return None
        if is_first:
            return None if np.allclose(np.linalg.norm(values, axis=axes[-1]), 1, atol=1e-2) else axes[-1]
        is_map = values.ndim == 4 and values.shape[1] not in _PICTURE_CHANNELS and values[0, 0].size >= _LEAST_PIXELS
        return 1 if is_map and values.shape[1] < values[0, 0].size / 16 and values.min() < 0 else None


def is_distribution(values: Array, axis: int) -> bool:
    return bool(values.min() >= 0 and np.allclose(values.sum(axis, dtype=np.float32), 1, atol=0.02))


def tokens_of(name: str, values: Array, feed: Arrays) -> tuple[Array, Array] | None:
    """If an output holds logits for each token of the input: the tokens, and which of them are not padding."""
    if values.ndim != 3 or values.shape[2] < 2 or _EMBEDDING.search(name):
        return None
    arrays = {key: array for key, array in feed.items() if isinstance(array, np.ndarray)}
    found = [key for key, array in arrays.items() if array.dtype.kind in "iu" and array.shape == values.shape[:2]]
    if not found:
        return None
    ids, mask = arrays[IDS if IDS in found else found[0]], arrays.get(MASK)
    if "logits" not in name and ids.max() >= values.shape[2]:
        return None
    has_mask = mask is not None and mask.ndim == 2 and len(mask) == len(ids) and mask.shape[1] >= ids.shape[1]
    return ids, mask[:, -ids.shape[1] :] != 0 if mask is not None and has_mask else np.ones(ids.shape, bool)


def _outputs_after(graph: onnx.GraphProto, operators: Collection[str]) -> set[str]:
    made: list[str] = []
    for node in graph.node:
        bodies = (body for item in node.attribute if item.type == item.GRAPH for body in graphs(item.g))
        if any(each.op_type in operators for each in (node, *(inner for body in bodies for inner in body.node))):
            made += node.output
    return {*made, *computed_from(made, graph)} & {info.name for info in graph.output}
