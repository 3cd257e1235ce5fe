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
@click.option(
    "--snippet",
    type=click.Choice(["python", "javascript"]),
    help="For an ONNX file: print a whole program that calls it, and nothing else.",
)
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
        table((key, _brief(value)) for key, value in report.metadata.items())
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


def _brief(value: object) -> str:
    """`--json` has all of it."""
    from onnxport._base.problems import listing

    if isinstance(value, dict):
        return "; ".join(f"{key} {_brief(part)}" for key, part in value.items() if part is not None)
    if isinstance(value, list | tuple):
        return listing(map(_brief, value), 10)
    return f"{value:g}" if isinstance(value, float) else str(value)[:200] + "..." * (len(str(value)) > 200)
