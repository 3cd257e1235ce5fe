"""Installing and removing environments."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from onnxport._base.problems import Progress, UnavailableError, listing, no_progress
from onnxport._process import workers
from onnxport._process.envs import conda, store
from onnxport._process.envs.commands import StepError, run
from onnxport._process.envs.recipe import Recipe

_PROBE_TIME_LIMIT = 600.0
_PIP_SETTINGS = {"PYTHONPATH": "", "PIP_REQUIRE_VIRTUALENV": "0", "PIP_USER": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def install(name: str, *, force: bool = False, extras: Sequence[str] = (), progress: Progress = no_progress) -> bool:
    """Build the environment unless it is up to date, and say whether it was built.

    One that is already there stays in use until the new one has passed its probe. The user's `extras` join those
    that it had before.
    """
    recipe = store.recipe_of(name)
    with _locked(name, progress):
        current = store.installed(name)
        had = list(current.extras) if current else []
        extras = list({_package_name(requirement): requirement for requirement in (*had, *extras)}.values())
        if current and current.contents == recipe.contents() and extras == had and not force:
            _sweep(name)
            return False
        if not store.can_install(name):
            advice = f"{store.how_to_get(name)} A recording passed as --expect IO.npz verifies without it."
            raise UnavailableError("unsupported_platform", f"{recipe.title} cannot be installed.", advice=advice)
        prefix = store.folder_of(name) / secrets.token_hex(4)
        prefix.parent.mkdir(exist_ok=True)
        try:
            version = _build(prefix, recipe, extras, lambda stage: progress(f"{name}: {stage}"))
            store.mark_installed(name, store.Installed(prefix, version, recipe.contents(), extras))
        except StepError as error:
            kept = " The earlier install is unchanged." if current else ""
            names = "the packages' names, " if extras != had else ""
            advice = f"Check {names}the network and the disk, then run the command with -v for the full log."
            cause, *said = str(error).split("\n")
            message = f"{recipe.title} could not be installed.{kept} {cause}"
            raise UnavailableError("install_failed", message, details=[*said, advice]) from None
        finally:
            _sweep(name)
    return True


def remove(name: str, *, progress: Progress = no_progress) -> bool:
    """Delete the environment, and say whether there was one."""
    store.recipe_of(name)  # refuses an unknown name, and so any path
    folder = store.folder_of(name)
    if not folder.exists():
        return False
    with _locked(name, progress):
        progress(f"{name}: removing")
        (folder / store.MARKER).unlink(missing_ok=True)  # first, so that half an environment is never found
        if folder.exists():
            shutil.rmtree(folder)
    return True


def probe(interpreter: workers.Interpreter, source: str) -> dict[str, Any]:
    """The `version` and `devices` that a probe finds. Raises `WorkerError`."""
    script = Path(__file__).with_name("probe_worker.py")
    found: dict[str, Any] = workers.call(interpreter, script, source, time_limit=_PROBE_TIME_LIMIT)
    return found


@contextmanager
def _locked(name: str, progress: Progress) -> Iterator[None]:
    folder = store.folder_of(name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_name(f"{name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress(f"{name}: waiting for another onnxport that is changing it")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _sweep(name: str) -> None:
    """Delete all that the marker does not name: the replaced environment, and any that were cut short."""
    current = store.installed(name)
    if current is None:
        shutil.rmtree(store.folder_of(name), ignore_errors=True)
        return
    for entry in store.folder_of(name).iterdir():
        if entry.is_dir() and entry != current.prefix:
            shutil.rmtree(entry, ignore_errors=True)


def _package_name(requirement: str) -> str:
    """`Pillow>=9` replaces an earlier `pillow`. A path or a URL is its own name."""
    named = re.fullmatch(r"([\w.-]+)\s*(?:[\[<>=!~;@].*)?", requirement)
    return re.sub(r"[-_.]+", "-", named[1]).lower() if named else requirement


def _build(prefix: Path, recipe: Recipe, extras: Sequence[str], progress: Progress) -> str:
    """Build the environment at `prefix`, and return the framework's version."""
    _make_python(prefix, recipe, progress, needs_pip=bool(recipe.pip or extras))
    interpreter = store.interpreter_in(prefix, recipe)
    pip = [str(interpreter.python), "-m", "pip", "install", "--no-input", "--no-warn-script-location"]
    settings = {**interpreter.variables, **_PIP_SETTINGS}
    if recipe.build_tools:
        # Only a recent pip can pin the tools of an isolated build, and a new venv may have an old one.
        run("pip", [*pip, *recipe.build_tools], settings)
    pinned = [*pip, *(["--no-build-isolation"] if recipe.build_tools else [])]
    if recipe.pip:
        progress(f"installing {listing(recipe.pip, 3)} with pip")
        run("pip", [*pinned, *recipe.pip], settings)
    for folder, packages in recipe.pip_apart.items():
        progress(f"installing {listing(packages, 3)} with pip")
        run("pip", [*pinned, "--no-deps", "--target", str(prefix / "apart" / folder), *packages], settings)
    if extras:
        progress(f"installing {listing(extras, 3)} with pip")
        run("pip", [*pip, *recipe.pip, *extras], settings)  # the pins are repeated, so that no extra can move them
    for path, target in recipe.links.items():
        os.symlink(target, prefix / path)
    progress(f"checking that {recipe.title} loads")
    try:
        return str(probe(interpreter, recipe.probe)["version"])
    except workers.WorkerError as error:
        raise StepError(f"Its packages were installed, but it does not load:\n{error}") from None


def _make_python(prefix: Path, recipe: Recipe, progress: Progress, *, needs_pip: bool) -> None:
    packages = recipe.conda
    if not packages and find_spec("ensurepip") is None:  # Debian's Python cannot make a venv without python3-venv
        packages = (f"python={sysconfig.get_python_version()}", "pip")
    if packages:
        progress(f"installing {listing(packages, 3)} from {conda.CHANNEL}")
        conda.create(prefix, packages, recipe.conda_unsolved)
    else:
        progress("making a virtual environment")
        run("venv", [sys.executable, "-m", "venv", *([] if needs_pip else ["--without-pip"]), prefix])
