"""Turning a manifest into the models to run. Every fault in it is reported at once."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxport._base.problems import OnnxportError, Problem, StrPath, UsageError, did_you_mean
from onnxport._formats.sniff import looks_like_onnx
from onnxport._formats.task_folder import is_task_folder
from onnxport._smoke.keys import KEYS, OPTIMIZE_PARAMETERS, OPTIMIZING_PARAMETERS, PATH_KEYS
from onnxport._smoke.text import read_toml

DEFAULT_TIMEOUT = 900.0
_MOST_PROBLEMS = 100


@dataclass(frozen=True, kw_only=True)
class Model:
    """One `[[model]]`, with the defaults filled in."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `export`. Its paths are relative to the manifest."""
    optimize: Mapping[str, Any] | None = None
    """The arguments that only `optimize` takes, or None if the model is not optimised."""
    inherited: Collection[str] = field(default=(), compare=False)
    """The options that only `[defaults]` gives it, like `--weights` or `--arg KEY`. It need not have a use for them."""
    file_name: str | None = None
    opsets: Sequence[int] = ()
    runtimes: Sequence[str] = ()
    xfail: str | None = None
    timeout: float = DEFAULT_TIMEOUT
    memory: int | None = None
    records: bool = False
    """Whether its `expect` is to be written from its framework's results."""

    @property
    def source(self) -> str | None:
        return self.options.get("source") or self.options.get("predict")

    @property
    def stem(self) -> str:
        return _safe_stem(self.name)

    def is_onnx_in(self, home: Path) -> bool:
        """Whether the source is an ONNX file or a task folder. A file so named counts even if it is damaged."""
        path = home / os.path.expanduser(self.options.get("source", ""))
        is_named = path.suffix == ".onnx" and "framework" not in self.options
        return "source" in self.options and (is_named or looks_like_onnx(str(path)) or is_task_folder(path))

    def files(self) -> dict[int | None, str]:
        """The file name for each opset. A task gives a folder."""
        is_folder = "task" in self.options
        name = Path(self.file_name or self.stem + ("" if is_folder else ".onnx"))
        stem, suffix = (name.name, "") if is_folder else (name.stem, name.suffix)
        if len(self.opsets) > 1:
            return {opset: f"{stem}.opset{opset}{suffix}" for opset in self.opsets}
        return {next(iter(self.opsets), None): name.name}


def _safe_stem(name: str) -> str:
    """The name if every file system accepts it, or else its safe characters and a digest that keeps it unique."""
    stem = re.sub(r"[^\w.+-]+", "_", name).lstrip("._-")[:50]
    return name if stem == name else f"{stem or 'model'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def read_manifest(
    path: StrPath, overrides: Mapping[str, Any] | None = None, warnings: list[Problem] | None = None
) -> list[Model]:
    """`overrides` holds fields of `Model` that take the place of those in `[defaults]`."""
    return _Manifest(path).models(read_toml(path, PATH_KEYS, [] if warnings is None else warnings), overrides or {})


class _Manifest:
    def __init__(self, path: StrPath) -> None:
        self._path = path
        self._problems: list[Problem] = []

    def models(self, document: dict[str, Any], overrides: Mapping[str, Any]) -> list[Model]:
        shared, tables = self._sections(document)
        defaults = self._settings(shared, "[defaults]") | dict(overrides)
        models = [self._model(table, number, defaults) for number, table in enumerate(tables, 1)]
        self._require_distinct(models)
        if self._problems:
            raise UsageError.of(self._problems)
        return models

    def _complain(self, code: str, place: str | None, message: str) -> None:
        text = f"{place}: {message}" if place else message
        self._problems += UsageError(code, text, file=self._path, where=place).problems
        if len(self._problems) >= _MOST_PROBLEMS:
            raise UsageError.of(self._problems)

    def _sections(self, document: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        sections = ("model", "defaults")
        for word in document:
            if word not in sections:
                advice = did_you_mean(word.lower()[:60], sections) or " Put it under [defaults] or a [[model]]."
                self._complain("unknown_key", None, f"{word!r} has no meaning at the top of a manifest.{advice}")
        defaults, tables = document.get("defaults", {}), document.get("model", [])
        if not isinstance(defaults, dict):
            self._complain("bad_value", None, "defaults must be one table. Write its heading as [defaults].")
            defaults = {}
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            self._complain("bad_value", None, "model must be a list of tables. Write each heading as [[model]].")
            tables = []
        if not tables and not self._problems:
            self._complain("no_models", None, "it lists no model. Add a [[model]] with a name and a source.")
        return defaults, tables

    def _settings(self, table: dict[str, Any], place: str) -> dict[str, Any]:
        """The table's values by parameter. A faulty one is None."""
        settings: dict[str, Any] = {}
        for word, value in table.items():
            key = KEYS.get(word.replace("_", "-"))
            if key is None:
                advice = did_you_mean(word.lower()[:60], KEYS) or f" The keys are {', '.join(sorted(KEYS))}."
                self._complain("unknown_key", place, f"there is no key {word!r}.{advice}")
            elif key.parameter in settings:
                self._complain("duplicate_key", place, f"{word} is also given in another spelling. Keep one.")
            else:
                try:
                    settings[key.parameter] = key.read(value)
                except OnnxportError as error:
                    settings[key.parameter] = None
                    joint = " " if error.problems[0].code == "bad_value" else ": "
                    self._complain("bad_value", place, f"{word}{joint}{error}")
        return settings

    def _model(self, table: dict[str, Any], number: int, defaults: dict[str, Any]) -> Model:
        name = table.get("name")
        name = unicodedata.normalize("NFC", name) if isinstance(name, str) else None
        place = f"model {name!r}" if name else f"model {number}"
        stated = self._settings(table, place)
        settings = _merged(defaults, stated)
        if "name" not in table:
            self._complain("missing_key", place, 'it has no name. Add one, like name = "resnet".')
        if not settings.keys() & {"source", "predict"}:
            self._complain("missing_key", place, 'it has no source. Add one, like source = "net.prototxt".')
        given = {key: value for key, value in settings.items() if value is not None}
        given["name"] = name or place
        tuning = {key: given.pop(key) for key in OPTIMIZE_PARAMETERS if key in given}
        is_implied = any(tuning.get(key) for key in OPTIMIZING_PARAMETERS)
        given["optimize"] = tuning if given.get("optimize", is_implied) else None
        idle = [key for key in tuning if key not in OPTIMIZING_PARAMETERS]
        if idle and not is_implied and "optimize" not in settings:
            word = idle[0].replace("_", "-")
            self._complain("missing_key", place, f"{word} applies to optimising. Add a precision, or remove it.")
        own = {f.name: given.pop(f.name) for f in dataclasses.fields(Model) if f.name in given}
        return Model(**own, options=given, inherited=_as_options(defaults) - _as_options(stated))

    def _require_distinct(self, models: list[Model]) -> None:
        numbers: dict[str, int] = {}
        owners: dict[str, str] = {}
        for number, model in enumerate(models, 1):
            if (first := numbers.setdefault(model.name, number)) != number:
                message = f"model {first} is also called {model.name!r}. Rename one, say to '{model.name}-2'."
                self._complain("duplicate_name", f"model {number}", message)
                continue
            for file in model.files().values():
                if (owner := owners.setdefault(file.casefold(), model.name)) != model.name:
                    message = f"it would share the file {file} with {owner!r}. Give it another name, or an out."
                    self._complain("duplicate_name", f"model {model.name!r}", message)


def _as_options(settings: Mapping[str, Any]) -> set[str]:
    values = {f"--{word}": settings[key.parameter] for word, key in KEYS.items() if key.parameter in settings}
    tables = {flag: value for flag, value in values.items() if isinstance(value, dict)}
    return {*values, *(f"{flag} {key}" for flag, table in tables.items() for key in table)}


def _merged(defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A model's value replaces the default, except that tables are joined."""
    merged = defaults | own
    for key in own.keys() & defaults.keys():
        if isinstance(own[key], dict) and isinstance(defaults[key], dict):
            merged[key] = defaults[key] | own[key]
    if own.get("portable") and "opsets" not in own:
        merged.pop("opsets", None)  # portable chooses the opset
    return merged
