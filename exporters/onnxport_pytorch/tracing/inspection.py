"""Describing a PyTorch source: its layers, and with known inputs also its outputs and what would not convert."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from onnxport._formats.onnx_file import input_specs, output_specs
from onnxport.plugin import Inspection, Job, MismatchError, UnavailableError, UnsupportedError, UsageError
from onnxport_pytorch.loading.building import UNTRAINED
from onnxport_pytorch.loading.sources import load
from onnxport_pytorch.tracing.attempts import Attempts
from onnxport_pytorch.tracing.inputs import signature_of


def describe(job: Job, *, own_process: bool = False) -> Inspection:
    try:
        loaded = load(job, own_process=own_process)
    except (UnavailableError, UsageError) as error:
        code = error.problems[0].code
        if code == "partial_model":
            job.warn(code, f"{error.cause}.")
            loaded = load(replace(job, args={**job.args, "partial": True}))
        elif code in ("weights_unavailable", "input_transform_unknown"):
            loaded = load(replace(job, weights=UNTRAINED))
        else:
            raise
    loaded.trained = "unknown"  # nothing will be compared, so untrained weights may stay as they are
    loaded.doubt, loaded.may_keep_state = None, False
    layers = [part for part in loaded.module.modules() if not list(part.children())]
    found = Inspection(
        format=loaded.format,
        parameters=sum(parameter.numel() for parameter in loaded.module.parameters()),
        operators=Counter(getattr(layer, "original_name", type(layer).__name__) for layer in layers),
    )
    try:
        found.inputs = signature_of(job, loaded).specs
        conversion = Attempts(job, loaded).next()
        job.warnings.extend(conversion.warnings)
        found.inputs, found.outputs = input_specs(conversion.model), output_specs(conversion.model)
    except (UnsupportedError, MismatchError) as error:
        found.unsupported = error.problems
    except UsageError as error:
        if error.problems[0].code != "missing_input":
            raise
        job.warn("missing_input", f"its operators were not tried: {error}")
    return found
