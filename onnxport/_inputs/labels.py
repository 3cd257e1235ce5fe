"""Reading class names from a file."""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Sequence
from typing import Any

from onnxport._base.problems import InvalidError, StrPath
from onnxport._formats import textproto
from onnxport._formats.sniff import require_file
from onnxport._formats.text import as_utf8

_SYNSET = re.compile(r"n[0-9]{8}\s+(?=\S)")
_NUMBERED = (
    re.compile(r"(?P<number>[0-9]{1,7})(?:[\s:,;=]++|[.)]\s++)(?P<name>.+)"),
    re.compile(r"(?P<name>.*[^\s:,;=])[\s:,;=]++(?P<number>[0-9]{1,7})"),
)
_LABEL_MAP = re.compile(r"^[ \t]*item[ \t]*:?\s?[ \t]*\{", re.MULTILINE)
_LARGEST = 2**26
_MOST_CLASSES = 2**20


class Label(str):
    """A class's name. `key` is the synset or the number that its line also had, by which a folder may go."""

    key: str


def _label(name: str, key: str) -> Label:
    label = Label(name)
    label.key = key
    return label


def labels_from(given: StrPath | Sequence[str] | None) -> Sequence[str] | None:
    """`--labels`, which in Python may also be the names themselves."""
    return read_labels(given) if isinstance(given, str | os.PathLike) else given


def read_labels(path: StrPath) -> list[str]:
    """One name a line, with or without its number or its synset; a list or a table by index in JSON; or a label map."""
    with open(require_file(path), "rb") as file:
        data = file.read(_LARGEST + 1)
    try:
        if len(data) > _LARGEST or b"\0" in (data := as_utf8(data)):
            message = "this is not a list of labels. Pass a text file with one a line."
            raise InvalidError("bad_labels", message, file=path)
        text = data.decode()
    except UnicodeDecodeError:
        message = "the file is neither UTF-8 nor UTF-16, and does not say what it is. Save it as UTF-8."
        raise InvalidError("bad_labels", message, file=path) from None
    if _LABEL_MAP.search(text):
        return _from_label_map(text, path)
    try:
        names = _from_table(text.strip()) if re.match(r"""\s*(\{|\[\s*["'\[\]])""", text) else _from_lines(text)
    except (ValueError, SyntaxError, TypeError, KeyError, IndexError, RecursionError, MemoryError):
        names = []
    if not any(names):
        message = 'holds no labels that can be read. Write one a line, or JSON like ["cat", "dog"] or {"0": "cat"}.'
        raise InvalidError("bad_labels", message, file=path)
    names = _by_number(names, path)
    return [_label(name[match.end() :], match[0].strip()) if (match := _SYNSET.match(name)) else name for name in names]


def _by_number(lines: list[str], path: StrPath) -> list[str]:
    """Numbered names in their order. From 1, they get an empty name for class 0, which the model may or may not have.

    Numbers belong to the names if those would not differ without them, as in "2 stars".
    """
    for pattern in _NUMBERED:
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        numbers = [int(match["number"]) for match in matches]
        if len(set(numbers)) != len(lines) - lines.count("") or len(numbers) < 2:
            continue
        are_named = len({match["name"] for match in matches}) > 0.9 * len(matches)
        is_unbroken = max(numbers) - min(numbers) == len(numbers) - 1
        if are_named and is_unbroken and min(numbers) < 2:
            names = {int(x["number"]): _label(x["name"].strip("\"',"), x["number"]) for x in matches}
            return [names.get(number, "") for number in range(max(numbers) + 1)]
        if is_unbroken and numbers != sorted(numbers) and pattern is _NUMBERED[0]:
            message = (
                "its lines are numbered, but in another order. Number them from 0, or put them in the model's order."
            )
            raise InvalidError("bad_labels", message, file=path)
    return lines


def _from_lines(text: str) -> list[str]:
    """An empty line may stand for a class, so it is kept. Some synset files have each line in quotes, with a comma."""
    lines = [line.strip() for line in text.rstrip().split("\n")]
    lines = lines if any(lines[1::2]) else lines[::2]  # double spacing
    quoted = [re.fullmatch(r"""(["'])(.*)\1,?""", line) for line in lines if line]
    return [match[2] for match in quoted if match] if all(quoted) else lines


def _from_label_map(text: str, path: StrPath) -> list[str]:
    """SSD's `labelmap.prototxt` numbers its items with `label`, and TensorFlow's with `id`."""
    items = textproto.parse(text.encode(), path).messages("item")
    names = {
        item.integer("label", item.integer("id")): item.text("display_name") or item.text("name") for item in items
    }
    if not names or not 0 <= min(names) <= max(names) < _MOST_CLASSES:
        raise InvalidError("bad_labels", "its items' numbers are out of range. Number them from 0.", file=path)
    return [names.get(index, f"class {index}") for index in range(max(names) + 1)]


def _from_table(text: str) -> list[str]:
    try:
        table = json.loads(text)
    except ValueError:
        table = ast.literal_eval(text)  # a much-copied ImageNet list is a Python dict
    if isinstance(table, dict):
        table = _in_order(table.get("id2label", table))
    names = [entry[-1] if isinstance(entry, list) else entry for entry in table]  # Keras has [synset, name]
    return names if all(isinstance(name, str) for name in names) else []


def _in_order(table: dict[Any, Any]) -> list[Any]:
    """The names of a table from index to name, or the other way round. Every index from 0 must be there."""
    pairs = dict(table).items()
    by_index = dict((value, key) if isinstance(value, int) else (int(key), value) for key, value in pairs)
    return [by_index[index] for index in range(len(pairs))]
