"""A weights file as a table of arrays that two processes can map."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from typing import Any, Literal

import numpy as np

from onnxport.graph import Array


@dataclass(frozen=True)
class Stored:
    file: str
    offset: int
    dtype: str
    shape: tuple[int, ...]
    order: Literal["C", "F"] = "C"


class Weights:
    """Arrays stay where they are if they can be mapped there. Others are unpacked, once, into a scratch file."""

    def __init__(self, path: Path, prefix: str | None = None) -> None:
        self.path = path
        self.prefix = prefix
        """The start of this model's keys, if the user gave it."""
        self.arrays: dict[str, Stored | None] = {}
        """None for a parameter that was saved before it had a size."""
        self.check: Callable[[], None] = lambda: None
        """Raises if the data is damaged. It reads everything."""
        self._maps: dict[str, memoryview] = {}

    def scratch_file(self) -> Path:
        folder = tempfile.mkdtemp(prefix="onnxport-")
        weakref.finalize(self, rmtree, folder, ignore_errors=True)
        return Path(folder) / "weights"

    def unpack(self, arrays: Mapping[str, Array | None]) -> None:
        with open(self.scratch_file(), "wb") as file:
            file.write(b"\0")  # an empty file cannot be mapped
            for key, array in arrays.items():
                self.arrays[key] = None
                if array is not None:
                    file.write(bytes(-file.tell() % 64))
                    self.arrays[key] = Stored(file.name, file.tell(), array.dtype.str, array.shape)
                    file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def array(self, key: str) -> Array:
        stored = self.arrays[key]
        assert stored is not None
        return np.ndarray(stored.shape, stored.dtype, self.mapped(stored.file), stored.offset, order=stored.order)

    def mapped(self, file: str) -> memoryview:
        if file not in self._maps:
            must_be_removable = os.name == "nt" and file != str(self.path.absolute())  # Windows keeps a mapped file
            self._maps[file] = (
                np.fromfile(file, np.uint8) if must_be_removable else np.memmap(file, np.uint8, "r")
            ).data
        return self._maps[file]

    def table(self) -> dict[str, Any]:
        """For the worker."""
        return {"prefix": self.prefix, "arrays": {key: stored and vars(stored) for key, stored in self.arrays.items()}}
