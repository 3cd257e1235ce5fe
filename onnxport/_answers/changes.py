"""The photos whose likeliest class differs between two models, where the true classes are not known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnxport._answers.accuracy import Change
from onnxport._answers.classes import class_output, fitting_labels
from onnxport._inputs.dataset import Batch, Dataset


def changed_photos(
    dataset: Dataset | None, batch: Batch, got: Mapping[str, Any], want: Mapping[str, Any], labels: Sequence[str] | None
) -> Iterator[Change]:
    """Of one batch. Near ties count too."""
    arrays = {name: array for name, array in want.items() if isinstance(array, np.ndarray)}
    name = class_output(arrays, labels, batch.rows)
    if not (dataset and dataset.origin == "image" and name) or np.shape(got.get(name, ())) != arrays[name].shape:
        return
    before, after = (np.reshape(side[name], (batch.rows, -1)) for side in (arrays, got))
    if before.shape[1] in arrays[name].shape:
        names = fitting_labels(labels, before.shape[1])
        for index, old, new in zip(batch.indices, before.argmax(1).tolist(), after.argmax(1).tolist(), strict=False):
            if old != new:
                yield Change(dataset.name(index), None, *((str(names[old]), str(names[new])) if names else (old, new)))
