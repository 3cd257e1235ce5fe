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
    found, made = [], set()
    for model in models:
        options = model.options
        name = options.get("expect", f"{manifest.stem}.recordings/{model.stem}.npz")
        on_disk = os.fsdecode(name.encode()) if sys.getfilesystemencoding() == "ascii" else name
        path = os.path.realpath(manifest.parent / os.path.expanduser(on_disk))
        can_expect = "task" not in options and options.get("verify") != "off"
        if record and path not in made:
            if not can_expect or model.is_onnx_in(manifest.parent):
                reason = "it is ONNX already" if can_expect else 'it has a task, or verify is "off"'
                warnings += [Problem("not_recorded", f"{model.name} was not recorded, because {reason}.")] * (
                    not os.path.exists(path)
                )
            elif os.path.exists(path) and not is_ours(path):
                message = (
                    f"{model.name} was compared with this recording, which onnxport did not write and left as it is."
                )
                warnings.append(Problem("not_recorded", f"{message} To record it anew, move the file away.", name))
            else:
                model = replace(model, records=name)
                made.add(path)
        has_one = can_expect and (path in made or os.path.exists(path))
        found.append(replace(model, options={**options, "expect": name}) if has_one else model)
    return found
