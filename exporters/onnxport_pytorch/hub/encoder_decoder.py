"""Tasks with an encoder and a decoder: their two graphs, and the inputs on which they are verified."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from onnxport._formats.clients import BRANCH, DECODER, ENCODER
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport._verify.runs import Run
from onnxport.graph import BATCH, Arrays
from onnxport.plugin import Conversion, InvalidError, TensorSpec
from onnxport_pytorch.hub.caching import CrossDecoder
from onnxport_pytorch.hub.decoding import Decoder, context_of, start_token
from onnxport_pytorch.hub.examples import longest_text
from onnxport_pytorch.hub.generation import ENCODED, STEP, STEPS, Generation
from onnxport_pytorch.hub.merging import merge
from onnxport_pytorch.hub.one_call import Picked, export_call
from onnxport_pytorch.hub.task_model import array_of
from onnxport_pytorch.reference import Repeatable


class EncoderDecoder(Generation):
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
            TensorSpec("input_ids", (BATCH, STEP), "int64"),
            TensorSpec("encoder_hidden_states", (BATCH, ENCODED, width)),
            TensorSpec(BRANCH, (1,), "bool"),
        ]
        if "input_ids" in single:
            feed["encoder_attention_mask"] = ones
            specs.append(TensorSpec("encoder_attention_mask", (BATCH, ENCODED), "int64"))
        conversion = self._export_decoder(self._wrapped(CrossDecoder, feed), specs, STEP)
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
        return sorted({size for axis in ("past", STEP) for size in self._task_model.doubtful(axis) if size > 1})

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
