"""Options that several commands share. This module is loaded for `--help`, so it imports only click."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(readable=False)
"""Completes as a path, and leaves the checking to the command, which explains more."""


def together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def report_options(function: F) -> F:
    """Adds the parameters `as_json` and `verbose`."""
    return together(
        click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON document."),
        click.option("-v", "--verbose", is_flag=True, help="Show the logs of libraries and workers."),
    )(function)


def _frameworks(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    from onnxport._base.registry import names

    return [name for name in names("exporters") if name.startswith(incomplete)]


def source_options(function: F) -> F:
    """What says how to load a source model. `source_arguments` turns the parameters into the API's."""
    option = click.option
    return together(
        option("--from", "framework", metavar="NAME", shell_complete=_frameworks, help="The source's framework."),
        option(
            "--weights", type=FILE, metavar="FILE[:KEY]|NAME|none", help="A file, published weights, or untrained ones."
        ),
        option("--predict", type=FILE, help="Caffe2's predict net."),
        option("--init", type=FILE, help="Caffe2's init net."),
        option(
            "--input",
            "inputs",
            multiple=True,
            metavar="[NAME=]DIMS[:DTYPE]",
            help="An input, like data=batch,3,227,227. A word is a dynamic axis. Repeatable.",
        ),
        option("--dim", "dims", multiple=True, metavar="NAME=N", help="The example size of a dynamic axis."),
        option("--output", "outputs", multiple=True, metavar="NAME", help="A tensor to use as an output. Repeatable."),
        option("--arg", "args", multiple=True, metavar="KEY=VALUE", help="An argument or a setting. Repeatable."),
        option("--call", multiple=True, metavar="KEY=VALUE", help="A constant argument for forward. Repeatable."),
        option("--batch-statistics", is_flag=True, help="Chainer: normalise with each batch's own statistics."),
        option("--opset", type=int, help="The ONNX opset, from 9 up.  [default: 18]"),
        option("--portable", is_flag=True, help="Write what the runtimes of 2018 read: opset 9, IR 3."),
        option("--trust-pickle", is_flag=True, help="Allow a pickled model, which can run any code."),
        option("--python", type=FILE, help="An interpreter of yours that has the source framework."),
        option("--converters", multiple=True, type=FILE, metavar="FILE.py", help="Your own converters. Repeatable."),
    )(function)


def source_arguments(options: dict[str, Any]) -> dict[str, Any]:
    from onnxport._base.specs import parse_args, parse_dims

    parsed: dict[str, Any] = {"dims": parse_dims(options["dims"]), "args": parse_args(options["args"])}
    if "call" in options:
        parsed["call"] = parse_args(options["call"], "--call")
    return options | parsed
