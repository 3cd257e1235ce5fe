"""Writing a manifest for the models that were found. One that exists is only added to."""

from __future__ import annotations

import json
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxport._base.problems import InvalidError, Problem, UsageError, printable
from onnxport._base.staging import replacing
from onnxport._formats.ownership import files_named
from onnxport._scan.entries import FoundModel
from onnxport._scan.files import ONNX
from onnxport._smoke.keys import PATH_KEYS
from onnxport._smoke.text import read_text, read_toml

NEEDS = {
    "shape": "a shape",
    "weights": "weights",
    "graph": "a graph",
    "converter": "a converter",
    "choice": "a choice",
    "environment": "an environment",
    "source": "its code",
    "repair": "repair",
}
_HEADER = """\
# Made by `onnxport scan`, for `onnxport smoke`. Any option of `onnxport export` is a key. Paths start at this file.
# Edit it freely: another scan only adds the models that are new.

# Once the models are recorded, enable this, so that one which is not verified fails.
# [defaults]
# verify = "require"
"""
_SEEN_TITLE = "# The next scan will not add these again, even if you delete their entries."
_SEEN = re.compile(r"^# seen: (\[.*\])", re.MULTILINE)
_Files = tuple[str | None, str | None]
"""The real paths of a model's source and its weights."""


class Manifest:
    def __init__(self, path: Path, warnings: list[Problem]) -> None:
        self._path, self._home = path, os.path.realpath(path.parent)
        is_new = not path.exists() or (path.is_file() and not path.stat().st_size)
        self._text = "" if is_new else read_text(path, warnings)
        document = {} if is_new else read_toml(path, PATH_KEYS, [])
        tables = document.get("model", [])
        if document.keys() - {"model", "defaults"} or not isinstance(tables, list):
            advice = "Choose another name for the manifest."
            raise UsageError("output_not_ours", "this file exists, and is not a manifest.", advice=advice, file=path)
        entries = [table for table in tables if isinstance(table, dict)]
        self.names = [str(table.get("name", "")) for table in entries]
        self.settled = {name for name, table in zip(self.names, entries, strict=True) if "xfail" not in table}
        """The names of the entries that are expected to work."""
        self._listed = {self._files_of(table): name for name, table in zip(self.names, entries, strict=True)}
        for line in _SEEN.findall(self._text):
            with suppress(ValueError):
                seen = dict(zip(("source", "weights"), json.loads(line), strict=False))
                self._listed.setdefault(self._files_of(seen), "")

    def _files_of(self, table: dict[str, Any]) -> _Files:
        source, weights = table.get("source") or table.get("predict"), table.get("weights") or table.get("init")
        return self._real(str(source)) if source else None, self._real(str(weights)) if weights else None

    def _real(self, text: str) -> str:
        path = os.path.join(self._home, os.path.expanduser(text.removeprefix("hf:")).replace("\\", "/"))
        return os.path.realpath(next(files_named([path]), path))

    def name_of(self, model: FoundModel) -> str | None:
        """Its name in the manifest, which is empty if it was there once. An entry need not name weights beside it."""
        source, weights = (path and os.path.realpath(path) for path in _paths_of(model))
        known: list[_Files] = [(source, weights)]
        is_beside = not weights or os.path.dirname(weights) == os.path.dirname(source or "")
        if source and is_beside and model.state != "alternative":
            known += [(source, None), (os.path.dirname(source), None)]
        if not (source and weights):  # the user may have completed it
            known += [files for files in self._listed if (source or weights) in files]
        return next((self._listed[files] for files in known if files in self._listed), None)

    def add(self, models: Sequence[FoundModel]) -> None:
        if not models:
            return
        entries = ("\n".join(self._entry(model)) for model in models)
        seen = ([path and self._relative(path) for path in _paths_of(model)] for model in models)
        index = "\n".join([_SEEN_TITLE, *(f"# seen: {json.dumps(files)}" for files in seen)])
        added = "\n" + "\n\n".join([*entries, index]) + "\n"
        old = self._text or _HEADER
        if re.search(r"^model *=", old, re.MULTILINE):
            advice = "Write each as a [[model]] table, or choose another name for the manifest."
            raise InvalidError("bad_manifest", "no model can be added to its list.", advice=advice, file=self._path)
        newline = "\r\n" if self._text and b"\r" in self._path.read_bytes() else "\n"
        with replacing(os.path.realpath(self._path) if self._path.is_symlink() else self._path) as staged:
            staged.write_text(old + "\n" * (not old.endswith("\n")) + added, encoding="utf-8", newline=newline)

    def _relative(self, path: str) -> str:
        """A path outside the manifest's folder goes by its real folder, so that `..` means what it seems to."""
        real = os.path.abspath(path)
        if not real.startswith(self._home + os.sep):
            real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        with suppress(ValueError):  # on Windows it may lie on another drive
            real = os.path.relpath(real, self._home)
        return ("./" if real.startswith("~") else "") + Path(real).as_posix()

    def _entry(self, model: FoundModel) -> Iterator[str]:
        for need in model.needs:
            first, *details = need.lines()
            about = f"{os.path.basename(need.file)}: " if need.file else ""
            if need.code != "environment":  # that is about this machine alone
                yield from (
                    f"# {line}" for line in textwrap.wrap(printable(f"Needs {NEEDS[need.code]}: {about}{first}"), 116)
                )
                yield from (f"#   {printable(line)}" for line in details)
        is_code, prefix = model.state == "incomplete", "# " if model.state in ("incomplete", "alternative") else ""
        source = model.source and self._relative(model._file) + model.source.removeprefix(model._file)
        keys: dict[str, object] = {"name": model.name, "from": None if model.framework == ONNX else model.framework}
        keys |= {"source": source or "FILE.py:CLASS", "weights": model.weights and self._relative(model.weights)}
        keys |= {
            "input": model.inputs or ["x=batch,C,H,W"] * is_code,
            "expect": model.expect and self._relative(model.expect),
        }
        if is_code and any(need.code == "weights" for need in model.needs):
            keys["weights"] = "FILE"
        if model.state == "blocked":
            keys["xfail"] = "it needs " + " and ".join(NEEDS[x.code] for x in model.needs if x.code != "environment")
        yield f"{prefix}[[model]]"
        yield from (f"{prefix}{key} = {_toml(value)}" for key, value in keys.items() if value)
        if model.labels:
            yield f"# labels = {_toml(self._relative(model.labels))}"


def _paths_of(model: FoundModel) -> _Files:
    return model.source and model._file, model.weights


def _toml(value: object) -> str:
    """JSON's strings and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
