"""The original file as the reference, fed through the result's interface."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxport._base.problems import InvalidError, MismatchError, Progress, UnsupportedError, UsageError
from onnxport._base.specs import Arrays, TensorSpec
from onnxport._inputs import dataset
from onnxport._inputs.samples import Samples
from onnxport._optimize.passes.interface import Batch, Embedding
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify.file_reference import FileReference
from onnxport._verify.measure import is_equal
from onnxport._verify.reference import ReferenceFailed


class Original(FileReference):
    """`specs` are the original's inputs. Where the result takes other batches, the original runs on one at a time."""

    def __init__(
        self, path: Path, specs: Sequence[TensorSpec], batch: Batch | None, embedding: Embedding | None
    ) -> None:
        super().__init__(path, optimise=False)
        self.name, self._specs, self.batch, self._embedding = "the original", specs, batch, embedding
        self.batch_axes: Mapping[str, int] = {}
        """Where each output has the batch, if that was freed. The others must not depend on it."""
        self.labels: Sequence[str] | None = None
        self.own_photos: dataset.Dataset | None = None
        """The photos as it prepares them itself, if the result prepares them in another way."""

    def on_own_photo(self, batch: dataset.Batch) -> Arrays | None:
        if self.own_photos is None:
            return None
        self._session = self._session or self.load()
        return self.results(self._session, self.own_photos.batch(batch.indices[0], 1).feed)

    def takes(self, feed: Arrays) -> bool:
        try:
            self.run([feed], [])
        except ReferenceFailed:
            return False
        return True

    def optimised(self) -> Original:
        """The same, as users run it."""
        other = copy.copy(self)
        other._optimise, other._session = True, None
        return other

    def load(self, *, threads: int | None = None) -> Session:
        try:
            return Session(self.path, threads=threads)
        except OrtError as error:
            message = f"ONNX Runtime cannot load it, so there is nothing to compare a result with: {error}."
            kind, code = (UnsupportedError, "no_kernel") if error.no_kernel else (InvalidError, "does_not_load")
            raise kind(code, message, advice="Run `onnxport check` on it.") from None

    def results(self, session: Session, feed: Arrays) -> Arrays:
        """Raises `OrtError`."""
        feed = self._preprocessed(feed)
        parts = [session.run(part) for part in self._batches(feed)]
        if self.batch is None:
            return parts[0]
        size = next(feed[name].shape[axis] for name, axis in self.batch.axes.items())
        joined: dict[str, Any] = {}
        for name, first in parts[0].items():
            if isinstance(first, list) and len(first) == self.batch.size and name in self.batch_axes:
                joined[name] = [item for part in parts for item in part[name]][:size]  # a map for each sample
            elif (axis := self.batch_axes.get(name)) is not None:
                if len({np.shape(part[name])[:axis] + np.shape(part[name])[axis + 1 :] for part in parts}) > 1:
                    raise axis_not_free(f"the shape of the output {name!r} differs between samples")
                whole = np.concatenate([part[name] for part in parts], axis)
                joined[name] = whole.take(range(first.shape[axis] * size // self.batch.size), axis)
            elif all(is_equal({name: part[name]}, {name: first}) for part in parts):
                joined[name] = first
            else:
                raise axis_not_free(f"the output {name!r} has no axis that grows with it")
        return joined

    def on_every_sample(
        self, samples: Samples, wanted: Sequence[Mapping[str, Any]], progress: Progress, stage: str
    ) -> Iterator[tuple[dataset.Batch, Mapping[str, Any]]]:
        """Each batch with its results. `wanted` has those for the batches that are held, which may be all."""
        held = [index for batch in samples.batches for index in batch.indices]
        if not samples.dataset or (len(held) == samples.total and held == sorted(set(held))):
            yield from zip(samples.batches, wanted, strict=True)
            return
        session = self.load()
        for batch in samples.dataset.batches(progress, stage):
            try:
                results = self.results(session, batch.feed)
            except OrtError as error:
                raise fails_on_samples(error) from None
            yield batch, results

    def timed_call(self, feed: Arrays) -> Callable[[], object]:
        session, parts = self.load(threads=1), list(self._batches(self._preprocessed(feed)))
        return lambda: [session.run(part) for part in parts]

    def _preprocessed(self, feed: Arrays) -> Arrays:
        if self._embedding is None:
            return feed
        return {name: self._embedding.apply(array, str(self._specs[0].dtype)) for name, array in feed.items()}

    def _batches(self, feed: Arrays) -> Iterator[Arrays]:
        if (batch := self.batch) is None:
            yield feed
            return
        size = next(feed[name].shape[axis] for name, axis in batch.axes.items())
        for start in range(0, size, batch.size):
            rows = np.arange(start, start + batch.size) % size  # a short last batch is filled up
            yield feed | {name: feed[name].take(rows, axis) for name, axis in batch.axes.items()}


def fails_on_samples(error: OrtError) -> UsageError:
    message = f"the original fails on the samples ({error})."
    return UsageError("data_does_not_fit", message, advice="Pass data that it takes.")


def axis_not_free(cause: str) -> MismatchError:
    opening = "the fixed axis cannot be changed: "
    message = f"{opening}{cause.removeprefix(opening).rstrip('.')}."
    advice = "Only an axis of independent samples can be. Otherwise, export the source again with this --input."
    return MismatchError("dynamic_axis_fails", message, advice=advice)
