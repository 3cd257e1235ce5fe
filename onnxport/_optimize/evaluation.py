"""Verifying that a rewritten file computes what the original does."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from onnxport._base.job import Job, Sample
from onnxport._base.problems import InvalidError, MismatchError, OnnxportError
from onnxport._base.specs import DTYPES, concrete, size_of
from onnxport._formats.metadata import read_metadata, write_metadata
from onnxport._formats.onnx_file import OnnxFile, checker_complaint, declare_shape, graphs, input_specs, output_specs
from onnxport._inputs.samples import Samples, has_plain_inputs
from onnxport._inputs.sizes import chosen_sizes, resized, sizes_in
from onnxport._optimize.original import Original
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify.comparison import Comparison, Run, Verification
from onnxport._verify.reference import Hints, ReferenceFailed
from onnxport._verify.verification import Verifier

_ADVICE = "Pass --tolerance if this error is acceptable."
_MOST_REAL = 4
"""How many of the user's feeds the verifier gets. `_on_samples` sees them all."""


@dataclass
class Evaluation:
    original: Original
    samples: Samples
    wanted: Sequence[Mapping[str, Any]]
    """The original's results on the samples, with ONNX Runtime's usual optimisations."""
    request: Request
    report: OptimizeReport

    def __call__(self, file: OnnxFile) -> None:
        """Raise unless the file is valid and its results are the original's, up to float error."""
        require_valid(file)
        self.report.verification = self._on_samples(file)
        if _suits_verifier(file.model):
            self._verify(file)

    def _on_samples(self, file: OnnxFile) -> Verification:
        """Compare like with like: both files run as users will run them."""
        comparison, reference = Comparison([file], self.request.tolerance, []), functools.cache(self.original.load)
        try:
            session = Session(file.path, frugal=True)
            failed = comparison.first_failure(
                Run(feed, session.run(feed), wanted, rerun=lambda other: self.original.results(reference(), other))
                for feed, wanted in zip(self.samples.feeds, self.wanted, strict=True)
            )
        except OrtError as error:
            raise InvalidError("does_not_run", f"ONNX Runtime cannot run the result: {error}.") from None
        if failed:
            message = f"the result differs from the original: {comparison.cause(failed.failure)}."
            raise MismatchError("mismatch", message, advice=_ADVICE)
        return replace(
            comparison.result, reference="framework", name=self.original.name, tolerance=comparison.tolerance
        )

    def _verify(self, file: OnnxFile) -> None:
        """Try the hard inputs and other sizes too. An axis that the original only claims is dynamic is held still."""
        model = copy.deepcopy(file.model)
        real = self.samples.feeds[:_MOST_REAL] if self.samples.origin != "random" else []
        for info in model.graph.input:
            if real and info.name in real[0] and not info.type.tensor_type.HasField("shape"):
                declare_shape(info, real[0][info.name].shape)
        specs, metadata = input_specs(model), read_metadata(model)
        seen = {axis: size for axis, size in sizes_in(self.samples.feeds[0], specs).items() if size > 1}
        sizes = chosen_sizes(specs, replace(metadata, sizes={**metadata.sizes, **seen}), self.request.dims)
        if not any(sizes_in(feed, specs).items() <= sizes.items() for feed in self.samples.feeds):
            sizes = self._working(sizes, model)
        write_metadata(model, replace(metadata, sizes=sizes))
        data = [Sample(f"sample {index + 1}", feed) for index, feed in enumerate(real)]
        while (axis := self._stuck_axis(replace(file, model=model), Job(data=data))) is not None:
            message = f"the original runs only with {axis.removeprefix('?')} at {sizes[axis]}, when the other axes stay"
            self.report.warn("axis_not_varied", f"{message} as they are, so that axis was not varied.")
            data = [sample for sample in data if sizes_in(sample.arrays, input_specs(model))[axis] == sizes[axis]]
            for info, spec in ((i, s) for i in model.graph.input for s in input_specs(model) if s.name == i.name):
                held = [size_of(dim, sizes) if axis in str(dim).split("+") else dim for dim in spec.shape or ()]
                declare_shape(info, held)

    def _working(self, sizes: dict[str, int], model: onnx.ModelProto) -> dict[str, int]:
        """These sizes if the original takes them, and otherwise those of the first sample."""
        feed, specs = self.samples.feeds[0], input_specs(model)
        if all(array.size for array in feed.values()):
            try:
                self.original.run([resized(feed, {str(spec.name): concrete(spec, sizes) for spec in specs})], [])
            except ReferenceFailed:
                return sizes | sizes_in(feed, specs)
        return sizes

    def _stuck_axis(self, file: OnnxFile, job: Job) -> str | None:
        """Verify. Returns an axis at whose other sizes the original itself fails, if that stopped it."""
        verifier = Verifier(file, Hints(reference=self.original), job, self.request.tolerance)
        self.original.accepted.clear()
        try:
            verifier.verify(None, required=False)
        except OnnxportError as error:
            problem, specs = error.problems[0], input_specs(file.model)
            shapes = [{name: np.broadcast_to(0, s) for name, s in feed.items()} for feed in self.original.accepted]
            taken = {sizes_in(feed, specs).get(str(problem.where)) for feed in shapes}
            if problem.code == "dynamic_axis_fails" and len(taken) == 1:
                return problem.where
            if problem.code == "mismatch":
                raise MismatchError("mismatch", f"{error.cause}.", advice=_ADVICE, where=problem.where) from None
            raise
        if verifier.result.reference != "none":  # made-up inputs may not suit the model, and then the samples stand
            self.report.verification = verifier.result
        for warning in job.warnings:
            if warning.code not in ("not_verified", "framework_failed"):
                self.report.warn(warning.code, warning.message)
        return None


def require_valid(file: OnnxFile) -> None:
    if complaint := checker_complaint(file):
        advice = "Run `onnxport check` on the original."
        raise InvalidError("checker_failed", f"onnx's checker rejects the result: {complaint}", advice=advice)


def _suits_verifier(model: onnx.ModelProto) -> bool:
    """It takes only tensors of numbers, and it turns optimisations off, which changes a quantised model's results."""
    is_quantised = any("QuantizeLinear" in node.op_type for graph in graphs(model.graph) for node in graph.node)
    is_plain = has_plain_inputs(model) and all(spec.dtype in DTYPES for spec in output_specs(model))
    return is_plain and bool(input_specs(model)) and not is_quantised
