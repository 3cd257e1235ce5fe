"""The `onnxport` command."""

from __future__ import annotations

import gc
import io
import itertools
import sys
from importlib import import_module

import click

from onnxport._base.signals import treat_all_as_ctrl_c
from onnxport._cli.streams import guarded_streams
from onnxport._version import __version__

_COMMANDS = {
    "export": "Convert a model to ONNX, check it and verify it.",
    "capture": "Run a project's own script, and convert the model that it calls.",
    "optimize": "Make an ONNX model smaller or faster, and measure what it cost.",
    "check": "List everything that is wrong with ONNX files, and run them.",
    "inspect": "Describe a model, and say what would not convert.",
    "run": "Run a model on a photo, arrays or random numbers, or a task folder on text or sound.",
    "compare": "Run a model in several runtimes, or two models in one, and find where they disagree.",
    "bench": "Time a model: in several runtimes, against PyTorch, or by layer.",
    "scan": "Find the models under a folder, say what each needs, and write a manifest for smoke.",
    "smoke": "Export, check and verify every model of a manifest.",
    "env": "List, install and remove frameworks and runtimes.",
}
"""The first line of each command's help is repeated here, so that `onnxport --help` need not build the commands."""


class _Commands(click.Group):
    """Each command is `command` in the module of its name. Those modules import their logic only when they run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        room = formatter.width - 6 - max(map(len, _COMMANDS))
        rows = [(name, click.Command(name, help=text).get_short_help_str(room)) for name, text in _COMMANDS.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"onnxport._cli.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from onnxport._base.problems import did_you_mean

            ctx.fail(f"No such command {args[0]!r}.{did_you_mean(args[0], _COMMANDS)}")
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="onnxport")
def cli() -> None:
    """Convert Caffe2, Caffe, CNTK, MXNet, Keras, Chainer and PyTorch models to ONNX, and verify the result.

    \b
    Exit codes: 0 ok, 1 invalid, 2 usage, 3 unsupported, 4 mismatch, 5 unavailable.
    """


@guarded_streams()
def main() -> None:
    treat_all_as_ctrl_c()
    try:
        sys.exit(cli.main(prog_name="onnxport", standalone_mode=False))
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        if "--json" in itertools.takewhile("--".__ne__, sys.argv[1:]):
            from onnxport._base.problems import Problem, Report
            from onnxport._cli.terminal import print_json

            print_json(Report(status="usage", problems=[Problem("bad_command_line", error.format_message())]))
        else:
            from onnxport._base.problems import printable

            error.show(shown := io.StringIO())  # its message may quote a file's name
            is_help = type(error).__name__ == "NoArgsIsHelpError"
            text = shown.getvalue() if is_help else shown.getvalue().replace(error.message, printable(error.message))
            print(text, end="", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # the last collection would take a second once PyTorch is loaded
