"""`onnxport inspect`."""

from __future__ import annotations

from typing import Any

import click

import onnxport
from onnxport._base.options import SourceOptions
from onnxport._cli.options import FILE, api_arguments, declared_options, report_options


@click.command("inspect")
@click.argument("source", required=False, type=FILE)
@declared_options(SourceOptions)
@report_options
def command(as_json: bool, verbose: bool, **options: Any) -> None:
    """Describe a model, and say what would not convert.

    SOURCE is anything that export takes, or an ONNX file. A graph needs neither its weights nor its input shapes.
    """
    from onnxport._cli.terminal import execute

    execute(
        lambda progress: onnxport.inspect(**api_arguments(options), progress=progress),
        _render,
        as_json=as_json,
        verbose=verbose,
    )


def _render(report: onnxport.InspectReport) -> None:
    from onnxport._cli.terminal import operator_table, say, table

    if not report.ok:
        return
    table(
        [
            ("format", report.format),
            *(("input", spec) for spec in report.inputs),
            *(("output", spec) for spec in report.outputs),
            ("parameters", "unknown without the weights" if report.parameters is None else f"{report.parameters:,}"),
        ],
        indent="",
    )
    say()
    say("Operators")
    table(report.operators.items())
    if report.unsupported:
        say()
        say(label="Would not convert", colour="red")
        operator_table(problem for problem in report.unsupported if problem.op)
    elif report.framework != "onnx":
        say()
        say("Nothing unsupported was found.")
