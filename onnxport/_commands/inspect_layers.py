"""`inspect --layers`: each layer's shape, parameters and time."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path

from onnxport._base.options import SourceOptions
from onnxport._base.problems import OnnxportError, Problem, Progress, UsageError, add_new
from onnxport._formats.opening import open_model
from onnxport._inputs.batches import load_batch
from onnxport._runtime.execution import BUILT_IN, numeric_outputs, run_model
from onnxport._runtime.layers import Layer, layers_of

_RUNS = 5


def layers_of_file(path: Path, dims: Mapping[str, int] | None, warnings: list[Problem]) -> list[Layer]:
    """A model that does not run on a made-up input has no times, and the shapes that can be inferred."""
    try:
        file = open_model(path)
        feed, wanted = load_batch(file, {"dims": dims}, None)[0].arrays, numeric_outputs(file, [])
        done = run_model(BUILT_IN, path, feed, repeats=_RUNS, profile=True, optimise=False, outputs=wanted)
    except OnnxportError as error:
        if isinstance(error, UsageError) and dims:
            raise
        message = f"the layers have no times, because the model did not run on a made-up input: {error.cause}."
        warnings.append(
            Problem("not_timed", f"{message} To time them, give real inputs to `onnxport bench --profile`.")
        )
        return layers_of(open_model(path, will_run=False).model)
    return layers_of(file.model, done.profile or [])


def layers_of_source(options: SourceOptions, progress: Progress, warnings: list[Problem]) -> list[Layer]:
    """Those of its conversion, which is not kept."""
    from onnxport._commands.export import export

    given = {field.name: getattr(options, field.name) for field in fields(SourceOptions) if field.name != "report"}
    with tempfile.TemporaryDirectory(prefix="onnxport-") as scratch:
        exported = export(output=Path(scratch, "model.onnx"), verify="off", progress=progress, **given)
        add_new(warnings, exported.raise_for_status().warnings)
        progress("Timing the layers")
        return layers_of_file(Path(scratch, "model.onnx"), options.dims, warnings)
