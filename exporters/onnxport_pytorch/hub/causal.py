"""Text generation: one decoder, and the texts and pasts on which it is verified."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from onnxport._exporting.bounds import fail_unless
from onnxport._formats.clients import MODEL
from onnxport._inputs.texts import positions
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport._verify.runs import Run
from onnxport.graph import BATCH, Array, Arrays
from onnxport.plugin import Conversion, Problem, TensorSpec
from onnxport_pytorch.hub import long_texts
from onnxport_pytorch.hub.caching import CausalDecoder, cached, own_cache
from onnxport_pytorch.hub.decoding import Decoder, restart_length
from onnxport_pytorch.hub.examples import SEQUENCE, longest_text, rope_of
from onnxport_pytorch.hub.generation import STEPS, Generation
from onnxport_pytorch.hub.task_model import TaskModel, array_of
from onnxport_pytorch.hub.tracing import MOST_STEPS
from onnxport_pytorch.reference import Repeatable


class Causal(Generation):
    def __init__(self, task_model: TaskModel) -> None:
        super().__init__(task_model)
        feed = self._with_positions(dict.fromkeys(("input_ids", "attention_mask"), np.ones((1, 2), np.int64)))
        self.inputs, self.wrapper = list(feed), self._wrapped(CausalDecoder, feed)
        if task_model.job.layout and any(hasattr(part, "mrope_section") for part in self._model.modules()):
            self.inputs = self.inputs[:2]  # Transformers.js would give such a model the positions of a photo's patches

    @property
    def graphs(self) -> dict[str, Callable[[], Conversion]]:
        return {MODEL: self._export}

    def _with_positions(self, feed: Arrays) -> Arrays:
        takes_positions = "position_ids" in inspect.signature(self._model.forward).parameters
        places = positions(feed["attention_mask"])[:, -feed["input_ids"].shape[1] :]
        return feed | ({"position_ids": places} if takes_positions else {})

    def _export(self) -> Conversion:
        lengths = {name: f"past+{SEQUENCE}" if name == "attention_mask" else SEQUENCE for name in self.inputs}
        specs = [TensorSpec(name, (BATCH, length), "int64") for name, length in lengths.items()]
        conversion = self._export_decoder(self.wrapper, specs, SEQUENCE)
        if length := restart_length(self._model.config):
            remedy = f"when a text grows past {length:,} tokens, feed all of it again with an empty past"
            ends_past = ("Less", length, ("Add", SEQUENCE, "past"))
            crosses = ("Mul", ends_past, ("Mul", ("Less", 0, "past"), ("Less", "past", length + 1)))
            fail_unless(conversion.model.graph, ("Sub", 1, crosses), remedy)
            message = f"{remedy}, as `run` does. The model's positions change there, so the file fails on the old past."
            conversion.warnings.append(Problem("cache_restart", message))
        return conversion

    def runs(self, graphs: FolderGraphs) -> Iterator[Run]:
        task_model = self._task_model
        task_model.doubts[SEQUENCE] = sorted({*task_model.doubts.get(SEQUENCE, ()), *task_model.doubtful("past")})
        for index, (label, feed) in enumerate([*task_model.examples.feeds.items(), *task_model.doubtful_feeds()]):
            decoder = Decoder(graphs, self._model.config, len(ids := feed["input_ids"]))
            if feed["attention_mask"][:, -1].all():
                yield from self._follow(decoder, label, feed, ids, 2 if index else STEPS)
            else:
                yield from self._score(decoder, label, feed)
        for length in long_texts.lengths_past_windows(self._model.config):
            if MOST_STEPS < length < longest_text(self._model.config) - STEPS:
                yield from self._far_on(Decoder(graphs, self._model.config, 1), length)

    def _far_on(self, decoder: Decoder, count: int) -> Iterator[Run]:
        """A text, then a made-up past of `count` tokens, and then the text again."""
        task_model, label = self._task_model, f"a made-up past of {count:,} tokens"
        ids = list(task_model.examples.feeds.values())[1]["input_ids"][:, : STEPS // 2]
        decoder.step(ids)
        if count * sum(x.nbytes // x.shape[2] for x in decoder.past.values()) > self._most_bytes():
            message = f"the model was not compared past its window, since {label} would be larger than its weights."
            task_model.job.warn("window_not_verified", message)
            return
        more = long_texts.made_up_past(decoder.past, count)
        decoder.skip(count, {n: np.concatenate([x, more[n]], 2) if n in more else x for n, x in decoder.past.items()})
        feed, got = decoder.step(ids)

        def reference() -> Arrays:
            cache, masks = own_cache(self._model), (np.ones_like(ids), feed["attention_mask"])
            first, last = (self._with_positions({"input_ids": ids, "attention_mask": mask}) for mask in masks)
            with task_model.running(label):
                self._model(**task_model.tensors(first), **cached(self._model, cache))
                long_texts.extend(cache, more, count)
                result = self._model(**task_model.tensors(last), **cached(self._model, cache))
            return {"logits": array_of(result.logits)}

        yield Run(feed, got, reference(), [label], MODEL, Repeatable(self._model, reference))

    def _most_bytes(self) -> int:
        return max(1 << 28, sum(weight.nbytes for weight in self._model.parameters()))

    def _score(self, decoder: Decoder, label: str, feed: Arrays) -> Iterator[Run]:
        """The logits at every token, fed in two parts. Those at padding mean nothing."""

        def all_logits() -> Array:
            with self._task_model.running(label):
                return array_of(self._model(**self._task_model.tensors(self._with_positions(feed))).logits)

        def at_tokens(part: slice, logits: Array | None = None) -> Arrays:
            logits = all_logits() if logits is None else logits
            return {"logits": logits[:, part][feed["attention_mask"][:, part] == 1]}

        want, middle = all_logits(), max(1, feed["input_ids"].shape[1] // 2)
        is_stretched = rope_of(self._model.config).get("rope_type") == "dynamic"  # by the length of each part
        for part in [slice(None)] if is_stretched else [slice(middle), slice(middle, None)]:
            mask = feed["attention_mask"][:, part]
            fed, got = decoder.step(feed["input_ids"][:, part], mask)
            reference = Repeatable(self._model, partial(at_tokens, part))
            logits = got["logits"][:, -mask.shape[1] :]  # a new cache gives those of the whole text
            yield Run(fed, {"logits": logits[mask == 1]}, at_tokens(part, want), [label], MODEL, reference)
