"""Whether the outputs of the runs that succeeded have their declared shapes, and hold numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from onnxport._base.dims import Dim
from onnxport._base.problems import listing
from onnxport._base.specs import show_shape
from onnxport._check.attempts import Attempt, Attempts, Sizes, names_of, shown
from onnxport._check.findings import Findings
from onnxport._check.nodes import Visit
from onnxport._formats.onnx_file import output_specs

REPIN = "Export with a shape that is worked out from the input, or declare the size fixed."


def check_outputs(
    model: onnx.ModelProto, tried: Attempts, visits: Sequence[Visit], findings: Findings, *, is_shaped_by_values: bool
) -> None:
    open_reshapes = [x for x in visits if x.node.op_type == "Reshape" and (x.constant(1) or [0])[0] == -1]
    for spec in output_specs(model):
        name, declared = str(spec.name), spec.shape
        runs = [attempt for attempt in tried.successes if name in attempt.shapes]
        if declared is None or not runs:
            continue
        wrong = next((run for run in runs if not _fits(tried, declared, run.shapes[name], run.sizes)), None)
        if wrong is None:
            continue
        text = f"the output {name!r} is declared {show_shape(declared)}, but is {show_shape(wrong.shapes[name])}"
        text += f" at {shown(wrong.sizes, tried.start)}" if tried.start else ""
        if _folds_batch(tried, name, runs):
            advice = "the batch size is baked in, and the samples run together. Export with an example batch of 2."
            findings.fault("baked_batch", f"{text}: {advice}")
        elif is_shaped_by_values:
            continue
        elif declared and open_reshapes and _spills_into_batch(tried, declared[0], name, runs):
            cause = f"its constant shape fixes the size of {names_of(tried.others)}, and the rest runs into the batch"
            findings.fault("baked_size", f"{cause}: {text}. {REPIN}", open_reshapes[-1].place)
        else:
            advice = "Either the declaration is wrong, or a size was baked in at export."
            findings.warn("wrong_output_shape", f"{text}. {advice}")
    nan = dict.fromkeys(name for attempt in tried.successes for name in attempt.nan)
    if nan and not findings.has("nan_weights", "infinite_weights"):
        text = f"the output {listing(map(repr, nan))} holds NaN for made-up input. Try `onnxport run --data`."
        findings.warn("nan_output", text)


def _fits(tried: Attempts, declared: Sequence[int | str], shape: Sequence[int], sizes: Sizes) -> bool:
    """Among named axes only the batch is compared, since exporters reuse a name like `height` after a resize."""
    expected = [sizes[str(dim)] if dim in tried.batch else dim for dim in declared]
    if len(expected) != len(shape):
        return False
    return all(isinstance(dim, str) or dim == size for dim, size in zip(expected, shape, strict=True))


def _spills_into_batch(tried: Attempts, first: Dim, name: str, runs: Sequence[Attempt]) -> bool:
    """Whether the output's `first` axis is the batch, as declared, only at some sizes of the other axes."""
    if first not in (1, *tried.batch):
        return False
    holds: dict[tuple[int, ...], set[bool]] = {}
    for run in runs:
        others = tuple(run.sizes[axis] for axis in tried.others)
        holds.setdefault(others, set()).add(run.shapes[name][:1] == (run.sizes.get(str(first), 1),))
    return {True} in holds.values() and {False} in holds.values()


def _folds_batch(tried: Attempts, name: str, runs: Sequence[Attempt]) -> bool:
    """Whether the output grows with the batch, though none of its axes is the batch and the first stays put."""
    if not tried.batch:
        return False
    alike = [run for run in runs if all(run.sizes[axis] == runs[0].sizes[axis] for axis in tried.others)]
    shapes = {run.sizes[tried.batch[0]]: run.shapes[name] for run in alike}
    grows = len(shapes) > 1 and len({np.prod(shape) / batch for batch, shape in shapes.items()}) == 1
    has_batch = all(batch in shape for batch, shape in shapes.items())
    return grows and not has_batch and len({shape[:1] for shape in shapes.values()}) == 1
