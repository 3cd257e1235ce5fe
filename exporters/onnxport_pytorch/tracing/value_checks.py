"""Getting dynamo past the checks of a tensor's values, such as `assert (std > 0).all()`, which it cannot decide."""

from __future__ import annotations

import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle

import torch

from onnxport.graph import Arrays
from onnxport_pytorch.libraries import root_of
from onnxport_pytorch.tracing.faults import Line, only_checks, users_line
from onnxport_pytorch.tracing.io_wrapper import FlatIO
from onnxport_pytorch.tracing.readings import Reading, watching_methods


def stopped_at_a_check(error: BaseException) -> bool:
    root = root_of(error)
    line = users_line((frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(root.__traceback__))
    return "DataDependent" in type(root).__name__ and line is not None and only_checks(line)


@contextmanager
def passing_checks(flat: FlatIO, feed: Arrays) -> Iterator[None]:
    """Within the block, each check gets the answer that it has for the example."""
    noted: dict[Line, list[object]] = defaultdict(list)

    def note(reading: Reading) -> object:
        noted[reading.line].append(answer := reading.run())
        return answer

    def repeat(reading: Reading) -> object:
        return next(answers[reading.line]) if reading.line in answers else reading.run()

    # If the model fails on the example, the export will too, and the caller then explains that.
    with suppress(Exception), flat.left_unchanged(), watching_methods(torch.Tensor, ["__bool__"], note):
        flat(*flat.tensors(feed))
    answers = {line: cycle(truths) for line, truths in noted.items() if only_checks(line)}
    with watching_methods(torch.Tensor, ["__bool__"], repeat):
        yield
