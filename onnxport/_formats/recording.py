"""Recordings: `.npz` files of `in/NAME` and `out/NAME` arrays.

That is all of format 1. Format 2 adds further runs, as `2/in/NAME` and so on, and says where the results came from in
the archive's comment, which NumPy passes over.
"""

from __future__ import annotations

import json
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxport._base.problems import InvalidError, StrPath
from onnxport._base.specs import Arrays
from onnxport._formats.arrays import POSITION, is_numeric, read_arrays

FORMAT = 2
ONNX_FILE = "an ONNX file"
"""The source of a recording that shows only whether results have changed."""
_KEY = re.compile(r"(?:([0-9]{1,9})/)?(in|out|inner)/(.*)", re.DOTALL)
_ANSWERS = "answers/"


@dataclass(frozen=True)
class RecordedRun:
    inputs: Arrays
    outputs: Arrays = field(default_factory=dict)
    label: str | None = None
    """What the input is."""
    is_made_up: bool = False
    jumps: Mapping[str, float] = field(default_factory=dict)
    """For an output in which the framework excused some values, as lying on a boundary, how far off such are."""
    inner: Arrays = field(default_factory=dict)
    """Some of the values that a detector has before its suppression, by ONNX name."""


@dataclass(frozen=True)
class Recording:
    runs: Sequence[RecordedRun]
    """There is at least one."""
    source: str | None = None
    """A framework with its version, or `ONNX_FILE`. None if the recording does not say."""
    answers: Arrays = field(default_factory=dict)
    """By the fingerprint of a labelled set, two rows: the source's class for each sample, and the true one."""
    others: Sequence[str] = ()
    """The names of what else the file holds, such as text."""

    @property
    def origin(self) -> str | None:
        return self.source and f"recorded from {self.source}"


def read_recording(path: StrPath) -> Recording:
    """Any file of arrays, or a folder of ONNX's test data. Where no name has a prefix, all the arrays are inputs."""
    if os.path.isdir(path) and (runs := list(_test_data(Path(path)))):
        return Recording(runs)
    contents = read_arrays(path)
    arrays = {name: array for name, array in contents.items() if array is not None and is_numeric(array)}
    sides: dict[int, dict[str, Arrays]] = defaultdict(lambda: {"in": {}, "out": {}, "inner": {}})
    for name, array in arrays.items():
        if key := _KEY.fullmatch(name):
            sides[int(key[1] or 1)][key[2]][key[3]] = array
    if not sides:
        return Recording([RecordedRun(arrays)], others=[name for name in contents if name not in arrays])
    answers = {name.removeprefix(_ANSWERS): array for name, array in arrays.items() if name.startswith(_ANSWERS)}
    others = [name for name in contents if name not in arrays or not (_KEY.match(name) or name.startswith(_ANSWERS))]
    notes = _notes_of(path)
    described = dict(enumerate(notes.get("runs", ()), 1))
    runs = [
        replace(RecordedRun(side["in"], side["out"], *described.get(number, ())), inner=side["inner"])
        for number, side in sorted(sides.items())
    ]
    return Recording(runs, notes.get("source"), answers, others)


def _notes_of(path: StrPath) -> dict[str, Any]:
    """What onnxport wrote in the archive's comment. Any other comment gives nothing."""
    with suppress(OSError, zipfile.BadZipFile, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        with zipfile.ZipFile(path) as archive:
            notes = json.loads(archive.comment)
        if notes["onnxport"] > FORMAT:
            advice = "Upgrade onnxport, or record it again."
            raise InvalidError("bad_recording", "a later release of onnxport wrote it.", advice=advice, file=path)
        runs = [
            (label and str(label), bool(made), {str(k): float(v) for k, v in jumps.items()})
            for label, made, jumps in notes["runs"]
        ]
        return {"source": notes["source"] and str(notes["source"]), "runs": runs}
    return {}


def is_ours(path: StrPath) -> bool:
    """Whether onnxport wrote the recording, so that it can make it again."""
    return bool(_notes_of(path))


def _test_data(folder: Path) -> Iterator[RecordedRun]:
    """`input_0.pb`, `output_0.pb` and so on, in the folder or in each `test_data_set_N` of it."""

    def side(place: Path, prefix: str) -> Arrays:
        found: Arrays = {}
        while (file := place / f"{prefix}_{len(found)}.pb").exists():
            name, array = next(iter(read_arrays(file).items()), ("", None))
            if array is None:
                raise InvalidError("bad_recording", "it holds no numbers. Pass tensors of numbers.", file=file)
            found[name if name and name not in found else f"{POSITION}{len(found)}"] = array
        return found

    for place in [folder, *sorted(folder.glob("test_data_set_*"))]:
        if inputs := side(place, "input"):
            yield RecordedRun(inputs, side(place, "output"), None if place == folder else place.name)


def write_recording(path: Path, recording: Recording) -> None:
    arrays = {f"{_ANSWERS}{key}": array for key, array in recording.answers.items()}
    for number, run in reversed(list(enumerate(recording.runs, 1))):
        prefix = f"{number}/" if number > 1 else ""
        sides = {"in": run.inputs, "out": run.outputs, "inner": run.inner}.items()
        arrays = {f"{prefix}{side}/{name}": array for side, own in sides for name, array in own.items()} | arrays
    runs = [(run.label, run.is_made_up, dict(run.jumps)) for run in recording.runs]
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = json.dumps({"onnxport": FORMAT, "source": recording.source, "runs": runs}).encode()
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")  # it has no date, so the same results give the same bytes
            member.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)
