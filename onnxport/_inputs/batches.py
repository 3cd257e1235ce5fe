"""Inputs of the batch size that was asked for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxport._base.limits import require_size
from onnxport._base.problems import UsageError
from onnxport._base.specs import Array, TensorSpec
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._inputs.feeding import Feed, InputOptions, load_feed
from onnxport._inputs.sizes import batch_axes


def load_batch(file: OnnxFile, options: InputOptions, batch: int | None) -> tuple[Feed, int]:
    """The feed and its batch size. Random input is one sample unless asked otherwise; real samples are repeated."""
    specs = input_specs(file.model)
    axes, dims = batch_axes(specs), options.get("dims") or {}
    names = [axis.removeprefix("?") for axis in axes]
    if batch and any(dims.get(name, batch) != batch for name in names):
        raise UsageError("bad_option", "--batch and --dim give different batch sizes. Leave out one of them.")
    if options.get("image") is None and options.get("data") is None:
        options = options | {"dims": {**dict.fromkeys(names, batch or 1), **dims}}
    feed = load_feed(file, options)
    if batch:
        feed.arrays = {str(spec.name): _repeat(feed.arrays[str(spec.name)], spec, axes, batch) for spec in specs}
    size = _batch_size(feed, specs, axes)
    if batch not in (None, size):
        message = f"its batch size is fixed at {size}. Leave out --batch, or export with a dynamic batch axis."
        raise UsageError("fixed_batch", message, file=file.path)
    return feed, size


def _repeat(array: Array, spec: TensorSpec, axes: Sequence[str], batch: int) -> Array:
    for position, dim in enumerate(spec.shape or ()):
        if dim in axes and array.shape[position] not in (0, batch):
            require_size((batch, array.size // array.shape[position]), f"the input {spec.name!r}")
            array = np.take(array, range(batch), position, mode="wrap")
    return array


def _batch_size(feed: Feed, specs: Sequence[TensorSpec], axes: Sequence[str]) -> int:
    """If no batch axis is dynamic, the batch is the first axis of the first input with more than one axis."""
    shapes = [(spec.shape or (), feed.arrays[str(spec.name)].shape) for spec in specs]
    sizes = [size for declared, shape in shapes for dim, size in zip(declared, shape, strict=False) if dim in axes]
    return next(iter(sizes or [shape[0] for _, shape in shapes if len(shape) > 1]), 1)
