"""Finding the best model of lower precision whose results are still like the original's."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxport._base.problems import InvalidError, MismatchError, UnsupportedError, counted
from onnxport._formats.onnx_file import OnnxFile
from onnxport._formats.writer import data_path
from onnxport._inputs.samples import Samples
from onnxport._optimize.evaluation import require_valid
from onnxport._optimize.passes import half, int8
from onnxport._optimize.passes.layers import Layer, bytes_in, find_layers
from onnxport._optimize.passes.network import Network, RewriteFailed
from onnxport._optimize.passes.ranges import Ranges, measure_ranges
from onnxport._optimize.request import Attempt, OptimizeReport, Request
from onnxport._runtime.figures import figures_of
from onnxport._runtime.ort import OrtError, Session
from onnxport._runtime.timing import latencies
from onnxport._verify.similarity import Similarity, similarity_of

_MOST_IN_FLOAT = 0.75
"""The share of the weights that may stay in float32. With more, the result would be int8 only in name."""
_CALIBRATION = slice(1, None, 2)
_RANKING_SAMPLES = 4
_TIE = 1.05
"""Timings this close are equal, and the recipe that is listed first wins."""


@dataclass
class Candidate:
    attempt: Attempt
    file: OnnxFile | None = None
    similarity: Similarity | None = None


@dataclass
class Search:
    network: Network
    """The float32 model, which is known to compute what the original does."""
    file: OnnxFile
    """The same, written."""
    samples: Samples
    wanted: Sequence[Mapping[str, Any]]
    request: Request
    report: OptimizeReport
    scratch: Path
    _numbers: itertools.count[int] = field(default_factory=itertools.count)

    def in_half(self) -> list[Candidate]:
        """The first that passes, from the one that has most in float16.

        Only real samples show which values would overflow, so without them nothing is computed in float16.
        """
        network = self.network
        if not any(array.dtype == "float32" for array in network.weights.values()) and not self._ranges(slice(1)):
            raise _nothing_to_do("fp16", "it has no float32 tensors")
        weights_only = Attempt(recipe="float16 weights, float32 arithmetic"), lambda: half.with_half_weights(network)
        if self.samples.origin == "random":
            return self._best([self._try(*weights_only)])
        self.request.progress("Watching for values that float16 cannot hold")
        unfit = half.unfit_nodes(network, self._ranges(slice(None)))
        delicate = [str(node.name) for node in network.graph if node.op_type in half.DELICATE or node.name in unfit]
        recipes: list[tuple[Attempt, Callable[[], Network]]] = [
            (Attempt(recipe="float16", kept_in_float=unfit), lambda: half.in_half(network, unfit)),
            (
                Attempt(recipe="float16, delicate operators in float32", kept_in_float=delicate),
                lambda: half.in_half(network, delicate),
            ),
            weights_only,
        ]
        tried = []
        for attempt, build in recipes if delicate != unfit else recipes[::2]:
            tried.append(self._try(attempt, build))
            if attempt.passed:
                break
        return self._best(tried)

    def in_int8(self) -> list[Candidate]:
        """Those that pass, the fastest first. Every second feed calibrates, and all are judged."""
        self.report.calibration_samples = sum(self.samples.rows[_CALIBRATION])
        self.request.progress(f"Calibrating on {counted(self.report.calibration_samples, 'sample')}")
        ranges = self._ranges(_CALIBRATION)
        if not (layers := find_layers(self.network, ranges)):
            raise _nothing_to_do("int8", "it has no convolution, matrix product or table with float32 weights of 1 kB")
        tried: list[Candidate] = []
        rankings: dict[str, list[Layer]] = {}
        passed: dict[str, Attempt] = {}
        for recipe in (recipe for recipe in int8.RECIPES if recipe.suits(layers, self.network.opset)):
            # Unsigned weights have one more bit but slower kernels. Once 7 bits pass, they can win only by needing
            # no float32 layer where those did.
            if recipe.kind not in passed:
                tried.append(self._fewest_in_float(recipe, recipe.covered(layers), ranges, rankings))
            elif passed[recipe.kind].kept_in_float:
                tried.append(self._keeping([], recipe, recipe.covered(layers), ranges))
            if tried[-1].attempt.passed:
                passed.setdefault(recipe.kind, tried[-1].attempt)
        return self._best(tried)

    def _ranges(self, chosen: slice) -> Ranges:
        try:
            return measure_ranges(self.network, self.samples.feeds[chosen], self.scratch)
        except OrtError as error:
            raise InvalidError("does_not_run", f"its inner tensors cannot be watched: {error}.") from None

    def _fewest_in_float(
        self, recipe: int8.Recipe, layers: list[Layer], ranges: Ranges, rankings: dict[str, list[Layer]]
    ) -> Candidate:
        """Keep the 1, 2, 4... most sensitive layers in float until that passes, and then bisect."""
        best = self._keeping([], recipe, layers, ranges)
        if best.attempt.passed or best.similarity is None or len(layers) == 1:
            return best
        if recipe.kind not in rankings:
            rankings[recipe.kind] = self._by_sensitivity(recipe, layers, ranges)
        ranked: list[Layer] = []
        allowed = _MOST_IN_FLOAT * bytes_in(layers)
        for layer in rankings[recipe.kind]:
            if bytes_in([*ranked, layer]) <= allowed:
                ranked.append(layer)
        failing, passing = 0, math.inf
        while failing < len(ranked) and passing - failing > max(1, failing // 4):
            count = int(failing + passing) // 2 if best.attempt.passed else min(max(1, 2 * failing), len(ranked))
            found = self._keeping(ranked[:count], recipe, layers, ranges)
            failing, passing = (failing, count) if found.attempt.passed else (count, passing)
            best, worse = sorted((found, best), key=_merit, reverse=True)
            _delete(worse.file)
        return best

    def _keeping(self, kept: list[Layer], recipe: int8.Recipe, layers: list[Layer], ranges: Ranges) -> Candidate:
        attempt = Attempt(recipe=recipe.name, kept_in_float=[name for layer in kept for name in layer.nodes])
        rest = [layer for layer in layers if layer not in kept]
        return self._try(attempt, lambda: int8.quantised(self.network, recipe, rest, ranges))

    def _by_sensitivity(self, recipe: int8.Recipe, layers: list[Layer], ranges: Ranges) -> list[Layer]:
        """The layers, from the one whose rounding alone changes the results most."""
        harm = {}
        for number, layer in enumerate(layers, 1):
            if number % 10 == 1:
                self.request.progress(f"Ranking layers by their sensitivity: {number} of {len(layers)}")
            trial = Network(copy.deepcopy(self.file.model), {})  # its other weights are still read from the file
            int8.simulate(trial, self.network, recipe, layer, ranges)
            file = trial.write(self.file.path.with_name(f"trial{next(self._numbers)}.onnx"))
            harm[layer] = self._harm(file)
            _delete(file)
        return sorted(layers, key=harm.__getitem__, reverse=True)

    def _harm(self, file: OnnxFile) -> float:
        """How far the results are off on the first few calibration samples."""
        count = sum(rows < _RANKING_SAMPLES for rows in itertools.accumulate(self.samples.rows[_CALIBRATION])) + 1
        chosen = slice(1, 2 * count, 2)
        try:
            session = Session(file.path, optimise=False)
            got = map(session.run, self.samples.feeds[chosen])
            found = similarity_of(got, self.wanted[chosen], self.samples.rows[chosen])
        except OrtError:
            return math.inf
        return (
            1 - found.similarity + max(abs(math.log(found.scale)), found.columns.harm) ** 2 / 8
        )  # on the same footing as in `meets`

    def _try(self, attempt: Attempt, build: Callable[[], Network]) -> Candidate:
        kept = f", with {counted(len(attempt.kept_in_float), 'node')} in float32" if attempt.kept_in_float else ""
        self.request.progress(f"Trying {attempt.recipe}{kept}")
        candidate, labels = Candidate(attempt), self.network.metadata.labels
        try:
            candidate.file = file = build().write(self.scratch / f"candidate{next(self._numbers)}.onnx")
            require_valid(file)
            session = Session(file.path)
            found = similarity_of(map(session.run, self.samples.feeds), self.wanted, self.samples.rows, labels)
        except (RewriteFailed, OrtError, InvalidError) as error:
            attempt.error = error.cause if isinstance(error, InvalidError) else str(error)
            return candidate
        candidate.similarity, attempt.size_bytes = found, figures_of(file).size_bytes
        attempt.similarity, attempt.top_class_agreement = found.similarity, found.top_class_agreement
        attempt.passed = found.meets(self.request.min_similarity)
        return candidate

    def _best(self, tried: Sequence[Candidate]) -> list[Candidate]:
        self.report.attempts = [candidate.attempt for candidate in tried]
        passed = [(candidate, candidate.file) for candidate in tried if candidate.attempt.passed and candidate.file]
        if not passed:
            raise self.failure(max(tried, key=_merit))
        if len(passed) == 1:
            return [passed[0][0]]
        self.request.progress(f"Timing {counted(len(passed), 'recipe')}")
        feed, sessions = self.samples.feeds[0], [Session(file.path, threads=1) for _, file in passed]
        times = latencies([functools.partial(session.run, feed) for session in sessions])
        for (candidate, _), time in zip(passed, times, strict=True):
            candidate.attempt.latency_ms = time
        return sorted((pair[0] for pair in passed), key=lambda x: max(x.attempt.latency_ms or 0, _TIE * min(times)))

    def failure(self, best: Candidate) -> MismatchError | UnsupportedError:
        precision, least, found = self.request.precision, self.request.min_similarity, best.similarity
        if found is None:
            message = f"no {precision} recipe gave a model that runs: {best.attempt.error}."
            return UnsupportedError("no_recipe", message, advice="Leave out --precision.")
        self.report.similarity, self.report.top_class_agreement = found.similarity, found.top_class_agreement
        self.report.max_error = found.max_error
        message = (
            f"no {precision} recipe is close enough. At best, with {best.attempt.recipe}, {found.shortfall(least)}."
        )
        other = "use --precision fp16" if precision == "int8" else "leave out --precision"
        advice = f"Lower --min-similarity, cut off a final ranking or threshold with --output, or {other}."
        return MismatchError("not_similar", message, advice=advice, where=found.output)


def _merit(candidate: Candidate) -> tuple[bool, float]:
    """Of those that pass, the one with fewest float layers is best. Of those that fail, the most similar."""
    attempt = candidate.attempt
    if attempt.passed:
        return True, -len(attempt.kept_in_float)
    return False, -math.inf if attempt.similarity is None else attempt.similarity


def _delete(file: OnnxFile | None) -> None:
    """The disk need not hold every attempt at a large model. What Windows will not delete yet goes at the end."""
    if file:
        for path in (file.path, data_path(file.path)):
            with contextlib.suppress(OSError):
                path.unlink()


def _nothing_to_do(precision: str, cause: str) -> UnsupportedError:
    message = f"nothing in the model can become {precision}: {cause}."
    return UnsupportedError("nothing_to_convert", message, advice="It may be converted already. Leave out --precision.")
