"""The inputs to trace with: the user's own where there are some, and otherwise valid made-up ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx
import torch

from onnxport._base.specs import concrete, example_sizes, random_array
from onnxport._formats.metadata import Metadata
from onnxport._inputs.data import real_feeds, sizes_in
from onnxport._inputs.roles import valid_values
from onnxport._inputs.values import guess_roles, padding_mask, resized
from onnxport.graph import BATCH, Arrays
from onnxport.plugin import Job, Role
from onnxport_pytorch.loading.loaded_model import LoadedModel
from onnxport_pytorch.tracing.inputs import Signature

_LARGEST_BATCH = 4


def roles(subject: LoadedModel, signature: Signature) -> dict[str, Role]:
    """Masks and lengths by their names and shapes. Other wide integers are ids, if the model has a table for them."""
    found = guess_roles(onnx.GraphProto(), signature.specs)
    tables = [part.num_embeddings for part in subject.module.modules() if isinstance(part, torch.nn.Embedding)]
    for spec in signature.specs:
        name = str(spec.name)
        if name in found or spec.dtype not in ("int32", "int64") or "length" in name:
            continue
        if "type" in name:
            found[name] = Role("index", min([2, *tables]))
        elif limit := subject.vocabulary if subject.vocabulary and "input_ids" in name else min(tables, default=None):
            found[name] = Role("index", limit)
    return found


def example(job: Job, subject: LoadedModel, signature: Signature) -> Arrays:
    """No dynamic axis is 1, since an exporter would silently fix it there."""
    specs = signature.specs
    first = replace(job, data=job.data[:1], images=() if job.data else job.images[:1])
    metadata = Metadata(framework="pytorch", preprocessing=subject.preprocessing)
    real = next(iter(real_feeds(first, specs, metadata).values()), None)
    real = real if real and all(array.size for array in real.values()) else None
    own = sizes_in(real, specs) if real else {}
    own = {axis: size for axis, size in own.items() if size > 1 and (axis != BATCH or size <= _LARGEST_BATCH)}
    sizes = {axis: max(size, 2) for axis, size in example_sizes(specs, {**subject.sizes, **own, **job.dims}).items()}
    shapes = {str(spec.name): concrete(spec, sizes) for spec in specs}
    if real:
        return resized(real, shapes)
    rng, known, feed = np.random.default_rng(0), roles(subject, signature), {}
    for spec in specs:
        name = str(spec.name)
        feed[name] = random_array(spec, shapes[name], rng)  # this also refuses absurd sizes
        if role := known.get(name):
            is_mask = role.kind == "mask"
            valid = padding_mask(name, shapes[name], rng) if is_mask else valid_values(name, role, shapes, rng)
            feed[name] = feed[name] if valid is None else np.asarray(valid, feed[name].dtype)
        elif feed[name].dtype.kind == "i":
            feed[name].fill(1)  # it suits an index, a count and a divisor
    return feed
