"""From a graph's outputs to a task's answer, through the post-processing of Transformers' own pipelines."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from PIL.Image import Image
from transformers.utils.generic import ModelOutput

from onnxport._answers.detections import Detection
from onnxport._answers.drawing import with_boxes, with_segments
from onnxport._answers.tasks import Answer, Finding, Question, embedding_in
from onnxport.graph import Array, Arrays
from onnxport.plugin import UsageError
from onnxport_pytorch.libraries import require

_LONGEST_SPAN = 15


@dataclass
class Reading:
    question: Question
    config: Any
    processor: Any
    encoding: Any
    """The tokenizer's result, which knows the words and characters of each token."""
    outputs: Arrays

    @property
    def tensors(self) -> Any:
        return ModelOutput({name: torch.tensor(array).float() for name, array in self.outputs.items()})

    @property
    def photo(self) -> Image:
        assert self.question.image
        return self.question.image

    @property
    def photo_size(self) -> tuple[int, int]:
        return self.photo.height, self.photo.width

    def label(self, index: int) -> str:
        return str(self.config.id2label.get(int(index), index))

    def pipeline(self, kind: str) -> Any:
        count = self.outputs["logits"].shape[-1] if kind.endswith("Classification") else 0
        labels = {index: self.label(index) for index in range(count)}
        config = SimpleNamespace(id2label=labels, num_labels=count, problem_type=self.config.problem_type)
        return pipeline(kind, config, tokenizer=self.processor, image_processor=self.processor)


def pipeline(kind: str, config: Any, **processors: Any) -> Any:
    """One of Transformers' pipelines with no model, for its steps before and after that."""
    found = object.__new__(getattr(require("transformers.pipelines"), f"{kind}Pipeline"))
    vars(found).update(processors, model=SimpleNamespace(config=config, dtype=torch.float32), framework="pt")
    return found


def last_text(tokenizer: Any, encoding: Any, question: Question) -> Array:
    """The places of the tokens of the only text, or of a question's context."""
    places = np.flatnonzero(np.logical_not(encoding["special_tokens_mask"]))
    before = sum(len(tokenizer.tokenize(text)) for text in question.texts[:-1])
    return places[before:]


def embedding(run: Reading) -> Answer:
    return embedding_in(run.outputs) or Answer()


def _classes(run: Reading) -> Answer:
    """The pipeline for texts serves every medium, since the others mistake a lone label or a regression."""
    found = run.pipeline("TextClassification").postprocess(run.tensors, top_k=run.question.top, _legacy=False)
    labels = [Finding(item["label"], item["score"]) for item in found]
    return Answer(labels=labels, regression=run.config.problem_type == "regression")


def _candidates(run: Reading) -> Answer:
    outputs = {"logits": run.tensors.logits_per_image, "candidate_labels": run.question.texts}
    found = pipeline("ZeroShotImageClassification", run.config).postprocess(outputs)
    return Answer(labels=[Finding(item["label"], item["score"]) for item in found[: run.question.top]])


def _mask_fillers(run: Reading) -> Answer:
    ids, mask = run.encoding["input_ids"], run.processor.mask_token_id
    if mask not in ids:
        raise UsageError("wrong_input", f"the text has no gap to fill. Put {run.processor.mask_token} in it.")
    top = min(run.question.top, run.outputs["logits"].shape[-1])
    found = run.pipeline("FillMask").postprocess({**run.tensors, "input_ids": torch.tensor([ids])}, top_k=top)
    gaps = {f"gap {number}": gap for number, gap in enumerate(found, 1)} if ids.count(mask) > 1 else {None: found}
    return Answer(labels=[Finding(x["token_str"].strip(), x["score"], name) for name, gap in gaps.items() for x in gap])


def _entities(run: Reading) -> Answer:
    """A word has the label of its first token, if the tokenizer knows where its words are."""
    encoding, (text,) = run.encoding, run.question.texts
    strategies = require("transformers.pipelines").AggregationStrategy
    outputs = {name: torch.tensor([encoding[name]]) for name in ("input_ids", "special_tokens_mask")}
    offsets = [encoding.encodings[0].offsets] if encoding.is_fast else None
    with warnings.catch_warnings(action="ignore"):  # that it finds words by their spaces
        found = run.pipeline("TokenClassification").postprocess(
            [{**run.tensors, **outputs, "offset_mapping": offsets, "sentence": text}],
            aggregation_strategy=strategies.FIRST if offsets else strategies.SIMPLE,
        )
    words = (text[item["start"] : item["end"]].strip() if offsets else item["word"] for item in found)
    return Answer(
        labels=[Finding(x["entity_group"], float(x["score"]), word) for x, word in zip(found, words, strict=True)]
    )


def _span(run: Reading) -> Answer:
    """Transformers 5 has no pipeline for this."""
    context = last_text(run.processor, run.encoding, run.question)
    if not len(context):
        raise UsageError("wrong_input", "the context has no tokens. Pass it as the second --text.")
    start, end = (run.outputs[f"{side}_logits"][0, context] for side in ("start", "end"))
    ends = sliding_window_view(np.pad(end, (0, _LONGEST_SPAN - 1), constant_values=-np.inf), _LONGEST_SPAN)
    first, more = divmod(int((start[:, None] + ends).argmax()), _LONGEST_SPAN)
    return Answer(text=_quote(run, 1, int(context[first]), int(context[first + more])))


def _quote(run: Reading, text: int, first: int, last: int) -> str:
    """The user's own spelling of some tokens, if the tokenizer knows it."""
    if not run.encoding.is_fast:
        return str(run.processor.decode(run.encoding["input_ids"][first : last + 1]))
    start, end = run.encoding.token_to_chars(first).start, run.encoding.token_to_chars(last).end
    return run.question.texts[text][start:end].strip()


def _boxes(run: Reading) -> Answer:
    (found,) = run.processor.post_process_object_detection(run.tensors, threshold=0, target_sizes=[run.photo_size])
    rows = sorted(zip(*(found[key].tolist() for key in ("scores", "labels", "boxes")), strict=True), reverse=True)
    boxes = [Detection(index, run.label(index), score, tuple(box)) for score, index, box in rows]
    boxes = run.question.likely(boxes, lambda box: box.score, are_boxes=True)
    picture = with_boxes(run.photo, boxes) if run.question.draws else None
    return Answer(labels=[Finding(str(x), x.score, box=list(x.box)) for x in boxes], _picture=picture)


def _areas(run: Reading) -> Answer:
    """A class's score is its share of the pixels. A lone class has those where its logit is positive."""
    outputs = run.tensors
    if is_alone := outputs.logits.shape[1] == 1:
        outputs = ModelOutput(logits=torch.cat([outputs.logits, torch.zeros_like(outputs.logits)], 1))
    if hasattr(run.processor, "post_process_semantic_segmentation"):
        (classes,) = run.processor.post_process_semantic_segmentation(outputs, target_sizes=[run.photo_size])
    else:
        classes = outputs.logits.argmax(1)
    shares = np.bincount(classes.ravel(), minlength=1)[: 1 if is_alone else None] / classes.numel()
    order = np.argsort(-shares, kind="stable")[: run.question.top]
    found = Answer(labels=[Finding(run.label(index), float(shares[index])) for index in order])
    if run.question.draws:
        names = [run.label(0), "other"] if is_alone else [run.label(index) for index in range(len(shares))]
        found._picture = with_segments(run.photo, np.squeeze(classes.numpy()), (0, 0, *run.photo.size), names)
    return found


def _depths(run: Reading) -> Answer:
    """The map has the photo's size."""
    outputs = run.tensors
    outputs["target_size"] = run.photo_size
    with np.errstate(all="ignore"):  # a flat map has no shades
        found = run.pipeline("DepthEstimation").postprocess(outputs)
    depths = run.outputs["depth"] = found["predicted_depth"].numpy()
    return Answer(depths=(float(depths.min()), float(depths.max())), _picture=found["depth"])


def _transcript(run: Reading) -> Answer:
    return Answer(text=run.processor.decode(run.outputs["logits"][0].argmax(-1).tolist()))


RANKINGS: dict[str, Callable[[Reading], Answer]] = {
    "text-classification": _classes,
    "image-classification": _classes,
    "audio-classification": _classes,
    "zero-shot-image-classification": _candidates,
    "fill-mask": _mask_fillers,
    "semantic-segmentation": _areas,
}
"""The tasks that give their `--top` answers."""
READERS = RANKINGS | {
    "token-classification": _entities,
    "question-answering": _span,
    "object-detection": _boxes,
    "depth-estimation": _depths,
    "automatic-speech-recognition": _transcript,
}
