"""`onnxport env`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from onnxport._cli.options import completing, report_options

if TYPE_CHECKING:
    from onnxport._process.envs.overview import Environment, EnvReport

_names = click.argument("names", metavar="NAME...", nargs=-1, required=True, shell_complete=completing("environments"))


@click.group("env")
def command() -> None:
    """List, install and remove frameworks and runtimes.

    Each gets an environment of its own in your data folder, or in the folder that ONNXPORT_HOME names.

    \b
    onnxport env list
    onnxport env install caffe2 openvino
    onnxport env install chainer --with scipy
    onnxport env remove caffe2
    """


@command.command("list")
@report_options
def list_command(as_json: bool, verbose: bool) -> None:
    """Show each framework and runtime, its version, and the devices that it can use."""
    from onnxport._cli.terminal import execute
    from onnxport._process.envs.overview import list_all

    execute(list_all, _render_list, as_json=as_json, verbose=verbose)


@command.command("install")
@_names
@click.option("--force", is_flag=True, help="Build it again, even if it is up to date.")
@click.option("--with", "extras", metavar="PACKAGE", multiple=True, help="Add a pip package that your model needs.")
@report_options
def install_command(names: tuple[str, ...], extras: tuple[str, ...], force: bool, as_json: bool, verbose: bool) -> None:
    """Download and install frameworks or runtimes. `onnxport env list` shows the names."""
    from onnxport._cli.terminal import execute
    from onnxport._process.envs.overview import install_all

    execute(
        lambda progress: install_all(names, force, progress, extras),
        _render_installed,
        as_json=as_json,
        verbose=verbose,
        log_stages=True,
    )


@command.command("remove")
@_names
@report_options
def remove_command(names: tuple[str, ...], as_json: bool, verbose: bool) -> None:
    """Delete the environments of frameworks or runtimes."""
    from onnxport._cli.terminal import execute
    from onnxport._process.envs.overview import remove_all

    execute(lambda progress: remove_all(names, progress), _render_removed, as_json=as_json, verbose=verbose)


def _state(found: Environment) -> str:
    if found.status == "installed":
        return "installed" if found.managed else "in this Python"
    advice = f": {found.install_command}" if found.status != "broken" else ""
    return found.status.replace("_", " ") + advice


def _render_list(report: EnvReport) -> None:
    from onnxport._cli.terminal import say, table

    rows = [
        (found.name, ", ".join(found.roles), found.version or "-", ", ".join(found.devices) or "-", _state(found))
        for found in report.environments
    ]
    table([("name", "used as", "version", "devices", "state"), *rows], indent="")
    say(f"Environments are kept in {report.home}")


def _render_installed(report: EnvReport) -> None:
    from onnxport._cli.terminal import say

    for found in report.environments:
        what = " ".join(filter(None, (found.name, found.version)))
        what += f" with {', '.join(found.extras)}" if found.extras else ""
        if found.changed:
            say(what, label="Installed", colour="green")
        else:
            say(f"{what} is already installed")


def _render_removed(report: EnvReport) -> None:
    from onnxport._cli.terminal import say

    for found in report.environments:
        if found.changed:
            say(found.name, label="Removed", colour="green")
        else:
            say(f"{found.name} has no environment to remove")
