"""Reading the outputs of DETR and its successors: for each query, the logits of the classes and one box."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from onnxport._base.specs import Array, Arrays

_BOXES = "pred_boxes"
"""Their centres and sizes, as shares of the image. Only the name tells them from the corners that other models give."""


def _logits_of(outputs: Mapping[str, Array]) -> Array | None:
    boxes = outputs.get(_BOXES)
    if boxes is None or boxes.ndim != 3 or boxes.shape[2] != 4 or not boxes.size:
        return None
    found = (outputs[name] for name in ("logits", "pred_logits") if name in outputs)
    return next((array for array in found if array.shape[:-1] == boxes.shape[:-1] and array.size), None)


def query_classes(outputs: Mapping[str, Array]) -> int | None:
    """How many logits each query has, if these are queries."""
    return None if (logits := _logits_of(outputs)) is None else logits.shape[-1]


def queries_as_rows(outputs: Mapping[str, Array], labels: Sequence[str] | None) -> Arrays | None:
    """The first image's boxes, scores and classes. None if these are no queries, or their scores cannot be told."""
    logits = _logits_of(outputs)
    if logits is None or (chances := _chances(logits[0].astype(np.float64), len(labels or ()))) is None:
        return None
    centres, sizes = np.split(outputs[_BOXES][0].astype(np.float64), 2, axis=1)
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return {"boxes": corners, "scores": chances.max(1), "classes": chances.argmax(1)}


def _chances(logits: Array, label_count: int) -> Array | None:
    """DETR takes a softmax, whose last class means no object. Later models take a sigmoid of each class.

    Most queries find nothing, so either that last class wins them, or all their logits are negative. Where
    both hold or neither, the number of labels decides.
    """
    count = logits.shape[1]
    last_wins = count > 1 and np.mean(logits.argmax(1) == count - 1) > 0.5
    are_negative = np.median(logits.max(1)) < 0
    is_clear = last_wins != are_negative
    if last_wins if is_clear else count > 1 and count == label_count + 1:
        powers = np.exp(logits - logits.max(1, keepdims=True))
        return np.asarray(powers[:, :-1] / powers.sum(1, keepdims=True))
    if is_clear or count == label_count:
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))
    return None
