"""Options that several commands share. This module is loaded for `--help`, so it imports little."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from onnxport._base.options import REPEATABLE, CaptureOptions, Kind, SourceOptions, options_of

if TYPE_CHECKING:
    from onnxport._base.registry import Group

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(readable=False)
"""Completes as a path, and leaves the checking to the command, which explains more."""


def together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _only_once(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> str | None:
    """The callback of a `multiple` option that names one input. Click would keep only the last of several."""
    if len(set(values)) > 1:
        raise click.BadParameter(f"it takes one file, and was given {len(values)}. Run the command once for each.")
    return values[0] if values else None


def one_input(flag: str, metavar: str, help: str) -> Callable[[F], F]:
    return click.option(flag, type=FILE, multiple=True, callback=_only_once, metavar=metavar, help=help)


def report_options(function: F) -> F:
    """Adds the parameters `as_json` and `verbose`."""
    return together(
        click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON document."),
        click.option("-v", "--verbose", is_flag=True, help="Show the logs of libraries and workers."),
    )(function)


def page_option(function: F) -> F:
    """Adds the parameter `report`."""
    help = "Also write the report as one web page, even if the command fails."
    return click.option("--report", type=FILE, metavar="PAGE.html", help=help)(function)


def answer_options(function: F) -> F:
    """Adds the limits on a lower precision, and the texts that judge it."""
    similarity = "The least cosine with the original.  [default: 0.999 for fp16, 0.99 for int8, 0.98 for int4]"
    agreement = "The least share of the decisive answers that is kept.  [default: 0.95]"
    perplexity = "A language model's largest perplexity, as a multiple of the original's."
    perplexity += "  [default: 1.01 for fp16, 1.02 for int8, 1.25 for int4]"
    return together(
        click.option("--min-agreement", type=float, metavar="X", help=agreement),
        click.option("--max-perplexity", type=float, metavar="X", help=perplexity),
        click.option("--min-similarity", type=float, metavar="X", help=similarity),
        one_input("--text-file", "FILE", "Samples for a text model, one on each line."),
    )(function)


def completing(group: Group) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Shell completion for the name of a plugin, also the last of several that commas separate."""

    def complete(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
        from onnxport._base.registry import names

        before, comma, last = incomplete.rpartition(",")
        return [before + comma + name for name in names(group) if name.startswith(last)]

    return complete


_EXPORT_OPTIONS = options_of(CaptureOptions)
_KINDS: dict[Kind, dict[str, Any]] = {
    "path": {"type": FILE},
    "paths": {"type": FILE},
    "flag": {"is_flag": True},
    "integer": {"type": int},
    "number": {"type": float},
    "framework": {"shell_complete": completing("exporters")},
}


def declared_options(holder: type[SourceOptions]) -> Callable[[F], F]:
    """Adds a parameter for each of the class's options. `api_arguments` turns them into the API's."""
    return together(*map(export_option, options_of(holder)))


def export_option(name: str) -> Callable[[F], F]:
    """Adds the parameter `name`, with the flag and the help that it has in `export` or `capture`."""
    option = _EXPORT_OPTIONS[name]
    details = {"multiple": option.kind in REPEATABLE, "metavar": option.metavar, **_KINDS.get(option.kind, {})}
    if option.choices:
        details["type"] = click.Choice(option.choices)
    if option.default:
        details |= {"default": option.default, "show_default": True}
    return click.option(*filter(None, (option.short_flag, option.flag)), name, help=option.help, **details)


def api_arguments(parameters: dict[str, Any]) -> dict[str, Any]:
    """Parse those of a command's parameters that `export` also has. Call it where errors are reported."""
    from onnxport._base.specs import parse_args, parse_dims

    arguments = dict(parameters)
    for name, option in _EXPORT_OPTIONS.items():
        if isinstance(texts := parameters.get(name), tuple):
            if option.kind == "sizes":
                arguments[name] = parse_dims(texts)
            elif option.kind == "settings":
                arguments[name] = parse_args(texts, option.flag)
            else:
                arguments[name] = list(texts)  # as `data`, a tuple would be the inputs of one sample
    return arguments
