"""`onnxport capture`."""

from __future__ import annotations

from typing import Any

import click

import onnxport
from onnxport._base.options import NOT_FOR_CAPTURE, CaptureOptions, options_of
from onnxport._cli.export import render
from onnxport._cli.options import FILE, api_arguments, export_option, page_option, report_options, together


@click.command("capture", context_settings={"allow_interspersed_args": False})
@click.argument("source", nargs=-1, type=FILE, metavar="-- SCRIPT.py [ARGUMENT]...")
@together(*(export_option(name) for name in options_of(CaptureOptions) if name not in NOT_FOR_CAPTURE))
@page_option
@report_options
def command(as_json: bool, verbose: bool, **options: Any) -> None:
    """Run a project's own script, and convert the model that it calls.

    The script really runs, as it would under Python: it can write files, download and print. It is stopped after
    --calls calls of the model, or at a backward pass. Those calls give the inputs, and the file is verified on them.

    \b
    onnxport capture -o depth.onnx -- run.py --encoder vits --img-path photos/
    onnxport capture --module Sam.image_encoder -o encoder.onnx -- amg.py --input photo.jpg
    onnxport capture --python .venv/bin/python -o denoiser.onnx -- -m denoiser.enhance --noisy_dir noisy/
    """
    from onnxport._cli.terminal import execute_script

    execute_script(
        lambda progress, show: onnxport.capture(**api_arguments(options), progress=progress, on_output=show),
        _render,
        as_json=as_json,
        verbose=verbose,
    )


def _render(report: onnxport.CaptureReport) -> None:
    from onnxport._base.problems import counted
    from onnxport._base.shell import shell_words
    from onnxport._cli.terminal import say

    if report.options:
        say(
            f"{counted(report.calls, 'call')} of {report.module}: {shell_words(report.options)}",
            label="Captured",
            colour="green",
        )
    render(report)
