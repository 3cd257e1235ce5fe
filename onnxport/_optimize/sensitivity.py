"""Ranking a model's layers by how much their rounding changes the results."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Sequence

from onnxport._base.problems import Progress
from onnxport._formats.onnx_file import OnnxFile
from onnxport._inputs.dataset import Batch
from onnxport._optimize.judging import Results, similarity_on
from onnxport._optimize.passes.layers import Layer, bytes_in
from onnxport._optimize.passes.network import Network, delete
from onnxport._optimize.passes.recipes import Quantiser, Recipe
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify.purpose import Purpose

_MOST_ALONE = 32
"""With more layers, neighbours are tried together in about this many groups, so that the time stays linear."""
_SAMPLES = 4


def by_sensitivity(
    quantiser: Quantiser,
    recipe: Recipe,
    file: OnnxFile,
    runs: Sequence[tuple[Batch, Results]],
    purpose: Purpose,
    progress: Progress,
) -> list[list[Layer]]:
    """Groups of layers, from the one whose rounding alone does most harm on the first few `runs`.

    `file` holds the quantiser's float32 network.
    """
    count = sum(rows < _SAMPLES for rows in itertools.accumulate(batch.rows for batch, _ in runs)) + 1
    groups, harms = _groups([layer for layer in quantiser.layers if recipe.covers(layer)]), []
    for number, group in enumerate(groups, 1):
        if number % 8 == 1:
            progress(f"Ranking layers by their sensitivity: {number} of {len(groups)}")
        network = Network(copy.deepcopy(file.model), {})  # its other weights are still read from the file
        quantiser.lower_only(network, recipe, group)
        trial = network.write(file.path.with_name(f"trial{number}.onnx"))
        harms.append(_harm(trial, runs[:count], purpose))
        delete(trial)
    return [group for _, group in sorted(zip(harms, groups, strict=True), key=lambda pair: -pair[0])]


def _groups(layers: Sequence[Layer]) -> list[list[Layer]]:
    if len(layers) <= _MOST_ALONE:
        return [[layer] for layer in layers]
    groups, size, count = [list[Layer]()], bytes_in(layers) / _MOST_ALONE, math.ceil(len(layers) / _MOST_ALONE)
    for layer in layers:
        if groups[-1] and (len(groups[-1]) >= count or max(layer.size, bytes_in(groups[-1])) > 2 * size):
            groups.append([])
        groups[-1].append(layer)
    return groups


def _harm(file: OnnxFile, runs: Sequence[tuple[Batch, Results]], purpose: Purpose) -> float:
    """Lengths and columns count on the footing on which the criteria put them."""
    try:
        found = similarity_on(Session(file.path, optimise=False), runs, purpose)
    except OrtError:
        return math.inf
    return 1 - found.similarity + max(abs(math.log(found.scale)), found.columns.harm) ** 2 / 8
