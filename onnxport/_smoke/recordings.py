"""Where each model of a manifest has its recording, and which models `--record` records."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnxport._base.problems import Problem
from onnxport._formats.recording import is_ours
from onnxport._smoke.manifest import Model


def with_recordings(models: Sequence[Model], manifest: Path, record: bool, warnings: list[Problem]) -> list[Model]:
    """A model with no `expect` has its recording in the folder MANIFEST.recordings, if there is one for it.

    A recording that several models share is made by the first. One that onnxport did not write may be the only trace
    of a machine that is gone, so it is compared with and not replaced.
    """
    home, made, found = manifest.parent, dict[str, str](), []
    names = [model.options.get("expect", f"{manifest.stem}.recordings/{model.stem}.npz") for model in models]
    paths = [os.path.realpath(home / os.path.expanduser(_as_file_name(name))) for name in names]
    for model, path in zip(models, paths, strict=True):
        if record and _can_expect(model) and not model.is_onnx_in(home) and (is_ours(path) or not os.path.exists(path)):
            made.setdefault(path, model.name)
    for model, name, path in zip(models, names, paths, strict=True):
        if record and path not in made:
            warnings += _not_recorded(model, home, name, exists=os.path.exists(path))
        if _can_expect(model) and (path in made or os.path.exists(path)):
            model = replace(model, options={**model.options, "expect": name}, records=made.get(path) == model.name)
        found.append(model)
    return found


def _as_file_name(name: str) -> str:
    """In the C locale, Python cannot pass other letters to the system unless they are escaped."""
    return os.fsdecode(name.encode()) if sys.getfilesystemencoding() == "ascii" else name


def _can_expect(model: Model) -> bool:
    return "task" not in model.options and model.options.get("verify") != "off"


def _not_recorded(model: Model, home: Path, name: str, *, exists: bool) -> list[Problem]:
    if not exists:
        reason = "it is ONNX already" if _can_expect(model) else 'it has a task, or verify is "off"'
        return [Problem("not_recorded", f"{model.name} was not recorded, because {reason}.")]
    if _can_expect(model) and not model.is_onnx_in(home):
        message = f"{model.name} was compared with this recording, which onnxport did not write and left as it is."
        return [Problem("not_recorded", f"{message} To record it anew, move the file away.", name)]
    return []
