"""What a converted model is compared with, and what else its exporter knows that helps to verify it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxport._base.problems import UsageError
from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import read_onnx
from onnxport._inputs.trials import InputHints
from onnxport._runtime.ort import OrtError
from onnxport._verify.nudging import Nudge
from onnxport._verify.restart import Stretches, restart


class ReferenceFailed(Exception):
    """The source framework could not run the model on these inputs. The message says why."""


class ReferenceNotLoaded(ReferenceFailed):
    """The source framework could not load the model, so that no other input would help."""


class Reference(ABC):
    """The source framework, running the source model."""

    name: str
    """Shown in the report, with the version. It is read after the first run."""

    layers: Mapping[str, str] = {}
    """Inner ONNX tensors that `run` can also give, each with a description of the layer that makes it."""

    @abstractmethod
    def run(self, feeds: Sequence[Arrays], names: Sequence[str]) -> list[Arrays]:
        """The named ONNX tensors for each feed, in the ONNX model's layout. Raises `ReferenceFailed`."""

    def start(self) -> None:  # noqa: B027
        """Begin to load the model in the background, so that the first `run` need not wait for it."""

    def close(self) -> None:  # noqa: B027
        """Free the framework's process. A later `run` starts it again."""

    def nudged(self, feed: Arrays, names: Sequence[str], nudge: Nudge) -> Arrays:
        """The results when the input moves by a few rounding steps or, if it cannot, the weights."""
        moved = nudge.feed(feed) if nudge.steps else feed
        return self.with_nudged_weights(feed, names, nudge) if moved is None else self.run([moved], names)[0]

    def with_nudged_weights(self, feed: Arrays, names: Sequence[str], nudge: Nudge) -> Arrays:
        raise ReferenceFailed("its weights cannot be changed")

    def restart(self, model: Path, feed: Arrays, tolerance: float) -> Stretches:
        """Judge each stretch of the written model between two of the `layers`, from the reference's own values."""
        if not self.layers:
            return Stretches()
        outputs = [info.name for info in read_onnx(model).model.graph.output]
        try:
            (inner,) = self.run([feed], list(dict.fromkeys([*self.layers, *outputs])))
            found = restart(model, feed, {name: [array] for name, array in inner.items()}, tolerance)
        except (OrtError, ReferenceFailed):
            return Stretches()
        return replace(found, layer=self.layers.get(found.layer or ""))

    def timed(self, feed: Arrays, *, threads: int | None, device: str) -> Callable[[], object]:
        """A prepared call that runs the source model once and waits for the result. `bench` times it."""
        raise UsageError("cannot_time_source", f"{self.name} cannot be timed. Leave out --source.")


@dataclass(kw_only=True)
class Hints(InputHints):
    """The part of a `Conversion` that verification reads."""

    reference: Reference | None = None
    reference_hint: str = "Pass --expect IO.npz with inputs and outputs recorded from the source model."
    """How to get a reference, shown when there is none."""
