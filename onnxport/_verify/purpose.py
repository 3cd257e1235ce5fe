"""What a model's outputs are for, as far as its graph, its names and its values show."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnxport._answers.classes import fitting_labels
from onnxport._base.specs import Array, Arrays
from onnxport._formats.clients import is_past
from onnxport._formats.onnx_file import computed_from, graphs
from onnxport._inputs.texts import IDS, MASK

_EMBEDDING = re.compile("embed|hidden|feature|poole[rd]", re.IGNORECASE)
_LEAST_PIXELS, _MOST_CLASSES = 8 * 8, 200
_PICTURE_CHANNELS = (3, 4)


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
        return cls(labels, suppressed, selected, any(is_past(info.name) for info in model.graph.input))

    def class_axis(self, name: str, values: Array, *, is_first: bool) -> int | None:
        """The axis along which an output of floats scores classes. `is_first` says that `class_output` chose it.

        In doubt it has classes, since judging them can only lead to a safer recipe.
        """
        axes = [axis for axis, size in enumerate(values.shape) if size > 1 and (axis or values.ndim == 1)]
        if not axes:
            return None
        ends = [axes[0], axes[-1]] if values.ndim > 3 else [axes[-1], axes[0]]
        for axis in ends:
            if fitting_labels(self.labels, values.shape[axis]) or is_distribution(values, axis):
                return axis
        if _EMBEDDING.search(name):
            return None
        if len(axes) == 1:
            is_embedding = np.allclose(np.linalg.norm(values, axis=axes[0]), 1, atol=1e-2)
            is_likely = is_first or "logits" in name or (values.ndim == 2 and values.shape[1] <= _MOST_CLASSES)
            return axes[0] if is_likely and not is_embedding else None
        return _axis_of_map(values) if values.ndim > 3 else ends[0] if "logits" in name else None


def _axis_of_map(values: Array) -> int | None:
    """A segmenter has its classes before or after its pixels."""
    axis = 1 if values.shape[1] <= values.shape[-1] or values.shape[-1] == values.shape[-2] else values.ndim - 1
    classes = values.shape[axis]
    is_picture = classes in _PICTURE_CHANNELS and (values.min() >= 0 or _move_together(values, axis))
    is_map = 1 < classes <= _MOST_CLASSES and values[0].size >= _LEAST_PIXELS * classes
    return axis if is_map and not is_picture else None


def _move_together(values: Array, axis: int) -> bool:
    """The colours of a picture do, so their mean varies nearly as much as each of them."""
    values = values.astype(np.float32, copy=False)
    variances = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).var(1)
    return bool(values.mean(axis).var() >= 0.6 * variances.mean())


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
