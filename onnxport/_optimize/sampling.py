"""The inputs on which every figure of `optimize` is measured, and the original's results on them."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxport._answers.accuracy import Scoring
from onnxport._base.job import Sample
from onnxport._base.problems import InvalidError, UnsupportedError, UsageError, counted
from onnxport._base.specs import Array, Arrays, TensorSpec, concrete
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._inputs.data import UserSamples
from onnxport._inputs.dataset import Batch, Dataset
from onnxport._inputs.samples import Samples, made_up_samples
from onnxport._inputs.sizes import chosen_sizes
from onnxport._inputs.texts import (
    IDS,
    first_step,
    hard_first_steps,
    has_cache,
    next_step,
    text_samples,
    timed_feed,
    with_implied_inputs,
)
from onnxport._optimize.judging import Results
from onnxport._optimize.original import Original, fails_on_samples
from onnxport._optimize.passes.network import Network, constant
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._runtime.ort import OrtError
from onnxport._verify.measure import flattened, is_equal

MOST_HELD = 512
"""So many samples calibrate and choose the recipe. The result is then judged on all."""
_MOST_BYTES = 1 << 28
"""Of the original's results on those. A language model gives 200 kB or more for each token."""
_LEAST_BATCHES = 4
_LEAST_VOCABULARY, _MADE_UP_TOKENS = 16, 16
_ENOUGH_SAMPLES = 16
_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")


def with_texts(request: Request, file: OnnxFile, folder: Path) -> Request:
    """The request with the lines of `--text-file` as data, and with the inputs that token ids imply."""
    specs, given = input_specs(file.model), request.samples
    texts = [] if request.text_file is None else text_samples(request.text_file, folder, specs)
    if texts and given.photos and (others := [spec for spec in specs if str(spec.name).startswith("pixel")]):
        photos = Dataset(others, read_metadata(file.model), UserSamples((), given.photos), request.photo_options, [])
        photos.require_known_preparation("the comparison")
        texts, given = _paired(texts, photos.spread(MOST_HELD)), replace(given, photos=[])
        request = replace(request, photo_options={})
    data = with_implied_inputs([*given.data, *texts], specs)
    return replace(request, samples=replace(given, data=data), text_file=None)


def _paired(texts: Sequence[Sample], photos: Sequence[Batch]) -> list[Sample]:
    """For a model that takes both. The fewer kind is used again."""
    pairs = ((texts[n % len(texts)], photos[n % len(photos)]) for n in range(max(len(texts), len(photos))))
    return [replace(text, arrays=text.arrays | photo.feed) for text, photo in pairs]


class Step(NamedTuple):
    label: str
    feed: Arrays
    wanted: Arrays


@dataclass
class Held:
    samples: Samples
    wanted: list[Results]
    """The original's results on them, with ONNX Runtime's usual optimisations."""
    steps: list[Step]
    """For a text model: padded batches and long texts with an empty past, and the steps after them."""
    timed: Arrays
    has_noise: bool
    """Whether the model has a random node, which these samples happen to silence."""


def held_samples(network: Network, original: Original, request: Request, report: OptimizeReport) -> Held:
    metadata, run = network.metadata, functools.partial(original.results, original.load())
    try:
        if request.samples:
            options = {} if request.embed_preprocessing else request.photo_options
            dataset = Dataset(network.inputs, metadata, request.samples, options, report.warnings)
            if request.precision:  # it suits only the range of values that it was made for, and judged on
                dataset.require_known_preparation(f"the choice of {request.precision} ranges")
            first, *rest = dataset.spread(MOST_HELD)
            random.Random(0).shuffle(rest)
            runs = sorted(within_memory([first, *rest], run), key=lambda pair: pair[0].indices.start)
            samples, wanted = Samples([batch for batch, _ in runs], dataset), [results for _, results in runs]
        else:
            samples = _made_up(network, request, run)
            wanted = [run(feed) for feed in samples.feeds]
        chance = _random_node(network)
        if chance and not all(is_equal(run(feed), want) for feed, want in zip(samples.feeds, wanted, strict=True)):
            message = f"its results change from run to run, because of {chance}, so none can be compared."
            advice = "Pass --data on which the noise has no effect, or cut before that node with --output."
            raise UnsupportedError("random_model", message, advice=advice, op=chance)
    except OrtError as error:
        raise fails_on_samples(error) if request.samples else _fails_on_made_up(error) from None
    report.input, report.samples = samples.origin, samples.total
    if samples.dataset and samples.dataset.truth:  # a truth that does not fit is reported before the slow part
        Scoring(samples.dataset, metadata.labels).add(samples.batches[0], wanted[0])
    if request.precision in ("int8", "int4"):
        _require_enough(samples, request.precision, report)
    timed = timed_feed(samples.feeds[0], run)
    needs_steps = not chance and (request.fuse or has_cache(network.inputs))
    return Held(
        samples, wanted, list(_steps(network, samples.feeds[0], run)) if needs_steps else [], timed, bool(chance)
    )


def _made_up(network: Network, request: Request, run: Callable[[Arrays], Results]) -> Samples:
    """A made-up cache is like none that the model gives, and magnifies rounding. So texts start with an empty one."""
    specs = network.inputs
    if has_cache(specs) and not request.dims:
        rng = np.random.default_rng(0)
        with suppress(OrtError):
            ids = rng.integers(0, _LEAST_VOCABULARY, (_LEAST_BATCHES, 1, _MADE_UP_TOKENS))
            sizes = chosen_sizes(specs, network.metadata, {})
            context = {str(x.name): np.zeros((1, *concrete(x, sizes)[1:]), x.dtype) for x in specs if _is_context(x)}
            feeds = [first_step({IDS: each} | {k: _like(x, rng) for k, x in context.items()}, specs) for each in ids]
            run(feeds[0])
            return Samples([Batch(feed, 1) for feed in feeds])
    return made_up_samples(network.proto(), request.dims, run)


def _is_context(spec: TensorSpec) -> bool:
    return str(spec.name).startswith("encoder_")


def _like(zeros: Array, rng: np.random.Generator) -> Array:
    """An encoder's states, or its full mask."""
    is_float = zeros.dtype.kind == "f"
    return (rng.standard_normal(zeros.shape) if is_float else zeros + 1).astype(zeros.dtype)


def _steps(network: Network, like: Arrays, run: Callable[[Arrays], Results]) -> Iterator[Step]:
    for label, feed in hard_first_steps(like, network.inputs):
        with suppress(OrtError):  # the original need not take them all
            yield Step(label, feed, results := dict(run(feed)))
            for count in (1, 2):
                if not (step := next_step(feed, results, count)):
                    break
                yield Step(f"a step after {label}", feed := step, results := dict(run(step)))


def within_memory(batches: Iterable[Batch], run: Callable[[Arrays], Results]) -> Iterator[tuple[Batch, Results]]:
    """The first batches with their results, until those fill the memory that they may take."""
    size = 0
    for count, batch in enumerate(batches, 1):
        yield batch, (results := run(batch.feed))
        size += sum(array.nbytes for array in flattened(results).values())
        if size > _MOST_BYTES and count >= _LEAST_BATCHES:
            return


def _fails_on_made_up(error: OrtError) -> InvalidError:
    advice = (
        "Run `onnxport check` on it. If it is sound, give it inputs that it takes with --data, or sizes with --dim."
    )
    return InvalidError("does_not_run", f"it fails on made-up inputs ({error}).", advice=advice)


def _random_node(network: Network) -> str | None:
    """Its operator."""
    for node in network.graph.all_nodes():
        mode = node.inputs[2] if node.op_type == "Dropout" and len(node.inputs) > 2 else None
        if node.op_type in _RANDOM or (mode and ((is_training := constant(mode)) is None or is_training)):
            return node.op_type
    return None


def _require_enough(samples: Samples, precision: str, report: OptimizeReport) -> None:
    advice = f"Pass {_ENOUGH_SAMPLES} or more, as varied as those that the model will see."
    if len(samples.feeds) < 2:
        message = f"{precision} calibrates on some samples and is judged on others, but there is only one batch."
        raise UsageError("too_few_samples", message, advice=advice)
    if samples.total < _ENOUGH_SAMPLES:
        message = f"with only {counted(samples.total, 'sample')}, the results on other inputs may be worse."
        report.warn("few_samples", f"{message} {advice}")
