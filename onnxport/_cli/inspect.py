"""`onnxport inspect`."""

from __future__ import annotations

from typing import Any

import click

import onnxport
from onnxport._base.options import SourceOptions
from onnxport._cli.options import FILE, api_arguments, declared_options, page_option, report_options


@click.command("inspect")
@click.argument("source", required=False, type=FILE)
@declared_options(SourceOptions)
@click.option(
    "--snippet",
    type=click.Choice(["python", "javascript"]),
    help="For an ONNX file: print a whole program that calls it, and nothing else.",
)
@click.option("--layers", is_flag=True, help="Also run it, and give each layer's shape, parameters and time.")
@page_option
@report_options
def command(as_json: bool, verbose: bool, **options: Any) -> None:
    """Describe a model, and say what would not convert.

    SOURCE is anything that export takes, an ONNX file or a task folder. Without --layers, a graph needs
    neither its weights nor its input shapes.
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
    from onnxport._formats.metadata import in_brief

    for part in report.graphs:
        say(str(part.source), label="Graph", colour="cyan")
        _render(part)
        say()
    if not report.format:
        return
    if report.snippet:
        print(report.snippet, end="")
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
    if report.metadata:
        say()
        say("Metadata")
        table((key, in_brief(value)) for key, value in report.metadata.items())
    say()
    say("Operators")
    table(report.operators.items())
    if report.layers:
        _render_layers(report)
    if report.unsupported and report.ok:
        say()
        say(label="Would not convert", colour="red")
        operator_table(problem for problem in report.unsupported if problem.op)
    elif report.framework != "onnx" and report.ok:
        say()
        say("Nothing unsupported was found.")


def _render_layers(report: onnxport.InspectReport) -> None:
    from onnxport._base.durations import show_ms
    from onnxport._cli.terminal import say, table
    from onnxport._runtime.layers import grouped

    rows = [("layer", "shape", "parameters", "time", "share", "operators")]
    for row in grouped(report.layers):
        count, share = f"{row.parameters:,}" if row.parameters else "", "" if row.share is None else f"{row.share:.1%}"
        rows.append(("  " * row.depth + row.name, row.shape, count.rjust(10), show_ms(row.ms), share, row.ops))
    say()
    say("Layers, timed in ONNX Runtime with its optimiser off. A module's row has the sums of the rows under it")
    table(rows)
