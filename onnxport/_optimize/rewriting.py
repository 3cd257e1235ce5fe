"""The steps that keep the precision: simplifying, changing the opset and fusing, each as far as verification allows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnxport._base.problems import (
    InvalidError,
    MismatchError,
    OnnxportError,
    UnsupportedError,
    UsageError,
    counted,
    listing,
)
from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import OnnxFile
from onnxport._inputs.samples import made_up_samples
from onnxport._optimize.evaluation import Evaluation
from onnxport._optimize.fusion import count_unfused, fused
from onnxport._optimize.original import axis_not_free
from onnxport._optimize.passes.network import ORT_DOMAIN, Network, RewriteFailed, using_library
from onnxport._optimize.passes.opset import at_opset
from onnxport._optimize.passes.sharing import hoist_weights, tie_weights
from onnxport._optimize.passes.simplify import drop_unused_domains, simplified
from onnxport._optimize.passes.static import PER_CHANNEL_OPSET
from onnxport._optimize.request import INT4_OPSET, OptimizeReport, Request
from onnxport._runtime.ort import OrtError

_STEPS = ("simplified", "folded constants", None)


@dataclass
class Rewriting:
    verify: Evaluation
    request: Request
    report: OptimizeReport
    scratch: Path

    def run(self, network: Network) -> tuple[Network, OnnxFile]:
        """The most simplified form that passes verification. Where onnxslim is wrong, fewer of its steps are used."""
        report, failures = self.report, list[Exception]()
        for opset, step in ((opset, step) for opset in self._opsets(network) for step in _STEPS):
            try:
                result, file, fusions = self._verified(self._rewritten(network, step, opset), f"float{len(failures)}")
            except (RewriteFailed, OnnxportError) as error:
                if isinstance(error, UsageError):
                    raise
                failures.append(error)
                continue
            if step != "simplified":
                done = "only constants were folded" if step else "only dead nodes were removed"
                report.warn("less_simplified", f"{done}, because a full simplification failed: {_cause(failures[0])}.")
            report.steps += [step or "removed dead nodes", *([f"opset {opset}"] * (result.opset != network.opset))]
            report.steps += [f"fused {listing(fusions)}"] if fusions else []
            return result, file
        # Without folding, more operators lack an older form, so the first such list is the one that counts.
        failure = next((error for error in failures if isinstance(error, UnsupportedError)), failures[-1])
        if self.verify.original.batch and isinstance(failure, MismatchError | InvalidError):
            raise axis_not_free(failure.cause)
        if self.request.opset not in (None, network.opset) and isinstance(failure, MismatchError | InvalidError):
            self.verify(network.write(self.scratch / "unchanged.onnx"))  # raises if the opset is not the cause
            message = f"it has no form in opset {self.request.opset} that works: {failure.cause}."
            raise UnsupportedError(
                "needs_opset", message, advice=f"Choose an --opset nearer to its own, {network.opset}."
            )
        raise failure

    def _opsets(self, network: Network) -> Iterator[int | None]:
        """A lower precision may need a newer one than the model has."""
        request = self.request
        needed = {"int8": PER_CHANNEL_OPSET, "int4": 0 if request.fuse else INT4_OPSET}.get(str(request.precision), 0)
        if request.opset is None and 0 < network.opset < needed:
            yield needed
            if needed == INT4_OPSET:
                return
        yield request.opset

    def _rewritten(self, network: Network, step: str | None, opset: int | None) -> Network:
        """Folding comes before a change of opset, since an older operator may need a constant as its attribute."""
        self.request.progress("Simplifying")
        may_grow = self.request.precision in ("int8", "int4")  # only a weight that is stored can be quantised
        result = simplified(network, fuse=step == "simplified", may_grow=may_grow) if step else network.copy()
        result = at_opset(result, opset) if opset else result
        drop_unused_domains(result)
        if self.request.precision:
            result.model.ir_version = max(result.model.ir_version, 4)
            hoist_weights(result)
        tie_weights(result)
        return result

    def _verified(self, network: Network, name: str) -> tuple[Network, OnnxFile, list[str]]:
        """Fused, if that was asked for and keeps the results."""
        if not self.request.fuse:
            return network, self._written(network, name), []
        try:
            self.request.progress("Fusing")
            with using_library():
                result, fusions = fused(network, self._largest_feed(network), self.scratch)
            file = self._written(result, f"{name}-fused") if fusions else None
        except (RewriteFailed, OrtError, MismatchError, InvalidError) as error:
            file = self._written(network, name)
            self.report.warn("not_fused", f"nothing was fused, because the fused model fails: {_cause(error)}.")
            return network, file, []
        file = file or self._written(network, name)
        if left := count_unfused(result):
            message = f"{counted(left, 'attention')} could not be fused. Only the usual form is, in float32, outside"
            self.report.warn("not_fused", f"{message} any If or Loop, and from opset 11 on.")
        elif not (fusions or self.request.precision or any(node.domain == ORT_DOMAIN for node in network.graph)):
            self.report.warn("not_fused", "nothing was fused, because it has no attention or residual normalisation.")
        return result, file, fusions

    def _largest_feed(self, network: Network) -> Arrays:
        """An axis of size 0 or 1 would hide what a rearrangement does."""
        held = self.verify.held
        if not (feeds := [step.feed for step in held.steps]):
            with suppress(OrtError, UsageError):
                feeds = made_up_samples(network.proto(), self.request.dims, self.verify.original.load().run).feeds
        feeds += held.samples.feeds
        return min(feeds, key=lambda feed: sum(size < 2 for x in feed.values() for size in getattr(x, "shape", ())))

    def _written(self, network: Network, name: str) -> OnnxFile:
        if self.request.precision:
            network.name_nodes()
        file = network.write(self.scratch / f"{name}.onnx")
        self.request.progress("Verifying")
        self.verify(file)
        return file


def _cause(error: Exception) -> str:
    return error.cause if isinstance(error, OnnxportError) else str(error)
