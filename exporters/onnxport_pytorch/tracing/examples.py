"""The inputs to trace with: the user's own where there are some, and otherwise valid made-up ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx
import torch

from onnxport._base.specs import example_sizes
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


def example(job: Job, loaded: LoadedModel, signature: Signature) -> Arrays:
    """No dynamic axis is 1, since an exporter would silently fix it there."""
    specs = signature.specs
    first = replace(job, data=job.data[:1], images=() if job.data else job.images[:1])
    metadata = Metadata(framework="pytorch", preprocessing=loaded.preprocessing)
    real = next(iter(real_feeds(first, specs, metadata).values()), None)
    real = real if real and all(array.size for array in real.values()) else None
    own = sizes_in(real, specs) if real else {}
    own = {axis: size for axis, size in own.items() if size > 1 and (axis != BATCH or size <= _LARGEST_BATCH)}
    sizes = {axis: max(size, 2) for axis, size in example_sizes(specs, {**loaded.sizes, **own, **job.dims}).items()}
    if real:
        return resized(real, shapes_at(specs, sizes))
    known = roles(loaded, signature)
    feed = made_up_feed(specs, sizes, np.random.default_rng(0), roles=known)
    for name, array in feed.items():
        if name not in known and array.dtype.kind == "i":
            array.fill(1)  # it suits an index, a count and a divisor
    return feed
