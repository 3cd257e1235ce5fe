"""The keys of a manifest, and how each one's value is read."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxport._base import registry
from onnxport._base.options import ExportOptions, Kind, Option, options_of
from onnxport._base.problems import UsageError, did_you_mean
from onnxport._base.specs import parse_args, parse_dims, parse_input

Reader = Callable[[Any], Any]
"""Returns the value as the program uses it, or raises an `OnnxportError` that says what is wanted."""

_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


@dataclass(frozen=True)
class Key:
    parameter: str
    """The argument of `export` or `optimize`, or the field of `Model`, that it sets."""
    read: Reader


def _wrong(message: str) -> UsageError:
    return UsageError("bad_value", message)


def _plain(kind: type) -> Reader:
    def read(value: Any) -> Any:
        if type(value) is not kind and (type(value), kind) != (int, float):
            advice = "Remove the quotes." if isinstance(value, str) else "Change the value."
            raise _wrong(f"must be {_KINDS[kind]}, not {_show(value)}. {advice}")
        if isinstance(value, str) and (not value.strip() or "\0" in value):
            raise _wrong("is empty or holds a null character. Give it a value, or remove it.")
        return kind(value)

    return read


def _show(value: object) -> str:
    if isinstance(value, list | dict):
        return _KINDS[type(value)]
    return repr(value[:60]) if isinstance(value, str) else str(value).lower()


_text = _plain(str)


def _path(value: Any) -> str:
    return str(_text(value)).replace("\\", "/")


def _choice(choices: Callable[[], Sequence[str]]) -> Reader:
    def read(value: Any) -> Any:
        if value not in choices():
            near = did_you_mean(value.lower(), choices()) if isinstance(value, str) else ""
            raise _wrong(f"must be one of {', '.join(map(repr, choices()))}, not {_show(value)}.{near}")
        return value

    return read


def _several(read: Reader) -> Reader:
    return lambda value: [read(item) for item in (value if isinstance(value, list) else [value])]


def _input(value: Any) -> Any:
    if isinstance(value, int | list):
        raise _wrong('must be a shape in quotes. Write it like "data=batch,3,224,224".')
    parse_input(_text(value))
    return value


def _dims(value: Any) -> dict[str, int]:
    if isinstance(value, dict):
        value = [f"{axis}={_plain(int)(size)}" for axis, size in value.items()]
    return parse_dims(_several(_text)(value))


def _args(value: Any) -> dict[str, object]:
    return value if isinstance(value, dict) else parse_args(_several(_text)(value))


def _runtimes(value: Any) -> list[str]:
    names = [name.strip() for text in _several(_text)(value) for name in text.split(",")]
    return list(dict.fromkeys(map(_choice(lambda: registry.names("runtimes")), names)))


def _opsets(value: Any) -> list[int]:
    return list(dict.fromkeys(_several(_plain(int))(value)))


def _numbers(value: Any) -> Any:
    """One number, a list of them, or text as the command line takes it."""
    return _text(value) if isinstance(value, str) else ",".join(map(str, _several(_plain(float))(value)))


def _file_name(value: Any) -> Any:
    if not re.fullmatch(r"[^/\\:.][^/\\:]*", _text(value)):
        raise _wrong('must be a plain file name, like "net.onnx". Choose the folder with --out-dir.')
    return value


def _reason(value: Any) -> Any:
    if isinstance(value, bool):
        raise _wrong('must give the reason for the expected failure, like xfail = "no converter for RoIWarp".')
    return _text(value)


def read_seconds(value: Any) -> float:
    seconds: float = _plain(float)(value)
    if not 0 < seconds < math.inf:
        raise _wrong(f"must be a positive number of seconds, not {seconds:g}. Try 600.")
    return seconds


def read_bytes(value: Any) -> int:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([kmgt])(i?)b?", str(value).strip().lower())
    if not found or not float(found[1]):
        raise _wrong(f'must be a size with its unit, like "4GB" or "512MiB", not {_show(value)}.')
    return math.ceil(float(found[1]) * math.pow(1024 if found[3] else 1000, "kmgt".index(found[2]) + 1))


_paths, _flag = _several(_path), _plain(bool)
_READERS: dict[Kind, Reader] = {
    "text": _text,
    "path": _path,
    "flag": _flag,
    "integer": _plain(int),
    "number": _plain(float),
    "framework": _choice(lambda: registry.names("exporters")),
    "names": _several(_text),
    "paths": _paths,
    "inputs": _several(_input),
    "sizes": _dims,
    "settings": _args,
}


def _key_for(parameter: str, option: Option) -> Key:
    return Key(parameter, _choice(lambda: option.choices) if option.choices else _READERS[option.kind])


KEYS = {
    # The options of `onnxport export`, each under its long name. `out` and `opset` are replaced below.
    "source": Key("source", _path),
    **{option.flag.removeprefix("--"): _key_for(name, option) for name, option in options_of(ExportOptions).items()},
    # The options of `onnxport optimize` that `export` lacks, and `optimize` itself.
    "optimize": Key("optimize", _flag),
    "precision": Key("precision", _choice(lambda: ("fp16", "int8", "int4"))),
    "prefer": Key("prefer", _choice(lambda: ("speed", "size", "accuracy"))),
    "text-file": Key("text_file", _path),
    "min-agreement": Key("min_agreement", _plain(float)),
    "max-perplexity": Key("max_perplexity", _plain(float)),
    "min-similarity": Key("min_similarity", _plain(float)),
    "embed-preprocessing": Key("embed_preprocessing", _flag),
    # The numbers that prepare a photo, which both commands take.
    **{word: Key(word, _numbers) for word in ("size", "resize", "scale", "mean", "std")},
    # The fields of `Model`.
    "name": Key("name", _text),
    "out": Key("file_name", _file_name),
    "opset": Key("opsets", _opsets),
    "opsets": Key("opsets", _opsets),
    "runtimes": Key("runtimes", _runtimes),
    "xfail": Key("xfail", _reason),
    "timeout": Key("timeout", read_seconds),
    "memory": Key("memory", read_bytes),
}
PATH_KEYS = {spelling: key.parameter for spelling, key in KEYS.items() if key.read in (_path, _paths)}
OPTIMIZING_PARAMETERS = ("precision", "fuse", "embed_preprocessing")
"""Each of these implies `optimize`."""
OPTIMIZE_PARAMETERS = (
    *OPTIMIZING_PARAMETERS,
    "min_similarity",
    "min_agreement",
    "max_perplexity",
    "prefer",
    "text_file",
)
