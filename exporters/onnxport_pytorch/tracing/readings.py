"""Watching the methods through which Python reads a size or a value, and the lines that call them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

from onnxport_pytorch.libraries import patched
from onnxport_pytorch.operators import sizes
from onnxport_pytorch.tracing import symbolic_sizes
from onnxport_pytorch.tracing.faults import Line

_PASS_A_SIZE_ON = (torch.__file__, inspect.getfile(torch.SymInt), symbolic_sizes.__file__, sizes.__file__, __file__)
"""Code in these files reads a size on behalf of its caller."""


class Reading(NamedTuple):
    method: str
    """Its name without underscores, such as `bool` or `gt`."""
    operands: tuple[Any, ...]
    line: Line
    run: partial[Any]


@contextmanager
def watching_methods(owner: object, names: Collection[str], listener: Callable[[Reading], object]) -> Iterator[None]:
    """Hand each call of these methods to the listener, which must run it and return its result."""

    def watched(name: str, original: Callable[..., object]) -> Callable[..., object]:
        def method(*operands: object, **options: object) -> object:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_filename in _PASS_A_SIZE_ON:
                frame = frame.f_back
            line = frame.f_code.co_filename, frame.f_lineno
            return listener(Reading(name.strip("_"), operands, line, partial(original, *operands, **options)))

        return method

    with ExitStack() as undo:
        for name in names:
            undo.enter_context(patched(owner, name, watched(name, getattr(owner, name))))
        yield
