"""`--truth`: the true class of each sample, as the user has it."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from onnxport._base.job import Sample
from onnxport._base.problems import UsageError, did_you_mean, listing
from onnxport._base.specs import Array, show_shape
from onnxport._formats.arrays import POSITION, read_arrays

FOLDERS = "folders"
_SPLIT = re.compile(r"(?<![a-z])(?:train|test|val|valid|validation)(?![a-z])")


@dataclass(frozen=True)
class Truth:
    readings: Mapping[str, Array]
    """A number or a name for each sample, under a few words on where it is from. Nested folders give two readings."""
    max_drop: float | None
    """The user's `--max-accuracy-drop`."""
    fingerprint: str
    """Tells this set of samples from others, wherever its files lie."""
    file: str | None = None
    """That of the classes, if they have one of their own."""

    @property
    def count(self) -> int:
        return len(next(iter(self.readings.values())))


def truth_of_photos(given: Sequence[str], photos: Sequence[str], max_drop: float | None) -> Truth:
    """A photo's class is the folder that holds it, or the one just below the folder that the user named."""
    roots = [Path(name) for name in given if os.path.isdir(name)]

    def outer(photo: Path) -> str:
        parts = next((photo.relative_to(root).parts for root in roots if photo.is_relative_to(root)), ())
        return parts[0] if len(parts) > 1 else Path(os.path.abspath(photo)).parent.name

    inner = np.array([Path(os.path.abspath(photo)).parent.name for photo in photos])
    readings = {"the folders": np.array([outer(Path(photo)) for photo in photos])}
    readings |= {} if np.array_equal(inner, readings["the folders"]) else {"the innermost folders": inner}
    return Truth(readings, max_drop, _fingerprint([*inner, *map(os.path.basename, photos)]))


def truth_of_data(word: str, data: Sequence[Sample], max_drop: float | None) -> tuple[Truth, list[Sample]]:
    """`word` names an array of the data, or else a file with one array. The samples come back without that array."""
    word = POSITION + word if any(POSITION + word in sample.arrays for sample in data) else word
    is_file = os.path.isfile(word) and not any(word in (*sample.arrays, *sample.others) for sample in data)
    if is_file and len(contents := read_arrays(word)) != 1:
        raise UsageError("bad_truth", f"it holds {listing(contents)}. Pass a file with the classes alone.", file=word)
    arrays = (
        [(word, array) for array in contents.values()] if is_file else [(s.name, _array_named(word, s)) for s in data]
    )
    classes = np.concatenate([_as_classes(array, word, file) for file, array in arrays])
    rest = [_without_truth(sample, word) for sample in data]
    values = [array.flat[:: array.size // 97 + 1].tolist() for sample in rest for array in sample.arrays.values()]
    fingerprint = _fingerprint([*classes.tolist(), *values])
    return Truth({word: classes}, max_drop, fingerprint, word if is_file else None), rest


def _without_truth(sample: Sample, word: str) -> Sample:
    """With `y_test` as the truth, `x_train` is of no use either."""
    own = _SPLIT.findall(word)
    unused = [name for name in sample.arrays if own and _SPLIT.findall(name) not in ([], own)]
    arrays = {name: array for name, array in sample.arrays.items() if name not in (word, *unused)}
    return replace(sample, arrays=arrays, others=[name for name in (*unused, *sample.others) if name != word])


def _array_named(name: str, sample: Sample) -> Array | None:
    if name in sample.arrays:
        return sample.arrays[name]
    if sample.file and name in sample.others:
        return read_arrays(sample.file)[name]
    known = [other.removeprefix(POSITION) for other in (*sample.arrays, *sample.others) if other]
    advice = did_you_mean(name, known) or (f" It holds {listing(known)}." if known else "")
    message = f"--truth {name} is neither an array of the data nor a file.{advice}"
    raise UsageError("bad_truth", message, file=sample.file)


def _as_classes(array: Array | None, name: str, file: str) -> Array:
    """Whole numbers or names, also in a column, or rows with a 1 for the class."""
    if array is not None and array.size:
        if array.dtype.kind in "US":
            return (np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array).reshape(-1)
        rows = array.reshape(len(array) if array.ndim else 1, -1)
        if rows.shape[1] > 1 and np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all():
            return np.asarray(rows.argmax(1))
        if rows.shape[1] == 1 and np.isfinite(rows).all() and (rows == rows.astype(np.int64)).all():
            return rows[:, 0].astype(np.int64)
    found = "holds Python objects" if array is None else f"is {show_shape(array.shape)} {array.dtype}"
    advice = "Save a whole number, a name or a one-hot row for each sample."
    raise UsageError("bad_truth", f"--truth {name} {found}, and gives no classes.", advice=advice, file=file)


def _fingerprint(parts: Sequence[object]) -> str:
    return f"{zlib.crc32(chr(10).join(map(str, parts)).encode(errors='replace')):08x}"
