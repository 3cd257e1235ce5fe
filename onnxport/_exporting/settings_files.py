"""Reading the configuration files that `--arg NAME=@FILE` names."""

from __future__ import annotations

import itertools
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

from onnxport._base.limits import require_nesting
from onnxport._base.problems import InvalidError
from onnxport._formats.sniff import require_file
from onnxport._formats.text import as_utf8
from onnxport._user_code.settings import FILE

_FORMATS = {".json": "JSON", ".yaml": "YAML", ".yml": "YAML", ".toml": "TOML"}
_SCIENTIFIC = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$")
_MOST_BYTES, _MOST_VALUES = 1 << 20, 1 << 18


def settings_files(args: Mapping[str, object]) -> dict[str, Path]:
    """Other text that starts with an @ is plain text."""
    named = {key: Path(value[1:]) for key, value in args.items() if isinstance(value, str) and value.startswith("@")}
    return {key: path.expanduser() for key, path in named.items() if path.suffix.lower() in _FORMATS}


def with_files_read(args: Mapping[str, object]) -> dict[str, object]:
    files = settings_files(args)
    read = {f"{key}.{FILE}": _read(path) for key, path in files.items()}
    return {key: value for key, value in args.items() if key not in files} | read


def _read(path: Path) -> object:
    import yaml  # it is slow to load

    kind = _FORMATS[path.suffix.lower()]
    if require_file(path).stat().st_size > _MOST_BYTES:
        raise InvalidError("limit_exceeded", "a configuration file can have at most 1 MiB. Check its name.", file=path)
    try:
        text = as_utf8(path.read_bytes(), "replace").decode(errors="replace")
        values = {"JSON": json.loads, "YAML": _load_yaml, "TOML": tomllib.loads}[kind](text)  # type: ignore[operator]
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        message = f"this is not plain {kind} ({' '.join(str(error).split())[:200]})."
        raise InvalidError("bad_config", f"{message} Correct it, or give its fields with --arg.", file=path) from None
    if not isinstance(values, dict):
        raise InvalidError("bad_config", "it holds no named fields. Pass the model's configuration.", file=path)
    return _plain(values, path, itertools.count(), 0)


def _load_yaml(text: str) -> object:
    """PyYAML's own rules would take a number like 1e-5 for text."""
    import yaml

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_implicit_resolver("tag:yaml.org,2002:float", _SCIENTIFIC, list("-+0123456789"))
    return yaml.load(text, Loader)


def _plain(item: object, path: Path, count: Iterator[int], depth: int) -> object:
    """As a Python literal, which any interpreter can read. YAML's references can repeat a part without end."""
    require_nesting(depth, path)
    if next(count) > _MOST_VALUES:
        raise InvalidError("limit_exceeded", f"it has more than {_MOST_VALUES:,} values. Check its name.", file=path)
    if isinstance(item, dict):
        return {key if isinstance(key, int) else str(key): _plain(v, path, count, depth + 1) for key, v in item.items()}
    if isinstance(item, list):
        return [_plain(part, path, count, depth + 1) for part in item]
    return item if item is None or isinstance(item, int | float) else str(item)
