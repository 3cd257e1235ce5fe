"""Moving a staged model, and its data file if it has one, into place."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import onnx

from onnxport._base.open_files import move, release
from onnxport._base.staging import exclusive, inherit_access, writing
from onnxport._formats.ownership import data_files, models_using, refuse_foreign_data
from onnxport._formats.writer import data_path


def publish(staged: Path, target: Path) -> None:
    """At every instant `target` is a whole model, the old or the new.

    Two files cannot be renamed as one. So when a data file is replaced, `target` first becomes a model that reads a
    spare copy of the new data, and only then are the real data and the real model moved in.
    """
    staged_data, data = data_path(staged), data_path(target)
    spares = [data.with_name(f"{data.name}.new{index}") for index in (0, 1)]
    release(staged.parent)
    with writing(target), exclusive(target.parent):
        in_use = {path.name for path in data_files(target)} if any(map(os.path.lexists, (data, *spares))) else set()
        inherit_access(staged, target)
        if has_data := staged_data.exists():
            refuse_foreign_data(data, target)
            inherit_access(staged_data, data if data.exists() else target)
            if data.name in in_use:
                _switch_to_spare(staged, target, next(spare for spare in spares if spare.name not in in_use))
            move(staged_data, data)
        move(staged, target)
        for old in [data, *spares] if data.name in in_use and not has_data else spares:
            if old.exists() and not models_using(old):
                old.unlink()


def _switch_to_spare(staged: Path, target: Path, spare: Path) -> None:
    model = onnx.load(staged, load_external_data=False, format="protobuf")
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = spare.name
    interim, copy = staged.with_name(staged.name + ".interim"), staged.with_name(spare.name)
    interim.write_bytes(model.SerializeToString())
    shutil.copyfile(data_path(staged), copy)
    inherit_access(copy, data_path(staged))
    inherit_access(interim, staged)
    move(copy, spare)
    move(interim, target)
