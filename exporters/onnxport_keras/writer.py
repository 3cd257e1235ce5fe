"""Which Keras wrote a model. Versions compute some layers differently, and a file does not always name its own."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal

from onnxport.plugin import Job, UsageError
from onnxport_keras.sources import Source

Generation = Literal["keras1", "keras2", "tf_keras", "keras3"]
"""`keras2` is the library that ran on several backends, up to 2.3. `tf_keras` is TensorFlow's own Keras 2."""
Version = tuple[int, int, int]
"""For `tf_keras`, it is TensorFlow's."""

_TENSORFLOWS: dict[str, Version] = {"2.2.4-tf": (2, 1, 0), "2.3.0-tf": (2, 2, 0)}
"""The last TensorFlow whose Keras called itself so. From 2.4, the two have the same version."""
_PERIODS = {
    "tf_keras": {"2.9 or older": "2.9.0", "2.10 or newer": "2.15.0"},
    "keras3": {"3.0 to 3.3": "3.3.0", "3.4 to 3.7": "3.7.0", "3.8 or 3.9": "3.9.0", "3.10 to 3.15": "3.15.0"}
    | {"3.16 or newer": "3.16.0"},
}
"""Within each, all versions compute alike."""


class Writer:
    def __init__(self, job: Job, source: Source) -> None:
        self._job, self._weights = job, source.weights
        self.generation, self._oldest, self._newest = _versions(source)
        self.questions: dict[str, UsageError] = {}
        """What the conversion has needed to know, and the file does not say."""
        self.orderings: set[str] = set()
        """The `dim_ordering` of each Keras 1 layer that states one."""
        self.subclasses: set[str] = set()
        """The user's own classes of models, for which Keras saved a graph all the same."""
        self.name = f"Keras {source.version or self._oldest[0]}"
        stated = source.document.get("backend")
        self._backend = (source.weights and source.weights.evident_backend) or stated
        self._is_backend_doubtful = self.has_keras_1_weights and (
            self._backend is None or stated not in (None, self._backend)
        )

    @property
    def is_standalone(self) -> bool:
        return self.generation in ("keras1", "keras2")

    @property
    def has_keras_1_weights(self) -> bool:
        return self._weights.is_from_keras_1 if self._weights else False

    @cached_property
    def versions(self) -> tuple[Version, Version]:
        """The oldest and the newest that can have written the file."""
        if self._oldest == self._newest or not (given := self._job.setting("version", "")):
            return self._oldest, self._newest
        if not re.fullmatch(r"\d{1,3}\.\d{1,3}\.\d{1,3}", given):
            raise UsageError("bad_arg", "--arg version takes three numbers, like 3.12.0.")
        return (version := _numbers(given)), version

    def is_before(self, version: Version, subject: str) -> bool:
        """`subject` names what changed in that version, for the question that is asked if the file may be either."""
        oldest, newest = self.versions
        if oldest < version <= newest:
            question = f"Keras {version[0]}.{version[1]} changed {subject}, and the file does not name its version."
            self.ask("version", question, {f"If it was saved by {x}": y for x, y in _PERIODS[self.generation].items()})
        return newest < version

    @cached_property
    def backend(self) -> str:
        """That of the weights, since Theano's kernels are mirrored."""
        found = "theano" if self._backend == "theano" else "tensorflow"
        return self._job.setting("backend", found, ("theano", "tensorflow")) if self.is_standalone else "tensorflow"

    def is_theano(self) -> bool:
        """Ask only for a layer that the backends compute differently."""
        if self._is_backend_doubtful and "backend" not in self._job.args:
            question = (
                "Theano and TensorFlow compute some of these layers differently, and the files do not agree on one."
            )
            readings = {"If the weights were trained on Theano": "theano", "If on TensorFlow": "tensorflow"}
            self.ask("backend", question, readings)
        return self.backend == "theano"

    def usual_ordering(self) -> str:
        """For a Keras 1 layer that does not store its `dim_ordering`. It took the one that was set for all layers."""
        if len(self.orderings) == 1:
            return min(self.orderings)
        if not (given := self._job.setting("dim_ordering", "", ("th", "tf"))):
            question = "Keras 1 did not store where some of these layers have their channels."
            self.ask("dim_ordering", question, {"If they come first": "th", "If they come last": "tf"})
        return given or "tf"

    def ask(self, key: str, question: str, readings: Mapping[str, str]) -> None:
        options: dict[str, Sequence[str]] = {text: ["--arg", f"{key}={value}"] for text, value in readings.items()}
        self.questions.setdefault(key, self._job.ask(f"ambiguous_{key}", question, options))


def _versions(source: Source) -> tuple[Generation, Version, Version]:
    if source.version is not None and re.match(r"\d{1,3}\.\d{1,3}", source.version):
        version = _numbers(source.version)
        if source.version.endswith("-tf"):
            return "tf_keras", (version := _TENSORFLOWS.get(source.version, (1, 12, 0))), version
        if version < (2, 4, 0):
            return "keras1" if version[0] < 2 else "keras2", version, version
        return "tf_keras" if version[0] < 3 else "keras3", version, version
    text = json.dumps(source.document)
    if '"batch_shape"' in text or '"keras_history"' in text or "DTypePolicy" in text:
        stored = source.weights.version if source.weights else None
        exact = _numbers(stored) if stored and re.match(r"3\.\d{1,3}", stored) else None
        return "keras3", exact or (3, 0, 0), exact or (3, 16, 0)
    if '"module"' in text or '"ragged"' in text or '"Functional"' in text:
        return "tf_keras", (2, 4, 0), (2, 15, 0)
    if "_initializer" in text:
        return "keras2", (2, 2, 4), (2, 2, 4)
    return "keras1", (1, 0, 3), (1, 0, 3)  # later ones wrote their version


def _numbers(text: str) -> Version:
    major, minor, patch = [*map(int, re.findall(r"\d{1,3}", text)), 0][:3]
    return major, minor, patch
