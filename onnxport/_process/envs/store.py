"""Where environments live, and finding one. Nothing here starts a process or imports much.

`<home>/envs/NAME/` holds the environment in a subfolder, and a marker file that names that subfolder. An environment
cannot be moved once built, so each install uses a new subfolder, and takes effect by replacing the marker.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from onnxport._base.problems import StrPath, UnavailableError
from onnxport._base.registry import load
from onnxport._base.shell import shell_words
from onnxport._process.envs.recipe import Recipe
from onnxport._process.workers import Interpreter

MARKER = "installed.json"
MARKER_FORMAT = 1
"""The marker's format. New keys need no new number. If a key changes its meaning, raise it and still read format 1."""


@dataclass(frozen=True)
class Installed:
    prefix: Path
    version: str
    contents: list[str]
    extras: Sequence[str] = ()
    """The user's own packages, from `--with`."""


def home() -> Path:
    if chosen := os.environ.get("ONNXPORT_HOME"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("onnxport", appauthor=False)


def folder_of(name: str) -> Path:
    return home() / "envs" / name


def recipe_of(name: str) -> Recipe:
    recipe: Recipe = load("environments", name)
    return recipe.variants.get(sysconfig.get_platform(), recipe)


def can_install(name: str) -> bool:
    """Whether the framework has packages for this machine."""
    platforms = recipe_of(name).platforms
    return not platforms or sysconfig.get_platform() in platforms


def how_to_get(name: str) -> str:
    """A sentence that says how to get a framework that is missing, in a way that works on this machine."""
    if can_install(name):
        return f"Run: {command_for(name)}"
    return (
        f"It has packages only for {', '.join(recipe_of(name).platforms)}, and this machine is "
        f"{sysconfig.get_platform()}. Use such a machine or container, or pass --python PATH with an interpreter "
        "that has it."
    )


def python_in(prefix: Path) -> Path:
    if os.name != "nt":
        return prefix / "bin" / "python"
    return prefix / "python.exe" if (prefix / "conda-meta").exists() else prefix / "Scripts" / "python.exe"


def installed(name: str) -> Installed | None:
    """What the marker says, unless it is missing or damaged, or its interpreter has gone."""
    folder = folder_of(name)
    try:
        marker = json.loads((folder / MARKER).read_text(encoding="utf-8"))
        extras = [str(package) for package in marker["extras"]] if "extras" in marker else ()
        found = Installed(folder / marker["prefix"], str(marker["version"]), list(marker["contents"]), extras)
        return found if marker["format"] == MARKER_FORMAT and python_in(found.prefix).exists() else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def mark_installed(name: str, environment: Installed) -> None:
    marker = {
        "format": MARKER_FORMAT,
        "prefix": environment.prefix.name,
        "version": environment.version,
        "contents": environment.contents,
        "extras": list(environment.extras),
    }
    draft = environment.prefix / MARKER
    with open(draft, "w", encoding="utf-8") as file:
        json.dump(marker, file, indent=2)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, folder_of(name) / MARKER)


def interpreter_in(prefix: Path, recipe: Recipe) -> Interpreter:
    """The interpreter of an environment of ours, kept apart from the user's own packages."""
    variables = {"PYTHONNOUSERSITE": "1", **recipe.variables}
    if recipe.conda:
        variables |= {"PYTHONPATH": "", "PYTHONHOME": str(prefix)}  # the user's are for another version of Python
    if recipe.library_folder:
        variables["LD_LIBRARY_PATH"] = _search_path(prefix / recipe.library_folder, os.environ.get("LD_LIBRARY_PATH"))
    return Interpreter(python_in(prefix), variables | _windows_path(prefix))


def _users_interpreter(python: StrPath, recipe: Recipe) -> Interpreter:
    # Links are not followed: a venv's interpreter is one, and its target knows nothing of the venv.
    path = Path(shutil.which(python) or python).expanduser().absolute()
    if not path.is_file():
        message = "there is no such interpreter. Give --python the path of a Python executable."
        raise UnavailableError("bad_interpreter", message, file=python)
    variables = {key: os.environ.get(key, value) for key, value in recipe.variables.items()}
    if recipe.library_folder:
        folder = path.parent.parent / recipe.library_folder
        variables["LD_LIBRARY_PATH"] = _search_path(os.environ.get("LD_LIBRARY_PATH"), folder)
    return Interpreter(path, variables | _windows_path(path.parent))


def _windows_path(prefix: Path) -> dict[str, str]:
    """Windows finds the DLLs of a conda environment only on the PATH."""
    if os.name != "nt":
        return {}
    return {"PATH": _search_path(prefix, prefix / "Library" / "bin", prefix / "Scripts", os.environ.get("PATH"))}


def _current_interpreter(recipe: Recipe) -> Interpreter | None:
    spec = find_spec(recipe.module) if recipe.module else None
    # A mere folder of that name, in the working directory, has no origin.
    return Interpreter(Path(sys.executable), recipe.variables) if spec and spec.origin else None


def _search_path(*folders: StrPath | None) -> str:
    return os.pathsep.join(os.fspath(folder) for folder in folders if folder)


def find(name: str, python: StrPath | None = None) -> Interpreter | None:
    """The interpreter that has the framework `name`: the user's `python`, the installed environment, or this one."""
    recipe = recipe_of(name)
    if python is not None:
        return _users_interpreter(python, recipe)
    environment = installed(name)
    return interpreter_in(environment.prefix, recipe) if environment else _current_interpreter(recipe)


def require(name: str, python: StrPath | None = None) -> Interpreter:
    """As `find`, but raises `UnavailableError` with the command to run."""
    interpreter = find(name, python)
    if interpreter is None:
        raise UnavailableError("not_installed", f"{recipe_of(name).title} is not installed. {how_to_get(name)}")
    return interpreter


def pip_command(*requirements: str) -> str:
    """For this very interpreter, where pip finds onnxport installed and so adds only what an extra needs."""
    return shell_words([sys.executable, "-m", "pip", "install", *requirements])


def command_for(name: str, *, force: bool = False) -> str:
    """The command that installs `name`."""
    if requirement := recipe_of(name).requirement:
        return pip_command(requirement)
    return f"onnxport env install {'--force ' if force else ''}{name}"
