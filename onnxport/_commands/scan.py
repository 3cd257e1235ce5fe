"""`scan`."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from onnxport._base import registry
from onnxport._base.arguments import checks_types
from onnxport._base.problems import (
    OnnxportError,
    Problem,
    Progress,
    Report,
    StrPath,
    UsageError,
    counted,
    no_progress,
    reporting,
)
from onnxport._exporting.contract import Exporter
from onnxport._formats.ownership import refuse_other_kind
from onnxport._scan.entries import FoundModel, give_names, models_in
from onnxport._scan.files import read_tree
from onnxport._scan.writing import Manifest

__all__ = ["ScanReport", "scan"]


@dataclass(kw_only=True)
class ScanReport(Report):
    """The status is ok if any model was found, whatever it needs."""

    files: int = 0
    """How many were looked at."""
    models: list[FoundModel] = field(default_factory=list)
    manifest: Path | None = None


@checks_types
def scan(folder: StrPath, output: StrPath | None = None, *, progress: Progress = no_progress) -> ScanReport:
    """Find the models under `folder`, and add those that it lacks to the manifest `output`. No code of theirs runs."""
    report = ScanReport()
    with reporting(report):
        root = os.fspath(Path(folder))
        if not os.path.isdir(root):
            what = "this is a file. Name its folder." if os.path.exists(root) else "no such folder. Check the path."
            raise UsageError("not_a_folder", what, file=root)
        if output is not None:
            refuse_other_kind(Path(output), "a manifest", [".toml"], rb"# Made by `onnxport scan`|.*\[\[model\]\]")
        manifest = None if output is None else Manifest(Path(output), report.warnings)
        exporters = _exporters(report.warnings)
        tree = read_tree(root, exporters, report.warnings, progress)
        report.files, report.warnings = tree.count, [*report.warnings, *tree.unreadable]
        report.models = _nameable(models_in(tree, exporters, report.warnings, progress), report.warnings)
        if not report.models:
            message = f"no model was found among its {counted(tree.count, 'file')}."
            raise UsageError("no_models", message, advice="Unpack any archive, or name another folder.", file=root)
        names = [manifest.name_of(model) if manifest else None for model in report.models]
        new = [model for model, name in zip(report.models, names, strict=True) if name is None]
        give_names(report.models, root, [])
        give_names(new, root, manifest.names if manifest else [])
        for model, name in zip(report.models, names, strict=True):
            if name is not None:
                model.name, model.state = name or model.name, "listed"
            if manifest and name in manifest.settled:
                model.needs = [need for need in model.needs if need.code in ("environment", "repair")]
        if manifest and output is not None:
            manifest.add(new)
            report.manifest = Path(output)
    return report


def _exporters(warnings: list[Problem]) -> dict[str, Exporter]:
    """A broken plugin does not stop the others."""
    found = {}
    for name in registry.names("exporters"):
        try:
            found[name] = registry.load("exporters", name)()
        except OnnxportError as error:
            warnings += error.problems
    return found


def _nameable(models: list[FoundModel], warnings: list[Problem]) -> list[FoundModel]:
    """A manifest is UTF-8, and reads a backslash as a slash."""
    kept = []
    for model in models:
        paths = "".join(filter(None, (model.source, model.weights, model.expect))).replace(os.sep, "/")
        if "\\" in paths or paths.encode(errors="replace").decode() != paths:
            message = "a manifest cannot name this model, since a path has a backslash or is not UTF-8. Rename it."
            warnings.append(Problem("bad_path", message, model._file))
        else:
            kept.append(model)
    return kept
