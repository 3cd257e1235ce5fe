"""Whether the reference's results prove anything: constant, saturated, empty and NaN results do not."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from onnxport._base.specs import Array, Arrays
from onnxport._verify.closeness import scale_of
from onnxport._verify.outputs import Output

_SATURATING = ("Sigmoid", "HardSigmoid", "Tanh", "Softmax")
_MOST_KEPT = 1 << 16


@dataclass
class _Seen:
    """One array's results on the inputs of one shape."""

    first: Array
    """Those of the first sample."""
    input: bytes
    has_values: bool
    """Whether its values are neither all alike nor saturated."""
    stands_alone: bool
    """Whether that sample is the user's and is the only one, so that nothing shows whether they vary."""


class Evidence:
    def __init__(self) -> None:
        self._varied: set[str] = set()
        self._constant: set[str] = set()
        self._seen: dict[str, dict[object, _Seen]] = defaultdict(dict)

    def proves(self, output: str) -> bool:
        """One that the graph makes constant need not vary, but a lone 0 may be what tracing made of a flag."""
        if output in self._constant and (self._varied or self.has_values(output)):
            return True
        alone = (seen for seen in self._seen[output].values() if seen.stands_alone)
        return output in self._varied or any(seen.has_values for seen in alone)

    def has_values(self, output: str) -> bool:
        return output in self._varied or any(seen.has_values for seen in self._seen[output].values())

    def add(self, feed: Arrays, name: str, values: Array, output: Output, *, is_own: bool, step: float = 0) -> None:
        """Note the reference's `values` for one array of an output. `step` is the precision of a recording."""
        if output.is_constant and values.size:
            self._constant.add(output.name)
        if output.name in self._varied:
            return
        inputs = [array for array in feed.values() if isinstance(array, np.ndarray) and array.ndim]
        rows = len(inputs[0]) if inputs and values.size and values.shape[:1] == inputs[0].shape[:1] else 1
        key = name, tuple(array.shape[1:] if values.shape[:1] == array.shape[:1] else array.shape for array in inputs)
        for row, sample in enumerate(values.reshape(rows, -1)):
            sample = sample[:: sample.size // _MOST_KEPT + 1].copy()
            source = b"".join(_digest(array[row : row + 1] if len(array) == rows else array) for array in inputs)
            if (seen := self._seen[output.name].get(key)) is None:
                uniform = np.zeros_like(sample) if sample.size < 2 else np.full_like(sample, sample[0])
                self._seen[output.name][key] = _Seen(sample, source, _varies(sample, uniform, output, step), is_own)
            elif _varies(sample, seen.first, output, step):
                self._varied.add(output.name)
                return
            else:
                seen.stands_alone &= source == seen.input


def _digest(array: Array) -> bytes:
    return repr(array.flat[:: array.size // 97 + 1].tolist()).encode()


def _varies(one: Array, other: Array, output: Output, step: float) -> bool:
    """Whether two samples differ clearly, in a place where they are finite and not both saturated."""
    if one.shape != other.shape or one.dtype.kind != "f" or not one.size:
        return not np.array_equal(one, other)
    with np.errstate(all="ignore"):
        pair = np.array([one, other], np.float64)
        least = output.tolerance * np.abs(pair).max(axis=0) + 5 * step
        if output.maker != "Softmax":  # whose smallest values are compared too, by their logits
            least += output.tolerance / 20 * scale_of(pair)
        telling = np.abs(pair[0] - pair[1]) > least
        if output.maker in _SATURATING:
            margin = np.where(np.abs(pair) > 0.5, 1e-2, 1e-30 if output.maker == "Softmax" else 1e-4)
            telling &= (np.abs(pair - np.round(pair)) > margin).any(axis=0)
    return bool(telling.any())
