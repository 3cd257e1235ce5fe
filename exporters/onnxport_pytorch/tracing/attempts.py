"""Trying PyTorch's exporters in turn until one gives a model that passes, with the batch fixed as a last resort."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch

from onnxport._base.conditions import SizeCondition
from onnxport._base.problems import log, raise_together
from onnxport._formats.onnx_file import opset_of
from onnxport._inputs.matching import feed_from
from onnxport._inputs.sizes import sizes_in
from onnxport.graph import BATCH, Arrays, listing
from onnxport.plugin import (
    Conversion,
    Job,
    MismatchError,
    OnnxportError,
    Problem,
    TensorSpec,
    UnsupportedError,
    UsageError,
)
from onnxport_pytorch.libraries import cause_of
from onnxport_pytorch.loading.loaded_model import LoadedModel, seeded
from onnxport_pytorch.loading.random_weights import digest
from onnxport_pytorch.operators.quantisation import refuse_live_observers
from onnxport_pytorch.reference import Eager
from onnxport_pytorch.tracing import dynamo, torchscript
from onnxport_pytorch.tracing.examples import example, other_sizes, ranges, roles, unlike, within
from onnxport_pytorch.tracing.faults import Freezing, FrozenAxis, Origin, invalid_graph
from onnxport_pytorch.tracing.inputs import Signature, signature_of
from onnxport_pytorch.tracing.internals import has_dynamic_recurrences
from onnxport_pytorch.tracing.io_wrapper import FlatIO
from onnxport_pytorch.tracing.streaming import Stream
from onnxport_pytorch.tracing.tidy import Exported, tidy
from onnxport_pytorch.tracing.untrained import rescale_untrained

T = TypeVar("T")
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_VAGUE = ("export_failed", "wrong_opset", "checker_failed")
_FINAL = (
    "no_outputs",
    "limit_exceeded",
    "model_exits",
    "import_failed",
    "framework_failed",
    "input_changed",
    "write_refused",
    "converter_failed",
    "call_not_repeatable",
)
"""Failures that another exporter would meet too."""


@dataclass(frozen=True)
class Route:
    method: str
    export: Callable[..., Exported]
    """It takes the job, the model and the example."""


DYNAMO = Route("dynamo", dynamo.export)
TRACE = Route("TorchScript", torchscript.export_traced)
SCRIPT = Route("TorchScript (scripted)", torchscript.export_scripted)


class Attempts:
    def __init__(self, job: Job, loaded: LoadedModel, given: Signature | None = None) -> None:
        refuse_live_observers(loaded.module)
        self._job, self._loaded, self._is_captured = job, loaded, given is not None
        self._is_rescaled = loaded.trained != "untrained"
        self._batch_note: str | None = None
        self._sizes: Mapping[str, int] = {}
        """Those of the example, where the usual ones would not do."""
        self._files_with_symbols: set[str] = set()
        self._thawed: OnnxportError | None = None
        """Why dynamo needed another try. If that one fails for no clear reason, this is the cause."""
        self._special: list[Mapping[str, int]] = []
        """Sizes for which the code has a branch of their own."""
        try:
            signature = given or signature_of(job, loaded)
        except UsageError as error:
            raise_together([error, *([loaded.doubt.question(job)] if loaded.doubt else [])])
        self._begin(signature, self._routes())
        self._widen_weights()

    def _widen_weights(self) -> None:
        """A model is often saved in 16 bits to save space, and then refuses float32 inputs."""
        loaded, kinds = self._loaded, {spec.dtype for spec in self._signature.specs}
        is_narrow = any(weight.dtype in (torch.float16, torch.bfloat16) for weight in loaded.module.parameters())
        if is_narrow and "float32" in kinds and "float16" not in kinds and not self._takes(self._feed):
            loaded.module = (copy.deepcopy(loaded.module) if loaded.borrowed else loaded.module).float()
            self._job.warn("weights_widened", "the model's 16-bit weights were converted to float32, like its inputs.")
            self._begin(self._signature, self._pending)

    def _routes(self) -> list[Route]:
        loaded = self._loaded
        if loaded.is_scripted or loaded.needs_tracing:
            return [TRACE]
        is_recurrent = any(isinstance(part, torch.nn.RNNBase) for part in loaded.module.modules())
        return [TRACE, DYNAMO] if is_recurrent and not has_dynamic_recurrences() else [DYNAMO, TRACE]

    def _begin(self, signature: Signature, routes: list[Route]) -> None:
        self._signature, self._flat = signature, FlatIO(self._job, self._loaded.module, signature)
        self._states: Mapping[str, str] | None = None
        """None until the model has been searched for state."""
        self._feed = example(self._job, self._loaded, signature, self._sizes)
        self._pending = routes
        self._failures: list[tuple[Route, OnnxportError]] = []
        self._has_run = False
        self._doubtful: dict[str, Sequence[int]] = {}
        """The fallback is verified at the sizes where the first exporter found a guard."""

    def next(self) -> Conversion:
        """The next model worth checking. Raises the most telling failure when there is none."""
        while self._pending or self._fix_batch():
            route = self._pending.pop(0)
            try:
                return self._convert(route)
            except OnnxportError as error:
                self._record(route, error, error.freezing if isinstance(error, FrozenAxis) else Freezing())
        raise self._verdict()

    def _after(
        self, route: Route, origins: Mapping[str, Origin], freezing: Freezing, error: OnnxportError
    ) -> Conversion:
        if error.problems[0].code in _FINAL:
            raise error
        if error.problems[0].code in ("checker_failed", "does_not_load"):
            error = invalid_graph(route.method, error, origins)
        draws = [name for name, origin in origins.items() if origin.op.startswith(_RANDOM)]
        if draws and error.problems[0].code == "mismatch":
            message = (
                f"the model draws random numbers, in {listing(draws)}, so its results cannot be compared. "
                "Pass the noise as an input, or add --verify off."
            )
            raise MismatchError("random_model", message, where=draws[0])
        self._record(route, error, freezing)
        return self.next()

    def _record(self, route: Route, error: OnnxportError, freezing: Freezing) -> None:
        log.info("%s: %s", route.method, error)
        code = error.problems[0].code
        if (
            code == "source_fails"
            and not self._sizes
            and self._resize(other_sizes(self._job, self._signature, self._feed))
        ):
            return
        if code == "dynamic_axis_fails" and self._job.wants_reference and self._thaw(route, freezing):
            self._thawed = self._thawed or error
            return
        if code == "source_fails" and self._flat.signature.batch_may_be_fixed:
            self._pending = []
        elif error.status in ("usage", "unavailable") or code in _FINAL:
            raise error
        self._failures.append((route, self._thawed if self._thawed and route is DYNAMO and code in _VAGUE else error))
        if code == "data_dependent" and route is TRACE and not self._flat.outputs.modules and not self._flat.slots:
            self._pending.insert(0, SCRIPT)
        if code == "dynamic_axis_fails" and not self._job.wants_reference:
            self._pending = []  # the other exporter would freeze the same thing in silence

    def _resize(self, choices: Iterable[Mapping[str, int]]) -> bool:
        """Start again with the first of these example sizes that the model takes."""
        for sizes in choices:
            if self._takes(example(self._job, self._loaded, self._signature, sizes)):
                self._sizes = sizes
                self._begin(self._signature, self._routes())
                return True
        return False

    def _thaw(self, route: Route, freezing: Freezing) -> bool:
        """Give dynamo another try with an axis that the code has fixed. Only verification can show that it worked."""
        if not set(freezing.files) <= self._files_with_symbols:
            self._files_with_symbols.update(freezing.files)
            self._pending.insert(0, route)
            return True
        usual = sizes_in(self._feed, self._signature.specs)
        if self._special or not freezing.is_special_size:
            return False
        self._special.append(usual)
        return self._resize(unlike(self._job, self._signature, usual))

    def _takes(self, feed: Arrays) -> bool:
        flat = FlatIO(self._job, self._loaded.module, self._signature)
        try:
            self._run(lambda: flat(*flat.tensors(feed)))
        except UsageError:
            return False
        return True

    def _fix_batch(self) -> bool:
        """Start again with a fixed batch, if it was dynamic only by our choice and may be what stood in the way."""
        if not self._flat.signature.batch_may_be_fixed:
            return False
        blamed = [(route, error) for route, error in self._failures if _may_be_the_batch(error.problems[0])]
        blamed.sort(key=lambda failure: failure[1].problems[0].code == "export_failed")
        if not blamed:
            return False
        signature, job = self._signature, self._job
        first = [feed_from(sample.arrays, signature.specs, sample.name) for sample in job.data[:1]]
        size = sizes_in(first[0], signature.specs)[BATCH] if first else 1
        self._batch_note = f"the batch size is fixed at {size}, because {_gist(blamed[0][1])}."
        hopeless = [route for route, error in self._failures if error.problems[0].code == "unsupported_operator"]
        self._begin(signature.with_fixed_batch(size), [r for r in self._routes() if r not in hopeless])
        return True

    def _verdict(self) -> OnnxportError:
        """A failure with a known cause, if there is one, and a line on what else was tried."""
        _, best = min(self._failures, key=lambda failure: failure[1].problems[0].code in _VAGUE)
        for route, error in self._failures:
            if _gist(error) != _gist(best) and route is not SCRIPT:
                self._job.warn("other_exporter", f"{route.method} did no better: {_gist(error)}.")
        return best

    def _prepare(self) -> None:
        """Settle the weights, and then the state."""
        job, loaded = self._job, self._loaded
        if not self._is_rescaled:
            self._run(partial(rescale_untrained, loaded, self._flat, self._feed), changes_values=True)
            self._is_rescaled = True
        if doubt := loaded.doubt:
            if doubt.twin is None or not self._is_matched_by(doubt.twin):
                raise doubt.question(job)
            loaded.doubt = None
        if self._states is None and loaded.may_keep_state and job.state != "reset":
            found = self._run(Stream(job, loaded, self._flat, self._feed).with_state)
            self._flat, self._feed, self._states = found or (self._flat, self._feed, {})

    def _is_matched_by(self, twin: torch.nn.Module) -> bool:
        """Whether the random weights have no effect, as when only training uses them."""
        flats = self._flat, FlatIO(self._job, twin.eval(), self._signature)
        ours, theirs = (self._run(partial(flat.forward, *flat.tensors(self._feed))) for flat in flats)
        return all(digest(a) == digest(b) for a, b in zip(ours, theirs, strict=True))

    def _convert(self, route: Route) -> Conversion:
        self._prepare()
        job, loaded, flat = self._job, self._loaded, self._flat
        job.progress(f"Exporting with {route.method}")
        if route is not DYNAMO:
            self._run_once()
        has_run = self._has_run or self._is_captured
        try:
            options = {"keeping_symbols": self._files_with_symbols} if route is DYNAMO else {}
            with seeded(), loaded.evaluating():
                exported = route.export(job, flat, self._feed, **options)
        except UnsupportedError:
            self._run_once()  # the usual cause is an input that does not fit, which eager PyTorch explains best
            raise
        if not flat.outputs.sources:
            self._run_once()
        tidied = tidy(exported, flat, type(loaded.module).__name__.strip("_"))
        if opset_of(tidied.model) != job.opset:
            message = f"this model cannot be converted to opset {job.opset}."
            raise UnsupportedError("wrong_opset", message, advice=f"Try --opset {opset_of(tidied.model)}.")
        for axis, doubtful in exported.doubtful_sizes.items():
            self._doubtful[axis] = sorted({*self._doubtful.get(axis, ()), *doubtful})
        sizes = sizes_in(self._feed, flat.signature.specs)
        return Conversion(
            model=tidied.model,
            weights=tidied.weights,
            files=loaded.files,
            trained=loaded.trained,
            labels=loaded.labels,
            preprocessing=loaded.preprocessing,
            method=route.method,
            warnings=list(self._warnings(route, exported.conditions)),
            reference=Eager(job, loaded, flat, tidied.results, exported.steps, self._feed if has_run else None),
            sizes={**loaded.sizes, **(sizes if job.data or job.images or self._sizes or loaded.ranges else {})},
            ranges=ranges(loaded, flat.signature),
            doubtful_points=self._special,
            doubtful_sizes=self._doubtful,
            conditions=[*exported.conditions, *within(ranges(loaded, flat.signature))],
            states=self._states or {},
            roles=roles(loaded, flat.signature),
            fallback=partial(self._after, route, tidied.origins, exported.freezing),
        )

    def _warnings(self, route: Route, conditions: Sequence[SizeCondition]) -> Iterator[Problem]:
        if self._batch_note:
            yield Problem("batch_fixed", self._batch_note)
        if names := self._flat.outputs.left_out:
            message = f"the file leaves out results that are no tensors: {listing(names)}."
            yield Problem("results_left_out", f"{message} To keep one, make the model return it as a tensor.")
        if self._failures:
            first, error = self._failures[0]
            yield Problem("other_exporter", f"{route.method} was used after {first.method}: {_gist(error)}.")
        if not self._job.wants_reference and (doubts := list(self._unverified_sizes(conditions))):
            message = f"the export assumed sizes like the example's, and may not hold at {listing(doubts)} or beyond."
            yield Problem("sizes_assumed", f"{message} Verification against PyTorch would try those.")

    def _unverified_sizes(self, conditions: Sequence[SizeCondition]) -> Iterator[str]:
        """A size of 1 is left out: PyTorch's own code assumes that nearly no size is 1, and nothing comes of it."""
        example = sizes_in(self._feed, self._flat.signature.specs)
        bounds = [condition for condition in conditions if condition.is_bound(example)]  # the file fails past these
        for axis in example:
            crossings = (size for condition in conditions for size in condition.crossings(axis, example))
            for size in sorted({*self._doubtful.get(axis, ()), *crossings}):
                if size > 1 and all(bound.holds(example | {axis: size}) for bound in bounds):
                    yield f"{axis} {size}"

    def _run_once(self) -> None:
        """An eager run costs time and pages the weights in, so it happens only where something needs it."""
        if not (self._has_run and self._flat.outputs.sources):
            self._run(lambda: self._flat(*self._flat.tensors(self._feed)))

    def _run(self, call: Callable[[], T], *, changes_values: bool = False) -> T:
        try:
            with seeded(), self._loaded.evaluating(changes_values=changes_values):
                result = call()
        except (OnnxportError, MemoryError):
            raise
        except Exception as error:
            log.debug("the model failed in eager mode", exc_info=True)
            if cause := self._loaded.explain(error):
                raise cause from error
            given = listing(str(TensorSpec(name, array.shape, array.dtype.name)) for name, array in self._feed.items())
            advice = "Check the sizes and types in --input and --dim (token ids need :int64), or pass --data."
            raise UsageError(
                "source_fails", f"the model itself fails on {given} ({cause_of(error)}).", advice=advice
            ) from error
        self._has_run = True
        return result


def _may_be_the_batch(problem: Problem) -> bool:
    if problem.code == "dynamic_axis_fails":
        return problem.where == BATCH
    return problem.code in ("export_failed", "source_fails")


def _gist(error: OnnxportError) -> str:
    """The cause, without the advice."""
    if ops := [problem.op for problem in error.problems if problem.code == "unsupported_operator" and problem.op]:
        return f"it has no conversion of {listing(ops)}"
    return error.cause
