"""The rule that a batch axis is dynamic if the graph allows."""

from __future__ import annotations

from collections.abc import Callable

from onnxport._base.problems import OnnxportError, Problem
from onnxport._base.specs import BATCH
from onnxport._exporting.contract import Conversion


def prefer_dynamic_batch(convert: Callable[[bool], Conversion]) -> Conversion:
    """Try `convert(True)`, which makes the batch dynamic unasked. If that cannot work, fix the batch and say so."""

    def fixed(error: OnnxportError) -> Conversion:
        conversion = convert(False)
        message = f"the batch size is fixed, because the model does not allow another: {error.cause}."
        conversion.warnings.append(Problem("batch_fixed", message))
        return conversion

    def after_verification(error: OnnxportError) -> Conversion:
        if any(problem.code == "dynamic_axis_fails" and problem.where == BATCH for problem in error.problems):
            return fixed(error)
        raise error

    try:
        conversion = convert(True)
    except OnnxportError as error:
        return fixed(error)
    conversion.fallback = after_verification
    return conversion
