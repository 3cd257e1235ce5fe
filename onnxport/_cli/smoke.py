"""`onnxport smoke`."""

from __future__ import annotations

import sys
from typing import Any

import click

from onnxport._cli.options import FILE, page_option, report_options


@click.command("smoke")
@click.argument("manifest", type=FILE)
@click.option("-k", "select", multiple=True, metavar="PATTERN", help="Only names that hold or match it. Repeatable.")
@click.option("--shard", metavar="I/N", help="Run part I of N, counting from 1. The split is the same everywhere.")
@click.option("-j", "--jobs", type=int, default=1, show_default=True, help="How many models run at once.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For each model without its own.  [default: 900]")
@click.option("--memory", metavar="SIZE", help="Resident memory for each model without its own limit, like 4GB.")
@click.option("--out-dir", type=FILE, metavar="FOLDER", help="Keep the exported models here.")
@click.option("--record", is_flag=True, help="Save each framework's own results, for later runs without it.")
@click.option("--junit", type=FILE, metavar="FILE", help="Write a JUnit XML report.")
@click.option("--markdown", type=FILE, metavar="FILE", help="Write a Markdown summary.")
@page_option
@report_options
def command(as_json: bool, verbose: bool, **options: Any) -> None:
    """Export, check and verify every model of a manifest.

    Each model runs in a process of its own, and the exit code is 1 if any fails. A source that is ONNX already is
    checked and compared with its expect. MANIFEST is a TOML file, which scan can write. Its keys are the options of
    export, with name, source, opsets, runtimes, xfail, timeout and memory:

    \b
    [defaults]
    verify = "require"

    \b
    [[model]]
    name = "digits"
    source = "cntk/digits.model"
    expect = "cntk/io.npz"
    """
    from onnxport._base.problems import start_logging
    from onnxport._cli.smoke_display import live_table, log_lines, show_report
    from onnxport._cli.streams import obeys_escapes
    from onnxport._cli.terminal import conclude, note_command_line
    from onnxport._commands.smoke import COMMANDS
    from onnxport._pages.writing import with_page
    from onnxport._smoke.results import SmokeReport
    from onnxport._smoke.suite import SmokeOptions, run_suite

    start_logging(verbose, as_text=True)
    note_command_line()
    live = obeys_escapes(sys.stderr) and not verbose
    with live_table() if live else log_lines(err=as_json) as watch:
        report = with_page("smoke", options, lambda: run_suite(SmokeOptions(**options), COMMANDS, watch), SmokeReport)
    conclude(report, lambda: show_report(report, with_table=live), as_json=as_json)
