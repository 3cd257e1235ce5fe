"""What `onnxport env` does and reports."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from onnxport._base.problems import OnnxportError, Problem, Progress, Report, UsageError, reporting
from onnxport._base.registry import names
from onnxport._process import workers
from onnxport._process.envs import install, store


@dataclass(kw_only=True)
class Environment:
    name: str
    status: Literal["installed", "outdated", "not_installed", "broken"] = "not_installed"
    roles: list[str] = field(default_factory=list)
    """`source` if models are exported from it, `runtime` if it runs ONNX models."""
    version: str | None = None
    devices: list[str] = field(default_factory=list)
    python: Path | None = None
    managed: bool = False
    """Whether it is in an environment of its own, not in the current interpreter."""
    extras: list[str] = field(default_factory=list)
    """The user's own packages in it."""
    install_command: str | None = None
    changed: bool = False
    """Whether this command installed or removed it."""


@dataclass(kw_only=True)
class EnvReport(Report):
    home: Path = field(default_factory=store.home)
    environments: list[Environment] = field(default_factory=list)


def list_all(progress: Progress) -> EnvReport:
    """Each framework is really loaded, so one that has stopped working shows as broken."""
    report = EnvReport()
    progress("Loading each framework")
    with ThreadPoolExecutor(max_workers=4) as pool:
        for environment, warning in pool.map(_examine, names("environments")):
            report.environments.append(environment)
            report.warnings += warning
    return report


def _examine(name: str) -> tuple[Environment, list[Problem]]:
    try:
        environment, interpreter = _describe(name), store.find(name)
        if interpreter:
            found = install.probe(interpreter, store.recipe_of(name).probe)
            environment.version, environment.devices = found["version"], found["devices"]
    except OnnxportError as error:
        return Environment(name=name, status="broken"), error.problems
    except workers.WorkerError as error:
        environment.status = "broken"
        message = f"{name} does not load ({error}). Run: {store.command_for(name, force=True)}"
        return environment, [Problem("broken_environment", message)]
    return environment, []


def _describe(name: str) -> Environment:
    """What is known without starting anything."""
    marker, interpreter = store.installed(name), store.find(name)
    roles = {"source": names("exporters"), "runtime": names("runtimes")}
    environment = Environment(
        name=name,
        roles=[role for role, members in roles.items() if name in members],
        install_command=store.command_for(name),
    )
    if interpreter:
        environment.status, environment.python = "installed", interpreter.python
    if marker:
        environment.version, environment.managed, environment.extras = marker.version, True, list(marker.extras)
        if marker.contents != store.recipe_of(name).contents():
            environment.status = "outdated"
    return environment


def install_all(chosen: Sequence[str], force: bool, progress: Progress, extras: Sequence[str] = ()) -> EnvReport:
    """A misspelt name stops everything at once. A failed install does not stop the others."""
    report = EnvReport()
    recipes = {name: store.recipe_of(name) for name in chosen}
    if odd := [extra for extra in extras if not extra.strip() or extra.lstrip().startswith("-")]:
        raise UsageError("bad_option", f"--with takes a package, like --with scipy, and not {odd[0]!r}.")
    if extras and (unmanaged := [name for name, recipe in recipes.items() if recipe.requirement]):
        message = f"{unmanaged[0]} has no environment of its own. Run: {store.pip_command(*extras)}"
        raise UsageError("not_managed", message)
    for name, recipe in recipes.items():
        with reporting(report):
            if recipe.requirement:
                store.require(name)
            changed = not recipe.requirement and install.install(name, force=force, extras=extras, progress=progress)
            report.environments.append(_describe(name))
            report.environments[-1].changed = changed
    return report


def remove_all(chosen: Sequence[str], progress: Progress) -> EnvReport:
    report = EnvReport()
    for name in chosen:
        if store.recipe_of(name).requirement:
            raise UsageError("not_managed", f"{name} has no environment of its own. Remove it with pip.")
    for name in dict.fromkeys(chosen):
        with reporting(report):
            changed = install.remove(name, progress=progress)
            report.environments.append(_describe(name))
            report.environments[-1].changed = changed
    return report
