"""`onnxport check`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import onnxport
from onnxport._cli.options import FILE, api_arguments, report_options
from onnxport._cli.runtime_options import runtimes_option

if TYPE_CHECKING:
    from onnxport._check.findings import FileCheck


@click.command("check")
@click.argument("models", metavar="MODEL.onnx|FOLDER...", nargs=-1, required=True, type=FILE)
@click.option("--no-run", is_flag=True, help="Do not load or run the model in ONNX Runtime.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--dim", "dims", multiple=True, metavar="NAME=N", help="The first size to try on a dynamic axis.")
@runtimes_option("Other runtimes in which the model must load and agree.")
@click.option(
    "--time-limit", type=float, default=120, show_default=True, metavar="SECONDS", help="How long one file may take."
)
@report_options
def command(models: tuple[str, ...], no_run: bool, as_json: bool, verbose: bool, **options: Any) -> None:
    """List everything that is wrong with ONNX files, and run them.

    \b
    onnxport check model.onnx
    onnxport check models/*.onnx --strict
    onnxport check gpt2/
    onnxport check model.onnx --runtime openvino
    """
    from onnxport._cli.terminal import execute

    execute(
        lambda progress: onnxport.check(*models, run=not no_run, **api_arguments(options), progress=progress),
        _render,
        as_json=as_json,
        verbose=verbose,
    )


def _render(report: onnxport.CheckReport) -> None:
    from onnxport._base.problems import counted
    from onnxport._cli.terminal import say, table

    for result in report.files:
        facts = [f"opset {result.opset}"] if result.opset else []
        facts += [] if result.nodes is None else [counted(result.nodes, "node")]
        facts += [counted(len(result.problems), "fault")] if result.problems else []
        facts += [counted(len(result.warnings), "warning")] if result.warnings else []
        label, colour = ("ok", "green") if result.ok else ("failed", "red")
        say(f"{result.file} ({', '.join(facts)})", label=label, colour=colour)
        table([*(_details(result) if result.ok and len(report.files) == 1 else ()), *_runtime_rows(result)])


def _details(result: FileCheck) -> list[tuple[str, object]]:
    from onnxport._base.problems import counted

    sizes = "; ".join(f"{axis} {', '.join(map(str, sorted(tried)))}" for axis, tried in result.sizes.items())
    ran = f"in ONNX Runtime on {counted(result.runs, 'made-up input')}{f' ({sizes})' if sizes else ''}"
    return [
        *(("input", spec) for spec in result.inputs),
        *(("output", spec) for spec in result.outputs),
        ("ran", ran if result.runs else "no"),
    ]


def _runtime_rows(result: FileCheck) -> list[tuple[str, object]]:
    return [
        (row.name, f"matches, error {row.max_error:.1e}" if row.status == "matches" else row.status.replace("_", " "))
        for row in result.runtimes
    ]
