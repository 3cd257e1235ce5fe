"""Options of the commands that run a model in a runtime."""

from __future__ import annotations

from collections.abc import Callable

import click

from onnxport._cli.options import F, completing, together


def runtimes_option(help: str) -> Callable[[F], F]:
    """Adds the parameter `runtimes`."""
    return click.option(
        "--runtime", "runtimes", multiple=True, metavar="A,B,...", shell_complete=completing("runtimes"), help=help
    )


def runtime_options(function: F) -> F:
    """Adds the parameters `device` and `time_limit`."""
    return together(
        click.option(
            "--device",
            type=click.Choice(["cpu", "cuda"]),
            default="cpu",
            show_default=True,
            help="Where to run. With cuda, the work must be shown to have run on the GPU.",
        ),
        click.option(
            "--time-limit",
            type=float,
            default=600,
            show_default=True,
            metavar="SECONDS",
            help="How long one runtime may take.",
        ),
    )(function)
