"""Tasks that generate tokens through a cache: exporting their graphs, and following `generate()` step by step."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
from transformers import GenerationConfig, GenerationMixin

from onnxport._base.problems import add_new
from onnxport._exporting.bounds import fail_unless
from onnxport._formats.clients import BRANCH, DECODER, ENCODER, MODEL, PAST, PRESENT
from onnxport._inputs.texts import positions
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport._verify.runs import Run
from onnxport.graph import BATCH, Array, Arrays, Dim
from onnxport.plugin import Conversion, InvalidError, Problem, ReferenceFailed, TensorSpec, UnsupportedError
from onnxport_pytorch.hub import long_texts
from onnxport_pytorch.hub.caching import CausalDecoder, CrossDecoder, cached, own_cache
from onnxport_pytorch.hub.decoding import Decoder, context_of, restart_length, start_token
from onnxport_pytorch.hub.examples import SEQUENCE, longest_text, rope_of
from onnxport_pytorch.hub.merging import merge
from onnxport_pytorch.hub.one_call import Picked, declare, export_call
from onnxport_pytorch.hub.task_model import TaskModel, array_of
from onnxport_pytorch.hub.tracing import MOST_STEPS
from onnxport_pytorch.libraries import cause_of
from onnxport_pytorch.reference import Repeatable

STEPS = 6
"""How many tokens are generated from the padded batch. Other inputs get two: one without a past, and one with."""
_STEP, _ENCODED, _STATES = "decoder_sequence", "encoder_sequence", "states"
_SIZES = {BATCH: 2, SEQUENCE: 3, _STEP: 3, "past": 5, _ENCODED: 7, _STATES: 4}
"""No two axes of a graph are traced at one size, nor any at 0 or 1, which the exporter would fix."""
_TIE = Problem(
    "tied_output",
    "where two tokens score the same within the tolerance, the graph and generate() chose different ones.",
    where="logits",
)


_Wrapper = TypeVar("_Wrapper", CausalDecoder, CrossDecoder)


class _Generation:
    def __init__(self, task_model: TaskModel) -> None:
        self._task_model, self._model = task_model, task_model.model

    def _wrapped(self, kind: type[_Wrapper], feed: Arrays) -> _Wrapper:
        """One run without a past shows how many layers the cache has, and their shapes."""
        try:
            with self._task_model.loaded.evaluating():
                wrapper = kind(self._model, self._task_model.tensors(feed))
            if {len(shape) for shape in wrapper.shapes.values()} != {4}:
                raise TypeError("it keeps another kind of state")
        except MemoryError:
            raise
        except Exception as error:
            message = f"{type(self._model).__name__} does not run with Transformers' usual cache ({cause_of(error)})."
            raise UnsupportedError(
                "unsupported_cache", message, advice="Leave out --task to export `forward`."
            ) from error
        return wrapper

    def _export_decoder(self, wrapper: CausalDecoder | CrossDecoder, specs: list[TensorSpec], step: str) -> Conversion:
        def shape_of(name: str, length: Dim, states: Dim) -> tuple[Dim, ...]:
            length = _ENCODED if ".encoder." in name else length if name.endswith((".key", ".value")) else states
            return BATCH, wrapper.shapes[name][1], length, wrapper.shapes[name][3]

        own = (name for name in wrapper.shapes if ".encoder." not in name)
        past = [TensorSpec(name.replace(PRESENT, PAST), shape_of(name, "past", _STATES)) for name in own]
        widths = list[int]()
        with wrapper.register_forward_hook(lambda _, __, outputs: widths.append(outputs["logits"].shape[2])):
            conversion = self._task_model.export(wrapper, [*specs, *past], _SIZES)
        for info in conversion.model.graph.output:
            is_cache = info.name in wrapper.shapes
            declare(info, shape_of(info.name, f"past+{step}", 1) if is_cache else (BATCH, step, int(widths[0])))
        return conversion

    def _generate(self, label: str, inputs: Arrays, steps: int) -> tuple[Array, list[Array]]:
        """The new tokens, and the logits of each step. No rule of the model's changes the logits or ends the text."""
        model, own = self._model, self._model.generation_config
        start = int(inputs["decoder_input_ids"][0, 0]) if "decoder_input_ids" in inputs else None
        model.generation_config = GenerationConfig(pad_token_id=0, decoder_start_token_id=start)
        options = {"do_sample": False, "use_cache": True, "output_logits": True, "return_dict_in_generate": True}
        try:
            with self._task_model.running(label):
                # Whisper's own `generate` wraps this one in the choice of a language and of windows.
                result = GenerationMixin.generate(
                    model, **self._task_model.tensors(inputs), max_new_tokens=steps, **options
                )
        finally:
            model.generation_config = own
        return array_of(result.sequences[:, -len(result.logits) :]), [array_of(logits) for logits in result.logits]

    def _follow(self, decoder: Decoder, label: str, inputs: Arrays, prompt: Array, steps: int) -> Iterator[Run]:
        """Each step gets the token that `generate()` chose, so that one near tie cannot spoil the steps after it."""
        tokens, scores = self._generate(label, inputs, steps)
        mask = None if "decoder_input_ids" in inputs else inputs["attention_mask"]

        def again(index: int) -> Arrays:
            other_tokens, other_scores = self._generate(label, inputs, index + 1)
            if not np.array_equal(other_tokens[:, :index], tokens[:, :index]):
                raise ReferenceFailed("it chose other tokens")
            return {"logits": other_scores[index]}

        for index, logits in enumerate(scores):
            feed, got = decoder.step(tokens[:, index - 1 : index]) if index else decoder.step(prompt, mask)
            last, labels = {"logits": got["logits"][:, -1]}, [f"generation from {label}"]
            if (last["logits"].argmax(-1) != tokens[:, index]).any():
                add_new(self._task_model.job.warnings, [_TIE])
            reference = Repeatable(self._model, partial(again, index))
            yield Run(feed, last, {"logits": logits}, labels, decoder.graph, reference)


class Causal(_Generation):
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
                return {
                    "logits": array_of(self._model(**task_model.tensors(last), **cached(self._model, cache)).logits)
                }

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
            yield Run(
                fed,
                {"logits": got["logits"][:, -mask.shape[1] :][mask == 1]},
                at_tokens(part, want),
                [label],
                MODEL,
                reference,
            )


class EncoderDecoder(_Generation):
    _width = 0
    """Of the encoder's states, if its graph declares it."""

    @property
    def graphs(self) -> dict[str, Callable[[], Conversion]]:
        return {ENCODER: self._export_encoder, DECODER: self._export}

    def _encode(self, label: str, feed: Arrays) -> Arrays:
        with self._task_model.running(label):
            return {"last_hidden_state": array_of(self._model.get_encoder()(**self._task_model.tensors(feed))[0])}

    def _export_encoder(self) -> Conversion:
        conversion = export_call(self._task_model, Picked(self._model.get_encoder(), ["last_hidden_state"]))
        self._width = conversion.model.graph.output[0].type.tensor_type.shape.dim[-1].dim_value
        return conversion

    def _export(self) -> Conversion:
        single = list(self._task_model.examples.feeds.values())[1]
        width = self._width or self._encode("one input", single)["last_hidden_state"].shape[-1]
        ones = np.ones((1, 2), np.int64)
        feed: Arrays = {"input_ids": ones, "encoder_hidden_states": np.ones((1, 2, width), np.float32)}
        specs = [
            TensorSpec("input_ids", (BATCH, _STEP), "int64"),
            TensorSpec("encoder_hidden_states", (BATCH, _ENCODED, width)),
            TensorSpec(BRANCH, (1,), "bool"),
        ]
        if "input_ids" in single:
            feed["encoder_attention_mask"] = ones
            specs.append(TensorSpec("encoder_attention_mask", (BATCH, _ENCODED), "int64"))
        conversion = self._export_decoder(self._wrapped(CrossDecoder, feed), specs, _STEP)
        merge(conversion.model.graph)
        return conversion

    def runs(self, graphs: FolderGraphs) -> Iterator[Run]:
        task_model = self._task_model
        feeds = list(task_model.examples.feeds.items())
        for index, (label, feed) in enumerate(feeds):
            # A long prompt for the decoder tries the late positions without the cost of generating up to them.
            prompts = [1] if index != 1 else [min(140, longest_text(self._model.config) - 2), *self._doubted_prompts()]
            yield from self._compare(graphs, label, feed, self._encode(label, feed), prompts, 2 if index else STEPS)
        for label, feed in task_model.doubtful_feeds():
            try:
                want = self._encode(label, feed)
            except InvalidError:  # the source refuses this size, so the graph need not take it
                continue
            yield from self._compare(graphs, label, feed, want, [1], 2)

    def _doubted_prompts(self) -> list[int]:
        return sorted({size for axis in ("past", _STEP) for size in self._task_model.doubtful(axis) if size > 1})

    def _compare(
        self, graphs: FolderGraphs, label: str, feed: Arrays, want: Arrays, prompts: list[int], steps: int
    ) -> Iterator[Run]:
        encoded = graphs.run(ENCODER, feed)
        yield Run(feed, encoded, want, [label], ENCODER, Repeatable(self._model, lambda: self._encode(label, feed)))
        rows, vocabulary = len(want["last_hidden_state"]), self._model.get_output_embeddings().weight.shape[0]
        for length in prompts:
            prompt = np.random.default_rng(0).integers(0, vocabulary, (rows, max(1, length)))
            prompt[:, 0] = start_token(self._model.generation_config, self._model.config) % vocabulary
            decoder = Decoder(graphs, self._model.config, rows, context_of(feed, encoded))
            yield from self._follow(decoder, label, feed | {"decoder_input_ids": prompt}, prompt, steps)
