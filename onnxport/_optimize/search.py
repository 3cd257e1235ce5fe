"""Finding the best model of lower precision that still gives the original's answers."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnxport._base.problems import InvalidError, MismatchError, UnsupportedError, UsageError, counted, listing
from onnxport._base.shell import shell_words
from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import OnnxFile
from onnxport._inputs.dataset import Batch
from onnxport._optimize.evaluation import require_valid
from onnxport._optimize.judging import Results, judging_session, similarity_on
from onnxport._optimize.passes import half
from onnxport._optimize.passes.branches import rounds_evenly, unreached
from onnxport._optimize.passes.importance import measure_importance
from onnxport._optimize.passes.layers import Layer, bytes_in, find_layers, share_of_convolutions
from onnxport._optimize.passes.network import Network, RewriteFailed, delete
from onnxport._optimize.passes.ranges import Ranges, measure_ranges
from onnxport._optimize.passes.recipes import RECIPES, Quantiser, Recipe
from onnxport._optimize.request import Attempt, OptimizeReport, Request
from onnxport._optimize.sensitivity import by_sensitivity
from onnxport._runtime.figures import figures_of
from onnxport._runtime.ort import OrtError, Session, onnxruntime
from onnxport._runtime.timing import latencies
from onnxport._verify.criteria import causes, remedies
from onnxport._verify.purpose import Purpose
from onnxport._verify.similarity import Similarity

_MOST_KEPT = 0.75
"""The share of the weights that may stay at a higher precision. With more, the result would be lowered only in name."""
_MOST_IN_OUTPUT_LAYER = 1 / 3
_CALIBRATION = slice(1, None, 2)
_INT4_RUNTIME = (1, 23)
_AS_FAST = 1.1
_AS_SMALL = 1.02


@dataclass
class Candidate:
    attempt: Attempt
    file: OnnxFile | None = None
    similarity: Similarity | None = None
    excess: float = math.inf
    """How many times as far off it is as it may be, or 0 if it passed."""


@dataclass
class Search:
    network: Network
    """The float32 model, which is known to compute what the original does."""
    file: OnnxFile
    """The same, written."""
    runs: list[tuple[Batch, Results]]
    """The samples with the original's results. Every second one calibrates, and all are judged."""
    timed: Arrays
    request: Request
    report: OptimizeReport
    scratch: Path
    _numbers: itertools.count[int] = field(default_factory=itertools.count)
    _rankings: dict[str, list[list[Layer]]] = field(default_factory=dict)

    def passing(self) -> list[Candidate]:
        """The best first. Raises if there is none.

        A search that stops as soon as these samples pass would fall short on others, so it aims for a margin.
        """
        tried = self._in_half() if self.request.precision == "fp16" else self._in_integers()
        self.report.attempts = [candidate.attempt for candidate in tried]
        if not (passed := [candidate for candidate in tried if candidate.attempt.passed]):
            criteria = self.request.criteria  # without the margin
            passed = [x for x in tried if x.similarity and not criteria.shortfalls(x.similarity)]
            for candidate in passed:
                candidate.attempt.passed = True
        if not passed:
            raise self.failure(min(tried, key=lambda candidate: candidate.excess))
        if len(passed) > 1 and self.request.precision != "fp16":
            self.request.progress(f"Timing {counted(len(passed), 'recipe')}")
            sessions = [Session(candidate.file.path, threads=1) for candidate in passed if candidate.file]
            times = latencies([functools.partial(session.run, self.timed) for session in sessions])
            for candidate, time in zip(passed, times, strict=True):
                candidate.attempt.latency_ms = time
        order = preferred([candidate.attempt for candidate in passed], self.request.prefer)
        return [passed[place] for place in order]

    @functools.cached_property
    def _purpose(self) -> Purpose:
        return Purpose.of(self.file.model, self.network.metadata.labels)

    def _in_half(self) -> list[Candidate]:
        """From the recipe that has most in float16, which is the fastest on a GPU. A CPU's timing would say nothing.

        Only real samples show which values would overflow, so without them nothing is computed in float16.
        """
        network = self.network
        if not any(array.dtype == "float32" for array in network.weights.values()) and not self._ranges(slice(1)):
            raise _nothing_to_do("fp16", "it has no float32 tensors")
        weights_only = Attempt(recipe="float16 weights, float32 arithmetic"), lambda: half.with_half_weights(network)
        if not self.request.samples:
            return [self._try(*weights_only)]
        self.request.progress("Watching for values that float16 cannot hold")
        unfit = half.unfit_nodes(network, self._ranges(slice(None)))
        kept = set(unfit)
        delicate = [str(node.name) for node in network.graph if node.op_type in half.DELICATE or node.name in kept]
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
            if attempt.passed and self.request.prefer in (None, "speed"):
                break
        return tried

    def _in_integers(self) -> list[Candidate]:
        quantiser, tried, passed = self._calibrated(), list[Candidate](), dict[str, Attempt]()
        if not (recipes := [recipe for recipe in RECIPES if self._suits(recipe, quantiser)]):
            cause = "less than half of its weights are in matrices whose width is a multiple of 16"
            raise _nothing_to_do("int4", cause, f"Use --precision int8{', or leave out --fuse' * self.request.fuse}.")
        # Blocks are the fastest way to make a token at a time, and searching through the others takes minutes.
        tries_blocks_first = self._purpose.has_cache and self.request.prefer in (None, "speed")
        for recipe in sorted(recipes, key=lambda recipe: tries_blocks_first and recipe.kind != "blocks"):
            if tries_blocks_first and "blocks" in passed:
                break
            # Unsigned weights have one more bit but slower kernels. Once 7 bits pass, they can win only by their
            # accuracy, or by needing no float32 layer where those did.
            if recipe.kind not in passed:
                tried.append(self._fewest_kept(quantiser, recipe))
            elif passed[recipe.kind].kept_in_float or self.request.prefer == "accuracy":
                tried.append(self._keeping([], quantiser, recipe))
            if tried[-1].attempt.passed:
                passed.setdefault(recipe.kind, tried[-1].attempt)
        return tried

    def _calibrated(self) -> Quantiser:
        """With the ranges that a static recipe needs, or the importance that 4 bits need."""
        precision, batches = str(self.request.precision), [batch for batch, _ in self.runs[_CALIBRATION]]
        if not (layers := find_layers(self.network)):
            cause = "it has no convolution, matrix product or table with float32 weights of 1 kB"
            raise _nothing_to_do(precision, cause)
        try:
            quantiser = self._without_unreached(layers)
            if precision == "int4" or any(layer.op_type == "Conv" for layer in quantiser.layers):
                self.report.calibration_samples = sum(batch.rows for batch in batches)
                self.request.progress(f"Calibrating on {counted(self.report.calibration_samples, 'sample')}")
                if precision == "int8":
                    quantiser.ranges = self._ranges(_CALIBRATION)
                else:
                    quantiser.importance = measure_importance(self.file, layers, [batch.feed for batch in batches])
        except OrtError as error:
            raise _cannot_watch(error) from None
        return quantiser

    def _without_unreached(self, layers: list[Layer]) -> Quantiser:
        """A layer that no sample reaches is lowered only as far as is safe for any input."""
        unseen, weights = (
            unreached(self.file, layers, [batch.feed for batch, _ in self.runs], self.scratch),
            self.network.weights,
        )
        advice = "Add samples that take the other branches."
        if len(unseen) == len(layers):
            raise UsageError("unproven", "all its weights are in branches that no sample takes.", advice=advice)
        safe = [layer for layer in unseen if rounds_evenly(layer, weights[layer.weight])]
        if unseen:
            fates = {"stored in int8, which changes no input's weights by over 3%": safe}
            fates["left in float32"] = [layer for layer in unseen if layer not in safe]
            said = "; ".join(f"{listing(x.weight for x in some)}: {fate}" for fate, some in fates.items() if some)
            self.report.warn("branch_not_taken", f"no sample reaches some weights ({said}). {advice}")
        return Quantiser(self.network, [layer for layer in layers if layer not in unseen], {}, {}, safe)

    def _suits(self, recipe: Recipe, quantiser: Quantiser) -> bool:
        """Static recipes pay where convolutions do the work. Under int4, standard operators are the second choice."""
        layers, request = quantiser.layers, self.request
        if request.precision != f"int{recipe.bits}" or self.network.opset < recipe.opset:
            return False
        if bytes_in(filter(recipe.covers, layers)) < bytes_in(layers) / 2:
            return False
        if recipe.kind == "static":
            return bool(quantiser.ranges) and share_of_convolutions(self.network, layers, quantiser.ranges) > 1 / 4
        if recipe.kind == "blocks":
            return request.fuse
        return recipe.bits == 8 or not any(x.kind == "blocks" and self._suits(x, quantiser) for x in RECIPES)

    def _ranges(self, chosen: slice) -> Ranges:
        try:
            return measure_ranges(self.network, [batch.feed for batch, _ in self.runs[chosen]], self.scratch)
        except OrtError as error:
            raise _cannot_watch(error) from None

    def _fewest_kept(self, quantiser: Quantiser, recipe: Recipe) -> Candidate:
        """Keep the 1, 2, 4... most sensitive groups of layers at a higher precision until that passes, then bisect."""
        layers = [layer for layer in quantiser.layers if recipe.covers(layer)]
        always = _output_layer(quantiser) if recipe.bits == 4 else []
        best = self._keeping(always, quantiser, recipe)
        if best.attempt.passed or best.similarity is None or len(layers) == 1:
            return best
        if recipe.kind not in self._rankings:
            runs, progress = self.runs[_CALIBRATION], self.request.progress
            self._rankings[recipe.kind] = by_sensitivity(quantiser, recipe, self.file, runs, self._purpose, progress)
        ranked = [always]
        for group in self._rankings[recipe.kind]:
            wider = list(dict.fromkeys([*ranked[-1], *group]))
            ranked += [wider] if bytes_in(ranked[-1]) < bytes_in(wider) <= _MOST_KEPT * bytes_in(layers) else []
        failing, passing = 0, math.inf
        while failing < len(ranked) - 1 and passing - failing > max(1, failing // 4):
            count = int(failing + passing) // 2 if best.attempt.passed else min(max(1, 2 * failing), len(ranked) - 1)
            found = self._keeping(ranked[count], quantiser, recipe)
            failing, passing = (failing, count) if found.attempt.passed else (count, passing)
            best, worse = sorted((found, best), key=lambda candidate: candidate.excess)
            delete(worse.file)
        return best

    def _keeping(self, kept: list[Layer], quantiser: Quantiser, recipe: Recipe) -> Candidate:
        attempt, names = Attempt(recipe=recipe.name), [name for layer in kept for name in layer.nodes]
        attempt.kept_in_float, attempt.kept_at_8_bits = ([], names) if recipe.bits == 4 else (names, [])
        return self._try(attempt, lambda: quantiser.quantised(recipe, set(kept)))

    def _try(self, attempt: Attempt, build: Callable[[], Network]) -> Candidate:
        self.request.progress(f"Trying {attempt.recipe}{f', with {attempt.kept}' * bool(attempt.kept)}")
        candidate, criteria = Candidate(attempt), self.request.criteria
        try:
            candidate.file = file = build().write(self.scratch / f"candidate{next(self._numbers)}.onnx")
            require_valid(file)
            found = similarity_on(judging_session(file, self.request.precision), self.runs, self._purpose)
        except (RewriteFailed, OrtError, InvalidError) as error:
            attempt.error = error.cause if isinstance(error, InvalidError) else str(error)
            return candidate
        criteria.require_use(found)
        shortfalls, kept = criteria.shortfalls(found, with_margin=True), criteria.agreement(found)
        candidate.similarity, candidate.excess = found, min(1e30, max((x.excess for x in shortfalls), default=0))
        attempt.passed, attempt.size_bytes = not shortfalls, figures_of(file).size_bytes
        attempt.similarity, attempt.top_class_agreement = found.similarity, found.top_class_agreement
        attempt.agreement = kept.share if kept else None
        attempt.perplexity_ratio = found.perplexity.ratio if found.perplexity else None
        return candidate

    def failure(self, best: Candidate) -> MismatchError | UnsupportedError:
        precision, criteria, found = self.request.precision, self.request.criteria, best.similarity
        if found is None:
            message = f"no {precision} recipe gave a model that runs: {best.attempt.error}."
            upgrade = shell_words([sys.executable, "-m", "pip", "install", "--upgrade", "onnxruntime"])
            is_old = precision == "int4" and tuple(map(int, onnxruntime().__version__.split(".")[:2])) < _INT4_RUNTIME
            advice = f"This ONNX Runtime is too old for int4. Run: {upgrade}" if is_old else "Leave out --precision."
            return UnsupportedError("no_recipe", message, advice=advice)
        criteria.describe(found, self.report)
        criteria.describe_limits(found, self.report)
        shortfalls = criteria.shortfalls(found)
        message = f"no {precision} recipe is close enough. At best, with {best.attempt.recipe}, {causes(shortfalls)}."
        other = {"int4": "Use --precision int8", "int8": "Use --precision fp16"}.get(
            str(precision), "Leave out --precision"
        )
        advice = f"{other}. Or, if that loss is acceptable, {remedies(shortfalls)}."
        return MismatchError("not_similar", message, advice=advice, where=shortfalls[0].output)


def preferred(attempts: Sequence[Attempt], prefer: str | None) -> list[int]:
    """Their places, the best first. By default it is the smallest among those within 10% of the fastest."""
    times, sizes = [x.latency_ms or 0 for x in attempts], [x.size_bytes or 0 for x in attempts]

    def rank(place: int) -> tuple[float, ...]:
        attempt, time = attempts[place], times[place]
        if prefer == "accuracy":
            return -(attempt.agreement or 1), -(attempt.similarity or 0), time
        if prefer == "size":
            return max(sizes[place], _AS_SMALL * min(sizes)), time
        return (time,) if prefer == "speed" or not time else (max(time, _AS_FAST * min(times)), sizes[place])

    return sorted(range(len(attempts)), key=rank)


def _output_layer(quantiser: Quantiser) -> list[Layer]:
    """Nothing after it evens out its errors, so it starts at 8 bits, unless it is a large part of the model."""
    place = {node.name: place for place, node in enumerate(quantiser.network.graph.all_nodes())}
    last = max(quantiser.layers, key=lambda layer: place[layer.nodes[-1]])
    return [last] if last.size <= _MOST_IN_OUTPUT_LAYER * bytes_in(quantiser.layers) else []


def _cannot_watch(error: OrtError) -> InvalidError:
    return InvalidError("does_not_run", f"its inner tensors cannot be watched: {error}.")


def _nothing_to_do(precision: str, cause: str, advice: str = "") -> UnsupportedError:
    message = f"nothing in the model can become {precision}: {cause}."
    advice = advice or "It may be converted already. Leave out --precision."
    return UnsupportedError("nothing_to_convert", message, advice=advice)
