"""The inputs to trace with: the user's own where there are some, and otherwise valid made-up ones."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import onnx
import torch

from onnxport._base.conditions import SizeCondition
from onnxport._base.dims import axes_in
from onnxport._base.specs import concrete, divisor_of, example_sizes, scale_of
from onnxport._formats.metadata import Metadata
from onnxport._inputs.data import real_feeds
from onnxport._inputs.made_up import made_up_feed
from onnxport._inputs.roles import guess_roles
from onnxport._inputs.sizes import resized, shapes_at, sizes_in
from onnxport.graph import BATCH, Arrays
from onnxport.plugin import Job, Role
from onnxport_pytorch.loading.loaded_model import LoadedModel
from onnxport_pytorch.tracing.inputs import Signature

_LARGEST_BATCH = 4
_OTHER_SIZES, _MOST_ELEMENTS = (64, 224, 256, 32, 16, 240, 512, 1024, 16000, 16384), 1 << 21


def roles(loaded: LoadedModel, signature: Signature) -> dict[str, Role]:
    """Masks and lengths by their names and shapes. Other wide integers are ids, if the model has a table for them."""
    found = guess_roles(onnx.GraphProto(), signature.specs)
    tables = [part.num_embeddings for part in loaded.module.modules() if isinstance(part, torch.nn.Embedding)]
    for spec in signature.specs:
        name = str(spec.name)
        if name in found or spec.dtype not in ("int32", "int64") or "length" in name:
            continue
        if "type" in name:
            found[name] = Role("index", min([2, *tables]))
        elif limit := loaded.vocabulary if loaded.vocabulary and "input_ids" in name else min(tables, default=None):
            found[name] = Role("index", limit)
    return found


def ranges(loaded: LoadedModel, signature: Signature) -> dict[str, range]:
    """Those of an exported program, under the names that `--input` has given its axes."""
    specs = zip(loaded.inputs, signature.specs, strict=False) if loaded.ranges else ()
    dims = (pair for own, spec in specs for pair in zip(own.shape or (), spec.shape or (), strict=True))
    axes = (pair for own, dim in dims for pair in zip(axes_in(own), axes_in(dim), strict=False))
    return {axis: loaded.ranges[own] for own, axis in axes if own in loaded.ranges}


def within(spans: Mapping[str, range]) -> Iterator[SizeCondition]:
    """A program refuses other sizes, since its source may take another branch there. So must the file."""
    for axis, span in spans.items():
        end = f"to {span.stop - 1}" if span.stop < sys.maxsize else "up"
        reason = f"the program takes sizes of {axis} from {span.start} {end}"
        if span.start > 1:
            yield SizeCondition(("Less", span.start - 1, axis), needs_guard=True, reason=reason)
        if span.stop < sys.maxsize:
            yield SizeCondition(("Less", axis, span.stop), reason=reason)


def other_sizes(job: Job, signature: Signature, feed: Arrays) -> Iterator[dict[str, int]]:
    """For a source that refuses the made-up example: usual sizes of images, and then of sounds, in its place."""
    specs, sizes = signature.specs, sizes_in(feed, signature.specs)
    free = [axis for axis in sizes if axis not in (BATCH, *job.dims)]
    for count in _OTHER_SIZES if free and not (job.data or job.images) else ():
        other = example_sizes(specs, sizes | {axis: max(2, count // scale_of(axis, specs)) for axis in free})
        if other != sizes and sum(math.prod(concrete(spec, other)) for spec in specs) <= _MOST_ELEMENTS:
            yield other


def unlike(job: Job, signature: Signature, sizes: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """For a source that treats these sizes specially: larger ones, which also differ from each other."""
    specs, free = signature.specs, [axis for axis in sizes if axis not in job.dims]
    for step in (8, 16, 32, 0) if free else ():
        steps = {axis: max(1, step // scale_of(axis, specs)) if step else sizes[axis] for axis in free}
        grown = {axis: sizes[axis] + (1 if axis == BATCH else steps[axis] * n) for n, axis in enumerate(free, 1)}
        yield example_sizes(specs, {**sizes, **grown})


def example(job: Job, loaded: LoadedModel, signature: Signature, chosen: Mapping[str, int] | None = None) -> Arrays:
    """No dynamic axis is 1, and no part of one, since an exporter would silently fix it there."""
    specs = signature.specs
    first = replace(job, data=job.data[:1], images=() if job.data else job.images[:1])
    metadata = Metadata(framework="pytorch", preprocessing=loaded.preprocessing)
    real = next(iter(real_feeds(first, specs, metadata).values()), None)
    real = real if real and all(array.size for array in real.values()) else None
    own = sizes_in(real, specs) if real else {}
    own = {axis: size for axis, size in own.items() if size > 1 and (axis != BATCH or size <= _LARGEST_BATCH)}
    sizes = example_sizes(specs, {**loaded.sizes, **own, **job.dims, **(chosen or {})})
    sizes = {axis: max(size, 2 * divisor_of(axis, specs)) for axis, size in sizes.items()}
    for axis, span in ranges(loaded, signature).items():
        sizes[axis] = sizes[axis] if axis in job.dims else min(max(sizes[axis], span.start), span.stop - 1)
    if real:
        return resized(real, shapes_at(specs, sizes))
    known = roles(loaded, signature)
    feed = made_up_feed(specs, sizes, np.random.default_rng(0), roles=known)
    for name, array in feed.items():
        if name not in known and array.dtype.kind == "i":
            array.fill(1)  # it suits an index, a count and a divisor
    return feed
