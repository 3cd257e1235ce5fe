"""The script to run: checking its command line, and telling its framework."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from onnxport._base import registry
from onnxport._base.job import Job
from onnxport._base.problems import InvalidError, UsageError, log
from onnxport._exporting.contract import Exporter
from onnxport._formats.python_imports import module_files
from onnxport._formats.sniff import head, require_file

_USUAL = "pytorch"


def main_file(words: Sequence[str]) -> Path | None:
    """The file that `python WORDS` would run. It is None for a module that only another interpreter has."""
    if words[:1] == ["-m"] and words[1:]:
        name, roots = words[1], [Path.cwd(), *map(Path, sys.path)]
        found = [*module_files(f"{name}.__main__", roots)] if name.replace(".", "_").isidentifier() else []
        return next((file for file in found if file.stem in ("__main__", name.rpartition(".")[2])), None)
    example = "Write the script and its arguments after --, like: onnxport capture -o out.onnx -- demo.py photo.jpg"
    if not words or words[0].startswith("-"):
        raise UsageError("no_source", f"no script was named. {example}")
    if re.fullmatch(r"python[\d.]*(\.exe)?", os.path.basename(words[0])):
        raise UsageError("bad_source", f"leave out {words[0]}, or name that interpreter with --python. {example}")
    start = head(path := require_file(words[0]))
    if b"\0" in start or path.suffix in (".sh", ".bat", ".ipynb"):
        advice = "Name the .py file that runs the model. `jupyter nbconvert --to script` makes one of a notebook."
        raise InvalidError("not_a_script", "this is no Python script.", advice=advice, file=path)
    return path


def framework_of(file: Path | None) -> str:
    """The one whose library the script imports, by itself or through the project's other files."""
    found = []
    for name in registry.names("exporters") if file else ():
        try:
            exporter: Exporter = registry.load("exporters", name)()
            if type(exporter).capture is not Exporter.capture and exporter.recognises(Job(source=f"{file}:model")):
                found.append(name)
        except Exception:
            log.debug("the exporter %s could not look at the script", name, exc_info=True)
    if len(found) > 1:
        options = " or ".join(f"--from {name}" for name in found)
        raise UsageError("ambiguous_source", f"the script imports several frameworks. Add {options}.", file=file)
    return found[0] if found else _USUAL
