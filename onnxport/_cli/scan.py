"""`onnxport scan`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

import onnxport
from onnxport._cli.options import FILE, report_options

if TYPE_CHECKING:
    from onnxport._scan.entries import FoundModel

_STATES = {
    "ready": "ready",
    "blocked": "blocked",
    "incomplete": "to complete",
    "alternative": "alternative",
    "listed": "listed",
}


@click.command("scan")
@click.argument("folder", type=FILE)
@click.option("-o", "--out", "output", type=FILE, metavar="MANIFEST.toml", help="Write a manifest, or add to this one.")
@report_options
def command(as_json: bool, verbose: bool, folder: str, output: str | None) -> None:
    """Find the models under a folder, say what each needs, and write a manifest for smoke.

    Files are told by their content, and no code among them is run.

    \b
    onnxport scan models/ -o models.toml
    """
    from onnxport._cli.terminal import execute

    execute(
        lambda progress: onnxport.scan(folder, output, progress=progress), _render, as_json=as_json, verbose=verbose
    )


def _render(report: onnxport.ScanReport) -> None:
    from onnxport._base.problems import counted
    from onnxport._base.shell import shell_words
    from onnxport._cli.terminal import say, table
    from onnxport._scan.writing import NEEDS

    if not report.ok:
        return
    rows = [("name", "framework", "state", "needs", "files")]
    for model in report.models:
        needs = ", ".join(dict.fromkeys(NEEDS[need.code] for need in model.needs)) or "nothing"
        files = " + ".join(filter(None, (model.source, model.weights)))
        is_open = model.state == "ready" and any(need.code != "environment" for need in model.needs)
        rows.append((model.name, model.framework, "to check" if is_open else _STATES[model.state], needs, files))
    table(rows, indent="")
    for line in _details(report.models):
        say(line)
    say()
    found = f"Found {counted(len(report.models), 'model')} among {counted(report.files, 'file')}."
    if report.manifest is None:
        say(f"{found} To write a manifest, add -o models.toml.")
        return
    added = sum(model.state != "listed" for model in report.models)
    comments = sum(model.state in ("incomplete", "alternative") for model in report.models)
    how = f", with {comments:,} commented out" if comments else ""
    say(f"{found} Added {added:,} to {report.manifest}{how}." if added else f"{found} {report.manifest} has them all.")
    if comments == len(report.models):
        say("Next: complete an entry there, and remove the # before its lines.")
        return
    say(f"Next: {shell_words(['onnxport', 'smoke', report.manifest, '--record', '--out-dir', 'onnx'])}")


def _details(models: Sequence[FoundModel]) -> list[str]:
    """What the models need, after an empty line. An environment is named once for all the models of its framework."""
    details: dict[str, list[str]] = {}
    for model in (model for model in models if model.state not in ("incomplete", "alternative")):
        for need in (need for need in model.needs if model.state != "listed" or need.code in ("environment", "repair")):
            first, *rest = need.lines()
            about = model.framework if need.code == "environment" else model.name
            details[": ".join(filter(None, (about, need.file, first)))] = [f"  {line}" for line in rest]
    lines = [line for first, rest in details.items() for line in (first, *rest)]
    return ["", *lines] if lines else []
