"""Spelling a command so that the user can paste it into a shell."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

from onnxport._base.problems import StrPath

if sys.platform == "win32":
    from mslex import join
else:
    from shlex import join


def shell_words(words: Iterable[StrPath]) -> str:
    """A command, or a part of one, quoted for sh, or on Windows for cmd. Use it for every hint that holds a name."""
    return join([os.fspath(word) for word in words])
