"""Running a task folder: from text, a photo or a sound to labels, text or an embedding."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from onnxport._answers.tasks import Answer, Question
from onnxport._base.problems import raise_together, unused_option
from onnxport._formats.clients import CONFIG, ENCODER, MODEL
from onnxport._formats.task_folder import TaskFolder
from onnxport._inputs.texts import completed
from onnxport._runtime.task_graphs import FolderGraphs
from onnxport.graph import Array, Arrays
from onnxport.plugin import InvalidError, UsageError
from onnxport_pytorch.hub import processors, windows
from onnxport_pytorch.hub.examples import longest_text
from onnxport_pytorch.hub.own_code import auto_map_in
from onnxport_pytorch.hub.readers import RANKINGS, READERS, Reading, embedding, last_text, pipeline
from onnxport_pytorch.hub.repository import Repository, read_json
from onnxport_pytorch.hub.table import SENTENCES, TASKS, ZERO_SHOT, Medium, Task
from onnxport_pytorch.libraries import cause_of, require

_TEXT_COUNTS = {"question-answering": (2,), "text-classification": (1, 2)}
_DRAWN = ("depth-estimation", "object-detection", "semantic-segmentation")
_BY_TOKEN = ("question-answering", "token-classification")
"""The tasks that read a long text window by window. For the others, no rule joins the windows' answers."""


def answer(folder: TaskFolder, graphs: FolderGraphs, question: Question) -> Answer:
    task = _task_of(folder, graphs)
    _check_question(task, question)
    config = _read_config(folder)
    processor, encoding = _processor(folder, task.medium, config, question), None
    if question.audio:
        feeds = _sound_feeds(task, processor, question.audio(processor.sampling_rate))
    elif task is ZERO_SHOT:
        feeds = [_paired_feed(config, processor, _processor(folder, "text", config, question), question)]
    elif question.image:
        feeds = [processors.process_images(processor, [question.image])]
    else:
        encoding, limit = _tokenize(folder, task, config, processor, question)
        feeds = [{name: np.array([values]) for name, values in encoding.items()}]
    if task.name != "text-generation":
        feeds = [completed(feed, graphs.inputs(ENCODER if task.generates else MODEL)) for feed in feeds]
    if task.name in ("automatic-speech-recognition", "image-to-text"):
        processor = _processor(folder, "text", config, question)
    if task.generates:
        from onnxport_pytorch.hub.writing import write  # it imports much of Transformers

        tokens = [token for feed in feeds for token in write(folder.path, config, processor, graphs, feed, question)]
        return Answer(text=processor.decode(tokens, skip_special_tokens=True), _arrays={"tokens": np.array(tokens)})
    fed: Arrays = {}
    if task.name in _BY_TOKEN:
        outputs = windows.run_in_windows(graphs, feeds[0], last_text(processor, encoding, question), limit)
    elif len(feeds) > 1:
        outputs = {"logits": _joined(task, config, question, [graphs.run(MODEL, feed)["logits"] for feed in feeds])}
    else:
        fed, outputs = graphs.feed_for(MODEL, feeds[0]), graphs.run(MODEL, feeds[0])
    found = READERS.get(task.name, embedding)(Reading(question, config, processor, encoding, outputs))
    if found.labels and task.name != "object-detection":
        found.labels = question.likely(found.labels, lambda finding: finding.score)
    return replace(found, _arrays=outputs, _feed=fed)


def _task_of(folder: TaskFolder, graphs: FolderGraphs) -> Task:
    named = [task for task in TASKS if task.name == folder.task]
    if not named:
        raise InvalidError(
            "bad_task_folder", f"the task {folder.task!r} is not known. Update onnxport.", file=folder.path
        )
    return named[0] if graphs.has(ENCODER) else named[-1]


def _read_config(folder: TaskFolder) -> Any:
    """The graphs need none of a repository's own code, so its configuration is read as plain settings."""
    transformers, settings = require("transformers"), read_json(folder.path / CONFIG)
    try:
        if folder.source.get("own_code") and "AutoConfig" in settings.get("auto_map", ()):
            return transformers.PretrainedConfig(**settings | {"model_type": ""})
        return transformers.AutoConfig.from_pretrained(str(folder.path), trust_remote_code=False)
    except Exception as error:
        message = f"its config.json is of no use ({cause_of(error)}). Export the folder again."
        raise InvalidError("bad_config", message, file=folder.path) from error


def _processor(folder: TaskFolder, medium: Medium, config: Any, question: Question) -> Any:
    files = Repository(str(folder.path))
    has_code = bool(folder.source.get("own_code")) and any(map(auto_map_in, processors.settings_files(files, medium)))
    if has_code and not question.trust_remote_code:
        message = "this folder's tokenizer or processor is code from its repository, which runs only on request."
        raise UsageError("remote_code", message, advice="Once you have read it, add --trust-remote-code.")
    return processors.load_processor(replace(files, trusted=has_code), medium, config)


def _check_question(task: Task, question: Question) -> None:
    present = {"text": question.texts, "image": question.image, "audio": question.audio}
    if {medium for medium, value in present.items() if value} != set(task.media):
        flags = "--image, and --text once for each label" if task is ZERO_SHOT else f"--{task.medium}"
        raise UsageError("wrong_input", f"this folder does {task.name}. Pass {flags}, and nothing else.")
    counts = _TEXT_COUNTS.get(task.name, (1,))
    if task.medium == "text" and len(question.texts) not in counts:
        wanted = {(1,): "once", (2,): "twice: the question, then its context", (1, 2): "once, or twice for a pair"}
        raise UsageError("wrong_input", f"this folder does {task.name}. Pass --text {wanted[counts]}.")
    options = {
        "--top": (question.top != Question.top, task.name in RANKINGS),
        "--min-score": (
            question.min_score is not None,
            task.name in (*RANKINGS, "object-detection", "token-classification"),
        ),
        "--no-chat-template": (not question.chat_template, task.name == "text-generation"),
        "--max-tokens": (question.max_tokens is not None, task.generates),
        "--draw": (question.draws, task.name in _DRAWN),
    }
    unused = (flag for flag, (is_given, is_used) in options.items() if is_given and not is_used)
    raise_together(unused_option(flag, f"this folder does {task.name}") for flag in unused)


def _paired_feed(config: Any, image_processor: Any, tokenizer: Any, question: Question) -> Arrays:
    """The pipeline puts each label in a sentence, and pads those as the model was trained."""
    steps = pipeline("ZeroShotImageClassification", config, image_processor=image_processor, tokenizer=tokenizer)
    try:
        prepared = steps.preprocess(question.image, list(question.texts), tokenizer_kwargs={"truncation": False})
        texts = processors.arrays_of(prepared["text_inputs"][0])
    except ValueError as error:
        message = f"the labels cannot be made into one batch ({cause_of(error)})."
        raise UsageError("wrong_input", message, advice="Shorten the longest.") from error
    if (count := texts["input_ids"].shape[1]) > (limit := longest_text(config) + 2):
        message = f"a label has {count:,} tokens in its sentence, and the model reads at most {limit:,}."
        raise UsageError("text_too_long", message, advice="Shorten it.")
    return processors.arrays_of(prepared) | texts


def _tokenize(folder: TaskFolder, task: Task, config: Any, tokenizer: Any, question: Question) -> tuple[Any, int]:
    """The whole text's tokens, and how many the model reads at once."""
    texts, settings = question.texts, dict[str, Any]()
    if task is SENTENCES:
        for file in ("sentence_bert_config.json", "config_sentence_transformers.json"):
            settings |= read_json(folder.path / file, {})
        prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or ""
        texts = [(prompt + text).lower() if settings.get("do_lower_case") else prompt + text for text in texts]
    chat = _as_chat(tokenizer, question) if task.name == "text-generation" else None
    texts = [chat] if chat else texts
    has_start = task.name == "text-generation" and tokenizer.bos_token and texts[0].startswith(tokenizer.bos_token)
    encoding = tokenizer(
        *texts, add_special_tokens=not (chat or has_start), return_special_tokens_mask=True, verbose=False
    )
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


def _as_chat(tokenizer: Any, question: Question) -> str | None:
    """The text as a user's turn, if the model has a template. Transformers fills it in a sandbox.

    A text that starts with one of the template's own markers is a conversation already.
    """
    if not (question.chat_template and getattr(tokenizer, "chat_template", None)):
        return None

    def filled(text: str) -> str:
        turns = [{"role": "user", "content": text}]
        return str(tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))

    try:
        frame, chat = filled("?"), filled(question.texts[0])
    except Exception as error:
        message = f"the model's chat template cannot be filled ({cause_of(error)})."
        advice = "Write the whole prompt yourself, and add --no-chat-template."
        raise InvalidError("bad_config", message, advice=advice) from error
    markers = [token for token in tokenizer.get_added_vocab() if token.strip() and token in frame]
    markers += [word for word in frame.removeprefix(tokenizer.bos_token or "").split()[:1] if word[0] in "<[#"]
    if any(question.texts[0].lstrip().startswith(marker) for marker in markers):
        return None
    question.warn("chat_template", "the text was put in the model's chat template, which --no-chat-template omits.")
    return chat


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
