"""Sorting the files under a folder by what they hold. Of most, only the first bytes are read."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxport._base.problems import OnnxportError, Problem, Progress, log
from onnxport._base.tree import folders_under
from onnxport._exporting.contract import Exporter, FileKind
from onnxport._formats import hdf5
from onnxport._formats.opening import open_model
from onnxport._formats.sniff import head, starts_like_onnx

ONNX = "onnx"
_MODEL_NAME = re.compile(
    r"\.(onnx|ort|model|dnn|cntk|prototxt|pb|pth?|pt2|safetensors|h5|hdf5|keras|tflite|gguf)$|-symbol\.json$"
)
_TEST_DATA = re.compile(r"(in|out)put_\d+\.pb")
_LABELS = re.compile(r"(label|synset|class|categor).*\.(txt|json|prototxt)$|\.names$", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    path: str
    framework: str
    kind: FileKind

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)


@dataclass
class Tree:
    files: list[File] = field(default_factory=list)
    unreadable: list[Problem] = field(default_factory=list)
    """About the files that are named like models, but hold none that onnxport reads."""
    recordings: dict[str, list[str]] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)
    """Both of these are by folder."""
    count: int = 0


def read_tree(root: str, exporters: Mapping[str, Exporter], warnings: list[Problem], progress: Progress) -> Tree:
    tree = Tree()
    for folder, names in folders_under(root, warnings, _holds_libraries):
        for name in names:
            path, tree.count = os.path.join(folder, name), tree.count + 1
            if not tree.count % 5000:
                progress(f"Looking: {tree.count:,} files")
            start = head(path)
            if file := _identified(path, start, exporters):
                tree.files.append(file)
            elif start.startswith(b"PK") and start[30:].startswith((b"in/", b"out/")):
                tree.recordings.setdefault(folder, []).append(path)
            elif _LABELS.search(name):
                tree.labels.setdefault(folder, []).append(path)
            elif starts_like_onnx(start) or (_MODEL_NAME.search(name) and not start.startswith(hdf5.MAGIC)):
                _add_onnx(path, start, tree)
    return tree


def _holds_libraries(folder: str) -> bool:
    """Installed packages come with many test models."""
    is_environment = any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
    return is_environment or os.path.basename(folder) in ("site-packages", "node_modules")


def _identified(path: str, start: bytes, exporters: Mapping[str, Exporter]) -> File | None:
    for framework, exporter in exporters.items():
        try:
            if kind := exporter.identify(path, start):
                return File(path, framework, kind)
        except Exception:
            log.debug("the exporter %s could not look at %s", framework, path, exc_info=True)
    return None


def _add_onnx(path: str, start: bytes, tree: Tree) -> None:
    """The error for a file that is not ONNX says what it is."""
    name = os.path.basename(path)
    try:
        open_model(path, will_run=False)
    except OnnxportError as error:
        problem = error.problems[0]
        is_text = problem.code == "other_framework" or "this is text" in problem.message  # such as Caffe's solver
        is_other_text = is_text and not name.endswith(".onnx")
        if problem.code in ("corrupt_file", "truncated_file", "no_graph") and not starts_like_onnx(start):
            problem = Problem("unknown_format", "it is damaged, or in a format that onnxport does not read.", path)
        if _MODEL_NAME.search(name) and not _TEST_DATA.fullmatch(name) and not is_other_text:
            tree.unreadable.append(problem)
        return
    tree.files.append(File(path, ONNX, "model"))
