"""Inputs for one model that are held in memory: some of the user's, or made-up values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import onnx

from onnxport._base.specs import DTYPES, Arrays
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import input_specs
from onnxport._inputs.dataset import Batch, Dataset
from onnxport._inputs.made_up import Style, made_up_value
from onnxport._inputs.sizes import batch_axes, batch_positions, chosen_sizes, rows_in
from onnxport._inputs.trials import InputHints, Plan, Trial
from onnxport._runtime.ort import OrtError


@dataclass
class Samples:
    batches: list[Batch]
    """The first is the one that is timed."""
    dataset: Dataset | None = None
    """All of the user's samples. With none, the batches are made up."""

    @property
    def origin(self) -> Literal["data", "image", "random"]:
        return self.dataset.origin if self.dataset else "random"

    @property
    def label(self) -> str:
        return self.dataset.label if self.dataset else "made-up values"

    @property
    def feeds(self) -> list[Arrays]:
        return [batch.feed for batch in self.batches]

    @property
    def rows(self) -> list[int]:
        """How many samples each feed holds."""
        return [batch.rows for batch in self.batches]

    @property
    def total(self) -> int:
        return self.dataset.total if self.dataset else sum(self.rows)


def made_up_samples(model: onnx.ModelProto, dims: Mapping[str, int], run: Callable[[Arrays], object]) -> Samples:
    """Inputs of every kind that verification uses, if `run` takes them. Raises `OrtError` if it takes none."""
    specs = input_specs(model)
    sizes = chosen_sizes(specs, read_metadata(model), dims)
    single = sizes | {axis: 1 for axis in batch_axes(specs) if axis in sizes and axis not in dims}
    samples, errors, axes = Samples([]), [], batch_positions(specs)
    for choices in _plain_feeds(model, sizes, single) if has_plain_inputs(model) else _other_feeds(model, sizes):
        for feed in choices:
            try:
                run(feed)
            except OrtError as error:
                errors.append(error)
                continue
            samples.batches.append(Batch(feed, rows_in(feed, axes)))
            break
    if not samples.batches:
        raise errors[0]
    return samples


def has_plain_inputs(model: onnx.ModelProto) -> bool:
    return all(spec.dtype in DTYPES for spec in input_specs(model))


def _plain_feeds(
    model: onnx.ModelProto, sizes: Mapping[str, int], single: Mapping[str, int]
) -> Iterator[Iterable[Arrays]]:
    """Each item holds the alternatives for one feed. A switch, such as `use_cache_branch`, is tried both ways."""
    plan = Plan(model, InputHints(), sizes)
    first = Trial(single, ["normal"])
    yield (feed for _, feed in plan.feeds(first, []))
    for trial in (Trial(sizes, ["unit", "ties"]), Trial(sizes, ["large", "sparse"]), replace(first, kinds=["centred"])):
        yield (feed for _, feed in plan.feeds(trial, []))
    feed = plan.feed(first)
    switches = [name for name, array in feed.items() if array.dtype == bool and array.size == 1]
    for value in (False, True) if switches else ():
        yield [feed | {name: np.full_like(feed[name], value) for name in switches}]


def _other_feeds(model: onnx.ModelProto, sizes: Mapping[str, int]) -> Iterator[Iterable[Arrays]]:
    """For a model that takes strings, sequences or optional values. Its own vocabulary makes its results vary."""
    rng, names = np.random.default_rng(0), {spec.name for spec in input_specs(model)}
    inputs = {info.name: info.type for info in model.graph.input if info.name in names}
    known = [text.decode(errors="replace") for node in model.graph.node for a in node.attribute for text in a.strings]
    words = [*known[:: len(known) // 64 + 1], *(word.swapcase() for word in known[:4])]
    for style in (Style(), *[Style(words=words)] * (16 if words else 2)):
        yield [{name: made_up_value(name, kind, sizes, rng, style) for name, kind in inputs.items()}]
