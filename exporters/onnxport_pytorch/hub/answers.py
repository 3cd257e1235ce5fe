"""Running a task folder: from text, a photo or a sound to labels, text or an embedding."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from onnxport._answers.tasks import Answer, Finding, Question
from onnxport._base.problems import raise_together, unused_option
from onnxport._formats.task_folder import TaskFolder
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport.graph import Array, Arrays
from onnxport.plugin import InvalidError, UsageError
from onnxport_pytorch.hub import processors, windows
from onnxport_pytorch.hub.repository import read_json
from onnxport_pytorch.hub.table import ENCODER, MODEL, SENTENCES, TASKS, Task
from onnxport_pytorch.libraries import cause_of, require

_FLAGS = {"text": "--text", "image": "--image", "audio": "--audio"}
_TEXT_COUNTS = {"question-answering": (2,), "text-classification": (1, 2)}
_BY_TOKEN = ("question-answering", "token-classification")
"""The tasks that read a long text window by window. For the others, no rule joins the windows' answers."""
_LONGEST_SPAN = 15


@dataclass
class _Run:
    question: Question
    config: Any
    processor: Any
    encoding: Any
    """The tokenizer's result, which knows the words and characters of each token."""
    outputs: Arrays

    def label(self, index: int) -> str:
        return str(self.config.id2label.get(int(index), index))

    def best(self, scores: Array, name: Callable[[int], str] | None = None, text: str | None = None) -> list[Finding]:
        order = np.argsort(-scores, kind="stable")[: self.question.top]
        return [Finding((name or self.label)(int(index)), float(scores[index]), text) for index in order]


def answer(folder: TaskFolder, graphs: FolderGraphs, question: Question) -> Answer:
    task = _task_of(folder)
    _check_question(task, question)
    try:
        config = require("transformers").AutoConfig.from_pretrained(str(folder.path), trust_remote_code=False)
    except (OSError, ValueError) as error:
        message = f"its config.json is of no use ({cause_of(error)}). Export the folder again."
        raise InvalidError("bad_config", message, file=folder.path) from error
    processor, encoding = processors.load_processor(folder.path, task.medium), None
    if question.audio:
        feeds = _sound_feeds(task, processor, question.audio(processor.sampling_rate))
    elif question.image:
        feeds = [processors.process_images(processor, [question.image])]
    else:
        encoding, limit = _tokenize(folder, task, config, processor, question)
        feeds = [{name: np.array([values]) for name, values in encoding.items()}]
    if task.name in ("automatic-speech-recognition", "image-to-text"):
        processor = processors.load_processor(folder.path, "text")
    if task.generates:
        from onnxport_pytorch.hub.writing import write  # it imports much of Transformers

        tokens = [token for feed in feeds for token in write(folder.path, config, processor, graphs, feed, question)]
        return Answer(text=processor.decode(tokens, skip_special_tokens=True), _arrays={"tokens": np.array(tokens)})
    if task.name in _BY_TOKEN:
        outputs = windows.run_in_windows(graphs, feeds[0], _last_text(processor, encoding, question), limit)
    elif len(feeds) > 1:
        outputs = {"logits": _joined(task, config, question, [graphs.run(MODEL, feed)["logits"] for feed in feeds])}
    else:
        outputs = graphs.run(MODEL, feeds[0])
    found = _READERS.get(task.name, _embedding)(_Run(question, config, processor, encoding, outputs))
    found._arrays = outputs
    return found


def _task_of(folder: TaskFolder) -> Task:
    named = [task for task in TASKS if task.name == folder.task]
    if not named:
        raise InvalidError(
            "bad_task_folder", f"the task {folder.task!r} is not known. Update onnxport.", file=folder.path
        )
    return named[0] if ENCODER in folder.files else named[-1]


def _check_question(task: Task, question: Question) -> None:
    present = {"text": question.texts, "image": question.image, "audio": question.audio}
    if [medium for medium, value in present.items() if value] != [task.medium]:
        raise UsageError("wrong_input", f"this folder does {task.name}. Pass {_FLAGS[task.medium]}, and nothing else.")
    counts = _TEXT_COUNTS.get(task.name, (1,))
    if question.texts and len(question.texts) not in counts:
        wanted = {(1,): "once", (2,): "twice: the question, then its context", (1, 2): "once, or twice for a pair"}
        raise UsageError("wrong_input", f"this folder does {task.name}. Pass --text {wanted[counts]}.")
    options = {
        "--top": (question.top != Question.top, _READERS.get(task.name) in (_classes, _mask_fillers, _areas)),
        "--min-score": (question.min_score != Question.min_score, task.name == "object-detection"),
        "--max-tokens": (question.max_tokens is not None, task.generates),
    }
    unused = (flag for flag, (is_given, is_used) in options.items() if is_given and not is_used)
    raise_together(unused_option(flag, f"this folder does {task.name}") for flag in unused)


def _tokenize(folder: TaskFolder, task: Task, config: Any, tokenizer: Any, question: Question) -> tuple[Any, int]:
    """The whole text's tokens, and how many the model reads at once."""
    texts, settings = question.texts, dict[str, Any]()
    if task is SENTENCES:
        for file in ("sentence_bert_config.json", "config_sentence_transformers.json"):
            settings |= read_json(folder.path / file, {})
        prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or ""
        texts = [(prompt + text).lower() if settings.get("do_lower_case") else prompt + text for text in texts]
    encoding = tokenizer(*texts, return_special_tokens_mask=True, verbose=False)
    count = len(encoding["input_ids"])
    if not count:
        raise UsageError("wrong_input", "the text has no tokens. Pass some words with --text.")
    if task.name == "text-generation":  # its limit holds for the prompt and the answer together
        return encoding, count
    limit = settings.get("max_seq_length") or windows.token_limit(config, tokenizer, count)
    if count > limit and task.name not in _BY_TOKEN:
        message = f"the text has {count:,} tokens, and the model reads at most {limit:,}."
        raise UsageError("text_too_long", message, advice="Shorten it, or run each part of it by itself.")
    return encoding, limit


def _last_text(tokenizer: Any, encoding: Any, question: Question) -> Array:
    """The places of the tokens of the only text, or of a question's context."""
    places = np.flatnonzero(np.logical_not(encoding["special_tokens_mask"]))
    before = sum(len(tokenizer.tokenize(text)) for text in question.texts[:-1])
    return places[before:]


def _sound_feeds(task: Task, extractor: Any, sound: Array) -> list[Arrays]:
    """A transcript needs each sample once. A classifier gets full windows, which overlap, since padding misleads it."""
    size = windows.samples_heard(extractor, len(sound))
    if task.name == "audio-classification":
        starts = np.linspace(0, len(sound) - size, math.ceil(len(sound) / size)).round().astype(int)
        return [processors.process_sounds(extractor, [sound[start : start + size]]) for start in starts]
    return [processors.process_sounds(extractor, [piece]) for piece in windows.pieces(sound, size)]


def _joined(task: Task, config: Any, question: Question, parts: list[Array]) -> Array:
    """The logits of a whole sound, from those of its parts."""
    if task.name != "audio-classification":
        return np.concatenate(parts, axis=1)
    is_any = config.problem_type == "multi_label_classification"
    rule = "each label has its highest logit" if is_any else "their logits were averaged"
    question.warn("windows_joined", f"the model heard this long sound in {len(parts)} windows, and {rule}.")
    return np.asarray(np.max(parts, axis=0) if is_any else np.mean(parts, axis=0))


def _softmax(logits: Array) -> Array:
    return np.asarray(torch.tensor(logits, dtype=torch.float32).softmax(-1).numpy())


def _embedding(run: _Run) -> Answer:
    name = next(name for name in ("sentence_embedding", "pooler_output", "last_hidden_state") if name in run.outputs)
    return Answer(embedding_shape=run.outputs[name].shape[1:])


def _classes(run: _Run) -> Answer:
    logits = run.outputs["logits"][0]
    if run.config.problem_type == "regression":
        return Answer(labels=run.best(logits), regression=True)
    are_independent = len(logits) == 1 or run.config.problem_type == "multi_label_classification"
    return Answer(
        labels=run.best(torch.tensor(logits).float().sigmoid().numpy() if are_independent else _softmax(logits))
    )


def _mask_fillers(run: _Run) -> Answer:
    tokenizer, found = run.processor, []
    gaps = [place for place, token in enumerate(run.encoding["input_ids"]) if token == tokenizer.mask_token_id]
    if not gaps:
        raise UsageError("wrong_input", f"the text has no gap to fill. Put {tokenizer.mask_token} in it.")
    for number, place in enumerate(gaps, 1):
        scores, gap = _softmax(run.outputs["logits"][0, place]), f"gap {number}" if len(gaps) > 1 else None
        found += run.best(scores, lambda token: str(tokenizer.decode([token])).strip(), gap)
    return Answer(labels=found)


def _entities(run: _Run) -> Answer:
    """A word has the label of its first token, and a word labelled I-X continues an X before it."""
    scores, ids = _softmax(run.outputs["logits"][0]), run.encoding["input_ids"]
    words = run.encoding.word_ids() if run.encoding.is_fast else list(range(len(ids)))
    spans: list[tuple[str, list[int], list[float]]] = []
    for word, group in groupby(range(len(ids)), words.__getitem__):
        tokens = list(group)
        label, score = run.label(int(scores[tokens[0]].argmax())), float(scores[tokens[0]].max())
        if word is None or label == "O":
            continue
        kind = label[2:] if label[:2] in ("B-", "I-") else label
        if not (label.startswith("I-") and spans and spans[-1][0] == kind and spans[-1][1][-1] == tokens[0] - 1):
            spans.append((kind, [], []))
        spans[-1][1].extend(tokens)
        spans[-1][2].append(score)
    found = [Finding(kind, float(np.mean(each)), _quote(run, 0, at[0], at[-1])) for kind, at, each in spans]
    return Answer(labels=found)


def _span(run: _Run) -> Answer:
    context = _last_text(run.processor, run.encoding, run.question)
    if not len(context):
        raise UsageError("wrong_input", "the context has no tokens. Pass it as the second --text.")
    start, end = (run.outputs[f"{side}_logits"][0, context] for side in ("start", "end"))
    ends = sliding_window_view(np.pad(end, (0, _LONGEST_SPAN - 1), constant_values=-np.inf), _LONGEST_SPAN)
    first, more = divmod(int((start[:, None] + ends).argmax()), _LONGEST_SPAN)
    return Answer(text=_quote(run, 1, int(context[first]), int(context[first + more])))


def _quote(run: _Run, text: int, first: int, last: int) -> str:
    """The user's own spelling of some tokens, if the tokenizer knows it."""
    if not run.encoding.is_fast:
        return str(run.processor.decode(run.encoding["input_ids"][first : last + 1]))
    start, end = run.encoding.token_to_chars(first).start, run.encoding.token_to_chars(last).end
    return run.question.texts[text][start:end].strip()


def _boxes(run: _Run) -> Answer:
    assert run.question.image
    outputs = SimpleNamespace(**{name: torch.tensor(array).float() for name, array in run.outputs.items()})
    (found,) = run.processor.post_process_object_detection(
        outputs, threshold=run.question.min_score, target_sizes=[run.question.image.size[::-1]]
    )
    rows = sorted(zip(*(found[key].tolist() for key in ("scores", "labels", "boxes")), strict=True), reverse=True)
    return Answer(labels=[Finding(run.label(label), score, box=box) for score, label, box in rows])


def _areas(run: _Run) -> Answer:
    """A class's score is its share of the pixels. A lone class has those where its logit is positive."""
    logits = run.outputs["logits"][0]
    shares = (logits > 0).mean((1, 2)) if len(logits) == 1 else np.bincount(logits.argmax(0).ravel()) / logits[0].size
    return Answer(labels=run.best(shares))


def _transcript(run: _Run) -> Answer:
    return Answer(text=run.processor.decode(run.outputs["logits"][0].argmax(-1).tolist()))


_READERS: dict[str, Callable[[_Run], Answer]] = {
    "text-classification": _classes,
    "image-classification": _classes,
    "audio-classification": _classes,
    "fill-mask": _mask_fillers,
    "token-classification": _entities,
    "question-answering": _span,
    "object-detection": _boxes,
    "semantic-segmentation": _areas,
    "automatic-speech-recognition": _transcript,
}
