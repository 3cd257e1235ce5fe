"""The steps for one file: change its interface, simplify it, verify it, lower its precision, and measure it."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, replace
from pathlib import Path

from onnxport._answers.classes import labels_to_store
from onnxport._base.problems import InvalidError, UsageError, listing
from onnxport._base.specs import Arrays
from onnxport._check.findings import FileCheck, Findings
from onnxport._check.storage import check_storage
from onnxport._formats.onnx_file import OnnxFile, input_specs, output_specs
from onnxport._inputs.dataset import Dataset
from onnxport._inputs.feeding import with_preparation
from onnxport._optimize.evaluation import Evaluation
from onnxport._optimize.judging import Judging
from onnxport._optimize.original import Original
from onnxport._optimize.passes.network import ORT_DOMAIN, Network, RewriteFailed, names_of
from onnxport._optimize.passes.simplify import foreign_operators, inlined
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._optimize.reshaping import change_interface
from onnxport._optimize.rewriting import Rewriting
from onnxport._optimize.sampling import held_samples, within_memory
from onnxport._optimize.search import Candidate, Search
from onnxport._runtime.figures import figures_of
from onnxport._runtime.ort import Session
from onnxport._runtime.timing import latencies
from onnxport._verify.similarity import Similarity

_SEARCHES = 3
_SLOWER = 1.05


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
        report.warnings += network.metadata.untrained_warnings(str(self.file.path))
        request.progress("Running the original")
        held = held_samples(network, original, request, report)
        verify = Evaluation(original, held, request, report)
        network, written = Rewriting(verify, request, report, self.scratch).run(network)
        original.close()
        held.steps.clear()
        judging = Judging(original, held.samples, held.wanted, request)
        if request.precision:
            runs = list(zip(held.samples.batches, held.wanted, strict=True))
            network = self._lowered(Search(network, written, runs, held.timed, request, report, self.scratch), judging)
        network.metadata = replace(network.metadata, optimized=[*network.metadata.optimized, *report.steps])
        request.progress("Measuring")
        file = network.write(path, external=request.external_data)
        if not request.precision:  # a lower precision was measured on the recipe that this file was read from
            judging.measure(file, report)
        if report.accuracy:
            report.accuracy.require_kept(report.warnings)
        self._time(file, original, held.timed)
        if foreign := {name for name in foreign_operators(network) if not (request.fuse and ORT_DOMAIN in name)}:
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
        check_storage(self.file, findings := Findings())
        if damage := findings.added_to(FileCheck(file=str(self.file.path))).problems:
            raise InvalidError.of(damage)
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

    def _lowered(self, search: Search, judging: Judging) -> Network:
        request, report = self.request, self.report
        best, found = self._best_recipe(search, judging)
        assert best.file is not None
        request.criteria.describe_limits(found, report)
        attempt = best.attempt
        report.recipe = attempt.recipe
        report.kept_in_float, report.kept_at_8_bits = attempt.kept_in_float, attempt.kept_at_8_bits
        report.steps.append(f"{request.precision} ({'; '.join(filter(None, (attempt.recipe, attempt.kept)))})")
        if not request.samples:
            message = "without samples the range of its values is unknown, so it still computes in float32."
            report.warn("no_samples", f"{message} For float16 arithmetic, pass real inputs with --data or --image.")
        return Network.read(best.file)

    def _best_recipe(self, search: Search, judging: Judging) -> tuple[Candidate, Similarity]:
        """Of those that pass, the first that also does on all samples, and keeps the accuracy.

        If the best fails on samples that the search did not hold, the search is repeated with those. If none keeps the
        accuracy, the last is returned with that accuracy in the report.
        """
        report, original = self.report, judging.original
        for left in reversed(range(_SEARCHES)):
            for best in search.passing():
                assert best.file is not None
                assert best.similarity is not None
                self.request.progress(f"Measuring {best.attempt.recipe}")
                found = judging.measure(best.file, report) or best.similarity
                is_short = bool(self.request.criteria.shortfalls(found))
                if is_short and left and (misses := judging.misses(best.file)):
                    search.runs += within_memory(misses, functools.partial(original.results, original.load()))
                    break
                if not is_short and (not report.accuracy or report.accuracy.is_kept):
                    return best, found
            else:
                break
        if is_short:
            raise search.failure(replace(best, similarity=found))
        return best, found

    def _time(self, file: OnnxFile, original: Original, feed: Arrays) -> None:
        report, session = self.report, Session(file.path, threads=1)
        report.inputs, report.outputs = input_specs(file.model), output_specs(file.model)
        before, after = figures_of(self.file), figures_of(file)
        times = latencies([original.timed_call(feed), functools.partial(session.run, feed)])
        before.latency_ms, after.latency_ms = times
        report.before, report.after = before, after
        if times[1] > _SLOWER * times[0]:
            message = f"the result is slower on this machine: it takes {times[1] / times[0]:.2f} times as long."
            advice = "float16 gains speed mainly on GPUs." if self.request.precision == "fp16" else ""
            report.warn("slower", f"{message} {advice or 'Time it where it will run, with `onnxport bench`.'}")
        if self.request.precision and after.size_bytes >= before.size_bytes:
            report.warn("not_smaller", "the result is no smaller, since little of the file is float32 weights.")
