"""A model that is loaded for a task, and what both kinds of task do with it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from onnxport._base.specs import concrete, example_sizes
from onnxport._exporting.bounds import guard, sizes_to_try
from onnxport._inputs.sizes import resized, sizes_in
from onnxport.graph import BATCH, Array, Arrays
from onnxport.plugin import (
    Conversion,
    InvalidError,
    Job,
    MismatchError,
    OnnxportError,
    TensorSpec,
    UnsupportedError,
    UsageError,
)
from onnxport_pytorch.hub.examples import SEQUENCE, Examples, longest_text
from onnxport_pytorch.hub.long_texts import lengths_past_windows
from onnxport_pytorch.hub.tracing import MOST_STEPS, TOKEN_AXES, DynamoFirst, TracerFirst
from onnxport_pytorch.libraries import cause_of
from onnxport_pytorch.loading.loaded_model import LoadedModel
from onnxport_pytorch.tracing import dynamo

_MOST_ROWS = 64


@dataclass
class TaskModel:
    job: Job
    loaded: LoadedModel
    examples: Examples
    doubts: dict[str, list[int]] = field(default_factory=dict)
    """The sizes of each axis at which the model's code may branch, as the exporter saw."""
    _was_traced: bool = False
    _is_second_try: bool = False

    @property
    def model(self) -> Any:
        return self.loaded.module

    @property
    def dtype(self) -> str:
        return str(self.model.dtype).removeprefix("torch.")

    def export(self, wrapper: torch.nn.Module, specs: Sequence[TensorSpec], sizes: Mapping[str, int]) -> Conversion:
        """The wrapper gets its inputs by name, and returns a dictionary of the outputs."""
        specs = [replace(spec, dtype=spec.dtype or self.dtype) for spec in specs]
        loaded = replace(
            self.loaded,
            module=wrapper,
            inputs=specs,
            arrange=partial(_by_name, [str(spec.name) for spec in specs]),
            sizes=sizes,
            preprocessing=self.loaded.preprocessing if any(spec.name == "pixel_values" for spec in specs) else None,
            trained="unknown",  # untrained weights must not change between one graph and the next
        )
        job = replace(self.job, data=(), images=())
        try:
            conversion = (DynamoFirst if self._is_second_try else TracerFirst)(job, loaded).next()
        except UsageError as error:
            if error.problems[0].code != "source_fails":
                raise
            message = f"{error.cause}, though its processor gives such shapes."
            advice = "Leave out --task, and give real values with --data."
            raise UnsupportedError("export_failed", message, advice=advice) from error
        except MismatchError:
            if job.wants_reference:
                raise
            conversion = DynamoFirst(job, loaded).next()  # the trace froze a size, and nothing would verify it
        self._was_traced |= conversion.method != dynamo.NAME
        conversion.trained, conversion.model.graph.name = self.loaded.trained, type(self.model).__name__
        sizes = example_sizes(specs, sizes)
        for axis, doubted in sizes_to_try(conversion, sizes).items():
            self.doubts[axis] = sorted({*self.doubts.get(axis, ()), *doubted})
        costly = [c for c in conversion.conditions if any(n > self._most(a) for a, n in c.bounds(sizes).items())]
        costly += [condition for condition in conversion.conditions if condition.needs_guard]
        guard(conversion.model, costly, sizes, replace(self.job, warnings=conversion.warnings))
        conversion.reference = conversion.fallback = None  # the task is verified and tried again as a whole
        return conversion

    def _most(self, axis: str) -> int:
        return _MOST_ROWS if axis.endswith(BATCH) else max(MOST_STEPS, 2 * self.examples.sizes.get(axis, 0))

    def change_exporter(self) -> bool:
        """After a traced graph has failed, dynamo is tried once."""
        if self._is_second_try or not self._was_traced:
            return False
        self._is_second_try = True
        return True

    def tensors(self, feed: Arrays) -> dict[str, torch.Tensor]:
        found = {name: torch.tensor(array) for name, array in feed.items()}
        return {name: t.to(self.model.dtype if t.is_floating_point() else torch.int64) for name, t in found.items()}

    @contextmanager
    def running(self, label: str) -> Iterator[None]:
        """Around a call of the source model."""
        try:
            with self.loaded.evaluating():
                yield
        except (OnnxportError, MemoryError):
            raise
        except Exception as error:
            message = f"the model itself fails on {label} ({cause_of(error)})."
            raise InvalidError("source_fails", message, advice="Check --task, --arg and its processor.") from error

    def doubtful(self, axis: str) -> list[int]:
        """The doubted sizes that can be tried. The graphs fail past a branch that costs too much."""
        sizes = self.doubts.get(axis, [])
        if axis == SEQUENCE:
            longest = max(feed["input_ids"].shape[1] for feed in self.examples.feeds.values())
            sizes = sorted({*sizes, *(size for size in lengths_past_windows(self.model.config) if size > longest)})
        if axis in TOKEN_AXES:
            sizes = [size for size in sizes if size <= longest_text(self.model.config)]
        elif not axis.endswith(BATCH):
            sizes = [size for size in sizes if size > 1]  # no photo or sound is that small
        return [size for size in sizes if size <= self._most(axis)]

    def doubtful_feeds(self) -> Iterator[tuple[str, Arrays]]:
        """The single example, stretched to each doubted size. The source may refuse these."""
        specs, single = self.examples.specs, list(self.examples.feeds.values())[1]
        sizes = sizes_in(single, specs)
        for axis in sizes:
            for size in (size for size in self.doubtful(axis) if size != sizes[axis]):
                shapes = {str(spec.name): concrete(spec, sizes | {axis: size}) for spec in specs}
                yield f"an input with {axis} {size}", resized(single, shapes)


def _by_name(names: Sequence[str], tensors: Sequence[torch.Tensor]) -> tuple[Sequence[object], Mapping[str, object]]:
    return (), dict(zip(names, tensors, strict=True))


def array_of(tensor: torch.Tensor) -> Array:
    array: Array = tensor.numpy(force=True)
    return array
