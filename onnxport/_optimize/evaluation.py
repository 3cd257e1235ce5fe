"""Verifying that a rewritten file computes what the original does."""

from __future__ import annotations

import copy
import itertools
from collections import Counter
from dataclasses import dataclass, replace

import onnx

from onnxport._base.job import Job, Sample
from onnxport._base.problems import InvalidError, MismatchError, Problem
from onnxport._base.specs import concrete
from onnxport._formats.clients import is_past
from onnxport._formats.metadata import read_metadata, write_metadata
from onnxport._formats.onnx_file import OnnxFile, checker_complaint, declare_shape, graphs, input_specs
from onnxport._inputs.samples import has_plain_inputs
from onnxport._inputs.sizes import chosen_sizes, resized, sizes_in
from onnxport._optimize.original import Original
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._optimize.sampling import Held
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify.comparison import Comparison, Verification
from onnxport._verify.reference import Hints
from onnxport._verify.runs import Run, origin_of
from onnxport._verify.verification import Verifier

_ADVICE = "Pass --tolerance if this error is acceptable."
_MOST_REAL = 4
"""How many of the user's feeds the verifier gets. `_on_samples` sees more."""


@dataclass
class Evaluation:
    original: Original
    held: Held
    request: Request
    report: OptimizeReport

    def __call__(self, file: OnnxFile) -> None:
        """Raise unless the file is valid and its results are the original's, up to float error.

        A model with a cache is verified on real steps. The verifier would make one up, which magnifies rounding.
        Its inputs would also wake a noise that the samples silence.
        """
        require_valid(file)
        warnings, later = list[Problem](), list[Problem]()
        found = self._on_samples(file, warnings)
        is_stepped = any(feed[name].size for _, feed, _ in self.held.steps for name in feed if is_past(name))
        goes_further = not (is_stepped or self.held.has_noise) and _suits_verifier(file.model)
        if goes_further and (wider := self._verify(file, later)).reference != "none":
            verdict = found.verdict if found.verdict == "agrees" else wider.verdict
            found = replace(
                wider,
                verdict=verdict,
                inputs=[*found.inputs, *wider.inputs],
                runs=wider.runs + len(self.held.steps),
                left_out=dict(Counter(found.left_out) + Counter(wider.left_out)),
            )
        self.report.verification = found
        told_below = ("not_verified", "framework_failed", "weak_reference")
        self.report.warnings += [warning for warning in warnings + later if warning.code not in told_below]
        if found.verdict == "unproven":
            message = "the result is not verified: the original's results were constant, saturated, empty or NaN."
            self.report.warn("weak_reference", f"{message} Pass real inputs with --data or --image.")

    def _on_samples(self, file: OnnxFile, warnings: list[Problem]) -> Verification:
        """Compare like with like: both files run as users will run them.

        A lower precision is judged on all samples afterwards, so the steps before it need only those that are held.
        """
        request, samples = self.request, self.held.samples
        comparison, reference = Comparison([file], request.tolerance, warnings), self.original.optimised()
        every = (
            zip(samples.batches, self.held.wanted, strict=True)
            if request.precision
            else self.original.on_every_sample(samples, self.held.wanted, request.progress, "Verifying")
        )
        cases = itertools.chain(
            (([samples.label], batch.feed, want, origin_of(samples)) for batch, want in every),
            (([label], feed, want, "made up") for label, feed, want in self.held.steps),
        )
        try:
            session = Session(file.path, frugal=not _is_quantised(file.model))  # its kernels depend on prepacking
            failed = comparison.first_failure(
                Run(feed, session.run(feed), want, labels, reference=reference, origin=origin)
                for labels, feed, want, origin in cases
            )
        except OrtError as error:
            raise InvalidError("does_not_run", f"ONNX Runtime cannot run the result: {error}.") from None
        if failed:
            message = f"the result differs from the original on {failed.labels[0]}: {comparison.cause(failed.failure)}."
            raise MismatchError("mismatch", message, advice=_ADVICE)
        if self.request.precision and any(comparison.outputs[name].weights for name in comparison.unproven):
            comparison.require_proof(of_each=False)  # a lower precision is judged on these samples alone
        return replace(
            comparison.result, reference="framework", name=self.original.name, tolerance=comparison.tolerance
        )

    def _verify(self, file: OnnxFile, warnings: list[Problem]) -> Verification:
        """Try the hard inputs and other sizes too. If none of them suits the model, the reference is `none`."""
        model = copy.deepcopy(file.model)
        real = self.held.samples.feeds[:_MOST_REAL] if self.held.samples.origin != "random" else []
        for info in model.graph.input:
            if real and info.name in real[0] and not info.type.tensor_type.HasField("shape"):
                declare_shape(info, real[0][info.name].shape)
        specs, metadata = input_specs(model), read_metadata(model)
        seen = {axis: size for axis, size in sizes_in(self.held.samples.feeds[0], specs).items() if size > 1}
        sizes = chosen_sizes(specs, replace(metadata, sizes={**metadata.sizes, **seen}), self.request.dims)
        if not any(sizes_in(feed, specs).items() <= sizes.items() for feed in self.held.samples.feeds):
            sizes = self._working(sizes, model)
        write_metadata(model, replace(metadata, sizes=sizes))
        data = [Sample(f"sample {index + 1}", feed) for index, feed in enumerate(real)]
        hints, job = Hints(reference=self.original), Job(data=data, warnings=warnings)
        verifier = Verifier(replace(file, model=model), hints, job, self.request.tolerance, may_pin=True)
        try:
            verifier.verify(None, required=False)
        except MismatchError as error:
            if (problem := error.problems[0]).code == "mismatch":
                raise MismatchError("mismatch", f"{error.cause}.", advice=_ADVICE, where=problem.where) from None
            raise
        return verifier.result

    def _working(self, sizes: dict[str, int], model: onnx.ModelProto) -> dict[str, int]:
        """These sizes if the original takes them, and otherwise those of the first sample."""
        feed, specs = self.held.samples.feeds[0], input_specs(model)
        shapes = {str(spec.name): concrete(spec, sizes) for spec in specs}
        if all(array.size for array in feed.values()) and not self.original.takes(resized(feed, shapes)):
            return sizes | sizes_in(feed, specs)
        return sizes


def require_valid(file: OnnxFile) -> None:
    if complaint := checker_complaint(file):
        advice = "Run `onnxport check` on the original."
        raise InvalidError("checker_failed", f"onnx's checker rejects the result: {complaint}", advice=advice)


def _suits_verifier(model: onnx.ModelProto) -> bool:
    """It feeds only tensors of numbers, and it turns optimisations off, which changes a quantised model's results."""
    return has_plain_inputs(model) and bool(input_specs(model)) and not _is_quantised(model)


def _is_quantised(model: onnx.ModelProto) -> bool:
    operators = {node.op_type for graph in graphs(model.graph) for node in graph.node}
    return any(word in operator for operator in operators for word in ("uantizeLinear", "MatMulNBits"))
