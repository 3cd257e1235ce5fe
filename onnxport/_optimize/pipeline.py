"""The steps for one file: change its interface, simplify it, verify it, lower its precision, and measure it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnxport._answers.accuracy import Scoring
from onnxport._answers.classes import labels_to_store
from onnxport._base.problems import (
    InvalidError,
    MismatchError,
    OnnxportError,
    UnsupportedError,
    UsageError,
    counted,
    listing,
)
from onnxport._formats.onnx_file import OnnxFile, input_specs, output_specs
from onnxport._inputs.dataset import Dataset
from onnxport._inputs.feeding import with_preparation
from onnxport._inputs.samples import Samples, made_up_samples
from onnxport._optimize.evaluation import Evaluation
from onnxport._optimize.measuring import Measurement, measure
from onnxport._optimize.original import Original, axis_not_free, fails_on_samples
from onnxport._optimize.passes.int8 import PER_CHANNEL_OPSET
from onnxport._optimize.passes.network import Network, RewriteFailed, names_of
from onnxport._optimize.passes.opset import at_opset
from onnxport._optimize.passes.simplify import drop_unused_domains, foreign_operators, inlined, simplified
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._optimize.reshaping import change_interface
from onnxport._optimize.search import Candidate, Search
from onnxport._runtime.figures import figures_of
from onnxport._runtime.ort import OrtError, Session
from onnxport._runtime.timing import latencies
from onnxport._verify.similarity import similarity_of

MOST_HELD = 512
"""So many samples calibrate and choose the recipe. The result is then judged on all."""
_SEARCHES = 3
_ENOUGH_SAMPLES = 16
_SLOWER = 1.05
_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")


@dataclass
class Pipeline:
    file: OnnxFile
    request: Request
    report: OptimizeReport
    scratch: Path
    """An empty private folder."""
    stores_preparation: bool = True

    def write(self, path: Path) -> None:
        """Write the verified result at `path`, which is in a private folder, or raise."""
        request, report = self.request, self.report
        report.before, report.precision = figures_of(self.file), request.precision
        request.progress("Reading")
        network, original = change_interface(self._read(), self.file, request, report, self.scratch)
        self._store_users_metadata(network, original)
        request.progress("Running the original")
        samples, wanted = self._samples(network, original)
        network, written = self._simplified(network, Evaluation(original, samples, wanted, request, report))
        original.close()
        if request.precision:
            network = self._lowered(Search(network, written, samples, wanted, request, report, self.scratch), original)
        network.metadata = replace(network.metadata, optimized=[*network.metadata.optimized, *report.steps])
        request.progress("Measuring")
        self._measure(network.write(path, external=request.external_data), original, samples, wanted)
        if foreign := foreign_operators(network):
            message = f"the result keeps the original's {listing(sorted(foreign))}, which other runtimes may lack."
            report.warn("non_standard_operator", message)

    def _store_users_metadata(self, network: Network, original: Original) -> None:
        """The original's accuracy goes by its own labels and preparation, if it has them."""
        request, before = self.request, network.metadata
        original.labels = before.labels
        if request.labels:
            network.metadata = replace(network.metadata, labels=labels_to_store(request.labels, network.outputs))
        if self.stores_preparation and not request.embed_preprocessing:
            options, warnings = request.photo_options, self.report.warnings
            network.metadata = with_preparation(network.metadata, network.inputs, options, warnings)
            is_changed = before.preprocessing and options and request.samples.photos and request.samples.truth
            original.own_photos = Dataset(network.inputs, before, request.samples, {}, []) if is_changed else None

    def _read(self) -> Network:
        model, network = self.file.model, Network.read(self.file)
        fed = names_of(network.graph.inputs)
        defaults = [info.name for info in model.graph.input if info.name not in fed]
        for sample in self.request.samples.data:
            if given := [name for name in defaults if name in sample.arrays]:
                message = f"it has a value for {listing(given)}, but the result keeps only that input's stored default."
                advice = (
                    "Remove the array if the default is what you want. Otherwise remove the default from the model."
                )
                raise UsageError("data_does_not_fit", message, advice=advice, file=sample.name)
        if defaults and model.ir_version >= 4:
            message = f"{listing(defaults)} could be fed in place of stored values, and became constant."
            self.report.warn("inputs_frozen", message)
        with contextlib.suppress(RewriteFailed):
            network = inlined(network)
        return network

    def _samples(self, network: Network, original: Original) -> tuple[Samples, list[Mapping[str, Any]]]:
        """The inputs on which every figure is measured, and the original's results on them."""
        request, report, metadata = self.request, self.report, network.metadata
        run = functools.partial(original.results, original.load())
        try:
            if request.samples:
                options = {} if request.embed_preprocessing else request.photo_options
                dataset = Dataset(network.inputs, metadata, request.samples, options, report.warnings)
                if request.precision:  # it suits only the range of values that it was made for, and judged on
                    dataset.require_known_preparation(f"the choice of {request.precision} ranges")
                samples = Samples(dataset.spread(MOST_HELD), dataset)
            else:
                samples = made_up_samples(network.proto(), request.dims, run)
            wanted: list[Mapping[str, Any]] = [run(feed) for feed in samples.feeds]
        except OrtError as error:
            if request.samples:
                raise fails_on_samples(error) from None
            advice = "Pass real inputs with --data, or working sizes with --dim."
            raise InvalidError("does_not_run", f"it fails on made-up inputs ({error}).", advice=advice) from None
        report.warnings += metadata.untrained_warnings(str(self.file.path))
        report.input, report.samples = samples.origin, samples.total
        if (chance := next((node for node in network.graph.all_nodes() if node.op_type in _RANDOM), None)) is not None:
            again = similarity_of([run(samples.feeds[0])], wanted[:1], samples.rows[:1])
            if again.max_error:
                message = f"its results change from run to run, because of {chance.op_type}, so none can be compared."
                advice = "Pass --data on which the noise has no effect, or cut before that node with --output."
                raise UnsupportedError("random_model", message, advice=advice, op=chance.op_type)
        if samples.dataset and samples.dataset.truth:  # a truth that does not fit is reported before the slow part
            Scoring(samples.dataset, metadata.labels).add(samples.batches[0], wanted[0])
        if request.precision == "int8":
            self._require_enough(samples)
        return samples, wanted

    def _require_enough(self, samples: Samples) -> None:
        advice = f"Pass {_ENOUGH_SAMPLES} or more, as varied as those that the model will see."
        if len(samples.feeds) < 2:
            message = "int8 calibrates on some samples and is judged on others, but there is only one batch."
            raise UsageError("too_few_samples", message, advice=advice)
        if (count := sum(samples.rows)) < _ENOUGH_SAMPLES:
            message = f"with only {counted(count, 'sample')}, the similarity on other inputs may be lower."
            self.report.warn("few_samples", f"{message} {advice}")

    def _simplified(self, network: Network, verify: Evaluation) -> tuple[Network, OnnxFile]:
        """The most simplified form that passes verification. Where onnxslim is wrong, fewer of its steps are used."""
        request, report = self.request, self.report
        opsets = [request.opset]
        if request.precision == "int8" and request.opset is None and 0 < network.opset < PER_CHANNEL_OPSET:
            opsets.insert(0, PER_CHANNEL_OPSET)
        failures: list[Exception] = []
        for opset, step in ((opset, step) for opset in opsets for step in ("simplified", "folded constants", None)):
            try:
                result = self._rewritten(network, step, opset)
                file = result.write(self.scratch / f"float{len(failures)}.onnx")
                request.progress("Verifying")
                verify(file)
            except (RewriteFailed, OnnxportError) as error:
                if isinstance(error, UsageError):
                    raise
                failures.append(error)
                continue
            if step != "simplified":
                cause = failures[0].cause if isinstance(failures[0], OnnxportError) else failures[0]
                done = "only constants were folded" if step else "only dead nodes were removed"
                report.warn("less_simplified", f"{done}, because a full simplification failed: {cause}.")
            report.steps += [step or "removed dead nodes", *([f"opset {opset}"] * (result.opset != network.opset))]
            return result, file
        # Without folding, more operators lack an older form, so the first such list is the one that counts.
        failure = next((error for error in failures if isinstance(error, UnsupportedError)), failures[-1])
        if verify.original.batch and isinstance(failure, MismatchError | InvalidError):
            raise axis_not_free(failure.cause)
        raise failure

    def _rewritten(self, network: Network, step: str | None, opset: int | None) -> Network:
        """Folding comes before a change of opset, since an older operator may need a constant as its attribute."""
        self.request.progress("Simplifying")
        may_grow = self.request.precision == "int8"  # only a weight that is stored can be quantised
        result = simplified(network, fuse=step == "simplified", may_grow=may_grow) if step else network.copy()
        result = at_opset(result, opset) if opset else result
        drop_unused_domains(result)
        if self.request.precision:
            result.model.ir_version = max(result.model.ir_version, 4)
            result.name_nodes()
        return result

    def _lowered(self, search: Search, original: Original) -> Network:
        """If the best recipe fails on a sample that the search did not hold, it is searched for again with that one."""
        request, report = self.request, self.report
        report.min_similarity = request.min_similarity
        for left in reversed(range(_SEARCHES)):
            best, found = self._best_recipe(search, original)
            if not found.similarity or found.similarity.meets(request.min_similarity):
                break
            if not (left and found.misses):
                raise search.failure(replace(best, similarity=found.similarity))
            search.samples = replace(search.samples, batches=[*search.samples.batches, *(b for b, _ in found.misses)])
            search.wanted = [*search.wanted, *(results for _, results in found.misses)]
        assert best.file is not None
        report.recipe, report.kept_in_float = best.attempt.recipe, best.attempt.kept_in_float
        kept = f"; {counted(len(report.kept_in_float), 'node')} in float32" if report.kept_in_float else ""
        report.steps.append(f"{request.precision} ({report.recipe}{kept})")
        if search.samples.origin == "random":
            message = "without samples the range of its values is unknown, so it still computes in float32."
            report.warn("no_samples", f"{message} For float16 arithmetic, pass real inputs with --data or --image.")
        return Network.read(best.file)

    def _best_recipe(self, search: Search, original: Original) -> tuple[Candidate, Measurement]:
        """Of those that pass, the first that also keeps the accuracy. If none does, the last."""
        for best in search.in_int8() if self.request.precision == "int8" else search.in_half():
            assert best.file is not None
            found = measure(best.file, original, search.samples, search.wanted, self.request, self.report)
            if not self.report.accuracy or self.report.accuracy.is_kept:
                break
        return best, found

    def _measure(self, file: OnnxFile, original: Original, samples: Samples, wanted: list[Mapping[str, Any]]) -> None:
        """The figures are those of the very file that will be published, or of the recipe that it was read from."""
        report = self.report
        if not self.request.precision:
            measure(file, original, samples, wanted, self.request, report)
        if report.accuracy:
            report.accuracy.require_kept(report.warnings)
        session = Session(file.path, threads=1)
        report.inputs, report.outputs = input_specs(file.model), output_specs(file.model)
        before, after = figures_of(self.file), figures_of(file)
        times = latencies([original.timed_call(samples.feeds[0]), functools.partial(session.run, samples.feeds[0])])
        before.latency_ms, after.latency_ms = times
        report.before, report.after = before, after
        if times[1] > _SLOWER * times[0]:
            message = f"the result is slower on this machine: it takes {times[1] / times[0]:.2f} times as long."
            advice = "float16 gains speed mainly on GPUs." if self.request.precision == "fp16" else ""
            report.warn("slower", f"{message} {advice or 'Time it where it will run, with `onnxport bench`.'}")
        if self.request.precision and after.size_bytes >= before.size_bytes:
            report.warn("not_smaller", "the result is no smaller, since little of the file is float32 weights.")
