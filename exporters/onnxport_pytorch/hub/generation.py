"""What the tasks that generate share: exporting a decoder with its cache, and following `generate()` step by step."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TypeVar

import numpy as np
from transformers import GenerationConfig, GenerationMixin

from onnxport._base.problems import add_new
from onnxport._formats.clients import PAST, PRESENT
from onnxport._verify.runs import Run
from onnxport.graph import BATCH, Array, Arrays, Dim
from onnxport.plugin import Conversion, Problem, ReferenceFailed, TensorSpec, UnsupportedError
from onnxport_pytorch.hub.caching import CausalDecoder, CrossDecoder
from onnxport_pytorch.hub.decoding import Decoder
from onnxport_pytorch.hub.examples import SEQUENCE
from onnxport_pytorch.hub.one_call import declare
from onnxport_pytorch.hub.task_model import TaskModel, array_of
from onnxport_pytorch.libraries import cause_of
from onnxport_pytorch.reference import Repeatable

STEPS = 6
"""How many tokens are generated from the padded batch. Other inputs get two: one without a past, and one with."""
STEP, ENCODED, _STATES = "decoder_sequence", "encoder_sequence", "states"
_SIZES = {BATCH: 2, SEQUENCE: 3, STEP: 3, "past": 5, ENCODED: 7, _STATES: 4}
"""No two axes of a graph are traced at one size, nor any at 0 or 1, which the exporter would fix."""
_TIE = Problem(
    "tied_output",
    "where two tokens score the same within the tolerance, the graph and generate() chose different ones.",
    where="logits",
)


_Wrapper = TypeVar("_Wrapper", CausalDecoder, CrossDecoder)


class Generation:
    def __init__(self, task_model: TaskModel) -> None:
        self._task_model, self._model = task_model, task_model.model

    def _wrapped(self, kind: type[_Wrapper], feed: Arrays) -> _Wrapper:
        """One run without a past shows how many layers the cache has, and their shapes."""
        try:
            with self._task_model.loaded.evaluating():
                wrapper = kind(self._model, self._task_model.tensors(feed))
            if {tensor.dim() for tensor in wrapper.present.values()} != {4}:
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
            length = ENCODED if ".encoder." in name else length if name.endswith((".key", ".value")) else states
            return BATCH, wrapper.present[name].shape[1], length, wrapper.present[name].shape[3]

        past = [
            TensorSpec(name.replace(PRESENT, PAST), shape_of(name, "past", _STATES), array_of(tensor).dtype.name)
            for name, tensor in wrapper.present.items()  # a half-precision model may keep a state in float32
            if ".encoder." not in name
        ]
        widths = list[int]()
        with wrapper.register_forward_hook(lambda _, __, outputs: widths.append(outputs["logits"].shape[2])):
            conversion = self._task_model.export(wrapper, [*specs, *past], _SIZES)
        for info in conversion.model.graph.output:
            is_cache = info.name in wrapper.present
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
