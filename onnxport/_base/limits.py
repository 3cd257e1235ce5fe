"""Bounds on what a file may declare. They lie above any real model, and are checked before anything is allocated."""

import math
import os
import re
from collections.abc import Sequence

from onnxport._base.problems import InvalidError, StrPath, UsageError

MAX_NESTING = 64
MAX_NODES = 500_000
MAX_RANK = 32
MAX_ELEMENTS = 2**34
"""Of any tensor, stored or computed."""
MAX_UNSTORED_ELEMENTS = 2**27
"""Of a tensor that we must make from its shape alone: a fill, a table or a test input."""
MAX_UNTRAINED_ELEMENTS = 2**29
"""Of a weight that the user asked us to draw. The first dense layer of YOLO has 205 million."""
MAX_PIXELS = 2**28
_FREE_BYTES, _MOST_GROWTH = 2**28, 100
"""An archive may unpack to so many bytes, plus so many times its own size."""
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def require_nesting(depth: int, file: StrPath | None = None) -> None:
    _require(depth, MAX_NESTING, "levels of nesting", file)


def require_shallow_json(text: str, file: StrPath | None = None) -> None:
    """Check the nesting before the text is parsed."""
    import numpy as np

    outside_strings = np.frombuffer(_JSON_STRING.sub("", text).encode(errors="replace"), np.uint8)
    brackets = outside_strings[np.isin(outside_strings, list(b"[]{}"))]
    steps = np.isin(brackets, list(b"[{")).astype(np.int8) * 2 - 1
    require_nesting(int(steps.cumsum(dtype=np.int32).max(initial=0)), file)


def require_nodes(count: int, file: StrPath | None = None) -> None:
    _require(count, MAX_NODES, "nodes", file)


def require_pixels(count: int, photo: StrPath) -> None:
    _require(count, MAX_PIXELS, "pixels", photo, "Save the photo at a smaller size.")


def most_unpacked(archive: StrPath) -> int:
    return _FREE_BYTES + _MOST_GROWTH * os.path.getsize(archive)


def require_unpacked(size: int, archive: StrPath) -> None:
    """`size` is what the archive's members take when they are unpacked, with the holes of sparse ones filled."""
    _require(size, most_unpacked(archive), "unpacked bytes", archive, "Unpack it, or save it without compression.")


def require_size(shape: Sequence[int], what: str, file: StrPath | None = None, *, stored: bool = False) -> int:
    """Return the number of elements in a declared shape, or refuse it."""
    _require(len(shape), MAX_RANK, f"axes in {what}", file)
    if any(size < 0 for size in shape):
        raise InvalidError(
            "bad_shape", f"{what} has a negative size: {list(shape)}.", advice="Check the file.", file=file
        )
    limit = MAX_ELEMENTS if stored else MAX_UNSTORED_ELEMENTS
    _require(math.prod(max(size, 1) for size in shape), limit, f"elements in {what}", file)
    return math.prod(shape)


def require_untrained(shape: Sequence[int], what: str) -> None:
    count, advice = require_size(shape, what, stored=True), "Check the sizes you gave, or pass the trained weights."
    _require(count, MAX_UNTRAINED_ELEMENTS, f"elements in {what}", None, advice)


def check_time_limit(seconds: float) -> None:
    if not 0 < seconds < math.inf:
        raise UsageError("bad_option", f"--time-limit takes a positive number of seconds, not {seconds:g}.")


def out_of_time(seconds: float, file: StrPath) -> InvalidError:
    cause = f"it did not finish within the time limit of {seconds:g} s."
    return InvalidError("limit_exceeded", cause, advice="Raise --time-limit, or use a smaller input.", file=file)


def _require(
    found: int,
    limit: int,
    what: str,
    file: StrPath | None,
    advice: str = "Check the sizes you gave, and that the file is whole.",
) -> None:
    if found > limit:
        raise InvalidError("limit_exceeded", f"{found:,} {what} pass the limit of {limit:,}.", advice=advice, file=file)
